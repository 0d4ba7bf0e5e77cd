"""Tells how a tensor is split, be that by request or by the partitioner's choice."""

import itertools
import math
from dataclasses import dataclass

from torch import Tensor

from tarry._native import native
from tarry._spmd.marks import check_device, mark_axes, memory_order
from tarry._spmd.mesh import Mesh


@dataclass(frozen=True)
class Sharding:
    shape: tuple[int, ...]
    mesh: Mesh
    axes: list[list[int]]  # of the mesh, for each axis of the tensor

    @property
    def tiles(self) -> tuple[int, ...]:
        """How many parts each axis has."""
        return tuple(math.prod(self.mesh.mesh_shape[a] for a in axes) for axes in self.axes)

    @property
    def shard_shape(self) -> tuple[int, ...]:
        """Where an axis does not divide evenly, the last shards are padded to this."""
        return tuple(-(-size // parts) for size, parts in zip(self.shape, self.tiles, strict=True))

    def devices_by_tile(self) -> dict[tuple[int, ...], list[int]]:
        """The devices that have each tile, with the tiles in row-major order."""
        sizes = self.mesh.mesh_shape
        found: dict[tuple[int, ...], list[int]] = {}
        places = itertools.product(*map(range, sizes))
        for device, place in zip(self.mesh.device_ids, places, strict=True):
            tile = [0] * len(self.axes)
            for i, axes in enumerate(self.axes):
                for axis in axes:
                    tile[i] = tile[i] * sizes[axis] + place[axis]
            found.setdefault(tuple(tile), []).append(device)
        return dict(sorted(found.items()))

    def slices(self, tile: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(
            slice(min(i * length, size), min((i + 1) * length, size), 1)
            for i, length, size in zip(tile, self.shard_shape, self.shape, strict=True)
        )

    def apply(self, tensor: Tensor) -> None:
        mark_axes(tensor, self.mesh, self.axes)


def sharding_of(tensor: Tensor) -> Sharding | None:
    """None if each device has all of it unasked, or if it is a view that its splits cut across.

    It waits for launched work. A tensor that is still pending has only what was asked for.
    """
    check_device(tensor)
    native.wait()
    sizes, mesh_shape, devices, splits = native.sharding_of(tensor)
    order = memory_order(tensor)
    if not devices or order is None:
        return None
    sharding = Sharding(tuple(tensor.shape), Mesh(devices, mesh_shape), [[] for _ in order])
    own = [tensor.size(axis) for axis in order]
    for i, axes in enumerate(splits):
        if not axes:
            continue
        # The storage may have other axes than the tensor. Match those that span the same elements.
        same = [j for j in range(len(own)) if math.prod(own[j:]) == math.prod(sizes[i:])]
        j = i if own == sizes else max(same, default=-1)
        parts = math.prod(mesh_shape[axis] for axis in axes)
        if j < 0 or (own[j] != sizes[i] and (own[j] % parts or sizes[i] % parts)):
            return None
        sharding.axes[order[j]] = axes
    return sharding
