"""The variables of PyTorch/XLA that Tarry ignores. Its table of settings reads the others."""

import os
import warnings
from collections.abc import Mapping

_BFLOAT16 = 'Use torch.autocast("xla"), or model.to(torch.bfloat16).'
PRECISION = {
    "XLA_USE_BF16": _BFLOAT16,
    "XLA_DOWNCAST_BF16": _BFLOAT16,
    "XLA_USE_F16": 'Use torch.autocast("xla", torch.float16), or model.half().',
}
IGNORED = {
    **PRECISION,
    "XLA_USE_32BIT_LONG": "Use tensors of torch.int32.",
    "XLA_USE_EAGER_DEBUG_MODE": "Set TARRY_MODE=eager.",
    "XLA_PERSISTENT_CACHE_READ_ONLY": "Processes can share a cache that they all write to.",
    "XLA_COMPILATION_CACHE_SIZE": "Set TARRY_MAX_CACHED_OPS.",
    "XLA_RNG_BIT_GENERATOR": "The generator is always Philox.",
    "XLA_METRICS_FILE": "Print torch_xla.debug.metrics.metrics_report().",
    **dict.fromkeys(["PT_XLA_DEBUG_LEVEL", "PT_XLA_DEBUG_FILE"], "Set PT_XLA_DEBUG=1."),
    **dict.fromkeys(["XLA_IR_DEBUG", "XLA_HLO_DEBUG"], "Use tarry.explain()."),
    **dict.fromkeys(["XLA_SAVE_TENSORS_FILE", "XLA_SAVE_HLO_FILE"], "Set TARRY_DUMP=graph."),
}

_warned: set[str] = set()


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "f", "no", "n", "off")


def warn_of_ignored(advice: Mapping[str, str] = IGNORED) -> None:
    for variable in advice:
        if variable not in _warned and is_on(variable):
            _warned.add(variable)
            warnings.warn(f"Tarry ignores {variable}. {advice[variable]}", stacklevel=3)
