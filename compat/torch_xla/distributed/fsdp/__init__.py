"""Left out: XlaFullyShardedDataParallel. Only its activation checkpointing helper is provided."""

import functools

import torch

from torch_xla._left_out import FSDP, refuse_all
from torch_xla.distributed.fsdp import utils, wrap
from torch_xla.utils.checkpoint import checkpoint

__all__ = ["checkpoint_module", "utils", "wrap"]
__getattr__ = refuse_all(FSDP)


def checkpoint_module(module: torch.nn.Module) -> torch.nn.Module:
    """Makes the module compute its forward pass again for the backward pass."""
    module.forward = functools.partial(checkpoint, module.forward, use_reentrant=False)
    return module
