"""The base of the modules that wrap a user's module to shard it."""

from typing import Any, ClassVar

from torch import nn


class Wrapper(nn.Module):
    """Passes attributes and indices on to the child that `_child` names."""

    _child: ClassVar[str]

    @property
    def module(self) -> nn.Module:
        return self.get_submodule(self._child)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__(self._child), name)

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, self._child)[key]
