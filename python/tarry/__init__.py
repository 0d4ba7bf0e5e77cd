"""A lazy-tensor device for PyTorch. Importing it makes `"xla"` a device."""

from tarry import _register, spmd
from tarry._config import config
from tarry._devices import device, devices, is_available
from tarry._explain import Report, explain
from tarry._plugins import DevicePlugin, find_plugin, register_plugin
from tarry._quantize import quantize
from tarry._stablehlo import stablehlo
from tarry._steps import reset_stats, stats, step, sync, wait
from tarry.distributed import DeviceLoader, after_step, launch, optimizer_step

__all__ = [
    "DeviceLoader",
    "DevicePlugin",
    "Report",
    "after_step",
    "config",
    "device",
    "devices",
    "explain",
    "find_plugin",
    "is_available",
    "launch",
    "optimizer_step",
    "quantize",
    "register_plugin",
    "reset_stats",
    "spmd",
    "stablehlo",
    "stats",
    "step",
    "sync",
    "wait",
]

_register.register()
