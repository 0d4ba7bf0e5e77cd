"""Patches for models that torchao or `torch.ao` quantises."""

import types
from typing import Any

import torch
from torch import Tensor

from tarry._imports import after_import
from tarry._patches.tools import NAME, Function, replaces


def apply() -> None:
    after_import("torchao.kernel.intmm", _patch_integer_matmul)
    _patch_dynamic_layers()


def _patch_integer_matmul(module: types.ModuleType) -> None:
    """torchao prints its operand to see whether that is fake, which reads it in every layer."""
    if not hasattr(module, "safe_int_mm"):
        return

    @replaces(module, "safe_int_mm")
    def multiply(original: Function, input: Tensor, mat2: Tensor) -> Any:
        return (torch._int_mm if input.device.type == NAME else original)(input, mat2)


def _patch_dynamic_layers() -> None:
    """`quantize_dynamic` needs tensors of a quantised dtype, which the device does not have."""

    @replaces(torch.ao.quantization, "quantize_dynamic")
    def quantize(original: Function, model: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if any(x.device.type == NAME for x in model.parameters()):
            raise NotImplementedError(
                "tarry: quantize_dynamic cannot take a model on the device. Use "
                'tarry.quantize(model, "int8", activations="int8").'
            )
        return original(model, *args, **kwargs)
