"""The listings of docs/walkthrough.md are what its program prints."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.docs.samples import ROOT, find_samples

PAGE = (ROOT / "docs/walkthrough.md").read_text()
LISTINGS = dict(re.findall(r"<!-- dump: (\w+) -->\n```\n(.*?)```", PAGE, re.DOTALL))


def lines_of(text):
    """The order of nodes, and so all numbering, depends on how the C++ compiler orders operands."""
    lines = (" ".join(re.sub(r"%\w+|\.LBB\w+", "%", line).split()) for line in text.splitlines())
    return Counter(line for line in lines if line != "...")


@pytest.fixture(scope="module")
def printed():
    [sample] = find_samples("walkthrough.md", PAGE)
    environment = {**os.environ, "TARRY_DUMP": "all", "TARRY_MAX_ISA": "baseline"}
    command = [sys.executable, "-c", sample.code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return lines_of(done.stderr)


@pytest.mark.parametrize("stage", ["trace", "lowered", "plan", "kernels", "assembly"])
def test_a_listing_is_printed(printed, stage):
    assert not lines_of(LISTINGS[stage]) - printed


def test_the_files_that_the_pages_name_exist():
    sources = [path.as_posix() for path in (ROOT / "src").rglob("*")]
    text = PAGE + (ROOT / "docs/architecture.md").read_text()
    names = re.findall(r"`([\w/]+\.(?:h|cpp))`", text)
    assert names and [n for n in names if not any(s.endswith(f"/{n}") for s in sources)] == []


def test_the_locks_are_listed_in_their_order():
    ranks = re.search(
        r"enum class Rank.*?\{(.*?)Count", (ROOT / "src/support/locks.h").read_text(), re.DOTALL
    )
    section = (ROOT / "docs/architecture.md").read_text().split("## Locks")[1].split("##")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == re.findall(
        r"^ +(\w+),", ranks[1], re.MULTILINE
    )
