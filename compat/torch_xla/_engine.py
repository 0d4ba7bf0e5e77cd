"""Decides when Tarry is imported, since that makes it the process's only accelerator.

Libraries import `torch_xla` just to look for devices. In a program that is meant for other
hardware, the import and the queries must therefore change nothing.
"""

import functools
import importlib
import os
import sys
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from torch_xla import _ranks, _variables


def _has_cuda() -> bool:
    # PyTorch's default check initialises the CUDA driver, which breaks children forked later.
    variable = "PYTORCH_NVML_BASED_CUDA_CHECK"
    if variable in os.environ:
        return torch.cuda.is_available()
    os.environ[variable] = "1"
    try:
        return torch.cuda.is_available()
    finally:
        del os.environ[variable]


def _cuda_comes_first() -> bool:
    return not os.environ.get("PJRT_DEVICE") and _has_cuda()


def has_device() -> bool:
    """Whether device queries should report an xla device, even if none was asked for."""
    if "tarry" in sys.modules:
        return True
    if "USE_TORCH_XLA" in os.environ and not _variables.is_on("USE_TORCH_XLA"):
        return False
    return not _cuda_comes_first()


def _follow_variables(module: ModuleType) -> None:
    _variables.warn_of_ignored()
    if _variables.is_on("XLA_USE_SPMD") and not module.spmd.is_spmd():
        module.spmd.use_spmd()


@functools.cache
def start() -> ModuleType:
    if "tarry" not in sys.modules and _cuda_comes_first():
        warnings.warn(
            "The xla device is taking CUDA's place as this process's accelerator. Set "
            "USE_TORCH_XLA=0 to keep Hugging Face on CUDA, or PJRT_DEVICE to choose xla.",
            stacklevel=2,
        )
    module = importlib.import_module("tarry")
    dist.register_rendezvous_handler("xla", _ranks.meet)
    _follow_variables(module)
    return module


class _StartsOnUse:
    def __getattr__(self, name: str) -> Any:
        return getattr(start(), name)


if TYPE_CHECKING:
    import tarry as tarry
else:
    tarry = _StartsOnUse()


def reread_environment() -> None:
    """Reads the environment again, because scripts often set variables after their imports."""
    tarry.config.read_environment()
    _follow_variables(start())


def resolve(device: torch.device | str | None) -> torch.device:
    """The device that an argument names, with its index."""
    start()
    named = torch.device("xla" if device is None else device)
    if named.type != "xla":
        raise ValueError(f"expected an xla device, not {str(named)!r}")
    return tarry.device(named.index)


def generator(device: torch.device | str | None) -> torch.Generator:
    """Returns the generator, which all of a process's devices share."""
    shared: torch.Generator = torch.get_device_module(resolve(device)).default_generators[0]
    return shared
