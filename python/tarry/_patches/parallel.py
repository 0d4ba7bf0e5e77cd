"""Patches for work on several devices or ranks."""

import types

from torch.distributed.device_mesh import DeviceMesh

from tarry._imports import after_import
from tarry._patches.tools import forget_name


def apply() -> None:
    forget_name(DeviceMesh.__init__)
    after_import("torch.distributed.tensor._api", _patch_distribute)


def _patch_distribute(module: types.ModuleType) -> None:
    forget_name(module.distribute_tensor)
    forget_name(module.distribute_module)
