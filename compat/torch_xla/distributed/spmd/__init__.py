"""Sharding annotations. Transformers imports this module in every program."""

from torch_xla._left_out import refused
from torch_xla._sharding import ShardingType
from torch_xla.distributed.spmd import debugging, xla_sharding
from torch_xla.distributed.spmd._mesh import (
    HybridMesh,
    Mesh,
    get_1d_mesh,
    get_global_mesh,
    set_global_mesh,
)
from torch_xla.distributed.spmd.xla_sharded_tensor import XLAShard, XLAShardedTensor
from torch_xla.distributed.spmd.xla_sharding import (
    ShardingSpec,
    XLAPatchedLinear,
    annotate_custom_sharding,
    apply_backward_optimization_barrier,
    apply_xla_patch_to_nn_linear,
    clear_sharding,
    disable_manual_sharding,
    enable_manual_sharding,
    mark_sharding,
    mark_sharding_with_gradients,
    shard_as,
    wrap_if_sharded,
    xla_patched_nn_linear_forward,
)

__all__ = [
    "HybridMesh",
    "Mesh",
    "ShardingSpec",
    "ShardingType",
    "XLAPatchedLinear",
    "XLAShard",
    "XLAShardedTensor",
    "annotate_custom_sharding",
    "apply_backward_optimization_barrier",
    "apply_xla_patch_to_nn_linear",
    "clear_sharding",
    "debugging",
    "disable_manual_sharding",
    "enable_manual_sharding",
    "get_1d_mesh",
    "get_global_mesh",
    "mark_sharding",
    "mark_sharding_with_gradients",
    "set_global_mesh",
    "shard_as",
    "wrap_if_sharded",
    "xla_patched_nn_linear_forward",
    "xla_sharding",
]

_BY_MARKS = "Use mark_sharding."
auto_policy = refused("auto_policy", _BY_MARKS)
xla_distribute_module = refused("xla_distribute_module", _BY_MARKS)
xla_distribute_tensor = refused("xla_distribute_tensor", _BY_MARKS)
