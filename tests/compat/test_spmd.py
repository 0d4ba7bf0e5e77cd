"""PyTorch/XLA's sharded programs."""

import pytest
import torch
from torch.testing import assert_close

from tests.compat.children import PROGRAMS

FOUR = {"PJRT_DEVICE": "xla_cpu", "CPU_NUM_DEVICES": "4"}


@pytest.mark.parametrize(("variables", "count"), [(FOUR, 4), ({}, 1)])
def test_training_checkpoints_and_shards(python, tmp_path, variables, count):
    assert f"trained on {count}" in python(PROGRAMS / "spmd.py", tmp_path, **variables)


@pytest.mark.parametrize(("ways", "variables"), [("plain", {}), ("sharded", FOUR)])
def test_a_decoder_trains_in_the_ways_of_the_examples(python, ways, variables):
    assert "trained" in python(PROGRAMS / "decoder.py", ways, **variables)


def test_the_trainer_under_fsdp_v2(python, tmp_path):
    def run(name, **variables):
        python(PROGRAMS / "spmd_trainer.py", tmp_path / name, **variables)
        return torch.load(tmp_path / name / "weights.pt")

    straight, resumed = run("xla", XLA_USE_SPMD="1", **FOUR)
    assert_close(straight, run("cpu", USE_TORCH_XLA="0")[0])
    assert_close(resumed, straight)
