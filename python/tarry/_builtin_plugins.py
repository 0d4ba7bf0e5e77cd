"""The plugins that come with Tarry. Each works once its vendor's package is installed."""

import importlib.metadata
import math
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


class XlaCpuPlugin(_Packaged):
    package = "xla-cpu-pjrt"
    library = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
    _is_rank = False

    def client_create_options(self) -> Options:
        return {"cpu_device_count": 1 if self._is_rank else self.physical_chip_count()}

    def physical_chip_count(self) -> int:
        return int(reread("cpu_ranks")) or 1

    def configure_single_process(self) -> None:
        self._is_rank = True

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        self._is_rank = True


class CudaPlugin(_Packaged):
    package = "jax-cuda13-pjrt"
    library = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
    _local_rank: int | None = None

    def client_create_options(self) -> Options:
        # The rest of the card is left to the driver, cuBLAS and cuDNN.
        fraction = float(os.environ.get("PJRT_ALLOCATOR_FRACTION", "0.95"))
        options: Options = {"preallocate": False, "memory_fraction": fraction}
        if self._local_rank is not None:
            options["visible_devices"] = [self._local_rank]
        return options

    def physical_chip_count(self) -> int:
        return torch.cuda.device_count() or len(list(Path("/dev").glob("nvidia[0-9]*")))

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        self._local_rank = local_rank


class TpuPlugin(_Packaged):
    package = "libtpu"
    library = "libtpu/libtpu.so"
    pci_devices = Path("/sys/bus/pci/devices")
    _is_one_of_many = False

    # Google's network cards and disks have the same vendor, so the device has to match too.
    _VENDOR = 0x1AE0
    _CHIPS = frozenset({0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x7C, 0x83})
    _FIRST_PORT = 8476

    def library_path(self) -> str:
        return os.environ.get("TPU_LIBRARY_PATH") or super().library_path()

    def client_create_options(self) -> Options:
        return {"max_inflight_computations": reread("max_inflight_computations")}

    def requires_xla_coordinator(self) -> bool:
        return self._is_one_of_many  # its client waits for the others, so it cannot be probed

    def physical_chip_count(self) -> int:
        return sum(
            int((card / "vendor").read_text(), 16) == self._VENDOR
            and int((card / "device").read_text(), 16) in self._CHIPS
            for card in self.pci_devices.glob("*")
        )

    def host_index(self) -> int:
        return int(os.environ.get("TPU_WORKER_ID", "0"))

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Describes the whole slice, with one process for each chip."""
        usual = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}.get(local_world_size)
        chips = os.environ.get("TPU_CHIPS_PER_HOST_BOUNDS", usual)
        if chips is None or math.prod(_bounds(chips)) != local_world_size:
            raise RuntimeError(
                f"{local_world_size} ranks do not make a grid of TPU chips: start one for each "
                "chip, or set TPU_CHIPS_PER_HOST_BOUNDS"
            )
        hosts = _bounds(os.environ.get("TPU_HOST_BOUNDS", "1,1,1"))
        names = os.environ.get("TPU_WORKER_HOSTNAMES", "localhost").split(",")
        ports = range(self._FIRST_PORT, self._FIRST_PORT + local_world_size)
        os.environ.update(
            TPU_CHIPS_PER_PROCESS_BOUNDS="1,1,1",
            TPU_PROCESS_BOUNDS=",".join(
                str(a * b) for a, b in zip(hosts, _bounds(chips), strict=True)
            ),
            TPU_PROCESS_ADDRESSES=",".join(f"{name}:{port}" for name in names for port in ports),
            TPU_PROCESS_PORT=str(ports[local_rank]),
            CLOUD_TPU_TASK_ID=str(self.host_index() * local_world_size + local_rank),
            TPU_VISIBLE_CHIPS=str(local_rank),
        )
        self._is_one_of_many = True


def _bounds(text: str) -> list[int]:
    return [int(size) for size in text.split(",")]


BUILT_IN = {"xla_cpu": XlaCpuPlugin, "cuda": CudaPlugin, "tpu": TpuPlugin}
