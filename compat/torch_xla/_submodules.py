"""Imports submodules lazily: scripts use `torch_xla.debug.metrics` after `import torch_xla`."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType


def on_demand(package: str) -> Callable[[str], ModuleType]:
    """The `__getattr__` of a package whose modules are imported when they are first named."""

    def find(name: str) -> ModuleType:
        if not name.isidentifier() or importlib.util.find_spec(f"{package}.{name}") is None:
            raise AttributeError(f"Tarry's {package} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return find
