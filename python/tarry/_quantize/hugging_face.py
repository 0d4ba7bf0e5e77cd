"""Lets `save_pretrained` and `from_pretrained` store and load a quantised model.

A model's configuration lists, for each quantised weight, the layers that share it. Loading converts
those on the meta device, so the float weights never exist.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from types import ModuleType
from typing import Any

from torch import nn

from tarry._quantize import layers
from tarry._quantize.weight import VERSION, Scheme, check_version

METHOD = "tarry"


def _pretrained_models(model: nn.Module) -> Iterator[Any]:
    if modeling := sys.modules.get("transformers.modeling_utils"):
        yield from (x for x in model.modules() if isinstance(x, modeling.PreTrainedModel))


def _name_in_base(model: Any, name: str) -> str:
    """A checkpoint may be loaded with or without the head that it was saved with."""
    return name.removeprefix(f"{model.base_model_prefix}.")


def describe_in_configs(root: nn.Module) -> None:
    _rename_ties(root)
    inner: set[nn.Module] = set()
    for model in _pretrained_models(root):
        if model in inner:
            continue
        inner.update(model.modules())
        owners = defaultdict(list)
        for name, module in model.named_modules():
            if isinstance(module, layers.Quantized):
                owners[module.quantized_weight].append(_name_in_base(model, name))
        groups = defaultdict(list)
        for weight, names in owners.items():
            groups[weight.scheme].append(names)
        if groups:
            schemes = [asdict(scheme) | {"layers": own} for scheme, own in groups.items()]
            described = {"quant_method": METHOD, "version": VERSION, "schemes": schemes}
            model.config.quantization_config = described


def _rename_ties(root: nn.Module) -> None:
    """`transformers` lists tied weights by name, to store each once and to tie them again."""
    for model in _pretrained_models(root):
        modules = model.named_modules(remove_duplicate=False)
        quantized = {
            f"{name}.weight": x.quantized_weight
            for name, x in modules
            if isinstance(x, layers.Quantized)
        }
        for attribute in ("_tied_weights_keys", "all_tied_weights_keys"):
            renamed = {}
            for tie in (getattr(model, attribute) or {}).items():
                if quantized.keys().isdisjoint(tie):
                    renamed[tie[0]] = tie[1]
                elif quantized.get(tie[0]) is quantized.get(tie[1]):
                    target, source = (x.removesuffix("weight") + "quantized_weight" for x in tie)
                    for part in ("codes", "scales", "format"):
                        renamed[f"{target}.{part}"] = f"{source}.{part}"
            setattr(model, attribute, renamed)


def register(auto: ModuleType) -> None:
    @auto.register_quantization_config(METHOD)
    class TarryConfig(auto.QuantizationConfigMixin):  # type: ignore[name-defined, misc]
        def __init__(self, version: object = None, schemes: Any = (), **_: object) -> None:
            check_version(version, "this model")
            self.quant_method, self.version, self.schemes = METHOD, version, schemes

    @auto.register_quantizer(METHOD)
    class TarryQuantizer(auto.HfQuantizer):  # type: ignore[name-defined, misc]
        requires_calibration = True  # so it only loads what has been quantised before
        is_trainable = is_compileable = True

        def is_serializable(self, **_: object) -> bool:
            return True

        def _process_model_before_weight_loading(self, model: Any, **_: object) -> None:
            modules = {_name_in_base(model, name): (name, x) for name, x in model.named_modules()}
            schemes = {}
            for entry in self.quantization_config.schemes:
                scheme = Scheme(entry["weights"], entry["activations"], entry["group_size"])
                for names in entry["layers"]:
                    tied = [modules[name] for name in names if name in modules]
                    for name, layer in tied:
                        layer.weight, schemes[name] = tied[0][1].weight, scheme
            layers.convert(model, schemes)
            _rename_ties(model)

        def _process_model_after_weight_loading(self, model: Any, **_: object) -> None:
            describe_in_configs(model)
