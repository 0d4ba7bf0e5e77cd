"""Saves the tensors of two runs, and reports where they differ.

Also a command: `python -m torch_xla.debug.model_comparator FOLDER FOLDER`.
"""

import argparse
import os
import sys
import textwrap
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor

from torch_xla.core import xla_model as xm

_Path = str | os.PathLike[str]

_folder: _Path | None = None
_saved: Counter[Path] = Counter()


def configure(save_dir: _Path | None) -> None:
    """Without a folder here or in `MODELCMP_SAVEDIR`, `save` does nothing."""
    global _folder
    _folder = save_dir
    _saved.clear()


def save(name: str | None, tensor: Tensor, step: int | None = None) -> Tensor:
    """Writes `[step-<step>/]<name>.<count>`. Without a name, the caller's line gives one."""
    folder = os.environ.get("MODELCMP_SAVEDIR") if _folder is None else _folder
    if folder is None:
        return tensor
    on_cpu = tensor.detach().cpu()  # on every rank, since the step may hold collectives
    if xm.is_master_ordinal():
        if name is None:
            caller = sys._getframe(1)
            name = f"{Path(caller.f_code.co_filename).name}.l{caller.f_lineno}"
        stem = Path(folder, "" if step is None else f"step-{step}", name)
        stem.parent.mkdir(parents=True, exist_ok=True)
        torch.save(on_cpu, f"{stem}.{_saved[stem]}")
        _saved[stem] += 1
    return tensor


def compare_tensors(
    tensor1: Tensor, tensor2: Tensor, rtol: float = 1e-5, atol: float = 1e-8, max_diffs: int = 25
) -> str:
    """A line for each of the largest differences, so nothing if the tensors agree."""
    if tensor1.shape != tensor2.shape:
        return f"The shapes differ: {list(tensor1.shape)} vs. {list(tensor2.shape)}\n"
    first, second = tensor1.detach().cpu(), tensor2.detach().cpu()
    wide = torch.promote_types(torch.result_type(first, second), torch.float64)
    a, b = first.to(wide), second.to(wide)
    errors = (a - b).abs()
    is_near = errors <= (torch.maximum(a.abs(), b.abs()) * rtol).clamp_min(atol)
    differs = ~((is_near & errors.isfinite()) | (a == b) | (a.isnan() & b.isnan()))
    order = errors[differs].argsort(descending=True, stable=True)
    report = ""
    for index in differs.nonzero()[order[:max_diffs]].tolist():
        one, other, error = (x[tuple(index)].item() for x in (first, second, errors))
        report += f"{index}: {one} vs. {other}\terror={error}\n"
    if len(order) > max_diffs:
        report += f"... and {len(order) - max_diffs} more\n"
    return report


def tensor_file_compare(
    path1: _Path, path2: _Path, rtol: float = 1e-5, atol: float = 1e-8, max_diffs: int = 25
) -> str:
    lines = compare_tensors(torch.load(path1), torch.load(path2), rtol, atol, max_diffs)
    return lines and f"{path1} differs from {path2}:\n{textwrap.indent(lines, '  ')}"


def _files_in(folder: _Path) -> set[Path]:
    if not Path(folder).is_dir():
        raise FileNotFoundError(f"there is no folder {folder}")
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in files if path.suffix[1:].isdecimal()}


def compare(
    save_dir1: _Path, save_dir2: _Path, rtol: float = 1e-5, atol: float = 1e-8, max_diffs: int = 25
) -> str:
    first, second = _files_in(save_dir1), _files_in(save_dir2)
    report = ""
    for file in sorted(first | second):
        if file in first and file in second:
            paths = Path(save_dir1, file), Path(save_dir2, file)
            report += tensor_file_compare(*paths, rtol, atol, max_diffs)
        else:
            report += f"{file} is not in {save_dir2 if file in first else save_dir1}\n"
    return report


def _main() -> None:
    parser = argparse.ArgumentParser(description="Reports where two runs' saved tensors differ.")
    parser.add_argument("save_dir1")
    parser.add_argument("save_dir2")
    for option, kind in ("--rtol", float), ("--atol", float), ("--max_diffs", int):
        parser.add_argument(option, type=kind, default=argparse.SUPPRESS)
    sys.exit(compare(**vars(parser.parse_args())) or 0)


if __name__ == "__main__":
    _main()
