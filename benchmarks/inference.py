"""Times inference at 16, 8 and 4 bits against llama.cpp, ONNX Runtime and float32.

The variable LLAMA_BENCH names llama.cpp's `llama-bench`. Without it, those cases are left out.
The exit status reports failures only. A missed goal is printed, since timings are noisy.
"""

import copy
import itertools
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import gguf_models, machine, serving
from benchmarks.cliffs import (
    ENCODER,
    LANGUAGE_MODEL,
    ContenderFailed,
    Finding,
    column,
    median_ratio,
    race,
    run_cases,
)
from benchmarks.engines import set_up
from benchmarks.pretrained import english_tokens

PROMPT_TOKENS, NEW_TOKENS = 256, 32
ROUNDS = 3
LARGE = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 11}
LARGE |= {"num_attention_heads": 32, "num_key_value_heads": 8}  # 597M weights
# llama.cpp rounds activations to 8 bits with either.
SCHEMES = {8: ("int8", None), 4: ("int4", "int8")}
ONNX_ENCODER = "Xenova/all-MiniLM-L6-v2"
ENCODER_SHAPES = ((1, 12), (1, 128), (16, 128))


def llama_config(sizes: dict) -> Any:
    from transformers import AutoConfig

    return AutoConfig.from_pretrained(LANGUAGE_MODEL, **sizes)


def bytes_of(model: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())


def random_llama(sizes: dict, bits: int) -> nn.Module:
    """On the device, with a bfloat16 cache. No more weights are drawn than are stored."""
    from transformers import AutoModelForCausalLM

    import tarry

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(llama_config(sizes), dtype=torch.bfloat16)
    if bits < 16:
        tarry.quantize(model, *SCHEMES[bits])
    model.to_empty(device=tarry.device()).tie_weights()
    with torch.no_grad():
        for name, x in [*model.named_parameters(), *model.named_buffers()]:
            if x.is_floating_point():
                x.normal_(0, 0.02 / 2 ** (bits - 2) if name.endswith("scales") else 0.02)
            elif name.endswith("codes"):
                x.random_(0, 127)
    return model.eval()


def decoding_turns(sizes: dict, bits: int) -> Iterator[dict]:
    from transformers import CompileConfig

    set_up("tarry")
    model = random_llama(sizes, bits)
    prompt = torch.randint(3, 8192, (1, PROMPT_TOKENS)).to(model.device)

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        model.generate(
            prompt,
            do_sample=False,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            cache_implementation="static",
            compile_config=CompileConfig(dynamic=False),
        ).cpu()
        return time.perf_counter() - start

    seconds(1 + NEW_TOKENS), seconds(1)
    while True:
        first = seconds(1)
        yield {"prompt": first, "decode": seconds(1 + NEW_TOKENS) - first, "bytes": bytes_of(model)}


def llama_cpp_turns(bench: Path, model: Path) -> Iterator[dict]:
    run = partial(gguf_models.seconds, bench, model)
    while True:
        yield {"prompt": run(PROMPT_TOKENS, 0, 0), "decode": run(0, NEW_TOKENS, PROMPT_TOKENS)}


def bandwidth_turns() -> Iterator[float]:
    """Bytes a second, by the faster of two ways to read a gigabyte."""
    data = torch.ones(1 << 16, 1 << 12)
    while True:
        reads = data.sum, partial(torch.mv, data, data[0])
        yield data.nbytes / min(median_seconds(read, 0.2) for read in reads)


