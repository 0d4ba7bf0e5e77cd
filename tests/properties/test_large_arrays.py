"""Random programs on arrays that are large enough for each way of arranging a nest's loops."""

import math
import random

import pytest
import torch

from tests import DEVICE
from tests.faults.support import whole

SIZES = [1, 2, 3, 4, 5, 8, 10, 16, 17, 21, 24, 32, 33, 64, 100, 256, 333, 1024, 4099, 20_011]
OPS = [
    lambda x, y, axis: x + y,
    lambda x, y, axis: x.clamp(-3, 3) * y.clamp(-3, 3),
    lambda x, y, axis: torch.where(x > y, x, y - 1),
    lambda x, y, axis: x.clamp(-9, 9).sum(axis, keepdim=True).to(x.dtype),
    lambda x, y, axis: x.amax((0, axis) if axis else 0, keepdim=True),
    lambda x, y, axis: x.argmin(axis, keepdim=True).to(x.dtype),
    lambda x, y, axis: (x > 1).any(axis, keepdim=True) + y,
    lambda x, y, axis: x.sub_(x.amin(axis, keepdim=True)),
    lambda x, y, axis: x.flip(axis) - y.roll(7, axis),
    lambda x, y, axis: x.tril(axis),
]


def run(seed, device):
    chance, shape = random.Random(seed), []
    while not 30_000 < math.prod(shape) < 400_000:
        shape = chance.choices(SIZES, k=chance.randint(2, 4))
    dtype = chance.choice([torch.float32] * 4 + [torch.float64, torch.int32, torch.int16])
    values = [whole(*shape).to(device, dtype)]
    for i in 1, 2:
        sizes = [size if chance.random() < 0.85 else 1 for size in shape]
        transposed = whole(*sizes[::-1], seed=i).to(device, dtype).permute(*range(len(shape))[::-1])
        values.append(
            transposed if chance.random() < 0.25 else whole(*sizes, seed=i).to(device, dtype)
        )
    # Reductions along one axis fuse with each other.
    axes = [*range(len(shape)), *[chance.randrange(len(shape))] * 5]
    for op in chance.choices(OPS, k=chance.randint(2, 9)):
        values.append(op(chance.choice(values[-3:]), chance.choice(values), chance.choice(axes)))
    return [x for x in values[:-1] if chance.random() < 0.25] + values[-1:]


@pytest.mark.filterwarnings("ignore:tarry. the step that ends at")
def test_results_are_eagers():
    for seed in range(200):
        for got, want in zip(run(seed, DEVICE), run(seed, "cpu"), strict=True):
            assert torch.equal(got.cpu(), want), seed
