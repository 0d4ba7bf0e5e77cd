"""Ops that the device decomposes into other ops, because PyTorch's own kernels do not suit it.

The CPU's fused transformer kernels would run as fallbacks, which nothing can fuse with.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tarry._quantize import int4pack

_library = torch.library.Library("aten", "IMPL")
_KEY_PADDING = 1  # the `mask_type` of a mask that is [batch, key]


class NestedTensorWanted(NotImplementedError):
    """Raised in place of making a nested tensor. It carries the padded tensor and the mask."""

    def __init__(self, padded: Tensor, padding: Tensor) -> None:
        super().__init__("tarry: the xla device has no nested tensors; use the CPU for them")
        self.padded, self.padding = padded, padding


def register() -> None:
    """Must run before `register_device`, which claims every op that has no kernel yet."""
    _library.impl("_native_multi_head_attention", _attention, "PrivateUse1")
    _library.impl("_transformer_encoder_layer_fwd", _encoder_layer, "PrivateUse1")
    _library.impl("_nested_tensor_from_mask", nest, "PrivateUse1")
    _library.impl("_lazy_clone", _lazy_clone, "PrivateUse1")
    _library.impl("_convert_weight_to_int4pack", int4pack.convert, "PrivateUse1")
    _library.impl("_weight_int4pack_mm", int4pack.multiply, "PrivateUse1")


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    features: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if query is key is value:
        projected = list(F.linear(query, in_weight, in_bias).chunk(3, -1))
    else:
        projected = list(map(F.linear, (query, key, value), in_weight.chunk(3), in_bias.chunk(3)))
    q, k, v = (x.unflatten(2, (heads, features // heads)).transpose(1, 2) for x in projected)
    # As in the CPU's kernel, a mask of numbers hides a key wherever it is not zero.
    hidden = None if mask is None else mask.bool()
    if hidden is not None and hidden.dim() == 2 and mask_type == _KEY_PADDING:
        hidden = hidden[:, None, None]
    weights = None
    if need_weights:
        scores = q / math.sqrt(features // heads) @ k.mT
        weights = (scores if hidden is None else scores.masked_fill(hidden, -math.inf)).softmax(-1)
        mixed = weights @ v
        weights = weights.mean(1) if average_weights else weights
    elif hidden is None:
        mixed = F.scaled_dot_product_attention(q, k, v)
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, ~hidden)
        mixed = mixed.masked_fill(hidden.all(-1, keepdim=True), math.nan)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(
    x: Tensor,
    features: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    weight_1: Tensor,
    bias_1: Tensor,
    weight_2: Tensor,
    bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        projections = in_weight, in_bias, out_weight, out_bias
        return _attention(x, x, x, features, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, weight_1, bias_1)
        return F.linear(F.gelu(hidden) if use_gelu else F.relu(hidden), weight_2, bias_2)

    blocks = (attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)
    for block, weight, bias in blocks:
        if norm_first:
            x = x + block(F.layer_norm(x, [features], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [features], weight, bias, eps)
    return x


def nest(padded: Tensor, kept: Tensor, mask_check: bool = True) -> Tensor:
    positions = torch.arange(kept.size(1), device=kept.device)
    raise NestedTensorWanted(padded, positions >= kept.sum(1, keepdim=True))


def _lazy_clone(x: Tensor) -> Tensor:
    """Copy-on-write needs real addresses, so this records an ordinary copy instead."""
    clone = x.new_empty(0).set_(
        x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
    )
    torch._C._set_conj(clone, x.is_conj())
    torch._C._set_neg(clone, x.is_neg())
    return clone
