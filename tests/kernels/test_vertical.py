"""Reductions that run down the columns, so that each lane has a result of its own."""

import math

import pytest
import torch

import tarry
from tests import DEVICE
from tests.faults.support import whole


def in_place(x, y):
    x -= x.amax(1, keepdim=True)
    x *= (x + y).amin(1, keepdim=True)
    return x


CASES = {
    "sum": lambda x, y: (x * y).sum(1),
    "position": lambda x, y: (x + y).argmax(1),
    "truth": lambda x, y: (x > y + 2).any(1, keepdim=True) ^ (x > 0),
    "three stages": lambda x, y: (z := x * y - x.amax(1, keepdim=True)) - z.sum(1, keepdim=True),
    "weights": lambda x, y: x - (x * (w := y[:1, :, :1] + 1)).sum(1, keepdim=True) * w,
    "offsets": lambda x, y: (x + y[:, :1]).amax(1) * y[:, 1],
    "stored terms": lambda x, y: torch.cat([z := x - y, z.sum(1, keepdim=True)], 1),
    "both ways": lambda x, y: (x + y).sum(1).sum(0) + (x + y).sum(2).amax(),
    "slices": lambda x, y: (x[..., ::2] * y[..., :1]).amin(1),
    "picked rows": lambda x, y: x[:, y[0, :, 0].abs().long() % x.shape[1]].sum(1),
    "in place": in_place,
}
# Short rows across planes, many rows in blocks, and short rows that are transposed.
SHAPES = [(1, 3, 11_003), (3, 21, 531), (5, 8, 1024), (1, 9001, 8), (2, 901, 37), (7001, 10, 1)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("name", CASES)
def test_results_are_eagers(name, dtype):
    for shape in SHAPES:
        inputs = [whole(*shape, seed=i).to(dtype) for i in range(2)]
        got = CASES[name](*(x.to(DEVICE) for x in inputs)).cpu()
        assert torch.equal(got, CASES[name](*inputs)), shape


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_nans_and_infinities_stay_in_their_columns(shape):
    x = whole(*shape)
    x.view(-1)[::37], x.view(-1)[5::101] = math.nan, -math.inf
    for function in torch.amax, torch.argmin, torch.sum, torch.log_softmax:
        got = function(x.to(DEVICE), 1).cpu()
        torch.testing.assert_close(got, function(x, 1), equal_nan=True)


def test_the_gradient_of_a_slice_is_added_beside_a_reduction():
    results = []
    for device in DEVICE, "cpu":
        x, bias = (whole(*s).to(device).requires_grad_() for s in [(9, 9001, 8), (8,)])
        total = sum((row * (row + bias)).sum() for row in (x[i] for i in range(9)))
        results.append(torch.autograd.grad(total, [x, bias]))
    torch.testing.assert_close(*results, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize(("shape", "loops"), [((4, 21, 900), "4x21x900"), ((9000, 10), "10x9000")])
def test_a_softmax_over_few_classes_is_one_vertical_kernel(shape, loops):
    x = whole(*shape).to(DEVICE)
    tarry.sync(wait=True)
    tarry.reset_stats()
    with tarry.explain() as report:
        x.softmax(1).cpu()
    assert f"loops {loops} (1 in, 1 out, " in str(report)
    assert tarry.stats()["kernels_launched"] == 1
