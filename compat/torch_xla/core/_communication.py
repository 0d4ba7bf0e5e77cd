"""The calls between ranks under XLA's collectives.

Each is an op of PyTorch's that writes its first argument, so that `torch.compile` can put it in a
graph. A group is named by its ranks.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_xla import _ranks
from torch_xla._engine import tarry

Ranks = Sequence[int]

_OPS = {
    "sum": dist.ReduceOp.SUM,
    "mul": dist.ReduceOp.PRODUCT,
    "and": dist.ReduceOp.BAND,
    "or": dist.ReduceOp.BOR,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
}

_library = torch.library.Library("torch_xla", "FRAGMENT")
_groups: dict[tuple[int, ...], dist.ProcessGroup] = {}

os.register_at_fork(after_in_child=_groups.clear)


def group_of(ranks: Ranks) -> dist.ProcessGroup:
    """Creates the group on first use. The default group is left for the script to create."""
    ranks = tuple(ranks)
    if ranks not in _groups:
        store = dist.PrefixStore(",".join(map(str, ranks)), _ranks.store())
        place = ranks.index(_ranks.rank())
        _groups[ranks] = tarry.distributed.new_process_group(store, place, len(ranks))
    return _groups[ranks]


def reduction(reduce_type: str) -> Any:
    if reduce_type not in _OPS:
        raise ValueError(f"reduce_type must be one of {', '.join(_OPS)}, not {reduce_type!r}")
    return _OPS[reduce_type]


def _op(parameters: str) -> Callable[[Callable[..., None]], Any]:
    def define(kernel: Callable[..., None]) -> Any:
        name = _library.define(f"{kernel.__name__}({parameters}, int[] ranks) -> ()")
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        _library.impl(name, lambda *_: None, "Meta")
        return getattr(torch.ops.torch_xla, name).default

    return define


@_op("Tensor(a!)[] tensors, str reduce_type")
def all_reduce(tensors: list[Tensor], reduce_type: str, ranks: Ranks) -> None:
    tarry.distributed.all_reduce_many(tensors, group_of(ranks), reduction(reduce_type))


@_op("Tensor(a!) stacked, Tensor value")
def all_gather(stacked: Tensor, value: Tensor, ranks: Ranks) -> None:
    dist.all_gather(list(stacked), value.contiguous(), group_of(ranks))


@_op("Tensor(a!) own, Tensor parts, str reduce_type")
def reduce_scatter(own: Tensor, parts: Tensor, reduce_type: str, ranks: Ranks) -> None:
    dist.reduce_scatter(own, list(parts), reduction(reduce_type), group_of(ranks))


@_op("Tensor(a!) received, Tensor sent, int[] receives, int[] sends")
def all_to_all(
    received: Tensor, sent: Tensor, receives: list[int], sends: list[int], ranks: Ranks
) -> None:
    dist.all_to_all_single(received, sent, receives, sends, group_of(ranks))


@_op("Tensor(a!) tensor, int root")
def broadcast(tensor: Tensor, root: int, ranks: Ranks) -> None:
    dist.broadcast(tensor, group=group_of(ranks), group_src=ranks.index(root))
