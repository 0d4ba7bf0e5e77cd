"""Runs contenders in processes of their own, which take turns.

A machine whose speed drifts then slows them all alike, and none meets another's threads, caches
or memory. A contender is a generator function: each `yield` ends a turn.
"""

import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

PAUSE_SECONDS = 0.25  # longer than OpenMP's workers spin before they sleep
LOG_TAIL = 1500

Contender = Callable[[], Iterator[Any]]

_turns: Iterator[Any]  # in a contender's process


def _start(contender: Contender, cache: Path, log: Path) -> None:
    global _turns
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache / "inductor")
    os.environ["TARRY_CACHE_DIR"] = str(cache / "tarry")
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    _turns = contender()


def _take_turn() -> Any:
    return next(_turns)


@contextlib.contextmanager
def _spawning(python: Path | None) -> Iterator[None]:
    """A spawned process gets its parent's interpreter and `sys.path`, unless these are swapped."""
    own_path = sys.path
    if python is not None:
        script = "import json, sys; json.dump(sys.path, sys.stdout)"
        listing = subprocess.check_output([python, "-c", script])
        sys.path = [str(Path(__file__).parents[1]), *json.loads(listing)]
        multiprocessing.set_executable(python)
    try:
        yield
    finally:
        sys.path = own_path
        multiprocessing.set_executable(sys.executable)


def take_turns(
    contenders: Mapping[Hashable, Contender],
    rounds: int,
    cache: Path | None = None,
    pythons: Mapping[Any, Path] | None = None,
    start_together: bool = False,
) -> dict[Hashable, list[Any]]:
    """What each contender yielded. One that fails is reported and left out.

    Compilation caches start empty, unless `cache` names a folder to keep them in. `pythons` names
    the interpreters of contenders that need an environment of their own. With `start_together`,
    all take their first turn at once.
    """
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        processes, logs = {}, {}
        for name, contender in contenders.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            logs[name] = folder / "log"
            logs[name].touch()
            processes[name] = stack.enter_context(
                ProcessPoolExecutor(1, spawn, _start, (contender, cache or folder, logs[name]))
            )

        def start_turn(name: Hashable) -> Future:
            with _spawning(None if results[name] else (pythons or {}).get(name)):
                return processes[name].submit(_take_turn)

        results = {name: [] for name in contenders}
        started = {name: start_turn(name) for name in contenders if start_together}
        for _ in range(rounds):
            for name in list(results):
                time.sleep(PAUSE_SECONDS)
                try:
                    turn = started.pop(name, None) or start_turn(name)
                    results[name].append(turn.result())
                except Exception as error:
                    del results[name]
                    output = logs[name].read_text(errors="replace")
                    details = f"{output}{error.__cause__ or error}"[-LOG_TAIL:]
                    print(f"{name} failed:\n{details}", file=sys.stderr)
    return results
