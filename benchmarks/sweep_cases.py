"""Single ops at awkward shapes, layouts and dtypes: the cases of `benchmarks.sweep`."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Array:
    """A random tensor. Its view is taken on the device, as an upload would close the gaps."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    view: str = ""
    below: int = 100  # for integers

    def make(self) -> Tensor:
        if self.dtype.is_floating_point or self.dtype.is_complex:
            return 0.05 + 0.9 * torch.rand(self.shape, dtype=self.dtype)
        if self.dtype == torch.bool:
            return torch.rand(self.shape) < 0.5
        return torch.randint(1, self.below, self.shape, dtype=self.dtype)

    def __str__(self) -> str:
        dtype = "" if self.dtype == torch.float32 else str(self.dtype).removeprefix("torch.")
        return f"{dtype}[{','.join(map(str, self.shape))}]{self.view}"


VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "": lambda x: x,
    ".T": lambda x: x.mT,
    ".halved": lambda x: x[..., ::2],
    ".cropped": lambda x: x[..., :-1],
    ".nhwc": lambda x: x.movedim(-1, 1),
}


@dataclass(frozen=True)
class Case:
    op: str
    function: Callable
    inputs: tuple[Array, ...]

    def __str__(self) -> str:
        return f"{self.op} {' '.join(map(str, self.inputs))}"


def a(*shape: int, **options: object) -> Array:
    return Array(shape, **options)


def ids(below: int, *shape: int) -> Array:
    return Array(shape, torch.int64, below=below)


def with_gradient(case: Case) -> Iterator[Case]:
    def both(*inputs: Tensor) -> tuple[Tensor, ...]:
        inputs = tuple(x.detach().requires_grad_(x.is_floating_point()) for x in inputs)
        y = case.function(*inputs)
        return torch.autograd.grad(y, [x for x in inputs if x.requires_grad], y.detach())

    yield case
    yield Case(f"{case.op} and gradient", both, case.inputs)


def named(names: str) -> dict[str, Callable]:
    return {name: getattr(F, name, None) or getattr(torch, name) for name in names.split()}


def each(ops: dict[str, Callable], *inputs: Array | tuple[Array, ...]) -> Iterator[Case]:
    for (op, function), arrays in itertools.product(ops.items(), inputs):
        yield Case(op, function, arrays if isinstance(arrays, tuple) else (arrays,))


def trained(ops: dict[str, Callable], *inputs: Array | tuple[Array, ...]) -> Iterator[Case]:
    return itertools.chain.from_iterable(map(with_gradient, each(ops, *inputs)))


