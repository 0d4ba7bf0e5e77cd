"""Patches for the parts of PyTorch that rewrite or trace ops."""

import types
from typing import Any

import torch

from tarry import _compile
from tarry._imports import after_import
from tarry._patches.tools import NAME, Function, replaces


def apply() -> None:
    _patch_compile()
    after_import("torch._dynamo.variables.optimizer", _patch_compiled_optimizers)


def _patch_compile() -> None:
    """Inductor does not support the device, so Tarry's own back end takes its graphs."""

    @replaces(torch._TorchCompileInductorWrapper, "__call__")
    def compile_graph(original: Function, self: Any, graph: Any, inputs: Any, **rest: Any) -> Any:
        if _compile.uses_device(graph, inputs):
            return _compile.compile_graph(graph, inputs)
        return original(self, graph, inputs, **rest)


def _patch_compiled_optimizers(module: types.ModuleType) -> None:
    """Counts a compiled optimizer's steps on the device, as for CUDA, so it can be replayed."""
    if not hasattr(module.OptimizerVariable, "_safe_to_set_capturable"):
        return  # PyTorch 2.14 has it as a local function

    @replaces(module.OptimizerVariable, "_safe_to_set_capturable")
    def is_safe(original: Function, self: Any, group: dict[str, Any]) -> Any:
        others = [x for x in group["params"] if x.device.type != NAME or x in self.value.state]
        return original(self, group | {"params": others})
