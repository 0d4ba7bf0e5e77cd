"""Each instruction set that the machine has gives the right results."""

import functools
import platform
from itertools import product

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests.faults.support import like_cpu, randn, whole
from tests.runtime.processes import in_new_process


def with_gradients(function, device, *shapes):
    inputs = [(whole(*s, seed=i) / 8).to(device).requires_grad_() for i, s in enumerate(shapes)]
    result = function(*inputs)
    return result, torch.autograd.grad(result, inputs, whole(*result.shape).to(device) / 8)


def in_bfloat16(function):
    return lambda *inputs: function(*(x.bfloat16() for x in inputs)).float()


@like_cpu
def mix_of_kernels(device, cut):
    x, rows = randn(37, 53).to(device), torch.tensor([5, 0, 36, 5], device=device)
    yield x.exp().log1p().tanh() + x.sin().erf(), x.double().abs().pow(1.7), (x * 9).round()
    yield x.half() * 3, x.bfloat16() + 1, (x * 50).long() // 7, (x * 20).char().amax(1), x.t() > 0
    yield x.sum(0), x.argmax(1), x.cumsum(1), x[rows], x.index_add(0, rows, x[:4])
    points = randn(77, 3).to(device)
    yield (points - points.amax(1, keepdim=True)).half(), points.sum(0), points % 0.3
    for count in range(1, 9):
        yield whole(9, 7).to(device) @ whole(7, count).to(device)
        for dtype in torch.float32, torch.float64, torch.half, torch.int8:
            padded = torch.zeros(3, 40, dtype=dtype).to(device)
            padded[:, : 16 + count] = whole(3, 16 + count).to(device)
            yield padded
    yield x.flip(1), x.roll(5, 1), x.double().exp().log(), x.double().tanh()
    yield randn(3, 5, 2203).to(device).softmax(1), randn(7001, 10).to(device).softmax(1)
    yield whole(3, 45).to(device) @ whole(45, 139).to(device)
    spaced = torch.zeros(77, 4).to(device)
    spaced[:, :3] = points
    yield spaced
    cut()
    yield with_gradients(lambda x: F.layer_norm(F.gelu(x), [53]).softmax(1), device, (37, 53))
    for count in (1, 3, 70):
        yield with_gradients(F.linear, device, (count, 45), (83, 45), (83,))
    for depth in (9, 70):
        yield with_gradients(in_bfloat16(F.linear), device, (39, depth), (35, depth))
    for channels in (3, 6):
        convolve = in_bfloat16(lambda *a: F.conv2d(*a, stride=2))
        yield with_gradients(
            convolve, device, (2, channels, 9, 11), (channels + 14, channels, 3, 3)
        )
    yield with_gradients(lambda *a: F.conv2d(*a, padding=1), device, (2, 5, 9, 11), (19, 5, 3, 3))
    yield with_gradients(lambda *a: F.conv2d(*a, groups=21), device, (2, 21, 9, 8), (21, 1, 3, 3))
    yield with_gradients(
        lambda *a: F.conv2d(*a, padding=1), device, (2, 35, 13, 12), (70, 35, 3, 3)
    )
    yield with_gradients(lambda *a: F.conv2d(*a, groups=3), device, (2, 3, 9, 45), (3, 1, 3, 3))
    for width in (2, 4, 8):
        convolve = functools.partial(F.conv2d, padding=1, groups=5)
        yield with_gradients(convolve, device, (2, 5 * width, 7, 9), (5 * width, width, 3, 3))
    for count in (3, 39):
        yield with_gradients(
            lambda *a: F.linear(*(x.double() for x in a)).float(), device, (count, 45), (83, 45)
        )
    yield with_gradients(torch.bmm, device, (9, 3, 21), (9, 21, 5))
    yield F.embedding_bag(rows.view(2, 2), torch.cat([x, x], 1)), x.T + x.T.contiguous().exp2()
    attend = F.scaled_dot_product_attention
    yield with_gradients(lambda *a: attend(*a, is_causal=True), device, *[(2, 2, 51, 12)] * 3)
    codes, scales = (whole(83, 96) * 31).char().to(device), whole(83, 3, seed=1).to(device) / 64
    for count, rounds, weight in product((1, 3, 40), (False, True), (codes, codes[:, :48].byte())):
        x = whole(count, 96, seed=2).to(device)
        x[:, ::32] = 127  # so that rounding is exact
        yield torch.ops.tarry.quantized_linear(x, weight, scales, None, 32, rounds)


def check():
    mix_of_kernels()
    torch.manual_seed(0)
    return (torch.rand(101, device="xla") < 0.5).tolist(), tarry.stats()["kernels_compiled"]


@pytest.mark.parametrize("isa", ["native", "avx512", "avx2", "baseline"])
def test_results_are_right_and_random_numbers_the_same(isa, tmp_path):
    """A set that the machine lacks gives way to the next narrower one."""
    draws, compiled = in_new_process(check, max_isa=isa, cache_dir=tmp_path)
    torch.manual_seed(0)
    assert draws == (torch.rand(101, device="xla") < 0.5).tolist()
    assert compiled > 0
    if isa in ("avx2", "baseline") and platform.machine() == "x86_64":
        code = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert not any(b"fadd <16 x float>" in kernel for kernel in code)
