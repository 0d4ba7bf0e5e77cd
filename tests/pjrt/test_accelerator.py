"""What an accelerator gets. The fake poses as one, and the CPU plugin does the arithmetic."""

import functools
import os
import time
import warnings

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests.faults.support import whole
from tests.pjrt.support import FakePlugin, alone
from tests.pjrt.test_client import draw
from tests.runtime.processes import in_new_process


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("checked", [False, True])
@alone(device="fake")
def test_four_programs_are_in_flight(tmp_path, checked):
    fake = FakePlugin(tmp_path)
    x, ids = torch.eye(512).to("xla"), torch.arange(512).to("xla")

    def step():
        x.copy_(x @ (x[ids] if checked else x))
        tarry.sync()

    step(), tarry.wait()
    per_step = len(fake.notes("ran"))
    assert per_step == (2 if checked else 1)  # the checks run ahead of the rest
    with fake.holding():
        for _ in range(4):
            step()
        wait_until(lambda: len(fake.notes("ran")) == 5 * per_step)
        assert tarry.stats()["programs_finished"] == 1
    assert torch.equal(x.cpu(), torch.eye(512))
    if checked:
        ids[3] = 512
        with pytest.raises(IndexError, match="index 512 is out of bounds"):
            step(), tarry.wait()
        assert torch.equal(x.cpu(), torch.eye(512))


@alone(device="fake")
def test_a_failure_after_the_launch_is_raised_at_the_next_sync(tmp_path):
    fake = FakePlugin(tmp_path)
    x = torch.ones(3).to("xla")
    fake.fail("PJRT_Event_Await")
    x += 1
    with pytest.raises(RuntimeError, match="the fake fails PJRT_Event_Await"):
        tarry.sync(wait=True)
    fake.fail("nothing")
    assert (torch.ones(2, device="xla") * 3).tolist() == [3, 3]


@alone(device="fake", cache_dir="")
def test_no_device_ordinal_is_assumed(tmp_path):
    fake = FakePlugin(tmp_path)
    torch.ones(2, device="xla").cpu()
    options = fake.log.with_suffix(".options").read_bytes()
    build_options, ordinal_minus_one = b"\x1a", b"\x08" + b"\xff" * 9 + b"\x01"
    assert options[:1] == build_options and options[2:13] == ordinal_minus_one


@alone(device="fake")
def test_uploads_come_from_pages_that_the_device_can_read(tmp_path):
    fake = FakePlugin(tmp_path, "accelerator")
    total = torch.ones(1 << 18).to("xla").sum()
    tarry.sync(wait=True)
    (address,) = (note.split()[-1] for note in fake.notes("dma map"))
    assert fake.notes(f"dma upload {address}") and not fake.notes("dma unmap")
    torch.xla.empty_cache()
    assert fake.notes("dma unmap") == [f"dma unmap {address}"] and total.item() == 1 << 18


@alone(device="fake")
def test_memory_is_the_devices(tmp_path):
    FakePlugin(tmp_path, "accelerator")
    assert torch.xla.mem_get_info() == (4000, 5000)
    assert torch.xla.get_device_properties(0).total_memory == 5000


def draw_on_accelerator(folder):
    FakePlugin(folder, "accelerator")
    return draw()


def test_random_numbers_are_the_same_in_32_bit_arithmetic(tmp_path):
    got = in_new_process(functools.partial(draw_on_accelerator, tmp_path), device="fake")
    want = draw()
    torch.testing.assert_close(got[0], want[0], rtol=0, atol=0)
    torch.testing.assert_close(got[1], want[1])


def attend(device, dtype=torch.float32, dropout=0.0):
    """Three blocks of queries, of which the last is short."""
    torch.manual_seed(0)
    query, key = torch.randn(1, 16, 300, 8), torch.randn(1, 4, 2048, 8)
    mask = torch.rand(300, 2048) > 0.2
    mask[7] = False
    results = []
    for options in {"is_causal": True}, {"attn_mask": mask.to(device)}:
        q, k = (x.to(device, dtype, copy=True).requires_grad_() for x in (query, key))
        out = F.scaled_dot_product_attention(q, k, k, dropout_p=dropout, enable_gqa=True, **options)
        results += [out, *torch.autograd.grad(out.square().sum(), (q, k))]
    return [x.detach().float().cpu().numpy() for x in results]


@alone(device="fake")
def test_attention_in_blocks(tmp_path):
    FakePlugin(tmp_path, "accelerator")
    exact = attend("cpu", torch.float64)
    torch.testing.assert_close(attend("xla"), exact, rtol=1e-4, atol=1e-4)
    halves = zip(attend("xla", torch.bfloat16), attend("cpu", torch.bfloat16), exact, strict=True)
    for got, eager, want in halves:
        assert abs(got - want).max() <= 2 * abs(eager - want).max()


def attend_with_dropout():
    return attend("xla", dropout=0.3)


def test_dropout_in_blocks_is_that_of_the_cpu_back_end():
    got = in_new_process(attend_with_dropout, device="xla_cpu")
    torch.testing.assert_close(got, attend_with_dropout(), rtol=1e-4, atol=1e-4)


