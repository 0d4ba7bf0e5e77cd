"""Devices, ranks and the cache. Each rank is a process.

While Tarry leaves the process to other hardware, the queries find no device and register nothing.
"""

import os
import warnings
from typing import Any

import torch

from torch_xla import _engine, _ranks, _variables
from torch_xla._engine import tarry


def use_spmd(auto: bool = False) -> None:
    """Makes `xla:0` stand for all of this process's devices."""
    if auto:
        warnings.warn("Tarry shards only what is marked, and what follows from that.", stacklevel=2)
    os.environ["XLA_USE_SPMD"] = "1"
    _engine.reread_environment()


def device(index: int | None = None) -> torch.device:
    _engine.reread_environment()
    return tarry.device(index)


def xla_device(n: int | None = None) -> torch.device:
    """The name that older releases of PyTorch/XLA had for `torch_xla.device`."""
    return device(n)


def devices() -> list[torch.device]:
    if not _engine.has_device():
        return []
    _engine.reread_environment()
    return tarry.devices()


def device_count() -> int:
    return len(devices())


def real_devices() -> list[str]:
    first = global_ordinal() * device_count()
    return [f"{device_type()}:{first + found.index}" for found in devices()]


def device_type() -> str:
    if not _engine.has_device():
        return (os.environ.get("PJRT_DEVICE") or "CPU").upper()
    _engine.reread_environment()
    return str(tarry.config.device).upper()


def set_device_type(pjrt_device: str) -> None:
    tarry.config.device = pjrt_device
    os.environ["PJRT_DEVICE"] = pjrt_device  # for the ranks


def world_size() -> int:
    return _ranks.size()


def global_ordinal() -> int:
    return _ranks.rank()


def local_ordinal() -> int:
    return _ranks.local_rank()


def local_process_count() -> int:
    return _ranks.local_size()


def host_index() -> int:
    return int(os.environ.get("GROUP_RANK", global_ordinal() // local_process_count()))


def global_device_count() -> int:
    return world_size() * device_count()


def local_device_count() -> int:
    return local_process_count() * device_count()


def addressable_runtime_device_count() -> int:
    """Under SPMD too, it counts the real devices."""
    return tarry.spmd.device_count() if devices() else 0


def global_runtime_device_count() -> int:
    return world_size() * addressable_runtime_device_count()


process_index = global_ordinal
process_count = world_size
addressable_device_count = device_count


def global_runtime_device_attributes() -> list[dict[str, Any]]:
    return [{"name": f"{device_type()}:{index}"} for index in range(global_runtime_device_count())]


def runtime_device_attributes(device: torch.device | str) -> dict[str, Any]:
    return {"name": real_devices()[_engine.resolve(device).index]}


def get_master_ip() -> str:
    return os.environ.get("MASTER_ADDR", "127.0.0.1")


def initialize_cache(path: str | os.PathLike[str], readonly: bool = False) -> None:
    if readonly:
        message = "Tarry ignores readonly=True. Processes can share a cache that they all write to."
        warnings.warn(message, stacklevel=2)
    tarry.config.cache_dir = path
    os.environ["TARRY_CACHE_DIR"] = os.fspath(path)  # for the ranks


def get_num_cached_compilation_graph() -> int:
    tarry.wait()
    return int(tarry.stats()["programs_compiled"])


def is_bf16_supported() -> bool:
    return _engine.has_device() and torch.get_device_module(device()).is_bf16_supported()


def is_spmd() -> bool:
    return _engine.has_device() and (_variables.is_on("XLA_USE_SPMD") or tarry.spmd.is_spmd())


def using_pjrt() -> bool:
    """Always True. Old scripts call it to tell PJRT from the earlier XRT runtime."""
    return True
