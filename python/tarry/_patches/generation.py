"""Lets a `compile_config` do in Hugging Face's `generate()` what it does on CUDA.

The step of one token is then compiled, and the test for the end is read a step late, so that Python
prepares each step while the device runs the one before.
"""

import copy
import types
from collections import deque
from typing import Any

import torch
from torch import Tensor

from tarry._imports import after_import
from tarry._patches.tools import NAME, Function, replaces
from tarry._steps import sync


def apply() -> None:
    after_import("transformers.generation.utils", _patch_generate)


class _LateCopy:
    """Stands for a pinned tensor. A real copy to the host would wait for its values at once."""

    def copy_(self, source: Tensor, non_blocking: bool) -> None:
        self._values = source.clone()

    def clone(self) -> Tensor:
        return self._values.cpu()

    def __bool__(self) -> bool:
        return bool(self._values)


def _patch_generate(module: types.ModuleType) -> None:
    if not hasattr(module, "DeferredStopCheck"):
        return  # an older release

    @replaces(module.GenerationMixin, "_valid_auto_compile_criteria")
    def may_compile(original: Function, self: Any, arguments: Any, config: Any) -> Any:
        if config.compile_config is not None and self.device.type == NAME:
            config.compile_config = copy.copy(config.compile_config)  # it may be the user's own
            config.compile_config._compile_all_devices = True
        return original(self, arguments, config)

    @replaces(module.DeferredStopCheck, "is_supported")
    def is_supported(original: Function, device: torch.device, *args: Any, **kwargs: Any) -> Any:
        return original(torch.device("cuda") if device.type == NAME else device, *args, **kwargs)

    @replaces(module.DeferredStopCheck, "__init__")
    def start(original: Function, self: Any, ids: Tensor, *args: Any, **kwargs: Any) -> None:
        original(self, ids, *args, **kwargs)
        if ids.device.type == NAME:
            self.slots = deque((_LateCopy(), _LateCopy(), event) for _, _, event in self.slots)

    @replaces(module.DeferredStopCheck, "__call__")
    def check(original: Function, self: Any, unfinished: Tensor, *args: Any) -> Any:
        stops = original(self, unfinished, *args)
        if unfinished.device.type == NAME:
            sync()  # or this step's answer would come only with the whole next step
        return stops
