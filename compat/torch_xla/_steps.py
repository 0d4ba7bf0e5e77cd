"""Step boundaries, and the closures and observers that run after them."""

import contextlib
import functools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from torch_xla import _engine, _variables
from torch_xla._engine import tarry

# Called after each step of any thread. The metrics and the profiler's server add themselves.
observers: list[Callable[[], None]] = []


class _Thread(threading.local):
    def __init__(self) -> None:
        self.closures: deque[Callable[[], object]] = deque()


_thread = _Thread()


def add_step_closure(
    closure: Callable[..., object], args: Sequence[Any] = (), run_async: bool = False
) -> None:
    """Calls `closure(*args)` after this thread's next sync; with `run_async`, on another thread."""
    if not run_async:
        _thread.closures.append(functools.partial(closure, *args))
    elif not tarry._callbacks.has_due_error():  # as in PyTorch/XLA, the sync raises instead
        tarry.after_step(closure, *args)


def after_sync() -> None:
    _variables.warn_of_ignored(_variables.PRECISION)
    for observer in list(observers):
        observer()
    due, _thread.closures = _thread.closures, deque()
    try:
        while due:
            due.popleft()()
    finally:  # if one raises, the rest run after the next step
        _thread.closures.extendleft(reversed(due))


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    """Ends the step. Tarry has no name scopes to reset."""
    if _engine.has_device():
        tarry.sync(wait)
    after_sync()


def cut() -> None:
    """Launches pending work, unless this is inside a `full_graph` step."""
    if _engine.has_device():
        with tarry.step():
            pass


@contextlib.contextmanager
def mode(name: str) -> Iterator[None]:
    previous = tarry.config.mode
    tarry.config.mode = name
    try:
        yield
    finally:
        tarry.config.mode = previous


class _GraphLimit:
    """Counts the runs that compile. Compiling is asynchronous, so it waits for each run."""

    def __init__(self, most: int) -> None:
        self.most, self.seen = most, 0

    @staticmethod
    def _compiled() -> int:
        tarry.wait()
        return int(tarry.stats()["programs_compiled"])

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        before = self._compiled()
        yield
        if self._compiled() > before:
            self.seen += 1
            if self.seen > self.most:
                raise RuntimeError(
                    f"the step has compiled {self.seen} different graphs, and "
                    f"max_different_graphs is {self.most}; tarry.explain() tells how they differ"
                )


def _raise_closure_error(kind: object, error: BaseException | None, traceback: object) -> None:
    """`tarry.step` does not raise the errors of asynchronous closures, as `tarry.sync` does."""
    if error is None:
        tarry._callbacks.collect(wait=False)


class _Step(contextlib.ContextDecorator):
    def __init__(self, full_graph: bool, name: str | None, limit: _GraphLimit | None) -> None:
        self.full_graph, self.name, self.limit = full_graph, name, limit
        self.entered: list[contextlib.ExitStack] = []

    def _recreate_cm(self) -> "_Step":
        return _Step(self.full_graph, self.name, self.limit)

    def __enter__(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.push(_raise_closure_error)
            stack.callback(after_sync)
            if tarry.config.mode == "eager":
                stack.enter_context(mode("lazy"))
            if self.name is not None:
                stack.enter_context(torch.profiler.record_function(self.name))
            if self.limit is not None:
                cut()  # earlier work must not be counted
                stack.enter_context(self.limit.watch())
            stack.enter_context(tarry.step(self.full_graph))
            self.entered.append(stack.pop_all())

    def __exit__(self, *error: Any) -> None:
        self.entered.pop().__exit__(*error)


def compile(
    f: Callable[..., Any] | None = None,
    full_graph: bool = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
    custom_compile_options: Mapping[str, Any] | None = None,
) -> Any:
    """Wraps, decorates or encloses one step, which is traced even in eager mode."""
    if custom_compile_options:
        warnings.warn("Tarry ignores custom_compile_options. Use tarry.config.", stacklevel=2)
    limit = None if max_different_graphs is None else _GraphLimit(max_different_graphs)
    context = _Step(full_graph, name, limit)
    return context if f is None else context(f)


def step() -> Any:
    return compile()
