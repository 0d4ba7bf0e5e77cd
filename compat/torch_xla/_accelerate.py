"""Keeps Accelerate's mixed precision on when the device's type is CUDA or TPU.

For the first it would start CUDA's autocast, which casts nothing here. For the second it would
start none, and count on a variable that Tarry ignores.
"""

import sys


def _is_torch_xla_available(check_is_tpu: bool = False, check_is_gpu: bool = False) -> bool:
    return not check_is_gpu


def keep_mixed_precision() -> None:
    """Call it once Accelerate has chosen the device. It imports `torch_xla` too early for this."""
    if modeling := sys.modules.get("accelerate.utils.modeling"):
        vars(modeling)["is_torch_xla_available"] = _is_torch_xla_available
    if accelerator := sys.modules.get("accelerate.accelerator"):
        vars(accelerator)["is_bf16_available"] = lambda ignore_tpu=False: True
