"""`xm`: the module that older scripts and the libraries use for nearly everything."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from torch_xla import _accelerate, _engine, _nests, _sharding, _steps, runtime
from torch_xla._engine import tarry
from torch_xla._left_out import BYTECODE, refused
from torch_xla._ranks import Groups
from torch_xla._steps import add_step_closure as add_step_closure
from torch_xla.core._buckets import all_gather_bucketized as all_gather_bucketized
from torch_xla.core._buckets import (
    all_reduce_bucketized_gradients as all_reduce_bucketized_gradients,
)
from torch_xla.core._buckets import reduce_scatter_bucketized as reduce_scatter_bucketized
from torch_xla.core._collectives import all_gather as all_gather
from torch_xla.core._collectives import all_reduce as all_reduce
from torch_xla.core._collectives import all_to_all as all_to_all
from torch_xla.core._collectives import broadcast_master_param as broadcast_master_param
from torch_xla.core._collectives import collective_broadcast as collective_broadcast
from torch_xla.core._collectives import collective_permute as collective_permute
from torch_xla.core._collectives import mesh_reduce as mesh_reduce
from torch_xla.core._collectives import reduce_gradients as reduce_gradients
from torch_xla.core._collectives import reduce_scatter as reduce_scatter
from torch_xla.core._collectives import rendezvous as rendezvous
from torch_xla.core._random import fork_rng as fork_rng
from torch_xla.core._random import get_rng_state as get_rng_state
from torch_xla.core._random import set_rng_state as set_rng_state
from torch_xla.utils import utils

REDUCE_SUM, REDUCE_MUL, REDUCE_MIN, REDUCE_MAX = "sum", "mul", "min", "max"
REDUCE_AND, REDUCE_OR = "and", "or"

send = refused("send", "Use torch.distributed.send.")
recv = refused("recv", "Use torch.distributed.recv.")
get_stablehlo_bytecode = refused("get_stablehlo_bytecode", BYTECODE)

Device = torch.device | str

# These call `xla_device` only to see whether it raises.
_PROBERS = {"huggingface_hub", "peft"}
_LIGHTNING = {"lightning", "lightning_fabric", "pytorch_lightning"}
# These libraries get no deprecation warnings, because users cannot change their calls.
_LIBRARIES = {*_PROBERS, *_LIGHTNING, "accelerate", "transformers"}
_warned: set[str] = set()


def _calling_package() -> str:
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0]


def _warn_once(name: str, replacement: str, package: str) -> None:
    if name not in _warned and package not in _LIBRARIES:
        _warned.add(name)
        message = f"xm.{name}() is deprecated. Use {replacement} instead."
        warnings.warn(message, DeprecationWarning, stacklevel=3)


# Devices and ranks


def xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    _warn_once("xla_device", "torch_xla.device()", package := _calling_package())
    if package in _PROBERS and not _engine.has_device():
        raise RuntimeError("Tarry stands aside for other hardware")
    if devkind is not None and devkind.upper() != runtime.device_type():
        raise RuntimeError(f"there is no {devkind} device; this one is {runtime.device_type()}")
    return runtime.device(n)


def get_xla_supported_devices(
    devkind: str | int | None = None, max_devices: int | None = None
) -> list[str]:
    """Old scripts give a kind of device first, and new ones `max_devices`."""
    if isinstance(devkind, int):
        devkind, max_devices = None, devkind
    if devkind is not None and devkind.upper() != runtime.device_type():
        return []
    return [str(device) for device in runtime.devices()[:max_devices]]


def xla_real_devices(devices: Sequence[Device] | None = None) -> list[str]:
    names = runtime.real_devices()
    return [names[_engine.resolve(device).index] for device in devices] if devices else names


def xla_device_hw(device: Device) -> str:
    _engine.resolve(device)
    return runtime.device_type()


def xla_device_kind(device: Device | None = None) -> str:
    return xla_device_hw(device or "xla").lower()


def is_xla_tensor(tensor: Tensor) -> bool:
    return tensor.device.type == "xla"


def set_replication(device: Device, devices: Sequence[Device]) -> None:
    """The launcher has fixed the ranks, so the devices are only checked."""
    for each in (device, *devices):
        _engine.resolve(each)
    # accelerate reads this next. Without it, no process counts as the local main process.
    os.environ.setdefault("LOCAL_RANK", str(runtime.local_ordinal()))
    _accelerate.keep_mixed_precision()


def get_memory_info(device: Device | None = None) -> dict[str, int]:
    free, total = torch.accelerator.get_memory_info(_engine.resolve(device))
    stats = tarry.stats()
    return {
        "bytes_used": stats["bytes_in_use"],
        "bytes_limit": total,
        "peak_bytes_used": stats["peak_bytes"],
        "kb_free": free // 1024,
        "kb_total": total // 1024,
    }


def xrt_world_size(defval: int = 1) -> int:
    return runtime.world_size()


def get_ordinal(defval: int = 0) -> int:
    return runtime.global_ordinal()


def get_local_ordinal(defval: int = 0) -> int:
    return runtime.local_ordinal()


def is_master_ordinal(local: bool = True) -> bool:
    return (runtime.local_ordinal() if local else runtime.global_ordinal()) == 0


def master_print(
    *args: object, fd: IO[str] | None = None, local: bool = False, flush: bool = False
) -> None:
    if is_master_ordinal(local):
        print(*args, file=fd, flush=flush)


def do_on_ordinals(
    target: Callable[..., Any], data: Sequence[Any] = (), ordinals: Sequence[int] = (0,)
) -> Any:
    on_cpu = _maybe_convert_to_cpu(data, convert=runtime.global_ordinal() in ordinals)
    result = target(*on_cpu) if runtime.global_ordinal() in ordinals else None
    rendezvous("do_on_ordinals")
    return result


# Steps


def mark_step(wait: bool = False, reset_scope: bool = True) -> None:
    _warn_once("mark_step", "torch_xla.sync()", _calling_package())
    _steps.sync(wait, reset_scope)


def wait_device_ops(devices: Sequence[Device] = ()) -> None:
    tarry.wait()


def unlazy(tensors: Sequence[Tensor]) -> None:
    """Runs all pending work, not only that of `tensors`, so that no op has to run twice."""
    tarry.sync(wait=True)


def optimization_barrier_(tensors: Sequence[Tensor]) -> None:
    _steps.cut()


def get_stablehlo(tensors: Sequence[Tensor] | None = None) -> str:
    return tarry.stablehlo(*(tensors or ()))


def _fetch_gradients(optimizer: Optimizer) -> list[Tensor]:
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    return [p.grad.data for p in parameters if p.grad is not None]


def optimizer_step(
    optimizer: Optimizer,
    barrier: bool = False,
    optimizer_args: Mapping[str, Any] | None = None,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    reduce_gradients(optimizer, groups)
    result = optimizer.step(**(optimizer_args or {}))
    if barrier:
        _steps.sync()
    return result


# Transfers


def _maybe_convert_to_cpu(data: Any, convert: bool = True) -> Any:
    _steps.cut()  # on every rank, since the step may hold collectives
    return _nests.to_cpu(data) if convert else data


def send_cpu_data_to_device(datas: Any, device: Device, input_sharding: object = None) -> Any:
    moved = _nests.to_device([datas] if isinstance(datas, Tensor) else datas, device)
    return _sharding.shard_inputs(moved, input_sharding)


def save(
    data: Any, file_or_path: Any, master_only: bool = True, global_master: bool = False
) -> None:
    """Writes a file that loads without Tarry."""
    writes = not master_only or is_master_ordinal(local=not global_master)
    on_cpu = _maybe_convert_to_cpu(data, convert=writes)
    if writes:
        torch.save(on_cpu, file_or_path)


class ToXlaTensorArena:
    """Converts all the selected items of nested data in one call of `convert_fn`."""

    def __init__(
        self, convert_fn: Callable[[list[Any]], Sequence[Any]], select_fn: Callable[[Any], bool]
    ) -> None:
        self._convert_fn, self._select_fn = convert_fn, select_fn

    def transform(self, inputs: Any) -> Any:
        items: list[Any] = []
        utils.for_each_instance(inputs, self._select_fn, items.append)
        results = self._convert_fn(items) if items else []
        if len(results) != len(items):
            raise ValueError(f"convert_fn gave {len(results)} results for {len(items)} items")
        converted = iter(results)
        return utils.for_each_instance_rewrite(inputs, self._select_fn, lambda _: next(converted))


def check_view_sharing(obj: Any) -> None:
    """Raises if two tensors in nested data share a storage."""
    owners: dict[tuple[torch.device, int], Tensor] = {}

    def check(tensor: Tensor) -> None:
        if tensor.layout != torch.strided or tensor.numel() == 0 or tensor.is_meta:
            return
        owner = owners.setdefault((tensor.device, tensor.untyped_storage().data_ptr()), tensor)
        if owner is not tensor:
            raise RuntimeError(
                f"a tensor of shape {list(tensor.shape)} is sharing a view with one of shape "
                f"{list(owner.shape)}"
            )

    utils.for_each_instance(obj, lambda item: type(item) is Tensor, check)


class RateTracker:
    """Samples per second: since the start, and smoothed over the calls of `rate`."""

    def __init__(self, smooth_factor: float | None = None) -> None:
        self._smoothing = 0.4 if smooth_factor is None else smooth_factor
        self._start = self._last = time.perf_counter()
        self._count = self._count_at_last = 0.0
        self._rate: float | None = None

    def add(self, count: float) -> None:
        self._count += count

    def rate(self) -> float:
        now = time.perf_counter()
        latest = (self._count - self._count_at_last) / (now - self._last)
        self._last, self._count_at_last = now, self._count
        previous = latest if self._rate is None else self._rate
        self._rate = self._smoothing * previous + (1 - self._smoothing) * latest
        return self._rate

    def global_rate(self) -> float:
        return self._count / (time.perf_counter() - self._start)
