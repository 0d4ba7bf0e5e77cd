"""Tries a plugin in a child process, where neither a crash nor a hang can harm this one."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tarry._C import DevicePlugin
from tarry._native import native

_PROGRAM = Path(native.__file__).with_name("pjrt-probe")
_MOST_QUOTED = 2000


class Found(NamedTuple):
    devices: int  # 0 if only the real client can tell
    kind: str


def probe(plugin: DevicePlugin, seconds: int) -> Found:
    """Returns the devices that the plugin finds. Raises on an error, a crash or a timeout."""
    command = [bytes(_PROGRAM), *native.probe_arguments(plugin)]
    # Files, not pipes: whatever the plugin starts could hold a pipe open.
    with tempfile.TemporaryFile() as verdicts, tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=verdicts, stderr=log, start_new_session=True
        )
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)  # a process that is stuck in a driver may survive SIGKILL
        verdicts.seek(0), log.seek(0)
        verdict, said = (file.read().decode(errors="replace").strip() for file in (verdicts, log))
    words = verdict.rpartition("\n")[2].split(" ", 2)
    if status == 0 and words[0] == "found":
        return Found(int(words[1]), "".join(words[2:]))
    if status is None:
        verdict = f"its client was not created within {seconds} s (the setting probe_seconds)"
    elif status < 0:
        verdict = f"it crashed: {signal.strsignal(-status)}"
    verdict = verdict[-_MOST_QUOTED:] or f"it ended the process with status {status}"
    raise RuntimeError(verdict + (f"\nIt printed:\n{said[-_MOST_QUOTED:]}" if said else ""))
