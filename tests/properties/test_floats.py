"""A quick, seeded share of the random float programs, and proof that their bound can fail."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE
from tests.properties.float_generator import generate
from tests.properties.floats import judge, run_on_device

pytestmark = pytest.mark.filterwarnings("ignore:tarry.*keeps compiling")


@pytest.fixture(autouse=True)
def one_thread():
    """Eager's threads take longer to meet than to do such small ops."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_random_float_programs_are_near_float64():
    # A process of its own: the run forks, which is unsafe once a test has started threads.
    command = [sys.executable, "-m", "tests.properties.floats", "--count", "50"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "50 programs matched" in run.stderr


def first_program(dtype, call):
    return next(
        program
        for program in map(generate, itertools.count())
        if program.dtype == dtype and program.training and call in "".join(program.rounds[0])
    )


def with_fewer_bits(x):
    """The same gradient, and a value that went through float16."""
    return x + (x.half().to(x.dtype) - x).detach()


def with_wrong_gradient(x):
    return x + (x - x.detach()) / 4


def with_nan(x):
    return x * torch.nan


@pytest.mark.parametrize(
    ("dtype", "name", "fault"),
    [
        (torch.float32, "conv2d", with_fewer_bits),
        (torch.float32, "scaled_dot_product_attention", with_fewer_bits),
        (torch.float16, "linear", with_nan),
        (torch.bfloat16, "conv2d", with_wrong_gradient),
    ],
)
def test_a_planted_error_is_beyond_the_bound(monkeypatch, dtype, name, fault):
    program, right = first_program(dtype, f"F.{name}("), getattr(F, name)
    judge(program, run_on_device(program, DEVICE))
    with monkeypatch.context() as patch:
        patch.setattr(F, name, lambda *args, **kwargs: fault(right(*args, **kwargs)))
        got = run_on_device(program, DEVICE)
    with pytest.raises(AssertionError, match="rounding explains"):
        judge(program, got)


@pytest.mark.skipif(tarry.config.device != "cpu", reason="only Tarry's back end packs weights")
def test_programs_reach_packed_weights():
    before = tarry.stats()["weights_packed"]
    for seed in range(8):
        run_on_device(generate(seed), DEVICE)
    assert tarry.stats()["weights_packed"] > before
