"""The plugin gives eager's results. XLA compiles slowly, so the jobs run two at a time.

`make plugin-test` runs more of the same, on any plugin.
"""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tarry
from benchmarks.engines import Engine
from benchmarks.measure import make_step
from tests.pjrt.support import ROOT, XLA_CPU
from tests.runtime.processes import in_new_process


def make_float64_step(workload):
    """The same weights and data, widened where they would be moved to a device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "to", lambda x, *_: x.double() if x.is_floating_point() else x)
        return make_step(workload, Engine(), bfloat16=False)


def losses(step, count):
    return torch.stack([step().cpu() for _ in range(count)])


def compare_losses(workload):
    """An update amplifies rounding: a ReLU that goes the other way changes a gradient.

    After one, eager's own convolutions differ among themselves by more than `assert_close` allows.
    A second loss that is not eager's must therefore be nearer than eager's to a float64 run's.
    """
    got = losses(make_step(workload, Engine("xla"), bfloat16=False), 3)
    want = losses(make_step(workload, Engine(), bfloat16=False), 3)
    torch.testing.assert_close(got[0], want[0])
    try:
        torch.testing.assert_close(got[1], want[1])
    except AssertionError:
        exact = losses(make_float64_step(workload), 2)[1]
        assert exact.dtype == torch.float64 and abs(got[1] - exact) < abs(want[1] - exact)
    torch.testing.assert_close(got[2], want[2], rtol=1e-3, atol=0)
    assert tarry.stats()["aten_calls"] == {} and torch.xla.get_device_name() == "cpu"


def train(workload):
    in_new_process(functools.partial(compare_losses, workload), device="xla_cpu")


def run(*command):
    environment = {**os.environ, "TARRY_DEVICE": "xla_cpu"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-20_000:]


def module(arguments):
    run(sys.executable, "-m", *arguments.split())


JOBS = {  # the longest first
    "the lowered overloads": (
        module,
        "tests.conformance --suites lowered --slice --samples 1 --cap-gaps --workers 1"
        " --failures build/plugin-failures.txt",
    ),
    "resnet18_train": (train, "resnet18_train"),
    "llama_train": (train, "llama_train"),
    "the driver": (
        run,
        ROOT / "build/pjrt-driver",
        "--gtest_brief=1",
        "--gtest_filter=-*/ModelledAmx",  # on a plugin, they repeat those in bfloat16
        XLA_CPU,
    ),
    "random programs": (module, "tests.properties.programs --count 50 --workers 1"),
    "errors and aliasing": (
        module,
        "pytest -q tests/faults/test_errors.py tests/faults/test_failures.py"
        " tests/faults/test_aliasing.py",
    ),
    "random failures": (module, "tests.properties.failures --count 8 --workers 1"),
    "mlp_train": (train, "mlp_train"),
}


@pytest.fixture(scope="module")
def outcomes(request):
    chosen = [item for item in request.session.items if item.path == request.path]
    names = [item.callspec.params["job"] for item in chosen]
    with ThreadPoolExecutor(2) as pool, pytest.MonkeyPatch.context() as patch:
        # Splitting tiny programs for XLA's threads takes longer than compiling them.
        patch.setenv("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
        yield {name: pool.submit(*JOBS[name]) for name in names}


@pytest.mark.parametrize("job", JOBS)
def test_on_the_plugin(outcomes, job):
    outcomes[job].result()
