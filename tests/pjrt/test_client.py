"""The client: memory, caches, devices, and the plugin's own errors."""

import functools
import os

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests.pjrt.support import FakePlugin, alone
from tests.runtime.processes import in_new_process


def compiled():
    stats = tarry.stats()
    return stats["kernels_compiled"] + stats["kernels_loaded"]


@alone(device="fake", cache_dir="")
def test_a_plugins_errors_become_exceptions_and_the_device_lives_on(tmp_path):
    fake = FakePlugin(tmp_path)
    weight = torch.arange(3.0).to("xla")
    for size, (call, code, kind) in enumerate(
        [
            ("PJRT_Client_Compile", 3, RuntimeError),
            ("PJRT_Client_BufferFromHostBuffer", 8, torch.OutOfMemoryError),
            ("PJRT_LoadedExecutable_Execute", 8, torch.OutOfMemoryError),
            ("PJRT_Buffer_ToHostBuffer", 13, RuntimeError),
        ]
    ):
        fake.fail(call, code)
        with pytest.raises(kind, match=f"{call} failed: the fake fails"):
            (weight + torch.ones(size + 1, 1).to("xla")).cpu()
        fake.fail("nothing")
        assert (weight * 2).tolist() == [0, 2, 4]
    assert len(fake.notes("error destroyed")) == 4


@alone(device="fake", cache_dir="")
def test_a_missing_function_is_named(tmp_path):
    FakePlugin(tmp_path, "no compiler")
    assert not tarry.is_available()
    with pytest.raises(RuntimeError, match="lacks PJRT_Client_Compile"):
        torch.ones(2, device="xla")


@alone(device="fake")
def test_a_function_past_the_end_of_the_table_is_not_called(tmp_path):
    FakePlugin(tmp_path, "short table")
    x = torch.empty(4, device="xla")
    x[:2] = 7
    assert x[:2].tolist() == [7, 7]


@alone(device="fake")
def test_writes_in_place_donate_even_behind_a_check(tmp_path):
    fake = FakePlugin(tmp_path)
    table, other = torch.zeros(1 << 16, 4).to("xla"), torch.ones(4).to("xla")
    for index in ([1], [1 << 16], [1]):
        table.add_(table[torch.tensor(index)] + other)
        if index == [1]:
            tarry.sync(wait=True)
        else:
            pytest.raises(IndexError, tarry.sync, wait=True)
    assert fake.notes("ran") == ["ran on 0 donating 1"] * 3
    stats = tarry.stats()
    assert table.nbytes <= stats["bytes_in_use"] <= stats["peak_bytes"] < table.nbytes + 100
    assert stats["pinned_bytes_in_use"] == 0
    assert table.unique().tolist() == [3]


@alone(device="xla_cpu")
def test_only_a_new_shape_compiles():
    host = torch.arange(96.0).view(12, 8)
    data, cache = host.to("xla"), torch.zeros(12, 4).to("xla")
    for i in range(2, 10):
        cache[i] = data[i : i + 2, 2:6].sum(0) * (i / 4)
        tarry.sync(wait=True)
    assert compiled() == 1
    assert torch.equal(cache[7].cpu(), host[7:9, 2:6].sum(0) * 1.75)
    cache[3] = data[3:6, 2:6].sum(0) * 0.75
    tarry.sync(wait=True)
    assert compiled() == 2


def use_the_cache(folder, failing, flags=""):
    os.environ["XLA_FLAGS"] = flags
    fake = FakePlugin(folder)
    fake.fail("nothing")
    torch.xla.init()
    fake.fail(failing)
    assert (torch.arange(3, device="xla") * 2).tolist() == [0, 2, 4]
    return tarry.stats()["kernels_compiled"], tarry.stats()["kernels_loaded"]


