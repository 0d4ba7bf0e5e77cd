"""The hand-written kernels, at sizes on both sides of every block and tile boundary."""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE
from tests.faults.support import randn

pytestmark = pytest.mark.usefixtures("everything_is_lowered")

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def whole(*shape, dtype=torch.float32):
    """Sums of these are exact in float32, so any order of adding gives the same bits."""
    return torch.randint(-2, 3, shape).to(dtype)


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64])
def test_matmul(dtype):
    pick = random.Random(0).choice
    layouts = [lambda x: x, lambda x: x.t().contiguous().t(), lambda x: x.repeat(1, 3)[:, 1::3]]
    for left, right in list(itertools.product(layouts, layouts)) * 8:
        m = pick([1, 2, 4, 5, 7, 8, 13, 19, 49, 128, 129, 300])
        n = pick([1, 3, 16, 17, 48, 64, 65, 200, 530])
        k = pick([1, 2, 15, 64, 250, 769, 1030, 2100])
        a, b, bias = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype), whole(n, dtype=dtype)
        want = torch.addmm(bias.double(), left(a).double(), right(b).double()).relu().to(dtype)
        a, b = left(a.to("xla")), right(b.to("xla"))
        tarry.sync()
        for _ in range(3):  # the later rounds use packed weights
            assert torch.equal(torch.addmm(bias.to("xla"), a, b).relu().cpu(), want), (m, n, k)


@pytest.mark.filterwarnings("ignore:tarry. the step that ends at")
@pytest.mark.parametrize("dtype", [*DTYPES[:2], torch.float64])
def test_tiny_thin_and_deep_products(dtype):
    layouts = [lambda x: x, lambda x: x.mT.contiguous().mT, lambda x: x.repeat(1, 1, 2)[..., ::2]]
    sizes = [(900, 3, 3, 3), (70, 1, 37, 1), (9, 7, 17, 16), (5, 3, 150, 9), (40, 50, 9, 1)]
    sizes += [(7, 2, 5, 70), (1, 2, 40_001, 3), (1, 21, 2100, 33), (1, 300, 70, 1), (1, 9, 9000, 1)]
    sizes += [(1, 1, 1037, 301), (1, 4, 523, 139), (1, 301, 1037, 1), (3, 2, 19, 130)]
    for (batch, m, k, n), left, right in itertools.product(sizes, layouts, layouts):
        a, b = whole(batch, m, k, dtype=dtype), whole(batch, k, n, dtype=dtype)
        want = (left(a).double() @ right(b).double()).to(dtype).relu()
        got = (left(a.to("xla")) @ right(b.to("xla"))).relu()
        assert torch.equal(got.cpu(), want), (batch, m, k, n)


@pytest.mark.parametrize("columns", [1, 16, 70, 133])
def test_bags_of_embeddings(columns):
    table, ids, weights = whole(50, columns), torch.randint(50, (3000,)), whole(3000)
    offsets = torch.cat([torch.zeros(2).long(), torch.randint(3001, (400,)).sort().values])

    def bags(ids, table, offsets, weights):
        yield F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights)
        yield F.embedding_bag(ids, table, offsets, mode="mean")

    inputs = ids, table, offsets, weights
    got = list(bags(*(x.to("xla") for x in inputs)))
    torch.testing.assert_close(got, list(bags(*inputs)), check_device=False)


