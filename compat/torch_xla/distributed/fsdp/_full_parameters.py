"""The life of the full parameters during one call of a module and its backward pass.

Autograd saves views of them. So they are freed by resizing their storage to nothing, and come back
in the same storage.

A program starts all its collectives as early as it can, and would hold every layer at once. So the
trace is cut after each module's all-gathers, which then overlap only the module before.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from torch_xla import _steps
from torch_xla.distributed.fsdp._shards import Shard, Slot


@dataclass
class Options:
    compute_dtype: torch.dtype | None
    fp32_reduce_scatter: bool
    cuts_forward: bool
    cuts_backward: bool
    gradient_divisor: float
    reduces_gradients: bool = True


class _AllGather(torch.autograd.Function):
    """Its gradient is a reduce-scatter, which averages over the ranks."""

    @staticmethod
    def forward(ctx: Any, parameter: Tensor, shard: Shard, options: Options) -> Tensor:
        ctx.shard, ctx.options = shard, options
        dtype = options.compute_dtype if parameter.is_floating_point() else None
        full = parameter.new_empty(parameter.numel() * len(shard.ranks), dtype=dtype)
        shard.all_gather(full)
        return full

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:
        shard, options = ctx.shard, ctx.options
        if gradient.requires_grad:
            raise RuntimeError("create_graph=True does not work with sharded parameters")
        if options.fp32_reduce_scatter:
            gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
        if shard.unreduced is not None:
            gradient, shard.unreduced = shard.unreduced + gradient, None
        if not options.reduces_gradients:
            shard.unreduced = gradient
            return None, None, None
        own = shard.reduce_scatter(gradient).to(shard.parameter.dtype)
        return own / options.gradient_divisor, None, None


def _tensors(data: Any) -> list[Tensor]:
    """The tensors in containers and dataclasses."""
    if isinstance(data, Tensor):
        return [data]
    if is_dataclass(data) and not isinstance(data, type):
        data = [getattr(data, field.name) for field in fields(data)]
    elif isinstance(data, Mapping):
        data = list(data.values())
    return [t for item in data for t in _tensors(item)] if isinstance(data, list | tuple) else []


def _nodes(tensors: Sequence[Tensor]) -> set[Node]:
    """A view's base counts too, since a write to the view takes its own node out of the graph."""
    bases = [tensor._base for tensor in tensors if tensor._base is not None]
    return {tensor.grad_fn for tensor in (*tensors, *bases) if tensor.grad_fn is not None}


class _FullParameters:
    def __init__(self, slots: Sequence[Slot], options: Options) -> None:
        self.flat: dict[Shard, Tensor] = {}
        views = {}
        for shard in dict.fromkeys(slot.shard for slot in slots):
            full = _AllGather.apply(shard.parameter, shard, options)
            views[shard] = shard.split(full)
            self.flat[shard] = full.data  # autograd must not see the second all-gather
        self.values = {slot: views[slot.shard][slot.position] for slot in slots}
        self.freed: list[Shard] = []
        self.installed = False
        self.options = options

    def install(self) -> None:
        for shard in self.freed:
            full = self.flat[shard]
            full.untyped_storage().resize_(full.nbytes)
            shard.all_gather(full)
        self.freed = []
        self.installed = True
        for slot, value in self.values.items():
            slot.push(value)

    def uninstall(self) -> None:
        self.installed = False
        for slot, value in self.values.items():
            slot.remove(value)

    def free(self) -> None:
        for full in self.flat.values():
            full.untyped_storage().resize_(0)
        self.freed = list(self.flat)

    def keep(self, outputs: Sequence[Tensor]) -> None:
        """Exempts from freeing the parameters of which the module returned a view."""
        used = {id(t.untyped_storage()) for t in outputs if t.layout == torch.strided}
        self.flat = {s: t for s, t in self.flat.items() if id(t.untyped_storage()) not in used}

    def before_backward(self, _: object) -> None:
        """They go back in the module too, because activation checkpointing calls it again."""
        if not self.installed:
            # This serves a module whose inputs need no gradient.
            torch.autograd.Variable._execution_engine.queue_callback(self.after_backward)
            self.install()
            if self.options.cuts_backward:
                _steps.cut()

    def after_backward(self, _: object = None) -> None:
        if self.installed:
            self.uninstall()
            self.free()


def call(
    module: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    slots: Sequence[Slot],
    options: Options,
    reshard_after_forward: bool,
) -> Any:
    """Calls the module with its full parameters, and sets up the same for its backward pass."""
    if not slots:
        return module(*args, **kwargs)
    earlier = _nodes(_tensors((args, kwargs))) if torch.is_grad_enabled() else set()
    full = _FullParameters(slots, options)
    if options.cuts_forward:
        _steps.cut()
    try:
        full.install()
        result = module(*args, **kwargs)
    finally:
        full.uninstall()
    outputs = _tensors(result)
    if last := _nodes(outputs) - earlier:
        full.keep(outputs)
        for node in last:
            node.register_prehook(full.before_backward)
        # Autograd runs newer nodes first, so it has left the module when it reaches an input.
        for node in earlier:
            node.register_prehook(full.after_backward)
        # What activation checkpointing computes again is needed at once.
        is_recomputing = torch._C._current_graph_task_id() != -1
        if reshard_after_forward and not is_recomputing:
            full.free()
    return result
