"""Random float programs, with their gradients, must be as near to float64 as rounding explains.

A result's greatest error may be a few times the greatest of three yardsticks: one rounding at
the result's largest magnitude, eager's own error, and how far the float64 result moves when each
line is disturbed by as much as a rounding. Program number n depends on n alone:
`--seed n --count 1`.
"""

import contextlib
import functools
import sys

import torch

import tarry
from tests.properties.command import main
from tests.properties.float_generator import generate
from tests.properties.float_runner import Runner

# Sums of half types are kept in float32, so they round about once in a line. Wider types round at
# every term, and another order of a long sum may well have ten times the error.
MARGINS = {torch.bfloat16: 4, torch.float16: 4, torch.float32: 24, torch.float64: 24}
# One draw, like eager's one error, may by chance be small for a result of few elements.
NOISY_RUNS = 4
TIMEOUT = 300


def _distance(a, b):
    return (a.double() - b).abs().max().item()


def run_on_device(program, device):
    threads = torch.get_num_threads()
    torch.set_num_threads(program.threads)
    try:
        return Runner(program, device).run()
    finally:
        torch.set_num_threads(threads)


def judge(program, got):
    """Raise unless the results in `got` are within the bound."""
    eager, exact = Runner(program, "cpu").run(), Runner(program, "cpu", exact=True).run()
    assert got.keys() == eager.keys(), f"the results are {list(got)}, not {list(eager)}"

    @functools.cache
    def noisy():
        return [Runner(program, "cpu", True, seed).run() for seed in range(NOISY_RUNS)]

    margin = MARGINS[program.dtype]
    for key, truth in exact.items():
        where = "round {}, {}".format(*key)
        forms = [(side[key].dtype, side[key].shape) for side in (got, eager)]
        assert forms[0] == forms[1], f"{where} is {forms[0]}, not {forms[1]}"
        error, eager_error = _distance(got[key], truth), _distance(eager[key], truth)
        yardstick = torch.finfo(program.dtype).eps / 2 * truth.abs().max().item()
        # Where eager overflows, its error would allow anything.
        if eager_error < torch.inf:
            yardstick = max(yardstick, eager_error)
        if error > margin * yardstick:
            yardstick = max(yardstick, *(_distance(run[key], truth) for run in noisy()))
        assert error <= margin * yardstick, (
            f"{where} is {error:.3g} from float64, and eager {eager_error:.3g};"
            f" rounding explains {margin * yardstick:.3g}"
        )


def check_seed(seed, device):
    """What went wrong, or None."""
    try:
        program = generate(seed)
        judge(program, run_on_device(program, device))
    except Exception as error:
        # What is left pending must not be blamed on the next program.
        with contextlib.suppress(Exception):
            tarry.sync(wait=True)
        return f"{type(error).__name__}: {error}"
    return None


def explain(seed, message, device):
    program = generate(seed)
    purpose = "with" if program.training else "without"
    text = [f"# Program {seed} fails on {device}: {message}"]
    text += [f"# In {program.dtype}, {purpose} gradients, on {program.threads} threads."]
    for number, lines in enumerate(program.rounds):
        text += [f"# Round {number}", *lines]
    return "\n".join(text)


if __name__ == "__main__":
    sys.exit(main(__doc__, check_seed, explain, 100, TIMEOUT))
