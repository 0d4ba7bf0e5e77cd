"""ATen's products with 4-bit weights. Each device packs those in a layout of its own."""

import torch
from torch import Tensor

from tarry._quantize.rounding import BLOCK, pack_nibbles


def convert(weight: Tensor, tiles: int) -> Tensor:
    """A byte of `weight` holds two neighbours, the first in its high half."""
    if weight.dim() != 2 or weight.dtype != torch.uint8 or tiles not in (2, 4, 8):
        raise RuntimeError("tarry: int4pack takes a matrix of uint8, and 2, 4 or 8 inner tiles")
    rows, width = weight.shape
    if rows % 8 != 0 or width % (8 * tiles) != 0:
        raise RuntimeError(
            f"tarry: int4pack needs sizes that are multiples of 8 and {8 * tiles}, "
            f"not {rows} and {width}"
        )
    codes = pack_nibbles(torch.stack([weight >> 4, weight & 15], 2).flatten(1))
    return codes.view(torch.int32).view(rows // 8, width // (8 * tiles), 32, tiles // 2)


def multiply(input: Tensor, packed: Tensor, group_size: int, scales_and_zeros: Tensor) -> Tensor:
    """A weight is (nibble - 8) * scale + zero. The zeros only need the sum of each group."""
    if input.dim() != 2 or packed.dim() != 4 or packed.dtype != torch.int32:
        raise RuntimeError("tarry: _weight_int4pack_mm takes a matrix and a packed weight")
    depth, columns = input.shape[1], 8 * len(packed)
    if group_size <= 0 or group_size % BLOCK != 0 or depth % group_size != 0:
        raise RuntimeError(
            f"tarry: a group must be a multiple of 32 that divides {depth}, not {group_size}"
        )
    if 8 * packed.numel() != columns * depth:
        raise RuntimeError(f"tarry: the packed weight does not have rows of {depth}")
    if scales_and_zeros.shape != (wanted := (depth // group_size, columns, 2)):
        raise RuntimeError(f"tarry: the scales and zeros must have the shape {wanted}")
    x, (scales, zeros) = input.float(), scales_and_zeros.unbind(2)
    codes = packed.reshape(columns, depth // 8).view(torch.uint8)
    product = torch.ops.tarry.quantized_linear(x, codes, scales.t(), None, group_size, False)
    sums = x.unflatten(1, (-1, group_size)).sum(2)
    return torch.addmm(product, sums, zeros.float()).to(input.dtype)
