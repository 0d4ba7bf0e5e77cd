"""Runs functions once a step's results exist, so that logging does not stall the loop."""

import collections
import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

from tarry._native import native

if TYPE_CHECKING:
    from tarry._C import Mark

# With more than this many pending, the loop blocks, to bound the memory that their arguments take.
_MOST_WAITING = 1024


class _Callbacks:
    """One thread's callbacks. A background thread runs them in order, and then exits."""

    def __init__(self) -> None:
        self.waiting: collections.deque[tuple[Mark, Callable[[], object]]] = collections.deque()
        self.errors: collections.deque[BaseException] = collections.deque()
        self.changed = threading.Condition()
        _all_queues.add(self)

    def add(self, mark: "Mark", callback: Callable[[], object]) -> None:
        with self.changed:
            self.waiting.append((mark, callback))
            if len(self.waiting) == 1:
                threading.Thread(target=self._work, name="tarry-after-step", daemon=True).start()
        self.join(leaving=_MOST_WAITING)

    def _work(self) -> None:
        while True:
            mark, callback = self.waiting[0]
            try:
                mark.wait()
                callback()
            except BaseException as error:
                self.errors.append(error)
            with self.changed:
                self.waiting.popleft()
                self.changed.notify_all()
                if not self.waiting:
                    return

    def join(self, leaving: int = 0) -> None:
        """Waits until at most `leaving` callbacks remain, or the next one's step is unlaunched."""
        with self.changed:
            while len(self.waiting) > leaving and self.waiting[0][0].is_launched():
                self.changed.wait()


_all_queues: weakref.WeakSet[_Callbacks] = weakref.WeakSet()
_thread = threading.local()


def _forget() -> None:
    _all_queues.clear()
    vars(_thread).clear()


os.register_at_fork(after_in_child=_forget)


def after_step(fn: Callable[..., object], *args: Any) -> None:
    """Calls `fn(*args)` on another thread, once what has been recorded so far has run.

    Tensors among `args` have the values that they had at this call. Callbacks run in order;
    `sync(wait=True)` and `wait()` wait for them, and a later sync raises what one has raised.
    """
    if not callable(fn):
        raise TypeError(f"after_step takes a function, not {fn!r}")
    kept = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), args)
    if not hasattr(_thread, "callbacks"):
        _thread.callbacks = _Callbacks()
    _thread.callbacks.add(native.Mark(), lambda: fn(*kept))


def collect(wait: bool) -> None:
    """Raises the first error of this thread's callbacks that has not been raised yet."""
    if (callbacks := getattr(_thread, "callbacks", None)) is None:
        return
    if wait:
        callbacks.join()
    if callbacks.errors:
        raise callbacks.errors.popleft()


def finish() -> list[BaseException]:
    """For exit: runs every thread's callbacks, and returns the errors that were never raised."""
    errors: list[BaseException] = []
    for callbacks in list(_all_queues):
        with callbacks.changed:
            marks = [mark for mark, _ in callbacks.waiting]
        for mark in marks:
            mark.launch("the program's exit")
        callbacks.join()
        errors += callbacks.errors
        callbacks.errors.clear()
    return errors
