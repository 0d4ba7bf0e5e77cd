"""Mixed precision: PyTorch's own, with the device filled in."""

from typing import Any

import torch

from torch_xla import _engine
from torch_xla.amp import syncfree

__all__ = ["GradScaler", "autocast", "syncfree"]


class autocast(torch.autocast):
    def __init__(
        self,
        device: torch.device | str,
        enabled: bool = True,
        dtype: torch.dtype | None = None,
        cache_enabled: bool = True,
    ) -> None:
        kind = _engine.resolve(device).type
        super().__init__(kind, dtype or torch.bfloat16, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):
    """Ignores `use_zero_grad`, which in PyTorch/XLA only chooses how a step is skipped."""

    def __init__(self, *args: Any, use_zero_grad: bool = False, **kwargs: Any) -> None:
        super().__init__(_engine.resolve(None).type, *args, **kwargs)
