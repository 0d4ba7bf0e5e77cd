"""Times one workload under several engines, and checks that their results agree."""

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from benchmarks import flops, machine, others, pretrained, workloads, zoo
from benchmarks.engines import PYTHONS, Engine, is_training, set_up, variants_of
from benchmarks.turns import take_turns
from benchmarks.workloads import Step

WORKLOADS = workloads.WORKLOADS | pretrained.WORKLOADS | others.WORKLOADS | zoo.WORKLOADS
SUITES = {"ten": workloads.WORKLOADS, "zoo": zoo.WORKLOADS}
WITH_DROPOUT = ("bert_train",)  # each engine draws its own masks, so results are not comparable
WARM_UP_STEPS = 5
TURNS = 8
TURN_SECONDS = 0.4

# The third step's result depends on backward and the optimizer, which amplify rounding.
CHECKED_STEPS = (0, 2)
TOLERANCES = (1e-3, 1e-2)
BFLOAT16_TOLERANCES = (5e-2, 1e-1)


@dataclass(frozen=True)
class Options:
    threads: int
    bfloat16: bool
    untuned: bool = False


@dataclass
class Figures:
    first_s: float
    step_ms: float
    peak_mb: float
    errors: list[float] | None = None  # against eager, relative, in the checked steps
    agrees: bool | None = None


@dataclass
class Result:
    gflop: float
    engines: dict[str, Figures | None]  # None has failed; one that does not apply is absent


def make_step(workload: str, engine: Engine, bfloat16: bool) -> Step:
    torch.manual_seed(0)
    make = WORKLOADS[workload]
    if not bfloat16:
        return make(engine.device, engine.wrap)
    autocast = torch.autocast(torch.device(engine.device).type, torch.bfloat16)
    if not is_training(workload):
        return autocast(make(engine.device, engine.wrap))

    def wrap(function: Callable, is_optimizer: bool = False) -> Callable:
        wrapped = engine.wrap(function, is_optimizer=is_optimizer)
        return wrapped if is_optimizer else autocast(wrapped)

    return make(engine.device, wrap)


def timed(step: Step, engine: Engine) -> tuple[float, Tensor]:
    """The seconds until all of a step's work has ended, and its result on the host."""
    start = time.perf_counter()
    result = step()
    engine.sync(wait=True)
    result = result.cpu()
    return time.perf_counter() - start, result


def timed_turns(workload: str, variant: str, options: Options) -> Iterator[tuple[Figures, list]]:
    """The figures so far and the checked steps' results. The first turn is the warm-up."""
    torch.set_num_threads(options.threads)
    engine = set_up(variant, is_training(workload), options.bfloat16)
    step = engine.wrap_step(make_step(workload, engine, options.bfloat16))
    engine.sync(wait=True)

    warm_up = [timed(step, engine) for _ in range(WARM_UP_STEPS)]
    values = [warm_up[index][1].flatten().tolist() for index in CHECKED_STEPS]
    times = []
    while True:
        step_ms = 1e3 * statistics.median(times or [math.nan])
        yield Figures(warm_up[0][0], step_ms, machine.memory_mb(peak=True)), values
        end = time.perf_counter() + TURN_SECONDS
        while time.perf_counter() < end:
            times.append(timed(step, engine)[0])


def counting_turn(workload: str) -> Iterator[float]:
    yield flops.count_gflop(make_step(workload, Engine(), bfloat16=False))


def relative_error(actual: list[float], expected: list[float]) -> float:
    if len(actual) != len(expected):
        return math.inf
    error = math.dist(actual, expected) / (math.hypot(*expected) or 1)
    return math.inf if math.isnan(error) else error


def best_of(variants: list[Figures]) -> Figures | None:
    """The lowest of each cost. A variant with wrong results counts only if all have them."""
    variants = [figures for figures in variants if figures.agrees is not False] or variants
    if not variants:
        return None
    return dataclasses.replace(
        min(variants, key=lambda figures: figures.step_ms),
        first_s=min(figures.first_s for figures in variants),
        peak_mb=min(figures.peak_mb for figures in variants),
    )


def measure(workload: str, engines: list[str], options: Options) -> Result:
    # Counting comes first: it also downloads what the workload needs.
    counted = take_turns({workload: functools.partial(counting_turn, workload)}, 1)
    variants = {
        engine: variants_of(engine, workload, options.bfloat16)[: 1 if options.untuned else None]
        for engine in engines
    }
    contenders = {
        variant: functools.partial(timed_turns, workload, variant, options)
        for names in variants.values()
        for variant in names
    }
    taken = take_turns(contenders, 1 + TURNS, pythons=PYTHONS)
    last = {variant: turns[-1] for variant, turns in taken.items()}

    if "eager" in last and workload not in WITH_DROPOUT:
        tolerances = BFLOAT16_TOLERANCES if options.bfloat16 else TOLERANCES
        for figures, values in last.values():
            figures.errors = list(map(relative_error, values, last["eager"][1]))
            figures.agrees = all(e <= t for e, t in zip(figures.errors, tolerances, strict=True))

    best = {
        engine: best_of([last[variant][0] for variant in names if variant in last])
        for engine, names in variants.items()
        if names
    }
    return Result(counted.get(workload, [0.0])[0], best)
