"""Forks, interrupts, threads and repeated runs, with a real model."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

import tarry
from tests import DEVICE
from tests.faults.support import randn, snapshot
from tests.runtime.processes import in_new_process
from tests.runtime.support import counts, until


def new_model(width):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(width, width), nn.Dropout(), nn.LayerNorm(width), nn.Linear(width, width)
    ).to(DEVICE)


def preload_and_fork():
    """As under `gunicorn --preload`. The weights take 128 MB, and OpenMP copies the inputs."""
    torch.set_num_threads(2)
    model, x = new_model(4096).eval().requires_grad_(False), randn(32, 4096)
    for _ in range(3):
        want = model(x.to(DEVICE)).topk(4096).values.cpu()
    pending = model(x.to(DEVICE))
    tarry.sync()
    pending = pending.topk(4096).values

    def serve():
        signal.alarm(100)
        before = psutil.Process().memory_full_info().uss
        assert torch.equal(model(x.to(DEVICE)).topk(4096).values.cpu(), want)
        assert torch.equal(pending.cpu(), want)
        assert psutil.Process().memory_full_info().uss - before < 64 << 20

    children = [multiprocessing.get_context("fork").Process(target=serve) for _ in range(2)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children], torch.equal(pending.cpu(), want)


def test_forked_workers_share_a_warm_model():
    assert in_new_process(preload_and_fork) == ([0, 0], True)


def helpers_of_a_child_with(cores):
    def count_helpers():
        (x.sin() + 1).sum().item()
        threads = Path("/proc/self/task").iterdir()
        return sum((thread / "comm").read_text() == "tarry-helper\n" for thread in threads)

    def serve():
        os.sched_setaffinity(0, allowed[:cores])
        until(lambda: count_helpers() == cores - 1)
        for _ in range(20):
            assert count_helpers() == cores - 1

    allowed = sorted(os.sched_getaffinity(0))
    torch.set_num_threads(2)
    os.sched_setaffinity(0, allowed[: 3 - cores])
    x = randn(1 << 18).to(DEVICE)
    count_helpers()
    (child := multiprocessing.get_context("fork").Process(target=serve)).start()
    child.join(30)
    child.kill()
    return child.exitcode


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
@pytest.mark.parametrize("cores", [1, 2])
def test_a_child_uses_its_own_cores_and_not_its_parents(cores):
    assert in_new_process(partial(helpers_of_a_child_with, cores)) == 0


def train_on_both_sides_of_a_fork():
    def train():
        new_model(4)(randn(2, 4).to(DEVICE)).sum().backward()

    def refuse():
        signal.alarm(100)
        with pytest.raises(RuntimeError, match="fork"):
            train()

    train()
    (child := multiprocessing.get_context("fork").Process(target=refuse)).start()
    child.join()
    return child.exitcode


def test_a_backward_pass_after_a_fork_says_why_it_cannot_run():
    assert in_new_process(train_on_both_sides_of_a_fork) == 0


def interrupt_a_compile():
    x = y = torch.linspace(0, 1, 8)
    x = x.to(DEVICE)
    functions = [torch.sin, torch.cos, torch.tanh, torch.erf, torch.atan, torch.sigmoid, torch.neg]
    choices = torch.randint(7, (300, 4), generator=torch.Generator().manual_seed(0)).tolist()
    for chain in choices:  # each chain is a kernel of its own
        for choice in chain:
            x, y = functions[choice](x), functions[choice](y)
        x, y = x.cumsum(0) / 8, y.cumsum(0) / 8

    def press_ctrl_c():
        until(lambda: counts("kernels_compiled") > 0)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c).start()
    with pytest.raises(KeyboardInterrupt):
        x.cpu()
    assert counts("programs_compiled") == 0
    torch.testing.assert_close(x.cpu(), y)


def test_ctrl_c_does_not_wait_for_the_compiler():
    in_new_process(interrupt_a_compile, cache_dir="")


def test_threads_record_sync_and_read_while_the_weights_change():
    """An update is one op, so a reader must see all of it or none."""
    weight, stop = torch.zeros(64, 64, device=DEVICE), threading.Event()

    def serve(seed):
        seen = []
        while not stop.is_set() or not seen:
            result = torch.ones(1 + (len(seen) + seed) % 9, 64).to(DEVICE) @ weight
            if len(seen) % 3 == seed % 3:
                tarry.sync(wait=seed % 2)
            [value] = result.cpu().unique().tolist()
            seen.append(value)
        return seen

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(serve, seed) for seed in range(4)]
        for step in range(1, 300):
            weight += 1
            assert step % 5 or weight[0, 0].item() == step
        stop.set()
    assert all(reader.result() == sorted(reader.result()) for reader in readers)
    assert weight.unique().tolist() == [299]


def train_from_a_seed():
    torch.set_num_threads(2)
    model = new_model(300)
    optimizer = torch.optim.AdamW(model.parameters())
    for rows in (400, 400, 400, 77):
        optimizer.zero_grad()
        model(torch.randn(rows, 300, device=DEVICE)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        tarry.sync()
    # Weights that stand still are packed after the first use.
    with torch.no_grad():
        outputs = [model.eval()(randn(20, 300).to(DEVICE)).cpu() for _ in range(3)]
    assert torch.equal(outputs[0], outputs[2])
    return snapshot([model.state_dict(), outputs]), counts("kernels_compiled") > 0


def test_a_seed_gives_the_same_bits_with_a_cold_cache_or_a_warm_one(tmp_path):
    runs = [in_new_process(train_from_a_seed, cache_dir=tmp_path) for _ in range(2)]
    assert [compiled for _, compiled in runs] == [True, False]
    torch.testing.assert_close(runs[0][0], runs[1][0], rtol=0, atol=0)
