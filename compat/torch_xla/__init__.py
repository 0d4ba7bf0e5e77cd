"""PyTorch/XLA's interface, translated to Tarry's."""

import torch

from torch_xla import _engine, core
from torch_xla._launch import launch
from torch_xla._left_out import COMPILER_FLAGS, refused
from torch_xla._steps import compile, step, sync
from torch_xla._submodules import on_demand
from torch_xla.core import xla_model as xm  # noqa: F401  scripts reach it as `torch_xla.xm`
from torch_xla.runtime import device, device_count, devices, real_devices
from torch_xla.stablehlo import save_as_stablehlo, save_torch_model_as_stablehlo

__version__ = "2.9.0+tarry"
__all__ = [
    "compile",
    "core",
    "device",
    "device_count",
    "devices",
    "launch",
    "manual_seed",
    "real_devices",
    "save_as_stablehlo",
    "save_torch_model_as_stablehlo",
    "step",
    "sync",
]
__getattr__ = on_demand(__name__)

set_custom_compile_options = refused("set_custom_compile_options", COMPILER_FLAGS)


def manual_seed(seed: int, device: torch.device | str | None = None) -> None:
    """Seeds the device's generator, and leaves the CPU's alone."""
    _engine.generator(device).manual_seed(seed)


if _engine.has_device():
    _engine.start()
