"""The contents of a report, shared by the text and HTML renderers."""

from typing import NamedTuple

from tarry._explain.account import Account, Activity, Entry
from tarry._explain.words import counted, duration
from tarry._sites import Site


class Row(NamedTuple):
    figures: list[str]
    text: str
    site: Site | None = None


class Table(NamedTuple):
    title: str
    headings: list[str]  # of the figures
    rows: list[Row]


def headline(account: Account) -> str:
    runs = account.of(Activity.RUN)
    return (
        f"{counted(sum(run.ops for run in runs), 'op')} ran in "
        f"{counted(account.count(Activity.RUN), 'program')}, with "
        f"{counted(account.count(Activity.COMPILE), 'compile')}, in {duration(account.seconds)}"
    )


def tables(account: Account) -> list[Table]:
    found = [
        Table("Time", ["time"], _times(account)),
        Table("Cuts", ["cuts", "ops", "waited"], _cuts(account)),
        Table("Compiles", ["program", "ops", "time"], _compiles(account)),
        Table(
            "ATen calls",
            ["calls", "time"],
            [
                _timed(c, f"{c.text}: {c.detail}" if c.detail else c.text)
                for c in account.aten_calls()
            ],
        ),
        Table(
            "Kernels",
            ["runs", "time"],
            [_timed(k, f"{k.text}  [{k.detail}]") for k in account.kernels()],
        ),
    ]
    return [table for table in found if table.rows]


def _timed(entry: Entry, text: str) -> Row:
    return Row([f"{entry.count:,}", duration(entry.seconds)], text, entry.site)


def _times(account: Account) -> list[Row]:
    names = {
        Activity.RECORD: "recording ops",
        Activity.WAIT: "waiting, while the device did some of the following",
        Activity.COMPILE: "compiling",
        Activity.BIND: "binding programs to new sizes",
        Activity.RUN: "running programs",
    }
    return [Row([duration(account.time(activity))], name) for activity, name in names.items()]


def _cuts(account: Account) -> list[Row]:
    return [
        Row([f"{stop.cuts:,}", f"{stop.ops:,}", duration(stop.seconds)], stop.text, stop.site)
        for stop in account.stops()
    ]


def _compiles(account: Account) -> list[Row]:
    return [
        Row(
            [str(entry.program or ""), f"{entry.ops or ''}", duration(entry.seconds)],
            f"like {entry.nearest}, but {entry.detail}"
            if entry.nearest
            else entry.detail or f"{entry.count} {entry.text}",
            entry.origin or entry.site,
        )
        for entry in account.of(Activity.COMPILE)
    ]
