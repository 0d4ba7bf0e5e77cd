"""Other hardware. The plugins are Tarry's, which reads the entry points `torch_xla.plugins` too."""

from typing import Any

from torch_xla._engine import tarry


def __getattr__(name: str) -> Any:
    """Resolves `DevicePlugin` lazily, so that importing this module does not start Tarry."""
    if name != "DevicePlugin":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return tarry.DevicePlugin


def register_plugin(name: str, device_plugin: "tarry.DevicePlugin") -> None:
    tarry.register_plugin(name, device_plugin)


def register_installed_plugins() -> None:
    """Each is loaded when `PJRT_DEVICE` first names it."""
    tarry.config.register_installed_plugins = 1


def use_dynamic_plugins() -> None:
    """Does nothing, because all hardware but the CPU already uses a plugin."""


def using_dynamic_plugins() -> bool:
    return True


def default() -> "tarry.DevicePlugin":
    if (plugin := tarry.find_plugin()) is None:
        raise KeyError("the CPU needs no plugin; PJRT_DEVICE selects one")
    return plugin
