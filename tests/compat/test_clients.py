"""The libraries that turn to XLA as soon as `torch_xla` is installed."""

import json

import pytest
import torch
from torch.testing import assert_close

from tests.compat.children import PROGRAMS


@pytest.fixture(scope="module")
def trainer_runs(python, tmp_path_factory):
    """What one unchanged script finds on the device, and with `USE_TORCH_XLA=0`."""

    def run(**variables):
        folder = tmp_path_factory.mktemp("trainer")
        python(PROGRAMS / "trainer.py", folder, **variables)
        return json.loads((folder / "results.json").read_text())

    return run(), run(USE_TORCH_XLA="0")


def test_use_torch_xla_0_leaves_the_trainer_alone(trainer_runs):
    _, cpu = trainer_runs
    assert (cpu["default"]["device"], cpu["tarry"]) == ("cpu", False)


@pytest.mark.parametrize("name", ["default", "resumed", "accumulation", "checkpointing", "sgd"])
def test_the_trainer_has_the_cpus_losses(trainer_runs, name):
    xla, cpu = (run[name] for run in trainer_runs)
    assert xla["device"] == "xla"
    assert len(xla["losses"]) >= 5
    assert_close(torch.tensor(xla["losses"]), torch.tensor(cpu["losses"]))
    assert_close(torch.tensor(xla["logits"]), torch.tensor(cpu["logits"]))


def test_the_trainer_resumes_where_it_was(trainer_runs):
    xla, _ = trainer_runs
    assert_close(torch.tensor(xla["resumed"]["losses"]), torch.tensor(xla["default"]["losses"]))


def test_what_the_trainer_saves_runs_on_the_cpu(trainer_runs):
    xla, _ = trainer_runs
    assert_close(torch.tensor(xla["saved"]), torch.tensor(xla["default"]["logits"]))


def test_the_trainer_in_bfloat16(trainer_runs):
    """The device is at most twice as far from float32 as the CPU is, and is not in float32."""

    def figures(run):
        return torch.cat([torch.tensor(run[key]).flatten() for key in ("losses", "logits")])

    exact = figures(trainer_runs[1]["sgd"])
    xla, cpu = ((figures(run["bf16"]) - exact).norm() for run in trainer_runs)
    assert trainer_runs[0]["bf16"]["device"] == "xla"
    assert cpu / 100 < xla <= 2 * cpu


def test_the_trainer_on_two_ranks(python):
    assert "the ranks agree" in python(PROGRAMS / "trainer_ranks.py")


def test_accelerate_on_two_processes_and_on_one(python):
    assert python(PROGRAMS / "accelerate_loop.py").splitlines() == ["trained on 2", "trained on 1"]


def test_lightning(python):
    choices = {"tpu,2": "xla", "auto,1": "xla", "tpu,1,bf16-true": "xla", "cpu,1": "cpu"}
    output = python(PROGRAMS / "lightning_fit.py", *choices, CPU_NUM_DEVICES="2")
    for choice, device in choices.items():
        assert f"{choice} ran on {device} {device}" in output
    assert output.count("Tarry ignores XLA_USE_BF16") == 1


def test_use_torch_xla_0_leaves_lightning_alone(python):
    output = python(PROGRAMS / "lightning_fit.py", "auto,1", USE_TORCH_XLA="0")
    assert "auto,1 ran on cpu cpu" in output
    assert "imported Tarry: False" in output


@pytest.mark.parametrize(
    ("device", "precision", "dtype"),
    [("CUDA", "bf16", "bfloat16"), ("CUDA", "fp16", "float16"), ("TPU", "bf16", "bfloat16")],
)
def test_accelerate_keeps_mixed_precision_on_accelerators(python, device, precision, dtype):
    output = python(PROGRAMS / "accelerate_precision.py", device, precision)
    assert f"torch.{dtype}" in output.splitlines()
