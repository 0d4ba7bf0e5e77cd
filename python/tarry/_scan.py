"""Runs a scan as one loop where it can, so that its length is a size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tarry._native import native


def scan(
    body: Callable[..., Sequence[Any]], carries: Sequence[Any], sequences: Sequence[Tensor]
) -> list[Any]:
    """Calls `body(*carries, *parts)` along the first dimension of `sequences`.

    That returns the next carries, and then outputs, which are tensors or None. This returns the
    last carries, and then the stacked outputs. `body` is called only once if its ops can be a loop:
    all are lowered, and none draws, checks or reads values, writes outside, or needs gradients.
    """
    count = len(carries)
    rounds: list[Sequence[Any]] = []
    may_loop = not torch.compiler.is_compiling() and len(sequences[0]) > 1
    if may_loop and all(map(_is_on_device, [*carries, *sequences])):
        # Copies have buffers of their own, which tells them from what the body closes over.
        arguments = [*(x.clone() for x in carries), *(_dense_copy(x[0]) for x in sequences)]

        def first_round() -> list[Tensor]:
            rounds.append(results := body(*arguments))
            tensors = [*results[:count], *(y for y in results[count:] if y is not None)]
            return list(map(_dense_copy, tensors)) if all(map(_is_on_device, tensors)) else []

        if looped := native.record_scan(first_round, arguments, carries, sequences):
            return [None if y is None else looped.pop(0) for y in rounds[0]]
    for parts in list(zip(*(x.unbind() for x in sequences), strict=True))[len(rounds) :]:
        rounds.append(body(*(rounds[-1][:count] if rounds else carries), *parts))
        if len(rounds) > 1:  # old carries need not stay alive
            rounds[-2] = [None] * count + list(rounds[-2][count:])
    outputs = zip(*(results[count:] for results in rounds), strict=True)
    return [*rounds[-1][:count], *(None if ys[0] is None else torch.stack(ys) for ys in outputs)]


def _is_on_device(x: object) -> bool:
    return isinstance(x, Tensor) and x.device.type == native.device_name and not x.is_sparse


def _dense_copy(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)
