"""Asks for tensors to be split. The plugin's partitioner works out the rest of a program."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tarry import _devices
from tarry._native import native
from tarry._spmd.mesh import Axis, Mesh, PartitionSpec


def check_device(tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"only a tensor can be sharded, not {type(tensor).__name__!r}")
    if tensor.device != torch.device(native.device_name, 0) or tensor.layout != torch.strided:
        raise ValueError(
            f"only a dense tensor on xla:0 can be sharded, not a {tensor.layout} one on "
            f"{tensor.device}"
        )


def memory_order(tensor: Tensor) -> list[int] | None:
    """The order in which its axes lie, if it is all of its storage."""
    order = list(range(tensor.dim()))
    if not tensor.is_contiguous():
        order.sort(key=tensor.stride, reverse=True)
    is_whole = 0 < tensor.nbytes == tensor.untyped_storage().nbytes()
    return order if is_whole and tensor.detach().permute(order).is_contiguous() else None


def mark_axes(tensor: Tensor, mesh: Mesh, axes: list[list[int]]) -> None:
    if len(mesh.device_ids) == 1 or tensor.numel() == 0 or tensor.is_complex():
        return
    if not _devices.is_partitioned():
        raise RuntimeError("sharding a tensor needs SPMD: call use_spmd() first")
    grid, data = (mesh.mesh_shape, mesh.device_ids), tensor.data
    order = memory_order(data)
    if order is not None:
        native.shard(data.permute(order), *grid, [axes[i] for i in order])
    # A value that the step has yet to compute may never be stored, so the program gets a hint.
    repeats = any(
        size > 1 and step == 0 for size, step in zip(data.shape, data.stride(), strict=True)
    )
    if data.dim() > 0 and not repeats and native.has_pending_write(data):
        torch.ops.tarry.shard_(data, *grid, axes)


@torch._disable_dynamo
def mark_sharding(tensor: Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> Tensor:
    """Splits the tensor itself over the mesh, and returns it. Its shape and values stay."""
    check_device(tensor)
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {mesh!r}")
    axes = mesh.resolve(partition_spec)
    if len(axes) != tensor.dim():
        raise ValueError(
            f"the partition spec {partition_spec} has {len(axes)} entries, for a tensor of shape "
            f"{tuple(tensor.shape)}"
        )
    mark_axes(tensor, mesh, axes)
    return tensor


def clear_sharding(tensor: Tensor) -> Tensor:
    """Takes back a request. Each device gets all of the tensor, until a step writes to it."""
    check_device(tensor)
    if (order := memory_order(tensor)) is not None:
        native.shard(tensor.data.permute(order), [], [], [])
    return tensor


def shard_parameters(module: torch.nn.Module, mesh: Mesh, axis: Axis = "fsdp") -> None:
    """Splits each parameter that has no sharding yet, along its longest axis."""
    mesh.resolve((axis,))
    for parameter in module.parameters():
        check_device(parameter)
        if parameter.dim() > 0 and not native.sharding_of(parameter)[1]:
            longest = parameter.shape.index(max(parameter.shape))
            spec = [axis if i == longest else None for i in range(parameter.dim())]
            mark_sharding(parameter, mesh, spec)


@dataclass(frozen=True)
class ShardingSpec:
    """How a loader splits its batches. Tensors of another rank than the spec's stay whole."""

    mesh: Mesh
    partition_spec: PartitionSpec

    def __post_init__(self) -> None:
        self.mesh.resolve(self.partition_spec)


BatchSharding = ShardingSpec | Mapping[Any, ShardingSpec | None] | None


def shard_batch(batch: Any, sharding: BatchSharding) -> None:
    """A dict of specs has one for each key of the batch."""
    if isinstance(sharding, Mapping):
        if not isinstance(batch, Mapping):
            raise TypeError(f"a dict of specs needs batches that are dicts, not {type(batch)}")
        if missing := [key for key in batch if key not in sharding]:
            raise KeyError(f"the batch has keys without a sharding spec: {missing}")
        for key, value in batch.items():
            shard_batch(value, sharding[key])
    elif sharding is None:
        return
    elif isinstance(batch, Mapping | tuple | list):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            shard_batch(item, sharding)
    elif isinstance(batch, Tensor) and batch.dim() == len(sharding.partition_spec):
        mark_sharding(batch, sharding.mesh, sharding.partition_spec)
