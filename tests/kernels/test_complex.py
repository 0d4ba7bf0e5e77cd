"""Complex arithmetic and products are lowered, and keep eager's formulas."""

import itertools
import math

import pytest
import torch

from tests import DEVICE
from tests.faults.support import whole

pytestmark = [
    pytest.mark.usefixtures("everything_is_lowered"),
    pytest.mark.filterwarnings("ignore:tarry. the step that ends at"),
]


def numbers(*shape, dtype, seed=0):
    return torch.view_as_complex(whole(*shape, 2, seed=seed)).to(dtype)


def in_place(x, y):
    x[1:, ::2] *= y[1:, ::2]
    x[:, 1].zero_()
    x[0].fill_(2.5)
    return x.sub_(y.real, alpha=2)


CASES = {
    "arithmetic": lambda x, y: x * x + y - (-y[0]) * x[:, :1],
    "with reals": lambda x, y: x.real * y + x.imag - 2,
    "with numbers": lambda x, y: (x * (2 - 3j) + 1j) * torch.tensor(1 + 2j, dtype=x.dtype),
    "from reals": lambda x, y: x.real * 2j + y.imag.to(y.dtype),
    "conjugates": lambda x, y: x.conj() * y + x.mT.conj().resolve_conj().mT,
    "sums": lambda x, y: x.sum(0) + y.sum(-1, keepdim=True) + x.sum(),
    "product": lambda x, y: x @ y.mT,
    "product of adjoints": lambda x, y: (
        (x.mH @ y.conj()).expand(2, -1, -1) @ y.mH.expand(2, -1, -1)
    ),
    "in place": in_place,
}


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("name", CASES)
def test_results_are_eagers(name, dtype):
    for shape in (2, 3), (37, 50):
        inputs = [numbers(*shape, dtype=dtype, seed=i) for i in range(2)]
        got, want = CASES[name](*(x.to(DEVICE) for x in inputs)), CASES[name](*inputs)
        assert (got.dtype, got.stride()) == (want.dtype, want.stride())
        assert torch.equal(got.cpu(), want)


@pytest.mark.parametrize("op", [torch.add, torch.sub, torch.mul])
def test_infinities_spread_as_in_eager(op):
    parts = torch.tensor(list(itertools.product([0, 1, math.inf, math.nan], repeat=4)))
    x, y = torch.complex(*parts[:, :2].T), torch.complex(*parts[:, 2:].T)
    for other in (y, y.real.clone()):
        got, want = op(x.to(DEVICE), other.to(DEVICE)).cpu(), op(x, other)
        torch.testing.assert_close(*map(torch.view_as_real, (got, want)), equal_nan=True)
