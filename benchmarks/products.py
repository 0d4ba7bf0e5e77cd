"""How much of Tarry's gain over eager is that of matmul and convolution alone, by the profiler.

Tarry's figure includes the elementwise work that it fuses into them. Attention is left out.
"""

import functools
import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torch import profiler
from torch.profiler import ProfilerActivity

from benchmarks import machine
from benchmarks.engines import set_up
from benchmarks.measure import make_step, timed
from benchmarks.turns import take_turns

WORKLOADS = ("resnet18_train", "bert_train", "llama_train", "encoder_serve", "resnet50_infer")
ATEN_OPS = {f"aten::{op}" for op in ("mm", "bmm", "addmm", "_convolution", "convolution_backward")}
TARRY_STEPS = ("matmul", "conv")
WARM_UP_STEPS = 2
TURNS = 5


def products_ms(profile: profiler.profile, variant: str) -> float:
    # Only the exported trace says what kind of step a kernel is.
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    if variant == "tarry":
        kernels = (event for event in events if event.get("cat") == "kernel")
        products = [event for event in kernels if event["args"]["step"].startswith(TARRY_STEPS)]
    else:
        products = [event for event in events if event["name"] in ATEN_OPS]
    if not products:
        raise RuntimeError("the profile shows no matmul or convolution")
    return sum(event["dur"] for event in products) / 1e3


def profiled_turns(workload: str, variant: str) -> Iterator[tuple[float, float]]:
    """The milliseconds of a step, and those of the products in a second, profiled one."""
    engine = set_up(variant)
    step = make_step(workload, engine, bfloat16=False)
    activities = [ProfilerActivity.PrivateUse1] if variant == "tarry" else []
    activities.append(ProfilerActivity.CPU)
    for _ in range(WARM_UP_STEPS):
        timed(step, engine)
    while True:
        step_ms = 1e3 * timed(step, engine)[0]
        with profiler.profile(activities=activities) as profile:
            timed(step, engine)
        yield step_ms, products_ms(profile, variant)


def main() -> None:
    print(f"{machine.cpu_name()}\n")
    print("| workload | step, ms: eager, Tarry | of which products | their share of the gain |")
    print("|---|--:|--:|--:|")
    for workload in WORKLOADS:
        contenders = {v: functools.partial(profiled_turns, workload, v) for v in ("eager", "tarry")}
        taken = take_turns(contenders, TURNS)
        (eager, eagers), (tarry, tarrys) = (
            map(statistics.median, zip(*taken[variant], strict=True)) for variant in contenders
        )
        print(
            f"| `{workload}` | {eager:.0f}, {tarry:.0f} | {eagers:.0f}, {tarrys:.0f} "
            f"| {(eagers - tarrys) / (eager - tarry):.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
