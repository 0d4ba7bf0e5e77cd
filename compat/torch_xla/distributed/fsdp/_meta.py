"""Gives values to modules that were built on the meta device."""

from collections.abc import Callable, Sequence

import torch
from torch import nn


def _on_meta(modules: Sequence[nn.Module]) -> list[nn.Module]:
    return [m for m in modules if any(t.is_meta for t in (*m.parameters(False), *m.buffers(False)))]


def _reset(root: nn.Module, empty: Sequence[nn.Module]) -> None:
    for module in empty:
        if not (hasattr(module, "reset_parameters") or hasattr(root, "reset_parameters")):
            raise ValueError(
                f"{type(module).__name__} is on the meta device and has no reset_parameters(); "
                "pass param_init_fn"
            )
        module.to_empty(device="cpu", recurse=False)
    # The root comes last, because it may override what its children chose.
    for module in (*(module for module in empty if module is not root), root):
        if reset := getattr(module, "reset_parameters", None):
            reset()


class _Initialised(nn.Module):
    """Stands in for a sharded module, so that initialising its parent leaves the shards alone."""

    def reset_parameters(self) -> None:
        pass


@torch.no_grad()
def materialize(
    modules: Sequence[nn.Module],
    wrappers: Sequence[nn.Module],
    param_init_fn: Callable[[nn.Module], object] | None,
) -> None:
    """`modules` start with their root, and `wrappers` are the sharded modules below them."""
    if not (empty := _on_meta(modules)):
        return
    hidden = {wrapper: wrapper._fsdp_wrapped_module for wrapper in wrappers}
    try:
        for wrapper in wrappers:
            wrapper._fsdp_wrapped_module = _Initialised()
        if param_init_fn is None:
            _reset(modules[0], empty)
        else:
            param_init_fn(modules[0])
    finally:
        for wrapper, module in hidden.items():
            wrapper._fsdp_wrapped_module = module
    if left := _on_meta(modules):
        raise ValueError(f"param_init_fn left {type(left[0]).__name__} on the meta device")
