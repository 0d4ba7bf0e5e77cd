"""Marks tensors with their shardings."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torch_xla import _sharding
from torch_xla._engine import tarry
from torch_xla._left_out import refused
from torch_xla._sharding import ShardingType as ShardingType
from torch_xla.distributed.spmd._mesh import HybridMesh as HybridMesh
from torch_xla.distributed.spmd._mesh import Mesh as Mesh
from torch_xla.distributed.spmd._mesh import get_1d_mesh as get_1d_mesh
from torch_xla.distributed.spmd._mesh import get_global_mesh as get_global_mesh
from torch_xla.distributed.spmd._mesh import set_global_mesh as set_global_mesh
from torch_xla.distributed.spmd.xla_sharded_tensor import XLAShardedTensor as XLAShardedTensor
from torch_xla.distributed.spmd.xla_sharded_tensor import (
    unwrap_sharded_tensor as unwrap_sharded_tensor,
)

PartitionSpec = tuple[Any, ...]

_GLOBAL = "Write the computation on whole tensors, and use mark_sharding."
enable_manual_sharding = refused("enable_manual_sharding", _GLOBAL)
disable_manual_sharding = refused("disable_manual_sharding", _GLOBAL)


def _mark(t: Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> Tensor:
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {mesh!r}")
    marked: Tensor = tarry.spmd.mark_sharding(unwrap_sharded_tensor(t), mesh._own, partition_spec)
    return marked


@torch._disable_dynamo
def mark_sharding(t: Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> XLAShardedTensor:
    """Splits `t` itself, so the result may be ignored."""
    return XLAShardedTensor(_mark(t, mesh, partition_spec), mesh.mesh_shape, partition_spec)


annotate_custom_sharding = mark_sharding


class MarkShardingFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, t: Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> Tensor:
        ctx.sharding = mesh, partition_spec
        return _mark(unwrap_sharded_tensor(t).clone(), *ctx.sharding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _mark(gradient.clone(), *ctx.sharding), None, None


def mark_sharding_with_gradients(t: Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> Tensor:
    """Returns a copy that is split in this way, as its gradient will be."""
    copy: Tensor = MarkShardingFunction.apply(unwrap_sharded_tensor(t), mesh, partition_spec)
    return copy


def shard_as(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns copies of both, split like the first of them that has a sharding."""
    if a.shape != b.shape:
        raise ValueError(f"shard_as needs one shape, not {list(a.shape)} and {list(b.shape)}")
    a, b = unwrap_sharded_tensor(a), unwrap_sharded_tensor(b)
    sharding = tarry.spmd.sharding_of(a) or tarry.spmd.sharding_of(b)
    a, b = a.clone(), b.clone()
    if sharding is not None:
        sharding.apply(a)
        sharding.apply(b)
    return a, b


def clear_sharding(t: Tensor) -> Tensor:
    return tarry.spmd.clear_sharding(unwrap_sharded_tensor(t))


def wrap_if_sharded(x: Any) -> Any:
    is_plain = isinstance(x, Tensor) and not isinstance(x, XLAShardedTensor)
    if is_plain and x.device.type == "xla" and tarry.spmd.sharding_of(x) is not None:
        return XLAShardedTensor(x)
    return x


@dataclass
class ShardingSpec:
    """There is one host, so its `minibatch` is the whole batch."""

    mesh: Mesh
    partition_spec: PartitionSpec
    minibatch: bool = False

    def __post_init__(self) -> None:
        _sharding.for_tarry(self)  # it checks the spec

    def can_apply(self, t: Tensor) -> bool:
        return t.dim() == len(self.partition_spec)

    def apply(self, t: Tensor) -> None:
        _mark(t, self.mesh, self.partition_spec)


class XLAPatchedLinear:
    """Stands for PyTorch/XLA's autograd function, of which a linear layer has no need here."""

    apply = staticmethod(nn.functional.linear)


def xla_patched_nn_linear_forward(m: nn.Linear, input: Tensor) -> Tensor:
    """The plain forward pass: Tarry needs no patch to keep a linear layer's shardings."""
    return nn.functional.linear(input, m.weight, m.bias)


def apply_xla_patch_to_nn_linear(module: nn.Module, patched_function: object = None) -> nn.Module:
    return module


def apply_backward_optimization_barrier(m: nn.Module) -> None:
    """The compiler's scheduler is left to order the backward pass."""
