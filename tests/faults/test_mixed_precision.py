"""Autocast and loss scaling."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torchvision import ops as vision

from tests import DEVICE
from tests.faults.support import assert_same, like_cpu, randn, snapshot, whole


def test_autocast_is_bfloat16_by_default():
    x = randn(4, 4).to(DEVICE)
    with torch.autocast(DEVICE):
        assert (x @ x).dtype == torch.bfloat16
        assert (x.double() @ x.double()).dtype == torch.float64
        assert F.mse_loss(x @ x, x).dtype == torch.float32
        with torch.autocast(DEVICE, enabled=False):
            assert (x @ x).dtype == torch.float32
    assert (x @ x).dtype == torch.float32


def test_autocast_leaves_cpu_tensors_alone():
    with torch.autocast(DEVICE):
        assert (randn(4, 4) @ randn(4, 4)).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@like_cpu
def test_autocast_values_and_gradients(device, cut, dtype):
    x, weight = whole(3, 4).to(device), whole(5, 4, seed=1).to(device).requires_grad_()
    for _ in range(2):
        with torch.autocast(device, dtype):
            y = F.linear(x, weight)
            z = F.conv1d(x[None], weight[:2, :3, None])
        (y.sum() + z.sum()).backward()
        with torch.no_grad():
            weight += 1
        cut()
        yield y, z, weight.grad


LOW, FULL = torch.bfloat16, torch.float32
# Each takes a matrix in the lower precision, and the same in float32.
POLICIES = {
    "einsum": (LOW, lambda low, full: torch.einsum("ij,ij->i", full, full)),
    "mv": (LOW, lambda low, full: low.mv(full[0])),
    "multi_dot": (LOW, lambda low, full: torch.linalg.multi_dot([full, low, full])),
    "padded convolution": (LOW, lambda low, full: F.conv1d(low, full[..., None], padding="same")),
    "exp": (FULL, lambda low, full: low.exp()),
    "pow": (FULL, lambda low, full: low**2),
    "layer_norm": (FULL, lambda low, full: F.layer_norm(low, [4], full[0])),
    "interpolate": (FULL, lambda low, full: F.interpolate(low[None], scale_factor=2)),
    "softmax": (FULL, lambda low, full: low.softmax(1)),
    "sum": (FULL, lambda low, full: low.sum()),
    "sum with a dtype": (LOW, lambda low, full: low.sum(0, dtype=LOW)),
    "sum of integers": (torch.int64, lambda low, full: low.int().sum()),
    "norm": (FULL, lambda low, full: torch.ops.aten.norm.Scalar(low)),
    "dot": (LOW, lambda low, full: low[0].dot(low[1])),
    "mixed dot": (FULL, lambda low, full: low[0].dot(full[1])),
    "scatter_add": (FULL, lambda low, full: full.scatter_add(0, (low > 0.5).long(), low)),
    "reflection": (LOW, lambda low, full: F.pad(low, [1, 1], "reflect")),
    "cat": (torch.float16, lambda low, full: torch.cat([low.half(), low.half()])),
    # CUDA refuses these two.
    "binary_cross_entropy": (FULL, lambda low, full: F.binary_cross_entropy(low, full)),
    "svdvals": (FULL, lambda low, full: torch.linalg.svdvals(low)),
}


@pytest.mark.parametrize("name", POLICIES)
def test_autocast_follows_cuda(name):
    dtype, function = POLICIES[name]
    x = (whole(4, 4) + 6) / 16  # every dtype holds these exactly
    with torch.autocast(DEVICE):
        got = function(x.to(DEVICE, LOW), x.to(DEVICE))
    assert got.dtype == dtype
    torch.testing.assert_close(got.cpu(), function(x, x).to(dtype))


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU, nn.RNNCell, nn.LSTMCell, nn.GRUCell])
@pytest.mark.parametrize("dtype", [LOW, FULL], ids=str)
def test_recurrent_layers_run_in_the_lower_precision(kind, dtype):
    def run(layer, x):
        y = layer(x)[0]
        if isinstance(layer, nn.RNNBase):
            y = torch.cat([y, layer(pack_sequence([x, x[:2]]))[0].data])
        return y, torch.autograd.grad(y.mean(), next(layer.parameters()))[0]

    torch.manual_seed(0)
    layer, x = kind(3, 4), randn(5, 3)
    want = run(layer, x)
    with torch.autocast(DEVICE):
        got = run(layer.to(DEVICE), x.to(DEVICE, dtype))
    assert [y.dtype for y in got] == [LOW, FULL]
    torch.testing.assert_close([y.cpu().float() for y in got], list(want), atol=0.02, rtol=0)


def test_torchvision_ops_run_in_float32():
    boxes = torch.tensor([[0, 0, 3, 3], [0, 0, 3, 2.5], [2, 2, 4, 4]])

    def run(device, dtype):
        image, offsets = whole(1, 2, 4, 4).to(device, dtype), whole(1, 2, 4, 4, seed=1).to(device)
        return [
            vision.nms(boxes.to(device, dtype), torch.arange(3.0, device=device), 0.5),
            vision.roi_align(image, [boxes.to(device)], 2).to(LOW),
            vision.deform_conv2d(image, offsets, whole(3, 2, 1, 1).to(device)).to(LOW),
        ]

    with torch.autocast(DEVICE):
        got = run(DEVICE, LOW)
    assert_same(snapshot(got), run("cpu", FULL))


@pytest.mark.parametrize("registered_for", [DEVICE, "cuda", "cpu"])
def test_the_autocast_rule_of_a_custom_op(registered_for):
    with torch.library._scoped_library("casts", "DEF") as library:
        library.define("join(Tensor[] parts) -> Tensor")
        library.impl("join", torch.cat, "CPU")
        x = whole(2).to(DEVICE)
        with torch.autocast(DEVICE):
            assert torch.ops.casts.join([x, x]).dtype == FULL
            torch.library.register_autocast("casts::join", registered_for, torch.half, lib=library)
            assert torch.ops.casts.join([x, x]).dtype == torch.half
        assert torch.ops.casts.join([x, x]).dtype == FULL


def test_a_rule_for_cuda_sees_the_lower_precision_of_the_device():
    @torch.library.custom_op("casts::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    def rule(x):
        return twice(x.to(torch.get_autocast_dtype("cuda")))

    with torch.library._scoped_library("casts", "IMPL") as library, torch.autocast(DEVICE):
        library.impl("twice", rule, "AutocastCUDA")
        assert twice(whole(2).to(DEVICE)).dtype == LOW
    assert torch.get_autocast_dtype("cuda") == torch.half


@pytest.mark.parametrize("device_type", [DEVICE, "cuda"])
@pytest.mark.parametrize(("cast_inputs", "dtype"), [(None, LOW), (FULL, FULL)], ids=str)
def test_custom_functions(device_type, cast_inputs, dtype):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type=device_type, cast_inputs=cast_inputs)
        def forward(context, x):
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type=device_type)
        def backward(context, grad):
            seen.append((grad.float() @ grad.float()).dtype)
            return grad

    with torch.autocast(DEVICE):
        y = Square.apply(whole(2, 2).to(DEVICE, LOW).requires_grad_())
    y.sum().backward()
    assert [y.dtype, *seen] == [dtype, dtype]


@like_cpu
def test_higher_order_ops_under_autocast(device, cut):
    x = whole(2, 2).to(device)
    with torch.autocast(device):
        yield torch.ops.higher_order.cond(x.sum() < 99, lambda x: x @ x, lambda x: -x @ x, (x,))


@pytest.mark.parametrize("fused", [False, True])
@like_cpu
def test_the_scaler_skips_a_step_that_overflows(device, cut, fused):
    model = nn.Linear(4, 2).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=fused)
    scaler = torch.amp.GradScaler(device, init_scale=64, growth_interval=2)
    for step, factor in enumerate([1, 1, torch.inf, 1, torch.nan, 1]):
        optimizer.zero_grad()
        scaler.scale(model(randn(3, 4, seed=step).to(device)).square().mean() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        cut()
        yield scaler.get_scale(), model.state_dict()
