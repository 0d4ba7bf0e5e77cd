"""Patches for single layers."""

import types
from typing import Any

import torch

from tarry import _composites
from tarry._imports import after_import
from tarry._patches.tools import NAME, Function, replaces


def apply() -> None:
    _patch_transformer_encoder()
    _patch_chunked_loss()
    after_import("kernels._internals.layer.kernelize", _patch_hub_kernels)


def _patch_transformer_encoder() -> None:
    """Where the encoder would drop the padding by means of a nested tensor, it masks it instead."""

    @replaces(torch.nn.TransformerEncoder, "forward")
    def forward(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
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
    """On devices that it does not know, `linear_cross_entropy` sums half types as they are."""

    @replaces(torch.nn.LinearCrossEntropyOptions, "_adjust")
    def adjust(original: Function, *args: Any, **kwargs: Any) -> Any:
        if getattr(kwargs.get("device"), "type", None) == NAME:
            kwargs["device"] = torch.device("cpu")
        return original(*args, **kwargs)


def _patch_hub_kernels(module: types.ModuleType) -> None:
    """`from_pretrained(device_map=...)` asks Hugging Face's `kernels` for faster layers.

    That refuses the names of devices that it does not know, though it can do without kernels.
    """
    if not hasattr(module, "_validate_device_type"):
        return

    @replaces(module, "_validate_device_type")
    def validate(original: Function, device_type: str) -> None:
        if device_type != NAME:
            original(device_type)
