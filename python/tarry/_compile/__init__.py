"""The back end of `torch.compile`, which records a graph of Dynamo's without running its Python.

`tracer` lists ATen calls, `trace` runs it on a graph, `sizes` computes symbolic numbers, and
`forms` runs the calls. They import Dynamo, which takes a second, so are imported on first use.
"""

import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from tarry._config import config
from tarry._imports import after_import
from tarry._native import native


def uses_device(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> bool:
    nodes: Any = graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else []
    values = [examples, [node.meta.get("example_value") for node in nodes]]
    leaves = torch.utils._pytree.tree_leaves(values)
    return any(isinstance(x, torch.Tensor) and x.device.type == native.device_name for x in leaves)


def compile_graph(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    """A graph that cannot be traced is run as Python, which records it op by op."""
    from tarry._compile import forms

    if not uses_device(graph, examples):
        return graph.forward
    try:
        return forms.choose(graph, examples)
    except Exception as error:  # a fake kernel may raise anything, and the real one may not
        if config.log_cuts:
            print(f"tarry: a graph of torch.compile runs as Python: {error}", file=sys.stderr)
        return graph.forward


def register() -> None:
    def add(registry: ModuleType) -> None:
        registry.register_backend(compile_graph, "tarry")

    after_import("torch._dynamo.backends.registry", add)
    native.register_accelerator_graph()
