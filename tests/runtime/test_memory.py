"""Device memory and pinned memory."""

import functools
import gc
import re
from pathlib import Path

import pytest
import torch

import tarry
from tests.faults.support import whole
from tests.runtime.support import counts, paused, start_counting

MEGABYTE = 2**20


def floats(megabytes, device="xla"):
    return torch.ones(megabytes * MEGABYTE // 4, device=device)


def in_use():
    gc.collect()
    torch.accelerator.empty_cache()
    start_counting()
    return counts("bytes_in_use")


def products_of_chunks(x, y):
    return torch.cat([(chunk @ y.T).amax(1) for chunk in x.split(32)])


def picks_from_chunks(x, y):
    return torch.cat([(chunk @ y.T).gather(1, chunk[:, :1].long()) for chunk in x.split(32)])


def copies_from_chunks(x, y):
    return torch.cat([(chunk @ y.T)[:, 0].clone() for chunk in x.split(32)])


def running_maximum(x, y):
    return functools.reduce(torch.maximum, (chunk @ y.T for chunk in x.split(32))).sum(1)


def sum_of_shallow_products(x, y):
    total = x[:32].T @ y.T[32:]
    for start in range(0, 1024, 32):
        total = total + x[start : start + 32].T @ y.T[:32]
    return total.sum(1)


def rounds_over_one_array(x, y):
    return sum((y * scale) @ x[0] for scale in range(1, 25))


def sum_in_place(x, y):
    total = torch.zeros_like(y)
    for scale in range(1, 25):
        scaled = y * scale
        weights = scaled - scaled.amin(1, keepdim=True)
        total += weights * weights.amax(0)
    return total.sum(1)


@pytest.mark.parametrize(
    "loop",
    [
        products_of_chunks,
        picks_from_chunks,
        copies_from_chunks,
        running_maximum,
        sum_of_shallow_products,
        rounds_over_one_array,
        sum_in_place,
    ],
)
def test_no_pass_undoes_a_loop_that_bounds_memory(loop):
    """No temporary of these takes more than 8 MB."""
    x, y = whole(1024, 64) % 2, whole(32768, 64, seed=1) % 2
    on_device = x.to("xla"), y.to("xla")
    before = in_use()
    assert torch.equal(loop(*on_device).cpu(), loop(x, y))
    assert counts("peak_bytes") - before < 50 * MEGABYTE


def test_a_steady_step_asks_the_system_for_nothing():
    weight = whole(200, 200).to("xla")
    for step in range(10):
        if step == 4:
            start_counting()
        weight -= (whole(300, 200).to("xla") @ weight).tanh().mean(0)
        tarry.sync(wait=True)
    assert counts("system_allocations") == 0


def test_temporaries_share_an_arena():
    x, weight = torch.ones(4096, 64).to("xla"), torch.eye(64).to("xla")
    before = in_use()
    for _ in range(30):
        x = x @ weight
    assert x.sum().item() == 4096 * 64
    assert counts("peak_bytes") - before < 10 * x.nbytes


def test_a_program_past_the_limit_loses_only_what_does_not_fit():
    kept = floats(1)
    tarry.config.memory_limit = in_use() + 16 * MEGABYTE
    kept += 1
    too_large = floats(32)
    with pytest.raises(torch.OutOfMemoryError, match="32 MiB.*memory_limit"):
        too_large.cpu()
    assert kept.unique().tolist() == [2]
    assert floats(4).cpu().sum() == MEGABYTE


def test_an_upload_past_the_limit_raises_at_the_call():
    tarry.config.memory_limit = in_use() + MEGABYTE
    assert torch.xla.mem_get_info() == (MEGABYTE, tarry.config.memory_limit)
    with pytest.raises(torch.OutOfMemoryError):
        floats(2, "cpu").to("xla")


def test_cached_blocks_give_way_to_the_limit():
    tarry.config.memory_limit = limit = in_use() + 16 * MEGABYTE
    for megabytes in (12, 9, 14, 10):
        floats(megabytes, "cpu").to("xla")
        assert sum(counts("bytes_in_use", "bytes_cached")) <= limit


def test_more_than_the_machine_has_is_an_error():
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2**48, device="xla")[:1].fill_(1).item()


def test_a_pinned_block_is_reused_only_once_its_transfer_is_over():
    before, target = counts("pinned_bytes_in_use"), torch.zeros(1000, device="xla")
    with paused():
        first = torch.ones(1000).pin_memory()
        assert counts("pinned_bytes_in_use") >= before + first.nbytes
        address = first.data_ptr()
        target.copy_(first, non_blocking=True)
        tarry.sync()
        del first
        second = torch.full((1000,), 2.0).pin_memory()
        assert second.data_ptr() == address
    assert target.tolist() == [1] * 1000
    del second
    assert counts("pinned_bytes_in_use") == before


def test_an_upload_lets_go_of_a_mapped_file_but_not_of_what_was_written_there(tmp_path):
    def mapped_kb():
        return int(re.search(r"mapped.pt\n(?s:.*?)Rss: *(\d+)", smaps.read_text())[1])

    smaps, values = Path("/proc/self/smaps"), torch.arange(8 << 20, dtype=torch.int32)
    torch.save(values, tmp_path / "mapped.pt")
    loaded = torch.load(tmp_path / "mapped.pt", mmap=True)
    loaded[5000] = values[5000] = -1
    uploaded = loaded.to("xla")
    assert mapped_kb() < values.nbytes / 2 / 1024
    assert torch.equal(uploaded.cpu(), values) and torch.equal(loaded, values)


def test_attention_in_float64_does_not_store_its_scores():
    x = whole(1, 2, 2048, 8).double() / 4
    on_device = x.to("xla")
    before = in_use()
    got, want = (torch.nn.functional.scaled_dot_product_attention(y, y, y) for y in (on_device, x))
    torch.testing.assert_close(got.cpu(), want)
    assert counts("peak_bytes") - before < 8 * MEGABYTE


def test_large_attention_in_float64_has_a_second_derivative():
    def curvature(x):
        y = torch.nn.functional.scaled_dot_product_attention(
            x.requires_grad_(), x, x, is_causal=True
        )
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0].cpu()

    x = whole(1, 1, 1100, 4).double() / 4
    got = curvature(x.to("xla"))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        torch.testing.assert_close(got, curvature(x))
