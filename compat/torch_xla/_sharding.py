"""Shardings in PyTorch/XLA's terms: its strings, its types, and its specs for loaders."""

import enum
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from torch_xla._engine import tarry


class ShardingType(enum.IntEnum):
    REPLICATED = 0
    MAXIMAL = 1
    TUPLE = 2
    TILED = 3
    MANUAL = 4
    PARTIAL = 5
    UNKNOWN = 6


def get_xla_sharding_type(tensor: Tensor) -> ShardingType | None:
    if (sharding := tarry.spmd.sharding_of(tensor)) is None:
        return None
    kinds = {len(sharding.mesh.device_ids): ShardingType.TILED, 1: ShardingType.REPLICATED}
    return kinds.get(math.prod(sharding.tiles), ShardingType.PARTIAL)


def get_xla_sharding_spec(tensor: Tensor) -> str:
    """The sharding as HLO spells it, or an empty string if there is none."""
    if (sharding := tarry.spmd.sharding_of(tensor)) is None:
        return ""
    groups = list(sharding.devices_by_tile().values())
    if len(groups) == 1:
        return "{replicated}"
    grid, ending = list(sharding.tiles), ""
    if len(groups[0]) > 1:
        grid, ending = [*grid, len(groups[0])], " last_tile_dim_replicate"
    devices = ",".join(str(device) for group in groups for device in sorted(group))
    return f"{{devices=[{','.join(map(str, grid))}]{devices}{ending}}}"


def global_tensor_from_cpu_shards(
    shards: Sequence[Tensor], sharding: Any, global_shape: Sequence[int] | None = None
) -> Tensor:
    """Takes a shard for each device, in the devices' order. `global_shape` cuts off padding."""
    count = len(sharding.mesh.device_ids)
    if len(shards) != count or any(shard.shape != shards[0].shape for shard in shards):
        shapes = [list(shard.shape) for shard in shards]
        raise RuntimeError(f"each of {count} devices needs one shard of one shape, not {shapes}")
    sizes, axes = tuple(shards[0].shape), sharding.mesh.resolve(sharding.partition_spec)
    if not any(axes):
        axes = [[] for _ in sizes]
    padded = tarry.spmd.Sharding(sizes, sharding.mesh, axes)
    shape = tuple(map(operator.mul, sizes, padded.tiles) if global_shape is None else global_shape)
    split = tarry.spmd.Sharding(shape, sharding.mesh, axes)
    if not len(shape) == len(sizes) == len(axes) or split.shard_shape != sizes:
        raise RuntimeError(
            f"shards of shape {list(sizes)} do not make a tensor of shape {list(shape)} with the "
            f"partition spec {sharding.partition_spec}"
        )
    whole = shards[0].new_empty(shape)
    for tile, devices in split.devices_by_tile().items():
        part = whole[split.slices(tile)]
        part.copy_(shards[min(devices)].detach()[tuple(map(slice, part.shape))])
    result = whole.to(tarry.device())
    split.apply(result)
    return result


def for_tarry(input_sharding: Any) -> Any:
    if isinstance(input_sharding, Mapping):
        return {key: for_tarry(spec) for key, spec in input_sharding.items()}
    if input_sharding is None:
        return None
    if not hasattr(input_sharding, "partition_spec"):
        raise TypeError(
            f"input_sharding is a ShardingSpec or a dict of them, not {input_sharding!r}"
        )
    return tarry.spmd.ShardingSpec(input_sharding.mesh._own, input_sharding.partition_spec)


def shard_inputs(data: Any, input_sharding: Any) -> Any:
    from tarry._spmd.marks import shard_batch

    shard_batch(data, for_tarry(input_sharding))
    return data
