"""Sharded training through PyTorch/XLA's interface, after its examples for SPMD and FSDPv2."""

import contextlib
import copy
import functools
import io
import os
import signal
import sys

import problem
import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

import torch_xla
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.spmd as xs
import torch_xla.experimental.distributed_checkpoint as xc
import torch_xla.runtime as xr
from torch_xla.distributed.fsdp.wrap import transformer_auto_wrap_policy
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel

FOLDER = sys.argv[1]
xr.use_spmd()
COUNT = xr.global_runtime_device_count()
assert xr.is_spmd() and (xr.world_size(), torch_xla.device_count()) == (1, 1)
spec_of = torch_xla._XLAC._get_xla_sharding_spec


def train(model, mesh, axis):
    sharding = xs.ShardingSpec(mesh, (axis, None, None, None))
    batches = DataLoader(problem.dataset(), problem.BATCH)
    loader = pl.MpDeviceLoader(batches, torch_xla.device(), input_sharding=sharding)
    optimizer = problem.optimizer(model.parameters())
    for _ in range(problem.EPOCHS):
        for batch in loader:
            assert bool(spec_of(batch[0])) == (COUNT > 1) and not spec_of(batch[1])
            optimizer.zero_grad()
            problem.loss(model, batch).backward()
            optimizer.step()
    assert_close(model.state_dict(), problem.trained(), check_device=False)
    return optimizer


def fully_sharded(mesh):
    policy = functools.partial(transformer_auto_wrap_policy, transformer_layer_cls={nn.Linear})
    return SpmdFullyShardedDataParallel(problem.model(), mesh=mesh, auto_wrap_policy=policy)


def check_checkpoints(model, optimizer):
    """They load onto another mesh, and into plain tensors."""
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    checkpoint.save(state, checkpoint_id=f"{FOLDER}/plain", planner=xc.SPMDSavePlanner())
    index = checkpoint.FileSystemReader(f"{FOLDER}/plain").read_metadata().state_dict_metadata
    assert len(index["model.5.weight"].chunks) == COUNT
    plain = {"model": problem.model().state_dict()}
    checkpoint.load(plain, checkpoint_id=f"{FOLDER}/plain")
    assert_close(plain["model"], state["model"], check_device=False, rtol=0, atol=0)

    halves = max(COUNT // 2, 1)
    other = fully_sharded(xs.Mesh(range(COUNT), (halves, COUNT // halves), ("fsdp", "spare")))
    primed = xc.prime_optimizer(problem.optimizer(other.parameters()))
    before = [spec_of(weight) for weight in other.parameters()]
    loaded = {"model": other.state_dict(), "optimizer": primed.state_dict()}
    checkpoint.load(loaded, checkpoint_id=f"{FOLDER}/plain", planner=xc.SPMDLoadPlanner())
    assert_close(other.state_dict(), state["model"], rtol=0, atol=0)
    assert_close(loaded["optimizer"]["state"], state["optimizer"]["state"], rtol=0, atol=0)
    assert [spec_of(weight) for weight in other.parameters()] == before

    manager = xc.CheckpointManager(f"{FOLDER}/steps", save_interval=2, max_to_keep=2)
    weight = {"weight": model[5].weight.detach().clone()}
    for step in range(6):
        weight["weight"].fill_(step)
        if step == 5:
            os.kill(os.getpid(), signal.SIGTERM)
        assert (manager.save_async if step == 2 else manager.save)(step, weight) == (
            step not in (1, 3)
        )
    assert manager.all_steps() == [4, 5]
    manager.restore(4, weight)
    assert weight["weight"].unique().tolist() == [4]


def check_tensors_made_of_shards():
    mesh, whole = xs.Mesh(range(COUNT)[::-1], (COUNT,)), torch.randn(4 * COUNT - 1, 3)
    marked = xs.mark_sharding(whole.to("xla"), mesh, (0, None))
    shards, sharding = (
        [shard.data for shard in marked.local_shards],
        mesh.get_op_sharding((0, None)),
    )
    join = torch_xla._XLAC._global_tensor_from_cpu_shards
    joined = join(shards, sharding, whole.shape)
    assert torch.equal(joined.cpu(), whole) and spec_of(joined) == marked.sharding_spec
    assert len(join(shards, sharding)) == COUNT * len(shards[0])
    for bad in ((shards * 2, sharding), (shards, sharding, (99, 3)), (shards, sharding, (3,))):
        with pytest.raises(RuntimeError, match="shard"):
            join(*bad)
    plain, same = xs.shard_as((whole + 1).to("xla"), joined)
    assert spec_of(plain) == spec_of(same) == spec_of(joined)
    assert torch.equal(plain.cpu(), whole + 1)


def check_shards():
    host = torch.arange(15.0).view(5, 3)
    mesh = xs.HybridMesh(ici_mesh_shape=(2, 2), axis_names=("a", "b"))
    x = host.to("xla").requires_grad_()
    marked = xs.mark_sharding(x, mesh, ("b", None))
    assert marked.sharding_spec == "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}"
    assert marked.sharding_type == xs.ShardingType.PARTIAL and marked.global_tensor is x
    shards = marked.local_shards
    assert [(shard.indices[0].start, shard.replica_id) for shard in shards] == [
        (0, 0),
        (3, 0),
        (0, 1),
        (3, 1),
    ]
    assert shards[1].data.shape == (3, 3) and torch.equal(shards[1].unpadded_data, host[3:])
    for shard in shards:
        shard.data.neg_()
    marked.load_local_shards_(shards)
    (xs.mark_sharding_with_gradients(marked * marked, mesh, ("a", "b"))).sum().backward()
    assert torch.equal(x.grad.cpu(), -2 * host)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        xs.debugging.visualize_tensor_sharding(x)
    assert ["0,2" in line for line in printed.getvalue().splitlines()] == [
        False,
        True,
        False,
        False,
        False,
    ]
    assert torch.equal(copy.deepcopy(x).cpu(), -host) and not spec_of(xs.clear_sharding(marked))


train(problem.model().to("xla"), xs.get_1d_mesh("data"), "data")
mesh = xs.Mesh(range(COUNT), (COUNT, 1), ("fsdp", "model"))
model = fully_sharded(mesh)
check_checkpoints(model, train(model, mesh, "fsdp"))
check_tensors_made_of_shards()
if COUNT == 4:
    check_shards()
print(f"trained on {COUNT}")
