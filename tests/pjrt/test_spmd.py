"""One process drives four devices of the CPU plugin."""

import copy

import pytest
import torch

import tarry
from tarry import spmd
from tests.faults.support import whole
from tests.pjrt.support import FakePlugin, alone

on_four = alone(device="xla_cpu", cpu_ranks=4)


def bytes_on_devices():
    return [torch.xla.memory_allocated(index) for index in range(4)]


def data_parallel(model):
    return spmd.Mesh(range(4), (4,), ("data",)), "data"


def fully_sharded(model):
    mesh = spmd.Mesh(range(4), (4,), ("fsdp",))
    spmd.shard_parameters(model, mesh)
    return mesh, "fsdp"


def tensor_parallel(model):
    mesh = spmd.Mesh(range(4), (2, 2), ("data", "model"))
    for name, weight in model.named_parameters():
        by_columns = "o_proj" in name or "down_proj" in name
        if weight.dim() == 2:
            spmd.mark_sharding(weight, mesh, ("data", "model") if by_columns else ("model", "data"))
    return mesh, "data"


def train(model, batches):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for ids in batches:
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss = loss.detach()
        yield loss.item()


@on_four
def test_a_llama_trains_to_one_processs_losses():
    from transformers import LlamaConfig, LlamaForCausalLM

    spmd.use_spmd()
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 256}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    reference = LlamaForCausalLM(
        LlamaConfig(**sizes, **heads, num_hidden_layers=1, use_cache=False)
    )
    batches = [torch.randint(256, (8, 16)) for _ in range(5)]
    want = list(train(copy.deepcopy(reference), batches))
    state = 3 * sum(weight.nbytes for weight in reference.parameters())
    for split, share in (data_parallel, 1), (fully_sharded, 1 / 4), (tensor_parallel, 1 / 4):
        model = copy.deepcopy(reference).to("xla")
        mesh, axis = split(model)
        steps = train(
            model,
            tarry.DeviceLoader(batches, prefetch=0, sharding=spmd.ShardingSpec(mesh, (axis, None))),
        )
        got = [next(steps) for _ in range(4)]
        tarry.reset_stats()
        got.append(next(steps))
        torch.testing.assert_close(torch.tensor(got), torch.tensor(want))
        stats = tarry.stats()
        assert (
            stats["kernels_compiled"] == stats["kernels_loaded"] == stats["programs_compiled"] == 0
        )
        assert stats["bytes_uploaded"] == batches[0].nbytes and stats["bytes_read"] < 16
        assert stats["aten_calls"] == {}
        assert all(share <= held / state < 1.1 * share for held in bytes_on_devices())
        del model, steps


def check_splits():
    spmd.use_spmd()
    assert tarry.devices() == [torch.device("xla:0")] and spmd.device_count() == 4
    mesh = spmd.Mesh([3, 1, 2, 0], (2, 2), ("x", "y"))
    for shape, spec, shard_shape in [
        ((8, 6), ("x", "y"), (4, 3)),
        ((7, 5), ("y", "x"), (4, 3)),
        ((5, 4), (("y", "x"), None), (2, 4)),
        ((1, 6), (0, None), (1, 6)),
        ((6, 4), (None, None), (6, 4)),
    ]:
        host = whole(*shape)
        x = spmd.mark_sharding(host.to("xla"), mesh, spec)
        x += (x @ x.t()).sum(0)[:, None]
        tarry.sync(wait=True)
        assert spmd.sharding_of(x).shard_shape == shard_shape
        assert bytes_on_devices() == [4 * torch.Size(shard_shape).numel()] * 4
        assert torch.equal(x.cpu(), host + (host @ host.t()).sum(0)[:, None])
        del x

    x = spmd.mark_sharding(whole(8, 6).to("xla"), mesh, ("y", None))
    follower, turned = x * 2, (x + 1).t()
    spmd.mark_sharding(turned, mesh, (None, ("x", "y")))
    tarry.sync()
    assert spmd.sharding_of(follower).devices_by_tile() == {(0, 0): [3, 2], (1, 0): [1, 0]}
    assert spmd.sharding_of(turned).tiles == (1, 4) and spmd.sharding_of(x.view(2, 4, 6)).tiles == (
        2,
        1,
        1,
    )
    assert torch.equal(follower.cpu(), whole(8, 6) * 2) and torch.equal(
        turned.cpu(), whole(8, 6).t() + 1
    )


