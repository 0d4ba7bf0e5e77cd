"""Skips an optimizer's whole step if any of its gradients is poisoned.

Eager raises at a bad batch and never reaches the step. Here the error comes later, so the step is
recorded under a guard, which skips even those of its ops that read no gradient.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import Optimizer

from tarry._native import native
from tarry._patches.tools import NAME, Function, replaces

if TYPE_CHECKING:
    from tarry._C import Guard

# For optimizers whose last step created state: that step's guard, and the parameters concerned.
_first_steps: "weakref.WeakKeyDictionary[Optimizer, tuple[Guard, list[torch.Tensor]]]" = (
    weakref.WeakKeyDictionary()
)


def apply() -> None:
    # PyTorch wraps a class's `step` when its first instance is made. Its hooks would not do, as
    # none of them is called if the step raises.
    @replaces(Optimizer, "_patch_step_function")
    def wrap_step(original: Function, self: Optimizer) -> None:
        original(self)
        kind: Any = type(self)
        if not hasattr(kind.step, "guarded"):
            kind.step = _guarded(kind.step)
            kind.step.guarded = True


def _guarded(step: Function) -> Function:
    @functools.wraps(step)
    def guarded_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            needed = any(x.device.type == NAME for own in self.param_groups for x in own["params"])
        else:
            needed = native.has_started()
        return _run_guarded(step, self, args, kwargs) if needed else step(self, *args, **kwargs)

    return guarded_step


# Under `torch.compile`, this runs as Python, and only the step inside it becomes a graph.
@torch._disable_dynamo(recursive=False)
def _run_guarded(step: Function, optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
    _drop_poisoned_state(optimizer)
    known = len(optimizer.state)
    outer = native.set_guard(None)
    try:
        # A closure makes the gradients, so the guard has to wait for it.
        if args and callable(args[0]):
            args = _then_guard(optimizer, args[0]), *args[1:]
        elif callable(kwargs.get("closure")):
            kwargs["closure"] = _then_guard(optimizer, kwargs["closure"])
        else:
            native.set_guard(outer)
            _guard(optimizer)
        return step(optimizer, *args, **kwargs)
    finally:
        guard = native.set_guard(outer)
        if guard is not None and len(optimizer.state) > known:
            _first_steps[optimizer] = guard, list(optimizer.state)[known:]


@torch._disable_dynamo
def _guard(optimizer: Optimizer) -> None:
    groups = (group["params"] for group in optimizer.param_groups)
    native.set_guard(native.guard_gradients(itertools.chain.from_iterable(groups)))


@torch._disable_dynamo
def _then_guard(optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
    @torch._disable_dynamo(recursive=False)
    @functools.wraps(closure)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        native.set_guard(None)
        loss = closure(*args, **kwargs)
        _guard(optimizer)
        return loss

    return evaluate


@torch._disable_dynamo
def _drop_poisoned_state(optimizer: Optimizer) -> None:
    """Drops the state that a failed first step left poisoned. Eager would never have created it.

    The step after a first step therefore waits to learn whether the first one failed.
    """
    if _first_steps and optimizer in _first_steps:
        guard, parameters = _first_steps.pop(optimizer)
        for parameter in parameters if guard.has_failed() else ():
            optimizer.state.pop(parameter, None)
    if not native.has_failed():
        return
    # Some optimizers replace their state tensors in each step, so a later failure can poison them.
    for parameter, state in list(optimizer.state.items()):
        values = state.values() if isinstance(state, dict) else ()
        if any(type(value) is torch.Tensor and native.is_poisoned(value) for value in values):
            del optimizer.state[parameter]
