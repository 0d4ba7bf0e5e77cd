"""Mixed precision, optimizers, scans and activation checkpointing."""

import copy

import pytest
import torch
from torch.testing import assert_close

import tarry
import torch_xla
from torch_xla import amp
from torch_xla.distributed.fsdp import checkpoint_module, wrap
from torch_xla.distributed.zero_redundancy_optimizer import ZeroRedundancyOptimizer
from torch_xla.experimental.assume_pure import PureModule, assume_pure
from torch_xla.experimental.fori_loop import fori_loop, while_loop
from torch_xla.experimental.gradient_accumulation import gradient_accumulation
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers
from torch_xla.utils.checkpoint import checkpoint


def test_autocast():
    x = torch.ones(2, 2, device="xla")
    with amp.autocast(x.device):
        assert (x @ x).dtype == torch.bfloat16
        with amp.autocast("xla", enabled=False):
            assert (x @ x).dtype == torch.float32


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.5}),
        ("Adam", {"amsgrad": True}),
        ("AdamW", {}),
        ("AdamW", {"foreach": True}),
    ],
)
def test_syncfree_optimizers_skip_steps(name, options):
    wanted, found = torch.ones(3), torch.ones(3, device="xla")
    plain = getattr(torch.optim, name)([wanted], lr=0.1, **options)
    skipping = getattr(amp.syncfree, name)([found], lr=0.1, **options)
    for step, overflowed in enumerate([True, False, None, True, False]):
        wanted.grad = torch.arange(3.0) - step
        found.grad = (wanted.grad * (torch.inf if overflowed else 1)).to("xla")
        tarry.reset_stats()
        flag = None if overflowed is None else torch.tensor(float(overflowed), device="xla")
        skipping.step(found_inf=flag)
        if step >= 2 and "foreach" not in options:
            assert tarry.stats()["host_reads"] == 0
        if not overflowed:
            plain.step()
        assert_close(found.cpu(), wanted)


def test_grad_scaler():
    weight = torch.ones(2, device="xla", requires_grad=True)
    optimizer, scaler = amp.syncfree.SGD([weight], lr=0.5), amp.GradScaler(8.0, use_zero_grad=True)
    for factor in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.5, 0.5], 4)


def test_zero_follows_a_scheduler_and_keeps_precise_weights():
    """Each update is too small for bfloat16, so only the float32 slices can add them up."""
    wanted, found = torch.ones(()), torch.ones((), dtype=torch.bfloat16, device="xla")
    zero = ZeroRedundancyOptimizer([found], torch.optim.Adam, grad_clipping=False, lr=1e-3)
    for weight, optimizer in [(wanted, torch.optim.Adam([wanted], lr=1e-3)), (found, zero)]:
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.5)
        for _ in range(20):
            weight.grad = torch.ones_like(weight)
            optimizer.step()
            schedule.step()
            torch_xla.sync()
    assert found.item() == wanted.bfloat16().item() < 1
    found.fill_(2)
    zero.step()
    assert found.item() == 2


def test_scan_has_a_loops_values_and_gradients():
    def body(carry, x):
        carry = (carry * x["a"] + x["b"]).tanh()
        return carry, (carry.sum(), None)

    def loop(body, carry, xs):
        ys = []
        for a, b in zip(xs["a"], xs["b"], strict=True):
            carry, (y, _) = body(carry, {"a": a, "b": b})
            ys.append(y)
        return carry, (torch.stack(ys), None)

    def run(scanner, device):
        torch.manual_seed(0)
        init, a, b = (torch.randn(size).to(device).requires_grad_() for size in (3, (5, 3), 5))
        carry, (ys, nothing) = scanner(body, init, {"a": a, "b": b})
        return carry, ys, nothing, torch.autograd.grad(ys.square().sum(), (init, a, b))

    assert_close(run(scan, "xla"), run(loop, "cpu"), check_device=False)
    with pytest.raises(ValueError, match=r"have \[2, 3\]"):
        scan(body, 0, [torch.ones(2), torch.ones(3)])


