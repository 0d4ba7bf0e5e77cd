"""How far off a sample may be inside a known gap. Beyond that, its pair fails like any other.

A bound judges values that the device has given, so none excuses an exception of the device's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from tests.conformance.compare import compare_forms, compare_values, observe, tolerances
from tests.conformance.transfer import map_leaves


class Bound:
    """`str` of a bound says what it allows, for the manual's table."""

    def excuses(self, error):
        """Whether the device may give results where the CPU raises this."""
        return False

    def check(self, trial, got, want, granted):
        """Raise unless `got`, which is not the CPU's `want`, is within the bound."""
        raise NotImplementedError


def _widened(leaf):
    if isinstance(leaf, torch.dtype) and (leaf.is_floating_point or leaf.is_complex):
        return torch.promote_types(leaf, torch.float64)
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().to(_widened(leaf.dtype)).requires_grad_(leaf.requires_grad)
    return leaf


def _largest(tensor):
    return tensor.abs().max().item() if tensor.numel() else 0.0


@dataclass(frozen=True)
class Rounding(Bound):
    """Each element that is not eager's must be near to that of a float64 run.

    The allowance has two parts: a multiple of eager's own greatest error in that result, and a
    number of the dtype's epsilons at the result's greatest magnitude.
    """

    times_eager: float
    epsilons: float

    def __str__(self):
        own = f"{self.times_eager:g} × eager's error + " if self.times_eager else ""
        return f"within {own}{self.epsilons:g} ε of float64"

    def check(self, trial, got, want, granted):
        compare_forms(got, want)
        exact = observe(trial, "cpu", partial(map_leaves, _widened))
        for g, w, e in zip(got, want, exact, strict=True):
            rtol, atol = tolerances(w.value, granted) if torch.is_tensor(w.value) else (0, 0)
            if not rtol:
                compare_values([g], [w], granted)
                continue
            off = ~torch.isclose(g.value, w.value, rtol, atol, equal_nan=True)
            if off.any():
                self._check_result(w.label, g.value, w.value, _widened(e.value), off)

    def _check_result(self, label, ours, eagers, exact, off):
        finite = exact.isfinite() & eagers.isfinite()
        eager_error = _largest((eagers - exact)[finite])
        epsilon = torch.finfo(eagers.dtype).eps * _largest(exact[finite])
        error = _largest((ours - exact)[off])
        allowed = self.times_eager * eager_error + self.epsilons * epsilon
        if not error <= allowed:  # a NaN fails too
            raise AssertionError(
                f"{label} is {error:.3g} from float64, and eager {eager_error:.3g};"
                f" its gap allows {allowed:.3g}"
            )


def contiguous(arguments):
    return map_leaves(lambda leaf: leaf.contiguous() if torch.is_tensor(leaf) else leaf, arguments)


def out_like_input(arguments):
    args, kwargs = arguments
    return args, {**kwargs, "out": torch.empty_like(args[0])}


@dataclass(frozen=True)
class Instead(Bound):
    """The results must be those that the CPU gives once the arguments have had this change."""

    change: Callable
    wording: str
    cpu_error: str | None = None  # a part of the one message that is excused

    def __str__(self):
        return f"eager's results {self.wording}"

    def excuses(self, error):
        return self.cpu_error is not None and self.cpu_error in str(error)

    def check(self, trial, got, want, granted):
        reference = observe(trial, "cpu", self.change)
        compare_forms(got, reference)
        compare_values(got, reference, granted)


@dataclass(frozen=True)
class OnlyResults(Bound):
    """The results with these labels may differ, and all the others must be eager's."""

    labels: tuple

    def __str__(self):
        return "any value for " + ", ".join(self.labels) + ", and eager's for the rest"

    def check(self, trial, got, want, granted):
        got, want = ([r for r in side if r.label not in self.labels] for side in (got, want))
        compare_forms(got, want)
        compare_values(got, want, granted)
