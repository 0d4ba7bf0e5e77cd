"""Writes random programs, trying each statement on the CPU so that most of them are valid."""

import random

import torch

from tests.properties.reference import Reference, Statement

DTYPES = ["torch.float32"] * 5 + ["torch.int64", "torch.int64", "torch.int32", "torch.float64"]
SMALL, WIDE = [2, 3, 4, 5, 6, 7, 8], [16, 17, 19, 32, 37, 67]
# Each pair has one length, so that one of its slices can be written from the other.
SHIFTS = [
    ("1:", ":-1"),
    ("I:", ":max({n} - I, 0)"),
    ("I:I + max({n} - I - J, 0)", "J:J + max({n} - I - J, 0)"),
    (":{n} // 2", "{n} - {n} // 2:"),
    (":{n} // 2 * 2:2", "1::2"),
    ("I:", "I:"),
]


def size_sets(chooser):
    """The sizes to write a program at, then others: wide, equal, and with 0 or 1."""

    def distinct(wide):
        sizes = chooser.sample(SMALL, 3)
        if wide:
            sizes[chooser.randrange(3)] = chooser.choice(WIDE)
        return sizes

    degenerate = distinct(chooser.random() < 0.3)
    for position in chooser.sample(range(3), chooser.randint(1, 2)):
        degenerate[position] = chooser.choice([0, 1, 1])
    equal = [chooser.choice([*SMALL, 17])] * 3 + [chooser.randint(0, 2)] * 2
    reruns = [distinct(True) + chooser.sample(range(4), 2), equal]
    reruns.append(degenerate + chooser.choices(range(2), k=2))
    chooser.shuffle(reruns)
    first = distinct(chooser.random() < 0.3) + chooser.sample(range(3), 2)
    return [dict(zip("ABCIJ", values, strict=True)) for values in (first, *reruns)]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = size_sets(self.random)
        self.cpu = Reference(self.sizes[0])
        self.statements = []

    def pick(self, *options):
        return self.random.choice(options)

    def seed(self):
        return self.random.randrange(1000)

    def variable(self):
        """Recent tensors are likelier, which makes chains for the compiler to fuse."""
        names = list(self.cpu.variables())
        return self.random.choice(names[-3:] if self.random.random() < 0.5 else names)

    def subject(self):
        """A tensor's name, one of its dimensions and the expression for that one's size."""
        name = self.variable()
        dim = self.random.randrange(max(self.cpu.scope[name].dim(), 1))
        return name, dim, f"{name}.size({dim})"

    def like(self, window):
        return f"data({self.seed()}, {window}.shape, {window}.dtype, device)"

    def define(self, expression, computes=True):
        return Statement(f"v{len(self.statements)} = {expression}", computes)

    def create(self):
        shape = self.random.choices("ABC", k=self.pick(1, 2, 2, 2, 3))
        shape = f"[{', '.join(size if self.random.random() < 0.9 else '1' for size in shape)}]"
        dtype = self.pick(*DTYPES)
        uploaded = f"data({self.seed()}, {shape}, {dtype}, device)"
        filled = f"torch.full({shape}, I - 1, dtype={dtype}, device=device)"
        counted = f"torch.arange(J, J + A, dtype={dtype}, device=device)"
        return self.define(self.pick(*[uploaded] * 5, filled, counted))

    def view(self):
        v, d, n = self.subject()
        rank = self.cpu.scope[v].dim()
        part = self.pick("I:", "J:", ":-1", "I:I + J + 1", "::2", "I::J + 1", "1::3")
        expression = self.pick(
            *[f"{v}[{':, ' * d}{part}]"] * 4,
            f"{v}.select({d}, {self.pick('I', 'J', '-1')})",
            f"{v}.transpose({d}, -1)",
            f"{v}.permute({self.random.sample(range(rank), rank)})",
            f"{v}.unsqueeze({d})",
            f"{v}.squeeze()",
            f"{v}.diagonal(I - J)",
            f"{v}.unfold({d}, 2, J + 1)",
            f"{v}.chunk(2, {d})[-1]",
            f"{v}.expand({self.pick('A', 'B', '2')}, *{v}.shape)" if rank < 3 else f"{v}[0]",
            f"{v}[{':, ' * d}:1].expand_as({v})",
            f"{v}.as_strided(({n} // 2, 2), (1, 1), J)",
            f"{v}.detach()",
        )
        return self.define(expression, computes=False)

    def reshape(self):
        v, d, n = self.subject()
        expression = self.pick(
            f"{v}.{self.pick('view', 'reshape')}(-1)",
            f"{v}.{self.pick('view', 'reshape')}({v}.shape[::-1])",
            f"{v}.{self.pick('view', 'reshape')}({self.pick(n, 'A', 'B', '2')}, -1)",
            f"{v}.flatten({d})",
            f"{v}.unflatten({d}, (2, -1))",
            f"{v}.contiguous()",
            f"{v}.clone()",
        )
        return self.define(expression, computes=False)

    def dtype_view(self):
        v = self.variable()
        dtype = self.cpu.scope[v].dtype
        if dtype == torch.bool:
            return self.define(f"{v}.long()")
        if not dtype.is_floating_point:
            other = self.pick("int16", "int32", "int64")
            return self.define(f"{v}.view(torch.{other})", computes=False)
        # The bits of a float stay unseen, or lose their sign: max(0.0, -0.0) may be either.
        bits, shift = ("torch.int32", 25) if dtype == torch.float32 else ("torch.int64", 57)
        return self.define(
            self.pick(f"{v}.view({bits}).view({dtype})", f"{v}.abs().view({bits}) >> {shift}")
        )

    def elementwise(self):
        v, w = self.variable(), self.variable()
        expression = self.pick(
            f"{v} + {w}",
            f"{v} - {w}",
            f"{v} * {w}",
            f"torch.add({v}, {w}, alpha=J)",
            f"torch.maximum({v}, {w})",
            f"torch.where({v} > {w}, {v}, {w} + 1)",
            f"{v} + {self.like(v)}",
            f"{v} * {self.pick('2', '-1', 'I', '1', '0')}",
            f"{v} + {self.pick('1', 'J', '0')}",
            f"-{v}",
            f"{v}.abs()",
            f"{v}.relu()",
            f"{v}.clamp(-3, I)",
            f"{v} % 5",
            f"({v} >= J).to({self.pick(*DTYPES)})",
            f"{v}.to({self.pick(*DTYPES)})",
        )
        return self.define(expression)

    def rearrange(self):
        v, d, n = self.subject()
        w, seed = self.variable(), self.seed()
        everywhere = f"index({seed}, {n}, {v}.shape, device)"
        some = f"index({seed}, {n}, [{self.pick(*'ABC')}], device)"
        expression = self.pick(
            f"torch.cat([{v}, {w}], {d})",
            f"torch.cat([{v}[{':, ' * d}I:], {v} + 1, {v}[{':, ' * d}:J]], {d})",
            f"torch.stack([{v}, {w}], {d})",
            f"{v}.flip({d})",
            f"{v}.roll(I, {d})",
            f"{v}.tril(I - J)",
            f"torch.nn.functional.pad({v}, (I, J), value=3)",
            f"{v}.gather({d}, {everywhere})",
            f"{v}.index_select({d}, {some})",
            f"{v}[{':, ' * d}{some}]",
            f"{v}[{v} > 0]",
            f"{v}.scatter_add({d}, {everywhere}, {self.like(v)})",
            f"{v}.slice_scatter({v}[{':, ' * d}I:] * 2, {d}, I)",
            f"{v}.sort({d}).values",
            f"{v}.topk({v}.size({d}), {d}).values",
        )
        return self.define(expression)

    def reduce(self):
        v, d, _ = self.subject()
        keep = self.pick("", ", keepdim=True")
        expression = self.pick(
            f"{v}.sum({d}{keep})",
            f"{v}.sum({d}{keep}) % 7",
            f"{v}.sum() % 7",
            f"{v}.{self.pick('amax', 'amin', 'argmax', 'argmin')}({d}{keep})",
            f"{v}.max({d}{keep}).{self.pick('values', 'indices')}",
            f"({v} > 0).{self.pick('any', 'all')}({d}{keep}).long()",
            f"{v}.cumsum({d})",
            f"{v} - {v}.amax({d}, keepdim=True)",
        )
        return self.define(expression)

    def matmul(self):
        v, w = self.variable(), self.variable()
        weight = f"data({self.seed()}, [{v}.size(-1), {self.pick(*'ABC')}], {v}.dtype, device)"
        product = f"{v} @ {self.pick(w, w, f'{w}.transpose(0, -1)', weight)}"
        return self.define(self.pick(product, f"({product}) % 7", f"({product}).clamp(0, 9)"))

    def write(self):
        v, d, n = self.subject()
        shift = [f"{v}[{':, ' * d}{part.format(n=n)}]" for part in self.pick(*SHIFTS)]
        self.random.shuffle(shift)
        target, source = self.pick(
            *[shift] * 4,
            (v, self.variable()),
            (v, self.variable()),
            (shift[0], self.variable()),
            (shift[0], self.like(shift[0])),
            (v, f"{v}.transpose({d}, -1)"),
            (v, f"{v}.flip({d})"),
            (v, f"{v}[{':, ' * d}:1]"),
            (v, f"{v}.amax({d}, keepdim=True)"),
        )
        source = self.pick(source, source, f"{source} * 2", f"{source} + 1", f"{source}.clone()")
        line = self.pick(
            *[f"{target}.copy_({source})"] * 3,
            f"{target}.{self.pick('add_', 'sub_', 'mul_')}({source})",
            f"{target}.{self.pick('add_', 'sub_', 'mul_')}({source})",
            # Expanded, as a source of another shape would resize the target.
            f"torch.add(({source}).expand_as({target}), I, out={target})",
        )
        return Statement(line, target=target, operands=(source,))

    def update(self):
        v, d, _ = self.subject()
        target = self.pick(v, f"{v}[{':, ' * d}{self.pick('I:', ':J', '::2', 'I', '-1')}]")
        method = self.pick(
            "add_(J + 1)", "mul_(-1)", "fill_(I)", "zero_()", "clamp_(-2, 2)", "remainder_(5)"
        )
        masked = f"masked_fill_({target} > J, I)"
        return Statement(f"{target}.{self.pick(method, method, masked)}", target=target)

    def indexed_write(self):
        v, d, n = self.subject()
        seed, source = self.seed(), self.pick(self.variable(), f"{v} + 1", self.like(v))
        repeating = f"index({seed}, {n}, [{n}], device)"
        # Only accumulating writes may name an element twice.
        unique = f"shuffled({seed}, {n}, device)"
        rows = f"index({seed}, {v}.size(0), [{v}.size(0)], device)"
        everywhere = f"index({seed}, {n}, {v}.shape, device)"
        line = self.pick(
            f"{v}.index_add_({d}, {repeating}, {source})",
            f"{v}.index_copy_({d}, {unique}, {source})",
            f"{v}[{':, ' * d}{unique}] = {source}",
            f"{v}.index_put_([{rows}], {source}, accumulate=True)",
            f"{v}.scatter_add_({d}, {everywhere}, {source})",
        )
        if self.random.random() < 0.7:
            return Statement(line, target=v, operands=(source,), elementwise=False)
        line = self.pick(f"index_fill_({d}, {repeating}[:2], I)", f"scatter_({d}, {everywhere}, J)")
        return Statement(f"{v}.{line}", target=v)

    def drop(self):
        if len(self.cpu.variables()) < 3:
            return self.create()
        return Statement(f"del {self.variable()}", computes=False)

    def read(self):
        v = self.variable()
        value = self.pick(f"read({v})", f"read({v})", f"{v}[(-1,) * {v}.dim()].item()")
        return Statement(f"seen['read {len(self.statements)}'] = {value}", computes=False)

    def cut(self):
        return Statement(f"cut(device, wait={self.pick(False, False, True)})", computes=False)

    def add(self, kind):
        for _ in range(6):
            statement = kind()
            if self.cpu.run(statement, keep_error=self.random.random() < 0.08):
                self.statements.append(statement)
                return

    def program(self):
        weights = {
            self.create: 2,
            self.view: 6,
            self.reshape: 3,
            self.dtype_view: 1,
            self.elementwise: 6,
            self.rearrange: 3,
            self.reduce: 3,
            self.matmul: 1.5,
            self.write: 7,
            self.update: 2,
            self.indexed_write: 2,
            self.drop: 6,
            self.read: 1,
            self.cut: 1.5,
        }
        self.add(self.create)
        length = self.random.randint(4, 28)
        for kind in self.random.choices(list(weights), list(weights.values()), k=length):
            self.add(kind)
        # A tensor that is still held must be stored, which would leave little to fuse away.
        if self.random.random() < 0.6:
            names = list(self.cpu.variables())[:-1]
            for name in self.random.sample(names, len(names) * 2 // 3):
                self.statements.append(Statement(f"del {name}", computes=False))
        return self.statements


def generate(seed):
    """A program's statements, and the sets of sizes to run it at in turn."""
    generator = Generator(seed)
    return generator.program(), generator.sizes
