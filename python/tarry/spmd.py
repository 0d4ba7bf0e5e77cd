"""One program over all of a plugin's devices, on tensors that are split between them."""

from tarry import _devices
from tarry._devices import is_partitioned as is_spmd
from tarry._devices import partition as use_spmd
from tarry._spmd.marks import ShardingSpec, clear_sharding, mark_sharding, shard_parameters
from tarry._spmd.mesh import Mesh
from tarry._spmd.shards import Sharding, sharding_of

__all__ = [
    "Mesh",
    "Sharding",
    "ShardingSpec",
    "clear_sharding",
    "device_count",
    "is_spmd",
    "mark_sharding",
    "shard_parameters",
    "sharding_of",
    "use_spmd",
]


def device_count() -> int:
    """How many devices a mesh has. Under SPMD, `tarry.devices()` shows them as one."""
    return _devices.hardware().devices
