"""What `mark_sharding` returns: the same tensor, with a view of its shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torch_xla import _sharding, runtime
from torch_xla._engine import tarry


@dataclass
class XLAShard:
    data: Tensor  # on the CPU, and padded if the tensor does not divide evenly
    indices: list[slice] | EllipsisType
    shard_device: str
    replica_id: int

    @property
    def unpadded_data(self) -> Tensor:
        if isinstance(self.indices, EllipsisType):
            return self.data
        return self.data[tuple(slice(part.stop - part.start) for part in self.indices)]

    @unpadded_data.setter
    def unpadded_data(self, values: Tensor) -> None:
        self.unpadded_data.copy_(values)


def _index(shard: XLAShard) -> Any:
    return ... if isinstance(shard.indices, EllipsisType) else tuple(shard.indices)


class XLAShardedTensor(Tensor):
    """An alias of a tensor, with its place in autograd's graph."""

    global_tensor: Tensor
    mesh_shape: Sequence[int] | None
    partition_spec: Sequence[Any] | None

    def __new__(
        cls,
        elem: Tensor,
        mesh_shape: Sequence[int] | None = None,
        partition_spec: Sequence[Any] | None = None,
    ) -> "XLAShardedTensor":
        plain = unwrap_sharded_tensor(elem)
        alias = plain.as_subclass(cls)
        alias.global_tensor, alias.mesh_shape, alias.partition_spec = (
            plain,
            mesh_shape,
            partition_spec,
        )
        return alias

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = pytree.tree_map_only(cls, unwrap_sharded_tensor, (args, kwargs or {}))
        result = func(*args, **kwargs)
        is_field = getattr(func, "__name__", "") == "__get__"
        if type(result) is Tensor and result.device.type == "xla" and not is_field:
            return cls(result)
        return result

    def __repr__(self) -> str:  # type: ignore[override]
        return f"XLAShardedTensor({self.global_tensor!r})"

    @property
    def sharding_spec(self) -> str:
        return _sharding.get_xla_sharding_spec(self.global_tensor)

    @property
    def sharding_type(self) -> _sharding.ShardingType:
        kind = _sharding.get_xla_sharding_type(self.global_tensor)
        return _sharding.ShardingType.REPLICATED if kind is None else kind

    @property
    def local_shards(self) -> list[XLAShard]:
        """A copy of what each device has."""
        whole = self.global_tensor.detach().cpu()
        names = [each["name"] for each in runtime.global_runtime_device_attributes()]
        sharding = tarry.spmd.sharding_of(self.global_tensor)
        if sharding is None or len(tiles := sharding.devices_by_tile()) == 1:
            return [XLAShard(whole.clone(), ..., name, i) for i, name in enumerate(names)]
        shards = {}
        for tile, devices in tiles.items():
            for replica, device in enumerate(sorted(devices)):
                padded, indices = whole.new_zeros(sharding.shard_shape), sharding.slices(tile)
                shards[device] = XLAShard(padded, list(indices), names[device], replica)
                shards[device].unpadded_data = whole[indices]
        return [shards[device] for device in sorted(shards)]

    def load_local_shards_(self, shards: Sequence[XLAShard]) -> None:
        """Takes a shard for each device, of the shape that it has in `local_shards`."""
        given = {shard.shard_device: shard.data for shard in shards}
        whole, own = torch.empty_like(self.global_tensor, device="cpu"), self.local_shards
        for shard in own:
            data = given.get(shard.shard_device)
            if data is None or data.shape != shard.data.shape or len(shards) != len(own):
                raise RuntimeError(
                    f"each of {len(own)} devices needs one shard of shape "
                    f"{list(shard.data.shape)}, and {shard.shard_device} does not have that"
                )
            shard.data = data
            whole[_index(shard)] = shard.unpadded_data
        with torch.no_grad():
            self.global_tensor.copy_(whole)


def unwrap_sharded_tensor(t: Tensor) -> Tensor:
    return t.global_tensor if isinstance(t, XLAShardedTensor) else t
