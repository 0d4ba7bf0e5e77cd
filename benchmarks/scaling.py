"""Simulates the workloads on more cores than this machine has. See docs/performance.md.

The engine divides each step as it would for that many threads, and one thread runs and times all
the tasks. They are then replayed under the thread pool's rules.
"""

import argparse
import functools
import heapq
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import machine
from benchmarks.turns import take_turns
from benchmarks.workloads import WORKLOADS

ROUNDS = 3
# A helper stops looking for tasks after this many empty shares, as in thread_pool.cpp.
PATIENCE = 4


@dataclass
class Kernel:
    """One step of a program. Times are in nanoseconds."""

    name: str
    serial: int  # outside its regions
    beside: int  # how many of the following steps run beside it
    regions: list[tuple[int, list[int]]]  # the threads, and each task's time

    @staticmethod
    def parse(line: str) -> "Kernel":
        name, total, beside, *fields = line.split("\t")
        regions = [(numbers[0], numbers[1:]) for f in fields if (numbers := [*map(int, f.split())])]
        return Kernel(name, int(total) - sum(sum(t) for _, t in regions), int(beside), regions)

    def shape(self) -> tuple:
        return self.name, [(threads, len(tasks)) for threads, tasks in self.regions]

    def work(self) -> int:
        return self.serial + sum(sum(tasks) for _, tasks in self.regions)


def least_of(rounds: list[list[Kernel]]) -> list[Kernel]:
    """The last round, with each task's least time. The slowest of many would measure the noise."""
    last = rounds[-1]
    for other in rounds[:-1]:
        for kept, twin in zip(last, other, strict=True) if len(other) == len(last) else ():
            if kept.shape() == twin.shape():
                kept.serial = min(kept.serial, twin.serial)
                for (_, tasks), (_, others) in zip(kept.regions, twin.regions, strict=True):
                    tasks[:] = map(min, tasks, others)
    return last


def region_time(threads: int, tasks: list[int]) -> int:
    """When the last task ends, if each thread starts on its own share and then steals."""
    ends = [len(tasks) * (i + 1) // threads for i in range(threads)]
    cursors = [0, *ends[:-1]]
    free = [(0, thread, 0) for thread in range(threads)]
    latest = 0
    while free:
        now, thread, distance = heapq.heappop(free)
        latest = max(latest, now)
        reach = threads if thread == 0 else min(threads, distance + PATIENCE)
        for i in range(distance, reach):
            share = (thread + i) % threads
            if cursors[share] < ends[share]:
                heapq.heappush(free, (now + tasks[cursors[share]], thread, i))
                cursors[share] += 1
                break
    return latest


def fork_join_time(measured: list[int], threads: int) -> float:
    """Beyond what was measured, each thread is assumed to add a quarter of the first helper."""
    known = min(threads, len(measured))
    return measured[known - 1] + (threads - known) * measured[1] / 4


def replay(kernels: list[Kernel], cores: int, fork_joins: list[int]) -> tuple[float, Counter]:
    """The time on that many cores, and by kernel the time for which those are idle."""
    total, idle, index = 0.0, Counter[str](), 0
    while index < len(kernels):
        wave = kernels[index : index + kernels[index].beside + 1]
        times = [
            kernel.serial
            + sum(
                region_time(n, tasks) + fork_join_time(fork_joins, n) for n, tasks in kernel.regions
            )
            for kernel in wave
        ]
        longest = max(times) + fork_join_time(fork_joins, len(wave))
        idle[wave[times.index(max(times))].name] += longest - sum(k.work() for k in wave) / cores
        total += longest
        index += len(wave)
    return total, idle


def record(
    workload: str, cores: int, scale: int
) -> Iterator[tuple[list[Kernel], list[Kernel], float]]:
    """Yields the kernels on one thread and on many, and the seconds that Python takes besides."""
    import tarry

    tarry.config.cores, tarry.config.early_launch_bytes = cores, 0
    torch.manual_seed(0)
    step = WORKLOADS[workload]("xla", lambda function, **_: function, scale)
    tarry.config.dump = "tasks"

    def kernels_of_step(threads: int) -> tuple[list[Kernel], float]:
        torch.set_num_threads(threads)
        standard_error = os.dup(2)
        with tempfile.TemporaryFile("w+") as dump:
            os.dup2(dump.fileno(), 2)
            try:
                start = time.perf_counter() - tarry.stats()["run_seconds"]
                _kept = step()
                tarry.sync(wait=True)
                python = time.perf_counter() - tarry.stats()["run_seconds"] - start
            finally:
                os.dup2(standard_error, 2)
                os.close(standard_error)
            dump.seek(0)
            return [Kernel.parse(line) for line in dump if "\t" in line], python

    kernels_of_step(cores)
    rounds = [(kernels_of_step(1), kernels_of_step(cores)) for _ in range(ROUNDS)]
    alone, divided = (least_of([pair[i][0] for pair in rounds]) for i in (0, 1))
    yield alone, divided, min(pair[0][1] for pair in rounds)


def report(workload: str, cores: int, scale: int, fork_joins: list[int], names: int) -> None:
    recorded = take_turns({workload: functools.partial(record, workload, cores, scale)}, 1)
    alone, divided, python = recorded[workload][0]
    single = sum(kernel.work() for kernel in alone)
    total, idle = replay(divided, cores, fork_joins)
    extra = (sum(kernel.work() for kernel in divided) - single) / cores
    print(
        f"{workload:16}{cores:6}{scale:6}{single / 1e6:12.1f}{total / 1e6:12.2f}"
        f"{single / cores / total:12.0%}{extra / total:12.0%}{1e3 * python:12.1f}"
    )
    for name, lost in idle.most_common(names):
        print(f"    {lost / total:4.0%} idle in {name[:110]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--cores", nargs="+", type=int, default=[8, 32, 64])
    parser.add_argument("--same-batch", action="store_true", help="keep the batches of two cores")
    parser.add_argument("--kernels", type=int, default=3, help="how many to name")
    options = parser.parse_args()
    program = Path(__file__).parents[1] / "build/fork_join"
    fork_joins = [int(line) for line in subprocess.check_output([program]).split()]
    if len(fork_joins) < 2:
        sys.exit("measuring a fork and join takes two cores")
    print(f"Simulated from {machine.cpu_name()}; two threads fork and join in {fork_joins[1]} ns")
    titles = ("1 core, ms", "all, ms", "efficiency", "extra work", "Python, ms")
    print(f"{'':16}{'cores':>6}{'batch':>6}" + "".join(f"{title:>12}" for title in titles))
    for workload in options.only:
        for cores in options.cores:
            scale = 1 if options.same_batch else max(cores // 2, 1)
            report(workload, cores, scale, fork_joins, options.kernels)


if __name__ == "__main__":
    main()
