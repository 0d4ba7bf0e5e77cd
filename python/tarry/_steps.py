"""Step boundaries, waits and statistics."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, overload

from tarry import _callbacks
from tarry._native import native

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def sync(wait: bool = False) -> None:
    """Ends the step: launches what this thread has recorded. Blocks only if `wait` is set.

    Like `wait()`, it raises the error of a finished program if no read has raised it yet.
    """
    native.sync(bool(wait))
    _callbacks.collect(wait)


def wait() -> None:
    """Waits for the work that has been launched. Launches nothing."""
    native.wait()
    _callbacks.collect(wait=True)


@contextlib.contextmanager
def _step(full_graph: bool) -> Iterator[None]:
    native.begin_step(bool(full_graph))
    try:
        yield
    finally:
        native.end_step(bool(full_graph))


@overload
def step(full_graph: Callable[Parameters, Result]) -> Callable[Parameters, Result]: ...
@overload
def step(full_graph: bool = False) -> "contextlib._GeneratorContextManager[None]": ...
def step(full_graph: Callable[..., Any] | bool = False) -> Any:
    """A context manager or decorator that cuts on entry and on exit, so no outside op joins.

    With `full_graph`, whatever would cut the step raises an error that names it instead.
    """
    return _step(False)(full_graph) if callable(full_graph) else _step(bool(full_graph))


def stats() -> dict[str, Any]:
    """Counters of what Tarry has done since `reset_stats()`. Reading them launches nothing."""
    return native.stats()


def reset_stats() -> None:
    """Sets the counters to zero, and `peak_bytes` to the bytes now in use."""
    native.reset_stats()
