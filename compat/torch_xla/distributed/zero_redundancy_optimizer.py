"""ZeRO stage 1: each rank keeps the optimizer's state for a slice of every parameter."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from torch_xla import _ranks
from torch_xla._ranks import Groups
from torch_xla.core import xla_model as xm


class ZeroRedundancyOptimizer(Optimizer):
    """`step` averages the gradients itself, and by default clips their norm to 1.

    The options for layouts, buckets and hooks tune XLA's collectives, and change no result.
    """

    def __init__(
        self,
        params: Iterable[Any],
        optimizer_class: Callable[..., Optimizer],
        optimizer_dtype: torch.dtype | None = None,
        grad_clipping: bool = True,
        max_norm: float | None = None,
        pin_layout: bool = True,
        sharding_groups: Groups = None,
        grad_norm_groups: Groups = None,
        lazy_init: bool = False,
        bucket_cap_mb_all_gather: int = 0,
        bucket_cap_mb_reduce_scatter: int = 0,
        use_grad_acc_hook: bool = False,
        save_master_weights: bool = False,
        higher_cc_precision: bool = False,
        **defaults: Any,
    ) -> None:
        self.base_optimizer: Optimizer | None = None
        super().__init__(params, defaults)
        self.optimizer_class, self.optimizer_dtype = (
            optimizer_class,
            optimizer_dtype or torch.float32,
        )
        self.grad_clipping, self.max_norm = grad_clipping, 1.0 if max_norm is None else max_norm
        self.sharding_groups, self.grad_norm_groups = sharding_groups, grad_norm_groups
        self.save_master_weights = save_master_weights
        self.higher_cc_precision = higher_cc_precision
        if not lazy_init:
            self.init_zero()

    def init_zero(self) -> Optimizer:
        """Takes this rank's slices. With `lazy_init`, the first step does."""
        self._ranks = _ranks.members(self.sharding_groups)
        self.base_optimizer = self.optimizer_class(
            [self._sliced(group) for group in self.param_groups], **self.defaults
        )
        # Schedulers look for settings that only the inner optimizer has defaults for.
        self.defaults = dict(self.base_optimizer.defaults)
        for group, inner in zip(self.param_groups, self.base_optimizer.param_groups, strict=True):
            group.update(inner, params=group["params"])
        return self.base_optimizer

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self.base_optimizer is not None:
            self.base_optimizer.add_param_group(self._sliced(self.param_groups[-1]))

    def _padded(self, tensor: Tensor) -> Tensor:
        """Pads the first dimension to a multiple of the number of ranks."""
        tensor = torch.atleast_1d(tensor.detach())
        missing = -len(tensor) % len(self._ranks)
        return torch.cat([tensor, tensor.new_zeros(missing, *tensor.shape[1:])])

    def _slice(self, parameter: Tensor) -> Tensor:
        own = self._ranks.index(_ranks.rank())
        parts = self._padded(parameter).tensor_split(len(self._ranks))
        return parts[own].to(self.optimizer_dtype, copy=True)

    def _sliced(self, group: dict[str, Any]) -> dict[str, Any]:
        return {**group, "params": [self._slice(parameter) for parameter in group["params"]]}

    def _inner(self) -> Optimizer:
        return self.base_optimizer or self.init_zero()

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter, with this rank's slice of it."""
        for group, inner in zip(self.param_groups, self._inner().param_groups, strict=True):
            yield from zip(group["params"], inner["params"], strict=True)

    def _clip(self, gradients: list[Tensor]) -> None:
        squares = torch.stack([gradient.float().square().sum() for gradient in gradients]).sum()
        for groups in [self.sharding_groups] + [self.grad_norm_groups] * bool(
            self.grad_norm_groups
        ):
            squares = xm.all_reduce(xm.REDUCE_SUM, squares, groups=groups)
        self.grad_norm = squares.sqrt()
        factor = (self.max_norm / (self.grad_norm + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        inner, count = self._inner(), len(self._ranks)
        for group, inner_group in zip(self.param_groups, inner.param_groups, strict=True):
            inner_group.update(group, params=inner_group["params"])

        updated, gradients = [], []
        for parameter, shard in self._pairs():
            if parameter.grad is None:
                continue
            # Keep the shard's extra precision, except where the parameter has been overwritten.
            current = self._slice(parameter)
            shard.copy_(torch.where(shard.to(parameter.dtype) == current, shard, current))
            whole = self._padded(parameter.grad)
            whole = whole.to(shard.dtype) if self.higher_cc_precision else whole
            mean = xm.reduce_scatter(
                xm.REDUCE_SUM, whole, 1 / count, 0, count, self.sharding_groups
            )
            shard.grad = mean.to(shard.dtype)
            gradients.append(shard.grad)
            updated.append((parameter, shard))
        if self.grad_clipping and gradients:
            self._clip(gradients)
        inner.step(**kwargs)
        inner.zero_grad()

        for parameter, shard in updated:
            whole = xm.all_gather(shard.to(parameter.dtype), groups=self.sharding_groups)
            parameter.copy_(whole.flatten()[: parameter.numel()].view(parameter.shape))
        return loss

    def state_dict(self) -> dict[str, Any]:
        """This rank's part; each rank saves its own."""
        base_state = self._inner().state_dict()["state"]
        state = {**super().state_dict(), "base_state": base_state}
        if self.save_master_weights:
            state["sharded_master_weights"] = dict(enumerate(shard for _, shard in self._pairs()))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        groups = state_dict["param_groups"]
        self._inner().load_state_dict({"state": state_dict["base_state"], "param_groups": groups})
        super().load_state_dict({"state": {}, "param_groups": groups})
        if masters := state_dict.get("sharded_master_weights"):
            for index, (_, shard) in enumerate(self._pairs()):
                shard.copy_(masters[index])
