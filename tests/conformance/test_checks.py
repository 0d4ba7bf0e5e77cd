"""The run's own checks can fail: a device that is made to go wrong is caught, in a gap or not."""

import dataclasses

import pytest
import torch

from tests import DEVICE
from tests.conformance import report
from tests.conformance.cases import DTYPE_NAMES, KNOWN_GAPS, Case, run_case, select
from tests.conformance.gaps import GAPS
from tests.conformance.suites import SUITES
from tests.conformance.tolerances import granted
from tests.conformance.transfer import map_leaves

pytestmark = pytest.mark.filterwarnings("ignore")

CONV2D = Case("forward", "nn.functional.conv2d", "float32")


@pytest.fixture
def run_with(monkeypatch):
    """Run a case with `fault(results)` in place of the results of each sample on the device."""

    def run(case, fault, samples=3):
        suite = SUITES[case.suite]

        def spoil(trial):
            def spoilt(device, change):
                results = trial.run(device, change)
                return results if device == "cpu" else fault(results)

            return trial and dataclasses.replace(trial, run=spoilt)

        def trials(entry, dtype):
            return [lambda make=make: spoil(make()) for make in suite.trials(entry, dtype)]

        with monkeypatch.context() as patch:
            patch.setitem(SUITES, case.suite, dataclasses.replace(suite, trials=trials))
            return run_case(case, DEVICE, samples, cap_gaps=True, seed=0)

    return run


def on_results(function):
    def change(leaf):
        return function(leaf) if torch.is_tensor(leaf) and leaf.is_floating_point() else leaf

    def fault(results):
        name = "output" if "output" in results else "gradient"
        return {**results, name: map_leaves(change, results[name])}

    return fault


def raising(error):
    def fault(results):
        raise error

    return fault


def first_case(gap):
    return Case(*next(gap.cases()))


each_gap = pytest.mark.parametrize("case", [CONV2D, *map(first_case, GAPS)], ids=str)


@each_gap
def test_a_gap_excuses_no_wrong_value(run_with, case):
    assert not run_with(case, lambda results: results).failure
    wrong = 1e-4 if case.dtype == "float32" else 0.1
    for change in (lambda t: t * (1 + wrong), lambda t: t * torch.nan, torch.zeros_like):
        outcome = run_with(case, on_results(change))
        assert report.failures({case: outcome}) == [case]


@each_gap
def test_a_gap_excuses_no_exception(run_with, case):
    outcome = run_with(case, raising(RuntimeError("planted")))
    assert "planted" in outcome.failure


def nudged(tensor):
    """Off by two epsilons at the largest magnitude, which is too much for a small element."""
    return tensor + 2 * torch.finfo(tensor.dtype).eps * tensor.abs().max()


def test_samples_after_an_excused_one_are_still_checked(run_with):
    outcome = run_with(CONV2D, on_results(nudged), samples=None)
    assert outcome.excused and not outcome.failure
    assert "| 1 | 0 | 0.00% | 1 | 0 |" in report.table({CONV2D: outcome})

    changes = iter([nudged] * (outcome.samples - 1) + [torch.neg])
    outcome = run_with(CONV2D, lambda results: on_results(next(changes))(results), samples=None)
    assert outcome.excused and "its gap allows" in outcome.failure


def test_a_gap_holds_for_its_own_dtypes_only(run_with):
    outcome = run_with(Case("forward", "add", "bfloat16"), on_results(nudged), samples=None)
    assert outcome.failure and not outcome.excused
    outcome = run_with(Case("forward", "add", "float16"), on_results(lambda t: t), samples=None)
    assert not outcome.failure


def test_each_pair_of_a_gap_exists_and_is_in_no_other():
    listed = [case for gap in GAPS for case in gap.cases()]
    assert len(listed) == len(KNOWN_GAPS)
    assert not set(KNOWN_GAPS) - set(select(SUITES, ["*"], DTYPE_NAMES))


@pytest.mark.parametrize(
    ("suite", "name", "dtype", "tolerance"),
    [
        ("out", "bmm", torch.float32, (1e-5, 1e-5)),
        ("forward", "bmm", torch.float32, (0, 0)),
        ("noncontiguous", "nn.functional.conv3d", torch.float32, (1e-3, 5e-3)),
        ("gradients", "nn.functional.conv3d", torch.float32, (0, 0)),
        ("gradients", "nn.functional.conv3d", torch.float16, (1e-3, 5e-3)),
        ("forward", "lgamma", torch.float16, (0, 0)),
        ("modules", "nn.Conv2d", torch.float32, (0, 0)),
    ],
)
def test_a_tolerance_comes_from_the_fitting_test(suite, name, dtype, tolerance):
    assert granted(suite, SUITES[suite].entries[name], dtype) == tolerance


def test_a_grant_for_another_test_lets_no_wrong_value_pass(run_with):
    case = Case("forward", "deg2rad", "float16")
    assert run_with(case, on_results(lambda t: t + 0.1)).failure
