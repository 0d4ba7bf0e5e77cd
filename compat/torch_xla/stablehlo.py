"""Exported programs as StableHLO text.

The text is for reading: nothing says which tensors and scalars are its arguments. So calls, and
`load`, use the exported program itself.
"""

import copy
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from torch_xla import _engine, _steps
from torch_xla._engine import tarry
from torch_xla._left_out import BYTECODE, EXPORT, refuse_all, refused

__getattr__ = refuse_all(EXPORT)

_Path = str | os.PathLike[str]
_TEXT, _PROGRAM = "functions/forward.mlir", "program.pt2"


@dataclass
class StableHLOExportOptions:
    include_human_readable_text: bool = True
    override_tracing_arguments: tuple[Any, ...] | None = None
    override_tracing_kwargs: Mapping[str, Any] | None = None
    save_weights: bool = True
    inline_all_constant: bool = True
    export_weights: bool = True
    custom_ops_allowed_in_graph: set[str] = field(default_factory=set)
    export_node_metadata: bool = False


def _copy_to(exported: ExportedProgram, device: torch.device | str) -> ExportedProgram:
    from torch.export.passes import move_to_device_pass  # slow to import

    return move_to_device_pass(copy.deepcopy(exported), device)


def _upload(data: Any) -> Any:
    return pytree.tree_map_only(Tensor, lambda x: x.to(_engine.resolve(None)), data)


def _text_of(exported: ExportedProgram, args: Any, kwargs: Any) -> str:
    # The program may write to its buffers and its arguments, so it gets copies.
    module = _copy_to(exported, _engine.resolve(None)).module()
    args, kwargs = pytree.tree_map_only(Tensor, Tensor.clone, _upload((args, dict(kwargs or {}))))
    with _steps.mode("lazy"), tarry.step(full_graph=True), torch.no_grad():
        # A result of the text is a whole storage, so a view needs one of its own.
        results = [
            leaf.clone(memory_format=torch.contiguous_format)
            for leaf in pytree.tree_leaves(module(*args, **kwargs))
            if isinstance(leaf, Tensor)
        ]
        text = tarry.stablehlo(*results)
        del results  # so that the end of the step does not compute them
    if text.count("func.func @main") > 1:
        raise RuntimeError(
            "the model cannot be one StableHLO module, because it has an op without a lowering; "
            "run it under tarry.explain() to see which"
        )
    return text


class StableHLOGraphModule:
    """An exported program with its text. Calling it runs the program on the device."""

    get_stablehlo_bytecode = refused("get_stablehlo_bytecode", BYTECODE)

    def __init__(self, exported: ExportedProgram, text: str, saves_weights: bool = True) -> None:
        self._exported, self._text, self._saves_weights = exported, text, saves_weights

    @functools.cached_property
    def _module(self) -> Callable[..., Any]:
        return _copy_to(self._exported, _engine.resolve(None)).module()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module
        with torch.no_grad():
            return module(*_upload(args), **_upload(kwargs))

    def evaluate(self, method_name: str, args: tuple[Any, ...]) -> Any:
        _check_method(method_name)
        return self(*args)

    def get_stablehlo_text(self, method_name: str | None = None) -> str:
        _check_method(method_name)
        return self._text

    def save(self, directory_path: _Path, options: StableHLOExportOptions | None = None) -> None:
        folder = Path(directory_path)
        (folder / _TEXT).parent.mkdir(parents=True, exist_ok=True)
        (folder / _TEXT).write_text(self._text)
        if self._saves_weights and (options is None or options.save_weights):
            torch.export.save(self._exported, folder / _PROGRAM)
        else:  # that of an earlier save would not match the text
            (folder / _PROGRAM).unlink(missing_ok=True)

    @classmethod
    def load(cls, directory_path: _Path) -> "StableHLOGraphModule":
        folder = Path(directory_path)
        if not (folder / _PROGRAM).exists():
            raise FileNotFoundError(
                f"{folder} has no {_PROGRAM}: Tarry loads only what it has saved with its weights"
            )
        return cls(torch.export.load(folder / _PROGRAM), (folder / _TEXT).read_text())


def _check_method(name: str | None) -> None:
    if name not in (None, "forward"):
        raise KeyError(f"the only method is 'forward', not {name!r}")


def exported_program_to_stablehlo(
    exported_model: ExportedProgram, options: StableHLOExportOptions | None = None
) -> StableHLOGraphModule:
    if not isinstance(exported_model, ExportedProgram):
        kind = type(exported_model).__name__
        raise TypeError(f"expected the result of torch.export.export, not a {kind}")
    options = options or StableHLOExportOptions()
    inputs = exported_model.example_inputs
    if options.override_tracing_arguments is not None:
        inputs = options.override_tracing_arguments, options.override_tracing_kwargs
    if inputs is None:
        raise ValueError("the program has no example inputs; give override_tracing_arguments")
    text = _text_of(exported_model, *inputs)
    return StableHLOGraphModule(_copy_to(exported_model, "cpu"), text, options.export_weights)


def save_as_stablehlo(
    exported_model: ExportedProgram,
    stablehlo_dir: _Path,
    options: StableHLOExportOptions | None = None,
) -> None:
    exported_program_to_stablehlo(exported_model, options).save(stablehlo_dir, options)


def save_torch_model_as_stablehlo(
    torchmodel: torch.nn.Module,
    args: tuple[Any, ...],
    path: _Path,
    options: StableHLOExportOptions | None = None,
) -> None:
    save_as_stablehlo(torch.export.export(torchmodel, args), path, options)
