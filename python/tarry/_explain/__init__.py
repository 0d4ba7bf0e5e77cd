"""`tarry.explain()`: where the code inside it was cut and compiled, and why."""

import contextlib
import html
import os
from collections.abc import Iterator
from pathlib import Path

from tarry._explain import page, text
from tarry._explain.account import Account
from tarry._native import native


class Report:
    """What `explain()` yields. Once its block has ended, print it, show it or save it."""

    def __init__(self) -> None:
        self._account: Account | None = None

    def _finished(self) -> Account:
        if self._account is None:
            raise RuntimeError("a report is not ready until its `with tarry.explain()` block ends")
        return self._account

    def __str__(self) -> str:
        return text.render(self._finished())

    def __repr__(self) -> str:
        return str(self) if self._account else "<an unfinished tarry.Report>"

    def _repr_html_(self) -> str:
        """Uses an iframe, so that the page's styles and the notebook's stay apart."""
        source = html.escape(page.render(self._finished(), framed=True))
        return f'<iframe srcdoc="{source}" style="width:100%;height:640px;border:0"></iframe>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained HTML page, with the timeline and each program's graph."""
        Path(path).write_text(page.render(self._finished()), encoding="utf-8")


@contextlib.contextmanager
def explain() -> Iterator[Report]:
    """Watches the code inside it, on all threads, and yields a `Report`.

    It launches what this thread has pending, and waits for it, on entry and on exit.
    """
    report = Report()
    native.finish("the start of tarry.explain()")
    journal = native.Journal()
    try:
        yield report
    finally:
        try:
            native.finish("the end of tarry.explain()")
        finally:
            report._account = Account(*journal.close())
