"""Collectives with gradients. An input gets its own rank's gradient, not the sum of all ranks'."""

from typing import Any

import torch
from torch import Tensor, nn

from torch_xla import _ranks
from torch_xla._ranks import Groups
from torch_xla.core import xla_model as xm


def all_reduce(
    reduce_type: str, value: Tensor, scale: float = 1.0, groups: Groups = None
) -> Tensor:
    reduced: Tensor = xm.all_reduce(reduce_type, value, scale, groups)
    return reduced


def all_gather(value: Tensor, dim: int = 0) -> Tensor:
    gathered: Tensor = xm.all_gather(value, dim)
    return gathered


def distributed_mm(w: Tensor, x: Tensor, split: int = 1) -> Tensor:
    """Multiplies this rank's `x` by a weight of which each rank holds some columns, as `w`.

    To save memory, it gathers the columns of `x` in `split` turns.
    """
    rank, size = _ranks.rank(), _ranks.size()
    if x.size(0) != size * w.size(1):
        raise ValueError(f"x needs {w.size(1)} rows for each of {size} ranks, and has {x.size(0)}")
    if split < 1 or x.size(1) % split != 0:
        raise ValueError(f"the {x.size(1)} columns of x have no {split} equal parts")

    def multiply(columns: Tensor) -> Tensor:
        partial = w @ all_gather(columns, 1).tensor_split(size)[rank]
        return all_reduce("sum", partial).tensor_split(size, 1)[rank]

    return torch.cat([multiply(columns) for columns in x.tensor_split(split, 1)], 1)


class _MeanOfRanks(torch.autograd.Function):
    """Each rank has a loss of its own here, so the gradients are averaged too."""

    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        return all_reduce("sum", value, 1 / _ranks.size())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return all_reduce("sum", gradient, 1 / _ranks.size())


class SyncBatchNorm(nn.Module):
    """Batch normalisation over all ranks, whose batches have one size.

    Unlike `nn.SyncBatchNorm`, it needs no process group, and its running variance is biased.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features))

    def forward(self, batch: Tensor) -> Tensor:
        if batch.dim() < 2 or batch.size(1) != self.num_features:
            shape = list(batch.shape)
            raise ValueError(f"expected {self.num_features} features in dimension 1 of {shape}")
        x = batch.to(torch.promote_types(batch.dtype, torch.float32)).movedim(1, -1)
        mean, variance = self.running_mean, self.running_var
        if self.training:
            axes = list(range(x.dim() - 1))
            mean = _MeanOfRanks.apply(x.mean(axes))
            variance = _MeanOfRanks.apply((x - mean).square().mean(axes))
            for running, latest in (self.running_mean, mean), (self.running_var, variance):
                running.lerp_(latest.detach().to(running.dtype), self.momentum)
        y = (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias
        return y.movedim(-1, 1).to(batch.dtype)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}"
