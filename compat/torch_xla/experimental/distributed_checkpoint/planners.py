"""Save a tensor shard by shard, and load it onto whatever mesh it has now.

The host holds one whole tensor at a time, for each of the writer's threads.
"""

import dataclasses
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.checkpoint.planner import (
    LoadPlan,
    ReadItem,
    SavePlan,
    WriteItem,
    WriteItemType,
)

from torch_xla._engine import tarry
from torch_xla.distributed.spmd.xla_sharded_tensor import unwrap_sharded_tensor


def _on_device(value: Any) -> Tensor | None:
    is_ours = isinstance(value, Tensor) and value.device.type == "xla"
    return unwrap_sharded_tensor(value).detach() if is_ours else None


def _part(whole: Tensor, offsets: torch.Size, sizes: torch.Size) -> Tensor:
    return whole[tuple(slice(i, i + size) for i, size in zip(offsets, sizes, strict=True))]


class SPMDSavePlanner(DefaultSavePlanner):
    def create_local_plan(self) -> SavePlan:
        tarry.sync(wait=True)
        self._latest = threading.local()
        plan = super().create_local_plan()
        items = [part for item in plan.items for part in self._split(item)]
        self.plan = dataclasses.replace(plan, items=items)
        return self.plan

    def _split(self, item: WriteItem) -> Iterator[WriteItem]:
        tensor = _on_device(self.state_dict[item.index.fqn])
        sharding = None if tensor is None else tarry.spmd.sharding_of(tensor)
        if sharding is None or item.tensor_data is None:
            yield item
            return
        for slices in map(sharding.slices, sharding.devices_by_tile()):
            offsets = torch.Size(part.start for part in slices)
            sizes = torch.Size(part.stop - part.start for part in slices)
            if sizes.numel() > 0:
                data = dataclasses.replace(
                    item.tensor_data, chunk=ChunkStorageMetadata(offsets, sizes)
                )
                yield WriteItem(
                    MetadataIndex(item.index.fqn, offsets), WriteItemType.SHARD, tensor_data=data
                )

    def resolve_data(self, write_item: WriteItem) -> Any:
        name = write_item.index.fqn
        if (tensor := _on_device(self.state_dict[name])) is None or write_item.tensor_data is None:
            return super().resolve_data(write_item)
        if getattr(self._latest, "name", None) != name:
            self._latest.name, self._latest.whole = name, tensor.cpu()
        chunk = write_item.tensor_data.chunk
        return _part(self._latest.whole, chunk.offsets, chunk.sizes).clone()


class SPMDLoadPlanner(DefaultLoadPlanner):
    def finish_plan(self, new_plan: LoadPlan) -> LoadPlan:
        self._missing = Counter(item.dest_index.fqn for item in new_plan.items)
        self._staged: dict[str, Tensor] = {}
        return new_plan

    def resolve_tensor(self, read_item: ReadItem) -> Tensor:
        name = read_item.dest_index.fqn
        if (tensor := _on_device(self.state_dict[name])) is None:
            plain: Tensor = super().resolve_tensor(read_item)
            return plain
        if name not in self._staged:
            self._staged[name] = torch.empty_like(tensor, device="cpu")
        return _part(self._staged[name], read_item.dest_offsets, read_item.lengths)

    def commit_tensor(self, read_item: ReadItem, tensor: Tensor) -> None:
        name = read_item.dest_index.fqn
        self._missing[name] -= 1
        if self._missing[name] > 0 or (target := _on_device(self.state_dict[name])) is None:
            return
        uploaded = self._staged.pop(name).to(target.device)
        # Otherwise each device would be sent all of it.
        if (sharding := tarry.spmd.sharding_of(target)) is not None:
            sharding.apply(uploaded)
        target.copy_(uploaded)
