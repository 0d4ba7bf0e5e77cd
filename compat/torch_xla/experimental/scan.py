"""A loop with a carried value. It is unrolled, and its iterations share compiled kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    partition_fn: object = None,
    is_fn_pure: bool = False,
) -> tuple[Any, Any]:
    """Calls `carry, y = fn(carry, x)` along the first dimension of `xs`.

    Returns the last carry and the stacked ys. Autograd keeps what it would keep in a Python loop.
    """
    leaves, structure = pytree.tree_flatten(xs)
    lengths = {len(leaf) for leaf in leaves}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"the tensors in xs need one length above 0, and have {sorted(lengths)}")
    carry, ys = init, []
    for row in zip(*(leaf.unbind() for leaf in leaves), strict=True):
        carry, y = fn(carry, pytree.tree_unflatten(row, structure))
        ys.append(y)
    return carry, pytree.tree_map(lambda *y: None if y[0] is None else torch.stack(y), *ys)
