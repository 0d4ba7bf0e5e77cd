"""Steps whose structure or scalars depend on their data stop compiling."""

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests.faults.support import whole
from tests.runtime.support import counts, start_counting

pytestmark = pytest.mark.filterwarnings("ignore:tarry. the step that ends at")


def solve(weight, state, rounds):
    weight = weight.clone().requires_grad_()
    for _ in range(rounds):
        state = state + 0.1 * (state @ weight).tanh()
    state.square().sum().backward()
    return weight.grad.cpu()


def test_a_loop_whose_length_keeps_changing_reuses_the_programs_of_its_rounds():
    inputs = whole(9, 9).double() / 9, whole(4, 9, seed=1).double()
    on_device = [x.to("xla") for x in inputs]
    for lengths in range(120, 190, 3), range(190, 300, 13):
        start_counting()
        for rounds in lengths:
            torch.testing.assert_close(solve(*on_device, rounds), solve(*inputs, rounds))
    assert counts("programs_compiled") == 0


def test_a_loop_with_two_lengths_stays_whole():
    def chain(x, rounds):
        for _ in range(rounds):
            x = x.cos().neg().exp2()
        return x.cpu()

    x = whole(5).to("xla")
    start_counting()
    for rounds in (30, 41, 30, 41):
        chain(x, rounds)
    assert counts("programs_launched", "programs_compiled") == (4, 2)


def test_an_aten_call_is_not_keyed_on_its_scalars():
    x = whole(6, 6) / 12 + 0.5

    def calls(x, i):
        return x.logit(0.1 / i), x.renorm(2, 0, i / 2), x.cfloat() / complex(i, 1 / i)

    on_device = x.to("xla")
    for i in range(3, 9):
        start_counting()
        got = calls(on_device, i)
        tarry.sync()
        torch.testing.assert_close([y.cpu() for y in got], list(calls(x, i)))
    assert counts("programs_bound") == 0 and len(counts("aten_calls")) >= 2


def test_the_routing_of_experts_is_data():
    def step(x, weights, ends):
        x, weights = (t.clone().requires_grad_() for t in (x, weights))
        y = F.grouped_mm(x, weights.mT, offs=ends)
        return [y, *torch.autograd.grad(y, (x, weights), y.detach())]

    inputs = whole(40, 16), whole(4, 24, 16, seed=1)
    for index, ends in enumerate(([9, 20, 30, 40], [0, 1, 1, 40], [35, 40, 40, 40])):
        arguments = *inputs, torch.tensor(ends, dtype=torch.int32)
        on_device = [x.to("xla") for x in arguments]
        start_counting()
        got = step(*on_device)
        tarry.sync(wait=True)
        assert counts("host_reads") == 0 and (index == 0 or counts("programs_compiled") == 0)
        assert all(torch.equal(a.cpu(), b) for a, b in zip(got, step(*arguments), strict=True))
