"""Run PyTorch's test databases on the device against the CPU.

The Markdown table goes to standard output; progress and problems go to standard error.
"""

import argparse
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import torch

from tests import DEVICE
from tests.conformance import report
from tests.conformance.cases import DTYPE_NAMES, Outcome, run_case, select, thin
from tests.conformance.pool import Lost, run_tasks
from tests.conformance.suites import SUITES


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    add("--ops", nargs="+", default=["*"], metavar="GLOB", help="such as add 'linalg.*' nn.GRU")
    add("--dtypes", nargs="+", choices=DTYPE_NAMES, default=DTYPE_NAMES)
    add("--samples", type=int, help="at most this many seeded samples for each op and dtype")
    add("--slice", action="store_true", help="a seeded share of the cases, 3 samples by default")
    add("--cap-gaps", action="store_true", help="cap all gaps' samples, and let gaps close")
    add("--seed", type=int, default=0)
    add("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    add("--timeout", type=float, default=600, help="seconds after which a case counts as hung")
    add("--device", default=DEVICE)
    add("--failures", type=Path, default=Path("build/conformance-failures.txt"), metavar="FILE")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def log(text):
    print(text, file=sys.stderr, flush=True)


def run(cases, cap, options):
    outcomes, failed = {}, 0
    started = logged = time.monotonic()
    task = partial(
        run_case, device=options.device, cap=cap, cap_gaps=options.cap_gaps, seed=options.seed
    )
    for case, outcome in run_tasks(task, cases, options.workers, options.timeout):
        if isinstance(outcome, Lost):
            log(f"{case}: {outcome.reason}")
            outcome = Outcome(failure=outcome.reason, lost=True)
        outcomes[case] = outcome
        failed += bool(outcome.failure)
        if time.monotonic() - logged > 20 or len(outcomes) == len(cases):
            logged = time.monotonic()
            log(f"{len(outcomes)} of {len(cases)} cases, {failed} failed, {logged - started:.0f} s")
            # Written as the run goes, so that an interrupted one leaves its findings.
            options.failures.write_text(report.details(outcomes))
    return {case: outcomes[case] for case in cases}


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    options.failures.parent.mkdir(parents=True, exist_ok=True)

    everything = select(options.suites, options.ops, options.dtypes)
    cases = thin(everything, options.seed) if options.slice else everything
    if not cases:
        sys.exit("no case matches these suites, ops and dtypes")
    cap = options.samples or (3 if options.slice else None)
    outcomes = run(cases, cap, options)

    unreached = []
    if (options.suites, options.ops, options.dtypes) == (list(SUITES), ["*"], DTYPE_NAMES):
        unreached = report.unreached_lowerings(outcomes)

    closed = [] if options.cap_gaps else report.closed_gaps(outcomes, capped=bool(cap))
    options.failures.write_text(report.details(outcomes))
    print(report.table(outcomes), flush=True)
    problems = {
        f"Failures (messages in {options.failures})": report.failures(outcomes),
        "Known gaps that now pass (remove them from gaps.py)": closed,
        "Core ATen ops that ran as ATen calls": report.core_aten_calls(outcomes),
        "Lowered ops that no sample reached": unreached,
    }
    for title, items in problems.items():
        if items:
            log(f"\n{title}: {len(items)}\n" + "\n".join(f"  {item}" for item in items))
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main())
