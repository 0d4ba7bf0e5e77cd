"""Generates text with an unmodified `generate()`, in eager PyTorch and on Tarry.

The cache is the default one that grows, so every token has a new shape. The warm-up uses other
prompt lengths than the timed run.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

import tarry
from inputs import InputError, load_model, positive

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
DEFAULT_PROMPT = "A compiler is a program that"
MODES = {
    "greedy": {"do_sample": False},
    "sampled": {"do_sample": True, "top_k": 50, "top_p": 0.95, "temperature": 0.8},
    "beam": {"do_sample": False, "num_beams": 4},
}
WARM_UP_TOKENS = 4


class Run(NamedTuple):
    tokens: list[int]
    seconds: float


def generate(model: PreTrainedModel, prompt: Tensor, count: int, mode: str = "greedy") -> Run:
    """Exactly `count` tokens that follow the prompt, so that all runs do the same work."""
    torch.manual_seed(0)
    start = time.perf_counter()
    ids = prompt.to(model.device)
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        min_new_tokens=count,
        max_new_tokens=count,
        **MODES[mode],
    )
    return Run(output[0, ids.shape[1] :].tolist(), time.perf_counter() - start)


def warm_up_and_generate(
    model: PreTrainedModel, prompt: Tensor, device: torch.device, args: argparse.Namespace
) -> Run:
    model.to(device)
    for length in [n for n in (3, 5, 7) if n != prompt.shape[1]][:2]:
        generate(model, prompt[:, :1].repeat(1, length), WARM_UP_TOKENS, args.mode)
    return generate(model, prompt, args.tokens, args.mode)


def generate_eagerly(prompt: Tensor, args: argparse.Namespace) -> Run:
    model, _ = load_model(args.model, args.dtype)
    return warm_up_and_generate(model, prompt, torch.device("cpu"), args)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt", nargs="?", default=DEFAULT_PROMPT, help="the text to continue")
    add("--model", default=DEFAULT_MODEL, help="a Hugging Face name or a folder (%(default)s)")
    add("--mode", choices=MODES, default="greedy", help="how tokens are chosen (%(default)s)")
    add("--tokens", type=positive, default=48, help="tokens to generate (%(default)s)")
    add(
        "--dtype",
        choices=("float32", "bfloat16", "float16", "auto"),
        default="float32",
        help="of the weights; auto is the checkpoint's own (%(default)s)",
    )
    add("--weights", choices=("int8", "int4"), help="quantise Tarry's weights; eager keeps floats")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        if not args.prompt:
            raise InputError("the prompt is empty")
        model, tokenizer = load_model(args.model, args.dtype)
        prompt = tokenizer(args.prompt, return_tensors="pt").input_ids
        total = prompt.shape[1] + args.tokens
        if total > (limit := getattr(model.config, "max_position_embeddings", total)):
            raise InputError(f"the prompt and --tokens come to {total}; the model takes {limit}")
    except InputError as error:
        sys.exit(f"error: {error}")

    # Eager runs first, in a process of its own, so that neither run meets the other's threads.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        eager = process.submit(generate_eagerly, prompt, args).result()
    if args.weights:
        tarry.quantize(model, args.weights)
    lazy = warm_up_and_generate(model, prompt, tarry.device(), args)

    print(args.prompt + tokenizer.decode(lazy.tokens, skip_special_tokens=True))
    print(
        f"\nTokens a second: eager {args.tokens / eager.seconds:.1f}, "
        f"Tarry {args.tokens / lazy.seconds:.1f} ({eager.seconds / lazy.seconds:.2f} times as fast)"
    )
    if args.mode != "sampled":  # each device draws its own random numbers
        verdict = "the same as" if lazy.tokens == eager.tokens else "different from"
        print(f"The tokens are {verdict} eager's.")


if __name__ == "__main__":
    main()
