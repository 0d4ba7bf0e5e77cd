"""Pretrained models, unchanged, give eager's outputs and gradients."""

import collections
import contextlib

import pytest
import torch
import transformers
from torch import nn

from tests import DEVICE
from tests.faults.support import gradients, randn, snapshot


def tokens(length, seed=0):
    return torch.randint(1000, 5000, (2, length), generator=torch.Generator().manual_seed(seed))


def text():
    padding = torch.arange(12) < torch.tensor([[12], [9]])
    return {"input_ids": tokens(12), "attention_mask": padding.long()}


def image():
    return {"pixel_values": randn(1, 3, 224, 224), "labels": torch.tensor([7])}


def speech():
    return {"input_features": randn(1, 80, 3000) / 2, "labels": tokens(6)[:1]}


MODELS = {
    "google-bert/bert-base-uncased": ("MaskedLM", lambda: {**text(), "labels": tokens(12, 1)}),
    "openai-community/gpt2": ("CausalLM", lambda: {**text(), "labels": tokens(12)}),
    "google-t5/t5-small": ("Seq2SeqLM", lambda: {**text(), "labels": tokens(7, 1)}),
    "google/vit-base-patch16-224": ("ImageClassification", image),
    "microsoft/resnet-50": ("ImageClassification", image),
    "openai/whisper-tiny": ("SpeechSeq2Seq", speech),
}


def run(model, inputs, device, dtype):
    model.zero_grad()
    model.to(device, dtype)
    moved = {k: t.to(device, dtype if t.is_floating_point() else None) for k, t in inputs.items()}
    output = model(**moved)
    output.loss.backward()
    found = {name: grad for name, grad in gradients(model).items() if grad is not None}
    return snapshot({"logits": output.logits, **found})


def run_with_reference(model, inputs, device):
    """A float32 run, and a float64 run in which each ReLU lets the same elements through.

    Rounding flips a few of a million ReLUs by chance. That leaves the outputs as they are, but
    changes the gradients by far more than any fault of rounding would.
    """

    def with_hook(hook, *arguments):
        with contextlib.ExitStack() as hooks:
            for relu in (layer for layer in model.modules() if isinstance(layer, nn.ReLU)):
                hooks.enter_context(relu.register_forward_hook(hook))
            return run(model, inputs, *arguments)

    def impose(relu, args, output):
        mask = masks.popleft().cpu()
        flipped = args[0].detach()[mask != (output > 0)]
        assert (flipped.abs() <= 1e-5 * args[0].abs().max()).all()
        return args[0] * mask

    masks = collections.deque()
    got = with_hook(lambda relu, args, output: masks.append(output > 0), device, torch.float32)
    with pytest.MonkeyPatch.context() as patch:
        # Losses call `.float()`, which would put eager's own rounding into the reference.
        patch.setattr(torch.Tensor, "float", torch.Tensor.double)
        return got, with_hook(impose, "cpu", torch.float64)


def distance(found, exact):
    """The worst error, in units of `assert_close`'s default tolerance for float32."""
    errors = [((found[k] - x).abs() / (1e-5 + 1.3e-6 * x.abs())).max() for k, x in exact.items()]
    return torch.stack(errors).max().item()


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients(name):
    """Dozens of layers magnify rounding, so eager itself misses `assert_close`'s defaults.

    The device must be within them of a float64 run, or at most twice as far from it as eager is.
    """
    head, make_inputs = MODELS[name]
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name).eval()
    runs = [run_with_reference(model, make_inputs(), DEVICE)]
    if any(isinstance(layer, nn.ReLU) for layer in model.modules()):
        runs.append(run_with_reference(model, make_inputs(), "cpu"))
    else:
        runs.append((run(model, make_inputs(), "cpu", torch.float32), runs[0][1]))

    assert runs[0][0].keys() == runs[1][0].keys()
    for kind, keys in [("logits", {"logits"}), ("gradients", runs[0][0].keys() - {"logits"})]:
        ours, eagers = (distance(got, {key: exact[key] for key in keys}) for got, exact in runs)
        print(f"{name}, {kind}: {ours:.2f} tolerances from float64; eager is {eagers:.2f}")
        assert ours <= max(1, 2 * eagers), kind
