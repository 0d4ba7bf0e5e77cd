"""Collectives over lists, in which neighbouring tensors share a round trip."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from torch_xla import _ranks
from torch_xla._ranks import Groups
from torch_xla.core import _collectives


def _buckets(tensors: Iterable[Tensor], cap_mb: float) -> list[list[Tensor]]:
    """Runs of one dtype that fit the cap. A larger tensor has a bucket to itself."""
    buckets: list[list[Tensor]] = []
    filled = 0
    for tensor in tensors:
        filled += (size := tensor.numel() * tensor.element_size())
        if not buckets or filled > cap_mb * 2**20 or tensor.dtype != buckets[-1][0].dtype:
            buckets.append([])
            filled = size
        buckets[-1].append(tensor)
    return buckets


def _by_bucket(
    collective: Callable[[list[Tensor]], list[Tensor]],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor] | None,
    cap_mb: float,
) -> list[Tensor]:
    for name, given in ("input_list", inputs), ("output", () if outputs is None else outputs):
        if not isinstance(given, list | tuple) or not all(isinstance(x, Tensor) for x in given):
            raise TypeError(f"{name} must be a list of tensors")
    if outputs is not None and len(outputs) != len(inputs):
        raise ValueError(f"output has {len(outputs)} tensors, and input_list has {len(inputs)}")
    results = [result for bucket in _buckets(inputs, cap_mb) for result in collective(bucket)]
    return list(_collectives._each(lambda result: result, results, outputs))


def all_gather_bucketized(
    input_list: Sequence[Tensor],
    dim: int = 0,
    groups: Groups = None,
    output: Sequence[Tensor] | None = None,
    pin_layout: bool = False,
    bucket_cap_mb: float = 160,
) -> list[Tensor]:
    def gather(bucket: list[Tensor]) -> list[Tensor]:
        rows = _collectives.all_gather(torch.cat([x.flatten() for x in bucket])[None], 0, groups)
        pieces = rows.split([x.numel() for x in bucket], 1)
        return [
            torch.cat([row.view(x.shape or 1) for row in piece], dim)
            for x, piece in zip(bucket, pieces, strict=True)
        ]

    return _by_bucket(gather, input_list, output, bucket_cap_mb)


def reduce_scatter_bucketized(
    reduce_type: str,
    input_list: Sequence[Tensor],
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Sequence[Tensor] | None = None,
    pin_layout: bool = False,
    bucket_cap_mb: float = 160,
) -> list[Tensor]:
    ranks = _ranks.members(groups)

    def scatter(bucket: list[Tensor]) -> list[Tensor]:
        parts = [_collectives._parts(x, scatter_dim, shard_count, ranks) for x in bucket]
        rows = torch.cat([each.flatten(1) for each in parts], 1)
        (own,) = _collectives.reduce_scatter(reduce_type, rows, scale, 0, shard_count, groups)
        pieces = own.split([each[0].numel() for each in parts])
        return [x.view_as(each[0]).clone() for x, each in zip(pieces, parts, strict=True)]

    return _by_bucket(scatter, input_list, output, bucket_cap_mb)


def all_reduce_bucketized_gradients(
    gradients: Iterable[Tensor],
    scale: float,
    groups: Groups = None,
    pin_layout: bool = True,
    bucket_cap_mb: float = 0,
) -> None:
    """Sums in place. Tarry's all-reduce makes buckets itself, and chooses their size."""
    _collectives.all_reduce("sum", list(gradients), scale, groups)
