"""Pending work as StableHLO text."""

import torch

from tarry._native import native


def stablehlo(*tensors: torch.Tensor) -> str:
    """The program that would compute these tensors; without any, all that this thread has pending.

    It launches nothing, and needs no plugin. Its arguments and results are whole storages. Where
    an op has to run on the host, one module ends and the next begins.
    """
    return native.stablehlo(tensors)