N = 1 << 20
HALF, DOUBLE, COMPLEX = torch.bfloat16, torch.float64, torch.complex64
MATRICES = (a(N // 3, 3), a(N // 8, 8), a(N // 21, 21), a(3, N // 3), a(1000, 1000, view=".T"))
IMAGES = (a(8, 3, 200, 200), a(8, 64, 45, 45), a(8, 45, 45, 64, view=".nhwc"), a(64, 256, 8, 8))


def elementwise() -> Iterator[Case]:
    functions = named(
        "abs neg sign floor ceil trunc round frac reciprocal sqrt rsqrt exp exp2 expm1 log log1p "
        "log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc nan_to_num "
        "isnan isinf signbit logical_not sigmoid"
    )
    functions |= {"acosh": lambda x: (x + 1).acosh(), "pow 1.5": lambda x: x**1.5}
    yield from each(functions, a(N), a(N, dtype=DOUBLE))
    activations = "relu leaky_relu gelu elu silu mish softplus hardtanh hardswish logsigmoid glu"
    yield from trained(named(activations), a(N // 6, 6))
    reals = named("add sub mul div pow atan2 copysign xlogy maximum remainder floor_divide lt eq")
    yield from each(reals, (a(N), a(N)), (a(N, dtype=HALF),) * 2, (a(N // 5, 5), a(5)))
    integers = named("add mul remainder floor_divide pow bitwise_xor bitwise_left_shift minimum")
    yield from each(integers, (ids(9, N),) * 2, (a(N, dtype=torch.uint8, below=7),) * 2)
    yield from each(named("addcmul addcdiv lerp clamp"), (a(N // 2, 2), a(N // 2, 1), a(2)))
    yield from each(named("where"), (a(N // 7, 7, dtype=torch.bool), a(N // 7, 1), a(7)))
    yield from each(
        named("add"),
        (a(1000, 1000), a(1000, 1000, view=".T")),
        (a(1000, 1000, dtype=HALF), a(1000, 1000, dtype=HALF, view=".T")),
        (a(N // 4, 8, view=".halved"), a(4)),
        (a(N // 9, 10, view=".cropped"), a(N // 9, 1)),
        (a(300, 1, 3), a(1, 1000, 3)),
    )
    yield from each(named("add mul"), (a(N, dtype=COMPLEX),) * 2, (a(N, dtype=COMPLEX), a(N)))


def reductions() -> Iterator[Case]:
    names = "sum mean amax argmax max var std_mean prod any logsumexp cumsum cumprod"
    ops = named(names + " softmax log_softmax") | {"norm": lambda x, dim: x.norm(dim=dim)}
    for dim in (0, 1):
        along = {f"{op} over {dim}": partial(f, dim=dim) for op, f in ops.items()}
        yield from each(along, *MATRICES)
    yield from each(named("sum max argmin var"), a(N), a(N, dtype=HALF), a(N, dtype=DOUBLE))
    yield from each({"cumsum": partial(torch.cumsum, dim=0)}, a(4 * N), ids(9, N))
    yield from each({"cdist": partial(torch.cdist, p=1)}, (a(1000, 3),) * 2, (a(300, 40),) * 2)
    yield from each(named("pdist"), a(1000, 32), a(1500, 3))
    yield from trained({"softmax": partial(F.softmax, dim=1)}, *IMAGES[:2], a(N // 5, 5))


def normalisations() -> Iterator[Case]:
    ops = {
        "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
        "group_norm": lambda x: F.group_norm(x, 1),
        "instance_norm": F.instance_norm,
        "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    }
    yield from trained(ops, *IMAGES)
    weight_norm = {"weight_norm": torch._weight_norm}
    yield from trained(weight_norm, (a(512, 256, 7), a(512, 1, 1)))
    losses = named("mse_loss l1_loss smooth_l1_loss binary_cross_entropy")
    yield from trained(losses, (a(N // 3, 3),) * 2)
    labelled = ((a(N // 3, 3), ids(3, N // 3)), (a(4, 21, 100, 100), ids(21, 4, 100, 100)))
    yield from trained(named("cross_entropy"), *labelled, (a(16, 50000), ids(50000, 16)))


def products() -> Iterator[Case]:
    sizes = [(100000, 3, 3, 3), (100000, 1, 32, 1), (20000, 8, 8, 8), (4000, 16, 1, 64)]
    sizes += [(512, 256, 16, 1), (1, 2, N, 2), (1, 24, 200000, 24), (1, N // 4, 3, 3)]
    sizes += [(1, 1, 3000, 3000), (1, 3000, 3000, 1), (1, 5, 2000, 2000), (1, 1000, 1, 1000)]
    sizes += [(1, 2000, 64, 64), (1, 257, 257, 257), (1, 20000, 200, 7), (64, 65, 33, 65)]
    for dtype, (batch, m, k, n) in itertools.product((torch.float32, DOUBLE), sizes):
        array = partial(a, batch, dtype=dtype)
        yield from each(
            named("bmm"),
            (array(m, k), array(k, n)),
            (array(m, k), array(n, k, view=".T")),
            (array(k, m, view=".T"), array(k, n)),
        )
    yield from each(named("bmm"), (a(100, 30, 30, dtype=COMPLEX),) * 2, (ids(9, 8, 99, 99),) * 2)
    yield from each(named("dot"), (a(N), a(N)))
    attention = {"attention": F.scaled_dot_product_attention}
    heads = (a(1, 1, 2048, 64), a(512, 4, 9, 16), a(2, 3, 400, 5), a(1, 2, 512, 32, dtype=DOUBLE))
    yield from trained(attention, *((x,) * 3 for x in heads))


def convolutions() -> Iterator[Case]:
    def conv(x: Tensor, weight: Tensor, **options: int) -> Tensor:
        function = (F.conv1d, F.conv2d, F.conv3d)[x.dim() - 3]
        groups = x.shape[1] // weight.shape[1]
        return function(x, weight, padding=weight.shape[-1] // 2, groups=groups, **options)

    yield from trained(
        {"conv": conv, "conv with stride": partial(conv, stride=2)},
        (a(4, 1, 256, 256), a(1, 1, 3, 3)),
        (a(4, 3, 128, 128), a(8, 3, 5, 5)),
        (a(4, 64, 40, 40), a(2, 64, 3, 3)),
        (a(8, 240, 7, 7), a(240, 1, 5, 5)),
        (a(4, 3, 200, 200), a(3, 1, 7, 7)),
        (a(4, 32, 40, 40), a(64, 1, 3, 3)),
        (a(2, 128, 28, 28), a(128, 4, 3, 3)),
        (a(2, 96, 28, 28), a(96, 24, 3, 3)),
        (a(4, 1, 40000), a(16, 1, 31)),
        (a(4, 256, 1000), a(256, 1, 4)),
        (a(2, 1, 32, 32, 32), a(16, 1, 3, 3, 3)),
        (a(2, 16, 16, 16, 16), a(32, 16, 3, 3, 3)),
        (a(4, 16, 32, 32, dtype=DOUBLE), a(16, 16, 3, 3, dtype=DOUBLE)),
    )
    transposed = {"conv_transpose": partial(F.conv_transpose2d, stride=2)}
    yield from trained(transposed, (a(4, 32, 40, 40), a(32, 3, 4, 4)))


def resampling() -> Iterator[Case]:
    ops = {
        "max_pool": partial(F.max_pool2d, kernel_size=2),
        "padded max_pool": partial(F.max_pool2d, kernel_size=3, stride=2, padding=1),
        "avg_pool": partial(F.avg_pool2d, kernel_size=2),
        "padded avg_pool": partial(F.avg_pool2d, kernel_size=3, stride=1, padding=1),
        "adaptive_avg_pool": partial(F.adaptive_avg_pool2d, output_size=6),
    }
    for mode in ("nearest", "bilinear", "bicubic"):
        ops[mode] = partial(F.interpolate, scale_factor=2.0, mode=mode)
    for mode in ("constant", "reflect", "replicate"):
        ops[f"{mode} pad"] = partial(F.pad, pad=(2, 2, 2, 2), mode=mode)
    yield from trained(ops, *IMAGES)
    pools = {name: partial(f, kernel_size=2) for name, f in named("max_pool3d avg_pool3d").items()}
    yield from trained(pools, a(2, 16, 32, 32, 32))
    sample = {"grid_sample": partial(F.grid_sample, align_corners=False)}
    yield from each(sample, (a(4, 3, 200, 200), a(4, 200, 200, 2)))
    fold = {"fold": partial(F.fold, output_size=66, kernel_size=3)}
    yield from each(fold, (a(4, 72, 4096),))


def indexing() -> Iterator[Case]:
    for width in (1, 3, 64):
        table, count = a(20000, width), N // max(width, 4)
        reads = {"embedding": lambda x, i: F.embedding(i, x), "index": lambda x, i: x[i]}
        yield from trained(reads, (table, ids(20000, count)))
        writes = {
            "index_add": lambda x, i, y: x.index_add(0, i, y),
            "index_put": lambda x, i, y: x.index_put((i,), y, accumulate=True),
        }
        yield from each(writes, (table, ids(20000, count), a(count, width)))
    for mode in ("sum", "mean", "max"):
        bags = {f"embedding_bag {mode}": partial(F.embedding_bag, mode=mode)}
        yield from each(
            bags, (ids(50000, 2048, 40), a(50000, 64)), (ids(999, N // 8, 2), a(999, 4))
        )
    for dim, shape in itertools.product((0, 1), ((N // 4, 4), (1000, 1000))):
        ops = {
            f"gather over {dim}": lambda x, i, dim=dim: x.gather(dim, i),
            f"scatter_add over {dim}": lambda x, i, dim=dim: x.scatter_add(dim, i, x),
            f"scatter_reduce over {dim}": lambda x, i, dim=dim: x.scatter_reduce(dim, i, x, "amax"),
        }
        yield from each(ops, (a(*shape), ids(shape[dim], *shape)))
    masks = {
        "masked_fill": lambda x, mask: x.masked_fill(mask, 0),
        "masked_scatter": lambda x, mask: x.masked_scatter(mask, x),
        "mask as index": lambda x, mask: x[mask],
    }
    yield from each(masks, (a(N), a(N, dtype=torch.bool)))
    search = {"searchsorted": lambda x, y: torch.searchsorted(x.cumsum(0), y * math.sqrt(len(x)))}
    yield from each(search, (a(10), a(N // 4)), (a(10000), a(N // 4)))
    yield from each(
        named("isin"), (ids(999, N // 4), ids(999, 9)), (ids(999, N // 4), ids(999, 300))
    )
    yield from each(named("bincount unique nonzero"), ids(999, N))
    yield from each({"histc": partial(torch.histc, min=0, max=1)}, a(N))


def rearrangements() -> Iterator[Case]:
    ops = {
        "contiguous": lambda x: x.T.clone(memory_format=torch.contiguous_format),
        "cat": lambda x: torch.cat([x, x], 1),
        "stack": lambda x: torch.stack([x, x], -1),
        "flip": lambda x: x.flip(1),
        "roll": lambda x: x.roll(1, 1),
        "repeat": lambda x: x.repeat(1, 2),
        "tril": torch.tril,
        "to double": Tensor.double,
        "sort": torch.sort,
        "stable sort": partial(torch.sort, stable=True),
        "topk": partial(torch.topk, k=2),
    }
    yield from each(ops, *MATRICES)
    yield from each({"pixel_shuffle": partial(F.pixel_shuffle, upscale_factor=2)}, *IMAGES[1:])
    draws = named("rand_like randn_like bernoulli dropout zeros_like")
    draws["multinomial"] = partial(torch.multinomial, num_samples=1)
    yield from each(draws, a(N // 4, 4), a(16, 50000))


CASES = [
    *elementwise(),
    *reductions(),
    *normalisations(),
    *products(),
    *convolutions(),
    *resampling(),
    *indexing(),
    *rearrangements(),
]
