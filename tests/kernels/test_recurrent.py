"""`nn.RNN`, `nn.LSTM` and `nn.GRU` run as loops, whose length is a size."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tarry
from tests import DEVICE
from tests.faults.support import gradients, like_cpu, randn, snapshot

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(LSTM with projections|performance drop|keeps compiling|assigned during export)"
)

KINDS = {
    "lstm": nn.LSTM,
    "projected": functools.partial(nn.LSTM, proj_size=3),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": functools.partial(nn.RNN, nonlinearity="relu"),
}
kinds = pytest.mark.parametrize("kind", KINDS)
packings = pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])


def run(layer, x, lengths=None, state=None):
    """Gives the padded output and the parts of the last state."""
    if lengths is None:
        return pytree.tree_leaves(layer(x, state))
    output, state = layer(pack_padded_sequence(x, lengths, layer.batch_first, False), state)
    return [pad_packed_sequence(output, layer.batch_first)[0], *pytree.tree_leaves(state)]


def loss_of(results):
    return sum(result.sin().mean() for result in results)


def loops_recorded():
    counts = tarry._C.lowered_op_counts()
    return counts["tarry::rnn_layer"], counts["tarry::rnn_layer_backward"]


@kinds
@packings
@like_cpu
def test_deep_bidirectional_layers(device, cut, kind, packed):
    layer = KINDS[kind](4, 19, 2, batch_first=True, bidirectional=True).to(device)
    x = randn(6, 7, 4).to(device).requires_grad_()
    state = [
        randn(4, 6, width).to(device).requires_grad_() for width in (layer.proj_size or 19, 19)
    ]
    lengths = [3, 6, 1, 6, 2, 5] if packed else None
    results = run(layer, x, lengths, state if layer.mode == "LSTM" else state[0])
    cut()
    loss_of(results).backward()
    yield results, x.grad, [part.grad for part in state], gradients(layer)


@pytest.mark.parametrize("kind", ["projected", "gru"])
@pytest.mark.parametrize("shape", [(1, 2, 4), (20, 1, 4), (5, 4)], ids=str)
@like_cpu
def test_one_step_or_one_sample_without_biases(device, cut, kind, shape):
    layer = KINDS[kind](4, 5, bias=False).to(device)
    results = run(layer, randn(*shape).to(device))
    loss_of(results[-1:]).backward()
    yield results, gradients(layer)


@kinds
@packings
def test_a_new_length_compiles_nothing(kind, packed, everything_is_lowered):
    layer = KINDS[kind](4, 19, bidirectional=True).to(DEVICE)

    def train(steps):
        lengths = [steps, 2, steps - 3, 9, steps - 1, 7] if packed else None
        layer.zero_grad()
        loss_of(run(layer, randn(steps, 6, 4).to(DEVICE), lengths)).backward()
        tarry.sync(wait=True)
        return tarry.stats()["programs_compiled"]

    before = loops_recorded()
    assert train(21) == train(22) == train(47) == train(130)
    assert loops_recorded() == (before[0] + 4, before[1] + 4)


def test_a_wide_layer_follows_its_weights_in_inference():
    torch.manual_seed(0)
    layer, x = nn.LSTM(8, 160), randn(3, 9, 8)
    own, before = copy.deepcopy(layer).to(DEVICE), loops_recorded()
    with torch.inference_mode():
        for _ in range(2):
            for _ in range(3):
                torch.testing.assert_close(snapshot(run(own, x.to(DEVICE))), run(layer, x))
            for each in (layer, own):
                each.weight_hh_l0.neg_()
    assert loops_recorded()[0] == before[0] + 6


@like_cpu
def test_one_samples_nan_reaches_no_other(device, cut):
    layer, x = nn.GRU(4, 5, bidirectional=True).to(device), randn(4, 3, 4)
    x[0, 0] = x[2:, 1] = torch.nan
    x = x.to(device).requires_grad_()
    results = run(layer, x, [4, 2, 1])
    loss_of(results).backward()
    yield results, x.grad


@like_cpu
def test_the_output_may_be_changed_in_place(device, cut):
    layer = nn.GRU(4, 5, batch_first=True).to(device)
    output = layer(randn(2, 3, 4).to(device))[0]
    loss_of([output.mul_(2)]).backward()
    yield output.stride(), output.detach_(), gradients(layer)


@packings
def test_dropout_falls_between_the_layers_in_training(packed):
    torch.manual_seed(0)
    deep, first, second = (nn.GRU(5, 5, n, dropout=(n - 1) / 2).to(DEVICE) for n in (2, 1, 1))
    for source, target in zip(
        deep.parameters(), nn.Sequential(first, second).parameters(), strict=True
    ):
        target.detach().copy_(source)
    x = randn(4, 3, 5).to(DEVICE)
    x = pack_padded_sequence(x, [4, 2, 1]) if packed else x
    for training in (True, False):
        torch.manual_seed(1)
        got = deep.train(training)(x)[0]
        torch.manual_seed(1)
        middle = nn.functional.dropout(first(x)[0].data, 0.5, training)
        want = second(x._replace(data=middle) if packed else middle)[0]
        torch.testing.assert_close(got.data, want.data)


@pytest.mark.parametrize("kind", ["projected", "gru"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
def test_other_dtypes_are_within_a_few_roundings(kind, dtype):
    def results(device, dtype):
        own = copy.deepcopy(layer).to(device, dtype)
        values = run(own, x.to(device, dtype), [5, 2, 4, 5, 1])
        values += torch.autograd.grad(loss_of(values), list(own.parameters()))
        assert {value.dtype for value in values} == {dtype}
        return [value.cpu().double() for value in values]

    torch.manual_seed(0)
    layer, x = KINDS[kind](4, 7).to(dtype), randn(5, 5, 4).to(dtype)
    tolerance = 4 * torch.finfo(dtype).eps
    want = results("cpu", torch.float64)
    torch.testing.assert_close(results(DEVICE, dtype), want, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(("kind", "packed"), [("projected", False), ("gru", True)])
@like_cpu
def test_second_derivatives_through_two_calls(device, cut, kind, packed):
    layer, x = KINDS[kind](4, 5).to(device), randn(2, 2, 4).to(device).requires_grad_()
    sequence = pack_padded_sequence(x, [2, 1]) if packed else x
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: x.detach().cpu(), lambda x: x.to(device)
    ):
        output, state = layer(sequence, layer(x)[1])
    results = [output.data if packed else output, *pytree.tree_leaves(state)]
    inputs = [x, *layer.parameters()]
    first = torch.autograd.grad(loss_of(results), inputs, create_graph=True)
    cut()
    yield first, torch.autograd.grad(loss_of(first), inputs)


@like_cpu
def test_batched_gradients(device, cut):
    layer, x = nn.RNN(4, 5).to(device), randn(2, 2, 4).to(device)
    yield torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True)


@packings
@like_cpu
def test_flops(device, cut, packed):
    layer = KINDS["projected"](4, 5, 2, bidirectional=True).to(device)
    layer.weight_ih_l1.requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        loss_of(run(layer, randn(3, 2, 4).to(device), [3, 3] if packed else None)).backward()
    yield counter.get_total_flops()


@like_cpu
def test_a_checkpoint_may_outlive_a_dispatch_mode(device, cut):
    layer = nn.GRU(4, 5).to(device)
    with FlopCounterMode(display=False):
        results = checkpoint(run, layer, randn(3, 2, 4).to(device), use_reentrant=False)
    loss_of(results).backward()
    yield gradients(layer)


def test_traced_graphs_have_only_pytorchs_ops():
    layer, x = nn.GRU(4, 5).to(DEVICE), randn(2, 3, 4).to(DEVICE)
    assert "tarry" not in make_fx(layer)(x).code


def test_the_python_dispatcher_finds_pytorchs_decomposition():
    def ops(device):
        layer, x = nn.GRU(4, 5).to(device), randn(2, 3, 4).to(device)

        def call(x, weights):
            return torch.func.functional_call(layer, weights, x)

        graph = make_fx(call, tracing_mode="symbolic")(x, dict(layer.named_parameters())).graph
        return [node.target for node in graph.nodes]

    assert ops(DEVICE) == ops("cpu")


def test_export_keeps_a_layer_whole_until_it_is_decomposed():
    layer, x = nn.GRU(4, 5).to(DEVICE), randn(2, 3, 4).to(DEVICE)
    program = torch.export.export(layer, (x,))
    assert "aten.gru" in program.run_decompositions({}).graph_module.code
    assert "aten.gru" not in program.run_decompositions().graph_module.code


@like_cpu
def test_an_empty_batch(device, cut):
    yield run(nn.GRU(4, 5).to(device), torch.zeros(3, 0, 4, device=device))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shape", [(5, 5), (5, 5, 2, 3)], ids=str)
@like_cpu
def test_packing_and_padding(device, cut, batch_first, shape):
    x = randn(*shape).to(device).requires_grad_()
    packed = pack_padded_sequence(x, [2, 4, 1, 4, 2], batch_first, enforce_sorted=False)
    padded, lengths = pad_packed_sequence(packed, not batch_first, -3, total_length=6)
    cut()
    loss_of([padded]).backward()
    yield packed, padded, padded.stride(), lengths, x.grad
    yield pad_packed_sequence(pack_padded_sequence(x.detach() > 0, [3, 3, 2, 1, 1], batch_first))


WRONG = {
    "unsorted lengths": lambda layer, x: pack_padded_sequence(x, [2, 3]),
    "a length of zero": lambda layer, x: pack_padded_sequence(x, [2, 0]),
    "too few lengths": lambda layer, x: pack_padded_sequence(x, [2]),
    "too few rows": lambda layer, x: layer(PackedSequence(x[0], torch.tensor([2, 1]))),
    "too few steps": lambda layer, x: torch._pad_packed_sequence(
        x[0], torch.tensor([1, 1]), False, 0, 1
    ),
    "no steps": lambda layer, x: layer(x[:0]),
    "too many layers": lambda layer, x: torch.rnn_tanh(
        x, x[:1], layer._flat_weights, True, 2, 0, False, False, False
    ),
}


@pytest.mark.parametrize("name", WRONG)
@like_cpu
def test_errors_are_eagers(device, cut, name):
    with pytest.raises(RuntimeError) as raised:
        WRONG[name](nn.RNN(4, 4).to(device), randn(3, 2, 4).to(device))
    yield str(raised.value)
