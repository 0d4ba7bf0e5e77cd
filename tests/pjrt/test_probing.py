"""Hardware that cannot be used says why, in bounded time, and never turns into the CPU."""

import os
import time
from pathlib import Path

import pytest
import torch

import tarry
from tests.pjrt.support import FakePlugin, alone


def assert_unavailable(cause):
    assert not tarry.is_available() and not torch.accelerator.is_available()
    assert tarry.devices() == [] and torch.xla.device_count() == 0
    for use in (tarry.device, lambda: torch.ones(2, device="xla"), lambda: torch.ones(2).to("xla")):
        with pytest.raises(RuntimeError, match=f"(?s)is not available: .*{cause}"):
            use()


def resources():
    return os.listdir("/proc/self/task"), Path("/proc/thread-self/children").read_text()


@alone(device="fake")
def test_each_kind_of_broken_library(tmp_path):
    for act, cause in {
        "crash": "it crashed: Abort",
        "no table": "is no PJRT plugin",
        "old": r"version 0\.23 of the PJRT C API, and Tarry needs 0\.54",
        "other major": r"version 1\.\d+ of the PJRT C API",
        "tiny table": "is too old",
    }.items():
        FakePlugin(tmp_path, act)
        assert_unavailable(cause)
    for call in ("PJRT_Plugin_Initialize", "PJRT_Client_Create", "PJRT_Client_Compile"):
        FakePlugin(tmp_path).fail(call)
        assert_unavailable(f"{call} failed: the fake fails")
    (tmp_path / "text.so").write_text("not a library " * 10)
    for path, cause in {
        tmp_path / "absent.so": "does not load.*No such file",
        tmp_path / "text.so": "does not load.*invalid ELF",
        "": "the path is empty",
        "libm.so.6": "is no PJRT plugin",
    }.items():
        FakePlugin(tmp_path).library_path = lambda path=path: path
        assert_unavailable(cause)


@alone(device="fake")
def test_each_kind_of_broken_plugin(tmp_path):
    assert_unavailable("no plugin is named 'fake'; the choices are cpu, cuda, tpu, xla_cpu")
    tarry.register_plugin("FAKE", tarry.DevicePlugin())
    assert_unavailable("has to define library_path")
    for value in (None, 2**63, [1, "2"], [0.5], b"bytes"):
        FakePlugin(tmp_path, speed=value)
        assert_unavailable("the option 'speed' must be a string")
    lacking = type(tarry.find_plugin("cuda"))()
    lacking.package = "tarry-absent-package"
    tarry.register_plugin("fake", lacking)
    assert_unavailable("pip install tarry-absent-package")


@alone(device="fake", probe_seconds=1)
def test_a_hang_costs_the_stated_time_once_and_leaves_nothing(tmp_path):
    fake, before, start = FakePlugin(tmp_path, "hang"), resources(), time.monotonic()
    assert_unavailable("not created within 1 s")
    assert time.monotonic() - start < 3
    assert len(fake.notes("client")) == 1 and resources() == before


@alone(device="fake")
def test_a_client_that_hangs_only_after_its_probe(tmp_path):
    fake = FakePlugin(tmp_path, "hang later")
    assert tarry.is_available()
    tarry.config.probe_seconds = 1
    with pytest.raises(RuntimeError, match="not created within 1 s"):
        torch.ones(2, device="xla")
    assert_unavailable("not created within 1 s")
    assert len(fake.notes("client")) == 2


@alone(device="fake")
def test_only_a_tensor_brings_the_library_into_the_process(tmp_path):
    fake = FakePlugin(tmp_path)
    torch.ones(2, requires_grad=True).sum().backward()
    torch.manual_seed(0), tarry.sync(wait=True), tarry.stats(), torch.xla.empty_cache()
    assert fake.notes() == []
    before = resources()
    assert tarry.is_available() and len(tarry.devices()) == 4
    assert resources() == before and "fake.so" not in Path("/proc/self/maps").read_text()
    assert (torch.ones(2, device="xla") + 1).tolist() == [2, 2]
    assert fake.notes("client")[1:] == [f"client {os.getpid()}"]


@alone()
def test_the_first_tensor_settles_the_choice(tmp_path):
    fake = FakePlugin(tmp_path)
    assert torch.xla.get_device_name() == "Tarry CPU"
    os.environ["PJRT_DEVICE"] = "FAKE"
    assert (torch.ones(2, device="xla") + 1).tolist() == [2, 2] and fake.notes("ran")
    with pytest.raises(RuntimeError, match="cannot be changed"):
        tarry.config.device = "cpu"
    with pytest.raises(RuntimeError, match="cannot be replaced"):
        FakePlugin(tmp_path)
