"""Each generated math function against libm, over its whole range."""

import math

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE

MAX_ULP = 4
BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
LIBM = {
    **{
        name: getattr(math, name)
        for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "erf", "sin", "cos")
    },
    "exp2": math.exp2,
    **{name: getattr(math, name) for name in ("sinh", "cosh", "asinh", "acosh", "erfc")},
    "sqrt": math.sqrt,
    "rsqrt": lambda x: 1 / math.sqrt(x),
}
floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
halves = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)


def special_values(dtype):
    info = torch.finfo(dtype)
    sizes = [0, info.tiny * info.eps, info.tiny / 2, info.tiny, 0.5, 1, 2, 3, info.max, math.inf]
    return torch.tensor([*sizes, *(-float(size) for size in sizes), math.nan], dtype=dtype)


def arguments(dtype):
    """Every exponent, the usual range densely, and both sides of each place of difficulty."""
    info, generator = torch.finfo(dtype), torch.Generator().manual_seed(0)
    patterns = torch.randint(256, (20_000 * dtype.itemsize,), generator=generator)
    usual = [torch.linspace(-end, end, 10_001, dtype=dtype) for end in (1, 10, 110, 750, 1e5)]
    limits = [math.log(info.max), math.log(info.tiny), math.log(info.tiny * info.eps)]
    landmarks = [1, -1, math.sqrt(0.5), math.sqrt(2), *limits]
    landmarks += [k * math.pi / 2 for k in (*range(1, 40), 1000, 10**5, 10**7)]
    steps = 1 + info.eps * torch.arange(-16, 17, dtype=dtype)
    near = torch.outer(torch.tensor(landmarks, dtype=dtype), steps).flatten()
    return torch.cat([special_values(dtype), patterns.byte().view(dtype), *usual, near])


def libm(function, fallback, *operands):
    """In float64. Python raises where libm returns NaN or infinity; PyTorch's CPU fills those."""
    operands = [operand.double() for operand in operands]
    results = fallback(*operands).tolist()
    for i, values in enumerate(zip(*(operand.tolist() for operand in operands), strict=True)):
        try:
            results[i] = function(*values)
        except (ValueError, OverflowError, ZeroDivisionError):
            continue
    return torch.tensor(results, dtype=torch.float64)


def generated(function, *operands):
    operands = [operand.to(DEVICE) for operand in operands]
    tarry.sync(wait=True)
    tarry.reset_stats()
    result = function(*operands).cpu()
    assert not tarry.stats()["aten_calls"], "PyTorch's kernel ran, not generated code"
    return result


def ulp(values, dtype):
    info = torch.finfo(dtype)
    exponent = torch.frexp(values.double().abs().clamp(info.tiny, info.max)).exponent
    return torch.exp2((exponent - 1).double()) * info.eps


