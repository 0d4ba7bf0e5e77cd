"""Optimizers that skip a step without a host sync. They default to PyTorch's fused kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class _Skipping(torch.optim.Optimizer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not (kwargs.get("foreach") or kwargs.get("differentiable")):
            kwargs.setdefault("fused", True)
        super().__init__(*args, **kwargs)

    def _can_skip_on_device(self) -> bool:
        return all(group["fused"] for group in self.param_groups)

    def step(
        self, closure: Callable[[], Any] | None = None, found_inf: Tensor | None = None
    ) -> Any:
        """Changes nothing if `found_inf` is not zero."""
        if found_inf is None:
            return super().step(closure)
        if not self._can_skip_on_device():
            if not found_inf.item():
                return super().step(closure)
            with torch.enable_grad():
                return closure() if closure else None
        self.found_inf = (found_inf != 0).float().reshape(())
        try:
            return super().step(closure)
        finally:
            del self.found_inf


class SGD(_Skipping, torch.optim.SGD):
    def _can_skip_on_device(self) -> bool:
        """The first step with momentum has a formula of its own, which the host has to choose."""
        return super()._can_skip_on_device() and all(
            not group["momentum"] or p.grad is None or "momentum_buffer" in self.state.get(p, ())
            for group in self.param_groups
            for p in group["params"]
        )


class Adam(_Skipping, torch.optim.Adam):
    pass


class AdamW(_Skipping, torch.optim.AdamW):
    pass
