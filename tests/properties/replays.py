"""Random functions give the CPU's values when they are recorded, compiled and captured.

Between calls, the sizes change, the arguments alias each other in new ways, and an index goes out
of range. Function number n depends on n alone: `--seed n --count 1`.
"""

import math
import sys

import torch

import tarry
from tests.properties import prelude
from tests.properties.command import main
from tests.properties.generator import Generator
from tests.properties.reference import Reference, Statement, execute

TIMEOUT = 300
ROUNDS = 4  # a compiled graph is interpreted, captured, and then replayed
BAD_ROUND = 2
ALIASINGS = {
    "distinct": lambda x, y: (x[0], y[0]),
    "the same": lambda x, y: (x[0], x[0]),
    "in one storage": lambda x, y: (x[0], x[1]),
    "overlapping": lambda x, y: (x[0], x.flatten()[1 : 1 + x[0].numel()].view_as(x[0])),
    "strided": lambda x, y: (x[0], y[0].mT.contiguous().mT),
}


# The generator's helpers, written so that Dynamo can trace them and a graph can capture them.
def data(seed, shape, dtype, device):
    values = (torch.arange(math.prod(shape), device=device) * 7 + seed) % 9 - 4
    return values.reshape(tuple(shape)).to(dtype)


def index(seed, limit, shape, device):
    return (data(seed, shape, torch.int64, device) + 4) % limit


def shuffled(seed, limit, device):
    return (torch.arange(limit, device=device).flip(0) + seed) % limit


HELPERS = {"data": data, "index": index, "shuffled": shuffled}


def make_arguments(sizes, aliasing, number, device):
    shape = 2, sizes["A"], sizes["B"]
    x, y = (prelude.data(2 * number + i, shape, torch.float32, device) for i in range(2))
    v0, v1 = ALIASINGS[aliasing](x, y)
    rows = torch.tensor([0, 7 if number == BAD_ROUND else 1]).to(device)
    return {"v0": v0, "v1": v1, "rows": rows, "total": torch.zeros((), device=device)}


class FunctionGenerator(Generator):
    def __init__(self, seed):
        super().__init__(seed)
        self.cpu.scope |= HELPERS | make_arguments(self.sizes[0], "distinct", 0, "cpu")
        self.statements = [Statement("pass", computes=False)] * 2  # v0 and v1 are taken

    def add(self, kind):
        for _ in range(6):
            statement = kind()
            if " > 0]" not in statement.source and self.cpu.run(statement, keep_error=False):
                return self.statements.append(statement)

    def function(self):
        kinds = [self.view, self.elementwise, self.write] * 2 + [self.create, self.reshape]
        kinds += [self.rearrange, self.reduce, self.matmul, self.update, self.indexed_write]
        for kind in self.random.choices(kinds, k=self.random.randint(3, 12)):
            self.add(kind)
        names = list(self.cpu.variables())
        results = self.random.sample(names, min(len(names), self.random.randint(1, 3)))
        return self.statements[2:], [*results, names[-1]]


def source_of(statements, results):
    lines = [statement.source for statement in statements]
    lines += ["total += torch.ones(2, device=device)[rows].sum()", f"return {', '.join(results)}"]
    body = "".join(f"    {line}\n" for line in lines)
    return f"def function(v0, v1, rows, total, device, A, B, C, I, J):\n{body}"


def expected(statements, results, sizes, aliasing, number):
    """The CPU's values, or None if a statement has no single right answer for these arguments."""
    reference = Reference(sizes)
    reference.scope |= HELPERS | make_arguments(sizes, aliasing, number, "cpu")
    if not all(reference.run(statement, keep_error=False) for statement in statements):
        return None
    values = {name: reference.scope[name] for name in ("v0", "v1", *results)}
    return values | {"total": 0.0 if number == BAD_ROUND else 2.0, "raises": number == BAD_ROUND}


def outcome(arguments, names, results):
    try:
        tarry.sync(wait=True)
        raises = False
    except IndexError:
        raises = True
    values = {**arguments, **dict(zip(names, results, strict=True))}
    return {name: x.cpu() for name, x in values.items() if name != "rows"} | {"raises": raises}


class Captured:
    """Copies each call's arguments into those that it has captured, and replays."""

    def __init__(self, function, arguments, **rest):
        self.arguments = arguments
        function(**arguments, **rest)
        self.graph = torch.accelerator.Graph()
        with self.graph:
            self.results = function(**arguments, **rest)

    def __call__(self, arguments):
        for name, value in arguments.items():
            self.arguments[name].copy_(value)
        self.graph.replay()
        return self.arguments, self.results


def check_calls(function, compiled, wanted, names, sizes, aliasing, device):
    def called(callee):
        return lambda arguments: (arguments, callee(**arguments, **sizes, device=device))

    ways = {"recorded": called(function), "compiled": called(compiled)}
    try:
        static = make_arguments(sizes, aliasing, 0, device)
        ways["captured"] = Captured(function, static, **sizes, device=device)
    except RuntimeError as error:
        if "has to run at once" not in str(error):  # as an op does whose operands overlap
            raise
    for number, values in enumerate(wanted):
        for way, call in ways.items() if values else ():
            arguments, results = call(make_arguments(sizes, aliasing, number, device))
            try:
                prelude.compare(outcome(arguments, names, results), values)
            except AssertionError as error:
                raise AssertionError(f"{way}, in call {number}: {error}") from None


def check_seed(seed, device):
    generator = FunctionGenerator(seed)
    statements, names = generator.function()
    scope = {"torch": torch, "__name__": __name__, **HELPERS}
    execute(source_of(statements, names), scope)
    torch._dynamo.reset()
    compiled = torch.compile(scope["function"], backend="tarry", dynamic=generator.pick(None, True))
    first, *others = (sizes for sizes in generator.sizes if min(sizes["A"], sizes["B"]) > 0)
    aliasings = generator.random.sample(list(ALIASINGS), 3)
    calls = [(first, "distinct"), *zip([first, *others], aliasings, strict=False)]
    for sizes, aliasing in calls:
        wanted = [expected(statements, names, sizes, aliasing, n) for n in range(ROUNDS)]
        try:
            if wanted[0]:
                check_calls(scope["function"], compiled, wanted, names, sizes, aliasing, device)
        except Exception as error:
            return f"at {sizes}, with v0 and v1 {aliasing}: {type(error).__name__}: {error}"
    return None


def explain(seed, message, device):
    heading = "".join(f"# {line}\n" for line in f"Function {seed} fails {message}".splitlines())
    return heading + source_of(*FunctionGenerator(seed).function())


if __name__ == "__main__":
    sys.exit(main(__doc__, check_seed, explain, 100, TIMEOUT))
