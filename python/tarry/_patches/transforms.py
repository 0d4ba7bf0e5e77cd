"""Patches for the parts of PyTorch that rewrite or trace ops."""

import threading
from typing import Any

import torch

from tarry._patches.tools import NAME, Function, replaces


def apply() -> None:
    _patch_autocast_default()
    _patch_compile()


def _patch_autocast_default() -> None:
    """The default is float16, and is kept for each thread; ours is bfloat16, as on the CPU."""
    thread = threading.local()

    def set_default() -> None:
        if not hasattr(thread, "has_default") and not torch.is_autocast_enabled(NAME):
            torch.set_autocast_dtype(NAME, torch.bfloat16)
            thread.has_default = True

    @replaces(torch.autocast, "__init__")
    def initialise(
        original: Function, self: Any, device_type: str, *args: Any, **rest: Any
    ) -> None:
        if device_type == NAME:
            set_default()
        original(self, device_type, *args, **rest)

    set_default()


def _patch_compile() -> None:
    """Inductor knows nothing of the device. Running Dynamo's graph has Tarry compile it instead."""

    @replaces(torch._TorchCompileInductorWrapper, "__call__")
    def compile_graph(original: Function, self: Any, graph: Any, inputs: Any, **rest: Any) -> Any:
        nodes: Any = graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else []
        values = [inputs, [node.meta.get("example_value") for node in nodes]]
        leaves = torch.utils._pytree.tree_leaves(values)
        if any(isinstance(x, torch.Tensor) and x.device.type == NAME for x in leaves):
            return graph.forward
        return original(self, graph, inputs, **rest)