def results_and_gradients(function, inputs, device, dtype):
    inputs = [x.to(device, dtype).requires_grad_() for x in inputs]
    result = function(*inputs)
    weights = torch.randint(-2, 3, result.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(result, inputs, weights.to(device, dtype))
    return [x.detach().cpu() for x in (result, *gradients)]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("kind", ["dense", "depthwise", "grouped", "narrow", "multiplied"])
@pytest.mark.parametrize("dtype", [*DTYPES[:2], torch.float64])
def test_convolution(dtype, kind, transposed):
    pick = random.Random(1).choice
    for _ in range(25):
        inner, outer = pick([1, 3, 16, 37, 100]), pick([1, 5, 64, 70])
        groups = {"dense": 1, "grouped": pick([2, 3])}.get(kind, inner)
        narrow, repeats = [pick([2, 4, 8])] * 2, [1, pick([2, 3])][:: -1 if transposed else 1]
        widths = {"depthwise": (1, 1), "narrow": narrow, "multiplied": repeats}
        inner, outer = (groups * width for width in widths.get(kind, (inner, outer)))
        kernel = pick([1, 2, 3, 5]), pick([1, 3, 7])
        options = {
            "stride": (pick([1, 1, 2, 3]), pick([1, 1, 2])),
            "padding": (pick([0, 1, 3]), pick([0, 1, 2])),
            "dilation": (pick([1, 1, 2]), pick([1, 1, 2])),
            "groups": groups,
        }
        channels = (inner, outer // groups) if transposed else (outer, inner // groups)
        layout = pick([torch.contiguous_format, torch.channels_last])
        x = whole(pick([1, 3]), inner, pick([9, 12]), pick([13, 30])).to(memory_format=layout)
        inputs = x, whole(*channels, *kernel).to(memory_format=layout), whole(outer)

        def convolve(*inputs, options=options):
            return (F.conv_transpose2d if transposed else F.conv2d)(*inputs, **options)

        want = results_and_gradients(convolve, inputs, "cpu", torch.float64)
        got = results_and_gradients(convolve, inputs, "xla", dtype)
        for ours, theirs in zip(got, want, strict=True):
            assert torch.equal(ours, theirs.to(dtype)), (x.shape, channels, kernel, options)


@pytest.mark.filterwarnings("ignore:tarry. the step that ends at")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [*DTYPES[:2], torch.float64])
def test_convolution_over_three_axes(dtype, transposed):
    pick = random.Random(2).choice
    for _ in range(20):
        groups, inner, outer = pick(
            [(1, 1, 9), (1, 33, 40), (1, 4, 1), (5, 1, 1), (3, 4, 4), (2, 3, 5)]
        )
        kernel, stride, padding, dilation = (
            [pick(choices) for _ in range(3)]
            for choices in ([1, 3, 3], [1, 1, 2], [0, 1], [1, 1, 2])
        )
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        channels = (groups * inner, outer) if transposed else (groups * outer, inner)
        inputs = (
            whole(2, groups * inner, 5, 6, 11),
            whole(*channels, *kernel),
            whole(groups * outer),
        )

        def convolve(*inputs, options=options):
            return (F.conv_transpose3d if transposed else F.conv3d)(*inputs, **options)

        want = results_and_gradients(convolve, inputs, "cpu", torch.float64)
        got = results_and_gradients(convolve, inputs, "xla", dtype)
        for ours, theirs in zip(got, want, strict=True):
            assert torch.equal(ours, theirs.to(dtype)), (channels, kernel, options)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_convolution_in_winograds_basis(dtype, transposed):
    pick = random.Random(3).choice
    for _ in range(16):
        inner, outer = pick([32, 37, 64, 130]), pick([33, 64, 70, 150])
        batch, height, width = pick([(1, 12, 14), (3, 9, 13), (2, 3, 131), (16, 6, 6), (1, 40, 21)])
        padding, layout = (
            pick([0, 1, 1, (1, 3)]),
            pick([torch.contiguous_format, torch.channels_last]),
        )
        x = whole(batch, inner, height, width).to(memory_format=layout)
        weight = whole(*((inner, outer) if transposed else (outer, inner)), 3, 3)
        inputs = x, weight.to(memory_format=layout), whole(outer)

        def convolve(*inputs, padding=padding):
            return (F.conv_transpose2d if transposed else F.conv2d)(*inputs, padding=padding).relu()

        want = results_and_gradients(convolve, inputs, "cpu", torch.float64)
        got = results_and_gradients(convolve, inputs, "xla", dtype)
        for ours, theirs in zip(got, want, strict=True):
            assert torch.equal(ours, theirs.to(dtype)), (x.shape, weight.shape, padding)


def test_winograds_basis_rounds_no_worse_than_eager_and_keeps_infinities():
    inputs = torch.randn(2, 64, 20, 20), torch.randn(64, 64, 3, 3)
    exact = results_and_gradients(F.conv2d, inputs, "cpu", torch.float64)
    eager = results_and_gradients(F.conv2d, [x.clone() for x in inputs], "cpu", torch.float32)
    ours = results_and_gradients(F.conv2d, inputs, "xla", torch.float32)
    for got, peer, want in zip(ours, eager, exact, strict=True):
        assert (got - want).norm() < 2 * (peer - want).norm()

    inputs[0][0, 3, 5, 6], inputs[0][1, 9, 12, 3] = torch.inf, torch.nan
    want = results_and_gradients(F.conv2d, inputs, "cpu", torch.float64)
    got = results_and_gradients(F.conv2d, inputs, "xla", torch.float32)
    assert want[0].isinf().any() and want[2].isinf().any()
    for ours, theirs in zip(got, want, strict=True):
        special = ~theirs.isfinite()
        assert torch.equal(~ours.isfinite(), special)
        torch.testing.assert_close(ours[special], theirs[special].float(), equal_nan=True)


def rows_before(row, weight, op=F.conv2d):
    """The results above an odd row of the input, with and without huge numbers from there on.

    That row shares a tile of 2x2 results with the one above it.
    """
    x = torch.randn(2, 64, 20, 20)
    changed = x.clone()
    changed[:, :, row:] = 1e20
    weight = weight.to("xla")
    # A weight is packed for good on its third use.
    return [op(y.to("xla"), weight, padding=1)[:, :, :row].cpu() for y in (x, x, changed)][1:]


@pytest.mark.parametrize("filters", [slice(None), slice(1, None), slice(37, 38)], ids=str)
def test_a_masked_filter_does_not_see_the_pixels_that_it_hides(filters):
    weight = torch.randn(64, 64, 3, 3)
    weight[filters, :, 2] = 0
    turned = weight.flip(2, 3).transpose(0, 1).contiguous()
    for first, second in rows_before(11, weight), rows_before(11, turned, F.conv_transpose2d):
        assert torch.equal(first[:, filters], second[:, filters])


def test_winograd_can_be_turned_off():
    def error():
        return (F.conv2d(x.to("xla"), weight.to("xla"), padding=1)[:, :, 10] - want.to("xla")).abs()

    # Tiny weights on huge pixels matter to no plain sum, but the change of basis mixes them in.
    x, weight = torch.randn(2, 64, 20, 20), torch.randn(64, 64, 3, 3)
    x[:, :, 11:], weight[:, :, 2] = 1e8, 1e-30
    want = F.conv2d(x.double(), weight.double(), padding=1)[:, :, 10].float()
    tarry.config.winograd = 0
    try:
        plain = error()
    finally:
        tarry.config.winograd = 1
    assert plain.max() < 1e-3 < error().max()


@pytest.mark.parametrize("mask", ["none", "causal", "bool", "float"])
def test_attention(mask):
    pick = random.Random(2).choice
    for _ in range(12):
        batch, shared, group = pick([1, 2]), pick([1, 3]), pick([1, 2])
        queries, keys = pick([1, 3, 17, 48, 101]), pick([1, 5, 64, 130])
        width, value_width = pick([1, 8, 20, 64]), pick([3, 32, 80])
        inputs = [
            torch.randn(batch, queries, shared * group, width).transpose(1, 2),
            torch.randn(batch, shared, keys, width),
            torch.randn(batch, shared, keys, value_width),
        ]
        given = {
            "bool": torch.rand(batch, 1, queries, keys) < 0.5,  # some rows are masked throughout
            "float": torch.randn(queries, keys),
        }.get(mask)

        def attend(q, k, v, given=given):
            if given is not None:
                given = given.to(q.device, q.dtype if mask == "float" else torch.bool)
            return F.scaled_dot_product_attention(
                q, k, v, given, is_causal=mask == "causal", enable_gqa=True
            )

        want = results_and_gradients(attend, inputs, "cpu", torch.float64)
        got = results_and_gradients(attend, inputs, "xla", torch.float32)
        torch.testing.assert_close(got, [x.float() for x in want])


def test_attention_drops_the_same_weights_in_both_directions():
    size, p = 100, 0.25
    q, k = torch.randn(2, 2, 3, size, 16).unbind()
    v = torch.eye(size).expand(2, 3, size, size)  # so that the result is the weights themselves

    def fused(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=p)

    got = results_and_gradients(fused, (q, k, v), "xla", torch.float32)
    kept = got[0] != 0
    assert abs(kept.float().mean() - (1 - p)) < 0.01
    assert len({tuple(row) for row in kept.flatten(0, 2).tolist()}) == 2 * 3 * size

    def plain(q, k, v):
        return ((q @ k.mT / 4).softmax(-1) * kept / (1 - p)) @ v

    want = results_and_gradients(plain, (q, k, v), "cpu", torch.float64)
    torch.testing.assert_close(got, [x.float() for x in want])


@pytest.mark.parametrize("queries", [1, 3])
def test_attention_reads_shared_heads_without_the_copy_that_repeats_them(queries):
    def attend(query, key, value, mask):
        key, value = (
            x[:, :, None].expand(2, 2, 5, 9, 8).reshape(2, 10, 9, 8) for x in (key, value)
        )
        return F.scaled_dot_product_attention(query, key, value, mask)

    shapes = (2, 10, queries, 8), (2, 2, 9, 8), (2, 2, 9, 8), (1, 10, queries, 9)
    inputs = [randn(*shape, seed=i) for i, shape in enumerate(shapes)]
    with tarry.explain() as report:
        got = attend(*(x.to(DEVICE) for x in inputs)).cpu()
    torch.testing.assert_close(got, attend(*inputs))
    assert f"attention 2x10x{queries}x8 2x2x9x8" in str(report)


@pytest.mark.parametrize("queries", [1, 3])
def test_threads_divide_the_keys_of_few_queries(queries):
    """Three heads are divided between two threads. Masks hide a whole part, and a whole row."""
    shapes = (1, 6, queries, 40), (1, 3, 700, 40), (1, 3, 700, 40)
    inputs = [randn(*shape, seed=i) for i, shape in enumerate(shapes)]
    mask = torch.ones(1, 6, queries, 700, dtype=torch.bool)
    mask[0, 1, :, 200:] = mask[0, 2, :, :500] = mask[0, 3] = False

    def attend(*tensors):
        given = mask.to(tensors[0].device)
        return F.scaled_dot_product_attention(*tensors, given, enable_gqa=True)

    want = results_and_gradients(attend, inputs, "cpu", torch.float64)
    got = results_and_gradients(attend, inputs, DEVICE, torch.float32)
    torch.testing.assert_close(got, [x.float() for x in want])


@pytest.mark.parametrize("spoiled", [None, 0, 1, 2])
def test_keys_that_a_mask_hides_matter_only_if_they_are_not_finite(spoiled):
    inputs = [randn(2, 2, 100, 8, seed=i) for i in range(3)]
    mask = torch.ones(2, 1, 100, 100, dtype=torch.bool).tril()
    mask[1, :, :, 40:], mask[1, :, 50, 77], mask[1, :, 3] = False, True, False
    if spoiled is not None:
        inputs[spoiled][1, 0, 99, 0] = torch.nan

    def attend(query, key, value):
        if query.is_cpu:  # its fused kernel may miss a NaN
            scores = query @ key.mT / 8**0.5 + torch.where(mask, 0, -torch.inf)
            return torch._safe_softmax(scores, -1) @ value
        return F.scaled_dot_product_attention(query, key, value, mask.to(DEVICE))

    want = results_and_gradients(attend, inputs, "cpu", torch.float64)
    got = results_and_gradients(attend, inputs, DEVICE, torch.float32)
    torch.testing.assert_close(got, [x.float() for x in want], equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fmod_is_exact_at_any_quotient(dtype):
    """Each row is of one size, so that whole vectors take the fast way or the slow one."""
    y = randn(30, 64).to(dtype) / 3
    multiples = y * (randn(30, 64, seed=1) * 4.0 ** torch.arange(30)[:, None]).round()
    x = torch.stack([multiples, multiples.nextafter(0 * y), multiples + y / 3])
    y[0, :4] = torch.tensor([0, torch.inf, torch.nan, 1e-40])
    got = x.to(DEVICE).fmod(y.to(DEVICE)).cpu()
    with np.errstate(invalid="ignore"):
        want = torch.from_numpy(np.fmod(x.numpy(), y.numpy()))
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.nan_to_num().signbit(), want.nan_to_num().signbit())
