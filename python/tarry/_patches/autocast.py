"""Patches for the parts of autocast that are written in Python."""

import functools
import threading
from typing import Any

import torch
from torch._C import DispatchKey

from tarry._patches.tools import NAME, Function, replaces

KEY = DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]


def apply() -> None:
    _patch_default()
    _patch_higher_order_ops()
    _patch_custom_ops()
    _patch_custom_functions()


def _patch_default() -> None:
    """PyTorch's per-thread default dtype is float16. Make it bfloat16, as on the CPU."""
    thread = threading.local()

    def set_default() -> None:
        if not hasattr(thread, "has_default") and not torch.is_autocast_enabled(NAME):
            torch.set_autocast_dtype(NAME, torch.bfloat16)
            thread.has_default = True

    @replaces(torch.autocast, "__init__")
    def initialise(
        original: Function, self: Any, device_type: str, *args: Any, **rest: Any
    ) -> None:
        if device_type == NAME:
            set_default()
        original(self, device_type, *args, **rest)

    set_default()


def _patch_higher_order_ops() -> None:
    """`torch.cond` and its relatives pass through only the autocast keys that they list."""
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(KEY)
    for op in torch._ops._higher_order_ops.values():
        op.fallthrough(KEY)


def _patch_custom_ops() -> None:
    """Makes a rule from `register_autocast` for CUDA or the CPU cast the device's tensors too.

    The device borrows such rules, but they would cast only the tensors of their own device.
    """

    def cast(original: Function, value: Any, device_type: str, dtype: torch.dtype) -> Any:
        borrowed = isinstance(value, torch.Tensor) and not torch.is_autocast_enabled(NAME)
        ours = borrowed and value.device.type == NAME
        return original(value, NAME if ours else device_type, dtype)

    for module in (torch.library, torch._library.custom_ops):
        replaces(module, "_cast")(cast)


def _patch_custom_functions() -> None:
    """Libraries write `custom_fwd(device_type="cuda")` to mean the accelerator."""

    def follow(is_ours: Function) -> Function:
        def decorate(
            original: Function, function: Any = None, *, device_type: str, **rest: Any
        ) -> Any:
            if function is None:
                return functools.partial(decorate, original, device_type=device_type, **rest)
            theirs = original(function, device_type=device_type, **rest)
            if device_type != "cuda":
                return theirs
            ours = original(function, device_type=NAME, **rest)

            @functools.wraps(function)
            def choose(context: Any, *args: Any, **kwargs: Any) -> Any:
                return (ours if is_ours(context) else theirs)(context, *args, **kwargs)

            return choose

        return decorate

    def in_forward(context: Any) -> bool:
        context._xla_autocast = enabled = torch.is_autocast_enabled(NAME)
        return enabled

    def in_backward(context: Any) -> bool:
        return getattr(context, "_xla_autocast", False)

    for module in (torch.amp, torch.amp.autocast_mode):
        replaces(module, "custom_fwd")(follow(in_forward))
        replaces(module, "custom_bwd")(follow(in_backward))
