"""Patches for the device's loops: `nn.RNN`, `nn.LSTM`, `nn.GRU` and `scan`."""

import types
from typing import Any

import torch
from torch._C import DispatchKey

from tarry import _scan
from tarry._imports import after_import
from tarry._patches.tools import Function, replaces

LAYERS = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}


def apply() -> None:
    _patch_python_dispatcher()
    for tracer in ("torch._subclasses.functional_tensor", "torch.fx.experimental.proxy_tensor"):
        after_import(tracer, _patch_late_decomposition)
    after_import("torch._higher_order_ops.scan", _patch_scan)
    after_import("torch.utils.flop_counter", _patch_flop_counter)


def _is_layer(op: Any) -> bool:
    return isinstance(op, torch._ops.OpOverload) and op._schema.name in LAYERS


def _patch_python_dispatcher() -> None:
    """Tracing uses decompositions in Python, which the device's kernels would outrank."""
    own_keys = DispatchKey.AutogradPrivateUse1, DispatchKey.PrivateUse1
    composite = DispatchKey.CompositeImplicitAutograd

    @replaces(torch._ops, "resolve_key")
    def resolve_key(original: Function, op: Any, key: DispatchKey) -> Any:
        if key in own_keys and key not in op.py_kernels and _is_layer(op):
            return composite
        return original(op, key)


def _patch_late_decomposition(module: types.ModuleType) -> None:
    """Export and inference mode would keep a composite op whole if the device has a kernel."""

    @replaces(module, "autograd_would_have_decomposed")
    def would_have_decomposed(original: Function, op: Any, arguments: Any) -> Any:
        return _is_layer(op) or original(op, arguments)


def _patch_scan(module: types.ModuleType) -> None:
    """PyTorch's kernel unrolls a scan. Its gradient is another scan, which comes here too."""

    def run(body: Function, init: Any, xs: Any, others: Any, *rest: Any, **writes: Any) -> Any:
        if not xs or len(xs[0]) == 0 or any([*rest, *writes.values()]):
            return module.scan_op_dense(body, init, xs, others, *rest, **writes)
        return tuple(_scan.scan(lambda *x: module.call_operator(body, *x, *others), init, xs))

    module.scan_op.py_impl(DispatchKey.PrivateUse1)(run)


def _patch_flop_counter(module: types.ModuleType) -> None:
    """Counts the matmuls of the unrolled layer. The formulas get shapes in place of tensors."""

    def flops(rows: int, weights: list[torch.Size]) -> int:
        return 2 * rows * sum(weight.numel() for weight in weights if len(weight) == 2)

    def forward(cell: str, x: torch.Size, state: Any, weights: Any, *_: Any, **__: Any) -> int:
        return flops(x[:-1].numel(), weights)

    def backward(cell: str, x: torch.Size, state: Any, weights: Any, *rest: Any, **_: Any) -> int:
        rows, wanted, (directions, batch) = x[:-1].numel(), rest[-1], state[0][:2]
        each = len(weights) // directions
        trained = [w for w, own in zip(weights, wanted[1 + len(state) :], strict=True) if own]
        return (
            flops(rows, [*weights, *trained])
            - (0 if wanted[0] else flops(rows, weights[::each]))
            - (0 if wanted[1] else flops(batch, weights[1::each]))
        )

    module.register_flop_formula(torch.ops.tarry.rnn_layer)(forward)
    module.register_flop_formula(torch.ops.tarry.rnn_layer_backward)(backward)
