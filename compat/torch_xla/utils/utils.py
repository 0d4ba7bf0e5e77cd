"""`xu`: helpers that the example scripts and the tests use."""

import contextlib
import copy
import functools
import os
import shutil
import socket
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from torch_xla import _nests, _variables
from torch_xla._nests import DataWrapper as DataWrapper

# Made-up data


class _Samples:
    """It is its own iterator, but each loop over it starts from the beginning."""

    def __init__(self, count: int) -> None:
        self._sample_count, self._count = count, 0

    def __len__(self) -> int:
        return self._sample_count

    def __iter__(self) -> Self:
        fresh = copy.copy(self)
        fresh._count = 0
        return fresh

    def __next__(self) -> Any:
        if self._count >= self._sample_count:
            raise StopIteration
        self._count += 1
        return self._sample()

    def next(self) -> Any:
        return next(self)

    def _sample(self) -> Any:
        raise NotImplementedError


class SampleGenerator(_Samples):
    """A loader that repeats one batch."""

    def __init__(self, data: Any, sample_count: int) -> None:
        super().__init__(sample_count)
        self._data = data

    def _sample(self) -> Any:
        return self._data


class FnDataGenerator(_Samples):
    """A loader of pairs: `gen_tensor(batch_size, *dims)`, and `func` of that."""

    def __init__(
        self,
        func: Callable[[Any], Any],
        batch_size: int,
        gen_tensor: Callable[..., Any],
        dims: Sequence[int] | None = None,
        count: int = 1,
    ) -> None:
        super().__init__(count)
        self._func, self._gen_tensor, self._sizes = func, gen_tensor, (batch_size, *(dims or [1]))

    def _sample(self) -> Any:
        data = self._gen_tensor(*self._sizes)
        return data, self._func(data)


# Nested data


def for_each_instance_rewrite(
    value: Any, select_fn: Callable[[Any], bool], fn: Callable[[Any], Any]
) -> Any:
    """Replaces each selected item by `fn` of it. Only the containers that change are copied."""
    return _nests.replace_selected(select_fn, fn, value, in_keys=True)


def for_each_instance(
    value: Any, select_fn: Callable[[Any], bool], fn: Callable[[Any], object]
) -> None:
    def visit(item: Any) -> Any:
        fn(item)
        return item

    for_each_instance_rewrite(value, select_fn, visit)


def as_list(t: Any) -> Sequence[Any]:
    return t if isinstance(t, list | tuple) else [t]


def list_copy_append(ilist: Iterable[Any], item: Any) -> list[Any]:
    return [*ilist, item]


def flatten_nested_tuple(inputs: Any) -> tuple[Any, ...]:
    if not isinstance(inputs, list | tuple):
        return (inputs,)
    return tuple(leaf for part in inputs for leaf in flatten_nested_tuple(part))


def shape(inputs: Any) -> list[int]:
    """The sizes of nested lists, as those of an array."""
    if not isinstance(inputs, list | tuple):
        return []
    inner = {tuple(shape(part)) for part in inputs}
    if len(inner) > 1:
        raise ValueError(f"the lists are ragged: their items have the shapes {sorted(inner)}")
    return [len(inputs), *next(iter(inner), ())]


# The environment


def getenv_as(name: str, type: Callable[[str], Any], defval: Any = None) -> Any:
    if name not in os.environ:
        return defval
    return _variables.is_on(name) if type is bool else type(os.environ[name])


def check_env_flag(name: str, default: str = "") -> bool:
    text = os.environ.get(name, default)
    return int(text) > 0 if text.isdecimal() else text == "true"


def get_free_tcp_ports(n: int = 1) -> list[int]:
    with contextlib.ExitStack() as stack:  # all are open at once, so no port comes twice
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(n)]
        return [probe.getsockname()[1] for probe in probes]


def parallel_work(num_workers: int, fn: Callable[..., Any], *args: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(num_workers) as pool:
        return list(pool.map(fn, *args))


# Lifetimes


class Cleaner:
    """Calls `func` when it is collected, or at exit."""

    def __init__(self, func: Callable[[], object]) -> None:
        self.func = func
        weakref.finalize(self, func)


class TmpFolder:
    def __init__(self) -> None:
        self.name = name = tempfile.mkdtemp()
        self.cleaner = Cleaner(lambda: shutil.rmtree(name, ignore_errors=True))


class LazyProperty:
    def __init__(self, gen_fn: Callable[[], Any]) -> None:
        self._gen_fn = gen_fn

    @functools.cached_property
    def value(self) -> Any:
        return self._gen_fn()


# Printing and timing


def eprint(*args: object, **kwargs: Any) -> None:
    print(*args, file=sys.stderr, **kwargs)


def null_print(*args: object, **kwargs: Any) -> None:
    """Prints nothing."""


def get_print_fn(debug: bool | None = None) -> Callable[..., None]:
    is_on = _variables.is_on("DEBUG") if debug is None else debug
    return eprint if is_on else null_print


class TimedScope:
    """Prints how long its block took, unless `set_error` was called."""

    def __init__(self, msg: str = "", printfn: Callable[[str], object] | None = eprint) -> None:
        self._msg, self._printfn = msg, printfn or get_print_fn()
        self._error: object = None

    def __enter__(self) -> Self:
        self._start = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        if self._error is None:
            self._printfn(f"{self._msg}{(time.perf_counter() - self._start) * 1e3:.3f}ms")

    def set_error(self, error: object) -> None:
        self._error = error


def timed(
    fn: Callable[[], Any], msg: str = "", printfn: Callable[[str], object] | None = eprint
) -> Any:
    with TimedScope(msg, printfn):
        return fn()
