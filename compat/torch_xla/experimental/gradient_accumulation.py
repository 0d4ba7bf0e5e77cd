"""Gradients averaged over the microbatches of a step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_xla._left_out import LOOPS, refuse_all

__getattr__ = refuse_all(LOOPS)


def gradient_accumulation(
    train_step: Callable[..., Any],
    iterable_tensors: Sequence[Tensor],
    model: torch.nn.Module,
    *carried_tensors: Tensor,
) -> Any:
    """Calls `train_step(*microbatch, *carried)` along the first dimension, and runs backward.

    `train_step` returns the loss, and the next carried tensors if there are any. This returns the
    mean loss in the same way, and adds its gradients to those that the parameters have.
    """
    if not all(isinstance(each, Tensor) and each.dim() > 0 for each in iterable_tensors):
        raise ValueError("iterable_tensors must be tensors with at least one dimension")
    lengths = {len(each) for each in iterable_tensors}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"iterable_tensors need one length above 0, and have {sorted(lengths)}")
    (count,) = lengths
    total: Any = 0
    carried = list(carried_tensors)
    for index in range(count):
        result = train_step(*(each[index] for each in iterable_tensors), *carried)
        loss, *carried = result if carried_tensors else [result]
        (share := loss / count).backward()
        total = total + share.detach()
        carried = [each.detach() for each in carried]  # backward has freed their graph
    return (total, *carried) if carried_tensors else total
