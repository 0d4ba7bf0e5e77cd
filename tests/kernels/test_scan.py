"""`torch._higher_order_ops.scan` and PyTorch/XLA's run as loops where they can."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops.scan import scan as torch_scan

import tarry
from tarry._scan import scan
from tests import DEVICE
from tests.faults.support import like_cpu, randn


def counted(body):
    def call(*arguments):
        call.count += 1
        return body(*arguments)

    call.count = 0
    return call


def compare(make_body, make_carries, calls, steps=5):
    """Compares with the same scan on the CPU, which is a Python loop."""
    found = []
    for device in ("cpu", DEVICE):
        xs = randn(4, steps, 6).to(device).transpose(0, 1)
        body = counted(make_body(xs))
        found.append(scan(body, make_carries(xs), [xs, xs[:, 0, 0] > 0]))
    assert body.count == calls
    torch.testing.assert_close(found[1], found[0], check_device=False)


def with_weights(xs):
    weights = randn(2, 6, 6).to(xs.device) / 3

    def body(state, count, x, flag):
        state = F.layer_norm(state @ weights[1].T + x * xs[0], [6]).where(flag, state * 0.5)
        joined = torch.cat([state[:2], x.T[:4].softmax(0) @ x])
        joined[0] += torch.tensor([1.0] * 6, device=x.device)
        return state, count + flag, joined.T, None, state.sum(), weights[0, 0]

    return body


def two_carries(xs):
    return [xs[1, :1].expand(4, 6), torch.zeros((), dtype=torch.int64, device=xs.device)]


def test_a_body_with_views_weights_and_several_dtypes(everything_is_lowered):
    compare(with_weights, two_carries, calls=1)


def test_a_new_length_or_scalar_compiles_nothing():
    def run(steps, factor):
        xs = randn(steps, 6)
        state, _ = scan(lambda s, x: [s * factor + x, s], [xs[0].to(DEVICE)], [xs.to(DEVICE)])
        want = xs[0] * factor**steps + factor ** torch.arange(steps).flip(0) @ xs
        torch.testing.assert_close(state.cpu(), want)
        return tarry.stats()["programs_compiled"]

    assert run(7, 0.5) == run(7, 0.25) == run(90, 0.5)


def test_bodies_that_differ_only_in_their_wiring():
    for first in (0, 1):
        compare(
            lambda _, i=first: lambda s, x, flag: [(s, x)[i] - (x, s)[i]], lambda xs: [xs[0]], 1
        )


UNROLLED = {
    "reads": lambda s, x, flag: [s + x if flag else s - x],
    "calls": lambda s, x, flag: [s + x.cummax(0)[0]],
    "checks": lambda s, x, flag: [s + x.index_select(0, flag.long()[None])],
    "grows": lambda s, x, flag: [torch.cat([s, x])],
    "widens": lambda s, x, flag: [s.double() + x],
    "writes its carry": lambda s, x, flag: [s.mul_(x)],
}


@pytest.mark.parametrize("name", UNROLLED)
def test_a_body_that_cannot_be_a_loop_runs_once_for_each_round(name):
    compare(lambda _: UNROLLED[name], lambda xs: [xs[0] + 1], calls=5)


def test_a_body_that_writes_outside_is_unrolled():
    def make_body(xs):
        total = torch.zeros_like(xs[0])
        return lambda x, flag: [total.add_(x) * 2]

    compare(make_body, lambda _: [], calls=5)


def test_each_round_draws_its_own_numbers():
    (drawn,) = scan(lambda x: [torch.rand_like(x)], [], [torch.zeros(3, 8, device=DEVICE)])
    assert len(drawn.cpu().unique()) == 24


@like_cpu
def test_a_weight_that_the_body_closes_over_gets_its_gradient(device, cut):
    weight, xs = randn(6).to(device).requires_grad_(), randn(5, 6).to(device)
    scan(lambda s, x: [(s * weight + x).tanh()], [xs[0]], [xs])[0].sum().backward()
    yield weight.grad


def test_pytorchs_scan_and_its_gradient_are_loops():
    def run(device):
        inputs = randn(6, 6) / 3, randn(4, 6), randn(9, 4, 6)
        weight, first, xs = inputs = [x.to(device).requires_grad_() for x in inputs]

        def body(state, x):
            state = (state @ weight + x).tanh()
            return state, state.sum(1)

        last, sums = torch_scan(body, first, xs, reverse=True)
        return last, sums, torch.autograd.grad(last.sum() + sums.sin().sum(), inputs)

    with tarry.explain() as report:
        got = run(DEVICE)
    torch.testing.assert_close(got, run("cpu"), check_device=False)
    assert str(report).count("9 rounds of") == 2


def test_while_loop_and_cond_compile_once_for_all_lengths():
    def run(device, rounds):
        weight, x = (randn(6, 6) / 3).to(device), randn(4, 6).to(device)
        count, limit = torch.tensor(0).to(device), torch.tensor(rounds).to(device)

        def body(count, x):
            return count + 1, torch.cond(count % 2 == 0, lambda: x @ weight, lambda: x.tanh())

        return torch.while_loop(lambda count, x: count < limit, body, (count, x))[1].cpu()

    run(DEVICE, 3)
    before = tarry.stats()["programs_compiled"]
    torch.testing.assert_close(run(DEVICE, 21), run("cpu", 21))
    assert tarry.stats()["programs_compiled"] == before