@alone(device="fake")
def test_quotients_sums_and_half_types_are_eagers(tmp_path):
    FakePlugin(tmp_path, "accelerator")
    divisors = torch.linspace(0.1, 50, 4001)
    near_whole = divisors * torch.arange(4001)
    images = whole(2, 4, 6, 6).bfloat16()
    for function, inputs in [
        (lambda x, y: torch.div(x, y, rounding_mode="trunc"), (near_whole, divisors)),
        (torch.floor_divide, (near_whole, -divisors)),
        (torch.floor_divide, (torch.tensor([0, 1, torch.inf, 3]), torch.tensor([0, 0, 2, -2.0]))),
        (lambda x: x.cumsum(1), (whole(3, 500),)),
        (lambda x, w: F.conv2d(x, w[:, :1, :2, :2], groups=2), (images[:, :2], images)),
        (lambda x: x[0, 0] @ x[1, 1], (images,)),
    ]:
        got = function(*(x.to("xla") for x in inputs)).cpu()
        torch.testing.assert_close(got, function(*inputs), rtol=0, atol=0, equal_nan=True)


@alone(device="xla_cpu")
def test_common_ops_stay_on_the_device():
    x = torch.randperm(2 * 4 * 6 * 6 * 6).float().view(2, 4, 6, 6, 6) / 64

    def run(x):
        x = x.clone().requires_grad_()
        pooled = F.max_pool3d(x, 3, 2, 1), F.avg_pool3d(x, 3, 2, 1, ceil_mode=True)
        convolved = F.conv3d(x, x[:, :2, :2, :2, :2], groups=2)
        doubles = x[0, 0].double() @ x[1, 1].double()
        results = *pooled, convolved, doubles, *x.sort(2), *x.topk(2, 3, largest=False)
        return [y.cpu() for y in (*results, *torch.autograd.grad(sum(map(torch.sum, pooled)), x))]

    torch.testing.assert_close(run(x.to("xla")), run(x))
    for replacement in (False, True):
        drawn = torch.tensor([0, 1.0, 0, 2]).to("xla").multinomial(2, replacement)
        assert set(drawn.tolist()) <= {1, 3}
    assert tarry.stats()["aten_calls"] == {}


@alone(device="xla_cpu")
def test_the_cpu_plugin_differentiates_products_in_bfloat16():
    inputs = [whole(*shape).bfloat16() for shape in [(4, 3, 8), (40, 8), (4, 8, 1, 1)]]

    def run(device):
        x, weight, filters = leaves = [x.to(device).requires_grad_() for x in inputs]
        results = F.linear(x, weight), x @ x.mT, F.conv2d(x.mT[..., None], filters)
        gradients = [torch.autograd.grad(y.sum(), leaves, materialize_grads=True) for y in results]
        return [y.cpu() for y in (*results, *sum(gradients, ()))]

    torch.testing.assert_close(run("xla"), run("cpu"))


@alone(device="xla_cpu")
def test_integers_that_do_not_fit_32_bits_are_not_held_in_them():
    def run(device):
        small, big = (
            torch.arange(5, device=device),
            torch.tensor([2**32 + 1, -(2**40), 2]).to(device),
        )
        flags = (small > 1).long()
        grown = (flags + flags.sum()).int().long() * (flags - 2**31).int().long()
        return [x.cpu() for x in (grown, flags[:, None] == big, flags[:, None] < big, big >> 32)]

    torch.testing.assert_close(run("xla"), run("cpu"))


@alone(device="xla_cpu")
def test_sizes_that_keep_changing_get_one_warning_with_the_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(2, 30):
            torch.ones(size).to("xla").neg().cpu()
    (warning,) = caught
    assert warning.filename == __file__ and "for each new set of sizes" in str(warning.message)


def test_the_cuda_plugin_may_use_most_of_the_card(monkeypatch):
    cuda = type(tarry.find_plugin("cuda"))()
    assert cuda.client_create_options() == {"preallocate": False, "memory_fraction": 0.95}
    monkeypatch.setenv("PJRT_ALLOCATOR_FRACTION", "0.5")
    cuda.configure_multiprocess(1, 2)
    options = cuda.client_create_options()
    assert (options["memory_fraction"], options["visible_devices"]) == (0.5, [1])


@alone()
def test_tpu_ranks_are_told_of_the_whole_slice(tmp_path):
    tpu = tarry.find_plugin("tpu")
    tpu.pci_devices = tmp_path
    network_card, other_vendor = ("0x1ae0", "0x0042"), ("0x8086", "0x005e")
    for i, ids in enumerate([*[("0x1ae0", "0x005e")] * 4, network_card, other_vendor]):
        (tmp_path / str(i)).mkdir()
        for name, number in zip(("vendor", "device"), ids, strict=True):
            (tmp_path / str(i) / name).write_text(number + "\n")
    os.environ.update(TPU_LIBRARY_PATH="/somewhere/libtpu.so", TPU_HOST_BOUNDS="1,1,2")
    os.environ.update(TPU_WORKER_HOSTNAMES="a,b", TPU_WORKER_ID="1")
    assert tpu.physical_chip_count() == 4 and tpu.library_path() == "/somewhere/libtpu.so"
    with pytest.raises(RuntimeError, match="3 ranks do not make a grid"):
        tpu.configure_multiprocess(0, 3)
    tpu.configure_multiprocess(2, 4)
    told = [os.environ[name] for name in ("TPU_PROCESS_BOUNDS", "CLOUD_TPU_TASK_ID")]
    addresses = os.environ["TPU_PROCESS_ADDRESSES"].split(",")
    assert told == ["2,2,2", "6"] and addresses[6] == "b:" + os.environ["TPU_PROCESS_PORT"]
    assert len(addresses) == 8 and os.environ["TPU_VISIBLE_CHIPS"] == "2"
