"""Feeds the device from a background thread, and ends a step at each batch."""

import atexit
import contextlib
import copy
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sized
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Generic, TypeVar

import torch

from tarry import _devices
from tarry._native import native
from tarry._spmd.marks import BatchSharding, shard_batch
from tarry._steps import sync

Batch = TypeVar("Batch")

# After a `break` and at exit, a thread that is stuck in the dataset is abandoned after this long.
_GRACE_SECONDS = 1


def _upload(data: Any, device: torch.device) -> Any:
    """Copies nested containers, moving their tensors to the device."""
    if isinstance(data, torch.Tensor):
        return data.to(device)
    if isinstance(data, torch.nn.utils.rnn.PackedSequence):  # its batch sizes stay on the CPU
        return data.to(device)  # type: ignore[arg-type]
    if isinstance(data, MutableMapping):
        moved = copy.copy(data)  # a BatchEncoding, for one, holds more than its items
        for key, value in data.items():
            moved[key] = _upload(value, device)
        return moved
    if isinstance(data, Mapping):
        return {key: _upload(value, device) for key, value in data.items()}
    if isinstance(data, tuple | list):
        items = [_upload(item, device) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    if is_dataclass(data) and not isinstance(data, type):
        instance = copy.copy(data)
        for field in fields(data):
            object.__setattr__(instance, field.name, _upload(getattr(data, field.name), device))
        return instance
    return data


@dataclass
class _End:
    error: BaseException | None = None


def _feed(
    source: Iterator[Any], device: torch.device, ready: queue.Queue[Any], stop: threading.Event
) -> None:
    end = _End()
    try:
        for batch in source:
            if not stop.is_set():
                ready.put(_upload(batch, device))
            if stop.is_set():
                return
    except BaseException as error:
        end.error = error
    if not stop.is_set():
        ready.put(end)


@contextlib.contextmanager
def _reader(
    source: Iterator[Any], device: torch.device, prefetch: int
) -> Iterator[Callable[[], Any]]:
    """Gives a function that returns the next batch, or an `_End`."""
    if prefetch == 0:
        yield lambda: next((_upload(batch, device) for batch in source), _End())
        return
    ready: queue.Queue[Any] = queue.Queue(prefetch)
    stop = threading.Event()
    arguments = source, device, ready, stop
    feeder = threading.Thread(target=_feed, args=arguments, name="tarry-loader", daemon=True)

    def close() -> None:
        stop.set()
        while not ready.empty():
            ready.get()
        feeder.join(_GRACE_SECONDS)

    feeder.start()
    # PyTorch aborts if a thread returns from one of its calls while the interpreter ends.
    atexit.register(close)
    try:
        yield ready.get
    finally:
        atexit.unregister(close)
        close()


class DeviceLoader(Generic[Batch]):
    """Wraps any iterable of batches, and uploads up to `prefetch` of them ahead of the loop.

    It calls `sync()` before every `batches_per_step`-th batch, and when the loop ends.
    With `prefetch=0`, the loop's own thread reads each batch, when it asks for it.
    `sharding` is a `spmd.ShardingSpec`, or a dict of them for batches that are dicts.
    """

    def __init__(
        self,
        loader: Iterable[Batch],
        device: torch.device | str | None = None,
        *,
        prefetch: int = 2,
        batches_per_step: int = 1,
        sharding: BatchSharding = None,
    ) -> None:
        limits = ("prefetch", prefetch, 0), ("batches_per_step", batches_per_step, 1)
        for name, value, least in limits:
            if not isinstance(value, int) or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
        self.loader = loader
        self.device = _devices.device() if device is None else torch.device(device)
        self.prefetch, self.batches_per_step = prefetch, batches_per_step
        self.sharding = sharding

    def __len__(self) -> int:
        if not isinstance(self.loader, Sized):
            raise TypeError(f"the loader, of type {type(self.loader).__name__!r}, has no len()")
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        # A DataLoader forks its workers in `iter`, which is safest from the user's own thread.
        with _reader(iter(self.loader), self.device, self.prefetch) as take:
            count = 0
            try:
                while True:
                    if count % self.batches_per_step == 0:
                        sync()
                    batch = take()
                    if isinstance(batch, _End):
                        break
                    shard_batch(batch, self.sharding)
                    yield batch
                    count += 1
            except GeneratorExit:
                # An error raised from here would be lost, so it is left for the next sync.
                native.Mark().launch("the end of a loader")
                raise
        if count % self.batches_per_step != 0:
            sync()
        if batch.error is not None:
            raise batch.error
