"""`torch.xla`: what PyTorch expects of a device's module, named as in `torch.cuda`."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

import torch
from torch.accelerator import current_device_index as current_device
from torch.accelerator import (
    current_stream,
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)
from torch.accelerator import get_memory_info as mem_get_info
from torch.accelerator import set_device_index as set_device

from tarry._config import config
from tarry._devices import devices, hardware, is_available, start
from tarry._native import native

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_device",
    "current_stream",
    "default_generators",
    "default_stream",
    "device",
    "device_count",
    "device_of",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_per_process_memory_fraction",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

Device = torch.device | str | int | None

Event = torch.Event
Stream = torch.Stream
default_stream = current_stream  # a device has only one
reset_max_memory_allocated = reset_peak_memory_stats
default_generators = (native.default_generator(),)
_initialized = True  # activation checkpointing saves the generator's state only if this is set


@dataclasses.dataclass(frozen=True)
class _DeviceProperties:
    name: str
    total_memory: int
    multi_processor_count: int


def init() -> None:
    start()


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return len(devices())


def get_device_name(device: Device = None) -> str:
    return hardware().kind


def get_device_properties(device: Device = None) -> _DeviceProperties:
    """The processors are the host's threads."""
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    if not 0 <= (index or 0) < hardware().devices:
        raise ValueError(f"there is no device xla:{index}; there are {hardware().devices}")
    return _DeviceProperties(
        get_device_name(), mem_get_info(index or 0)[1], torch.get_num_threads()
    )


def _host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Sets `config.memory_limit` to this share of the host's memory."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"the fraction must be between 0 and 1, not {fraction}")
    config.memory_limit = max(int(fraction * _host_memory()), 1)  # 0 would mean no limit


def get_per_process_memory_fraction(device: Device = None) -> float:
    return int(config.memory_limit) / _host_memory() or 1.0


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    rows = {
        "allocated": (memory_allocated(device), max_memory_allocated(device)),
        "reserved": (memory_reserved(device), max_memory_reserved(device)),
    }
    return "".join(f"{name}: {now:,} bytes, peak {peak:,}\n" for name, (now, peak) in rows.items())


@contextlib.contextmanager
def device(device: Device) -> Iterator[None]:
    """Makes it the current device, on which tensors for plain `"xla"` are made."""
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    with torch.accelerator.device_index(index):
        yield


def device_of(tensor: torch.Tensor) -> contextlib.AbstractContextManager[None]:
    return device(tensor.device if tensor.device.type == native.device_name else None)


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[object]:
    return stream or contextlib.nullcontext()


StreamContext = stream


def is_current_stream_capturing() -> bool:
    return current_stream().is_capturing()


def manual_seed(seed: int) -> None:
    default_generators[0].manual_seed(int(seed))


manual_seed_all = manual_seed


def seed() -> None:
    default_generators[0].seed()


seed_all = seed


def initial_seed() -> int:
    return default_generators[0].initial_seed()


def get_rng_state(device: Device = None) -> torch.Tensor:
    return default_generators[0].get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    default_generators[0].set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for generator, state in zip(default_generators, new_states, strict=True):
        generator.set_state(state)


def _is_in_bad_fork() -> bool:
    return False


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True
