"""Times single ops at awkward shapes, layouts and dtypes, beside eager PyTorch.

Each time is the best of several calls that end on the device. A case that seems slow is timed
again, since a busy neighbour can slow either side. The exit status is 1 if some case takes more
than 1.25 times eager's time, where eager takes more than 100 microseconds.
"""

import argparse
import fnmatch
import statistics
import sys
import time
from collections.abc import Callable

import torch

import tarry
from benchmarks import machine
from benchmarks.sweep_cases import CASES, VIEWS, Case

SLOWEST = 1.25
SHORTEST_SECONDS = 100e-6
CALLS, ATTEMPTS = 5, 3
OPENMP_SPIN_SECONDS = 0.02


def best_seconds(call: Callable[[], object], finish: Callable[[], None]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        result = call()  # kept, or the device would skip the work
        finish()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def is_slow(eager: float, own: float) -> bool:
    return eager > SHORTEST_SECONDS and own > SLOWEST * eager


def measure(case: Case) -> tuple[float, float]:
    """The seconds that eager takes, and that Tarry takes."""
    torch.manual_seed(0)
    made = [(array.make(), VIEWS[array.view]) for array in case.inputs]
    on_cpu, on_device = ([view(x.to(device)) for x, view in made] for device in ("cpu", "xla"))
    eager = own = float("inf")
    for _ in range(ATTEMPTS):
        eager = min(eager, best_seconds(lambda: case.function(*on_cpu), lambda: None))
        time.sleep(OPENMP_SPIN_SECONDS)
        own = min(
            own, best_seconds(lambda: case.function(*on_device), lambda: tarry.sync(wait=True))
        )
        if not is_slow(eager, own):
            break
    return eager, own


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'bmm*' '*gradient*'")
    parser.add_argument("--all", action="store_true", help="list the fast cases too")
    args = parser.parse_args()
    cases = [c for c in CASES if any(fnmatch.fnmatch(str(c), p) for p in args.patterns)]
    if not cases:
        parser.error("no case matches")

    print(
        f"{machine.cpu_name()}\n\n| case | eager, ms | Tarry's time over eager's |\n|---|--:|--:|"
    )
    ratios, slow = [], 0
    for case in cases:
        eager, own = measure(case)
        ratios.append(own / eager)
        slow += is_slow(eager, own)
        if args.all or is_slow(eager, own):
            print(f"| `{case}` | {1e3 * eager:.2f} | {own / eager:.2f} |", flush=True)
    print(
        f"\n{slow} of {len(cases)} cases take more than {SLOWEST} times eager's time. "
        f"The geometric mean is {statistics.geometric_mean(ratios):.2f}."
    )
    return int(slow > 0)


if __name__ == "__main__":
    sys.exit(main())
