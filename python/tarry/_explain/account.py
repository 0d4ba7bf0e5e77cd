"""The engine's journal as Python objects. src/diagnostics/journal.h says what the fields mean."""

import enum
import functools
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tarry._sites import Site


class Activity(enum.IntEnum):
    RECORD = 0
    CUT = 1
    WAIT = 2
    CALL = 3
    COMPILE = 4
    BIND = 5
    RUN = 6
    KERNEL = 7


class Cause(enum.IntEnum):
    OTHER = 0
    HOST_READ = 1
    OP_NEEDS_VALUES = 2
    PENDING_LIMIT = 3


class Op(NamedTuple):
    name: str
    operands: str
    site: Site | None
    inputs: list[int]


@dataclass(eq=False)
class Entry:
    activity: Activity
    text: str
    site: Site | None
    program: int = 0
    usage: int = 0
    count: int = 0
    seconds: float = 0
    ops: int = 0
    cause: Cause = Cause.OTHER
    is_call: bool = False
    detail: str = ""
    origin: Site | None = None
    nearest: int = 0
    graph: list[Op] = field(default_factory=list)
    members: list[int] = field(default_factory=list)


class Span(NamedTuple):
    entry: Entry
    begin: float
    end: float


class Stop(NamedTuple):
    """A place where the step was cut, or Python had to wait, or both."""

    cause: Cause
    text: str
    site: Site | None
    cuts: int
    ops: int
    waits: int
    seconds: float


@functools.cache
def _read_site(fields: tuple[str, int, Any] | None) -> Site | None:
    return Site(fields[0], fields[1], _read_site(fields[2])) if fields else None


def _read_entry(fields: dict[str, Any]) -> Entry:
    graph = [
        Op(name, operands, _read_site(site), inputs)
        for name, operands, site, inputs in fields["graph"]
    ]
    sites = {name: _read_site(fields[name]) for name in ("site", "origin")}
    kinds = {"activity": Activity(fields["activity"]), "cause": Cause(fields["cause"])}
    return Entry(**{**fields, **sites, **kinds, "graph": graph})


class Account:
    def __init__(
        self, seconds: float, entries: list[dict[str, Any]], spans: list[tuple[int, float, float]]
    ) -> None:
        self.seconds = seconds
        read = dict(enumerate(map(_read_entry, entries)))
        # A wait without a source line comes from one of Tarry's own threads, not from the user's.
        read = {i: e for i, e in read.items() if e.site or e.activity != Activity.WAIT}
        self.entries = list(read.values())
        self.spans = [Span(read[i], begin, end) for i, begin, end in spans if i in read]
        self._kernels = defaultdict(list)
        for kernel in self.of(Activity.KERNEL):
            self._kernels[kernel.program, kernel.usage].append(kernel)

    def of(self, activity: Activity) -> list[Entry]:
        return [entry for entry in self.entries if entry.activity == activity]

    def count(self, activity: Activity) -> int:
        return sum(entry.count for entry in self.of(activity))

    def time(self, activity: Activity) -> float:
        return sum(entry.seconds for entry in self.of(activity))

    def kernels_of(self, run: Entry) -> list[Entry]:
        return self._kernels[run.program, run.usage]

    def stops(self) -> list[Stop]:
        """Returns the cuts and waits by cause and line, the most frequent first."""
        cuts, waits = (
            {(e.text, e.site): e for e in self.of(kind)} for kind in (Activity.CUT, Activity.WAIT)
        )
        none = Entry(Activity.CUT, "", None)
        stops = []
        for key, entry in (cuts | waits).items():
            cut, wait = cuts.get(key, none), waits.get(key, none)
            stops.append(Stop(entry.cause, *key, cut.count, cut.ops, wait.count, wait.seconds))
        return sorted(stops, key=lambda stop: (-stop.cuts, -stop.waits))

    def aten_calls(self) -> list[Entry]:
        """Returns the fallbacks, slowest first. Deferred ones get the time of their kernel step."""
        calls = {(call.text, call.site): replace(call) for call in self.of(Activity.CALL)}
        for run in self.of(Activity.RUN):
            for kernel in self.kernels_of(run):
                if run.graph and len(kernel.members) == 1 and kernel.is_call:
                    op = run.graph[kernel.members[0]]
                    if call := calls.get((op.name, op.site)):
                        call.seconds += kernel.seconds
        return sorted(calls.values(), key=lambda call: -call.seconds)

    def kernels(self) -> list[Entry]:
        """Returns the kernels, slowest first, merging those with the same ops, line and loops."""
        alike: dict[object, Entry] = {}
        for kernel in self.of(Activity.KERNEL):
            key = kernel.text, kernel.site, kernel.detail
            total = alike.setdefault(key, replace(kernel, count=0, seconds=0))
            total.count += kernel.count
            total.seconds += kernel.seconds
        return sorted(alike.values(), key=lambda kernel: -kernel.seconds)
