"""A case is one entry of one suite in one dtype: choosing cases and running one."""

import contextlib
import random
import traceback
import zlib
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import torch

import tarry
from tests.conformance.compare import aten_calls, check
from tests.conformance.gaps import GAPS, NO_REFERENCE
from tests.conformance.suites import DTYPES, SUITES
from tests.conformance.tolerances import granted

DTYPE_NAMES = [str(dtype).removeprefix("torch.") for dtype in DTYPES]


class Case(NamedTuple):
    suite: str
    name: str
    dtype: str

    def __str__(self):
        return " ".join(self)


KNOWN_GAPS = {Case(*case): gap for gap in GAPS for case in gap.cases()}


@dataclass
class Outcome:
    samples: int = 0
    failure: str | None = None
    excused: str | None = None  # the first difference that was within the bound of a known gap
    lost: bool = False
    stride_notes: list = field(default_factory=list)
    aten_calls: Counter = field(default_factory=Counter)
    lowered: set = field(default_factory=set)


def select(suites, patterns, dtypes):
    cases = []
    for suite in suites:
        for name, entry in SUITES[suite].entries.items():
            if (suite, name) not in NO_REFERENCE and any(fnmatchcase(name, p) for p in patterns):
                supported = SUITES[suite].dtypes(entry)
                cases += [Case(suite, name, d) for d in dtypes if getattr(torch, d) in supported]
    # The suites of one op and dtype need much the same kernels, so they run together.
    return sorted(cases, key=lambda case: (case.name, case.dtype))


def thin(cases, seed):
    """Keep each entry of each suite in its commonest dtype, and a seeded share of the others."""
    chooser, first = random.Random(seed), {}
    for case in sorted(cases, key=lambda case: DTYPE_NAMES.index(case.dtype)):
        first.setdefault((case.suite, case.name), case)

    def share(case):
        if case.suite == "lowered" and case.dtype == "int64":
            return 1  # bitwise ops have no sample in float32
        if first[case.suite, case.name] == case:
            return 0.25 if case.suite in ("out", "noncontiguous") else 1
        return 0.1 if case.suite == "forward" else 0.02

    return [case for case in cases if chooser.random() < share(case)]


def _count(overload):
    return tarry._C.lowered_op_counts().get(overload, 0)


def run_case(case, device, cap, cap_gaps, seed):
    suite, dtype = SUITES[case.suite], getattr(torch, case.dtype)
    entry, outcome = suite.entries[case.name], Outcome()
    tolerance = granted(case.suite, entry, dtype)
    bound = KNOWN_GAPS[case].bound if case in KNOWN_GAPS else None
    called, lowered = aten_calls(), Counter(tarry._C.lowered_op_counts())
    # A case has the same samples whatever else runs, so that a failure can be run again alone.
    case_seed = zlib.crc32(f"{case} {seed}".encode())
    torch.manual_seed(case_seed)
    random.seed(case_seed)
    where = "making samples"
    try:
        makers = list(enumerate(suite.trials(entry, dtype)))
        # A cap could drop the one sample that keeps a gap open.
        if cap and (cap_gaps or case not in KNOWN_GAPS or KNOWN_GAPS[case].by_chance):
            random.shuffle(makers)
        else:
            cap = len(makers)
        for number, make in makers:
            # A lowered overload goes on until a sample has reached its lowering.
            if outcome.samples >= cap and (
                case.suite != "lowered" or _count(case.name) > lowered[case.name]
            ):
                break
            where = f"making sample {number}"
            torch.default_generator.manual_seed(case_seed + number)
            if trial := make():
                where = f"sample {number}: {trial.description}"
                outcome.samples += check(trial, device, tolerance, outcome, bound)
    except Exception as error:
        message = "".join(traceback.format_exception_only(error)).replace("\n\n", "\n")
        outcome.failure = f"{where}\n{message[:1500].strip()}"
        # What the failed sample left pending must not be blamed on the next case.
        with contextlib.suppress(Exception):
            tarry.sync(wait=True)
    outcome.aten_calls += aten_calls() - called
    outcome.lowered = set(Counter(tarry._C.lowered_op_counts()) - lowered)
    del outcome.stride_notes[1:]
    return outcome