def against_llama_cpp(sizes: dict, least_ratio: float, least_share: float) -> Iterator[Finding]:
    if "LLAMA_BENCH" not in os.environ:
        return print("  left out, as LLAMA_BENCH is not set")
    bench = Path(os.environ["LLAMA_BENCH"])
    try:
        print(f"  llama.cpp has {gguf_models.vector_features(bench)}")
    except ValueError as error:
        print(f"  {error}", file=sys.stderr)
        raise ContenderFailed from None
    for bits in (16, 8, 4):
        with tempfile.TemporaryDirectory() as folder:
            gguf_models.write_random(file := Path(folder, "model.gguf"), llama_config(sizes), bits)
            ours, theirs, bandwidth = race(
                partial(decoding_turns, sizes, bits),
                partial(llama_cpp_turns, bench, file),
                bandwidth_turns,
                rounds=ROUNDS,
            )
        for part, tokens, least in (
            ("decode", NEW_TOKENS, least_ratio),
            ("prompt", PROMPT_TOKENS, 1),
        ):
            ratio = median_ratio(column(theirs, part), column(ours, part))
            speed = tokens / statistics.median(column(ours, part))
            what = f"times llama.cpp's speed: {bits} bits, {part}, {speed:.0f} tokens a second"
            yield Finding(what, ratio, at_least=least)
        read = [turn["bytes"] * NEW_TOKENS / turn["decode"] for turn in ours]
        what = f"of the bandwidth of {statistics.median(bandwidth) / 1e9:.1f} GB/s"
        yield Finding(what, median_ratio(read, bandwidth), at_least=least_share)


def small_llama() -> Iterator[Finding]:
    """SmolLM2-135M's sizes through `generate()`, with a static cache and a compiled step."""
    return against_llama_cpp({}, 1, 0)


def large_llama() -> Iterator[Finding]:
    """The same with 597M weights."""
    return against_llama_cpp(LARGE, 1.1, 0.85)


def perplexity_turn() -> Iterator[dict]:
    from transformers import AutoModelForCausalLM

    import tarry

    original = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
    passages = english_tokens(LANGUAGE_MODEL)[: 12 * 512].view(12, 1, 512).to(tarry.device())

    @torch.no_grad()
    def measure(model: nn.Module) -> float:
        model.to(tarry.device())
        return math.exp(statistics.mean(model(ids, labels=ids).loss.item() for ids in passages))

    found = {}
    for bits in (8, 4):
        found[bits, "tarry"] = measure(tarry.quantize(copy.deepcopy(original), *SCHEMES[bits]))
        model = copy.deepcopy(original)
        for weight in (x for x in model.parameters() if x.dim() == 2):
            weight.data = gguf_models.rounded(weight, bits)
        found[bits, "gguf"] = measure(model)
    yield found | {"float": measure(original)}


def perplexity() -> Iterator[Finding]:
    """SmolLM2-135M on 6,144 tokens of Python's manual."""
    [[found]] = race(perplexity_turn, rounds=1)
    for bits in (8, 4):
        ours = found[bits, "tarry"]
        what = f"times Q{bits}_0's: {ours:.2f}, where float32 has {found['float']:.2f}"
        yield Finding(what, ours / found[bits, "gguf"], at_most=1.01)


def median_seconds(work: Any, duration: float = 0.4) -> float:
    times, end = [], time.perf_counter() + duration
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def published_encoder(int8: bool) -> Callable[[Tensor], Tensor]:
    """ONNX Runtime is faster on these files than on what PyTorch's exporter writes."""
    from huggingface_hub import hf_hub_download

    file = "onnx/model_quantized.onnx" if int8 else "onnx/model.onnx"
    session = serving.onnxruntime_session(hf_hub_download(ONNX_ENCODER, file))

    def embed(ids: Tensor) -> Tensor:
        inputs = {"input_ids": (x := ids.numpy()), "token_type_ids": 0 * x}
        return torch.from_numpy(
            session.run(None, inputs | {"attention_mask": 0 * x + 1})[0].mean(1)
        )

    return embed


