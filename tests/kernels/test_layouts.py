"""Kernels whose operands are not contiguous along their vectors."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE
from tests.faults.support import whole

pytestmark = [
    pytest.mark.usefixtures("everything_is_lowered"),
    pytest.mark.filterwarnings("ignore:tarry. the step that ends at"),
]

SIZES_OF_ELEMENT = [torch.int8, torch.bfloat16, torch.float32, torch.int64]


@pytest.mark.parametrize("dtype", SIZES_OF_ELEMENT)
def test_transposed_operands_and_results(dtype):
    def mix(x, y, out):
        out.mT.copy_(x - y.mT)
        return out, (x * y.mT).contiguous(), (x.int() + y.mT).sum(2)

    for rows, columns in (2, 3001), (17, 130), (23, 1600), (70, 5), (333, 67), (1700, 17):
        shapes = (2, rows, columns), (2, columns, rows), (2, columns, rows)
        inputs = [whole(*shape, seed=i).to(dtype) for i, shape in enumerate(shapes)]
        got = mix(*(x.to(DEVICE) for x in inputs))
        assert all(torch.equal(a.cpu(), b) for a, b in zip(got, mix(*inputs), strict=True))


@pytest.mark.parametrize("dtype", SIZES_OF_ELEMENT)
def test_indices_that_are_close_together_and_those_that_are_not(dtype):
    x = (torch.arange(3 * 400).view(3, 400) % 127).to(dtype)
    for count, step in itertools.product((5, 16, 37), (-4, -2, -1, 0, 0.5, 1, 2, 2.1, 4.2)):
        index = (200 + step * torch.arange(count)).long()
        for changed in (index, index.index_fill(0, torch.tensor(3), 9)):
            assert torch.equal(x.to(DEVICE)[:, changed.to(DEVICE)].cpu(), x[:, changed])
    for step in (2, 3, 9):
        assert torch.equal((x.to(DEVICE)[:, 1::step] + 1).cpu(), x[:, 1::step] + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_running_sums_and_products_along_any_axis(dtype):
    for shape in (40_001,), (9001, 3), (3001, 9), (5, 7, 600), (2, 4100, 5):
        x = whole(*shape).sign().to(dtype)
        for view, dim in itertools.product((x, x.transpose(0, -1)), range(len(shape))):
            for scan, operand in (
                (torch.cumsum, view),
                (torch.cumprod, view.masked_fill(view == 0, 1)),
            ):
                want = scan(operand.double(), dim).to(dtype)
                assert torch.equal(scan(operand.to(DEVICE), dim).cpu(), want), (shape, dim)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("size", [(30, 45), (13, 9), (6, 7), (3, 4), (1, 2), (41, 50)])
def test_adaptive_pooling_with_few_taps_and_many(size, layout):
    def results(x):
        y = F.adaptive_avg_pool2d(x.requires_grad_(), size)
        return y.cpu(), torch.autograd.grad(y, x, y.detach())[0].cpu()

    x = torch.randn(2, 5, 31, 45).to(memory_format=layout)
    torch.testing.assert_close(results(x.to(DEVICE)), results(x))


def test_a_concatenation_of_convolutions_keeps_their_layout():
    x, weights = torch.randn(1, 16, 9, 9).to(DEVICE), torch.randn(9, 16, 16, 1, 1).to(DEVICE)
    with tarry.explain() as report:
        features = [F.conv2d(x, weight) for weight in weights[:2]]
        for count in range(2, 6):
            weight = weights[:count].view(16, -1, 1, 1)
            features.append(F.conv2d(torch.cat(features, 1).relu(), weight))
        total = features[-1].sum()
        del features
        total.item()
    # Only the input changes its layout, once for each of its two readers.
    assert sum(k.count for k in report._account.kernels() if "transposing" in k.detail) == 2


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_between_convolutions(mode):
    def results(x, weight):
        for sides in (2, 0, 1, 3), (0, 0, 0, 1), (1, 2, -1, 2), (1, 1, 1, 1):
            x = F.conv2d(F.pad(x.sign(), sides, mode), weight)
        return x, F.pad(x[None], (1, 0, 2, 1, 1, 1), mode).roll((2, -3), (-1, 1))

    inputs = whole(2, 5, 9, 11), whole(5, 5, 3, 3, seed=1)
    got = results(*(x.to(DEVICE) for x in inputs))
    assert all(torch.equal(a.cpu(), b) for a, b in zip(got, results(*inputs), strict=True))
