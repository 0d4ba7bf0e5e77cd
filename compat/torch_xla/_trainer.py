"""Completes what Hugging Face's `Trainer` does to set up a sharded model.

Left alone, it makes no optimizer for a model that it has wrapped. Accelerate would also average the
gradients of different shards, and clip each rank's by their own norm.
"""

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn


def constructing_trainer() -> Any:
    """The `Trainer` that called this function's caller to wrap its model, if one did."""
    frame = sys._getframe(1).f_back
    while frame is not None and frame.f_globals.get("__name__", "").startswith("transformers."):
        if frame.f_code.co_name == "_wrap_model":
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def adopt(trainer: Any, model: nn.Module) -> None:
    """It then prepares the wrapper as it would any model, and makes the optimizer."""
    trainer.model = model


def adopt_shards(trainer: Any, model: Any) -> None:
    """The same, for a model of which this rank has only its own shards."""
    accelerator = trainer.accelerator
    gradient_state = accelerator.gradient_state

    def skip_averaging(*_: object) -> None:
        if model.training:
            gradient_state.is_xla_gradients_synced = True  # each step resets it

    def clip(parameters: Iterable[nn.Parameter], max_norm: float, norm_type: float = 2) -> Tensor:
        accelerator.unscale_gradients()
        norm: Tensor = model.clip_grad_norm_(max_norm, norm_type)
        return norm

    adopt(trainer, model)
    accelerator.clip_grad_norm_ = clip
    model.register_forward_hook(skip_averaging)
