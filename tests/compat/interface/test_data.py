"""Checkpoints, transfers, random state, and the collectives of a lone process."""

import collections
import dataclasses

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import tarry
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch_xla.experimental import plugins
from torch_xla.utils import serialization

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Holder:
    item: object


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model.to("xla")


def test_save_writes_cpu_tensors_and_keeps_ties(tmp_path):
    model = tied_model()
    xm.save({"state": model.state_dict(), "model": model}, tmp_path / "file")
    loaded = torch.load(tmp_path / "file", weights_only=False)
    assert model[0].weight.device.type == "xla"
    assert loaded["model"][0].weight is loaded["model"][1].weight
    assert loaded["state"]["0.weight"].data_ptr() == loaded["state"]["1.weight"].data_ptr()
    assert loaded["state"]._metadata == model.state_dict()._metadata
    assert_close(loaded["state"], loaded["model"].state_dict())
    assert_close(loaded["state"], model.cpu().state_dict())


def test_tensor_ids_tell_ties():
    ids = [torch_xla._XLAC._xla_get_tensor_id(t) for t in tied_model().state_dict().values()]
    assert ids[0] == ids[1] != ids[2]


def test_nests_keep_their_shape():
    nest = [Pair(torch.ones(2), "text"), Holder({"a": torch.zeros(0)}), torch.ones(2).max(0)]
    nest.append(nest)
    there = xm.send_cpu_data_to_device(nest, "xla")
    back = xm._maybe_convert_to_cpu(there)
    for found, device in [(nest, "cpu"), (there, "xla"), (back, "cpu")]:
        tensors = found[0].first, found[1].item["a"], found[2].values
        assert {tensor.device.type for tensor in tensors} == {device}
        assert (found[0].first.tolist(), found[0].second) == ([1, 1], "text")
    (bare,) = xm.send_cpu_data_to_device(torch.ones(3), "xla")
    assert xm.is_xla_tensor(bare)


def test_serialization_has_a_file_for_each_tensor(tmp_path):
    data = {"weights": [torch.ones(2), torch.arange(3)], "step": 4}
    serialization.save([torch.ones(1, device="xla") * n for n in range(5)], tmp_path / "model")
    serialization.save(xm.send_cpu_data_to_device(data, "xla"), tmp_path / "model")
    files = sorted(file.name for file in (tmp_path / "model.tensors").iterdir())
    assert files == ["tensor_0.pt", "tensor_1.pt"]
    assert_close(serialization.load(tmp_path / "model"), data)


def test_serialization_that_fails_leaves_the_earlier_checkpoint(tmp_path):
    x = torch.ones(2, device="xla")
    serialization.save([x, x], tmp_path / "model")
    with pytest.raises(IndexError):
        serialization.save([x + 1, x[torch.tensor([5], device="xla")]], tmp_path / "model")
    assert_close(serialization.load(tmp_path / "model"), [torch.ones(2)] * 2)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model", "model.tensors"]


def draw():
    return torch.rand(4, device="xla").tolist()


@pytest.mark.parametrize("seed", [0, 42, 2**32 - 1, 2**32, 2**62, 2**63 + 5, -1])
@pytest.mark.parametrize("draws", [0, 3])
def test_the_random_state_is_one_int64(seed, draws):
    torch_xla.manual_seed(seed)
    earlier = [draw() for _ in range(draws)]
    state = torch.tensor(xm.get_rng_state()).item()
    following = draw()
    xm.set_rng_state(state)
    assert xm.get_rng_state() == state
    assert draw() == following
    assert following not in earlier


def test_saving_the_random_state_changes_no_number():
    xm.set_rng_state(7)
    wanted = draw(), draw()
    cpu_state = torch.get_rng_state()
    torch_xla.manual_seed(7)
    assert (xm.get_rng_state(), draw()) == (7, wanted[0])
    xm.get_rng_state()
    with xm.fork_rng():
        assert draw() == wanted[1]
    assert draw() == wanted[1]
    assert torch.equal(torch.get_rng_state(), cpu_state)


def test_collectives_of_one():
    x = torch.arange(6.0, device="xla").view(2, 3)
    results = [
        xm.all_reduce("sum", x * 2, scale=0.5),
        xm.all_gather(x),
        *xm.all_gather([x], pin_layout=False),
        xm.reduce_scatter("max", x, 1.0, 0, 1),
        xm.all_to_all(x, 0, 1, 1),
        xm.collective_permute(x, [[0, 0]]),
    ]
    for result in results:
        assert_close(result, x)
        assert result.data_ptr() != x.data_ptr()
    assert xm.rendezvous("tag", b"own") == [b"own"]
    assert xm.mesh_reduce("tag", 3, list) == [3]


def test_a_default_group_of_one():
    dist.init_process_group("xla", init_method="xla://")
    try:
        dist.all_reduce(x := torch.ones(1, device="xla"))
        assert (dist.get_world_size(), xr.world_size(), x.item()) == (1, 1, 1)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: xm.all_reduce("mean", x), "reduce_type must be"),
        (lambda x: xm.all_reduce("sum", x, groups=[[0, 1]]), "ranks below 1"),
        (lambda x: xm.all_gather(x, output=x[:1]), "output has the shape"),
        (lambda x: xm.reduce_scatter("sum", x, 1, 0, 2), "2 parts to a group of 1"),
        (lambda x: xm.collective_broadcast([x], 1), "the root, 1"),
        (lambda x: xm.collective_permute(x, [[0, 1]]), "send once"),
        (lambda x: xm.rendezvous("tag", replicas=[1]), "all ranks"),
        (lambda x: xm.get_rng_state("cpu"), "expected an xla device"),
        (lambda x: torch_xla.backends.set_mat_mul_precision("low"), "precision must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(2, device="xla"))


def test_queries():
    device = torch_xla.device()
    assert torch_xla.devices() == [device] == [torch.device("xla:0")]
    assert xm.get_xla_supported_devices() == xm.get_xla_supported_devices(1) == ["xla:0"]
    assert xm.get_xla_supported_devices("TPU") == []
    assert (xm.xla_device_hw(device), xm.xla_real_devices([device])) == ("CPU", ["CPU:0"])
    assert xr.global_runtime_device_attributes() == [xr.runtime_device_attributes("xla:0")]
    with pytest.raises(IndexError, match="xla:3"):
        torch_xla.device(3)
    kept = torch.ones(1 << 20, device=device)
    torch_xla.sync(wait=True)
    memory = xm.get_memory_info(device)
    assert kept.nbytes <= memory["bytes_used"] <= memory["peak_bytes_used"] < memory["bytes_limit"]


def test_initialize_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TARRY_CACHE_DIR", "")
    xr.initialize_cache(tmp_path)
    torch.ones(3, device="xla").atan().sinh().erf().sum().item()
    assert list(tmp_path.iterdir())


def test_plugins_are_tarrys():
    class Vendor(plugins.DevicePlugin):
        pass

    plugins.register_plugin("VENDOR", vendor := Vendor())
    assert tarry.find_plugin("vendor") is vendor
    with pytest.raises(KeyError, match="needs no plugin"):
        plugins.default()
    torch.ones(1, device="xla")
    with pytest.raises(RuntimeError, match="cannot be changed"):
        xr.set_device_type("VENDOR")


def test_stablehlo():
    assert "stablehlo.tanh" in xm.get_stablehlo([torch.ones(3).to("xla").tanh()])
