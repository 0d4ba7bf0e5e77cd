"""What an H100 would run, as the real CUDA plugin compiles it."""

import math
import re

import torch
import torch.nn.functional as F

import tarry
from tests.pjrt.h100 import H100
from tests.pjrt.support import alone

on_h100 = alone(device="fake", cache_dir="")
WIDTHS = {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 512}
LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 4}


def compile_step(folder, model, inputs, labels):
    card = H100(folder)
    model, inputs, labels = model.to("xla"), inputs.to("xla"), labels.to("xla")
    optimizer = torch.optim.AdamW(model.parameters())
    with card.compiling():
        with torch.autocast("xla", torch.bfloat16):
            loss = model(inputs, labels=labels).loss
        loss.backward()
        optimizer.step()
    assert tarry.stats()["aten_calls"] == {}
    assert not card.lines(r"infeed|outfeed|is_host_transfer|callback")
    # Token ids and labels are int64 in the user's program. Scalars come in one short vector.
    assert card.largest({"s64", "u64"}) <= max(2 * labels.numel(), inputs.shape[:2].numel(), 256)
    assert card.largest({"f64"}) < 256
    assert set(card.operand_types_of_products()) == {"bf16"}
    return card


@on_h100
def test_resnet(tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(layer_type="basic", depths=[1, 1], hidden_sizes=[64, 128], num_labels=16)
    images, labels = torch.randn(16, 3, 96, 96), torch.randint(16, (16,))
    card = compile_step(tmp_path, ResNetForImageClassification(config), images, labels)
    convolutions = card.lines(r"__cudnn\$conv")
    assert len(convolutions) == 17 and all("= (bf16[" in line for line in convolutions)
    assert len(card.lines(r" reduce-window\(")) == 2  # the maxima, and where they are


@on_h100
def test_bert_with_dropout(tmp_path):
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(**WIDTHS, **LAYERS, max_position_embeddings=1024)
    ids, labels = torch.randint(512, (8, 1024)), torch.randint(2, (8,))
    card = compile_step(tmp_path, BertForSequenceClassification(config), ids, labels)
    scores = 8 * 4 * 1024 * 1024
    assert card.largest() <= scores / 4 and len(card.lines(r" while\(")) == 2


@on_h100
def test_llama(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**WIDTHS, **LAYERS, num_key_value_heads=2, use_cache=False)
    ids = torch.randint(512, (4, 2048))
    card = compile_step(tmp_path, LlamaForCausalLM(config), ids, ids)
    for call in ("fmhaSoftmax", "fmhaSoftmaxBackward"):
        (line,) = card.lines(rf'"__cudnn\${call}"')
        assert "CAUSAL" in line
    scores = 4 * 4 * 2048 * 2048
    assert card.largest() <= scores / 8


@on_h100
def test_attention_with_a_mask_and_a_scale_is_fused(tmp_path):
    card = H100(tmp_path)
    query = torch.ones(2, 4, 128, 64).half().to("xla").requires_grad_()
    mask = torch.ones(2, 1, 1, 128, dtype=torch.bool).to("xla")
    with card.compiling():
        F.scaled_dot_product_attention(query, query, query, mask, scale=0.3).sum().backward()
    calls = card.lines(r"__cudnn\$fmhaScaleBiasSoftmax")
    scales = [float(re.search(r'"fmha_scale": ?([\d.]+)', line)[1]) for line in calls]
    assert len(calls) == 2 and all(math.isclose(scale, 0.3) for scale in scales)


@on_h100
def test_float32_follows_pytorchs_settings(tmp_path):
    card = H100(tmp_path)
    x, images = torch.ones(512, 512).to("xla"), torch.ones(32, 32, 8, 8).to("xla")
    for precision, uses_tf32 in ("highest", False), ("high", True), ("medium", True):
        torch.set_float32_matmul_precision(precision)
        with card.compiling():
            _ = x @ x
        assert bool(re.search(r"mma.*tf32", card.latest(".ptx"))) == uses_tf32
    for torch.backends.cudnn.allow_tf32 in (False, True):
        with card.compiling():
            _ = F.conv2d(images, images)
        text = card.latest("before_optimizations.txt")
        assert ("highest" in text) != torch.backends.cudnn.allow_tf32


@on_h100
def test_a_quotient_that_is_truncated_is_not_approximate(tmp_path):
    card = H100(tmp_path)
    x, y = torch.ones(64).to("xla"), torch.ones(64).to("xla")

    def ptx(function):
        function(x, y).cpu()
        return card.latest(".ptx")

    assert "div.full" in ptx(torch.div)
    assert "div.full" not in ptx(lambda x, y: torch.div(x, y, rounding_mode="trunc"))
    assert "div.full" not in ptx(lambda x, y: (x / y).floor())
    assert "rcp.rn.f64" in ptx(torch.floor_divide)
    assert "div.full" not in ptx(torch.remainder)  # it is libdevice's fmod, which is exact
