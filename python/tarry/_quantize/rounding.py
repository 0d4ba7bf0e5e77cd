"""Chooses the codes and scales of a matrix. It works on the CPU, so that devices agree."""

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 32  # codes, which share 16 bytes at 4 bits
CHUNK = 1 << 17  # weights that are rounded together, in the cache
# The levels that are tried for a group's largest weight. Beyond 8, it is clipped.
PEAK_LEVELS = (8.0, 7.0, 7.75, 8.25)


def round_matrix(matrix: Tensor, bits: int, group_size: int, codes: Tensor, scales: Tensor) -> bool:
    """Fills in `codes` and `scales`. Returns False if a weight is not finite."""
    depth, groups = matrix.shape[1], scales.shape[1]
    step = max(CHUNK // depth, 1)
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        part = matrix[rows].to("cpu", torch.float32)
        grouped = F.pad(part, (0, groups * group_size - depth)).unflatten(1, (groups, group_size))
        largest = grouped.abs().amax(2, keepdim=True)
        if not largest.isfinite().all():
            return False
        best = largest / 127 if bits == 8 else _fit_scales(grouped, largest)
        # Few digits make each weight exact in float32, and the same in a model of any dtype.
        best = best.bfloat16().to(scales.dtype).float()
        levels = _levels(grouped, best, bits).flatten(1)[:, :depth]
        codes[rows] = levels if bits == 8 else pack_nibbles(levels + 8)
        scales[rows] = best.squeeze(2)
    return True


def _levels(grouped: Tensor, scales: Tensor, bits: int) -> Tensor:
    lowest, highest = (-127, 127) if bits == 8 else (-8, 7)
    return (grouped / scales.where(scales != 0, 1)).round_().clamp_(lowest, highest)


def _fit_scales(grouped: Tensor, largest: Tensor) -> Tensor:
    """Gives each group the scale with the least squared error, in which large weights count more.

    A scale's sign puts the largest weight on the side that has eight levels.
    """
    peak = largest.where(grouped.amax(2, keepdim=True) == largest, -largest)
    peak = peak.where(peak != 0, 1)
    unit = grouped / peak
    # Models depend most on their outliers. Plain least squares moves those, and predicts worse.
    importance = unit.square().square_().add_(0.02)
    weighted = importance * unit
    best, best_gain = torch.zeros_like(peak), torch.zeros_like(peak)
    for level in PEAK_LEVELS:
        levels = (unit * -level).round_().clamp_(-8, 7)
        product = (weighted * levels).sum(2, keepdim=True)
        scale = product / levels.square_().mul_(importance).sum(2, keepdim=True)
        gain = scale * product
        is_better = gain > best_gain
        best, best_gain = scale.where(is_better, best), gain.where(is_better, best_gain)
    return best * peak


def pack_nibbles(nibbles: Tensor) -> Tensor:
    padded = F.pad(nibbles, (0, -nibbles.shape[1] % BLOCK), value=8)
    low, high = padded.view(len(padded), -1, 2, BLOCK // 2).unbind(2)
    return (low + 16 * high).flatten(1)
