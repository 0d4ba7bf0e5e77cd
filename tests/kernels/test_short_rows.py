"""Arrays whose last axis is short are vectorised along another, or with narrow vectors."""

import pytest
import torch

import tarry
from tests import DEVICE
from tests.faults.support import whole


def forces(x, y):
    offsets = x[:, None] - y[:70]
    return (offsets * offsets.abs().amax(-1, keepdim=True)).sum(1)


def in_place(x, y):
    x -= x.amin(1, keepdim=True)
    y[:, 1:] += x[:, :1]
    return torch.cat([x, y])


CASES = {
    "broadcast": lambda x, y: x * y[:, :1] + y[0],
    "row sums": lambda x, y: (x * y).sum(1),
    "column sums": lambda x, y: (x + y).sum(0),
    "sum of all": lambda x, y: (x * y[:, :1]).sum(),
    "positions": lambda x, y: (x + y).argmax(1),
    "truth": lambda x, y: (x > y).any(1, keepdim=True) ^ (x > 0),
    "planes to pixels": lambda x, y: y + x.t().contiguous().cumsum(1).sign().t(),
    "all pairs": forces,
    "reversed": lambda x, y: x.flip(1) - y,
    "nearest": lambda x, y: (x[:, None] - y[:21]).abs().sum(-1).argmin(1),
    "least distance": lambda x, y: (x[:, None] - y[:21]).abs().sum(-1).amin(1),
    "sums of row maxima": lambda x, y: (x[:, None] * y[:37]).amax(-1).sum(0),
    "sum of row minima": lambda x, y: (x + y).amin(1).sum(),
    "in place": in_place,
    "stacked columns": lambda x, y: torch.stack([x[:, -1], y[:, 0] > 0, x[:, 0] - y[:, 1]], 1),
    "stacked slices": lambda x, y: torch.stack([x[:, 1:], y[:, :-1]], -1),
    "stacked planes": lambda x, y: torch.stack([x, y.t().contiguous().cumsum(1).sign().t()], -1),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int16])
@pytest.mark.parametrize("name", CASES)
def test_results_are_eagers(name, dtype):
    for rows, length in (64, 2), (75, 3), (20_011, 3), (131, 4), (9001, 8), (7001, 11), (3201, 21):
        inputs = [whole(rows, length, seed=i).to(dtype) for i in range(2)]
        got = CASES[name](*(x.to(DEVICE) for x in inputs)).cpu()
        assert torch.equal(got, CASES[name](*inputs)), (rows, length)


def test_one_program_serves_any_number_of_rows():
    for rows in (100, 333):
        x = whole(rows, 3).to(DEVICE)
        tarry.reset_stats()
        with tarry.explain() as report:
            (x / x.norm(dim=1, keepdim=True)).cpu()
        assert f"loops 1x{rows} " in str(report)
    assert tarry.stats()["programs_compiled"] == 0


def test_a_reduction_of_row_sums_stores_none_of_them():
    x, y = whole(5000, 3).to(DEVICE), whole(32, 3).to(DEVICE)
    with tarry.explain() as report:
        (x[:, None] - y).square().sum(-1).sqrt().amin(1).cpu()
    assert str(report).count("loops 32x5000 ") == 1


def test_stacked_columns_are_written_together():
    x = whole(5000, 9).to(DEVICE)
    with tarry.explain() as report:
        (torch.stack([x[:, 0], x[:, 4], x[:, 7]], 1) * 2).cpu()
    assert "cat, mul  [loops 1x5000 " in str(report)
