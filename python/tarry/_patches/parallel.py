"""Patches for work on several devices or ranks."""

import types
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._utils import _get_available_device_type
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import DeviceMesh

from tarry._imports import after_import
from tarry._patches.tools import NAME, Function, forget_name, replaces


def apply() -> None:
    forget_name(DeviceMesh.__init__)
    after_import("torch.distributed.tensor._api", _patch_distribute)
    _patch_split_source()
    _patch_data_parallel()


def _patch_distribute(module: types.ModuleType) -> None:
    forget_name(module.distribute_tensor)
    forget_name(module.distribute_module)


def _patch_split_source() -> None:
    """`new_group` assumes that a bound, splittable back end is NCCL, and calls NCCL's methods."""

    @replaces(distributed_c10d, "_get_split_source")
    def find(original: Function, *args: Any, **kwargs: Any) -> Any:
        source = original(*args, **kwargs)
        return None if source is not None and source.name() == NAME else source


def _patch_data_parallel() -> None:
    """`nn.DataParallel` moves tensors by functions that know only CUDA, or are not built at all."""

    def replace(name: str, own: Function) -> None:
        original = getattr(torch._C, name, None)

        def move(tensors: Tensor | Sequence[Tensor], *args: Any) -> Any:
            listed = [tensors] if isinstance(tensors, Tensor) else tensors
            kind = listed[0].device.type if listed else "cpu"
            if kind == NAME or (kind == "cpu" and _get_available_device_type() == NAME):
                return own(tensors, *args)
            if original is None:
                raise RuntimeError(f"this build of PyTorch has no {name} for {kind} tensors")
            return original(tensors, *args)

        setattr(torch._C, name, move)

    replace("_scatter", _scatter)
    replace("_gather", _gather)
    replace("_broadcast", _broadcast)
    replace("_broadcast_coalesced", _broadcast_each)


def _scatter(
    x: Tensor, indices: list[int], sizes: Sequence[int] | None, dim: int, streams: object
) -> list[Tensor]:
    chunks = x.chunk(len(indices), dim) if sizes is None else x.split(list(sizes), dim)
    # A small batch leaves the last devices without a chunk.
    return [chunk.to(torch.device(NAME, indices[i])) for i, chunk in enumerate(chunks)]


def _gather(chunks: Sequence[Tensor], dim: int, index: int) -> Tensor:
    target = torch.device("cpu") if index == -1 else torch.device(NAME, index)
    return torch.cat([chunk.to(target) for chunk in chunks], dim)


def _broadcast(x: Tensor, indices: list[int]) -> list[Tensor]:
    return [x.to(torch.device(NAME, index)) for index in indices]


def _broadcast_each(
    tensors: Sequence[Tensor], indices: list[int], buffer_bytes: int
) -> list[list[Tensor]]:
    return [[x.to(torch.device(NAME, index)) for x in tensors] for index in indices]
