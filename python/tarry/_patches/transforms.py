"""Patches for the parts of PyTorch that rewrite or trace ops."""

from typing import Any

import torch

from tarry import _compile
from tarry._patches.tools import Function, replaces


def apply() -> None:
    _patch_compile()


def _patch_compile() -> None:
    """Inductor does not support the device, so Tarry's own back end takes its graphs."""

    @replaces(torch._TorchCompileInductorWrapper, "__call__")
    def compile_graph(original: Function, self: Any, graph: Any, inputs: Any, **rest: Any) -> Any:
        if _compile.uses_device(graph, inputs):
            return _compile.compile_graph(graph, inputs)
        return original(self, graph, inputs, **rest)
