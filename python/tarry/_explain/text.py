"""A report as plain text."""

import textwrap
from collections.abc import Iterator

from tarry._explain.account import Account
from tarry._explain.advice import advise
from tarry._explain.tables import Table, headline, tables
from tarry._explain.words import clip
from tarry._sites import Site, printable

_WIDTH = 100
_MOST_ROWS = 10


def render(account: Account) -> str:
    lines = [f"Tarry: {headline(account)}."]
    for table in tables(account):
        lines += ["", *_table(table)]
    lines += ["", "What would help most"]
    advice = advise(account)
    for number, (_, site, finding, remedy) in enumerate(advice, 1):
        lines += [f"  {number}. " + "\n     ".join(_quote(site) or ["at an unknown line"])]
        for sentence in finding, remedy:
            lines += [f"     {line}" for line in textwrap.wrap(printable(sentence), _WIDTH - 5)]
    return "\n".join(lines if advice else [*lines, "  Nothing stands out."])


def _quote(site: Site | None) -> list[str]:
    if site is None:
        return []
    own = f"{site.place}  {clip(site.source, 70)}".rstrip()
    return [own, *(f"in {line}" for line in _quote(site.library))]


def _table(table: Table) -> Iterator[str]:
    def columns(figures: list[str]) -> str:
        return "".join(figure.rjust(10) for figure in figures) + "  "

    yield table.title
    if len(table.headings) > 1:
        yield columns(table.headings).rstrip()
    for figures, text, site in table.rows[:_MOST_ROWS]:
        yield columns(figures) + clip(
            printable(text), 2 * _WIDTH if table.title in ("Compiles", "ATen calls") else 76
        )
        yield from (columns([""] * len(figures)) + "  " + line for line in _quote(site))
    if len(table.rows) > _MOST_ROWS:
        yield f"  and {len(table.rows) - _MOST_ROWS} more, which the saved page lists"
