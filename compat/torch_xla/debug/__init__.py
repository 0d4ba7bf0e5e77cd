"""Counters, profiles, and comparisons of two runs."""

from torch_xla._submodules import on_demand

__getattr__ = on_demand(__name__)
