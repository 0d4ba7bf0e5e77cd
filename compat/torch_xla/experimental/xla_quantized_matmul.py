"""`torch.ops.xla.quantized_matmul`, on the kernels of `tarry.quantize`.

A weight is `w * scale - zero_point`. `w` is int8, at 4 bits too. It is (outputs, inputs) with a
scale for each output, or (blocks, block_size, outputs) with scales of (blocks, outputs).
"""

import torch
import torch.ao.quantization.fx._decomposed  # scripts make weights with the ops that it registers
from torch import Tensor

from torch_xla import _engine


def _shapes(inputs: int, outputs: int, block_size: int) -> tuple[list[int], list[int]]:
    """Those of the weight, and of its scales and zero points."""
    if block_size == -1:
        return [outputs, inputs], [outputs]
    if block_size < 1 or inputs % block_size != 0:
        raise ValueError(f"block_size must be -1 or divide the {inputs} inputs, not {block_size}")
    return [inputs // block_size, block_size, outputs], [inputs // block_size, outputs]


def _check(
    w: Tensor, scale: Tensor, zero_point: Tensor | None, inputs: int, outputs: int, block_size: int
) -> None:
    if w.dtype != torch.int8:
        raise TypeError(f"the weight must be torch.int8, not {w.dtype}")
    of_weight, of_scale = _shapes(inputs, outputs, block_size)
    for name, given, shape in [
        ("weight", w, of_weight),
        ("scale", scale, of_scale),
        ("zero point", zero_point, of_scale),
    ]:
        if given is not None and list(given.shape) != shape:
            raise ValueError(f"the {name} must have the shape {shape}, not {list(given.shape)}")


def _product(x: Tensor, codes: Tensor, scales: Tensor, group: int, rounds: bool) -> Tensor:
    _engine.start()
    from tarry._quantize.layers import _Product
    from tarry._quantize.rounding import BLOCK

    if group % BLOCK != 0 and group != x.size(-1):  # no kernel has such groups
        weight: Tensor = torch.ops.tarry.dequantize(codes, scales, x.size(-1), group)
        return x @ weight.to(x.dtype).t()
    run = _Product.apply if x.requires_grad else torch.ops.tarry.quantized_linear.default
    result: Tensor = run(x, codes, scales, None, group, rounds)
    return result


def quantized_matmul(
    x: Tensor,
    w: Tensor,
    scaler: Tensor,
    zero_point: Tensor | None = None,
    block_size: int = -1,
    int4_weight: bool = False,
    quantize_activation: bool = False,
) -> Tensor:
    inputs = x.size(-1)
    _check(w, scaler, zero_point, inputs, scaler.size(-1), block_size)
    x = x.to(torch.promote_types(x.dtype, scaler.dtype))
    if block_size == -1:
        codes, scales, group = w, scaler[:, None], inputs
    elif quantize_activation:
        raise ValueError("quantize_activation needs a block_size of -1")
    else:
        codes, scales, group = w.flatten(0, 1).t(), scaler.t(), block_size
    result = _product(x, codes, scales, group, quantize_activation)
    if zero_point is None:
        return result
    if quantize_activation:  # a row of ones sums the input as it was rounded
        sums = _product(x, w.new_ones(1, inputs), scales.new_ones(1, 1), group, True)
    else:
        sums = x.unflatten(-1, (-1, group)).sum(-1)
    return result - torch.matmul(sums, torch.atleast_2d(zero_point).to(x.dtype))


quantized_matmul_xla = quantized_matmul

_library = torch.library.Library("xla", "FRAGMENT")
_library.define(
    "quantized_matmul(Tensor x, Tensor w, Tensor scale, Tensor? zero_point=None, "
    "int block_size=-1, bool int4_weight=False, bool quantize_activation=False) -> Tensor"
)
_library.impl("quantized_matmul", quantized_matmul, "CompositeImplicitAutograd")


class XlaQuantizedLinear(torch.nn.Module):
    """A linear layer without a bias, whose weight was quantised elsewhere."""

    weight: Tensor
    weight_scaler: Tensor
    zero_point: Tensor | None

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        is_symmetric: bool = False,
        block_size: int = -1,
        int4_weight: bool = False,
        quantize_activation: bool = False,
    ) -> None:
        super().__init__()
        self.input_dim, self.output_dim, self.block_size = input_dim, output_dim, block_size
        self.is_symmetric, self.int4_weight = is_symmetric, int4_weight
        self.quantize_activation = quantize_activation
        of_weight, of_scale = _shapes(input_dim, output_dim, block_size)
        self.register_buffer("weight", torch.zeros(of_weight, dtype=torch.int8))
        self.register_buffer("weight_scaler", torch.zeros(of_scale))
        self.register_buffer("zero_point", None if is_symmetric else torch.zeros(of_scale))

    def load_quantized_weight(
        self, weight: Tensor, weight_scaler: Tensor, zero_point: Tensor | None = None
    ) -> None:
        _check(weight, weight_scaler, zero_point, self.input_dim, self.output_dim, self.block_size)
        self.weight, self.weight_scaler, self.zero_point = weight, weight_scaler, zero_point

    def forward(self, x: Tensor) -> Tensor:
        options = self.block_size, self.int4_weight, self.quantize_activation
        result: Tensor = torch.ops.xla.quantized_matmul(
            x, self.weight, self.weight_scaler, self.zero_point, *options
        )
        return result
