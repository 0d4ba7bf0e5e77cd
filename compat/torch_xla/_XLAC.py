"""The functions of PyTorch/XLA's extension module that libraries and scripts call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_xla import _sharding, _steps, backends
from torch_xla._engine import tarry
from torch_xla._sharding import get_xla_sharding_spec as _get_xla_sharding_spec  # noqa: F401
from torch_xla._sharding import get_xla_sharding_type as _get_xla_sharding_type  # noqa: F401
from torch_xla.core import xla_model as xm
from torch_xla.debug import metrics

_global_tensor_from_cpu_shards = _sharding.global_tensor_from_cpu_shards
_xla_set_mat_mul_precision = backends.set_mat_mul_precision
_xla_get_mat_mul_precision = backends.get_mat_mul_precision
_xla_wait_device_ops = xm.wait_device_ops
_xla_optimization_barrier_ = xm.optimization_barrier_
_xla_real_devices = xm.xla_real_devices
_get_executed_fallback_ops = metrics.executed_fallback_ops
_xla_metrics_report = metrics.metrics_report
_xla_counter_names = metrics.counter_names
_xla_counter_value = metrics.counter_value


def _xla_get_tensor_id(tensor: torch.Tensor) -> int:
    """Hugging Face uses this as the identity of the storage, to find tied weights."""
    return tensor.untyped_storage().data_ptr()


def _xla_get_default_device() -> str:
    return str(tarry.device())


def _get_xla_tensors_hlo(tensors: Sequence[Tensor]) -> str:
    """StableHLO is the only text that Tarry has for pending work."""
    return tarry.stablehlo(*tensors)


_get_xla_tensors_text = _get_xla_tensors_hlo


def _xla_sync_multi(
    tensors: Sequence[Tensor],
    devices: Sequence[str] = (),
    wait: bool = True,
    sync_xla_data: bool = True,
) -> None:
    """Launches all pending work, not only that of `tensors`, so that no op has to run twice."""
    _steps.cut()
    if wait:
        tarry.wait()


def _xla_warm_up_cache(tensors: Sequence[Tensor], devices: Sequence[str] = ()) -> None:
    """Tarry compiles a program only when it is launched, so this runs it too."""
    _xla_sync_multi(tensors)


def _xla_step_marker(
    device: str = "", devices: Sequence[str] = (), wait: bool = True, reset_scope: bool = True
) -> None:
    """A sync that leaves the synchronous step closures for `torch_xla.sync`."""
    tarry.sync(wait)
