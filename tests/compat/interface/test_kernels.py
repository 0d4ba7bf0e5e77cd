"""Attention, quantised products, and the precision of float32 products."""

import pytest
import torch
from torch.testing import assert_close

import tarry
from torch_xla import backends
from torch_xla.experimental import custom_kernel, quantized
from torch_xla.experimental.xla_quantized_matmul import XlaQuantizedLinear


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def attention(q, k, v, causal, q_ids, kv_ids, sm_scale, ab):
    scores = (q @ k.mT + (0 if ab is None else ab)) * sm_scale
    for batch, _, row, column in torch.ones_like(scores).nonzero().tolist():
        is_apart = q_ids is not None and q_ids[batch, row] != kv_ids[batch, column]
        if is_apart or (causal and column > row):
            scores[batch, :, row, column] = -torch.inf
    return scores.softmax(-1) @ v


@pytest.mark.parametrize("uses", ["causal", "segments", "bias", "causal segments bias"])
def test_flash_attention(uses):
    inputs = [torch.randn(2, 2, *sizes) for sizes in [(3, 8), (4, 8), (4, 8), (3, 4)]]
    ids = torch.tensor([[0, 0, 1, 1], [0, 1, 1, 1]])

    def run(function, device):
        q, k, v, ab = leaves = [x.detach().to(device).requires_grad_() for x in inputs]
        segments = (ids[:, :3].to(device), ids.to(device)) if "segments" in uses else (None, None)
        y = function(q, k, v, "causal" in uses, *segments, 0.5, ab=ab if "bias" in uses else None)
        return y, torch.autograd.grad(y.square().sum(), leaves, allow_unused=True)

    assert_close(
        run(custom_kernel.flash_attention, "xla"), run(attention, "cpu"), check_device=False
    )


def test_flash_attentions_op_and_errors():
    q = torch.randn(1, 2, 3, 8)
    found = torch.ops.xla.flash_attention(*[q.to("xla")] * 3, True)
    assert_close(found.cpu(), attention(q, q, q, True, None, None, 1, None))
    with pytest.raises(ValueError, match="or neither"):
        custom_kernel.flash_attention(q, q, q, q_segment_ids=torch.zeros(1, 3))
    with pytest.raises(NotImplementedError, match="paged_attention.*Pallas kernels"):
        custom_kernel.paged_attention(q)


@pytest.mark.parametrize(
    ("block", "symmetric", "rounds"),
    [(-1, True, False), (-1, False, True), (32, False, False), (2, True, False)],
)
def test_a_quantised_layer(block, symmetric, rounds):
    """The numbers are small integers and powers of two, so that every sum is exact."""
    layer = XlaQuantizedLinear(64, 5, symmetric, block, quantize_activation=rounds)
    codes = torch.randint_like(layer.weight, -8, 8)
    scales, zeros = 2.0 ** torch.randint(-2, 2, (2, *layer.weight_scaler.shape))
    layer.load_quantized_weight(codes, scales, None if symmetric else zeros)
    weight = codes * scales.unsqueeze(1) - (0 if symmetric else zeros.unsqueeze(1))
    weight = weight.t() if block == -1 else weight.flatten(0, 1)
    x = torch.randint(-100, 100, (2, 3, 64)) + 0.25
    x[..., 0] = 127
    layer.to("xla")
    tarry.reset_stats()
    assert torch.equal(layer(x.to("xla")).cpu(), (x.round() if rounds else x) @ weight)
    assert tarry.stats()["aten_calls"] == {}
    layer(leaf := x.to("xla").requires_grad_()).sum().backward()
    assert torch.equal(leaf.grad.cpu(), weight.sum(1).expand_as(x))


def test_bad_quantised_weights():
    layer = XlaQuantizedLinear(4, 2)
    with pytest.raises(TypeError, match="must be torch.int8"):
        layer.load_quantized_weight(torch.zeros(2, 4), torch.ones(2))
    with pytest.raises(ValueError, match=r"weight must have the shape \[2, 3\]"):
        layer(torch.ones(3))
    with pytest.raises(ValueError, match="divide the 4 inputs"):
        XlaQuantizedLinear(4, 2, block_size=3)
    with pytest.raises(ValueError, match="quantize_activation needs"):
        XlaQuantizedLinear(4, 2, block_size=2, quantize_activation=True)(torch.ones(4))


def test_the_decomposed_ops_stay_on_the_device():
    tarry.reset_stats()
    scheme = 0.5, 1, -128, 127, torch.int8
    codes = quantized.xla_quantize_per_tensor(torch.tensor([-0.9, 0.1, 99]).to("xla"), *scheme)
    assert quantized.xla_dequantize_per_tensor(codes, *scheme).tolist() == [-1, 0, 63]
    assert tarry.stats()["aten_calls"] == {}


def test_the_precision_reaches_the_program():
    x = torch.ones(1, 2, 3, 3).to("xla")
    assert (backends.get_mat_mul_precision(), torch.backends.cudnn.allow_tf32) == ("highest", True)
    try:
        for name in ("default", "high", "highest"):
            backends.set_mat_mul_precision(name)
            assert backends.get_mat_mul_precision() == name
            assert f"precision {name.upper()}>" in tarry.stablehlo(x @ x)
            convolution = tarry.stablehlo(torch.conv2d(x, x))
            assert ("precision HIGHEST" in convolution) == (name == "highest")
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize(("length", "want"), [(3, [6, 6, 8]), (7, [6, 6, 8, 8, 8, 9, 9])])
def test_a_repeat_is_cut_or_filled_to_its_length(length, want):
    values, repeats = torch.tensor([[5, 6, 7, 8, 9], [0, 2, 0, 3, 0]], device="xla")
    assert custom_kernel.repeat_with_fixed_output_size(values, repeats, length).tolist() == want
