"""Random programs of views, writes, reductions, reads and cuts must match the CPU exactly.

Each runs at four sets of sizes in turn, the last three on a warm cache. A failing program is
shrunk and printed as a script. Program number n depends on n alone: `--seed n --count 1`.
"""

import contextlib
import inspect
import sys
import time
from functools import partial

import tarry
from tests.conformance.pool import run_tasks
from tests.properties import prelude
from tests.properties.command import main, message_of
from tests.properties.generator import generate
from tests.properties.reference import Reference, execute, new_scope

TIMEOUT = 60


def run_on_cpu(statements, sizes):
    reference = Reference(sizes)
    for statement in statements:
        reference.run(statement)
    reference.finish()
    return reference


def check(program, device):
    """What went wrong, or None."""
    statements, size_sets = program
    for sizes in size_sets:
        reference, scope = run_on_cpu(statements, sizes), new_scope(device, sizes)
        try:
            for line in [*reference.lines, "cut(device, wait=True)"]:
                execute(line, scope)
            prelude.compare(scope["seen"], reference.scope["seen"])
        except Exception as error:
            # What is left pending must not be blamed on the next program.
            with contextlib.suppress(Exception):
                tarry.sync(wait=True)
            return f"at {sizes}: {type(error).__name__}: {error}"
        finally:
            scope.clear()
    return None


def check_seed(seed, device):
    return check(generate(seed), device)


def check_alone(program, device):
    """In a new process, where a crash is survived and no other program has filled the cache."""
    [(_, result)] = run_tasks(partial(check, device=device), [program], 1, TIMEOUT)
    return message_of(result)


def shrink(program, fails, seconds=120):
    """Drop sets of sizes and statements for as long as the program still fails."""
    deadline = time.monotonic() + seconds
    parts, shrunk = list(program), True
    while shrunk:
        shrunk = False
        for which in (1, 0):
            for position in reversed(range(len(parts[which]))):
                smaller = list(parts)
                smaller[which] = parts[which][:position] + parts[which][position + 1 :]
                if time.monotonic() < deadline and fails(tuple(smaller)):
                    parts, shrunk = smaller, True
    return tuple(parts)


def as_script(program, device):
    statements, size_sets = program
    script = [inspect.getsource(prelude)]
    for sizes in size_sets:
        parameters = ", ".join(f"{name}={value}" for name, value in sizes.items())
        lines = run_on_cpu(statements, sizes).lines
        body = ["seen = {}", *lines, "cut(device, wait=True)", "return seen"]
        script += ["", f"def program(device, {parameters}):", *(f"    {line}" for line in body)]
        script += ["", "", f"compare(program({device!r}), program('cpu'))", ""]
    return "\n".join(script)


def explain(seed, message, device):
    program = generate(seed)
    if check_alone(program, device):
        program = shrink(program, partial(check_alone, device=device))
        message = check_alone(program, device) or message
    else:
        message += "\nIt passes alone: the fault depends on earlier programs or on timing."
    heading = f"Program {seed} fails {message}".splitlines()
    return "".join(f"# {line}\n" for line in heading if line) + as_script(program, device)


if __name__ == "__main__":
    sys.exit(main(__doc__, check_seed, explain, 1000, TIMEOUT))
