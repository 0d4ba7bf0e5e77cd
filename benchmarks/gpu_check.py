"""Checks the plugin that `TARRY_DEVICE` names, and times it beside eager PyTorch and Inductor.

Single ops are compared with the CPU. Three models then train under bfloat16 autocast, in a process
for each engine, and must have eager's losses. Without CUDA the rivals run on the CPU, and the
models are small.
"""

import functools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.turns import take_turns

ON_GPU = os.environ.get("TARRY_DEVICE") == "cuda"
ENGINES = ("eager", "inductor", "tarry")
COMPARED_STEPS, TURNS, STEPS_OF_TURN = 4, 3, 10 if ON_GPU else 1
LOSS_TOLERANCE = 0.02


def with_gradients(function: Callable[..., Tensor]) -> Callable[..., list[Tensor]]:
    def run(*inputs: Tensor) -> list[Tensor]:
        leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        result = function(*inputs)
        return [result, *torch.autograd.grad(result.float().sin().sum(), leaves)]

    return run


def primitives() -> dict[str, tuple[Callable, tuple[Tensor, ...], float]]:
    """Each has a function, its inputs, and the error allowed, as a share of the result's norm."""
    torch.manual_seed(0)
    x, images = torch.randn(96, 200), torch.randn(4, 16, 12, 12)
    weight, ids = torch.randn(16, 8, 3, 3), torch.randint(96, (5, 7))
    divisors = torch.linspace(0.1, 50, 4001)
    near_whole = divisors * torch.arange(4001)
    heads = torch.randn(2, 8, 256, 64).bfloat16(), *torch.randn(2, 2, 2, 256, 64).bfloat16()
    mask = torch.rand(2, 1, 256, 256) > 0.3
    mask[:, :, 5] = False
    attend = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)
    convolve = with_gradients(lambda x, w: F.conv2d(x, w, stride=2, padding=1, groups=2))
    return {
        "functions": (lambda x: [x.exp(), x.tanh(), x.erf(), x.sin(), x.abs().log()], (x,), 1e-6),
        "whole quotients": (
            lambda a, b: [a // b, a % b, torch.div(a, b, rounding_mode="trunc")],
            (near_whole, divisors),
            0,
        ),
        "integers": (lambda i: [i // 7, i % -5, i << 40, (i * i).cumsum(1)], (ids,), 0),
        "views and writes": (lambda x: [x[1:].add_(x[:-1].clone()).t().flip(0), x], (x,), 0),
        "sorts": (lambda x: [*x.sort(1), *x.topk(5, 0), x.argmax(1)], (x,), 0),
        "sums": (lambda x: [x.sum(0), x.var(1), x.cumsum(1)], (x,), 1e-5),
        "norms": (with_gradients(lambda x: F.layer_norm(x, [200]).softmax(0)), (x,), 1e-4),
        "embedding": (with_gradients(F.embedding), (ids, x), 1e-5),
        "pooling": (
            with_gradients(lambda x: F.avg_pool2d(F.max_pool2d(x, 3, 2), 2)),
            (images,),
            1e-5,
        ),
        "float32 product": (lambda x: [x @ x.t()], (x,), 1e-6),
        "float64 product": (lambda x: [x @ x.t()], (x.double(),), 1e-14),
        "bfloat16 product": (lambda x: [x @ x.t()], (x.bfloat16(),), 4e-3),
        "float32 convolution": (convolve, (images, weight), 1e-4),
        "bfloat16 convolution": (convolve, (images.bfloat16(), weight.bfloat16() / 8), 2e-2),
        "causal attention": (
            with_gradients(functools.partial(attend, is_causal=True)),
            heads,
            2e-2,
        ),
        "masked attention": (
            with_gradients(functools.partial(attend, scale=0.2)),
            (*heads, mask),
            2e-2,
        ),
    }


def check_primitives() -> Iterator[list[str]]:
    import tarry

    torch.backends.cudnn.allow_tf32 = False
    problems = []
    for name, (function, inputs, allowed) in primitives().items():
        try:
            got, want = (function(*(x.to(d, copy=True) for x in inputs)) for d in ("xla", "cpu"))
            for ours, theirs in zip(got, want, strict=True):
                error = (ours.cpu().double() - theirs.double()).norm() / theirs.double().norm()
                if not error <= allowed:
                    problems.append(
                        f"{name}: the error is {error:.2g}, and {allowed:.2g} is allowed"
                    )
        except RuntimeError as error:
            problems.append(f"{name}: {error}")
    problems += [f"{op} ran on the host" for op in tarry.stats()["aten_calls"]]
    yield problems


def make_model(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    import transformers

    batch, length, width, layers = (16, 1024, 1024, 4) if ON_GPU else (2, 64, 128, 1)
    if name == "resnet":
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[1] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=100
        )
        images = torch.randn(8 * batch, 3, 224 if ON_GPU else 64, 224 if ON_GPU else 64)
        labels = torch.randint(100, (len(images),))
        return transformers.ResNetForImageClassification(config), images, labels
    sizes = {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
        "vocab_size": 8 * width,
        "max_position_embeddings": length,
    }
    ids = torch.randint(8 * width, (batch, length))
    if name == "llama":
        config = transformers.LlamaConfig(**sizes, num_key_value_heads=2, use_cache=False)
        return transformers.LlamaForCausalLM(config), ids, ids
    config = transformers.BertConfig(**sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    return transformers.BertForMaskedLM(config), ids, ids


def train(name: str, engine: str) -> Iterator[list[float]]:
    """Yields the first losses, and then the seconds of a step in each turn."""
    device, sync = "cuda" if ON_GPU else "cpu", lambda wait=False: None
    if engine == "tarry":
        import tarry

        device, sync = "xla", tarry.sync
    torch.manual_seed(0)
    model, inputs, labels = (x.to(device) for x in make_model(name))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward = torch.compile(model) if engine == "inductor" else model

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = forward(inputs, labels=labels).loss
        loss.backward()
        optimizer.step()
        sync()
        return loss.detach()

    yield [step().item() for _ in range(COMPARED_STEPS)]
    while True:
        start = time.perf_counter()
        losses = [step() for _ in range(STEPS_OF_TURN)]
        sync(wait=True)
        losses[-1].item()
        yield [(time.perf_counter() - start) / STEPS_OF_TURN]


def main() -> int:
    checked = take_turns({"primitives": check_primitives}, 1)
    problems = checked["primitives"][0] if checked else ["the primitives could not be run"]
    names = ("resnet", "bert", "llama")
    runs = {(name, e): functools.partial(train, name, e) for name in names for e in ENGINES}
    turns = take_turns(runs, 1 + TURNS, start_together=True)
    problems += [f"{name} failed under {engine}" for name, engine in runs.keys() - turns.keys()]
    print(f"PyTorch {torch.__version__}\n\n| step, ms | {' | '.join(ENGINES)} |\n|---|--:|--:|--:|")
    for name in names:
        taken = [turns.get((name, engine), [[], [float("nan")]]) for engine in ENGINES]
        times = (f"{1e3 * statistics.median(t for (t,) in each[1:]):.1f}" for each in taken)
        print(f"| {name} | {' | '.join(times)} |")
        (want, *_), _, (got, *_) = taken
        if not all(abs(a - b) <= LOSS_TOLERANCE * b for a, b in zip(got, want, strict=False)):
            problems.append(f"{name} has the losses {got}, and eager {want}")
    print("", *problems or ["The primitives and the losses agree with eager's."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
