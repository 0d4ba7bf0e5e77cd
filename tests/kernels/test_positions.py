"""Positions are computed in 32 bits where they fit, and neighbours are loaded together."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests import DEVICE
from tests.faults.support import whole

pytestmark = pytest.mark.usefixtures("everything_is_lowered")


@pytest.mark.parametrize("offset", [0, -1])
def test_a_program_for_small_positions_is_not_used_for_large_ones(offset):
    for diagonal in 3, 2**31 - 20, 2**31 + 3, -(2**31) + 5, -(2**32) + 3, 2**40:
        x = whole(40, 50)
        assert torch.equal(x.to(DEVICE).tril(diagonal + offset).cpu(), x.tril(diagonal + offset))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
def test_runs_neighbours_and_jumps_among_indices(dtype):
    x, run = torch.arange(3 * 250).view(3, 250).to(dtype), torch.arange(40)
    index = torch.cat([run + 210, 249 - run, run // 2, 2 * run, 3 * run, run * 97 % 250, run[:13]])
    assert torch.equal(x.to(DEVICE)[:, index.to(DEVICE)].cpu(), x[:, index])


POOLS = {
    "padded": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
    "dilated": lambda x: F.max_pool2d(x, 3, 2, 1, 2, return_indices=True),
    "large": lambda x: F.max_pool2d(x, (9, 13), (2, 1), (4, 6), return_indices=True),
    "adaptive": lambda x: F.adaptive_max_pool2d(x, (5, 7), return_indices=True),
    "global": lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True),
    "volume": lambda x: F.adaptive_max_pool3d(x, (2, 9, 30), return_indices=True),
}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", POOLS)
def test_pooling_picks_the_first_maximum_or_the_last_nan(name, layout):
    x = whole(3, 5, 18, 21)
    x[1].view(-1)[::43], x[2, :3] = math.nan, -math.inf
    results = []
    for device in DEVICE, "cpu":
        leaf = x.to(device, memory_format=layout, copy=True).requires_grad_()
        values, positions = POOLS[name](leaf)
        (gradient,) = torch.autograd.grad(values, leaf, whole(*values.shape).to(device))
        results.append((values, positions, gradient))
    torch.testing.assert_close(*results, equal_nan=True, check_device=False, check_stride=True)
