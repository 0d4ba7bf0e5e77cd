"""Moves the tensors inside checkpoints, payloads and other nested data."""

import copy
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from torch_xla._engine import resolve

Item = TypeVar("Item")


class DataWrapper:
    """A base for containers that list their tensors themselves."""

    def get_tensors(self) -> Sequence[Any]:
        raise NotImplementedError(f"{type(self).__name__} has to define get_tensors")

    def from_tensors(self, tensors: Sequence[Any]) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define from_tensors")


def replace(kind: type[Item], function: Callable[[Item], Any], data: Any) -> Any:
    """Replaces each item of a kind, but for the keys of dicts."""
    return replace_selected(lambda item: isinstance(item, kind), function, data, in_keys=False)


def replace_selected(
    select: Callable[[Any], bool], function: Callable[[Any], Any], data: Any, in_keys: bool
) -> Any:
    """Only the containers and objects that hold a changed item are copied."""
    done: dict[int, tuple[Any, Any]] = {}  # keeps the originals alive, so that no id is reused

    def visit(item: Any) -> Any:
        if id(item) not in done:
            done[id(item)] = item, item  # stops the recursion on a cycle
            done[id(item)] = item, rebuild(item)
        return done[id(item)][1]

    def replacements(items: Any) -> dict[Any, Any]:
        return {key: new for key, old in items if (new := visit(old)) is not old}

    def rebuild_dict(old: dict[Any, Any]) -> dict[Any, Any]:
        entries = [(visit(key) if in_keys else key, visit(value)) for key, value in old.items()]
        pairs = list(zip(entries, old.items(), strict=True))
        has_new_keys = any(new[0] is not key for new, (key, _) in pairs)
        if not has_new_keys and all(new[1] is value for new, (_, value) in pairs):
            return old
        result = copy.copy(old)  # keeps a state dict's `_metadata`
        if has_new_keys:
            result.clear()
        for key, value in entries:
            result[key] = value
        return result

    def rebuild(item: Any) -> Any:
        if select(item):
            return function(item)
        if isinstance(item, DataWrapper):
            tensors = list(item.get_tensors())
            if (new := visit(tensors)) is not tensors:
                item = item.from_tensors(new)
        elif isinstance(item, dict):
            item = rebuild_dict(item)
        elif isinstance(item, list | tuple | set):
            if changed := replacements(enumerate(item)):
                values = [changed.get(index, old) for index, old in enumerate(item)]
                item = getattr(type(item), "_make", type(item))(values)
        elif hasattr(item, "__dict__") and not isinstance(item, type | ModuleType):
            changed = replacements(vars(item).items())
            if changed and (clone := copy.copy(item)) is not item:
                vars(clone).update(changed)
                item = clone
        return item

    return visit(data)


def _moved(data: Any, source: str, target: torch.device) -> Any:
    """Moves tensors, keeping weights tied even though a state dict has one tensor per name."""
    copies: dict[tuple[object, ...], Tensor] = {}

    def move(tensor: Tensor) -> Tensor:
        if tensor.device.type != source:
            return tensor
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            return tensor.to(target)
        place = tensor.untyped_storage().data_ptr(), tensor.storage_offset(), tensor.stride()
        key = *place, tensor.shape, tensor.dtype, tensor.is_conj(), tensor.is_neg()
        if key not in copies:
            copies[key] = tensor.detach().to(target)
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(copies[key], tensor.requires_grad)
        return copies[key].detach().requires_grad_(tensor.requires_grad and tensor.is_leaf)

    return replace(Tensor, move, data)


def to_cpu(data: Any) -> Any:
    return _moved(data, "xla", torch.device("cpu"))


def to_device(data: Any, device: torch.device | str) -> Any:
    return _moved(data, "cpu", resolve(device))
