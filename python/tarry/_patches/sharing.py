"""Patches for tensors that pass between processes.

The device's memory has no address that another process could map, so they arrive as copies.
"""

import pickle
import threading
import warnings
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch.multiprocessing.reductions import reduce_storage

from tarry._patches.tools import NAME, Function, replaces


def apply() -> None:
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)

    @replaces(torch.UntypedStorage, "share_memory_")
    def share(original: Function, self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        if self.device.type == NAME:
            warnings.warn(
                f"tarry: processes cannot share an {NAME} tensor's memory. Each gets a copy, and "
                "does not see what the others write. Keep shared state on the CPU.",
                stacklevel=5,
            )
        return original(self, *args, **kwargs)


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    """Sends the bytes in the message itself, so that the sender may exit before it is read."""
    if storage.device.type != NAME:
        return reduce_storage(storage)
    try:
        host = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage.cpu())
    except (RuntimeError, IndexError) as error:
        # A queue's thread would drop the message, and leave the receiver to wait for ever.
        if threading.current_thread().name == "QueueFeederThread":
            return _raise, (error,)
        raise
    return _rebuild_storage, (pickle.dumps(host), storage.device.index)


def _rebuild_storage(pickled: bytes, index: int) -> Any:
    """Unpickling this function imports Tarry in the receiver, which registers the device."""
    host = pickle.loads(pickled).untyped_storage()
    return torch.UntypedStorage(host.nbytes(), device=torch.device(NAME, index)).copy_(host)


def _raise(error: Exception) -> NoReturn:
    raise error
