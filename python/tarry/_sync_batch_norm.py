"""The ops of `nn.SyncBatchNorm`, for which PyTorch has no CPU kernels.

Each is a series of ops that have lowerings, so it is recorded and fused like any other.
"""

import torch
from torch import Tensor

_library = torch.library.Library("aten", "IMPL")


def register() -> None:
    _library.impl("batch_norm_stats", _stats, "PrivateUse1")
    _library.impl("batch_norm_gather_stats", _gather_equal_stats, "PrivateUse1")
    _library.impl("batch_norm_gather_stats_with_counts", _gather_stats, "PrivateUse1")
    _library.impl("batch_norm_elemt", _normalise, "PrivateUse1")
    _library.impl("batch_norm_backward_reduce", _gradient_sums, "PrivateUse1")
    _library.impl("batch_norm_backward_elemt", _input_gradient, "PrivateUse1")


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(vector: Tensor, x: Tensor) -> Tensor:
    return _widen(vector).reshape(x.size(1), *[1] * (x.dim() - 2))


def _stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widen(x), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """Merges the ranks' statistics, one row for each. Ranks without samples are ignored."""
    means, counts = _widen(means), _widen(counts)[:, None]
    total = counts.sum()
    variances = (_widen(inverse_deviations).square().reciprocal() - eps).clamp_min(0)
    mean = (means * counts).sum(0) / total
    squares = ((variances + (means - mean).square()) * counts).where(counts > 0, 0).sum(0)
    for running, latest in (running_mean, mean), (running_variance, squares / (total - 1)):
        if running is not None:
            moved = (1 - momentum) * _widen(running) + momentum * latest
            running.copy_(moved.where(total > 0, running))
    return mean, (squares / total + eps).rsqrt()


def _gather_equal_stats(
    x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    count: int,
) -> tuple[Tensor, Tensor]:
    counts = means.new_full((len(means),), count, dtype=torch.int64)
    return _gather_stats(
        x, means, inverse_deviations, running_mean, running_variance, momentum, eps, counts
    )


def _scale(x: Tensor, inverse_deviation: Tensor, weight: Tensor | None) -> Tensor:
    return _by_channel(inverse_deviation if weight is None else inverse_deviation * weight, x)


def _normalise(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_deviation: Tensor,
    eps: float,
) -> Tensor:
    y = (x - _by_channel(mean, x)) * _scale(x, inverse_deviation, weight)
    return (y if bias is None else y + _by_channel(bias, x)).to(x.dtype)


def _gradient_sums(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor | None, ...]:
    total = _widen(grad).sum(_other_axes(x))
    product = (grad * (x - _by_channel(mean, x))).sum(_other_axes(x))
    dtype = (total if weight is None else weight).dtype
    return (
        total if for_input else None,
        product if for_input else None,
        (product * inverse_deviation).to(dtype) if for_weight else None,
        total.to(dtype, copy=True) if for_bias else None,
    )


def _input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    total: Tensor,
    product: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = _by_channel(product * inverse_deviation.square() / count, x)
    centred = grad - _by_channel(total / count, x) - (x - _by_channel(mean, x)) * slope
    return (centred * _scale(x, inverse_deviation, weight)).to(x.dtype)
