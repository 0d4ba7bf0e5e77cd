"""Checkpoints with a file for each tensor, so that the host holds one tensor at a time."""

import itertools
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torch_xla import _nests, _steps
from torch_xla.core import xla_model as xm


@dataclass
class TensorReference:
    """A placeholder in the main file for the tensor with this number."""

    tid: int


def _file(path: str | os.PathLike[str], number: int) -> Path:
    return Path(f"{os.fspath(path)}.tensors", f"tensor_{number}.pt")


def save(
    data: Any, path: str | os.PathLike[str], master_only: bool = True, global_master: bool = False
) -> None:
    _steps.cut()  # on every rank, since the step may hold collectives
    if master_only and not xm.is_master_ordinal(local=not global_master):
        return
    numbers, folder = itertools.count(), _file(path, 0).parent
    # Write to a temporary folder, so that an earlier checkpoint survives if the save fails.
    with tempfile.TemporaryDirectory(dir=folder.parent) as drafts:
        draft = Path(drafts, "draft")
        _file(draft, 0).parent.mkdir()

        def write(tensor: torch.Tensor) -> Any:
            if not xm.is_xla_tensor(tensor):
                return tensor
            reference = TensorReference(next(numbers))
            torch.save(_nests.to_cpu(tensor), _file(draft, reference.tid))
            return reference

        torch.save(_nests.replace(torch.Tensor, write, data), draft)
        if folder.exists():
            folder.rename(Path(drafts, "old"))
        _file(draft, 0).parent.rename(folder)
        draft.replace(path)


def load(path: str | os.PathLike[str]) -> Any:
    """The tensors come back on the CPU."""
    with torch.serialization.safe_globals([TensorReference]):
        skeleton = torch.load(path)
    return _nests.replace(
        TensorReference, lambda found: torch.load(_file(path, found.tid)), skeleton
    )
