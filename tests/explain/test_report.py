"""`tarry.explain()`, read as text."""

import functools
import re
import runpy
import threading

import pytest
import torch

import tarry
from tests import DEVICE
from tests.explain.support import first_advice, line_of, section
from tests.runtime.processes import in_new_process


def ones(*sizes):
    return torch.ones(*sizes).to(DEVICE)


def test_each_cut_has_its_cause_and_line():
    x = ones(4)
    with tarry.explain() as report:
        for _ in range(2):
            bool((x * 2).sum())  # scalar
        (x + 1).cpu()  # copy
        (x - 1).nonzero()  # at once
        y = x * 3
        tarry.sync()  # sync
        y += 1
    cuts = section(report, "Cuts")
    for figures, cause, marker in [
        ("2 4", r"a read of a scalar, as by \.item\(\)", "scalar"),
        ("1 1", "a copy to the CPU", "copy"),
        ("1 1", "aten::nonzero, which has to run at once", "at once"),
        ("1 1", "a sync", "sync"),
    ]:
        assert re.search(rf" {figures} \S+ \w+ {cause} \S*{line_of(marker)}", cuts)
    assert "the end of tarry.explain()" in cuts
    assert str(report).startswith("Tarry: 8 ops ran in 6 programs")


def test_a_read_within_a_package_names_both_lines(tmp_path):
    module = tmp_path / "site-packages/helper.py"
    module.parent.mkdir()
    module.write_text("def is_large(x):\n    return x.sum().item() > 3\n")
    is_large = runpy.run_path(str(module))["is_large"]
    x = ones(4)
    with tarry.explain() as report:
        for _ in range(3):
            is_large(x)  # calls a package
    assert re.search(rf"{line_of('calls a package')}.* in helper.py:2 return", first_advice(report))


def test_a_steady_loop_gets_no_advice():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    with tarry.explain() as report:
        for size in range(3, 9):
            model(ones(size, 8)).sum().backward()  # backward
            optimizer.step()
            optimizer.zero_grad()
            tarry.sync()
    assert "Nothing stands out" in first_advice(report)
    assert "addmm, relu" in section(report, "Kernels")
    assert line_of("backward") in section(report, "Kernels")


def test_a_loop_without_a_sync_is_told_so():
    tarry.config.max_pending_ops = 10
    x = ones(4)
    with tarry.explain() as report:
        for _ in range(50):
            x = x + 1
    assert "End each step with tarry.sync()" in first_advice(report)


def test_aten_calls_are_counted_whether_they_wait_or_not():
    x = ones(4)
    with tarry.explain() as report:
        for _ in range(3):
            torch.digamma(x)  # waits
        x.nonzero()  # does not wait
    calls = section(report, "ATen calls")
    assert re.search(rf" 3 [1-9]\S* \w+ aten::digamma \S*{line_of('waits')}", calls)
    assert re.search(rf" 1 [1-9]\S* \w+ aten::nonzero \S*{line_of('does not wait')}", calls)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: ones(2).to(torch.complex64).exp(), "argument 'self' has"),
        (lambda: torch.conv1d(*ones(2, 1, 1, 2).long()), "i64"),
        (
            lambda: torch.ops.aten.embedding_dense_backward(
                ones(2, 2), ones(2).long(), 3, -1, True
            ),
            "argument 'scale_grad_by_freq' is true",
        ),
        (lambda: torch.conv1d(*ones(2, 1, 1, 200_000).long()), "i64"),  # it runs at once
    ],
)
def test_a_declined_lowering_says_why(call, reason):
    for _ in range(2):  # the second time, its signature is known
        with tarry.explain() as report:
            call().cpu()
        assert reason in section(report, "ATen calls")


def changing_step(x, change):
    y = x.cos()  # first
    if change == "more ops":
        y = y.cos()  # more ops
    z = y.exp() if change == "op" else y.tanh()  # op
    kept = z * (z if change == "wiring" else y)  # wiring
    total = kept.sum(int(change == "axis"))  # axis
    return total, kept if change == "kept" else None


CHANGES = {
    "more ops": ("1 more op, aten::cos", "more ops"),
    "op": ("aten::exp in place of aten::tanh", "op"),
    "wiring": ("aten::mul.Tensor uses other tensors", "wiring"),
    "kept": ("the result of aten::mul.Tensor is kept", "wiring"),
    "dtype": ("aten::cos (f64[3,3] -> f64[3,3]) in place of (f32[3,3] -> f32[3,3])", "first"),
    "size": ("has changed: aten::cos (f32[1,3] -> f32[1,3]) in place of (f32[3,3]", "first"),
    "axis": ("has changed: aten::sum.dim_IntList with other arguments", "axis"),
}


def explain_change(change):
    inputs = {"dtype": torch.ones(3, 3).double(), "size": torch.ones(1, 3)}
    with tarry.explain() as report:
        for now in None, change:
            results = changing_step(inputs.get(now, torch.ones(3, 3)).to(DEVICE), now)
            tarry.sync()
            del results
    return section(report, "Compiles")


@pytest.mark.parametrize("change", CHANGES)
def test_a_compile_says_what_differs(change):
    compiles = in_new_process(functools.partial(explain_change, change))
    first, _, second = compiles.partition("like 1, but")
    difference, marker = CHANGES[change]
    assert "unlike any cached program" in first
    assert difference in second and line_of(marker) in second


def test_other_threads_and_inner_blocks_are_seen():
    def work():
        (ones(2) * 2).cpu()  # on a thread

    with tarry.explain() as outer:
        (ones(2) + 2).cpu()  # outside
        with tarry.explain() as inner:
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
    assert line_of("on a thread") in section(inner, "Cuts")
    assert line_of("outside") not in section(inner, "Cuts")
    assert str(outer).startswith("Tarry: 2 ops ran in 2 programs")


def test_a_report_is_ready_when_its_block_ends_in_any_way():
    with pytest.raises(KeyError), tarry.explain() as report:
        with pytest.raises(RuntimeError, match="not ready until"):
            str(report)
        (ones(2) + 2).cpu()
        raise KeyError
    text = str(report)
    (ones(2) + 2).cpu()
    assert text.startswith("Tarry: 1 op ran") and repr(report) == text


def test_log_cuts_prints_each_cut_and_compile(capfd):
    tarry.config.log_cuts = 1
    ones(2, 2).asinh().tan().erf().sum().item()  # logged
    cut, compiled = capfd.readouterr().err.splitlines()
    assert "after 4 ops by a read of a scalar" in cut and line_of("logged") in cut + " "
    assert "compiled program" in compiled and line_of("logged").strip() in compiled
