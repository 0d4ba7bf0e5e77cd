"""Collectives with XLA's interface. `groups` lists the replica groups.

They are recorded like other ops. Tarry manages layouts and channels itself, so `pin_layout`,
`channel_id` and `use_global_device_ids` are ignored.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_xla import _nests, _ranks, _steps
from torch_xla._engine import tarry
from torch_xla._ranks import Groups
from torch_xla.core import _communication
from torch_xla.core._communication import Ranks, group_of, reduction


def _scale_(tensor: Tensor, scale: float) -> Tensor:
    return tensor if scale == 1 else tensor.copy_(tensor * scale)


@torch.no_grad()
def _reduce_(reduce_type: str, tensors: Sequence[Tensor], scale: float, ranks: Ranks) -> None:
    reduction(reduce_type)  # a wrong name is an error with one rank too
    if len(ranks) > 1:
        _communication.all_reduce(list(tensors), reduce_type, ranks)
    for tensor in tensors:
        _scale_(tensor, scale)


class _AllReduce(torch.autograd.Function):
    """Backward needs no communication, because every rank is assumed to compute the same loss."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, reduce_type: str, scale: float, ranks: Ranks) -> Tensor:
        reduced = value.clone(memory_format=torch.contiguous_format)
        _reduce_(reduce_type, [reduced], 1, ranks)
        ctx.reduce_type, ctx.scale = reduce_type, scale
        if reduce_type != "sum":
            ctx.save_for_backward(value, reduced)
        return _scale_(reduced.clone(), scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient * ctx.scale
        if ctx.reduce_type == "mul":
            value, reduced = ctx.saved_tensors
            gradient = torch.where(value != 0, gradient * reduced / value, 0)
        elif ctx.reduce_type != "sum":
            value, reduced = ctx.saved_tensors
            gradient = torch.where(value == reduced, gradient, 0)
        return gradient, None, None, None


class _Stack(torch.autograd.Function):
    """Every rank's value, along a new first dimension."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, ranks: Ranks) -> Tensor:
        ctx.place = ranks.index(_ranks.rank())
        if len(ranks) == 1:
            return value[None].clone()
        stacked = value.new_empty(len(ranks), *value.shape)
        _communication.all_gather(stacked, value, ranks)
        return stacked

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient[ctx.place], None


def _each(function: Callable[[Tensor], Tensor], values: Any, outputs: Any) -> Any:
    """Applies it to a tensor or to each of a list, and puts the results in `outputs` if given."""
    if not isinstance(values, Tensor):
        targets = [None] * len(values) if outputs is None else outputs
        return [_each(function, *pair) for pair in zip(values, targets, strict=True)]
    result = function(values)
    if outputs is None:
        return result
    if outputs.shape != result.shape:
        raise ValueError(f"output has the shape {list(outputs.shape)}, not {list(result.shape)}")
    with torch.no_grad():
        return outputs.copy_(result)


def _parts(value: Tensor, dim: int, count: int, ranks: Ranks) -> Tensor:
    """The equal parts of a dimension, one for each rank, along a new first dimension."""
    if count != len(ranks):
        raise ValueError(f"cannot give {count} parts to a group of {len(ranks)} ranks")
    if value.size(dim) % count != 0:
        raise ValueError(f"dimension {dim}, of size {value.size(dim)}, has no {count} equal parts")
    return torch.stack(value.detach().tensor_split(count, dim))


def all_reduce(
    reduce_type: str,
    inputs: Any,
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """A tensor gives a new tensor. Those in a list are reduced in place."""
    if isinstance(inputs, Tensor):
        return _AllReduce.apply(inputs, reduce_type, scale, _ranks.members(groups))
    _reduce_(reduce_type, inputs, scale, _ranks.members(groups))
    return inputs


def all_gather(
    value: Any,
    dim: int = 0,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    def gather(own: Tensor) -> Tensor:
        return torch.cat(_Stack.apply(torch.atleast_1d(own), _ranks.members(groups)).unbind(), dim)

    return _each(gather, value, output)


def reduce_scatter(
    reduce_type: str,
    input: Any,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    reduction(reduce_type)
    ranks = _ranks.members(groups)

    def scatter(value: Tensor) -> Tensor:
        parts = _parts(value, scatter_dim, shard_count, ranks).contiguous()
        if len(ranks) == 1:
            return _scale_(parts[0], scale)
        own = parts.new_empty(parts.shape[1:])
        _communication.reduce_scatter(own, parts, reduce_type, ranks)
        return _scale_(own, scale)

    return _each(scatter, input, output)


def all_to_all(
    value: Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Tensor:
    ranks = _ranks.members(groups)
    parts = _parts(value, split_dimension, split_count, ranks).contiguous()
    if len(ranks) > 1:
        sent, parts = parts, torch.empty_like(parts)
        _communication.all_to_all(parts, sent, [], [], ranks)
    return torch.cat(parts.unbind(), concat_dimension)


def collective_permute(value: Tensor, pairs: Sequence[Sequence[int]]) -> Tensor:
    """Sends along (source, target) pairs. A rank that is nobody's target gets zeros."""
    ranks, own = _ranks.members(None), _ranks.rank()
    for ends in zip(*pairs, strict=True):
        if len(set(ends)) < len(ends) or not set(ends) <= set(ranks):
            raise ValueError(f"each of {len(ranks)} ranks may send once and receive once: {pairs}")
    edges = {tuple(pair) for pair in pairs}
    sends = [int((own, other) in edges) for other in ranks]
    receives = [int((other, own) in edges) for other in ranks]
    received = sent = value.detach()[None][: sum(sends)].contiguous()
    if len(ranks) > 1:
        received = value.new_empty(sum(receives), *value.shape)
        _communication.all_to_all(received, sent, receives, sends, ranks)
    return received[0].clone() if any(receives) else torch.zeros_like(value)


def collective_broadcast(
    tensors: Sequence[Tensor], root_ordinal: int = 0, groups: Groups = None, pin_layout: bool = True
) -> None:
    ranks = _ranks.members(groups)
    if root_ordinal not in ranks:
        raise ValueError(f"the root, {root_ordinal}, is not among the ranks {list(ranks)}")
    if len(ranks) > 1:
        for tensor in tensors:
            _communication.broadcast(tensor.detach(), root_ordinal, ranks)


def broadcast_master_param(model: torch.nn.Module) -> None:
    collective_broadcast([*model.parameters(), *model.buffers()])
    _steps.sync()


def _exchange(data: Any, ranks: Ranks) -> list[Any]:
    """Gathers `data` from these ranks. It also acts as a barrier."""
    everyones = [data] * len(ranks)
    if len(everyones) > 1:
        dist.all_gather_object(everyones, data, group_of(ranks))
    return everyones


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Only the ranks in `replicas` call it, if there are any. Payloads come in order of rank."""
    if replicas and _ranks.rank() not in replicas:
        raise ValueError(
            f"the rendezvous {tag!r} must be of all ranks, or of some that include this one, "
            f"{_ranks.rank()}; got {list(replicas)}"
        )
    ranks = _ranks.members([sorted(replicas)] if replicas else None)
    _steps.sync()
    return _exchange(payload, ranks)


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    _steps.sync()
    return reduce_fn(_exchange(_nests.to_cpu(data), _ranks.members(None)))


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True
) -> None:
    if len(ranks := _ranks.members(groups)) > 1:
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        tarry.distributed.average_gradients(parameters, group_of(ranks))
