"""Keeps the state of an optimizer sound when one of its steps fails."""

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tarry._native import native


def apply() -> None:
    register_optimizer_step_pre_hook(_drop_lost_state)


def _drop_lost_state(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A first step that fails leaves moments without values. Eager would never have made them."""
    if torch.compiler.is_compiling() or not native.has_failed():
        return
    for parameter, state in list(optimizer.state.items()):
        values = state.values() if isinstance(state, dict) else ()
        if any(type(value) is torch.Tensor and native.is_lost(value) for value in values):
            del optimizer.state[parameter]
