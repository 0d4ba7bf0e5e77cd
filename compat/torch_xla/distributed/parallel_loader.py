"""Loaders that upload batches ahead, and end a step before they hand out the next one."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

import torch

from torch_xla import _engine, _sharding, _steps
from torch_xla._engine import tarry

Device = torch.device | str


def _is_stateful(loader: object) -> bool:
    """Whether the loader exposes its position, in which case it must not be prefetched.

    Otherwise a checkpoint would skip batches, and accelerate would end gradient accumulation early.
    """
    return hasattr(loader, "state_dict") or hasattr(loader, "end_of_dataloader")


class PerDeviceLoader:
    """One pass over the batches."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._batches = self._read(loader)

    @staticmethod
    def _read(loader: Any) -> Generator[Any, None, None]:
        for index, batch in enumerate(loader):
            if index % loader.batches_per_step == 0:
                _steps.after_sync()
            yield batch
        _steps.after_sync()

    def __iter__(self) -> "PerDeviceLoader":
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    next = __next__

    def __len__(self) -> int:
        return len(self._loader)

    def close(self) -> None:
        self._batches.close()


class ParallelLoader:
    """A process has one device, so there is one stream of batches, and one thread feeds it."""

    def __init__(
        self,
        cpu_loader: Iterable[Any],
        devices: Sequence[Device],
        batchdim: int = 0,
        batches_per_execution: int = 1,
        loader_prefetch_size: int = 16,
        device_prefetch_size: int = 8,
        host_to_device_transfer_threads: int = 1,
        input_sharding: object = None,
    ) -> None:
        if len(devices) != 1:
            raise ValueError(
                f"a rank feeds its one device, not {len(devices)}; see torch_xla.launch"
            )
        prefetch = 0 if _is_stateful(cpu_loader) else device_prefetch_size
        device = _engine.resolve(devices[0])
        self._batches = PerDeviceLoader(
            tarry.DeviceLoader(
                cpu_loader,
                device,
                prefetch=prefetch,
                batches_per_step=batches_per_execution,
                sharding=_sharding.for_tarry(input_sharding),
            )
        )

    def per_device_loader(self, device: Device) -> PerDeviceLoader:
        _engine.resolve(device)
        return self._batches

    def close(self) -> None:
        self._batches.close()


class MpDeviceLoader:
    """Libraries subclass it, and rely on the names of its attributes."""

    def __init__(self, loader: Any, device: Device, **kwargs: Any) -> None:
        self._loader, self._device, self._parallel_loader_kwargs = loader, device, kwargs

    def __iter__(self) -> PerDeviceLoader:
        loader = ParallelLoader(self._loader, [self._device], **self._parallel_loader_kwargs)
        return loader.per_device_loader(self._device)

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        """Forwards attributes such as `dataset`, which libraries expect of any loader."""
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._loader, name)
