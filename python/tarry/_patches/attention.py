"""Adds the device's attention ops to PyTorch's per-op and per-device tables."""

import functools
import types
from typing import Any

import torch
from torch import Tensor

from tarry._imports import after_import
from tarry._patches import autocast
from tarry._patches.tools import NAME, Function, replaces

aten = torch.ops.aten


def apply() -> None:
    after_import("torch.utils.flop_counter", _patch_flop_counter)
    after_import("torch.distributed.tensor", _patch_sharding_rules)
    after_import("torch.nn.attention.flex_attention", _patch_flex_devices)
    after_import("torch._higher_order_ops.flex_attention", _patch_flex_autocast)


def _patch_flop_counter(module: types.ModuleType) -> None:
    """Counts the matmuls of the unfused op: two in the forward pass, and four in the backward."""

    def forward(query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> int:
        return int(2 * query[:3].numel() * key[2] * (query[3] + value[3]))

    def backward(grad: Any, *args: Any, **kwargs: Any) -> int:
        return 2 * forward(*args)

    register = module.register_flop_formula
    register(aten._scaled_dot_product_fused_attention_overrideable)(forward)
    register(aten._scaled_dot_product_fused_attention_overrideable_backward)(backward)


def _patch_sharding_rules(module: types.ModuleType) -> None:
    """DTensor has rules only for CUDA's attention. Like those, these shard samples or heads."""
    from torch.distributed.tensor import DTensor, Replicate, Shard
    from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

    def strategy(results: list[int | None], schema: Any) -> Any:
        mesh = schema.get_mesh_from_args()
        if mesh.device_type != NAME:
            raise NotImplementedError(f"{schema.op} has a sharding strategy only on {NAME}")
        names = [argument.name for argument in schema.op._schema.arguments]
        given = dict(zip(names, schema.args_schema, strict=False)) | schema.kwargs_schema
        shapes = {name: x.shape for name, x in given.items() if isinstance(x, OpStrategy)}
        choices: list[Any] = []
        for axis in (None, 0, 1):
            # Each rank needs the keys of just its own heads, which uneven groups would break.
            heads = shapes["query"][1], shapes["key"][1]
            if axis == 1 and heads[0] != heads[1] and heads[1] % mesh.size():
                continue
            split = Replicate() if axis is None else Shard(axis)
            choice = [None if rank is None else split if rank else Replicate() for rank in results]
            for name, shape in shapes.items():
                if axis is not None and name in ("attn_mask", "attn_bias"):
                    own = axis + len(shape) - 4
                    choice.append(Shard(own) if own >= 0 and shape[own] > 1 else Replicate())
                else:
                    choice.append(split if shape else Replicate())
            choices.append(choice)
        found = expand_to_full_mesh_op_strategy(mesh, schema, choices, input_index=len(results))
        if "attn_mask" not in shapes:
            return found
        # DTensor does not redistribute a keyword argument, so the others must suit the mask.
        fixed = given["attn_mask"].strategies[0].output_spec.placements
        specs: list[Any] = found.strategies
        if suited := [spec for spec in specs if spec.input_specs[-1].placements == fixed]:
            return OpStrategy(suited)
        raise NotImplementedError(f"{schema.op} has no sharding strategy for a mask in {fixed}")

    # The rank of each result that is a tensor.
    ranks: dict[str, list[int | None]] = {
        "flash_attention_for_cpu": [4, 3],
        "flash_attention_for_cpu_backward": [4, 4, 4],
        "fused_attention_overrideable": [4, 3, None, None, None, None, 0, 0, None],
        "fused_attention_overrideable_backward": [4, 4, 4, None],
    }
    for name, results in ranks.items():
        DTensor._op_dispatcher.sharding_propagator.register_op_strategy(
            getattr(aten, f"_scaled_dot_product_{name}").default,
            functools.partial(strategy, results),
            RuntimeSchemaInfo(static_kwargkey=["attn_mask"], needs_pytree=True),
        )


def _patch_flex_devices(module: types.ModuleType) -> None:
    """`flex_attention` rejects devices that it has no kernels for, although it can run unfused."""

    @replaces(module, "_validate_device")
    def validate(original: Function, query: Tensor, key: Tensor, value: Tensor) -> None:
        if query.device.type != NAME:
            original(query, key, value)


def _patch_flex_autocast(module: types.ModuleType) -> None:
    def cast(*args: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(autocast.KEY)):
            return module.flex_attention_autocast_cuda(*args)

    module.flex_attention.py_impl(autocast.KEY)(cast)
