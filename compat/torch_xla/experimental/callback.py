"""Tells the host when a tensor has been computed."""

import threading
from collections.abc import Callable

from torch import Tensor

from torch_xla import _steps
from torch_xla._engine import tarry


def on_ready_callback(tensor: Tensor, callback: Callable[[Tensor], object]) -> None:
    """Launches pending work, and calls `callback(tensor)` on another thread once that has run."""
    if not isinstance(tensor, Tensor) or tensor.device.type != "xla":
        raise TypeError("expected a tensor on the xla device")
    _steps.cut()  # the caller may wait for the callback without ever syncing
    tarry.after_step(lambda: callback(tensor))


def on_ready_event(tensor: Tensor) -> threading.Event:
    event = threading.Event()
    on_ready_callback(tensor, lambda _: event.set())
    return event
