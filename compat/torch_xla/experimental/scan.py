"""A loop with a carried value."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla import _engine


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    partition_fn: object = None,
    is_fn_pure: bool = False,
) -> tuple[Any, Any]:
    """Calls `carry, y = fn(carry, x)` along the first dimension of `xs`.

    Returns the last carry and the stacked ys. As in PyTorch/XLA, `fn` may be called only once. The
    loop is unrolled if it needs gradients, and autograd keeps what it would keep in a Python loop.
    """
    sequences, of_xs = pytree.tree_flatten(xs)
    lengths = {len(leaf) for leaf in sequences}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"the tensors in xs need one length above 0, and have {sorted(lengths)}")
    carries, of_carry = pytree.tree_flatten(init)
    count, of_y = len(carries), of_carry

    def body(*leaves: Any) -> list[Any]:
        nonlocal of_y
        carry, y = fn(of_carry.unflatten(leaves[:count]), of_xs.unflatten(leaves[count:]))
        outputs, of_y = pytree.tree_flatten(y)
        return [*of_carry.flatten_up_to(carry), *outputs]

    if not torch.compiler.is_compiling():  # Dynamo cannot trace the start
        _engine.start()
    from tarry import _scan

    results = _scan.scan(body, carries, sequences)
    return of_carry.unflatten(results[:count]), of_y.unflatten(results[count:])