def test_scan_without_gradients_is_one_loop_and_can_be_compiled():
    def totals(xs):
        return scan(lambda c, x: ({"sum": c["sum"] + x}, (c["sum"], None)), {"sum": xs[0]}, xs)

    xs = torch.arange(1.0, 5.0, device="xla")
    wanted = {"sum": torch.tensor(11.0)}, (torch.tensor([1.0, 2.0, 4.0, 7.0]), None)
    with tarry.explain() as report:
        found = totals(xs)
    assert "4 rounds of" in str(report)
    assert_close(found, wanted, check_device=False)
    compiled = torch.compile(totals, backend="eager", fullgraph=True)
    assert_close(compiled(xs), wanted, check_device=False)


@pytest.mark.parametrize(
    "apply",
    [scan_layers, checkpoint, lambda layers, x: checkpoint_module(copy.deepcopy(layers))(x)],
)
def test_ways_to_apply_layers_with_dropout(apply):
    layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Tanh()).to(
        "xla"
    )
    gradients = []
    for way in (apply, lambda layers, x: layers(x)):
        torch_xla.manual_seed(0)
        x = torch.ones(4, 8, device="xla", requires_grad=True)
        way(layers, x).sum().backward()
        gradients.append(x.grad)
    assert_close(*gradients)


def test_scan_layers_unpacks_a_tuple_for_the_layers_that_take_it():
    class Unpacked(torch.nn.Module):
        def forward(self, x, y):
            return x + y, x

    class Packed(torch.nn.Module):
        def forward(self, pair):
            return pair[0] + pair[1], pair[0]

    one = torch.ones((), device="xla")
    found = scan_layers([Unpacked(), Packed(), Unpacked()], (one, one))
    assert [each.item() for each in found] == [5, 3]


def test_fori_loop_is_one_loop():
    def body(a, b):
        calls.append(1)
        return a + b, a

    calls, one = [], torch.ones((), device="xla")
    assert [each.item() for each in fori_loop(2, torch.tensor(7), body, one, one)] == [0, 13, 8]
    assert len(calls) == 1
    assert [each.item() for each in fori_loop(3, 3, torch.sin, one)] == [0, 1]
    with pytest.raises(ValueError, match="takes 2 values, and returns 1"):
        fori_loop(0, 3, torch.add, one, one)


def test_while_loop():
    one = torch.ones((), device="xla")
    (found,) = while_loop(lambda x, factor: x < 20, torch.mul, [one], [one * 3])
    assert found.item() == 27


def test_gradient_accumulation_gives_the_whole_batchs_gradient():
    def train_step(x, y, total):
        output = model(x)
        return (output - y).square().mean(), total + output.sum()

    model = torch.nn.Linear(3, 2).to("xla")
    batch = torch.randn(4, 5, 3).to("xla"), torch.randn(4, 5, 2).to("xla")
    wanted = train_step(*batch, 0)
    wanted[0].backward()
    gradient = model.weight.grad.clone()
    assert_close(gradient_accumulation(train_step, batch, model, batch[0].new_zeros(())), wanted)
    assert_close(model.weight.grad, 2 * gradient)
    assert_close(gradient_accumulation(lambda *xy: train_step(*xy, 0)[0], batch, model), wanted[0])
    with pytest.raises(ValueError, match=r"have \[3, 4\]"):
        gradient_accumulation(train_step, (batch[0], batch[1][1:]), model)


def test_assume_pure():
    layer, x = torch.nn.Linear(8, 2).to("xla"), torch.ones(8, device="xla")
    assert_close((assume_pure(layer)(x), PureModule(layer)(x)), (layer(x),) * 2)
    assert list(PureModule(layer).state_dict()) == ["_module.weight", "_module.bias"]
    seeded = assume_pure(torch.rand_like, add_rng_seed_argument=True)
    torch_xla.manual_seed(0)
    first, other, again = (seeded(x, rng_seed=seed).tolist() for seed in (1, 2, 1))
    assert first == again != other
    after = torch.rand_like(x)
    torch_xla.manual_seed(0)
    assert_close(after, torch.rand_like(x))


def test_wrap_policies():
    layer = torch.nn.Linear(2, 2)
    assert wrap.transformer_auto_wrap_policy(layer, False, 6, {torch.nn.Linear})
    assert not wrap.transformer_auto_wrap_policy(layer, False, 6, {torch.nn.ReLU})
    assert [wrap.size_based_auto_wrap_policy(layer, False, 6, n) for n in (6, 7)] == [True, False]
