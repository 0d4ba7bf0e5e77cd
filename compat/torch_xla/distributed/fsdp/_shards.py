"""Cuts parameters into shards, and moves values and gradients between shards and full tensors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_xla import _engine, _ranks
from torch_xla.core import _communication
from torch_xla.core._communication import Ranks


class Shard:
    """This rank's part of some parameters that are laid end to end and padded with zeros."""

    def __init__(self, parameters: Sequence[Tensor], ranks: Ranks, on_dim_0: bool) -> None:
        self.ranks = ranks
        self.shapes = [parameter.shape for parameter in parameters]
        self.sizes = [parameter.numel() for parameter in parameters]
        # The sum of the full gradients that were computed under `no_sync`.
        self.unreduced: Tensor | None = None

        first = parameters[0]
        rows, *row = first.shape if on_dim_0 and first.dim() else [sum(self.sizes)]
        shape = torch.Size([-(-rows // len(ranks)), *row])
        self.padding = shape.numel() * len(ranks) - sum(self.sizes)
        flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
        own = F.pad(flat, (0, self.padding)).view(len(ranks), *shape)[ranks.index(_ranks.rank())]
        self.parameter = nn.Parameter(own.to(_engine.resolve(None), copy=True), first.requires_grad)
        vars(self.parameter)["_is_sharded"] = True

    def all_gather(self, full: Tensor) -> None:
        # A collective whose result nobody reads keeps that result for as long as its input lives.
        own = self.parameter.detach().to(full.dtype, copy=True).flatten()
        if len(self.ranks) == 1:
            full.copy_(own)
        else:
            _communication.all_gather(full.view(len(self.ranks), len(own)), own, self.ranks)

    def reduce_scatter(self, full: Tensor) -> Tensor:
        parts = full.reshape(len(self.ranks), *self.parameter.shape).contiguous()
        if len(self.ranks) == 1:
            return parts[0]
        own = parts.new_empty(self.parameter.shape)
        _communication.reduce_scatter(own, parts, "sum", self.ranks)
        return own

    def split(self, full: Tensor) -> list[Tensor]:
        """The parameters, as views of the full tensor."""
        parts = full.split([*self.sizes, self.padding])
        return [part.view(shape) for part, shape in zip(parts[:-1], self.shapes, strict=True)]


@dataclass(eq=False)
class Slot:
    """A module's attribute that held a parameter. It holds the full value while that is in use."""

    module: nn.Module
    name: str
    shard: Shard
    position: int  # among the shard's parameters
    idle: nn.Parameter | None  # the shard, unless it is flattened
    # The backward passes of two calls of one module can overlap.
    values: list[Tensor] = field(default_factory=list)

    def push(self, value: Tensor) -> None:
        if not self.values and self.module._parameters.get(self.name) is not self.idle:
            raise RuntimeError(
                f"{type(self.module).__name__}.{self.name} was replaced after it was sharded; "
                "change parameters in place, or before wrapping the model"
            )
        self.values.append(value)
        self.show()

    def remove(self, value: Tensor) -> None:
        self.values = [other for other in self.values if other is not value]
        self.show()

    def show(self) -> None:
        value = self.values[-1] if self.values else self.idle
        self.module._parameters[self.name] = value  # type: ignore[assignment]


def slots_of(module: nn.Module) -> dict[str, Slot]:
    slots: dict[str, Slot] = vars(module).get("_fsdp_slots", {})
    return slots


def unsharded(modules: Sequence[nn.Module]) -> dict[nn.Parameter, list[tuple[nn.Module, str]]]:
    """The parameters that are still whole, each with all the attributes that hold it."""
    holders = defaultdict(list)
    for module in modules:
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            if not hasattr(parameter, "_is_sharded"):
                holders[parameter].append((module, name))
    return holders


def shard_parameters(
    modules: Sequence[nn.Module],
    holders: dict[nn.Parameter, list[tuple[nn.Module, str]]],
    ranks: Ranks,
    flatten: bool,
    on_dim_0: bool,
) -> list[Slot]:
    """Replaces the parameters with shards. Flattened ones go to the first module."""
    groups = defaultdict(list)
    for parameter in holders:
        # A weight that is tied to one in another wrapper has a shard already.
        if not hasattr(parameter, "_fsdp_shard"):
            kind = parameter.dtype, parameter.requires_grad
            groups[kind if flatten else id(parameter)].append(parameter)
    for number, group in enumerate(groups.values()):
        # Initialising a parameter on the meta device replaces it.
        values = [getattr(*holders[parameter][0]) for parameter in group]
        shard = Shard(values, ranks, on_dim_0 and not flatten)
        if flatten:
            modules[0].register_parameter(f"flat_param_{number}", shard.parameter)
        for position, parameter in enumerate(group):
            vars(parameter)["_fsdp_shard"] = shard, position, None if flatten else shard.parameter
    for parameter, attributes in holders.items():
        for module, name in attributes:
            slot = Slot(module, name, *vars(parameter)["_fsdp_shard"])
            vars(module).setdefault("_fsdp_slots", {})[name] = slot
            slot.show()
    return [slot for module in modules for slot in slots_of(module).values()]
