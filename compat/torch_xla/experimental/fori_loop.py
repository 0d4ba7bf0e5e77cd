"""Loops with a count, and loops with a condition."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_xla import _engine
from torch_xla.experimental.scan import scan
from torch_xla.utils.utils import as_list


def fori_loop(
    lower: int | Tensor, upper: int | Tensor, body_fun: Callable[..., Any], *input_value: Any
) -> list[Any]:
    """Applies `body_fun` to its own results `upper - lower` times, as a `scan`.

    Returns the counter, which has run down to 0, and then the last results.
    """
    device, difference = _engine.resolve(None), upper - lower
    count, values = int(difference), list(input_value)

    def body(carry: list[Any], _: Tensor) -> tuple[list[Any], None]:
        results = list(as_list(body_fun(*carry)))
        if len(results) != len(carry):
            raise ValueError(f"body_fun takes {len(carry)} values, and returns {len(results)}")
        return results, None

    if count > 0:
        values, _ = scan(body, values, torch.arange(count, device=device))
    return [torch.as_tensor(difference, device=device).clamp_max(0), *values]


def while_loop(
    cond_fn: Callable[..., Any],
    body_fn: Callable[..., Any],
    carried_inputs: Sequence[Any],
    additional_inputs: Sequence[Any] | None = None,
) -> list[Any]:
    """The host reads the condition, so each round is a step."""
    values, fixed = carried_inputs, additional_inputs or ()
    while cond_fn(*values, *fixed):
        values = as_list(body_fn(*values, *fixed))
    return list(values)
