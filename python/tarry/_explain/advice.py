"""Suggests the few changes that would speed the program up most."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tarry._explain.account import Account, Activity, Cause, Entry
from tarry._explain.words import counted, duration
from tarry._sites import Site

_MOST = 5
_LEAST_REPEATS = 3  # anything rarer is assumed not to be in a loop
_LEAST_OPS_TO_REPLAY = 100  # in a program; a shorter one gains less than guards cost
_REMEDIES = {
    Cause.OP_NEEDS_VALUES: (
        "Its results' sizes, or the op itself, need the values. Prefer a form with fixed "
        "sizes, such as torch.where in place of a boolean index."
    ),
    Cause.HOST_READ: (
        "Keep the value on the device, with torch.where in place of `if`. To log it, use "
        "tarry.after_step, or read it only every so many steps."
    ),
    Cause.PENDING_LIMIT: "End each step with tarry.sync().",
}


class Advice(NamedTuple):
    gain: float  # an estimate in seconds, used only for sorting
    site: Site | None
    finding: str
    remedy: str


def advise(account: Account) -> list[Advice]:
    found = [*_stalls(account), *_aten_calls(account), *_recompiles(account)]
    # Replay comes last, since cuts and recompiles would stand in its way too.
    return [*sorted(found, key=lambda advice: -advice.gain), *_replay(account)][:_MOST]


def _stalls(account: Account) -> Iterator[Advice]:
    stops = account.stops()
    cuts = sum(stop.cuts for stop in stops)
    for stop in stops:
        remedy = _REMEDIES.get(stop.cause)
        if remedy is None or max(stop.cuts, stop.waits) < _LEAST_REPEATS:
            continue
        did = f"cuts the step {counted(stop.cuts, 'time')} and " if stop.cuts else ""
        finding = f"{stop.text}: it {did}keeps Python waiting for {duration(stop.seconds)}."
        # The programs have to run anyway. What is lost is the recording that could overlap them.
        share = max(stop.cuts, stop.waits / 2) / max(cuts, 1)
        yield Advice(share * account.time(Activity.RECORD), stop.site, finding, remedy)


def _aten_calls(account: Account) -> Iterator[Advice]:
    for call in account.aten_calls():
        if call.count < _LEAST_REPEATS and call.seconds < account.time(Activity.RUN) / 10:
            continue
        lack = (
            f"no lowering for these arguments, as {call.detail}" if call.detail else "no lowering"
        )
        yield Advice(
            call.seconds,
            call.site,
            f"{call.text} has {lack}: it runs unfused {counted(call.count, 'time')}, as an ATen "
            f"call, and takes {duration(call.seconds)}.",
            "Write it with other ops, or give it a lowering: see docs/adding_an_op.md.",
        )


def _recompiles(account: Account) -> Iterator[Advice]:
    by_cut: dict[Site | None, list[Entry]] = defaultdict(list)
    for entry in account.of(Activity.COMPILE):
        if entry.nearest:
            by_cut[entry.site].append(entry)
    for cut, compiles in by_cut.items():
        if len(compiles) < _LEAST_REPEATS:
            continue
        origin = Counter(entry.origin for entry in reversed(compiles)).most_common(1)[0][0]
        latest = [entry for entry in compiles if entry.origin == origin][-1]
        seconds = sum(entry.seconds for entry in compiles)
        yield Advice(
            seconds,
            origin or cut,
            f"the step's structure changes, so it is compiled {len(compiles)} more times, in "
            f"{duration(seconds)}. The latest change: {latest.detail}.",
            "Run the same ops in each step; sizes and numbers may vary. If a part must change, "
            "put tarry.sync() around it, so that the rest is reused.",
        )


def _replay(account: Account) -> Iterator[Advice]:
    runs = [run for run in account.of(Activity.RUN) if run.count >= _LEAST_REPEATS]
    ops = sum(run.ops for run in runs if run.ops >= _LEAST_OPS_TO_REPLAY * run.count)
    python, device = account.seconds - account.time(Activity.WAIT), account.time(Activity.RUN)
    # Ops that are replayed already do not count as recorded.
    if ops and account.count(Activity.RECORD) > ops / 2 and python > device:
        yield Advice(
            python - device,
            max(runs, key=lambda run: run.ops).site,
            f"the step waits for Python, which takes {duration(python)} to record what runs in "
            f"{duration(device)}.",
            "Replay it with torch.compile or torch.accelerator.Graph: see docs/replay.md.",
        )
