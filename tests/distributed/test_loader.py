"""`DeviceLoader` and `after_step`."""

import collections
import dataclasses
import itertools
import threading
import traceback

import pytest
import torch
from transformers import BatchEncoding

import tarry
from tests import DEVICE
from tests.faults.support import run_python, whole
from tests.runtime.support import counts, paused, start_counting, until

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass(frozen=True)
class Sample:
    x: torch.Tensor


def feeders():
    return [thread for thread in threading.enumerate() if thread.name == "tarry-loader"]


def test_nests_keep_their_types_and_the_source_is_untouched():
    x = whole(2)
    source = {"pair": Pair(x, [x, "text"]), "words": BatchEncoding({"ids": x}), "sample": Sample(x)}
    [batch] = tarry.DeviceLoader([source])
    assert type(batch["words"]) is BatchEncoding and batch["pair"].y[1] == "text"
    for moved in (batch["pair"].x, batch["pair"].y[0], batch["words"].ids, batch["sample"].x):
        assert moved.is_xla and moved.tolist() == x.tolist()
    assert source["words"].ids is source["sample"].x is source["pair"].y[0] is x


def test_it_has_a_length_if_the_loader_does():
    assert len(tarry.DeviceLoader(range(3))) == 3
    with pytest.raises(TypeError, match="no len"):
        len(tarry.DeviceLoader(iter([])))
    assert list(tarry.DeviceLoader(iter([1, 2]))) == [1, 2]
    with pytest.raises(ValueError, match="prefetch"):
        tarry.DeviceLoader([], prefetch=-1)


@pytest.mark.parametrize(("batches_per_step", "programs"), [(1, 5), (2, 3), (5, 1)])
def test_it_ends_a_step_between_batches_and_at_the_end(batches_per_step, programs):
    total = torch.zeros(2).to(DEVICE)
    start_counting()
    for batch in tarry.DeviceLoader(torch.ones(5, 2), batches_per_step=batches_per_step):
        total += batch
    assert counts("programs_launched") == programs
    assert total.tolist() == [5, 5] and counts("programs_launched") == programs


def test_it_runs_ahead_within_bounds_and_a_break_releases_it():
    drawn = []
    endless = (drawn.append(i) or torch.tensor(i) for i in itertools.count())
    for batch in tarry.DeviceLoader(endless, prefetch=3):
        until(lambda: len(drawn) == 5)  # this one, three that wait, and one in the thread's hands
        batch += 1
        break
    until(lambda: not feeders())
    assert len(drawn) == 5 and batch.item() == 1


def test_without_prefetch_it_reads_each_batch_when_asked():
    drawn = []
    batches = (drawn.append(threading.current_thread()) or torch.tensor(i) for i in range(3))
    seen = [(batch.is_xla, len(drawn)) for batch in tarry.DeviceLoader(batches, prefetch=0)]
    assert seen == [(True, 1), (True, 2), (True, 3)] and set(drawn) == {threading.current_thread()}


def test_an_error_in_the_dataset_reaches_the_loop():
    def dataset():
        yield whole(2)
        raise KeyError("no such sample")

    seen = []
    with pytest.raises(KeyError, match="no such sample") as raised:
        seen.extend(tarry.DeviceLoader(dataset()))
    assert len(seen) == 1 and traceback.extract_tb(raised.tb)[-1].name == "dataset"


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_data_loader_workers(start_method):
    rows = whole(6, 3)
    options = {"num_workers": 1, "multiprocessing_context": start_method, "timeout": 60}
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows), 4, **options)
    doubled = [batch * 2 for [batch] in tarry.DeviceLoader(loader)]
    assert torch.equal(torch.cat(doubled).cpu(), rows * 2)


def test_after_step_neither_stalls_nor_cuts():
    seen, total = [], torch.zeros((), device=DEVICE)
    start_counting()
    with paused():
        for _ in range(3):
            total += 1
            tarry.after_step(lambda tensor: seen.append(tensor.item()), total)
            tarry.sync()
        assert not seen
    total += 1
    tarry.after_step(seen.append, "pending")
    tarry.wait()
    assert seen == [1, 2, 3] and counts("programs_launched") == 3
    total.item()
    until(lambda: seen[-1] == "pending")


def test_an_error_in_a_callback_is_raised_once():
    tarry.after_step(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tarry.sync(wait=True)
    tarry.sync(wait=True)


def test_callbacks_run_at_exit():
    child = run_python("""
        import tarry, torch
        tarry.after_step(lambda x: print(x.item()), torch.ones(3, device="xla").sum())
    """)
    assert (child.returncode, child.stdout) == (0, "3.0\n"), child.stderr


def test_a_callbacks_arguments_are_freed_before_the_exit():
    """PyTorch aborts if another thread is in one of its calls while the interpreter ends."""
    child = run_python("""
        import time, tarry

        class Slow:
            def __del__(self):
                time.sleep(2)
                print("freed")

        tarry.after_step(id, Slow())
    """)
    assert (child.returncode, child.stdout) == (0, "freed\n"), child.stderr


def test_exit_while_a_loader_reads_ahead():
    child = run_python("""
        import time, tarry, torch

        def dataset():
            yield torch.ones(2)
            while True:
                end = time.monotonic() + 0.3
                while time.monotonic() < end:
                    torch.ones(100, 100).sum()
                yield torch.ones(2)

        batches = iter(tarry.DeviceLoader(dataset(), prefetch=100))
        print(next(batches).sum().item())
    """)
    assert (child.returncode, child.stdout) == (0, "2.0\n"), child.stderr
