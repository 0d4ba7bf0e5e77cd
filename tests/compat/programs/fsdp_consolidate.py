"""Checks consolidation on checkpoints that are written by hand, in PyTorch/XLA's format."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from torch_xla.distributed.fsdp import consolidate_sharded_model_checkpoints

INNER = "_fsdp_wrapped_module.layer"
METADATA = {
    "shard_info": {
        "": {
            "_fsdp_shard_a": {
                "_orig_size": (3,),
                "_orig_name": "_fsdp_wrapped_module._fpw_module.a",
            }
        },
        INNER: {
            "_fsdp_shard_b": {"_orig_size": (3,), "_orig_name": "_fsdp_wrapped_module.flat_param_0"}
        },
    },
    "flatten_info": {
        f"{INNER}._fsdp_wrapped_module.flat_param_0": (["weight", "bias"], [(1, 2), (1,)], [2, 1])
    },
    "buffer_info": {},
    "world_size": 2,
}
WANTED = {
    "a": torch.tensor([0, 1, 2]),
    "layer.weight": torch.tensor([[0, -1]]),
    "layer.bias": torch.tensor([-2]),
    "count": torch.tensor(0),
}


def main(folder):
    prefix = f"{folder}/rank"
    with pytest.raises(FileNotFoundError, match="no checkpoint matches"):
        consolidate_sharded_model_checkpoints(prefix)
    for rank, shard in enumerate(torch.arange(4).view(2, 2)):
        state = {"_fsdp_shard_a": shard, f"{INNER}._fsdp_shard_b": -shard}
        state["_fsdp_wrapped_module.count"] = torch.tensor(rank)
        saved = {"model": state, "shard_metadata": METADATA | {"rank": rank}}
        torch.save(saved, f"{prefix}{1 - rank}.pth")

    sys.argv[1:] = "--ckpt_prefix", prefix
    runpy.run_module("torch_xla.distributed.fsdp.consolidate_sharded_ckpts", run_name="__main__")
    assert_close(torch.load(f"{prefix}_consolidated.pth"), {"model": WANTED})
    assert_close(consolidate_sharded_model_checkpoints(prefix)[0], WANTED)

    Path(f"{prefix}0.pth").unlink()
    with pytest.raises(ValueError, match="one file for each rank, but has 0 of 2"):
        consolidate_sharded_model_checkpoints(prefix)
    torch.save(WANTED, f"{prefix}0.pth")
    with pytest.raises(ValueError, match="rank0.pth is not a dict with the keys"):
        consolidate_sharded_model_checkpoints(prefix)


if __name__ == "__main__":
    main(sys.argv[1])
