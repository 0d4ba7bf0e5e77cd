"""What it means for the device to agree with the CPU on one sample."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.testing._comparison import default_tolerances

import tarry
from tests.conformance.transfer import NotDense, leaves, require_dense

# Two sets of 48 draws from one distribution are this far apart less than once in 10**7 times.
DRAWS, KS_LIMIT = 48, 0.6


@dataclass
class Trial:
    """One sample: `run(device, change)` returns a dict of trees of results.

    `change` is None, or a function of trees that the arguments go through first.
    """

    description: str
    run: Callable
    uninitialised: bool = False
    error_pattern: str | None = None


@dataclass
class Result:
    label: str
    value: object
    strides: tuple = ()


def tolerances(tensor, granted):
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return 0, 0
    return tuple(map(max, default_tolerances(tensor), granted))


def observe(trial, device, change=None):
    """Run a trial and bring everything it returns to the host."""
    results = []
    for name, tree in trial.run(device, change).items():
        for i, leaf in enumerate(leaves(tree)):
            result = Result(f"{name} {i}", leaf)
            if isinstance(leaf, torch.Tensor):
                require_dense(leaf)
                if name == "output" and leaf.device.type != torch.device(device).type:
                    raise AssertionError(f"{result.label} is on {leaf.device}")
                # The stride of a dimension of one element, or of an empty tensor, means nothing.
                if leaf.numel():
                    layout = zip(leaf.shape, leaf.stride(), strict=True)
                    result.strides = tuple(stride for size, stride in layout if size > 1)
                result.value = leaf.detach().cpu().resolve_conj().resolve_neg()
            results.append(result)
    if device != "cpu":
        tarry.sync(wait=True)
    return results


def _form(value):
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)}"
    return type(value).__name__


def compare_forms(got, want):
    if [r.label for r in got] != [r.label for r in want]:
        raise AssertionError(f"results {[r.label for r in got]}, not {[r.label for r in want]}")
    for g, w in zip(got, want, strict=True):
        if _form(g.value) != _form(w.value):
            raise AssertionError(f"{w.label} is {_form(g.value)}, not {_form(w.value)}")


def compare_values(got, want, granted):
    for g, w in zip(got, want, strict=True):
        options = {"equal_nan": True, "msg": lambda text, w=w: f"{w.label}: {text}"}
        if isinstance(w.value, torch.Tensor):
            # Most results are identical, and assert_close takes longer than most ops.
            if w.value.dtype == torch.complex32 or not torch.equal(g.value, w.value):
                rtol, atol = tolerances(w.value, granted)
                torch.testing.assert_close(g.value, w.value, rtol=rtol, atol=atol, **options)
        elif isinstance(w.value, (float, complex)):
            torch.testing.assert_close(g.value, w.value, **options)
        elif g.value != w.value:
            raise AssertionError(f"{w.label} is {g.value!r}, not {w.value!r}")


def _statistics(draws):
    """A row for each draw. Draws are independent where their elements may not be."""
    values = torch.stack(draws)
    values = torch.view_as_real(values.cdouble()) if values.is_complex() else values.double()
    values = values.reshape(len(draws), -1).nan_to_num(1e30, 2e30, -2e30)
    columns = [values[:, 0], values[:, -1], values.mean(1), values.std(1, correction=0)]
    return torch.stack([*columns, values.amin(1), values.amax(1)], 1)


def _compare_distributions(trial, device, granted):
    repeats = []
    for _ in range(2):
        torch.manual_seed(0)
        repeats.append(observe(trial, device))
    try:
        compare_values(*repeats, (0, 0))
    except AssertionError as error:
        raise AssertionError(f"one seed gave two results: {error}") from None

    got, want = ([observe(trial, place) for _ in range(DRAWS)] for place in (device, "cpu"))
    for i, result in enumerate(want[0]):
        if not isinstance(result.value, torch.Tensor) or not result.value.numel():
            continue
        ours, theirs = (_statistics([draw[i].value for draw in draws]) for draws in (got, want))
        rtol, atol = tolerances(result.value, granted)
        # Kolmogorov-Smirnov, with values that differ by rounding alone taken as equal.
        slack = atol + max(rtol, 1e-12) * theirs.abs().amax(1).median()
        for low, high in ((ours, theirs), (theirs, ours)):
            lead = (low <= low[:, None]).sum(1) - (high <= low[:, None] + slack).sum(1)
            if lead.max() > KS_LIMIT * DRAWS:
                raise AssertionError(
                    f"{result.label} has another distribution: first, last, mean, deviation, least"
                    f" and greatest average {ours.mean(0).tolist()}, not {theirs.mean(0).tolist()}"
                )


def _expect_error(trial, device, wanted):
    try:
        observe(trial, device)
    except Exception as error:
        pattern = trial.error_pattern or ""
        as_on_cpu = re.sub(r"xla(:0)?", "cpu", str(error))
        worded = re.search(pattern, as_on_cpu) or not re.search(pattern, str(wanted))
        if type(error) is not type(wanted) or not worded:
            raise AssertionError(f"raised {error!r}, where the CPU raises {wanted!r}") from None
    else:
        raise AssertionError(f"raised nothing, where the CPU raises {wanted!r}")


def aten_calls():
    return Counter(tarry.stats()["aten_calls"])


def check(trial, device, granted, outcome, bound=None):
    """Raise unless the device agrees, or is within the `bound` of a known gap.

    Return whether there was anything to compare.
    """

    def excuse(difference, got, want):
        bound.check(trial, got, want, granted)
        outcome.excused = outcome.excused or f"{trial.description}\n{difference}"

    random_state = torch.get_rng_state()
    try:
        want = observe(trial, "cpu")
    except NotDense:
        return False
    except Exception as error:
        # A kernel that the CPU merely lacks is no error that the device has to repeat.
        lacking = isinstance(error, NotImplementedError) or "not implemented for" in str(error)
        # Nor is a call that reaches no kernel, as when an op names its `out` otherwise.
        if (lacking or "failed to match any schema" in str(error)) and trial.error_pattern is None:
            return False
        if bound and bound.excuses(error):
            excuse(f"the CPU raises {error!r}", observe(trial, device), None)
            return True
        before = aten_calls()
        _expect_error(trial, device, error)
        # Lowerings leave the wording of errors to the CPU's kernels.
        outcome.aten_calls.subtract(aten_calls() - before)
        return True
    is_random = not torch.equal(random_state, torch.get_rng_state())

    got = observe(trial, device)
    try:
        compare_forms(got, want)
        outcome.stride_notes += [
            f"{trial.description}: {w.label} has strides {g.strides}, not {w.strides}"
            for g, w in zip(got, want, strict=True)
            if g.strides != w.strides
        ]
        if not (is_random or trial.uninitialised):
            compare_values(got, want, granted)
    except AssertionError as difference:
        if not bound or is_random:
            raise
        excuse(difference, got, want)
    if is_random:
        _compare_distributions(trial, device, granted)
    return bool(want)
