"""The entry point that PyTorch's `openxla` back end for Dynamo calls."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_xla._engine import tarry
from torch_xla.debug import metrics


def extract_compiled_graph(graph: torch.fx.GraphModule, args: Sequence[Any]) -> Callable[..., Any]:
    """Each call is a step of its own, and is launched when it returns."""
    metrics._counters["DynamoExtractCompiledGraph"] += 1
    return tarry.step(tarry._compile.compile_graph(graph, args))
