"""Turns a model's layers into quantised ones. Each stays the same object, in a subclass."""

import functools
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tarry._quantize.weight import QuantizedWeight, Scheme, check_formats


class Quantized:
    """Any use of `weight` still works. This alone serves convolutions."""

    quantized_weight: QuantizedWeight
    float_class: type[nn.Module]

    @property
    def weight(self) -> Tensor:
        return self.quantized_weight.as_tensor()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Its class has no name that pickle could look up."""
        return _new_layer, (self.float_class,), self.__getstate__()


class QuantizedLinear(Quantized):
    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.quantized_weight, self.bias
        if input.dim() == 0 or input.shape[-1] != weight.depth:
            raise RuntimeError(
                f"tarry: a quantised layer with {weight.depth} inputs cannot take a tensor of "
                f"shape {tuple(input.shape)}"
            )
        if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(input.device.type):
            input = input.to(torch.get_autocast_dtype(input.device.type))
        rounds = weight.scheme.activations is not None
        arguments = input, weight.codes, weight.scales, bias, weight.group_size, rounds
        has_gradient = torch.is_grad_enabled() and (
            input.requires_grad or (bias is not None and bias.requires_grad)
        )
        run = _Product.apply if has_gradient else torch.ops.tarry.quantized_linear.default
        result: Tensor = run(*arguments)
        return result


class QuantizedEmbedding(Quantized):
    def forward(self, input: Tensor) -> Tensor:
        weight = self.quantized_weight
        return weight.rows(F.embedding(input, weight.codes), F.embedding(input, weight.scales))


class _Product(torch.autograd.Function):
    """Saves the codes, not the floats. The rounding of the input has a gradient of 1."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return torch.ops.tarry.quantized_linear.default(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        input, codes, scales, _, ctx.group_size, _ = inputs
        ctx.depth = input.shape[-1]
        ctx.save_for_backward(codes, scales)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        of_input = of_bias = None
        if ctx.needs_input_grad[0]:
            weight = torch.ops.tarry.dequantize(*ctx.saved_tensors, ctx.depth, ctx.group_size)
            of_input = grad @ weight.to(grad.dtype)
        if ctx.needs_input_grad[3]:
            of_bias = grad.reshape(-1, grad.shape[-1]).sum(0)
        return of_input, None, None, of_bias, None, None


def _transposed_linear() -> tuple[type[nn.Module], ...]:
    """GPT-2 and its kin use this class of `transformers`, whose weight has a column per output."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return () if utilities is None else (utilities.Conv1D,)


def _kind_of(cls: type[nn.Module]) -> tuple[type, type[Quantized]] | None:
    kinds: dict[type[nn.Module], type[Quantized]] = {nn.Embedding: QuantizedEmbedding}
    kinds |= dict.fromkeys((nn.Linear, *_transposed_linear()), QuantizedLinear)
    kinds |= dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), Quantized)
    return next(((base, own) for base, own in kinds.items() if issubclass(cls, base)), None)


@functools.cache
def _quantized_class(cls: type) -> Any:
    """A subclass's own `forward` comes first, and reaches the quantised one through `super()`."""
    base, own = _kind_of(cls) or (cls, Quantized)
    bases = (own, base) if cls is base else (cls, _quantized_class(base))
    return type(f"Quantized{cls.__name__}", bases, {"float_class": cls})


def _new_layer(cls: type) -> object:
    return object.__new__(_quantized_class(cls))


def is_candidate(module: nn.Module) -> bool:
    return _kind_of(type(module)) is not None and not isinstance(module, Quantized)


def _fault_of(module: nn.Module) -> str | None:
    weight = module._parameters.get("weight")
    if weight is None:
        return "its weight is computed, as by a parametrization or by pruning"
    if type(weight) is not nn.Parameter:
        return f"its weight is a {type(weight).__name__}, not a plain tensor"
    if weight.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        return f"its weight has the dtype {weight.dtype}"
    if weight.numel() == 0:
        return "its weight is empty"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm changes its weight"
    return None


def convert(model: nn.Module, schemes: Mapping[str, Scheme]) -> None:
    """Quantises the layers of these names. It changes none until all have been rounded."""

    def refuse(name: str, reason: str) -> ValueError:
        return ValueError(
            f"tarry: cannot quantise {repr(name) if name else 'the layer'}: {reason}. "
            "Leave it out with `filter`."
        )

    layers = {name: model.get_submodule(name) for name in schemes}
    owners = defaultdict(list)
    for name, module in model.named_modules():
        for own, parameter in module._parameters.items():
            owners[id(parameter)].append((name, module, own))
    made: dict[int, QuantizedWeight] = {}
    for name, layer in layers.items():
        if fault := _fault_of(layer):
            raise refuse(name, fault)
        transposed = isinstance(layer, _transposed_linear())
        for other, module, own in owners[id(layer.weight)]:
            is_alike = own == "weight" and isinstance(module, _transposed_linear()) == transposed
            if not is_alike or schemes.get(other) != schemes[name]:
                tied = f"{other}.{own}".lstrip(".")
                raise refuse(name, f"its weight is tied to {tied!r}, which would stay as it is")
        weight: Any = layer.weight
        if id(weight) not in made:
            with torch.inference_mode(False), torch.no_grad():
                made[id(weight)] = quantized = QuantizedWeight(weight, schemes[name], transposed)
                if not weight.is_meta and not quantized.assign(weight):
                    raise refuse(name, "its weight holds a NaN or an infinity")

    for layer, quantized in [(layer, made[id(layer.weight)]) for layer in layers.values()]:
        del layer.weight
        original: type = type(layer)
        layer.__class__ = _quantized_class(original)
        layer.quantized_weight = quantized
    model.register_load_state_dict_pre_hook(check_formats)
