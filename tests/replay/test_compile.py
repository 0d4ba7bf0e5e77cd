"""`torch.compile` gives eager's answers, whichever form a graph takes."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import tarry
from tests.replay.support import Backend, assert_same, python_calls, to
from tests.runtime.support import counts, start_counting

ROUNDS = 4  # the first is interpreted, the second is captured, and the others are replayed


def check(function, forms, *arguments, use=lambda results, *arguments: results, **options):
    """`use` goes on from the results. What it returns must agree, as must the arguments."""
    backend = Backend()
    compiled = torch.compile(function, backend=backend, **options)
    for _ in range(ROUNDS):
        outcomes = []
        for device, callee in (("cpu", function), ("xla", compiled)):
            own = to(device, arguments)
            outcomes.append((use(callee(*own), *own), own))
        assert_same(outcomes[1], outcomes[0])
    assert backend.forms == forms


def gradients(results, *arguments):
    total = sum(x.square().sum() for x in torch.utils._pytree.tree_leaves(results))
    total.backward()
    return results, [x.grad for x in arguments]


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


@pytest.mark.parametrize("backend", ["inductor", "tarry"])
@pytest.mark.parametrize("trains", [False, True])
def test_python_does_not_grow_with_the_ops(backend, trains):
    def calls(rounds):
        def function(x):
            for _ in range(rounds):
                x = x.sin() + 1
            return x.sum()

        def step():
            result = compiled(x)
            return torch.autograd.grad(result, x) if trains else result

        compiled, x = torch.compile(function, backend=backend), to("xla", leaf(4))
        x.requires_grad_(trains)
        for _ in range(ROUNDS):
            step()
        start_counting()
        count = python_calls(step)
        assert counts("ops_replayed") >= 2 * rounds * (1 + trains)
        assert counts("programs_launched") == 0
        torch._dynamo.reset()
        return count

    assert calls(2) == calls(40)


def test_a_new_size_compiles_nothing():
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 3))
    on_device, backend = copy.deepcopy(model).to("xla"), Backend()
    compiled = torch.compile(on_device, backend=backend, dynamic=True)
    for i, rows in enumerate([5, 5, 5, 7, 11, 6, 7, 7, 5]):
        if i == 3:
            start_counting()
        x, results = torch.randn(rows, 4, 8), []
        for network, own in ((model, x), (compiled, x.to("xla"))):
            loss = network(own).square().mean()
            results.append(to("cpu", (loss, *torch.autograd.grad(loss, network.parameters()))))
        assert_same(*results)
    assert backend.forms == ["Fused"]
    assert tarry.config.device != "cpu" or counts("programs_compiled") == 0


def test_symbolic_numbers_are_arguments_and_results():
    def function(x, count, factor):
        ramp = torch.arange(x.size(0) - count, device=x.device)
        return x[count:] * factor / x.size(0) + ramp, x.size(0) * 2 + count, None

    backend = Backend()
    compiled = torch.compile(function, backend=backend, dynamic=True)
    for rows, count, factor in [(9, 2, 0.1), (7, 3, 1 / 3), (7, 3, 0.25)] * 3:
        x = torch.randn(rows)
        assert_same(compiled(x.to("xla"), count, factor), function(x, count, factor))
    assert backend.forms == ["Forward"]


def test_arguments_may_alias_each_other_in_new_ways():
    def function(a, b):
        a[1:] += 1
        return b * 2

    compiled = torch.compile(function, backend="tarry")
    pairs = [
        lambda x, y: (x[:4], y[:4]),
        lambda x, y: (x[:4], x[:4]),
        lambda x, y: (x[:4], x[2:6]),
        lambda x, y: (x[1:5], y[:4]),
        lambda x, y: (x[::2], x[:4]),
    ]
    ours, theirs = to("xla", both := [torch.zeros(8), torch.ones(8)]), both
    for pair in pairs * 3:
        assert_same((compiled(*pair(*ours)), ours), (function(*pair(*theirs)), theirs))


def test_a_write_to_a_slice_leaves_the_rest_alone():
    @torch.compile(backend="tarry")
    def write(cache, row, place):
        cache.index_copy_(0, place, row)

    cache, row = torch.zeros(1 << 14, 64, device="xla"), torch.ones(1, 64, device="xla")
    start_counting()
    before = counts("bytes_in_use")
    for place in range(ROUNDS):
        write(cache, row, torch.tensor([place]).to("xla"))
    tarry.sync(wait=True)
    assert tarry.config.device != "cpu" or counts("peak_bytes") < before + cache.nbytes // 2
    assert cache.sum().item() == ROUNDS * 64


def test_results_alias_as_in_eager():
    def function(x):
        y = x * 2
        return x, x[1], y, y.t(), y

    def use(results, x):
        same, row, y, transposed, again = results
        assert same is x and again is y and row._base is x and transposed._base is y
        row += 1
        transposed[0] = 0
        return y

    check(function, ["Forward"], torch.randn(3, 3), use=use)


def test_results_and_constants_are_new_at_each_call():
    def function(x):
        counter = torch.tensor([1.0, 2.0], device=x.device)
        counter += x
        return counter, torch.tensor([3, 4], device=x.device), torch.zeros_like(x)

    check(
        function, ["Forward"], torch.randn(2), use=lambda results, x: [y.add_(1) for y in results]
    )


def test_a_write_counts_in_the_version():
    compiled = torch.compile(lambda x: x[0].mul_(2).sum(), backend="tarry")
    x, weight = torch.ones(3, device="xla"), to("xla", leaf(3))
    for _ in range(ROUNDS):
        loss = (x * weight).sum()
        compiled(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("target", [lambda result, x, w: result, lambda result, x, w: w])
def test_a_write_to_a_saved_tensor_is_noticed(target):
    compiled = torch.compile(lambda x, w: F.linear(x, w).exp().t(), backend="tarry")
    for _ in range(ROUNDS):
        x, w = to("xla", (leaf(2, 3), leaf(3, 3)))
        result = compiled(x, w)
        with torch.no_grad():
            target(result, x, w).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_one_result_with_a_gradient_is_one_node():
    def function(x, w, unused):
        y = F.linear(x, w).add_(1)
        y[0] *= 2
        return y.reshape(-1) + 0 * unused.detach().sum(), y.argmax()

    def use(results, *arguments):
        return results, gradients(results[0].mul_(3), *arguments)

    check(function, ["Fused"], leaf(2, 3), leaf(4, 3), leaf(1), use=use)


def test_one_result_may_be_differentiated_by_another():
    def function(x):
        hidden = x.tanh()
        with torch.no_grad():
            scale = hidden * 2
        return hidden, (hidden * scale).sum(), x.cos()

    def use(results, x):
        hidden, loss, other = results
        hidden.retain_grad()
        loss.backward()
        other.sum().backward()
        return hidden.grad, x.grad

    check(function, ["Tracked"], leaf(5), use=use)


def test_an_argument_may_be_written_with_a_gradient():
    def use(result, x, total):
        return torch.autograd.grad(total.sum() + result, x)

    check(lambda x, total: total.add_(x * x).sum(), ["Tracked"], leaf(3), torch.ones(3), use=use)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.saved_tensors[0]


@pytest.mark.parametrize(
    ("function", "form"),
    [
        (lambda x: Reversed.apply(x.sin()).exp(), "Fused"),
        (lambda x: (Reversed.apply(x.sin()).exp(), x.cos()), "Python"),
        (lambda x: checkpoint(torch.sin, x, use_reentrant=False), "Python"),
        (lambda x: torch.cond(x.sum() > -99, torch.sin, torch.cos, [x]), "Python"),
        (lambda x: torch.vmap(torch.dot)(x, x), "Fused"),
        (lambda x: torch.linalg.cholesky(x @ x.t() + torch.eye(3, device=x.device)), "Fused"),
        (lambda x: torch.fft.rfft(x).abs(), "Fused"),
        (lambda x: x.cpu().sin().to(x.device), "Fused"),
    ],
)
def test_other_kinds_of_op(function, form):
    check(function, [form], leaf(3, 3), use=gradients, fullgraph=True)


def test_a_size_that_depends_on_values():
    compiled = torch.compile(lambda x: x[x > 0] * 2, backend="tarry", fullgraph=True)
    for _ in range(ROUNDS):
        x = torch.randn(20)
        assert_same(compiled(x.to("xla")), x[x > 0] * 2)


def test_a_custom_op_runs_at_each_call():
    calls = []

    @torch.library.custom_op("tarry_tests::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(x.device.type)
        return x + len(calls)

    counted.register_fake(torch.empty_like)
    compiled = torch.compile(lambda x: counted(x) * 2, backend="tarry", fullgraph=True)
    x = torch.zeros((), device="xla")
    assert [compiled(x).item() for _ in range(ROUNDS)] == [2, 4, 6, 8]


def normalised_dropout():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh()).to("xla")


@pytest.mark.parametrize("second_order", [False, True])
def test_statistics_and_random_numbers_advance_as_in_recording(second_order):
    def train(wrap):
        model = normalised_dropout()
        callee, found = wrap(model), []
        for i in range(ROUNDS + 1):
            x = torch.randn(6, 4).to("xla").requires_grad_()
            loss = callee(x).square().sum()
            if second_order and i >= ROUNDS - 1:
                loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
            found.append(torch.autograd.grad(loss, model[0].weight))
        return found, model.state_dict(), torch.rand(2, device="xla")

    assert_same(train(torch.compile), train(lambda model: model), rtol=1e-4, atol=1e-4)


def test_attention_with_dropout_stays_fused():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    def run(function):
        torch.manual_seed(0)
        x = to("xla", leaf(2, 2, 5, 8))
        return [torch.autograd.grad(function(x).square().sum(), x) for _ in range(ROUNDS)]

    assert_same(run(torch.compile(attend)), run(attend))


def test_checkpointing_and_other_backward_passes_around_a_graph():
    def use(callee, x):
        torch.manual_seed(0)
        y = checkpoint(callee, x, use_reentrant=False)
        first = torch.autograd.grad(y.sum(), x, retain_graph=True)
        again = torch.autograd.grad(y.square().sum(), x)
        seeds = torch.eye(4, device="xla")
        return first, again, torch.autograd.grad(callee(x), x, seeds, is_grads_batched=True)

    def function(x):
        return F.dropout(x.sin() * x)

    compiled, x = torch.compile(function), to("xla", leaf(4))
    for _ in range(ROUNDS):
        assert_same(use(compiled, x), use(function, x))


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("xla")]
)
def test_modes(mode, inside):
    def function(x, w):
        return F.linear(x, w).t().contiguous().softmax(0)

    backend, arguments = Backend(), to("xla", (leaf(2, 3), leaf(3, 3)))
    if inside:
        compiled = torch.compile(mode()(function), backend=backend)
    else:
        compiled = mode()(torch.compile(function, backend=backend))
    for _ in range(ROUNDS):
        got, wanted = compiled(*arguments), mode()(function)(*arguments)
        assert (got.requires_grad, got.is_inference()) == (
            wanted.requires_grad,
            wanted.is_inference(),
        )
        assert_same(got, wanted)
    assert "Python" not in backend.forms


def test_an_error_skips_the_writes_that_depend_on_it():
    @torch.compile
    def update(total, table, rows):
        total += table[rows].sum()

    total, table = torch.zeros((), device="xla"), torch.arange(4.0, device="xla")
    for rows in ([1], [2], [9], [3]):
        update(total, table, torch.tensor(rows).to("xla"))
    with pytest.raises(IndexError, match="9"):
        tarry.sync(wait=True)
    assert total.item() == 6


def test_a_loop_of_calls_without_syncs_is_cut_between_them():
    tarry.config.max_pending_ops = 50
    compiled = torch.compile(lambda x: ((x + 1) * 2 - x) - 1)
    x = torch.zeros(3, device="xla")
    for _ in range(400):
        x = compiled(x)
    assert counts("programs_launched") > 20
    assert x.tolist() == [400] * 3 and counts("programs_compiled") <= 4


def test_a_compiled_optimizer():
    def train(device, wrap):
        torch.manual_seed(0)
        model = nn.Linear(3, 2).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), 0.1)
        step = wrap(optimizer.step)
        for _ in range(ROUNDS):
            optimizer.zero_grad()
            model(torch.randn(4, 3).to(device)).square().sum().backward()
            step()
        return model.state_dict()

    assert_same(train("xla", torch.compile), train("cpu", lambda step: step))
    if hasattr(torch._dynamo.variables.optimizer.OptimizerVariable, "_safe_to_set_capturable"):
        assert counts("ops_replayed") > 0


@pytest.mark.parametrize("as_closure", [False, True])
def test_a_bad_batch_skips_all_of_a_compiled_optimizers_step(as_closure):
    def train(device, wrap):
        torch.manual_seed(0)
        model = nn.Linear(3, 2).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
        step, errors = wrap(optimizer.step), 0
        for label in (0, 1, 0, 1, 7, 0):

            def backward(label=label):
                optimizer.zero_grad()
                scores = model(torch.ones(1, 3, device=device))
                F.cross_entropy(scores, torch.tensor([label]).to(device)).backward()

            try:
                step(backward) if as_closure else (backward(), step())
                tarry.sync(wait=True)
            except IndexError:
                errors += 1
        assert errors == 1
        return model.state_dict()

    assert_same(train("xla", torch.compile), train("cpu", lambda step: step))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_compiles_nothing_at_new_lengths(cache):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 100}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, **sizes, **heads)).eval()
    on_device, backend = copy.deepcopy(model).to("xla"), Backend()
    on_device.forward = torch.compile(on_device.forward, backend=backend)

    def generate(length, count):
        prompt = torch.randint(3, 100, (1, length))
        options = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False}
        options |= {"pad_token_id": 0, "cache_implementation": cache}
        got = on_device.generate(prompt.to("xla"), **options)
        tarry.sync()
        assert got.tolist() == model.generate(prompt, **options).tolist()

    for length in (5, 7, 9):  # tracing leaves ops of its own in the first two
        generate(length, 6)
    graphs = len(backend.forms)
    start_counting()
    generate(11, 9)
    assert backend.forms == ["Forward"] * graphs
    assert tarry.config.device != "cpu" or counts("programs_compiled") == 0


def test_explain_points_to_replay_until_it_is_used():
    def function(x):
        for _ in range(60):
            x = x.sin() + 1
        return x

    x = torch.ones(2, device="xla")
    for callee, is_advised in ((function, True), (torch.compile(function), False)):
        for _ in range(2):
            with tarry.explain() as report:
                for _ in range(ROUNDS):
                    x = callee(x)
                    tarry.sync()
        assert ("docs/replay.md" in str(report)) == is_advised


def test_a_compile_config_overlaps_the_steps_of_generate_and_stops_where_eager_does():
    from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM

    class Streamer(list):
        def put(self, tokens):
            self.append((tokens.device.type, tokens.tolist()))

        def end(self):
            pass

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 100}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, num_attention_heads=4, **sizes))
    prompt, options = torch.tensor([[5, 6, 7]]), {"max_new_tokens": 9, "pad_token_id": 0}
    options["eos_token_id"] = model.eval().generate(prompt, **options)[0, -3].item()
    want = model.generate(prompt, streamer=(want_streamed := Streamer()), **options)

    options |= {"cache_implementation": "static", "compile_config": CompileConfig()}
    got = model.to("xla").generate(prompt.to("xla"), streamer=(streamed := Streamer()), **options)
    assert got.tolist() == want.tolist() and streamed == want_streamed
    assert counts("ops_replayed") > 0
    assert counts("syncs") == want.shape[1] - prompt.shape[1] + 1  # it sees the end a step late
