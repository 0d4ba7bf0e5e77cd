"""PyTorch's kernels read global state, such as the default dtype, when they run.

A deferred fallback must see that state as it was when the op was called. So pending fallbacks
are finished before it changes.
"""

from typing import Any

import torch

from tarry._native import native
from tarry._patches.tools import Function, replaces

# Setters in `torch._C`, each with a test of whether a call would change anything.
_SETTERS: dict[str, Function] = {
    "_set_default_dtype": lambda dtype: dtype != torch.get_default_dtype(),
    "_set_default_tensor_type": lambda kind: True,
    "_set_deterministic_algorithms": lambda mode, warn_only=False: (
        mode != torch.are_deterministic_algorithms_enabled()
        or warn_only != torch.is_deterministic_algorithms_warn_only_enabled()
    ),
    "_set_float32_matmul_precision": lambda precision: True,
    "_set_fp32_precision_setter": lambda backend, op, precision: (
        backend != "cuda" and precision != torch._C._get_fp32_precision_getter(backend, op)
    ),
    "_set_mkldnn_enabled": lambda on: on != torch._C._get_mkldnn_enabled(),
    "_set_nnpack_enabled": lambda on: on != torch._C._get_nnpack_enabled(),
}


def apply() -> None:
    for name, changes in _SETTERS.items():
        _finish_before(torch._C, name, changes)
    # This property captured the original setter when PyTorch was imported.
    enabled = vars(type(torch.backends.mkldnn))["enabled"]
    _finish_before(enabled, "setter", _SETTERS["_set_mkldnn_enabled"])

    # The flag is per thread, and a waiting thread may run short programs itself.
    @replaces(torch, "set_flush_denormal")
    def set_flush(original: Function, mode: bool) -> Any:
        if native.has_started():
            native.finish_all("a change of set_flush_denormal", False)
        return original(mode)


def _finish_before(owner: object, name: str, changes: Function) -> None:
    @replaces(owner, name)
    def set_state(original: Function, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and native.has_started() and changes(*args, **kwargs):
            native.finish_all("a change of PyTorch's global state", True)
        return original(*args, **kwargs)
