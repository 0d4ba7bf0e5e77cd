"""Times the habits that make lazy devices slow, each against the goal that Tarry has for it.

The exit status reports failures only. A missed goal is printed, since timings are noisy.
"""

import argparse
import math
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import machine
from benchmarks.engines import Engine, set_up
from benchmarks.measure import make_step
from benchmarks.pretrained import english_tokens
from benchmarks.turns import Contender, take_turns
from benchmarks.workloads import small_llama

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DECODING = {
    "greedy": {"do_sample": False},
    "sampled": {"do_sample": True, "top_k": 50, "top_p": 0.95},
    "beam": {"do_sample": False, "num_beams": 4},
}
NEW_TOKENS = 24
ROUNDS = 8


@dataclass
class Finding:
    what: str
    value: float
    at_least: float = -math.inf
    at_most: float = math.inf

    def __str__(self) -> str:
        verdict = "met" if self.at_least <= self.value <= self.at_most else "MISSED"
        goal = f">= {self.at_least:.3g}" if self.at_most == math.inf else f"<= {self.at_most:.3g}"
        return f"  {verdict:7}{self.value:8.3g}  goal {goal:9}{self.what}"


class ContenderFailed(Exception):
    """The cause has been printed already."""


def race(*contenders: Contender, rounds: int = ROUNDS, cache: Path | None = None) -> list[list]:
    """For each contender, what it yielded in each round."""
    named = {f"contender {number}": c for number, c in enumerate(contenders, 1)}
    results = take_turns(named, rounds, cache)
    if len(results) < len(contenders):
        raise ContenderFailed
    return list(results.values())


def eager_and_tarry(turns: Callable[..., Iterator], *args: Any, rounds: int = ROUNDS) -> list[list]:
    return race(partial(turns, "eager", *args), partial(turns, "tarry", *args), rounds=rounds)


def median_ratio(a: list[float], b: list[float]) -> float:
    return statistics.median(x / y for x, y in zip(a, b, strict=True))


def column(turns: list[dict], key: str) -> list:
    return [turn[key] for turn in turns]


def seconds_of(engine: Engine, work: Callable[[], Any], repeats: int = 1) -> float:
    engine.sync(wait=True)
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    engine.sync(wait=True)
    return time.perf_counter() - start


def repeated(engine: Engine, work: Callable[[], Any], repeats: int) -> Iterator[float]:
    """Each turn is the time of `repeats` calls, after as many to warm up."""
    seconds_of(engine, work, repeats)
    while True:
        yield seconds_of(engine, work, repeats)


def count(engine: Engine, counter: str) -> float:
    return engine.stats().get(counter, 0)


def transformer_step(engine: Engine, layers: int = 4, width: int = 192) -> Callable[[int], Tensor]:
    """A training step on a batch of the given length. It neither syncs nor reads."""
    torch.manual_seed(0)
    model = small_llama(layers, width, 6, 3 * width, 2048).to(engine.device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4)

    def step(length: int) -> Tensor:
        ids = torch.randint(2048, (4, length)).to(engine.device)
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def generate_turns(name: str, dtype: str) -> Iterator[dict]:
    from transformers import AutoModelForCausalLM

    engine = set_up(name)
    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=dtype).to(engine.device)
    text = english_tokens(LANGUAGE_MODEL)

    def turn(length: int, tokens: int) -> dict:
        ids = text[None, :length].to(engine.device)
        limits = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        figures = {}
        for mode, settings in DECODING.items():
            start = time.perf_counter()
            output = model.generate(ids, attention_mask=torch.ones_like(ids), **limits, **settings)
            figures[f"{mode} tokens"] = output.tolist()
            figures[mode] = time.perf_counter() - start
        return figures

    for length in (5, 8, 11):
        turn(length, 4)
    for length in range(17, len(text), NEW_TOKENS + 1):  # no length of the cache recurs either
        yield turn(length, NEW_TOKENS)


def generate() -> Iterator[Finding]:
    """Unmodified `generate()` with the growing cache, on prompt lengths not seen before."""
    for dtype, label in (("float32", "float32"), ("auto", "the checkpoint's dtype")):
        eager, lazy = eager_and_tarry(generate_turns, dtype, rounds=3)
        if dtype == "float32":
            pairs = zip(column(eager, "greedy tokens"), column(lazy, "greedy tokens"), strict=True)
            different = sum(a != b for a, b in pairs)
            yield Finding("prompts whose greedy tokens are not eager's", different, at_most=0)
        for mode in DECODING:
            ratio = median_ratio(column(eager, mode), column(lazy, mode))
            yield Finding(f"times eager's tokens a second: {mode}, {label}", ratio, at_least=1.5)


def new_length_turns(name: str) -> Iterator[dict]:
    engine = set_up(name)
    step = transformer_step(engine)
    lengths = random.Random(0).sample(range(16, 160), 103)

    def train(some: list[int]) -> None:
        for length in some:
            step(length)
            engine.sync()

    seconds_of(engine, partial(train, lengths[:3]))
    kernels = count(engine, "kernels_compiled")
    for first in range(3, len(lengths), 10):
        seconds = seconds_of(engine, partial(train, lengths[first : first + 10]))
        yield {"seconds": seconds, "kernels": count(engine, "kernels_compiled") - kernels}


