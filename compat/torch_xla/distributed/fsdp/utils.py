"""Changes to a module's forward pass that scripts make before they shard it."""

import functools
from collections.abc import Callable
from types import MethodType

from torch import Tensor, nn

from torch_xla._left_out import refuse_all
from torch_xla.utils.checkpoint import checkpoint

__getattr__ = refuse_all("Use torch.nn.functional.linear and the collectives of xm.")


def checkpoint_module(module: nn.Module) -> nn.Module:
    """Makes the module compute its forward pass again for the backward pass."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"checkpoint_module takes a module, not a {type(module).__name__}")
    # All of it is run again, side effects included. Ops that nothing reads cost nothing.
    module.forward = functools.partial(
        checkpoint, module.forward, use_reentrant=False, early_stop=False
    )
    return module


def apply_xla_patch_to_nn_linear(
    module: nn.Module, patched_function: Callable[[nn.Linear, Tensor], Tensor] | None = None
) -> nn.Module:
    """Makes `patched_function(layer, input)` the forward pass of each plain linear layer.

    There is no default patch, because a linear layer saves a view of its weight and not a copy.
    """
    if patched_function is not None:
        for layer in module.modules():
            if getattr(layer.forward, "__func__", None) is nn.Linear.forward:
                layer.forward = MethodType(patched_function, layer)
    return module
