"""The back end `torch.compile(backend="tarry")`."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from tarry._imports import after_import


def record(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Returns Dynamo's graph as it is: running it records its ops into the current step."""
    return graph.forward


def register() -> None:
    """Registers the back end only once Dynamo is imported, since that import takes a second."""

    def add(registry: ModuleType) -> None:
        registry.register_backend(record, "tarry")

    after_import("torch._dynamo.backends.registry", add)
