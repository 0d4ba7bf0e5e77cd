"""Where steps end: syncs, closures, `compile`, loaders and `torch.compile`."""

import os
import queue
import threading
import warnings

import pytest
import torch
from torch.testing import assert_close

import tarry
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
from tests.compat.programs import problem
from torch_xla.debug import metrics
from torch_xla.experimental import callback, eager_mode_context, is_eager_mode
from torch_xla.utils.utils import SampleGenerator


@pytest.fixture
def x():
    made = torch.arange(4.0, device=torch_xla.device())
    torch_xla.sync(wait=True)
    tarry.reset_stats()
    return made


def launched():
    return tarry.stats()["programs_launched"]


@pytest.mark.parametrize("end", [torch_xla.sync, xm.mark_step, lambda: xm.unlazy([])])
def test_a_sync_launches_and_a_wait_does_not(x, end):
    x += 1
    xm.wait_device_ops()
    assert launched() == 0
    end()
    assert launched() == 1


@pytest.mark.parametrize(("name", "new"), [("mark_step", "sync"), ("xla_device", "device")])
def test_old_names_warn_once_at_the_callers_line(monkeypatch, name, new):
    monkeypatch.setattr(xm, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(f"xm.{name}()", {"xm": xm, "__name__": "accelerate.state"})
        exec(compile(f"\n\nxm.{name}()\nxm.{name}()", "script.py", "exec"), {"xm": xm})
    (warning,) = caught
    assert (warning.filename, warning.lineno) == ("script.py", 3)
    assert f"torch_xla.{new}()" in str(warning.message)


def test_variables_that_are_set_after_the_import(monkeypatch):
    monkeypatch.setenv("XLA_TPU_MAX_INFLIGHT_COMPUTATIONS", "9")
    torch_xla.device()
    assert tarry.config.max_inflight_computations == 9
    monkeypatch.setenv("XLA_TPU_MAX_INFLIGHT_COMPUTATIONS", "many")
    with pytest.raises(ValueError, match="XLA_TPU_MAX_INFLIGHT_COMPUTATIONS"):
        torch_xla.device()
    monkeypatch.setenv("XLA_DOWNCAST_BF16", "1")
    with pytest.warns(UserWarning, match="ignores XLA_DOWNCAST_BF16.*autocast"):
        torch_xla.sync()


def test_closures_run_in_order_after_the_next_sync(x):
    seen = []

    def note(value):
        seen.append((value.sum().item(), threading.current_thread() is threading.main_thread()))

    xm.add_step_closure(note, (x + 1,))
    xm.add_step_closure(lambda: 1 / 0)
    xm.add_step_closure(note, (x + 2,))
    assert seen == []
    with pytest.raises(ZeroDivisionError):
        torch_xla.sync()
    torch_xla.sync()
    xm.add_step_closure(note, (x + 3,), run_async=True)
    torch_xla.sync(wait=True)
    assert seen == [(10, True), (14, True), (18, False)]


def empty_step():
    with torch_xla.step():
        pass


@pytest.mark.parametrize("end", [torch_xla.sync, empty_step])
def test_the_next_step_raises_an_asynchronous_closures_error_and_runs_no_more(x, end):
    workers, seen = queue.SimpleQueue(), []

    def fail():
        workers.put(threading.current_thread())
        raise KeyError("the closure's")

    xm.add_step_closure(fail, run_async=True)
    workers.get().join()
    end()
    xm.add_step_closure(seen.append, ("dropped",), run_async=True)
    with pytest.raises(KeyError, match="the closure's"):
        end()
    xm.add_step_closure(seen.append, ("run",), run_async=True)
    torch_xla.sync(wait=True)
    assert seen == ["run"]


def test_a_ready_callback_needs_no_sync(x):
    ready = queue.SimpleQueue()
    callback.on_ready_callback(y := x + 1, ready.put)
    assert ready.get(timeout=60) is y
    assert callback.on_ready_event(y * 2).wait(60)
    with pytest.raises(TypeError, match="xla device"):
        callback.on_ready_event(torch.ones(1))


@pytest.mark.parametrize(
    "launch",
    [
        lambda y: torch_xla._XLAC._xla_sync_multi([y], devices=[]),
        lambda y: torch_xla._XLAC._xla_warm_up_cache([y], []),
        lambda y: torch_xla._XLAC._xla_step_marker("xla:0", [], wait=True),
    ],
)
def test_the_extension_shows_and_launches_pending_work(x, launch):
    y = x.tanh()
    assert "stablehlo.tanh" in torch_xla._XLAC._get_xla_tensors_hlo([y])
    launch(y)
    assert tarry.stats()["programs_finished"] == 1
    assert "tanh" not in torch_xla._XLAC._get_xla_tensors_text([y])


def test_compile_wraps_decorates_and_encloses(x):
    def double():
        x.mul_(2)

    def enclosed():
        with torch_xla.step():
            double()

    steps = [torch_xla.compile(double), torch_xla.compile(name="named")(double), enclosed]
    for count, step in enumerate(steps, 1):
        x += 1
        step()
        assert launched() == 2 * count
    assert x.tolist() == [14, 22, 30, 38]


def test_a_step_ends_after_an_exception_too(x):
    ran = []
    with pytest.raises(KeyError), torch_xla.step():
        x += 1
        xm.add_step_closure(ran.append, (1,))
        raise KeyError
    assert (launched(), ran) == (1, [1])


def test_full_graph_refuses_a_read(x):
    with pytest.raises(RuntimeError, match="full_graph"):
        torch_xla.compile(lambda: (x + 1).sum().item(), full_graph=True)()


def test_max_different_graphs(x):
    step = torch_xla.compile(lambda op: op(x).erfc().cumsum(0), max_different_graphs=2)
    for op in (torch.sin, torch.cos, torch.sin):
        x.add_(1).tanh_()
        step(op)
    with pytest.raises(RuntimeError, match="max_different_graphs is 2"):
        step(torch.exp)


def test_eager_mode_runs_each_op_except_within_compile(x):
    def work():
        return x.sin().cos().exp()

    with eager_mode_context(True):
        kept = work()
        assert (is_eager_mode(), launched()) == (True, 3)
        assert_close(torch_xla.compile(work)().cpu(), kept.cpu())
        assert (is_eager_mode(), launched()) == (True, 4)
    assert not is_eager_mode()


@pytest.mark.parametrize(("each", "steps"), [(1, 5), (2, 3)])
def test_a_loader_ends_the_steps(x, each, steps):
    batches = SampleGenerator({"x": torch.ones(4)}, 5)
    loader = pl.MpDeviceLoader(batches, x.device, batches_per_execution=each)
    seen = []
    for batch in loader:
        x += batch["x"]
        xm.add_step_closure(lambda: seen.append(launched()))
    assert (len(loader), launched(), len(seen), len(set(seen))) == (5, steps, 5, steps)
    assert x.tolist() == [5, 6, 7, 8]


def test_a_parallel_loader_can_be_closed(x):
    threads = threading.active_count()
    loader = pl.ParallelLoader(iter(lambda: torch.ones(1), None), [x.device])
    assert loader.per_device_loader("xla").next().device == x.device
    loader.close()
    assert threading.active_count() == threads
    with pytest.raises(ValueError, match="one device"):
        pl.ParallelLoader([], [x.device] * 2)


@pytest.mark.parametrize("backend", ["openxla", "tarry"])
def test_torch_compile_trains(backend):
    metrics.clear_all()
    model = problem.model().to("xla")
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    optimizer = problem.optimizer(model.parameters())
    loader = torch.utils.data.DataLoader(problem.dataset(), problem.BATCH)
    for _ in range(problem.EPOCHS):
        for batch in pl.MpDeviceLoader(loader, "xla"):
            optimizer.zero_grad()
            problem.loss(compiled, batch).backward()
            xm.optimizer_step(optimizer)
    assert_close(model.state_dict(), problem.trained(), check_device=False)
    assert bool(metrics.counter_value("DynamoExtractCompiledGraph")) == (backend == "openxla")


@pytest.mark.parametrize("backend", ["openxla", "tarry"])
def test_torch_compile_with_writes_and_new_shapes(backend):
    def work(a):
        a[0] += 1
        return a.flatten().softmax(0) * a.size(0)

    compiled = torch.compile(work, backend=backend)
    for rows in (2, 3, 5):
        on_cpu = torch.rand(rows, 3)
        on_device = on_cpu.to("xla")
        assert_close((compiled(on_device), on_device), (work(on_cpu), on_cpu), check_device=False)


def test_one_rank_runs_in_this_process():
    seen = []
    torch_xla.launch(
        lambda *given: seen.append((*given, os.getpid())), ("a",), debug_single_process=True
    )
    assert seen == [(0, "a", os.getpid())]
