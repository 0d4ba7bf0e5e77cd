"""Meshes with PyTorch/XLA's methods, and the global one."""

import ast
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

from torch_xla import _engine, runtime
from torch_xla._engine import tarry


class Mesh:
    def __init__(
        self,
        device_ids: Iterable[int],
        mesh_shape: Sequence[int],
        axis_names: Sequence[str] | None = None,
    ) -> None:
        import numpy  # a program that makes no mesh need not have it

        _engine.reread_environment()
        self.device_ids = numpy.array(list(device_ids)).flatten()
        self._own = tarry.spmd.Mesh(self.device_ids, mesh_shape, axis_names)
        self.mesh_shape, self.axis_names = self._own.mesh_shape, self._own.axis_names

    def size(self) -> int:
        return len(self.device_ids)

    def shape(self) -> OrderedDict[int | str, int]:
        names = self.axis_names or range(len(self.mesh_shape))
        return OrderedDict(zip(names, self.mesh_shape, strict=True))

    def get_logical_mesh(self) -> Any:
        return self.device_ids.reshape(self.mesh_shape)

    def get_axis_name_idx(self, name: str) -> int | None:
        names = self.axis_names or ()
        return names.index(name) if name in names else None

    def get_op_sharding(self, partition_spec: Sequence[Any]) -> Any:
        """What `_XLAC._global_tensor_from_cpu_shards` takes."""
        return tarry.spmd.ShardingSpec(self._own, partition_spec)

    def __str__(self) -> str:
        shown = {"mesh_shape": self.mesh_shape, "axis_names": self.axis_names}
        return str({"device_ids": self.device_ids.tolist(), **shown})

    @classmethod
    def from_str(cls, mesh_str: str) -> "Mesh | None":
        try:
            return Mesh(**ast.literal_eval(mesh_str.removeprefix("Mesh")))
        except (SyntaxError, TypeError, ValueError):
            return None


class HybridMesh(Mesh):
    """The devices are in their plugin's order, whatever their links. One process has one slice."""

    def __init__(
        self,
        *,
        ici_mesh_shape: Sequence[int],
        dcn_mesh_shape: Sequence[int] | None = None,
        axis_names: Sequence[str] | None = None,
    ) -> None:
        self.ici_mesh_shape = tuple(ici_mesh_shape)
        self.dcn_mesh_shape = (1,) * len(ici_mesh_shape)
        if dcn_mesh_shape is not None and tuple(dcn_mesh_shape) != self.dcn_mesh_shape:
            raise ValueError(
                f"the devices are in one slice, so dcn_mesh_shape must be {self.dcn_mesh_shape}, "
                f"not {dcn_mesh_shape}"
            )
        super().__init__(range(runtime.global_runtime_device_count()), ici_mesh_shape, axis_names)


_global_mesh: Mesh | None = None


def set_global_mesh(mesh: Mesh | None) -> None:
    global _global_mesh
    _global_mesh = mesh


def get_global_mesh() -> Mesh | None:
    return _global_mesh


def get_1d_mesh(axis_name: str | None = None) -> Mesh:
    count = runtime.global_runtime_device_count()
    return Mesh(range(count), (count,), None if axis_name is None else (axis_name,))
