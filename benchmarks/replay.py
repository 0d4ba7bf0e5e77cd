"""Times `torch.compile` on the device against recording, at sizes that it has not seen.

The exit status reports failures only. A missed goal is printed, since timings are noisy.
"""

import itertools
import sys
from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

from benchmarks.cliffs import Finding, column, count, median_ratio, race, run_cases, seconds_of
from benchmarks.engines import set_up

LAYERS, WIDTH = 120, 16
CALLS = 8  # in a turn


def small_layer_turns(compiled: bool, trains: bool) -> Iterator[dict]:
    engine = set_up("tarry")
    layers = (layer for _ in range(LAYERS) for layer in (nn.Linear(WIDTH, WIDTH), nn.Tanh()))
    model = nn.Sequential(*layers).to(engine.device)
    network = torch.compile(model, dynamic=True) if compiled else model

    @torch.set_grad_enabled(trains)
    def step(rows: int) -> None:
        result = network(torch.ones(rows, WIDTH).to(engine.device))
        if trains:
            torch.autograd.grad(result.sum(), parameters)
        engine.sync(wait=True)

    parameters = list(model.parameters())
    new_sizes = (rows for rows in itertools.count(4) if rows != WIDTH)
    for _ in range(4):
        step(3)
    compiles = count(engine, "programs_compiled")
    while True:
        new = seconds_of(engine, lambda: step(next(new_sizes)), CALLS)
        known = seconds_of(engine, partial(step, 3), CALLS)
        yield {
            "new": new,
            "known": known,
            "compiles": count(engine, "programs_compiled") - compiles,
        }


def small_layers() -> Iterator[Finding]:
    """A network of 120 small layers, under `torch.compile(dynamic=True)`."""
    for trains, label in ((False, "inference"), (True, "with the backward pass")):
        recorded, compiled = race(*(partial(small_layer_turns, c, trains) for c in (False, True)))
        for sizes in ("new", "known"):
            ratio = median_ratio(column(recorded, sizes), column(compiled, sizes))
            yield Finding(
                f"times as fast as recording: {label}, {sizes} sizes", ratio, at_least=2.5
            )
        yield Finding("programs compiled at new sizes", compiled[-1]["compiles"], at_most=0)


if __name__ == "__main__":
    sys.exit(run_cases("replay", __doc__, [small_layers]))
