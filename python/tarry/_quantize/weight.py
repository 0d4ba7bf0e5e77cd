"""A quantised weight: what is stored of it, and the tensor that stands for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from tarry._quantize import rounding

VERSION = 1  # of the stored format
BITS = {"int8": 8, "int4": 4}


@dataclass(frozen=True)
class Scheme:
    weights: str
    activations: str | None
    group_size: int | None

    def __post_init__(self) -> None:
        if self.weights not in list(BITS):
            raise ValueError(f'tarry: weights must be "int8" or "int4", not {self.weights!r}')
        if self.activations not in (None, "int8"):
            raise ValueError(f'tarry: activations must be None or "int8", not {self.activations!r}')
        size = self.group_size
        if size is not None and (type(size) is not int or size <= 0 or size % rounding.BLOCK != 0):
            raise ValueError(f"tarry: group_size must be a positive multiple of 32, not {size!r}")


def check_version(version: object, subject: str) -> None:
    if version != VERSION:
        raise ValueError(
            f"tarry: {subject} is stored in version {version} of the format for quantised weights, "
            f"and this release reads version {VERSION}. Upgrade Tarry."
        )


class QuantizedWeight(nn.Module):
    """Layers whose weights were tied share one of these, and so stay tied however they are moved.

    It is a matrix with a row for each output. `transposed` says that the weight had a column.
    """

    def __init__(self, like: Tensor, scheme: Scheme, transposed: bool) -> None:
        """The tensors are on the CPU or the meta device, and have no values yet."""
        super().__init__()
        self.scheme, self.shape, self.transposed = scheme, like.shape, transposed
        rows, self.depth = self.as_matrix(like.to("meta")).shape
        self.bits = BITS[scheme.weights]
        default = self.depth if self.bits == 8 else rounding.BLOCK
        self.group_size = min(scheme.group_size or default, self.depth)
        blocks, groups = (math.ceil(self.depth / n) for n in (rounding.BLOCK, self.group_size))
        with torch.device("meta" if like.is_meta else "cpu"):
            if self.bits == 8:
                codes = torch.empty(rows, self.depth, dtype=torch.int8)
            else:
                codes = torch.empty(rows, blocks * rounding.BLOCK // 2, dtype=torch.uint8)
            self.codes = nn.Parameter(codes, False)
            self.scales = nn.Parameter(torch.empty(rows, groups, dtype=like.dtype), False)
            self.format = nn.Parameter(torch.tensor([VERSION, self.bits, self.group_size]), False)
        self.register_load_state_dict_pre_hook(check_formats)  # type: ignore[no-untyped-call]

    def as_matrix(self, weight: Tensor) -> Tensor:
        return weight.detach().t() if self.transposed else weight.detach().flatten(1)

    def assign(self, weight: Tensor) -> bool:
        """Rounds `weight`, and moves to its device. Returns False if it is not finite."""
        matrix, results = self.as_matrix(weight), (self.codes, self.scales)
        if not rounding.round_matrix(matrix, self.bits, self.group_size, *results):
            return False
        self.to(weight.device)
        return True

    def rows(self, codes: Tensor, scales: Tensor) -> Tensor:
        """Dequantises some rows, or all."""
        floats: Tensor = torch.ops.tarry.dequantize(codes, scales, self.depth, self.group_size)
        return floats.to(scales.dtype)

    def dequantize(self) -> Tensor:
        matrix = self.rows(self.codes, self.scales)
        return matrix.t() if self.transposed else matrix.reshape(self.shape)

    def as_tensor(self) -> Tensor:
        if torch.compiler.is_compiling():
            return self.dequantize()
        like = torch.empty(self.shape[::-1] if self.transposed else self.shape, device="meta")
        return ReadOnly(self.dequantize, like.t() if self.transposed else like, self.scales)

    def extra_repr(self) -> str:
        activations = self.scheme.activations
        return f"{self.scheme.weights}, {activations=}, group_size={self.group_size}"


def check_formats(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook of `load_state_dict`. On a whole model, it raises before anything has been loaded."""
    for name, weight in module.named_modules(prefix=prefix[:-1], remove_duplicate=False):
        stored = state.get(f"{name}.format")
        if not isinstance(weight, QuantizedWeight) or stored is None or stored.is_meta:
            continue
        version, *rest = stored.tolist()
        check_version(version, name)
        if rest != [weight.bits, weight.group_size]:
            raise ValueError(
                f"tarry: {name} is stored with {rest[0]} bits in groups of {rest[1]}, but the "
                f"model was quantised to {weight.bits} bits in groups of {weight.group_size}"
            )


class ReadOnly(Tensor):
    """What `layer.weight` gives. Floats are made only for an op that needs them.

    A write to those would be lost, so it raises an error, also through a view.
    """

    floats: Callable[[], Tensor]
    _is_hf_initialized = True  # `transformers` would fill it with random numbers
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, floats: Callable[[], Tensor], layout: Tensor, like: Tensor) -> "ReadOnly":
        self: ReadOnly = Tensor._make_wrapper_subclass(
            cls, layout.shape, layout.stride(), dtype=like.dtype, device=like.device
        )
        self.floats = floats
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.floats())

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, parameters = kwargs or {}, op._schema.arguments
        given = dict(zip((x.name for x in parameters), args, strict=False)) | kwargs
        written = [given.get(x.name) for x in parameters if x.is_write]
        if any(isinstance(x, cls) for x in torch.utils._pytree.tree_leaves(written)):
            raise RuntimeError(
                "tarry: a quantised weight cannot be changed. Change the float model, as in "
                "merging a LoRA adapter, and quantise that."
            )
        if op is torch.ops.aten.detach.default:
            return cls(args[0].floats, args[0], args[0])
        args, kwargs = tree_map_only(cls, lambda x: x.floats(), (args, kwargs))
        result = op(*args, **kwargs)
        if not op.is_view:
            return result
        return tree_map_only(Tensor, lambda view: cls(lambda: view, view, view), result)
