"""Grids of devices, and the specs that lay a tensor's axes along them."""

import math
import operator
from collections.abc import Iterable, Sequence

from tarry import _devices

Axis = int | str
# For each axis of a tensor: None, an axis of the mesh, or several of those, outermost first.
PartitionSpec = Sequence[Axis | Sequence[Axis] | None]


class Mesh:
    """All of the process's devices, in a grid whose axes may have names."""

    def __init__(
        self,
        device_ids: Iterable[int],
        mesh_shape: Sequence[int],
        axis_names: Sequence[str] | None = None,
    ) -> None:
        self.device_ids = tuple(map(operator.index, device_ids))
        self.mesh_shape = tuple(map(operator.index, mesh_shape))
        self.axis_names = None if axis_names is None else tuple(axis_names)
        count = _devices.hardware().devices
        if sorted(self.device_ids) != list(range(count)):
            raise ValueError(
                f"a mesh must have each of this process's {count} devices once, counted from 0, "
                f"and not {list(self.device_ids)}"
            )
        if math.prod(self.mesh_shape) != count or min(self.mesh_shape, default=1) < 1:
            raise ValueError(f"a mesh of shape {self.mesh_shape} does not hold {count} devices")
        names = self.axis_names
        if names is not None and not len(names) == len(set(names)) == len(self.mesh_shape):
            raise ValueError(
                f"a mesh of shape {self.mesh_shape} needs a different name for each axis, "
                f"not {names}"
            )

    def __repr__(self) -> str:
        return f"Mesh({self.device_ids}, {self.mesh_shape}, {self.axis_names})"

    def resolve(self, spec: PartitionSpec) -> list[list[int]]:
        """The numbers of the mesh's axes, for each entry of the spec."""
        if not isinstance(spec, tuple | list):
            raise TypeError(
                f"a partition spec is a tuple with an entry for each axis, not {spec!r}"
            )
        entries = ([] if e is None else e if isinstance(e, tuple | list) else [e] for e in spec)
        axes = [[self._number_of(axis) for axis in entry] for entry in entries]
        used = [axis for entry in axes for axis in entry]
        if len(set(used)) < len(used):
            raise ValueError(f"the partition spec {spec} uses an axis of the mesh twice")
        return axes

    def _number_of(self, axis: object) -> int:
        if isinstance(axis, str) and axis in (self.axis_names or ()):
            return (self.axis_names or ()).index(axis)
        if isinstance(axis, int) and 0 <= axis < len(self.mesh_shape):
            return axis
        numbers = tuple(range(len(self.mesh_shape)))
        raise ValueError(
            f"the mesh has no axis {axis!r}; its axes are {self.axis_names or numbers}"
        )
