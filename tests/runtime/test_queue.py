"""Launches return at once, up to a bound, and failures find their reader."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests.faults.support import randn, snapshot
from tests.runtime.support import counts, paused, until


def test_sync_returns_while_the_program_is_unfinished():
    with paused():
        x = torch.ones(3, device="xla") + 1
        tarry.sync()
        assert counts("programs_launched", "programs_finished") == (1, 0)
    until(lambda: counts("programs_finished") == 1)  # with nobody waiting for it
    assert x.tolist() == [2] * 3


def test_wait_finishes_what_is_launched_and_launches_nothing():
    x = torch.ones(3, device="xla")
    tarry.sync()
    x += 1
    tarry.wait()
    assert counts("programs_launched", "programs_finished") == (1, 1)
    tarry.sync(wait=True)
    assert counts("programs_launched", "programs_finished") == (2, 2)


@pytest.mark.parametrize("bound", [1, 4, 7])
def test_a_launch_at_the_bound_blocks_without_the_gil(bound):
    def launch():
        x = torch.zeros((), device="xla")
        for i in range(3 * bound):
            x += 1
            if i == bound:
                about_to_block.set()
            tarry.sync()
        return x.item()

    tarry.config.max_inflight_computations = bound
    about_to_block = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with paused():
            total = pool.submit(launch)
            # Python runs here only if the blocked thread has let go of the GIL.
            about_to_block.wait()
            with pytest.raises(TimeoutError):
                total.result(0.1)
            assert counts("programs_launched", "programs_finished") == (bound, 0)
        assert total.result() == 3 * bound
    assert counts("peak_inflight") == bound


def test_each_thread_has_a_bound_of_its_own():
    def launch():
        x = torch.ones((), device="xla") + 1
        tarry.sync()
        return x

    tarry.config.max_inflight_computations = 1
    with ThreadPoolExecutor(1) as pool, paused():
        results = [launch(), pool.submit(launch).result(60)]
        assert counts("programs_launched", "programs_finished") == (2, 0)
    assert sum(results).item() == 4


@pytest.mark.parametrize("block", [torch.Tensor.item, lambda x: tarry.sync(wait=True)])
def test_ctrl_c_ends_a_wait_and_loses_nothing(block):
    def interrupt():
        until(lambda: counts("programs_launched") == 1)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    x = torch.ones((), device="xla") + 1
    with paused(), pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        block(x)
    signal.signal(signal.SIGINT, handler)
    assert x.item() == 2


def failed_on_the_worker(make):
    result = make()
    with paused():
        tarry.sync()
    until(lambda: counts("programs_finished") == counts("programs_launched"))
    return result


def bad_lookup():
    return F.embedding(torch.tensor([1, 77]).to("xla"), torch.ones(3, 2, device="xla"))


def test_a_failure_on_the_worker_reaches_every_reader():
    spoilt, sound = failed_on_the_worker(lambda: (bad_lookup(), torch.ones(2, device="xla")))
    assert sound.tolist() == [1, 1]
    for tensor in (spoilt, spoilt, spoilt + 1):
        with pytest.raises(IndexError):
            tensor.cpu()
    tarry.sync(wait=True)
    assert spoilt.zero_().tolist() == [[0, 0], [0, 0]]


def test_a_failed_aten_call_reaches_its_reader():
    torch.linalg.cholesky_ex(torch.eye(2).to("xla"), check_errors=True)
    factor, _ = failed_on_the_worker(
        lambda: torch.linalg.cholesky_ex(-torch.eye(2).to("xla"), check_errors=True)
    )
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        factor.cpu()


@pytest.mark.parametrize("collect", [tarry.sync, tarry.wait])
def test_a_failure_that_nobody_reads_is_raised_once(collect):
    failed_on_the_worker(lambda: bad_lookup().shape)
    with pytest.raises(IndexError):
        collect()
    collect()


def test_a_failure_stays_with_its_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(failed_on_the_worker, bad_lookup).result()
        tarry.sync(wait=True)
        with pytest.raises(IndexError):
            pool.submit(tarry.wait).result()


@pytest.mark.parametrize("form", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_bad_label_spares_weights_and_moments(form):
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 3)).to("xla")
    optimizer = torch.optim.AdamW(model.parameters(), **form)

    def step(labels):
        optimizer.zero_grad()
        F.cross_entropy(model(randn(2, 4).to("xla")), torch.tensor(labels).to("xla")).backward()
        optimizer.step()
        tarry.sync(wait=True)

    def state():
        moments = [[s["exp_avg"], s["exp_avg_sq"]] for s in optimizer.state.values()]
        return snapshot([list(model.parameters()), moments])

    step([0, 1])
    before = state()
    with pytest.raises(IndexError, match="Target 3 is out of bounds"):
        step([0, 3])
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    step([0, 2])
    for new, old in zip(state()[0], before[0], strict=True):
        assert new.isfinite().all() and not torch.equal(new, old)
