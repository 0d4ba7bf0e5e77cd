"""Patches the places where PyTorch's Python code does the wrong thing for the device.

Most of them mistake `"xla"` for PyTorch/XLA's device. Each patch leaves other devices alone.
"""

from tarry._patches import (
    attention,
    autocast,
    generation,
    global_state,
    layers,
    optimizers,
    parallel,
    quantization,
    recurrent,
    sharing,
    tensors,
    transforms,
)


def apply() -> None:
    for patches in (
        tensors,
        sharing,
        parallel,
        transforms,
        autocast,
        attention,
        layers,
        recurrent,
        quantization,
        generation,
        optimizers,
        global_state,
    ):
        patches.apply()
