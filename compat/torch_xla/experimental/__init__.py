"""Eager mode, loops, attention, quantised ops and plugins."""

from torch_xla._submodules import on_demand
from torch_xla.experimental.eager import eager_mode, eager_mode_context, is_eager_mode

__all__ = ["eager_mode", "eager_mode_context", "is_eager_mode"]
__getattr__ = on_demand(__name__)
