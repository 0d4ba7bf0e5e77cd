"""Kernels stay within their buffers, at odd sizes, with wild indices, and beyond 2^31 elements."""

import ctypes
import faulthandler
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE
from tests.faults.support import assert_same, error_of, snapshot, whole
from tests.faults.test_errors import BAD_INDEX
from tests.runtime.processes import in_new_process

# Each takes a function that makes a tensor, and an odd size.
OPS = [
    lambda t, n: (t(n, n + 2) + t(n + 2, n).t()).abs().sum(0),
    lambda t, n: t(3, n)[:, ::2].amax(1) + t(3, n).argmax(1),
    lambda t, n: F.layer_norm(t(3, n).float().softmax(1) + t(n), [n]),
    lambda t, n: t(n, 3).cumsum(0).flip(0),
    lambda t, n: torch.cat([t(3, n), t(3, 1)], 1) > 0,
    lambda t, n: t(1, n) @ t(n + 2, n).t(),
    lambda t, n: t(3, n) @ t(n, n + 2),
    lambda t, n: F.linear(t(n + 4, n), t(n + 2, n), t(n + 2)).relu(),
    lambda t, n: t(2, n, n + 1).mT @ t(2, n, 5),
    lambda t, n: F.conv2d(t(1, n, 5, 7), t(n + 2, n, 3, 3), padding=1),
    lambda t, n: F.conv2d(t(1, 3, n + 4, 9), t(n, 3, 3, 3), stride=2, dilation=2),
    lambda t, n: F.conv2d(t(1, n, 13, 11), t(n + 2, n, 3, 3), padding=1),
    lambda t, n: F.conv2d(t(1, n + 1, 9, 7), t(n + 3, n + 1, 3, 3), stride=2, padding=1),
    lambda t, n: torch.stack(list(map(t(n, n + 2).__rmatmul__, t(5, 3, n)))),
    lambda t, n: F.conv2d(t(1, n, 5, 7), t(n, 1, 3, 3), padding=1, groups=n),
    lambda t, n: F.conv2d(t(1, 2 * n, 5, 7), t(6, n, 3, 3), padding=1, groups=2),
    lambda t, n: t(64 + n, 3) * t(64 + n, 3).sum(1, keepdim=True),
    lambda t, n: F.max_pool2d(t(1, n, 7, 5), 3, 2, 1),
    lambda t, n: F.scaled_dot_product_attention(
        t(1, 1, n, 7), t(1, 1, n + 2, 7), t(1, 1, n + 2, 7)
    ),
    lambda t, n: F.scaled_dot_product_attention(
        t(1, 2, 3, n), t(1, 2, 3, n), t(1, 2, 3, n), is_causal=True
    ),
]


def run(op, n, dtype, device):
    leaves = []

    def tensor(*shape):
        leaves.append((whole(*shape, seed=len(leaves)) / 8).to(device, dtype).requires_grad_())
        return leaves[-1]

    result = op(tensor, n)
    if result.requires_grad:
        result.backward(torch.ones(result.shape).to(result))
    return snapshot([result, [leaf.grad for leaf in leaves]])


def run_beside_guard_pages():
    for op in OPS:
        for n in (3, 17, 67):
            for dtype in (torch.float32, torch.bfloat16):
                tarry.config.guard_pages = "none"
                want = run(op, n, dtype, DEVICE)
                for tarry.config.guard_pages in ("after", "before"):
                    assert_same(run(op, n, dtype, DEVICE), want)
    x = whole(3, 3).to(DEVICE)
    for op in BAD_INDEX.values():
        for bad in (3, -4, 1 << 40, -(1 << 62)):
            index = torch.tensor([0, bad, 1], device=DEVICE)
            assert error_of(lambda: op(x, index).cpu()) in ("IndexError", "RuntimeError")  # noqa: B023
            tarry.sync(wait=True)


@pytest.mark.parametrize("isa", ["native", "avx512", "avx2"])
def test_no_kernel_touches_a_guard_page(isa):
    in_new_process(run_beside_guard_pages, max_isa=isa)


def overrun(side):
    tarry.config.guard_pages = side
    x = torch.ones(5).to(DEVICE)

    @torch.library.custom_op("tests::overrun", mutates_args=(), device_types="cpu")
    def peek(x: torch.Tensor) -> torch.Tensor:
        return torch.tensor(ctypes.string_at(x.data_ptr() + (20 if side == "after" else -1), 1)[0])

    faulthandler.disable()
    peek(x).item()


@pytest.mark.parametrize("side", ["after", "before"])
def test_the_guard_pages_are_there(side):
    with pytest.raises(BrokenProcessPool):
        in_new_process(partial(overrun, side))


def test_more_than_2_to_the_31_elements():
    size, last = (1 << 31) + 1024, (1 << 31) + 1023
    x = torch.ones(size, dtype=torch.uint8, device=DEVICE)
    x[-3:] = 5
    x.view(2, -1)[1, -2] += 2
    x[torch.tensor([last], device=DEVICE)] = 9
    assert x[torch.tensor([0, last - 2, last - 1, last])].tolist() == [1, 5, 7, 9]
    assert (x.sum().item(), x.argmax().item()) == (size + 18, last)
    del x
    torch.accelerator.empty_cache()


def test_the_highest_rank_that_eager_takes():
    x = whole(2, 3, 2).view(2, *[1] * 30, 3, *[1] * 31, 2)
    assert torch.equal(
        (x.to(DEVICE).transpose(0, -1) + 1).sum(31).cpu(), (x.transpose(0, -1) + 1).sum(31)
    )
    y = whole(*[2] * 18)
    order = torch.randperm(18, generator=torch.Generator().manual_seed(0)).tolist()
    assert torch.equal((y.to(DEVICE).permute(order) + y.to(DEVICE)).cpu(), y.permute(order) + y)