@on_four
def test_splits_by_shardy():
    check_splits()
    mesh = spmd.Mesh(range(4), (4,))
    hidden = spmd.mark_sharding(torch.ones(8, device="xla").exp(), mesh, (0,))
    assert "sdy.sharding_constraint" in tarry.stablehlo(hidden.sum())


@alone(device="fake")
def test_splits_by_gspmd_where_there_is_no_shardy(tmp_path):
    FakePlugin(tmp_path, "no shardy")
    check_splits()


@on_four
def test_a_sharded_tensor_outlasts_the_host_a_failure_and_other_meshes():
    host = whole(8, 4)
    x = host.to("xla") + 0
    tarry.sync(wait=True)
    spmd.use_spmd()  # after the first tensor
    rows, grid = spmd.Mesh(range(4), (4,)), spmd.Mesh(range(4), (2, 2))
    spmd.mark_sharding(x, rows, (0, None))
    x.lgamma_().nan_to_num_(posinf=0)
    host.lgamma_().nan_to_num_(posinf=0)
    with pytest.raises(IndexError, match="index 8 is out of bounds"):
        x += x[torch.full((8,), 8)]
        tarry.sync(wait=True)
    other = spmd.mark_sharding(host.to("xla"), grid, (1, 0))
    assert torch.equal((x + other).cpu(), 2 * host) and spmd.sharding_of(x).tiles == (4, 1)
    spmd.mark_sharding(x, grid, (None, 1))
    assert torch.equal((x * 1).cpu(), host) and spmd.sharding_of(x).tiles == (1, 2)
    assert spmd.sharding_of(spmd.clear_sharding(x)) is None and torch.equal((x * 1).cpu(), host)


@on_four
def test_what_does_not_fit_is_refused_at_the_call():
    assert len(tarry.devices()) == 4
    x = torch.ones(4, 4).to("xla:3").to("xla:0")
    for arguments, cause in [
        ((range(3), (3,)), "each of this process's 4 devices once"),
        (([0, 1, 2, 2], (4,)), "each of this process's 4 devices once"),
        ((range(4), (2, 3)), r"shape \(2, 3\) does not hold 4"),
        ((range(4), (2, 2), ("a", "a")), "a different name for each axis"),
    ]:
        with pytest.raises(ValueError, match=cause):
            spmd.Mesh(*arguments)
    mesh = spmd.Mesh(range(4), (2, 2), ("a", "b"))
    with pytest.raises(RuntimeError, match=r"call use_spmd\(\) first"):
        spmd.mark_sharding(x, mesh, ("a", "b"))
    spmd.use_spmd()
    for tensor, spec, cause in [
        (x, ("a",), "has 1 entries, for a tensor of shape"),
        (x, ("a", 0), "uses an axis of the mesh twice"),
        (x, ("c", None), "has no axis 'c'"),
        (x, (2, None), "has no axis 2"),
        (x.cpu(), ("a", "b"), "on xla:0 can be sharded"),
    ]:
        with pytest.raises(ValueError, match=cause):
            spmd.mark_sharding(tensor, mesh, spec)
    with pytest.raises(KeyError, match=r"without a sharding spec: \['y'\]"):
        specs = {"x": spmd.ShardingSpec(mesh, ("a",))}
        list(tarry.DeviceLoader([{"x": torch.ones(4), "y": torch.ones(4)}], sharding=specs))


@alone()
def test_one_device_shards_nothing():
    spmd.use_spmd()
    x = spmd.mark_sharding(torch.ones(3, device="xla") * 2, spmd.Mesh([0], (1, 1)), ((0, 1),))
    assert x.tolist() == [2, 2, 2] and spmd.sharding_of(x) is None
