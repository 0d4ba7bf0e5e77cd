"""Data-parallel training: the `torch.distributed` back end `"xla"`, and the optimizer's step."""

import datetime
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from tarry._callbacks import after_step
from tarry._launch import default_nprocs, launch
from tarry._loader import DeviceLoader
from tarry._native import native
from tarry._steps import sync

__all__ = [
    "DeviceLoader",
    "after_step",
    "all_reduce_many",
    "average_gradients",
    "default_nprocs",
    "launch",
    "new_process_group",
    "optimizer_step",
]

# Gradients of at least this size are reduced on their own. Smaller ones share a collective.
_BUCKET_BYTES = 1 << 20


def _new_backend(
    store: dist.Store,
    rank: int,
    size: int,
    timeout: datetime.timedelta,
    global_ranks: Sequence[int] = (),
) -> Any:
    gloo = dist.ProcessGroupGloo(store, rank, size, timeout)
    # Gloo's `split` indexes this list without a bounds check.
    gloo.options.global_ranks_in_group = list(global_ranks or range(size))
    return native.make_process_group(gloo)


def _new_registered_backend(group: Any, _options: object) -> Any:
    backend = _new_backend(
        group.store, group.group_rank, group.group_size, group.timeout, group.global_ranks_in_group
    )
    backend.options.group_name = group.group_id
    return backend


def _register_backend() -> None:
    devices = ["cpu", native.device_name]
    dist.Backend.register_backend(
        native.device_name, _new_registered_backend, extended_api=True, devices=devices
    )


def new_process_group(store: dist.Store, rank: int, size: int) -> dist.ProcessGroup:
    """A group that does not become the default one, for libraries. Each rank must call this."""
    group = dist.ProcessGroup(store, rank, size)
    backend = _new_backend(store, rank, size, dist.constants.default_pg_timeout)
    group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    for name in ("cpu", native.device_name):
        group._register_backend(torch.device(name), dist.ProcessGroup.BackendType.CUSTOM, backend)
    return group


def _buckets(tensors: Iterable[torch.Tensor]) -> list[list[torch.Tensor]]:
    """Groups small tensors into buckets, in the order in which a backward pass completes them."""
    full: list[list[torch.Tensor]] = []
    filling: dict[tuple[torch.dtype, torch.device], list[torch.Tensor]] = {}
    filled: Counter[object] = Counter()
    for tensor in tensors:
        if tensor.is_sparse or tensor.nbytes >= _BUCKET_BYTES:
            full.append([tensor])
            continue
        kind = tensor.dtype, tensor.device
        filling.setdefault(kind, []).append(tensor)
        filled[kind] += tensor.nbytes
        if filled[kind] >= _BUCKET_BYTES:
            full.append(filling.pop(kind))
            del filled[kind]
    return full + list(filling.values())


@torch.no_grad()
def all_reduce_many(
    tensors: Iterable[torch.Tensor], group: dist.ProcessGroup, op: Any = dist.ReduceOp.SUM
) -> None:
    """Reduces each tensor in place, in few round trips."""
    one, several = dist.AllreduceOptions(), dist.AllreduceCoalescedOptions()
    one.reduceOp = several.reduceOp = op
    works = []
    for bucket in _buckets(tensors):
        if bucket[0].is_complex() and op != dist.ReduceOp.SUM:
            raise ValueError(f"complex tensors can be summed, and not reduced by {op}")
        reals = [torch.view_as_real(x) if x.is_complex() else x for x in bucket]
        alone = len(reals) == 1
        works.append(
            group.allreduce(reals, one) if alone else group.allreduce_coalesced(reals, several)
        )
    for work in works:
        work.wait()


@torch.no_grad()
def average_gradients(
    parameters: Iterable[torch.Tensor], group: dist.ProcessGroup | None = None
) -> None:
    """Replaces each gradient by its mean over the ranks. With one rank, it does nothing.

    A gradient that only some ranks have counts as zero on the others. To learn whether any rank
    has one, a rank that lacks it must read, and so ends its step early.
    """
    group = group or dist.group.WORLD
    if group is None or group.size() == 1:
        return
    # The last parameters get their gradients first.
    trained = [p for p in dict.fromkeys(parameters) if p.requires_grad][::-1]
    if not trained:
        return
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
    present = [p.grad is not None for p in trained]
    votes = torch.tensor(present, dtype=torch.float32).to(trained[0].device)
    all_reduce_many([*gradients, votes], group)
    torch._foreach_div_(gradients, group.size())
    if not all(present):
        for parameter, gradient, count in zip(trained, gradients, votes.tolist(), strict=True):
            parameter.grad = gradient if count else None


def optimizer_step(optimizer: torch.optim.Optimizer, barrier: bool = False) -> Any:
    """Averages the gradients over the ranks, and steps. It ends the step only with `barrier`."""
    average_gradients(p for group in optimizer.param_groups for p in group["params"])
    result = optimizer.step()
    if barrier:
        sync()
    return result
