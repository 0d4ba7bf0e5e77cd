"""Random float programs: chains of products, convolutions, attention and norms, as source lines.

A program has four rounds, with one structure and different sizes. The first three share their
weights, which a second use packs and a write before the third must unpack. Functions with a kink
appear only where no gradient is taken, as rounding may put a value on either side of it.
"""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

DTYPES = [torch.float32] * 11 + [torch.bfloat16] * 5 + [torch.float16] * 3 + [torch.float64]
LAYOUTS = ["dense"] * 3 + ["reversed", "channels_last", "sliced", "gaps"]

# The greatest batch, length, side of an image and width. Large ones span several blocks of the
# library's kernels, are divided among threads, and make Winograd's method pay.
SCALES = {
    "small": (3, 9, 7, 12),
    "medium": (4, 70, 14, 72),
    "long": (2, 300, 36, 40),
    "wide": (2, 24, 9, 900),
}


@dataclass
class Program:
    dtype: torch.dtype
    training: bool
    threads: int
    rounds: list  # of lists of lines, which leave their result in `x`


class _Writer:
    """Writes one round. Only `pick` decides its structure, so that the rounds share programs."""

    def __init__(self, seed, number, scale, training):
        self.pick = random.Random(f"structure {seed}")
        self.widths = random.Random(f"widths {seed} {number // 3}")
        self.sizes = random.Random(f"sizes {seed} {number}")
        self.most_batch, self.most_length, self.most_side, self.most_width = SCALES[scale]
        self.training, self.lines = training, []
        # Lines are run on zeros as they are written, to learn their sizes.
        self.scope = {"torch": torch, "F": F, "dtype": torch.float32, "wide": torch.float32}
        self.scope["data"] = self.scope["weight"] = lambda shape, *_: torch.zeros(shape)
        self.scope["mask"] = lambda shape: torch.ones(shape, dtype=torch.bool)

    @property
    def shape(self):
        return tuple(self.scope["x"].shape)

    def let(self, expression, name="x"):
        self.lines.append(f"{name} = {expression}")
        self.scope[name] = eval(expression, self.scope)

    def one_of(self, *choices):
        return self.pick.choice(choices)

    def chance(self, probability):
        return self.pick.random() < probability

    def width(self, share=1):
        most = self.most_width // share
        return self.widths.randint(max(3, most // 4), max(3, most))

    def channels(self):
        return self.width(share=6 if self.most_width > 200 else 1)

    def data(self, *shape, spread=1.0):
        return f"data({shape}, {spread:.3g}, {self.pick.choice(LAYOUTS)!r})"

    def weight(self, *shape, terms=1):
        return f"weight({shape}, {terms**-0.5:.3g}, {self.pick.choice(LAYOUTS)!r})"

    def optional(self, *shape):
        return self.weight(*shape) if self.chance(0.7) else None

    def write(self):
        batch = self.sizes.randint(1, self.most_batch)
        if self.chance(0.45):
            sides = [self.sizes.randint(2, self.most_side) for _ in "hw"]
            self.let(self.data(batch, self.channels(), *sides))
            self.layers([self.conv3x3] * 3 + [self.conv] * 3 + [self.image_norm] * 2)
            if self.chance(0.7):
                return
            self.let("x[..., :16, :16].flatten(2).transpose(1, 2)")
        else:
            self.let(self.data(batch, self.sizes.randint(1, self.most_length), self.width()))
        products = [self.linear, self.linear, self.batched, self.chunks, self.conv1d]
        self.layers([*products, self.attention, self.attention, self.norm, self.norm])

    def layers(self, kinds):
        for _ in range(self.pick.randint(1, 3)):
            for probability, step in [(0.3, self.view), (1, self.one_of(*kinds)), (0.5, self.map)]:
                if self.chance(probability):
                    step()
                    self.lines += self.one_of(*[[]] * 9, ["cut()"], ["cut(True)"], ["keep(x)"])

    def view(self):
        self.let(
            self.one_of(
                "x.mT.contiguous().mT",
                "x.transpose(0, 1).contiguous().transpose(0, 1)",
                "torch.stack([x, -x], -1)[..., 1]",
                "torch.cat([x, x.flip(0)], -2)[..., 1:, :]",
                "x[..., ::2, :]",
                "x[-1:].expand(2, *x.shape[1:])",
            )
        )

    def map(self):
        last = self.shape[-1]
        if self.chance(0.25):
            self.let("x.clone()")
            self.lines.append(f"x[..., ::2] += {self.data(*self.shape[:-1], (last + 1) // 2)}")
            return
        smooth = ["F.gelu(x)", "F.silu(x)", "x.tanh()", "x * x.flip(-1).sigmoid()"]
        smooth += [f"x + {self.data(*self.shape)}", f"x * {self.data(last)} + 3"]
        self.let(self.one_of(*smooth, *([] if self.training else ["x.relu()", "x.clamp(-1, 2)"])))

    def linear(self):
        k, n = self.shape[-1], self.width()
        rows = "x.flatten(0, 1)"
        w, transposed = self.weight(k, n, terms=k), self.weight(n, k, terms=k)
        self.let(
            self.one_of(
                f"F.linear(x, {transposed}, {self.optional(n)})",
                f"x @ {w}",
                f"({transposed} @ x.mT).mT",
                f"torch.addmm({self.weight(n)}, {rows}, {w}, beta=0.5, alpha=-2)[None]",
                f"x + (x @ {self.weight(k, terms=k)})[..., None]",
                f"x + F.gelu(x @ {w}) @ {self.weight(n, k, terms=n)}",
            )
        )

    def batched(self):
        (b, t, k), n = self.shape, self.width(share=4)
        left, right = self.data(b, t, t, spread=t**-0.5), self.data(b, k, n, spread=k**-0.5)
        self.let(
            self.one_of(
                f"torch.bmm({left}, x)",
                f"torch.baddbmm({self.data(t, n)}, x, {right}, alpha=0.75)",
                f"torch.einsum('btk,bkn->tbn', x, {right}).transpose(0, 1)",
                f"(x @ x.mT / {k}).tanh() @ x / {t**0.5:.3g}",
            )
        )

    def chunks(self):
        """Python loops over one weight, whose products the compiler merges."""
        k, n = self.shape[-1], self.width(share=2)
        self.let(self.weight(k, n, terms=k), "w")
        if self.chance(0.5):
            self.let(f"torch.cat([part @ w for part in x.chunk({self.pick.randint(2, 5)}, 1)], 1)")
            return
        self.let(self.weight(n, n, terms=n), "u")
        self.let(self.data(self.shape[0], n), "h")
        for step in range(self.pick.randint(2, 5)):
            self.let(f"(x[:, {step % self.shape[1]}] @ w + h @ u).tanh()", "h")
        self.let("torch.stack([h, h * h], 1)")

    def attention(self):
        (b, t, k), heads = self.shape, self.pick.randint(1, 3)
        group = self.one_of(1, 1, 1, 2)
        depth = min(self.width(share=2), 80)
        keys = self.sizes.randint(3, self.most_length)
        self.let("x" if self.chance(0.5) and t > 2 else self.data(b, keys, k), "source")
        keys = self.scope["source"].shape[1]
        for name, source, count in [
            ("q", "x", heads * group),
            *((n, "source", heads) for n in "kv"),
        ]:
            projected = f"F.linear({source}, {self.weight(count * depth, k, terms=k)})"
            self.let(f"{projected}.unflatten(-1, ({count}, {depth})).transpose(1, 2)", name)
        option = self.one_of(
            "is_causal=False",
            "is_causal=True",
            "scale=0.4",
            f"attn_mask=mask({(t, keys)})",
            f"attn_mask=mask({(b, 1, 1, keys)})",
            f"attn_mask={self.data(1, heads * group, t, keys)}{self.one_of('', '.detach()')}",
        )
        if self.chance(0.2) and group == 1:
            self.let(f"q @ k.mT / {depth**0.5:.3g}")
            self.let("x.softmax(-1)")
            self.let("x @ v")
        else:
            self.let(f"F.scaled_dot_product_attention(q, k, v, {option}, enable_gqa={group > 1})")
        self.let("x.transpose(1, 2).flatten(2)")

    def norm(self):
        k = self.shape[-1]
        self.let(
            self.one_of(
                f"F.layer_norm(x, ({k},), {self.optional(k)}, {self.optional(k)})",
                f"F.layer_norm(x.to(wide), {self.shape[1:]}).to(dtype)",
                f"F.rms_norm(x, ({k},), {self.optional(k)}, 1e-5)",
                f"F.group_norm(x.mT, 1, {self.weight(k)}, {self.weight(k)}).mT",
                f"F.normalize(x + {self.data(k)}, dim=-1) * {k**0.5:.3g}",
                f"x.softmax(-1) * {k**0.5:.3g}",
                "x.log_softmax(-1)",
            )
        )

    def image_norm(self):
        _, c, h, w = self.shape
        affine = f"{self.weight(c)}, {self.weight(c)}"
        running = f"{self.weight(c)}.detach(), {self.weight(c)}.detach().abs() + 0.5"
        groups = next(g for g in (4, 3, 2, 1) if c % g == 0)
        frozen = f"F.batch_norm(x, {running}, {affine})"
        choice = self.one_of(
            frozen,
            f"F.batch_norm(x, None, None, {affine}, training=True)",
            f"F.group_norm(x, {groups}, {affine})",
            f"F.instance_norm(x, None, None, {affine})",
        )
        # Two values normalise to -1 and 1, so their gradient would be rounding error alone.
        self.let(choice if h * w > 2 else frozen)

    def conv3x3(self):
        c, n = self.shape[1], self.channels()
        w = self.weight(n, c, 3, 3, terms=9 * c)
        if self.chance(0.15):
            w += " * mask((3, 3))"
        padding = self.one_of(1, 1, 1, 2, int(min(self.shape[2:]) < 3))
        self.let(f"F.conv2d(x, {w}, {self.optional(n)}, padding={padding})")

    def _convolution(self, x, c, sides):
        n, kind = self.channels(), self.one_of(*["plain"] * 3, "transposed", "depthwise", "grouped")
        kernel = [self.one_of(1, 1, 2, 3, 3, 4, 5) for _ in sides]
        stride = [self.one_of(1, 1, 2, 3) for _ in sides]
        dilation = [self.one_of(1, 1, 1, 2) for _ in sides]
        reach = [d * (k - 1) + 1 for d, k in zip(dilation, kernel, strict=True)]
        padding = [
            max(self.one_of(0, r // 2), (r - side + 1) // 2)
            for r, side in zip(reach, sides, strict=True)
        ]
        groups = {"depthwise": c, "grouped": 2 - c % 2}.get(kind, 1)
        n = c if kind == "depthwise" else n + n % groups
        terms = c // groups * torch.Size(kernel).numel()
        name, channels = "conv", (n, c // groups)
        if kind == "transposed":
            name, channels, stride = "conv_transpose", (c, n), [min(s, 2) for s in stride]
            padding = [min(p, (r - 1) // 2) for p, r in zip(padding, reach, strict=True)]
        operands = f"{x}, {self.weight(*channels, *kernel, terms=terms)}, {self.optional(n)}"
        options = f"{stride}, {padding}, dilation={dilation}, groups={groups}"
        return f"F.{name}{len(sides)}d({operands}, {options})"

    def conv(self):
        self.let(self._convolution("x", self.shape[1], self.shape[2:]))

    def conv1d(self):
        self.let(self._convolution("x.mT", self.shape[2], self.shape[1:2]) + ".mT")


def generate(seed):
    pick = random.Random(seed)
    dtype, training = pick.choice(DTYPES), pick.random() < 0.65
    [scale] = pick.choices(list(SCALES), [4, 4, 1, 1])
    rounds = []
    for number in range(4):
        writer = _Writer(seed, number, scale, training)
        writer.write()
        rounds.append(writer.lines)
    if pick.random() < 0.6:
        rounds[2].insert(0, "write_weights()")
    return Program(dtype, training, pick.choice([1, 2, 2, 3, 4]), rounds)
