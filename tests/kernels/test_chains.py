"""A depthwise convolution runs in bands of lines together with its neighbours."""

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE
from tests.faults.support import whole

WIDE = 44


def block(x, first=1, kernel=3, last=1, width=1, keep=False, **options):
    def weight(*shape):
        return whole(*shape, seed=1).clamp(-1, 1).to(x)

    def convolve(x, *shape, **options):
        return F.conv2d(x, weight(*shape), weight(shape[0]), **options)

    wide = convolve(x, WIDE, x.shape[1], first, first, padding=first // 2).clamp(-2, 3)
    deep = convolve(wide, WIDE, width, kernel, kernel, groups=WIDE // width, **options).relu()
    y = convolve(deep, x.shape[1], WIDE, last, last, stride=last // 2 + 1)
    return [x + y if x.shape == y.shape else y, *([wide, deep] if keep else [])]


OPTIONS = {
    "residual": {"padding": 1},
    "stride": {"stride": 2, "padding": 1, "first": 3},
    "skipped lines": {"stride": 3, "kernel": 2},
    "dilation": {"kernel": 5, "dilation": 2, "padding": 4},
    "only padding": {"padding": 9},
    "groups and a wide last link": {"width": 4, "last": 3},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_results_are_eagers(name):
    for shape, is_large in ((3, 5, 101, 117), True), ((1, 5, 333, 99), True), ((2, 5, 9, 9), False):
        x = whole(*shape)
        with tarry.explain() as report:
            got = block(x.to(DEVICE), **OPTIONS[name])[0].cpu()
        assert torch.equal(got, block(x, **OPTIONS[name])[0]), shape
        assert ("in bands" in str(report)) == is_large


def test_images_that_are_needed_later_are_stored_whole():
    x = whole(3, 5, 101, 117)
    got = block(x.to(DEVICE), padding=1, keep=True)
    torch.testing.assert_close(got, block(x, padding=1, keep=True), check_device=False)


def test_a_block_may_overwrite_its_input():
    x = whole(3, 5, 101, 117).to(memory_format=torch.channels_last)
    own = x.to(DEVICE)
    own += block(own, padding=1)[0]
    assert torch.equal(own.cpu(), x + block(x, padding=1)[0])
