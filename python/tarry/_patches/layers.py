"""Patches for single layers."""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey

from tarry import _composites
from tarry._imports import after_import
from tarry._patches.tools import NAME, Function, replaces


def apply() -> None:
    _patch_transformer_encoder()
    if hasattr(torch.nn, "LinearCrossEntropyOptions"):  # PyTorch 2.11 lacks it
        _patch_chunked_loss()
    after_import("torch.export.decomp_utils", _patch_exported_cells)
    after_import("kernels._internals.layer.kernelize", _patch_hub_kernels)


def _patch_transformer_encoder() -> None:
    """Makes the encoder mask the padding where it would otherwise use a nested tensor."""

    @replaces(torch.nn.TransformerEncoder, "forward")
    def forward(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with _untraced_nesting() if torch.jit.is_tracing() else contextlib.nullcontext():
                return original(self, *args, **kwargs)
        except _composites.NestedTensorWanted as wanted:
            x, padding = wanted.padded, wanted.padding
        # What the padding holds must not matter, even if it is NaN.
        x = x.masked_fill(padding[..., None], 0)
        for layer in self.layers:
            x = layer(x, src_mask=None, is_causal=False, src_key_padding_mask=padding)
        x = x.masked_fill(padding[..., None], 0)
        return x if self.norm is None else self.norm(x)


def _patch_chunked_loss() -> None:
    """On unknown devices, `linear_cross_entropy` accumulates half types without widening them."""

    @replaces(torch.nn.LinearCrossEntropyOptions, "_adjust")
    def adjust(original: Function, *args: Any, **kwargs: Any) -> Any:
        if getattr(kwargs.get("device"), "type", None) == NAME:
            kwargs["device"] = torch.device("cpu")
        return original(*args, **kwargs)


@contextlib.contextmanager
def _untraced_nesting() -> Iterator[None]:
    """Bypasses TorchScript's tracer, which crashes if an op that it is recording raises."""
    original = torch._nested_tensor_from_mask

    def nest(padded: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        function: Function = _composites.nest if padded.device.type == NAME else original
        return function(padded, *args, **kwargs)

    torch._nested_tensor_from_mask = nest  # type: ignore[assignment]
    try:
        yield
    finally:
        torch._nested_tensor_from_mask = original


def _patch_exported_cells(module: types.ModuleType) -> None:
    """`torch.export` decomposes below autograd, and so would miss the device's decompositions."""

    def decompose(op: Any, gates: torch.Tensor, *args: Any) -> Any:
        if gates.device.type != NAME:
            return NotImplemented
        return op._op_dk(DispatchKey.AutogradPrivateUse1, gates, *args)

    @replaces(module.CustomDecompTable, "__init__")
    def initialise(original: Function, self: Any) -> None:
        original(self)
        for cell in (torch.ops.aten._thnn_fused_lstm_cell, torch.ops.aten._thnn_fused_gru_cell):
            self.decomp_table[cell.default] = functools.partial(decompose, cell.default)


def _patch_hub_kernels(module: types.ModuleType) -> None:
    """`from_pretrained(device_map=...)` asks Hugging Face's `kernels` for faster layers.

    That package rejects unknown device names, although it can run without kernels.
    """
    if not hasattr(module, "_validate_device_type"):
        return

    @replaces(module, "_validate_device_type")
    def validate(original: Function, device_type: str) -> None:
        if device_type != NAME:
            original(device_type)
