"""Flash attention, on Tarry's own. The other Pallas kernels are left out."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_xla._left_out import PALLAS, refuse_all

__getattr__ = refuse_all(PALLAS)


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    q_segment_ids: Tensor | None = None,
    kv_segment_ids: Tensor | None = None,
    sm_scale: float = 1.0,
    *,
    ab: Tensor | None = None,
    partition_spec: object = None,
    mesh: object = None,
) -> Tensor:
    """`softmax((q @ k.mT + ab) * sm_scale) @ v`, on tensors of (batch, heads, length, depth).

    A query sees only the keys of its own segment. The ids are (batch, length).
    """
    if (q_segment_ids is None) != (kv_segment_ids is None):
        raise ValueError("give both q_segment_ids and kv_segment_ids, or neither")
    mask = None
    if q_segment_ids is not None and kv_segment_ids is not None:
        mask = q_segment_ids[..., None, :, None] == kv_segment_ids[..., None, None, :]
    if causal and (mask is not None or ab is not None):  # PyTorch takes a mask or `is_causal`
        earlier = q.new_ones(q.size(-2), k.size(-2), dtype=torch.bool).tril()
        mask, causal = earlier if mask is None else mask & earlier, False
    if ab is not None:
        bias = (ab * sm_scale).to(q.dtype)
        mask = bias if mask is None else torch.where(mask, bias, -torch.inf)
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=sm_scale)


def repeat_with_fixed_output_size(
    input: Tensor, repeats: Tensor, total_repeat_length: int
) -> Tensor:
    """`repeat_interleave`, cut to that length or filled with the input's last element."""
    places = torch.arange(total_repeat_length, device=input.device)
    sources = torch.searchsorted(repeats.cumsum(0), places, right=True)
    return input[sources.clamp(max=len(input) - 1)]


_library = torch.library.Library("xla", "FRAGMENT")
# "casual" is how PyTorch/XLA's schema spells it.
_library.define("flash_attention(Tensor q, Tensor k, Tensor v, bool casual=False) -> Tensor")
_library.impl("flash_attention", flash_attention, "CompositeImplicitAutograd")
