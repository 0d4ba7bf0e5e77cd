"""DLPack, by copies through the host: the device's memory has no address to share."""

from typing import Any

import torch
import torch.utils.dlpack
from torch import Tensor

from torch_xla import _engine


def to_dlpack(xla_tensor: Tensor) -> Any:
    on_cpu = xla_tensor.detach().to("cpu", copy=True).resolve_conj().resolve_neg()
    return torch.utils.dlpack.to_dlpack(on_cpu)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """Takes a capsule, or an object that has `__dlpack__`."""
    source = ext_tensor if isinstance(ext_tensor, Tensor) else torch.from_dlpack(ext_tensor)
    return source.detach().to(_engine.resolve(None), copy=True)
