"""The sort gives eager's bits, indices and strides, and is never an ATen call."""

import itertools
import math

import pytest
import torch

import tarry

pytestmark = pytest.mark.usefixtures("everything_is_lowered")

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def with_ties(shape, dtype):
    special = [0.0, -0.0, 1.0, -1.0]
    if dtype.is_floating_point:
        special += [math.nan, -math.nan, math.inf, -math.inf]
    ties = torch.tensor(special, dtype=torch.float64)[torch.randint(len(special), shape)]
    x = torch.where(torch.rand(shape) < 0.5, ties, torch.randn(shape, dtype=torch.float64) * 1e3)
    return (x if dtype.is_floating_point else x.long()).to(dtype)


def assert_same_sort(x, **options):
    for actual, expected in zip(x.to("xla").sort(**options), x.sort(**options), strict=True):
        assert (actual.shape, actual.stride()) == (expected.shape, expected.stride())
        assert torch.equal(*(t.cpu().flatten().view(torch.uint8) for t in (actual, expected)))


@pytest.mark.filterwarnings("ignore:tarry. the step that ends at")
@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_axis(dtype, descending, stable):
    x = with_ties((3, 50, 130), dtype).transpose(0, 1)
    for dim in range(-1, 2):
        assert_same_sort(x, dim=dim, descending=descending, stable=stable)


@pytest.mark.filterwarnings("ignore:tarry. the step that ends at")
@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.float32])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (4, 1), (32_767,), (32_768,)])
def test_degenerate_and_long_rows(shape, dtype):
    for stable, descending in itertools.product([False, True], repeat=2):
        assert_same_sort(with_ties(shape, dtype), stable=stable, descending=descending)


def test_argsort_out_and_the_gradient_follow():
    def results(x):
        out = torch.empty_like(x), torch.empty_like(x, dtype=torch.long)
        torch.sort(x, 0, out=out)
        (x.requires_grad_().sort().values * out[0]).sum().backward()
        return [t.tolist() for t in (*out, x.argsort(descending=True), x.grad)]

    x = torch.randn(4, 9)
    assert results(x.to("xla")) == results(x)


def test_one_program_serves_all_lengths():
    for length in (5, 90, 2000):
        x = torch.randn(7, length)
        assert torch.equal(x.to("xla").argsort().cpu(), x.argsort())
        if length == 5:
            compiled = tarry.stats()["programs_compiled"]
    assert tarry.stats()["programs_compiled"] == compiled


def test_it_can_be_shown_as_stablehlo():
    x = torch.ones(3).to("xla")
    assert '"stablehlo.sort"' in tarry.stablehlo(x.sort(stable=True).values)
    assert '"stablehlo.sort"' in tarry.stablehlo(x.sort().values)


@pytest.mark.filterwarnings("ignore:tarry. the step that ends at")
@pytest.mark.parametrize("dtype", DTYPES[2::2] + DTYPES[-1:])
def test_topk_picks_eagers_ties(dtype):
    x = with_ties((700, 13), dtype)
    for k, largest, ordered in itertools.product((1, 9, 11, 300, 700), *[(False, True)] * 2):
        for dim, count in (0, k), (1, min(k, 13)):
            got, want = (t.topk(count, dim, largest, ordered) for t in (x.to("xla"), x))
            assert torch.equal(got.indices.cpu(), want.indices), (count, dim, largest, ordered)
            torch.testing.assert_close(
                got.values.cpu(), want.values, rtol=0, atol=0, equal_nan=True
            )


@pytest.mark.filterwarnings("ignore:tarry. the step that ends at")
@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
@pytest.mark.parametrize("length", [0, 1, 7, 8, 300])
def test_searches(length, dtype):
    def search(x, lists):
        ordered = lists.sort(stable=True).values
        yield torch.searchsorted(ordered, x), torch.searchsorted(ordered, x, side="right")
        yield torch.bucketize(x, lists[0], out_int32=True), torch.isin(x, lists)

    inputs = with_ties((3, 50), dtype), with_ties((3, length), dtype)
    got = search(*(x.to("xla") for x in inputs))
    torch.testing.assert_close(list(got), list(search(*inputs)), check_device=False)
