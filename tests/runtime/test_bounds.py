"""Nothing grows without bound: neither traces nor caches."""

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests.faults.support import whole
from tests.runtime.support import counts, start_counting

MEGABYTE = 2**20


def test_a_million_ops_without_a_sync():
    def run(rounds):
        x, start = torch.zeros(8, device="xla"), counts("bytes_in_use")
        for _ in range(rounds):
            x = (x + 3).neg().abs().sub(1) - 1  # five ops, which the limit is no multiple of
        assert x.tolist() == [rounds] * 8
        return counts("peak_bytes") - start

    assert run(200_000) < MEGABYTE
    assert counts("ops_recorded") >= 1_000_000
    assert counts("programs_launched") >= 1_000_000 // tarry.config.max_pending_ops
    assert counts("programs_compiled") <= 10


def test_a_training_loop_without_syncs_comes_to_repeat_its_programs():
    tarry.config.max_pending_ops = 200
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 2))
    optimizer = torch.optim.SGD(model.to("xla").parameters(), lr=0.01, momentum=0.9)
    for step in range(300):
        if step == 100:
            tarry.wait()
            tarry.reset_stats()
        optimizer.zero_grad()
        model(whole(4, 5, seed=step).to("xla")).square().mean().backward()
        optimizer.step()
    tarry.wait()
    assert counts("programs_launched") > 10 and counts("programs_compiled") == 0


def test_dropped_inputs_do_not_pile_up():
    tarry.config.max_pending_bytes, tarry.config.max_inflight_computations = 4 * MEGABYTE, 2
    total, batch = torch.zeros((), device="xla"), torch.ones(MEGABYTE // 4)
    start = counts("bytes_in_use")
    for _ in range(200):
        total += batch.to("xla").amax()
    assert total.item() == 200
    assert counts("peak_bytes") - start < 24 * MEGABYTE
    assert counts("programs_compiled") <= 5


@pytest.mark.parametrize(("budget", "kept"), [(100_000, True), (100, False)])
def test_old_programs_and_bindings_leave_the_cache(budget, kept):
    def run(ops):
        x = whole(3).to("xla")
        for _ in range(ops):
            x = x.neg() if kept else x.abs()
        x.cpu()

    tarry.config.max_cached_ops = budget
    for ops in range(20, 30):
        run(ops)
    start_counting()
    run(29)
    assert counts("programs_compiled", "programs_bound") == (0, 0)
    run(20)
    assert counts("programs_compiled", "programs_bound") == ((0, 0) if kept else (1, 1))


@pytest.mark.parametrize(("sizes", "bound_again"), [(500, 0), (520, 1)])
def test_a_short_program_keeps_few_bindings(sizes, bound_again):
    def run(size):
        whole(size).to("xla").neg().cpu()

    for size in range(100, 100 + sizes):
        run(size)
    start_counting()
    run(100)
    assert counts("programs_compiled", "programs_bound") == (0, bound_again)


def test_free_blocks_of_ever_new_sizes_are_given_back():
    torch.accelerator.empty_cache()
    host, start = torch.ones(16 * MEGABYTE, dtype=torch.uint8), counts("bytes_in_use")
    for size in range(MEGABYTE, len(host), MEGABYTE // 4):
        host[:size].to("xla")
    assert counts("bytes_cached") <= len(host) + max(32 * MEGABYTE, (start + len(host)) // 8)


def infer(x, weight):
    for _ in range(3):
        assert torch.equal(F.linear(x, weight).cpu(), F.linear(x.cpu(), weight.cpu()))


def test_a_filter_is_packed_anew_for_each_way_of_convolving():
    """Large images take Winograd's basis, and small ones do not."""
    weight = whole(64, 64, 3, 3, seed=1).to("xla")
    for size in (20, 3, 20, 3, 20, 3):
        x = whole(1, 64, size, size)
        assert torch.equal(F.conv2d(x.to("xla"), weight).cpu(), F.conv2d(x, weight.cpu()))
    assert counts("weights_packed") == 2


def test_packed_weights_keep_to_their_budget_and_go_with_their_tensor():
    x, weight = whole(48, 512).to("xla"), whole(512, 512, seed=1).to("xla")
    tarry.config.max_packed_bytes = weight.nbytes // 2
    infer(x, weight)
    assert counts("weights_packed") == 0
    tarry.config.max_packed_bytes = 2**40
    infer(x, weight)
    assert counts("weights_packed") == 1
    before, size = counts("bytes_in_use"), weight.nbytes
    del weight
    assert counts("bytes_in_use") <= before - 2 * size


def test_a_busy_weight_displaces_an_idle_one_but_not_one_that_takes_turns_with_it():
    x, first, second = (whole(rows, 512, seed=1).to("xla") for rows in (48, 512, 512))
    torch.accelerator.empty_cache()
    tarry.config.max_packed_bytes = first.nbytes
    for weight in [first, second] * 6:
        infer(x, weight)
    assert counts("weights_packed") == 1
    for _ in range(6):
        infer(x, second)
    assert counts("weights_packed") == 2


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.mul_(2),
        lambda w: w.data[3].add_(1),
        lambda w: torch.neg(w, out=w),
        lambda w: w.copy_(whole(*w.shape, seed=9)),
        lambda w: w.view(torch.uint8)[5].zero_(),
        lambda w: w.untyped_storage().fill_(0),
        lambda w: w.index_fill_(0, torch.tensor([2], device="xla"), 7),
        lambda w: w.random_(5),
        lambda w: w.__setitem__(w > 2, w[w > 2] - 9),
        lambda w: torch.sort(w.clone(), out=(w, torch.empty_like(w, dtype=torch.long))),
        lambda w: torch.topk(w.clone(), 64, out=(w, torch.empty_like(w, dtype=torch.long))),
        lambda w: torch._foreach_add_([w.data], 1),
        lambda w: setattr(w, "grad", w * 2) or torch.optim.SGD([w], lr=1, fused=True).step(),
        lambda w: w.set_(w + 1),
    ],
)
def test_packed_weights_follow_every_kind_of_write(write):
    x, weight = whole(48, 64).to("xla"), whole(96, 64, seed=1).to("xla")
    infer(x, weight)
    assert counts("weights_packed") == 1
    before = weight.cpu()
    write(weight)
    assert not torch.equal(weight.cpu(), before)
    infer(x, weight)
    assert counts("weights_packed") == 2
