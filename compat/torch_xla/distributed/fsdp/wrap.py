"""Policies that choose the modules to shard, and the walk that applies one.

A policy is asked twice about a module: with `recurse`, whether to visit its children, and without,
whether to wrap it. `unwrapped_params` counts the elements that no inner wrapper has taken.
"""

from collections.abc import Callable, Collection
from typing import Any

from torch import nn
from torch.nn import Module

_LEAVES: set[type] = {nn.MultiheadAttention}  # it reads its child's weight without calling it
_CONTAINERS: set[type] = {nn.ModuleList, nn.ModuleDict}  # they have no forward pass


def always_wrap_policy(*args: Any, **kwargs: Any) -> bool:
    return True


def lambda_auto_wrap_policy(
    module: Module, recurse: bool, unwrapped_params: int, lambda_fn: Callable[[Module], bool]
) -> bool:
    return recurse or lambda_fn(module)


def transformer_auto_wrap_policy(
    module: Module, recurse: bool, unwrapped_params: int, transformer_layer_cls: Collection[type]
) -> bool:
    return recurse or isinstance(module, tuple(transformer_layer_cls))


def size_based_auto_wrap_policy(
    module: Module,
    recurse: bool,
    unwrapped_params: int,
    min_num_params: float = 1e8,
    force_leaf_modules: Collection[type] | None = None,
    exclude_wrap_modules: Collection[type] | None = None,
) -> bool:
    skipped = force_leaf_modules if recurse else exclude_wrap_modules
    if skipped is None:
        skipped = _LEAVES if recurse else _CONTAINERS
    return unwrapped_params >= min_num_params and not isinstance(module, tuple(skipped))


# Scripts extend the defaults through these names.
vars(size_based_auto_wrap_policy).update(
    FORCE_LEAF_MODULES=_LEAVES, EXCLUDE_WRAP_MODULES=_CONTAINERS
)


def recursive_wrap(
    module: Module,
    auto_wrap_policy: Callable[..., bool],
    wrapper_cls: Callable[..., Module],
    ignored_modules: Collection[Module],
    ignored_params: Collection[nn.Parameter],
    only_wrap_children: bool = False,
    **kwargs: Any,
) -> tuple[Module, int]:
    """Replaces the chosen modules with `wrapper_cls(module, **kwargs)`, innermost first.

    Returns the module or its wrapper, and the number of parameter elements that were wrapped.
    """
    for name, value in (("auto_wrap_policy", auto_wrap_policy), ("wrapper_cls", wrapper_cls)):
        if not callable(value):
            raise TypeError(f"{name} must be callable, not {value!r}")
    if isinstance(wrapper_cls, type):
        for name, child in module.named_modules():
            if isinstance(child, wrapper_cls) and child not in ignored_modules:
                raise ValueError(f"auto_wrap_policy cannot apply: {name!r} is already wrapped")
    ignored = {id(parameter) for parameter in ignored_params}
    replacements: dict[Module, Module] = {}  # a module with several names gets one wrapper

    def visit(module: Module, may_wrap: bool) -> tuple[Module, int]:
        total = sum(p.numel() for p in module.parameters() if id(p) not in ignored)
        if not auto_wrap_policy(module=module, recurse=True, unwrapped_params=total):
            return module, 0
        wrapped = 0
        for name, child in list(module._modules.items()):
            if child is None or child in ignored_modules:
                continue
            if child not in replacements:
                replacements[child], count = visit(child, True)
                wrapped += count
            setattr(module, name, replacements[child])
        rest = total - wrapped
        if may_wrap and auto_wrap_policy(module=module, recurse=False, unwrapped_params=rest):
            return wrapper_cls(module, **kwargs | getattr(module, "_wrap_overrides", {})), total
        return module, wrapped

    return visit(module, not only_wrap_children)
