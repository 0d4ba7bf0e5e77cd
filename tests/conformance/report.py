"""The table for the manual, and the reasons for which a run fails."""

from collections import defaultdict

from tests.conformance.cases import DTYPE_NAMES, KNOWN_GAPS
from tests.conformance.gaps import ATEN_CALLS, NO_REFERENCE
from tests.conformance.overloads import is_core
from tests.conformance.suites import SUITES


def _row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def table(outcomes):
    """Markdown. A pair is one op, module or optimizer in one dtype."""
    heads = ["suite", "pairs", "agree", "share", "known gaps", "failures", "crashes or hangs"]
    lines = [_row(*heads, "other strides", "samples"), "|---" + "|--:" * 8 + "|"]
    for name, suite in SUITES.items():
        ran = {c: o for c, o in outcomes.items() if c.suite == name and (o.samples or o.failure)}
        if not ran:
            continue
        failed = len(failures(ran))
        agree = sum(not (outcome.failure or outcome.excused) for outcome in ran.values())
        counts = [
            len(ran) - agree - failed,
            failed,
            sum(outcome.lost for outcome in ran.values()),
            sum(bool(outcome.stride_notes) for outcome in ran.values()),
            sum(outcome.samples for outcome in ran.values()),
        ]
        lines.append(_row(suite.title, len(ran), agree, f"{agree / len(ran):.2%}", *counts))

    whole = [case for case in outcomes if case.suite in ("forward", "modules", "optimizers")]
    compared = {case.name for case in whole if outcomes[case].samples or outcomes[case].failure}
    if left_out := sorted({case.name for case in whole} - compared):
        names = ", ".join(f"`{name}`" for name in left_out)
        lines += ["", f"Left out, having no dense sample that the CPU runs: {names}."]
    for (suite, name), reason in NO_REFERENCE.items():
        if any(case.suite == suite for case in outcomes):
            lines += ["", f"Left out of {SUITES[suite].title}: `{name}`, as {reason}."]
    gaps = defaultdict(set)
    for case, outcome in outcomes.items():
        if outcome.excused and not outcome.failure:
            gaps[KNOWN_GAPS[case]].add(case)
    if gaps:
        lines += ["", _row("known gap", "bound", "pairs", "in"), "|---|---|--:|---|"]
    for gap, cases in gaps.items():
        names = sorted({f"`{case.name}`" for case in cases})
        lines.append(_row(gap.reason, gap.bound, len(cases), ", ".join(names)))
    return "\n".join(lines)


def failures(outcomes):
    return [case for case, outcome in outcomes.items() if outcome.failure]


def closed_gaps(outcomes, capped):
    """Some of its samples cannot show that a gap which differs by chance has closed."""
    passed = [c for c, o in outcomes.items() if c in KNOWN_GAPS and not (o.failure or o.excused)]
    return [
        c
        for c in passed
        if not KNOWN_GAPS[c].by_chance or (not capped and set(KNOWN_GAPS[c].cases()) <= set(passed))
    ]


def core_aten_calls(outcomes):
    """A line for each Core ATen op that ran unexcused as an ATen call."""
    callers, users = defaultdict(dict), defaultdict(set)
    for case, outcome in outcomes.items():
        for name in outcome.aten_calls:
            if is_core(name) and not any(call.covers(name, case) for call in ATEN_CALLS):
                callers[name].setdefault(case.dtype, case)
                users[name].add(case.name)
    lines = []
    for name, cases in sorted(callers.items()):
        dtypes = sorted(cases, key=DTYPE_NAMES.index)
        names = ", ".join(sorted(users[name])[:8])
        lines.append(f"{name}: {', '.join(dtypes)} (as in {cases[dtypes[0]]}; in {names})")
    return lines


def unreached_lowerings(outcomes):
    reached = set().union(*(outcome.lowered for outcome in outcomes.values()))
    return sorted(set(SUITES["lowered"].entries) - reached)


def details(outcomes):
    """The first message of each failure and gap, then the results whose strides alone differ."""
    entries = [f"FAIL {c}\n{o.failure}\n" for c, o in outcomes.items() if o.failure]
    entries += [f"GAP {c}\n{o.excused}\n" for c, o in outcomes.items() if o.excused]
    entries += [f"STRIDES {c}\n{note}\n" for c, o in outcomes.items() for note in o.stride_notes]
    return "\n".join(entries)
