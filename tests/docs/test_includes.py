"""The check of the layers that the manual describes. `make lint` runs it on the real tree."""

import pytest

from tools.check_includes import find_faults

FOLDERS = "ir runtime runtime/exec runtime/record diagnostics backends/cpu torch/device"
HEADERS = [f"{folder}/a.h" for folder in FOLDERS.split()]


@pytest.mark.parametrize(
    ("file", "include", "fault"),
    [
        ("runtime/record/b.cpp", '"runtime/exec/a.h"', None),
        ("torch/device/b.cpp", "<ATen/Tensor.h>", None),
        ("ir/b.h", '"runtime/exec/a.h"', "ir/ lies below runtime/exec/"),
        ("runtime/exec/b.h", '"runtime/record/a.h"', "runtime/exec/ lies below runtime/record/"),
        ("runtime/record/b.h", '"diagnostics/a.h"', "lies below diagnostics/"),
        ("backends/cpu/b.cpp", "<torch/device/a.h>", "backends/cpu/ lies below torch/device/"),
        ("ir/b.cpp", '"../runtime/a.h"', "by its path from src/"),
        ("bindings/b.cpp", '"runtime/a.h"', "runtime/ has no place"),
        ("backends/pjrt/b.cpp", '"backends/cpu/a.h"', "must not know of backends/cpu/"),
        ("torch/ops/b.cpp", '"runtime/exec/a.h"', "must not know of runtime/exec/"),
        ("runtime/exec/b.cpp", "<torch/library.h>", "only torch/ and bindings/"),
        ("backends/cpu/b.cpp", "<llvm/Pass.h>", "only backends/cpu/codegen/jit.cpp"),
    ],
)
def test_includes_point_one_way(tmp_path, file, include, fault):
    for name in [*HEADERS, file]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#include {include}\n" if name == file else "")
    assert [fault in found for found in find_faults(tmp_path)] == ([True] if fault else [])
