"""Fine-tunes a pretrained language model on a text file, in eager PyTorch and on Tarry.

Both runs use one training loop and the same batches: only the device differs.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import TYPE_CHECKING, NamedTuple

import torch
import transformers
from torch import Tensor
from tqdm import tqdm

import tarry
from inputs import InputError, load_model, positive, read_text

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

DEFAULT_MODEL = "distilbert/distilgpt2"
WARM_UP_STEPS = 3  # the first steps create the optimizer's state and compile
PROMPT_TOKENS = 8
SAMPLE_TOKENS = 60


class Step(NamedTuple):
    loss: float
    seconds: float


def train(
    model: PreTrainedModel,
    batches: Tensor,
    device: torch.device,
    learning_rate: float = 1e-4,
    dropout: bool = False,
) -> Iterator[Step]:
    """Moves the model to the device, and trains it for one step on each batch."""
    torch.manual_seed(0)
    model.to(device).train(dropout)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate)
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, len(batches) // 10, len(batches)
    )
    for batch in batches:
        start = time.perf_counter()
        ids = batch.to(device)
        loss = model(ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if device.type == "xla":
            tarry.sync(wait=True)  # waits only so that the step can be timed
        yield Step(loss.item(), time.perf_counter() - start)


def language_reference() -> str:
    return "\n".join(topics.values())


def draw_batches(
    tokenizer: PreTrainedTokenizerBase, text: str, steps: int, size: int = 4, length: int = 128
) -> Tensor:
    """Token ids of shape (steps, size, length), from random places that are the same each run."""
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < length:
        raise InputError(
            f"the text is too short: it has {len(tokens)} tokens, and --length is {length}"
        )
    windows = tokens.unfold(0, length, 1)
    generator = torch.Generator().manual_seed(0)
    return windows[torch.randint(len(windows), (steps, size), generator=generator)]


def prepare(args: argparse.Namespace) -> tuple[PreTrainedModel, PreTrainedTokenizerBase, Tensor]:
    text = read_text(args.text, args.encoding) if args.text else language_reference()
    model, tokenizer = load_model(args.model)
    limit = getattr(model.config, "max_position_embeddings", args.length)
    if not 2 <= args.length <= limit:
        raise InputError(f"--length must be between 2 and {limit} for this model")
    return model, tokenizer, draw_batches(tokenizer, text, args.steps, args.batch, args.length)


def train_with_progress(
    label: str,
    model: PreTrainedModel,
    batches: Tensor,
    device: torch.device,
    args: argparse.Namespace,
) -> list[Step]:
    steps = []
    with tqdm(desc=label, total=len(batches), unit="step") as bar:
        for step in train(model, batches, device, args.learning_rate, args.dropout):
            steps.append(step)
            bar.set_postfix(loss=f"{step.loss:.4f}", refresh=False)
            bar.update()
    return steps


def train_eagerly(batches: Tensor, args: argparse.Namespace) -> list[Step]:
    model, _ = load_model(args.model)
    return train_with_progress("eager", model, batches, torch.device("cpu"), args)


def print_comparison(eager: list[Step], lazy: list[Step], dropout: bool) -> None:
    print(f"\n{'step':>4}{'eager loss':>12}{'Tarry loss':>12}{'eager ms':>10}{'Tarry ms':>10}")
    pairs = list(zip(eager, lazy, strict=True))
    for number, (a, b) in enumerate(pairs, 1):
        print(
            f"{number:4}{a.loss:12.4f}{b.loss:12.4f}{1e3 * a.seconds:10.0f}{1e3 * b.seconds:10.0f}"
        )
    if dropout:
        print("\nThe losses differ, because each device draws its own dropout masks.")
    else:
        print(f"\nLargest difference in loss: {max(abs(a.loss - b.loss) for a, b in pairs):.1e}")
    if len(pairs) > WARM_UP_STEPS:
        eager_ms, lazy_ms = (
            1e3 * statistics.median(step.seconds for step in steps[WARM_UP_STEPS:])
            for steps in (eager, lazy)
        )
        print(
            f"Steady step: eager {eager_ms:.0f} ms, Tarry {lazy_ms:.0f} ms "
            f"({eager_ms / lazy_ms:.2f} times as fast)"
        )


def sample(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, prompt: Tensor) -> str:
    ids = prompt[None].to(model.device)
    output = model.eval().generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=SAMPLE_TOKENS,
        do_sample=True,
        top_k=40,
        pad_token_id=tokenizer.eos_token_id,
    )
    return tokenizer.decode(output[0].tolist(), skip_special_tokens=True)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a Hugging Face name or a folder (%(default)s)")
    add("--text", type=Path, help="the file to train on (Python's language reference)")
    add("--encoding", help="of the file, if it is not UTF-8, UTF-16 or UTF-32")
    add("--steps", type=positive, default=20, help="training steps (%(default)s)")
    add("--batch", type=positive, default=4, help="sequences in a step (%(default)s)")
    add("--length", type=positive, default=128, help="tokens in a sequence (%(default)s)")
    add("--learning-rate", type=float, default=1e-4, help="the schedule's peak (%(default)s)")
    add("--dropout", action="store_true", help="train with dropout; the losses then differ")
    args = parser.parse_args(argv)
    if not 0 < args.learning_rate < float("inf"):
        parser.error("--learning-rate must be a positive number")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        model, tokenizer, batches = prepare(args)
    except InputError as error:
        sys.exit(f"error: {error}")

    # Eager runs first, in a process of its own, so that neither run meets the other's threads.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        eager = process.submit(train_eagerly, batches, args).result()
    lazy = train_with_progress("Tarry", model, batches, tarry.device(), args)

    print_comparison(eager, lazy, args.dropout)
    print("\nA sample from the model that Tarry trained:\n")
    print(sample(model, tokenizer, batches[0, 0, :PROMPT_TOKENS]))


if __name__ == "__main__":
    main()
