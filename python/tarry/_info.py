"""`python -m tarry info`: what a bug report needs."""

import platform
from pathlib import Path

import torch

from tarry import _devices, _plugins
from tarry._native import native

# Those that decide which kernels are used.
_NOTABLE = ("avx2", "fma", "f16c", "avx512f", "avx512bf16", "avx512fp16", "amx-tile", "neon", "sve")


def _cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _describe_devices() -> str:
    try:
        found = _devices.hardware()
    except RuntimeError as error:
        return f"none: {error}"
    return ", ".join(map(str, _devices.devices())) + f" ({found.kind})"


def _describe_jit() -> tuple[str, str, str]:
    """Tarry's version, LLVM's, and what code is generated for."""
    if not native.has_cpu:
        return "for plugins only", "none", "nothing"
    _, version, _, llvm, triple, target, features = native.jit_target().split(" ")
    notable = [name for name in _NOTABLE if f"+{name}" in features.split(",")]
    return version, llvm, " ".join([triple, target, *notable])


def _facts() -> dict[str, str]:
    version, llvm, target = _describe_jit()
    return {
        "Tarry": f"{version} in {Path(__file__).parent}",
        "PyTorch": f"{torch.__version__} in {Path(torch.__file__).parent}",
        "Python": platform.python_version(),
        "LLVM": llvm,
        "CPU": f"{_cpu_name()}; {torch.get_num_threads()} threads",
        "Code for": target,
        "Devices": _describe_devices(),
        "Plugins": ", ".join(_plugins.known_names()),
    }


def describe() -> str:
    lines = [f"{name:10}{value}" for name, value in _facts().items()]
    settings = [(s.name, s.text or '""', s.source) for s in native.settings()]
    settings.insert(0, ("Setting", "Value", "From"))
    names, values, _ = (max(map(len, column)) + 2 for column in zip(*settings, strict=True))
    return "\n".join([*lines, "", *(f"{a:{names}}{b:{values}}{c}" for a, b, c in settings)])
