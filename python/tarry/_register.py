"""Makes the device known to PyTorch, once, when Tarry is imported."""

import atexit
import sys
import traceback

import torch

from tarry import (
    _callbacks,
    _compile,
    _composites,
    _device_module,
    _devices,
    _patches,
    _quantize,
    _sites,
    _sync_batch_norm,
    distributed,
)
from tarry._native import native


def register() -> None:
    native.read_environment()
    native.find_sites(_sites.owner_of)
    _composites.register()
    _sync_batch_norm.register()
    native.register_device()
    native.on_first_use(_devices.start)
    torch.utils.rename_privateuse1_backend(native.device_name)
    torch._register_device_module(native.device_name, _device_module)
    distributed._register_backend()
    _patches.apply()
    _compile.register()
    _quantize.register()
    atexit.register(_close)


def _close() -> None:
    # Other ranks may need what this one has recorded, but a crash must not wait for them.
    try:
        if hasattr(sys, "last_value"):
            native.abandon_collectives()
        native.drain_collectives()
        for error in _callbacks.finish():
            traceback.print_exception(error)
    finally:
        native.abandon_collectives()
        _close_engine()


def _close_engine() -> None:
    for message in native.close():
        print(
            f"tarry: a program failed, and its results were never read: {message}", file=sys.stderr
        )
