"""The plugins that come with Tarry. Each works once its vendor's package is installed."""

import importlib.metadata
import os
from pathlib import Path

import torch

from tarry._C import DevicePlugin
from tarry._config import reread

Options = dict[str, str | bool | int | list[int] | float]


class _Packaged(DevicePlugin):
    """Finds the library without importing its package, which may require JAX."""

    package: str
    library: str

    def library_path(self) -> str:
        try:
            return str(importlib.metadata.distribution(self.package).locate_file(self.library))
        except importlib.metadata.PackageNotFoundError:
            raise RuntimeError(f"its library is missing: pip install {self.package}") from None


def _count_files(pattern: str) -> int:
    return len(list(Path("/dev").glob(pattern)))


class XlaCpuPlugin(_Packaged):
    package = "xla-cpu-pjrt"
    library = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"

    def client_create_options(self) -> Options:
        return {"cpu_device_count": 1}


class CudaPlugin(_Packaged):
    package = "jax-cuda13-pjrt"
    library = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
    _local_rank: int | None = None

    def client_create_options(self) -> Options:
        options: Options = {"preallocate": False}
        if self._local_rank is not None:
            options["visible_devices"] = [self._local_rank]
        return options

    def physical_chip_count(self) -> int:
        return torch.cuda.device_count() or _count_files("nvidia[0-9]*")

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        self._local_rank = local_rank


class TpuPlugin(_Packaged):
    package = "libtpu"
    library = "libtpu/libtpu.so"

    def client_create_options(self) -> Options:
        return {"max_inflight_computations": reread("max_inflight_computations")}

    def physical_chip_count(self) -> int:
        return _count_files("accel[0-9]*") or _count_files("vfio/[0-9]*")

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        # Ranks communicate through Gloo, so each one is a single-chip system to libtpu.
        os.putenv("TPU_VISIBLE_CHIPS", str(local_rank))
        os.putenv("TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1")
        os.putenv("TPU_PROCESS_BOUNDS", "1,1,1")


BUILT_IN = {"xla_cpu": XlaCpuPlugin, "cuda": CudaPlugin, "tpu": TpuPlugin}
