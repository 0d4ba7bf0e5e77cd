"""Patches for the parts of PyTorch that rewrite or trace ops."""

from typing import Any

import torch

from tarry._patches.tools import NAME, Function, replaces


def apply() -> None:
    _patch_compile()


def _patch_compile() -> None:
    """Inductor does not support the device, so run Dynamo's graph and let Tarry compile it."""

    @replaces(torch._TorchCompileInductorWrapper, "__call__")
    def compile_graph(original: Function, self: Any, graph: Any, inputs: Any, **rest: Any) -> Any:
        nodes: Any = graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else []
        values = [inputs, [node.meta.get("example_value") for node in nodes]]
        leaves = torch.utils._pytree.tree_leaves(values)
        if any(isinstance(x, torch.Tensor) and x.device.type == NAME for x in leaves):
            return graph.forward
        return original(self, graph, inputs, **rest)