def new_lengths() -> Iterator[Finding]:
    """Training a transformer on 100 new lengths, after three warm-up lengths."""
    eager, lazy = eager_and_tarry(new_length_turns, rounds=10)
    yield Finding("kernels generated", lazy[-1]["kernels"], at_most=0)
    ratio = sum(column(eager, "seconds")) / sum(column(lazy, "seconds"))
    yield Finding("times as fast as eager", ratio, at_least=1)


def small_ops(x: Tensor, ops: int) -> Tensor:
    for _ in range(ops // 4):
        x = (x * 0.5 + x).tanh() - 0.1
    return x


def small_read_turns(name: str) -> Iterator[float]:
    engine = set_up(name)
    x = torch.linspace(0, 1, 8).to(engine.device)
    yield from repeated(engine, lambda: small_ops(x, 100).tolist(), 500)


def small_reads() -> Iterator[Finding]:
    """A loop of ops on 8-element tensors, read every 100 ops."""
    ratio = median_ratio(*eager_and_tarry(small_read_turns))
    yield Finding("times as fast as eager", ratio, at_least=1 / 0.7)


def million_op_turn() -> Iterator[dict]:
    engine = set_up("tarry")
    x = torch.linspace(0, 1, 1024).to(engine.device)
    memory = []
    for round_ in range(1, 250_001):
        x = small_ops(x, 4)
        if round_ % 25_000 == 0:
            memory.append(machine.memory_mb())
    x.cpu()
    growth = max(*memory, machine.memory_mb()) - memory[1]
    yield {"growth": growth, "programs": count(engine, "programs_compiled")}


def training_loop_turns(ending: str) -> Iterator[float]:
    engine = set_up("tarry")
    step = transformer_step(engine)
    end = {"sync": lambda _: engine.sync(), "item": Tensor.item, "nothing": lambda _: None}[ending]
    yield from repeated(engine, lambda: end(step(64)), 30)


def no_sync() -> Iterator[Finding]:
    """A million ops, and a training loop, that never call `sync()`."""
    [[million]] = race(million_op_turn, rounds=1)
    yield Finding("MB of growth over the last 800,000 ops", million["growth"], at_most=10)
    yield Finding("programs compiled for a million ops", million["programs"], at_most=10)
    endings = ("sync", "nothing", "item")
    synced, unsynced, read = race(*(partial(training_loop_turns, ending) for ending in endings))
    for label, times in (("no sync()", unsynced), ("loss.item()", read)):
        ratio = median_ratio(times, synced)
        yield Finding(f"times as long with {label} as with sync()", ratio, at_most=1.1)


def row_write_turns(rows: int) -> Iterator[float]:
    engine = set_up("tarry")
    buffer = torch.zeros(rows, 256, device=engine.device)
    row = torch.ones(256, device=engine.device)
    places = random.Random(0)

    def write() -> None:
        buffer[places.randrange(1000)] = row  # the same rows, so that the CPU's caches do as well
        engine.sync(wait=True)

    yield from repeated(engine, write, 5000)


def row_write() -> Iterator[Finding]:
    """Writing one row of a buffer."""
    large, small = race(partial(row_write_turns, 200_000), partial(row_write_turns, 1000))
    ratio = median_ratio(large, small)
    yield Finding("times as long at 200,000 rows as at 1,000", ratio, at_most=1.1)


def first_step_turn(name: str, workload: str) -> Iterator[dict]:
    engine = set_up(name)
    step = make_step(workload, engine, bfloat16=False)
    seconds = seconds_of(engine, lambda: step().cpu())
    yield {"seconds": seconds, "kernels": count(engine, "kernels_compiled")}


def second_process() -> Iterator[Finding]:
    """The first step of a process that finds the disk cache filled."""
    for workload in ("mlp_train", "llama_train", "encoder_serve"):
        eager, lazy = (partial(first_step_turn, name, workload) for name in ("eager", "tarry"))
        with tempfile.TemporaryDirectory() as cache:
            race(lazy, rounds=1, cache=Path(cache))
            [baseline], [second] = race(eager, lazy, rounds=1, cache=Path(cache))
        yield Finding(f"kernels generated: {workload}", second["kernels"], at_most=0)
        limit = 2 * baseline["seconds"] + 0.2
        yield Finding(f"seconds for the first step: {workload}", second["seconds"], at_most=limit)


def compile_turn(layers: int) -> Iterator[float]:
    engine = set_up("tarry")

    def spent() -> float:
        engine.sync(wait=True)
        return count(engine, "compile_seconds") + count(engine, "bind_seconds")

    # One layer generates the kernels: that fixed cost would hide how the rest grows.
    transformer_step(engine, layers=1, width=48)(16)
    step = transformer_step(engine, layers, width=48)
    before = spent()
    step(16)
    yield spent() - before


def long_trace() -> Iterator[Finding]:
    """Compiling and binding a training step of 10 layers, and one of 100."""
    long, short = race(partial(compile_turn, 100), partial(compile_turn, 10), rounds=1)
    yield Finding("times as long for ten times the trace", median_ratio(long, short), at_most=12)


def adamw_step(engine: Engine, tensors: int) -> Callable[[], Any]:
    """The first step of AdamW over that many small tensors."""
    weights = [torch.ones(8 + i % 5, 16).to(engine.device).requires_grad_() for i in range(tensors)]
    for weight in weights:
        weight.grad = torch.ones(weight.shape).to(engine.device)
    optimizer = torch.optim.AdamW(weights)
    return optimizer.step


def long_compile_turn(tensors: int) -> Iterator[dict]:
    engine = set_up("tarry")
    x = torch.ones(8).to(engine.device)

    def read() -> float:
        start = time.perf_counter()
        (x * 2).sum().item()
        return time.perf_counter() - start

    read()
    step, before = adamw_step(engine, tensors), count(engine, "compile_seconds")
    waits = [0.0]
    with ThreadPoolExecutor(1) as other:
        compiled = other.submit(seconds_of, engine, step)
        while not compiled.done():
            launched = count(engine, "programs_launched") > count(engine, "programs_finished")
            if launched:  # until then, the other thread records, and holds Python's lock
                waits.append(read())
            time.sleep(0.002)
        compiled.result()
    yield {"compile": count(engine, "compile_seconds") - before, "wait": max(waits)}


def long_compile() -> Iterator[Finding]:
    """One thread reads small results while another compiles AdamW over many tensors."""
    [[turn]] = race(partial(long_compile_turn, 1500), rounds=1)
    share = turn["wait"] / turn["compile"]
    yield Finding("the longest read's share of the compile, at 1,500 tensors", share, at_most=0.25)
    [[long]] = race(partial(long_compile_turn, 5000), rounds=1)
    what = f"times as long to compile at 5,000 tensors, which takes {long['compile']:.2f} s"
    yield Finding(what, long["compile"] / turn["compile"], at_most=4)


def serving_turns(name: str) -> Iterator[dict]:
    from sentence_transformers import SentenceTransformer

    engine = set_up(name)
    model = SentenceTransformer(ENCODER, device=engine.device)
    words = ["lazy", "tensors", "wait", "until", "a", "program", "reads", "their", "values"]
    draw = random.Random(0)

    def latency(sentence: str) -> float:
        start = time.perf_counter()
        model.encode(sentence, show_progress_bar=False)
        return time.perf_counter() - start

    def turn(clients: ThreadPoolExecutor) -> dict:
        requests = [" ".join(draw.choices(words, k=draw.randint(4, 60))) for _ in range(100)]
        start = time.perf_counter()
        latencies = list(clients.map(latency, requests))
        return {"seconds": time.perf_counter() - start, "latencies": latencies}

    def compiled() -> float:
        return count(engine, "programs_compiled") + count(engine, "kernels_compiled")

    with ThreadPoolExecutor(4) as clients:
        turn(clients)
        before = compiled()
        while True:
            yield turn(clients) | {"compiled": compiled() - before}


def two_core_turns(threads: int) -> Iterator[float]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torch.set_num_threads(threads)
    engine = set_up("tarry")
    yield from repeated(engine, make_step("encoder_serve", engine, bfloat16=False), 3)


def serving() -> Iterator[Finding]:
    """Four threads that call `encode` on one model, and more compute threads than cores."""

    def p99(turns: list[dict]) -> float:
        latencies = [latency for turn in turns for latency in turn["latencies"]]
        return statistics.quantiles(latencies, n=100)[-1]

    eager, lazy = eager_and_tarry(serving_turns)
    yield Finding("programs and kernels compiled after warm-up", lazy[-1]["compiled"], at_most=0)
    ratio = median_ratio(column(eager, "seconds"), column(lazy, "seconds"))
    yield Finding("times eager's throughput", ratio, at_least=1)
    yield Finding("times eager's 99th-percentile latency", p99(lazy) / p99(eager), at_most=1)
    ratio = median_ratio(*race(partial(two_core_turns, 8), partial(two_core_turns, 2)))
    yield Finding("times as long on two cores with eight threads as with two", ratio, at_most=2)


def run_cases(module: str, description: str, cases: list[Callable[[], Iterator[Finding]]]) -> int:
    """A benchmark's command line, which may name some of its cases. Returns the exit status."""
    known = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(f"python -m benchmarks.{module}", description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; all by default")
    names = parser.parse_args().names or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")

    print(f"{machine.cpu_name()}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    status = 0
    for name in names:
        print(f"\n{name}: {known[name].__doc__}", flush=True)
        try:
            for finding in known[name]():
                print(finding, flush=True)
        except ContenderFailed:
            status = 1
    return status


if __name__ == "__main__":
    cliffs = [generate, new_lengths, small_reads, no_sync, row_write, second_process]
    sys.exit(run_cases("cliffs", __doc__, [*cliffs, long_trace, long_compile, serving]))
