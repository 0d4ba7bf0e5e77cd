"""A quick, seeded share of the random functions."""

import subprocess
import sys
from pathlib import Path


def test_recording_compiling_and_capturing_agree():
    # A process of its own: the run forks, which is unsafe once a test has started threads.
    command = [sys.executable, "-m", "tests.properties.replays", "--count", "8"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "8 programs matched" in run.stderr
