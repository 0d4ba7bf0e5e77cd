"""Runs functions once a step's results exist, so that logging does not stall the loop."""

import math
import os
import threading
from collections import deque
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
        self.step = 0  # counts the thread's syncs; each callback and error has that of its own step
        self.waiting: deque[tuple[Mark, Callable[[], object], int]] = deque()
        self.errors: deque[tuple[BaseException, int]] = deque()
        self.changed = threading.Condition()

    def add(self, mark: "Mark", callback: Callable[[], object]) -> None:
        with self.changed:
            if not self.waiting:
                threading.Thread(target=self._work, name="tarry-after-step", daemon=True).start()
            self.waiting.append((mark, callback, self.step))
            _unfinished[self] = None
        self.join(leaving=_MOST_WAITING)

    def _work(self) -> None:
        while True:
            with self.changed:
                mark, callback, step = self.waiting[0]
            try:
                mark.wait()
                callback()
            except BaseException as error:
                self.errors.append((error, step))
            # Its tensors are freed before the exit may go on, or PyTorch would abort.
            del callback
            with self.changed:
                self.waiting.popleft()
                self.changed.notify_all()
                if not self.waiting:
                    self._unlist_if_done()
                    return

    def _unlist_if_done(self) -> None:
        if not self.waiting and not self.errors:
            _unfinished.pop(self, None)

    def join(self, leaving: int = 0) -> None:
        """Waits until at most `leaving` callbacks remain, or the next one's step is unlaunched."""
        with self.changed:
            while len(self.waiting) > leaving and self.waiting[0][0].is_launched():
                self.changed.wait()

    def has_error(self, before_step: float) -> bool:
        with self.changed:
            return bool(self.errors) and self.errors[0][1] < before_step

    def take_error(self, before_step: float = math.inf) -> BaseException | None:
        with self.changed:
            if not self.has_error(before_step):
                return None
            error, _ = self.errors.popleft()
            self._unlist_if_done()
            return error


# The queues that have callbacks or errors, oldest first. This keeps them after their threads end.
_unfinished: dict[_Callbacks, None] = {}
_thread = threading.local()


def _forget() -> None:
    _unfinished.clear()
    vars(_thread).clear()


os.register_at_fork(after_in_child=_forget)


def after_step(fn: Callable[..., object], *args: Any) -> None:
    """Calls `fn(*args)` on another thread, once what has been recorded so far has run.

    Tensors among `args` have the values that they had at this call. Callbacks run in order;
    `sync(wait=True)` and `wait()` wait for them, and raise what one has raised. So does the sync of
    any later step. An error that its thread never syncs for is printed at exit.
    """
    if not callable(fn):
        raise TypeError(f"after_step takes a function, not {fn!r}")
    kept = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), args)
    if not hasattr(_thread, "callbacks"):
        _thread.callbacks = _Callbacks()
    _thread.callbacks.add(native.Mark(), lambda: fn(*kept))


def has_due_error() -> bool:
    """Whether this thread's next sync is certain to raise the error of a callback."""
    callbacks: _Callbacks | None = getattr(_thread, "callbacks", None)
    return callbacks is not None and callbacks.has_error(callbacks.step)


def collect(wait: bool) -> None:
    """Raises the first error of this thread's callbacks that has not been raised yet.

    Without `wait`, it leaves those of the step that is ending, which would come only by chance.
    """
    if (callbacks := getattr(_thread, "callbacks", None)) is None:
        return
    if wait:
        callbacks.join()
    error = callbacks.take_error(math.inf if wait else callbacks.step)
    callbacks.step += 1
    if error is not None:
        raise error


def finish() -> list[BaseException]:
    """For exit: runs every thread's callbacks, and returns the errors that were never raised."""
    errors: list[BaseException] = []
    seen: set[_Callbacks] = set()
    # A callback may add callbacks, which go to a new queue.
    while unseen := [callbacks for callbacks in _unfinished.copy() if callbacks not in seen]:
        seen.update(unseen)
        for callbacks in unseen:
            with callbacks.changed:
                marks = [mark for mark, _, _ in callbacks.waiting]
            for mark in marks:
                mark.launch("the program's exit")
            callbacks.join()
            errors += iter(callbacks.take_error, None)
    return errors
