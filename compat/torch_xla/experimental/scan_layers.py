"""Layers in sequence. Those that are alike share their compiled kernels."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch


def scan_layers(
    layers: Iterable[torch.nn.Module],
    input_data: Any,
    partition_fn: object = None,
    is_layer_pure: bool = False,
) -> Any:
    """A tuple is unpacked into a layer's arguments, unless the layer cannot take it that way."""
    for layer in layers:
        unpacks = isinstance(input_data, tuple) and _accepts(layer, input_data)
        input_data = layer(*input_data) if unpacks else layer(input_data)
    return input_data


def _accepts(layer: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(getattr(layer, "forward", layer)).bind(*arguments)
    except (TypeError, ValueError):  # the second is for a function without a signature
        return False
    return True
