"""What a plugin's author can count on."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import tarry
from tests.pjrt.support import ROOT, FakePlugin, alone


@alone(device="fake")
def test_options_arrive_with_their_types_as_they_are_when_the_client_is_created(tmp_path):
    fake = FakePlugin(tmp_path, a="x=1: y", b=True, c=-(2**62), d=[3, -1], e=(), f=0.25, g=1)
    assert tarry.is_available()
    fake.options["g"] = 2
    torch.empty(1, device="xla")
    same = ["a string x=1: y", "b bool 1", f"c int {-(2**62)}", "d ints 3 -1", "e ints"]
    same.append("f float 0.25")
    notes = [note for note in fake.notes() if not note.startswith("client")]
    assert notes == [*same, "g int 1", *same, "g int 2"]


@alone(device="tpu")
def test_the_tpu_plugin_passes_on_the_bound_that_the_queue_keeps(tmp_path):
    fake, tpu = FakePlugin(tmp_path), tarry.find_plugin()
    tpu.library_path = fake.library_path
    assert tpu.client_create_options() == {"max_inflight_computations": 4}
    os.environ["XLA_TPU_MAX_INFLIGHT_COMPUTATIONS"] = "2"
    x = torch.ones(300, 300, device="xla")
    assert fake.notes("max_inflight") == ["max_inflight_computations int 2"] * 2
    for _ in range(10):
        x = (x @ x).tanh()
        tarry.sync()
    assert tarry.stats()["peak_inflight"] == 2


@alone(device="fake")
def test_a_coordinator_is_the_store_of_the_process_group(tmp_path):
    fake, store = FakePlugin(tmp_path), dist.HashStore()
    fake.requires_xla_coordinator = lambda: True
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    shared = dist.PrefixStore("pjrt", dist.distributed_c10d._get_default_store())
    shared.set("theirs", "there")
    assert tarry.is_available() and fake.notes() == []
    assert len(tarry.devices()) == 4
    assert fake.notes()[1:] == ["ours is here", "theirs is there", "nobody's error 5"]
    assert shared.get("ours") == b"here"


def install_entry_points(folder, text):
    (folder / "vendor-1.dist-info").mkdir()
    (folder / "vendor-1.dist-info/METADATA").write_text("Name: vendor\nVersion: 1\n")
    (folder / "vendor-1.dist-info/entry_points.txt").write_text(text)
    (folder / "exploding.py").write_text("raise OSError('no driver')")
    sys.path.append(str(folder))


ENTRY_POINTS = """
[torch_xla.plugins]
OLD = tarry:DevicePlugin
[tarry.plugins]
broken = exploding:Plugin
stranger = builtins:dict
"""


@alone()
def test_a_broken_entry_point_harms_no_other(tmp_path):
    install_entry_points(tmp_path, ENTRY_POINTS)
    assert type(tarry.find_plugin("old")) is tarry.DevicePlugin
    for name, cause in {"broken": "no driver", "stranger": "a DevicePlugin"}.items():
        tarry.config.device = name
        assert not tarry.is_available()
        with pytest.raises(RuntimeError, match=f"the entry point '{name}' is broken: .*{cause}"):
            torch.ones(1, device="xla")
    tarry.config.device = "cpu"
    assert torch.ones(1, device="xla").item() == 1


@alone()
def test_discovery_can_be_turned_off(tmp_path):
    install_entry_points(tmp_path, ENTRY_POINTS)
    os.environ["XLA_REGISTER_INSTALLED_PLUGINS"] = "0"
    with pytest.raises(RuntimeError, match="no plugin is named 'old'"):
        tarry.find_plugin("old")


def test_what_cannot_be_registered():
    with pytest.raises(ValueError, match="cannot be named 'cpu'"):
        tarry.register_plugin("CPU", tarry.DevicePlugin())
    with pytest.raises(TypeError, match="a name and a DevicePlugin"):
        tarry.register_plugin("mine", tarry.DevicePlugin)


def average_gradients(rank):
    assert len(tarry.devices()) == 1 and torch.xla.get_device_name() == "cpu"
    weight = torch.ones(3, device="xla", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)
    for _ in range(2):
        optimizer.zero_grad()
        (weight * (rank + 1)).sum().backward()
        tarry.optimizer_step(optimizer, barrier=True)
    assert dist.get_world_size() == 2 and weight.tolist() == [-2, -2, -2]


@alone()
def test_the_example_package_installs_and_launches_a_rank_for_each_chip(tmp_path):
    source = shutil.copytree(ROOT / "examples/plugin", tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--no-deps", "--target", tmp_path / "site", source], check=True)
    sys.path.append(str(tmp_path / "site"))
    tarry.config.device = "acme"
    assert tarry.devices() == [torch.device("xla:0"), torch.device("xla:1")]
    tarry.launch(average_gradients, start_method="fork")