def captured(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """It is captured once for each shape."""
    graphs = {}

    def replay(x: Tensor) -> Tensor:
        if x.shape not in graphs:
            given, graph = x.clone(), torch.accelerator.Graph()
            function(given)
            with graph:
                graphs[x.shape] = given, graph, function(given)
        given, graph, result = graphs[x.shape]
        given.copy_(x)
        graph.replay()
        return result

    return replay


def encoder_turns(engine: str, int8: bool) -> Iterator[dict]:
    from transformers import AutoModel

    model, tokens = AutoModel.from_pretrained(ENCODER), english_tokens(ENCODER)
    inputs = {shape: tokens[: math.prod(shape)].view(shape) for shape in ENCODER_SHAPES}

    def embed(ids: Tensor) -> Tensor:
        return model(ids).last_hidden_state.mean(1)

    torch.set_grad_enabled(False)
    wanted = {shape: embed(ids) for shape, ids in inputs.items()}
    if engine != "onnxruntime":
        import tarry

        device = set_up("tarry").device
        run = captured(embed) if engine == "captured" else torch.compile(embed, dynamic=False)
        (tarry.quantize(model, "int8", "int8") if int8 else model).to(device)
    else:
        device, run = "cpu", published_encoder(int8)

    def answer(shape: tuple[int, int]) -> Tensor:
        return run(inputs[shape].to(device)).cpu()

    cosine = min(F.cosine_similarity(answer(x), wanted[x]).min().item() for x in inputs)
    while True:
        yield {x: median_seconds(partial(answer, x)) for x in inputs} | {"cosine": cosine}


def encoder() -> Iterator[Finding]:
    """MiniLM, from token ids on the host to embeddings on the host."""
    engines = "compiled", "captured", "onnxruntime"
    for int8, label in ((True, "int8"), (False, "float32")):
        *ours, theirs = race(*(partial(encoder_turns, x, int8) for x in engines))
        for i, shape in itertools.product(range(len(ours)), ENCODER_SHAPES):
            own = column(ours[i], shape)
            what = f"{label}, {engines[i]}, {shape}, {1e3 * statistics.median(own):.1f} ms"
            ratio = median_ratio(column(theirs, shape), own)
            yield Finding(f"times ONNX Runtime's speed: {what}", ratio, at_least=1)
        if int8:
            what = f"the least cosine with float32's; ONNX Runtime has {theirs[0]['cosine']:.3f}"
            yield Finding(what, min(x[0]["cosine"] for x in ours), at_least=0.99)


def torchao_turns(config: str | None, rows: int) -> Iterator[float]:
    from torchao import quantization

    device = set_up("tarry").device
    model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8))).to(device)
    if config is not None:
        quantization.quantize_(model, getattr(quantization, config)())
    x = torch.randn(rows, 2048).to(device)
    while True:
        yield median_seconds(torch.no_grad()(lambda: model(x).cpu()))


def torchao() -> Iterator[Finding]:
    """Eight linear layers of width 2,048, quantised by torchao."""
    cases = ("Int8WeightOnlyConfig", 1, 2), ("Int8DynamicActivationInt8WeightConfig", 64, 1.2)
    for config, rows, least in cases:
        ratio = median_ratio(*race(*(partial(torchao_turns, x, rows) for x in (None, config))))
        yield Finding(f"times float32's speed: {config}, {rows} rows", ratio, at_least=least)


def loading_turn(engine: str, folder: str) -> Iterator[dict]:
    from transformers import AutoModelForCausalLM, LlamaForCausalLM  # noqa: F401

    device, before = set_up(engine).device, machine.memory_mb()
    model = AutoModelForCausalLM.from_pretrained(folder).to(device)
    model.generate(torch.ones(1, 8, dtype=torch.int64, device=device), max_new_tokens=4).cpu()
    held = (machine.memory_mb() - before) / (bytes_of(model) / 2**20)
    yield {"peak": machine.memory_mb(peak=True), "held": held}


def saving_turn(bits: int, folder: str) -> Iterator[None]:
    yield random_llama(LARGE, bits).save_pretrained(folder)


def memory() -> Iterator[Finding]:
    """The model of 597M weights is loaded by `from_pretrained`, and generates four tokens."""
    for bits in (16, 8, 4):
        with tempfile.TemporaryDirectory() as folder:
            race(partial(saving_turn, bits, folder), rounds=1)
            [[ours]] = race(partial(loading_turn, "tarry", folder), rounds=1)
            if bits == 16:
                [[eager]] = race(partial(loading_turn, "eager", folder), rounds=1)
        what = f"times eager's peak at 16 bits: {bits} bits, {ours['peak']:.0f} MB"
        yield Finding(what, ours["peak"] / eager["peak"], at_most=1)
        yield Finding("times the weights' size stays resident", ours["held"], at_most=1.15)


if __name__ == "__main__":
    cases = [small_llama, large_llama, perplexity, encoder, torchao, memory]
    sys.exit(run_cases("inference", __doc__, cases))
