"""Checkpoints of sharded tensors, in the format of `torch.distributed.checkpoint`."""

import torch
from torch.optim import Optimizer

from torch_xla import _steps
from torch_xla._engine import tarry
from torch_xla.experimental.distributed_checkpoint.manager import CheckpointManager
from torch_xla.experimental.distributed_checkpoint.planners import SPMDLoadPlanner, SPMDSavePlanner

__all__ = ["CheckpointManager", "SPMDLoadPlanner", "SPMDSavePlanner", "prime_optimizer"]


def prime_optimizer(optimizer: Optimizer) -> Optimizer:
    """Takes a step with gradients of zero, so that there is a state to load into."""
    _steps.sync(wait=True)
    for group in optimizer.param_groups:
        for parameter in (p for p in group["params"] if p.requires_grad):
            parameter.grad = torch.zeros_like(parameter)
            if (sharding := tarry.spmd.sharding_of(parameter)) is not None:
                sharding.apply(parameter.grad)
    optimizer.step()
    _steps.sync(wait=True)
    return optimizer
