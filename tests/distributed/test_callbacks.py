"""The error of a callback is never lost, and which sync raises it does not depend on timing."""

import gc
import threading

import pytest
import torch

import tarry
from tarry import _callbacks


def fail(name):
    raise KeyError(name)


def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def join_workers():
    while workers := [each for each in threading.enumerate() if each.name == "tarry-after-step"]:
        workers[0].join()


def unraised():
    return [error.args[0] for error in _callbacks.finish()]


@pytest.fixture(autouse=True)
def nothing_pending():
    tarry.sync(wait=True)
    unraised()


def test_an_error_outlives_its_thread():
    def work():
        tarry.after_step(fail, "first")
        tarry.after_step(fail, "second")

    in_a_thread(work)
    join_workers()
    gc.collect()
    assert unraised() == ["first", "second"]
    assert unraised() == []


def test_exit_runs_the_callbacks_of_callbacks():
    def outer(x):
        tarry.after_step(lambda y: fail(y.item()), x + 1)

    tarry.after_step(outer, torch.ones((), device="xla"))
    assert unraised() == [2]


def test_a_steps_own_sync_leaves_the_error_for_the_next():
    tarry.after_step(fail, "early")
    join_workers()
    tarry.sync()
    with pytest.raises(KeyError, match="early"):
        tarry.sync()
    assert not _callbacks._unfinished


def test_a_worker_that_cannot_start_leaves_the_queue_usable(monkeypatch):
    seen = []
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(threading.Thread, "start", fail)
        tarry.after_step(seen.append, "refused")
    tarry.after_step(seen.append, "run")
    join_workers()
    assert seen == ["run"]