def assert_accurate(got, want, operands, allowed=None):
    dtype, rounded = got.dtype, want.to(got.dtype)
    allowed = MAX_ULP * ulp(want, dtype) if allowed is None else allowed
    right = torch.where(rounded.isfinite(), (got.double() - want).abs() <= allowed, got == rounded)
    right &= (want != 0) | ((got == 0) & (got.signbit() == want.signbit()))
    wrong = torch.where(want.isnan(), ~got.isnan(), ~right).nonzero().flatten().tolist()
    examples = [
        f"f{tuple(x[i].item() for x in operands)} = {got[i].item()!r}, not {want[i].item()!r}"
        for i in wrong[:: max(len(wrong) // 8, 1)]
    ]
    assert not wrong, f"{len(wrong)} of {len(got)} are wrong:\n" + "\n".join(examples)


def assert_same_bits(got, want):
    assert got.dtype == want.dtype
    assert torch.equal(got.isnan(), want.isnan())
    bits, numbers = BITS[want.itemsize], ~want.isnan()
    torch.testing.assert_close(got.view(bits)[numbers], want.view(bits)[numbers])


@floats
@pytest.mark.parametrize("name", LIBM)
def test_function(name, dtype):
    x, function = arguments(dtype), getattr(torch, name)
    assert_accurate(generated(function, x), libm(LIBM[name], function, x), [x])


@floats
def test_sigmoid(dtype):
    x = arguments(dtype)
    want = libm(lambda v: 1 / (1 + math.exp(-v)), torch.sigmoid, x)
    # Eager's formula gives 0 once exp(-x) overflows, where the true value is denormal.
    overflows = (-x).exp().isinf()
    allowed = torch.where(overflows, want, MAX_ULP * ulp(want, dtype))
    assert_accurate(generated(torch.sigmoid, x), want, [x], allowed)


@floats
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate, dtype):
    def formula(x):
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return x / 2 * (1 + (math.tanh(inner) if approximate == "tanh" else math.erf(x / 2**0.5)))

    x = arguments(dtype)
    # Eager's own kernels disagree with each other on whether the greatest values overflow.
    x = x[~(x.abs() > torch.finfo(dtype).max / 2)]
    want = torch.tensor([formula(value) for value in x.tolist()], dtype=torch.float64)
    got = generated(lambda x: F.gelu(x, approximate=approximate), x)
    # 1 + erf(x) cancels below zero, so the error of eager's formula is relative to x.
    allowed = MAX_ULP * ulp(x, dtype)
    exact = (want != 0) | (x == 0)
    assert_accurate(got[exact], want[exact], [x[exact]], allowed[exact])
    assert (got.abs() <= allowed)[~exact].all()


@floats
def test_pow(dtype):
    x, generator = arguments(dtype), torch.Generator().manual_seed(1)
    spread = torch.rand(len(x), generator=generator, dtype=dtype) * 2 - 1
    # Exponents that take the result over the whole range, where an error in log(x) is magnified.
    widest = spread * math.log(torch.finfo(dtype).max) / x.abs().log()
    specials = torch.cartesian_prod(special_values(dtype), special_values(dtype))
    base = torch.cat([specials[:, 0], x.abs(), x, x])
    power = torch.cat([specials[:, 1], widest, (spread * 9).round(), spread * 4])
    want = libm(math.pow, torch.pow, base, power)
    assert_accurate(generated(torch.pow, base, power), want, [base, power])


@floats
@pytest.mark.parametrize("power", [0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, 7])
def test_pow_of_a_scalar_follows_eagers_formula(power, dtype):
    x = arguments(dtype)
    assert_accurate(generated(lambda x: x**power, x), (x**power).double(), [x])


@floats
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sin", "sigmoid"])
def test_a_value_does_not_depend_on_its_place_in_the_loop(name, dtype):
    x, function = torch.linspace(0.1, 9, 70, dtype=dtype), getattr(torch, name)
    whole = generated(function, x)
    for length in (1, 3, 15, 17, 33):
        assert_same_bits(generated(function, x[-length:]), whole[-length:])


def every_value(half):
    return torch.arange(-(2**15), 2**15).short().view(half)


@floats
@halves
def test_widening_cast(half, dtype):
    x = every_value(half)
    assert_same_bits(generated(lambda x: x.to(dtype), x), x.to(dtype))


@floats
@halves
def test_narrowing_cast(half, dtype):
    values = every_value(half).to(dtype)
    ties = values[:-1] / 2 + values[1:] / 2
    beside = [torch.nextafter(ties, torch.full_like(ties, end)) for end in (-math.inf, math.inf)]
    # 65520 is the tie between the greatest float16 and infinity.
    overflow = torch.tensor([65519.996, 65520, -65520], dtype=dtype)
    x = torch.cat([values, ties, *beside, overflow, arguments(dtype)])
    assert_same_bits(generated(lambda x: x.to(half), x), x.to(half))


@floats
def test_binary_logarithms_of_powers_of_two_are_exact(dtype):
    exponents = torch.arange(-149, 128, dtype=dtype)
    assert torch.equal(generated(torch.log2, exponents.double().exp2().to(dtype)), exponents)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_zeros_of_the_circular_functions(name):
    x = (torch.arange(0, 700_000, 3, dtype=torch.float64) * (math.pi / 2)).float()
    function = getattr(torch, name)
    assert_accurate(generated(function, x), function(x.double()), [x])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32], ids=str)
def test_narrow_integers_divide_exactly(dtype):
    info, generator = torch.iinfo(dtype), torch.Generator().manual_seed(0)
    edges = torch.tensor([info.min + 1, info.max, info.max - 1, 1, 2, 3, -1])
    drawn = torch.randint(info.min + 1, info.max, (300,), generator=generator)
    x = torch.cat([edges, drawn, drawn // 251]).to(dtype)
    x, y = x[:, None], x[x != 0]
    for function in torch.floor_divide, torch.remainder, torch.fmod:
        assert torch.equal(generated(function, x, y), function(x, y))
