"""Finds the devices of the selected hardware, and starts it when the first tensor needs it."""

import os
import threading
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, PrefixStore, Store

from tarry import _plugins
from tarry._config import config
from tarry._native import native
from tarry._probe import Found, probe

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_ABSENT = RuntimeError("this build has no back end of its own; set TARRY_DEVICE to a plugin")
# For each name: the plugin that was probed, and the devices that it found or its error.
_verdicts: dict[str, tuple[object, Found | Exception]] = {
    _plugins.OWN: (None, Found(1, "Tarry CPU") if native.has_cpu else _ABSENT)
}
_partitioned = False


def _remember(name: str, attempt: Callable[[], Found]) -> None:
    verdict: Found | Exception
    try:
        verdict = attempt()
    except Exception as error:
        verdict = error
    _verdicts[name] = _plugins.registered.get(name), verdict


def _probe(name: str) -> Found:
    plugin = _plugins.find_plugin(name)
    assert plugin is not None
    return probe(plugin, int(config.probe_seconds))


def _verdict(name: str) -> Found | Exception:
    with _lock:
        if name not in _verdicts or _verdicts[name][0] is not _plugins.registered.get(name):
            _remember(name, lambda: _probe(name))
        return _verdicts[name][1]


def _found(name: str) -> Found:
    verdict = _verdict(name)
    if isinstance(verdict, Found):
        return verdict
    cause = str(verdict) if type(verdict) is RuntimeError else repr(verdict)
    cause = cause.removeprefix("tarry: ")
    raise RuntimeError(f"tarry: the device {name!r} is not available: {cause}") from verdict


def _store() -> Store:
    """Where the clients of a job's ranks find each other."""
    if dist.is_initialized():
        return PrefixStore("pjrt", dist.distributed_c10d._get_default_store())
    if dist.is_torchelastic_launched():
        raise RuntimeError("it needs a coordinator, so the process group has to be started first")
    return HashStore()


def _connect(name: str) -> Found:
    plugin = _plugins.registered[name]
    store = _store() if plugin.requires_xla_coordinator() else None
    kind = native.use_plugin(plugin, store, int(config.probe_seconds))
    return Found(native.device_count(), kind)


def start() -> Found:
    """Fixes the choice of hardware and starts it, or raises the reason why it cannot be used."""
    with _lock:
        name = _plugins.selected_name()
        _found(name)
        if not native.has_started():
            native.use_cpu() if name == _plugins.OWN else _remember(name, lambda: _connect(name))
            if _partitioned and native.has_started():
                native.partition()
        return _found(name)


def partition() -> None:
    """From now on `xla:0` stands for all of the process's devices, and the others are hidden.

    Its programs run on them all. Each has the whole of a tensor, unless that is marked.
    """
    global _partitioned
    with _lock:
        _partitioned = True
        if native.has_started():
            native.partition()


def is_partitioned() -> bool:
    return _partitioned


def _visible_count() -> int:
    return min(hardware().devices, 1) if _partitioned else hardware().devices


def configure_rank(local_rank: int, local_ranks: int, ranks: int) -> None:
    """Tells the plugin which chip is this process's, unless it has a client already."""
    if native.has_started() or (plugin := _plugins.find_plugin()) is None:
        return
    if ranks == 1:
        plugin.configure_single_process()
    else:
        plugin.configure_multiprocess(local_rank, local_ranks)
    _verdicts.pop(_plugins.selected_name(), None)  # it was probed with other options


def hardware() -> Found:
    found = _found(_plugins.selected_name())
    return found if found.devices else start()


def is_available() -> bool:
    """Whether the selected hardware can be used. It leaves no thread or process behind.

    A plugin is tried once, in a child process, for at most `config.probe_seconds`.
    """
    return isinstance(_verdict(_plugins.selected_name()), Found)


def devices() -> list[torch.device]:
    """All local devices; none if the hardware is not available."""
    count = _visible_count() if is_available() else 0
    return [torch.device(native.device_name, index) for index in range(count)]


def device(index: int | None = None) -> torch.device:
    """The device with this index, or the first."""
    count = _visible_count()
    if not 0 <= (index or 0) < count:
        raise IndexError(f"there is no device xla:{index}; there are {count}, counted from 0")
    return torch.device(native.device_name, index or 0)