def test_executables_come_back_from_the_disk_if_the_plugin_can(tmp_path):
    def run(*arguments):
        use = functools.partial(use_the_cache, tmp_path, *arguments)
        return in_new_process(use, device="fake", cache_dir=tmp_path)

    assert run("PJRT_Executable_Serialize") == (1, 0)
    assert run("nothing") == (1, 0)
    assert run("PJRT_Client_Compile") == (0, 1)
    assert run("PJRT_Executable_DeserializeAndLoad") == (1, 0)
    assert run("nothing", "--xla_cpu_enable_fast_math=true") == (1, 0)


@alone(device="fake")
def test_several_devices(tmp_path):
    fake = FakePlugin(tmp_path)
    x = torch.arange(3.0, device="xla:1").requires_grad_()
    y = (x * 2).to("xla:2")
    (y * y).sum().backward()
    assert (y.device.index, x.grad.device.index, x.grad.tolist()) == (2, 1, [0, 8, 16])
    assert [note[7] for note in fake.notes("ran")] == ["1", "2", "1"]
    with pytest.raises(RuntimeError, match="two devices, xla:1 and xla:2"):
        x + y
    with torch.xla.device(3):
        z = torch.ones(2, device="xla")
    made = z.topk(2).values, z.nonzero(), z + torch.tensor(1), z.clone().resize_(9), z.set_()
    assert {t.device.index for t in made} == {3} and torch.xla.current_device() == 0
    assert made[2].tolist() == [2, 2] and made[3][:2].tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="no device xla:4"):
        torch.ones(1, device="xla:4")


@alone(device="xla_cpu")
def test_an_op_without_a_lowering_runs_on_the_host_within_the_program():
    def run(x):
        y = x.exp()
        return torch.cat([y.digamma() + y, (y > 2).float()]).lgamma().cpu()

    host = torch.linspace(0.5, 2, 5)
    torch.testing.assert_close(run(host.to("xla")), run(host))
    stats = tarry.stats()
    assert stats["aten_calls"] == {"aten::digamma": 1, "aten::lgamma": 1}
    assert (stats["programs_launched"], stats["kernels_launched"]) == (1, 2)


@alone(device="xla_cpu")
def test_xla_may_not_take_floats_for_real_numbers():
    def run(x):
        big = x.exp()
        overflowing = big.log(), big * (-x).exp(), big / x.exp(), big**0.3, (x * x).sqrt()
        return torch.stack([*overflowing, x / x / x, x / (x / x), x.pow(x).log()]).isfinite().cpu()

    host, ramp = torch.tensor([100, -200, 3, 1e30, 1e-30]), torch.arange(200.0) / 64
    assert torch.equal(run(host.to("xla")), run(host))
    assert torch.equal(F.hardswish(ramp.to("xla")).cpu(), F.hardswish(ramp))


def draw():
    torch.manual_seed(7)
    x = torch.ones(5, 37, device="xla")
    query = torch.linspace(-1, 1, 2 * 4 * 35 * 3).view(2, 4, 35, 3).to("xla").requires_grad_()
    key = query[:, :2] * 2
    attended = F.scaled_dot_product_attention(query, key, key, dropout_p=0.4, enable_gqa=True)
    attended.square().sum().backward()
    exact = torch.rand_like(x), torch.randint_like(x, 1000), F.dropout(x, 0.3)
    close = torch.randn_like(x), attended.detach(), query.grad
    return [[tensor.cpu().numpy() for tensor in group] for group in (exact, close)]


def test_random_numbers_are_those_of_the_cpu_back_end():
    got, want = in_new_process(draw, device="xla_cpu"), draw()
    torch.testing.assert_close(got[0], want[0], rtol=0, atol=0)
    torch.testing.assert_close(got[1], want[1])


@alone(device="xla_cpu")
def test_a_forked_child_gets_an_error_and_no_hang():
    x = torch.ones(3, device="xla") + 1
    tarry.sync(wait=True)
    if (child := os.fork()) == 0:
        try:
            for use in (x.cpu, (x + 1).cpu):
                pytest.raises(RuntimeError, use).match("forked")
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and x.tolist() == [2, 2, 2]
