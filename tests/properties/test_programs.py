"""A quick, seeded share of the random programs."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("module", "count"), [("programs", 400), ("replays", 8)])
def test_random_programs_match_the_cpu(module, count):
    # A process of its own: the run forks, which is unsafe once a test has started threads.
    command = [sys.executable, "-m", f"tests.properties.{module}", "--count", str(count)]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"{count} programs matched" in run.stderr
