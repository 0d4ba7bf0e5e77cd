"""Fails if an include under src/ points the wrong way, or brings a library into the wrong place."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder may include those before it. The folders in ir/ count as one.
FOLDERS = """
    support ir
    runtime/memory runtime/trace runtime/exec runtime/record
    backends/cpu/machine backends/cpu/simd backends/cpu/codegen backends/cpu/exec backends/cpu/gemm
    backends/cpu/conv backends/cpu/attention backends/cpu/sort backends/cpu/segments
    backends/cpu/quantized backends/cpu/schedule backends/cpu/loop backends/cpu
    backends/pjrt/stablehlo backends/pjrt
    diagnostics
    torch/ops torch/device torch/signature torch/fallback torch/dispatch torch/distributed
    torch/replay bindings
""".split()  # noqa: SIM905
# These may not include those, although the order allows it.
APART = {
    "backends/pjrt": ("backends/cpu", "runtime/record"),
    "backends/cpu": ("runtime/record",),
    "diagnostics": ("backends", "runtime/record"),
    "torch/ops": ("runtime", "backends", "diagnostics"),
    "torch": ("backends",),
}
# A library's headers, and the only places that may include them.
LIBRARIES = {
    r"llvm(-c)?/": ("backends/cpu/codegen/jit.cpp",),
    r"hwloc": ("backends/cpu/machine/topology.cpp",),
    r"(ATen|c10|torch)/": ("torch/", "bindings/"),
    r"pybind11/|Python\.h": ("bindings/",),
    r"pjrt_c_api\.h": ("backends/pjrt/",),
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(file: Path) -> str:
    return "ir" if file.parts[0] == "ir" else file.parent.as_posix()


def fault_of(source: Path, file: Path, header: str) -> str | None:
    """`file` is relative to `source`."""
    if not (source / header).is_file() or ".." in Path(header).parts:
        if (source / file.parent / header).is_file():
            return "name it by its path from src/"
        for pattern, places in LIBRARIES.items():
            if re.match(pattern, header) and not file.as_posix().startswith(places):
                return f"only {' and '.join(places)} may include it"
        return None
    own, other = folder_of(file), folder_of(Path(header))
    for folder in (own, other):
        if folder not in FOLDERS:
            return f"{folder}/ has no place in the order of folders"
    if FOLDERS.index(other) > FOLDERS.index(own):
        return f"{own}/ lies below {other}/"
    if any(own.startswith(part) and other.startswith(APART[part]) for part in APART):
        return f"{own}/ must not know of {other}/"
    return None


def find_faults(source: Path) -> Iterator[str]:
    for path in sorted([*source.rglob("*.h"), *source.rglob("*.cpp")]):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            found = INCLUDE.match(line)
            if found and (fault := fault_of(source, path.relative_to(source), found[1])):
                yield f"{path}:{number}: includes {found[1]}, but {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(Path(__file__).resolve().parents[1] / "src")) or None)
