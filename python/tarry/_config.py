"""`tarry.config`: the engine's table of settings, as attributes."""

import os
from typing import TYPE_CHECKING

from tarry._native import native

if TYPE_CHECKING:
    from tarry._C import Setting

_SETTINGS = {setting.name: setting for setting in native.settings()}


def _find(name: str) -> "Setting":
    if name not in _SETTINGS:
        raise AttributeError(f"Tarry has no setting {name!r}; it has {', '.join(_SETTINGS)}")
    return _SETTINGS[name]


class Config:
    """Each setting is an attribute. `TARRY_<NAME>` in the environment gives its first value."""

    def __getattr__(self, name: str) -> int | str:
        setting = _find(name)
        return int(setting.text) if setting.is_integer else setting.text

    def __setattr__(self, name: str, value: int | str | os.PathLike[str]) -> None:
        setting = _find(name)
        if not setting.is_integer and not isinstance(value, str | os.PathLike):
            raise ValueError(f"the setting {name} must be {setting.range}, not {value!r}")
        if name == "device" and native.has_started() and str(value).lower() != setting.text:
            raise RuntimeError(f"the device cannot be changed once {setting.text!r} has a tensor")
        if name == "winograd" and native.has_started():
            native.finish_all("a change of the setting winograd", False)
        setting.text = str(value)

    def read_environment(self) -> None:
        """Rereads the environment variables that have changed since they were last read."""
        for name, setting in _SETTINGS.items():
            if name != "device" or not native.has_started():
                setting.read_environment()

    def __dir__(self) -> list[str]:
        return list(_SETTINGS)

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in _SETTINGS)})"


config = Config()


def reread(name: str) -> int | str:
    """Returns a setting's value, after rereading its environment variable."""
    _find(name).read_environment()
    return config.__getattr__(name)
