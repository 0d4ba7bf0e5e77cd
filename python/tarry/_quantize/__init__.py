"""Stores a model's weights in 8 or 4 bits. See docs/inference.md.

`rounding` chooses the codes, `weight` holds them, `layers` computes with them, and `hugging_face`
saves and loads them through `transformers`.
"""

from collections.abc import Callable
from typing import Literal, TypeVar

from torch import nn

from tarry._imports import after_import
from tarry._quantize import hugging_face, layers
from tarry._quantize.weight import Scheme

Model = TypeVar("Model", bound=nn.Module)


def quantize(
    model: Model,
    weights: Literal["int8", "int4"],
    activations: Literal["int8"] | None = None,
    *,
    filter: Callable[[str, nn.Module], bool] | None = None,
    group_size: int | None = None,
) -> Model:
    """Quantises the model's linear layers, embeddings and convolutions in place, and returns it.

    With `activations="int8"`, linear layers also round their inputs, and multiply integers.
    `filter(name, module)` says which of those layers to take. Each `group_size` weights of a row
    share a scale: by default a whole row at 8 bits, and 32 at 4 bits. If this raises an error, the
    model is as it was.
    """
    scheme = Scheme(weights, activations, group_size)
    chosen = {
        name: scheme
        for name, module in model.named_modules()
        if layers.is_candidate(module) and (filter is None or filter(name, module))
    }
    if not chosen:
        raise ValueError(
            "tarry: there is nothing to quantise: the model has no linear layer, embedding or "
            "convolution with float weights" + ("" if filter is None else " that the filter takes")
        )
    layers.convert(model, chosen)
    hugging_face.describe_in_configs(model)
    return model


def register() -> None:
    after_import("transformers.quantizers.auto", hugging_face.register)
