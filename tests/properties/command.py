"""The command line that each kind of random program has."""

import argparse
import contextlib
import os
import sys
import warnings
from functools import partial

import torch

from tests import DEVICE
from tests.conformance.pool import Lost, run_tasks


def message_of(result):
    return result.reason if isinstance(result, Lost) else result


def main(description, check_seed, explain, count, timeout):
    """`check_seed(seed, device)` says what went wrong, or gives None. Returns the exit status."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first program")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--max-failures", type=int, default=1, help="stop after this many")
    parser.add_argument("--device", default=DEVICE)
    options = parser.parse_args()
    if min(options.count, options.workers, options.max_failures) < 1:
        parser.error("--count, --workers and --max-failures must be at least 1")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    matched = failed = 0
    task, end = partial(check_seed, device=options.device), options.seed + options.count
    # New workers now and then, as generated code is kept for the life of a process.
    for start in range(options.seed, end, 2000):
        seeds = range(start, min(start + 2000, end))
        failures = []
        with contextlib.closing(run_tasks(task, seeds, options.workers, timeout)) as results:
            for seed, result in results:
                if result is None:
                    matched += 1
                    continue
                failures.append((seed, message_of(result)))
                if failed + len(failures) == options.max_failures:
                    break
        for seed, message in failures:
            print(explain(seed, message, options.device), flush=True)
        failed += len(failures)
        print(f"{matched} programs matched, {failed} failed", file=sys.stderr, flush=True)
        if failed == options.max_failures:
            break
    return int(failed > 0)
