"""`XlaFullyShardedDataParallel`, on forked ranks."""

import pytest

from tests.compat.children import PROGRAMS


@pytest.mark.parametrize(
    ("ranks", "ways"),
    [
        (2, "whole flat checkpoint_inside checkpoint_outside reentrant_inside reentrant_outside"),
        (3, "no_sync kept dim_0 flat_blocks groups"),
    ],
)
def test_training_gives_the_cpus_losses_and_weights(python, tmp_path, ranks, ways):
    assert (
        python(PROGRAMS / "fsdp_training.py", ranks, tmp_path, *ways.split()).split()
        == ways.split()
    )


def test_features_and_errors(python):
    checks = ["memory", "precision", "no_sync", "views", "meta", "wrapping", "errors"]
    assert python(PROGRAMS / "fsdp_features.py").split() == checks


def test_consolidation(python, tmp_path):
    assert "rank_consolidated.pth" in python(PROGRAMS / "fsdp_consolidate.py", tmp_path)


def test_the_trainer_has_the_plain_models_weights_and_resumes(python, tmp_path):
    output = python(PROGRAMS / "fsdp_trainer.py", tmp_path)
    assert output.splitlines()[-2:] == ["sharding changes nothing", "resuming changes nothing"]


def test_a_resnet_with_each_policy(python):
    assert python(PROGRAMS / "fsdp_resnet.py", CPU_NUM_DEVICES="2").splitlines() == [
        "size: 5 wrappers, the loss fell: True",
        "type: 3 wrappers, the loss fell: True",
    ]
