"""Metrics, profiles and progress lines."""

import json
import os
import re
import sys
import threading
import time
from unittest import mock

import pytest
import torch

import tarry
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.debug.profiler as xp
from torch_xla.debug import model_comparator as mc
from torch_xla.test import test_utils


@pytest.fixture
def three_steps():
    torch_xla.sync()
    met.clear_all()
    assert met.metrics_report() == ""
    for _ in range(3):
        x = torch.ones(384).to("xla").logit(0.125).cosh()
        torch_xla.sync()
    return x


def test_metrics_count_what_happened(three_steps):
    tarry.wait()
    tarry.reset_stats()
    met.clear_all()
    for _ in range(3):
        kept = three_steps.sinh().asinh().expm1()
        torch_xla.sync()
    kept.cpu()
    counts = {
        name: met.counter_value(name) for name in ("MarkStep", "UncachedCompile", "CachedCompile")
    }
    assert counts == {"MarkStep": 3, "UncachedCompile": 1, "CachedCompile": 2}
    count, nanoseconds, samples = met.metric_data("CompileTime")
    assert (count, len(samples)) == (1, 1)
    assert nanoseconds == pytest.approx(tarry.stats()["compile_seconds"] * 1e9)
    assert met.metric_data("ExecuteTime")[0] == 3
    assert met.metric_data("InboundData")[:2] == (1, 1536)
    assert met.metric_data("TransferFromDeviceTime")[1] > 0

    met.clear_counters()
    assert (met.counter_value("MarkStep"), met.metric_data("ExecuteTime")[0]) == (None, 3)
    with torch_xla.step():
        met.clear_metrics()
    assert (met.counter_value("MarkStep"), met.metric_data("ExecuteTime")) == (2, None)


def test_the_reports_layout(three_steps):
    report = met.metrics_report()
    duration = r"(\d\ds)?(\d{3}ms)?\d{3}\.\d{3}us"
    execution = (
        rf"Metric: ExecuteTime\n  TotalSamples: 3\n  Accumulator: {duration}\n"
        rf"  ValueRate: {duration} / second\n  Rate: [\d.]+ / second\n"
        rf"  Percentiles: 1%={duration}(; \d+%={duration}){{8}}\n"
    )
    assert re.search(execution, report), report
    assert "Metric: OutboundData\n  TotalSamples: 3\n  Accumulator: 4.50KB\n" in report
    assert "Counter: MarkStep\n  Value: 3\n" in report
    assert met._duration(61_234_567_890) == "01m01s234ms567.890us"


def test_fallbacks_are_in_every_report(three_steps):
    met.clear_all()
    three_steps.i0().cpu()
    assert met.executed_fallback_ops() == ["aten::i0"]
    assert met.short_metrics_report(["absent"], ["absent"]) == "Counter: aten::i0\n  Value: 1\n"


def names_in(folder):
    (file,) = folder.iterdir()
    return {event.get("name") for event in json.loads(file.read_text())["traceEvents"]}


@xp.trace_me("inner")
def profiled_step(x):
    with xp.StepTrace("step", step_num=1), xp.Trace("forward"):
        x.add_(1)


def test_a_local_capture(tmp_path):
    x = torch.ones(2, device="xla")
    met.clear_all()
    xp.start_trace(tmp_path)
    profiled_step(x)
    assert met.counter_value("MarkStep") == 1
    xp.stop_trace()
    assert {"step", "inner", "forward", "aten::add_"} <= names_in(tmp_path)
    with pytest.raises(RuntimeError, match="start_trace"):
        xp.stop_trace()


def test_a_capture_from_the_server(tmp_path):
    x = torch.ones(2, device="xla")
    server = xp.start_server(0)
    address = f"127.0.0.1:{server.port}"
    client = threading.Thread(
        target=xp.trace, args=(address, tmp_path, 20), kwargs={"timeout_s": 30}
    )
    client.start()
    while client.is_alive():
        profiled_step(x)
        time.sleep(0.005)
    assert {"forward", "aten::add_"} <= names_in(tmp_path)
    del server
    with pytest.raises(TimeoutError, match="no profiler server"):
        xp.trace(address, tmp_path, timeout_s=0)


def test_rates(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", iter([0, 1, 2, 4]).__next__)
        tracker, rates = xm.RateTracker(), []
        for count in (10, 20):
            tracker.add(count)
            rates.append(tracker.rate())
        rates.append(tracker.global_rate())
    assert rates == [10, 16, 7.5]


def test_progress_lines(capsys, three_steps):
    writer = mock.Mock()
    loss = torch.tensor(0.25, device="xla")
    test_utils.print_training_update(loss.device, 3, loss, 10, 9, epoch=1, summary_writer=writer)
    test_utils.print_test_update(loss.device, 97.5)
    test_utils.write_to_summary(writer, 3, write_xla_metrics=True)
    training, testing = capsys.readouterr().out.splitlines()
    assert training.startswith("| Training Device=xla:0/0 Epoch=1 Step=3 Loss=0.25000 Rate=10.00")
    assert testing.startswith("| Test Device=xla:0/0 Accuracy=97.50 Time=")
    writer.add_scalar.assert_any_call("examples/sec", 10, None)
    writer.add_scalar.assert_any_call("MarkStep__Value", 3, 3)
    writer.add_scalar.assert_any_call("aten_ops_sum", met.counter_value("aten::logit") or 0, 3)


def test_a_test_in_its_own_process():
    test_utils.mp_test(lambda parent: os._exit(os.getpid() == parent))(os.getpid())
    with pytest.raises(AssertionError, match="code 3"):
        test_utils.mp_test(os._exit)(3)


def test_comparing_tensors():
    a = torch.tensor([[1, torch.nan, torch.inf], [4, 5, 6]])
    assert mc.compare_tensors(a, a.to("xla") * (1 + 1e-6)) == ""
    b = a + torch.tensor([[0.5, 0, 0], [0, 2, 0]])
    assert (
        mc.compare_tensors(a, b, max_diffs=1) == "[1, 1]: 5.0 vs. 7.0\terror=2.0\n... and 1 more\n"
    )
    assert mc.compare_tensors(a, a.nan_to_num()).count("error=") == 2
    assert "shapes differ" in mc.compare_tensors(a, a.t())


def test_comparing_two_runs(tmp_path, monkeypatch):
    for run, last in ("a", 1.0), ("b", 2.0):
        mc.configure(tmp_path / run)
        for step, value in (0, 0.0), (1, 0.0), (1, last):
            mc.save("loss", torch.tensor(value, device="xla"), step)
    mc.save(None, torch.ones(1))
    mc.configure(None)
    mc.save("ignored", torch.ones(1))
    header, difference, missing = mc.compare(tmp_path / "a", tmp_path / "b").splitlines()
    assert header.startswith(f"{tmp_path}/a/step-1/loss.1 differs")
    assert difference == "  []: 1.0 vs. 2.0\terror=1.0"
    assert re.fullmatch(r"test_debugging.py.l\d+.0 is not in .*/a", missing)
    monkeypatch.setattr(sys, "argv", ["", "--atol=1", f"{tmp_path}/a", f"{tmp_path}/b"])
    with pytest.raises(SystemExit, match=f"^{missing}$"):
        mc._main()
