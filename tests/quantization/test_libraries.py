"""Quantised models in Hugging Face's libraries, and the layers of torchao and of ATen."""

import json

import peft
import pytest
import torch
import transformers
from torch import nn
from torchao import quantization

import tarry
from tests import DEVICE
from tests.faults.support import randn

IDS = torch.arange(3, 13)[None]


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 100}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, tie_word_embeddings=True)
    return transformers.LlamaForCausalLM(config).eval()


def gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_embd=64, n_layer=1, n_head=4, vocab_size=100)
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.mark.parametrize("make", [llama, gpt2])
def test_save_pretrained_and_from_pretrained(make, tmp_path):
    floats = make()(IDS).logits
    model = tarry.quantize(make(), "int4", "int8", filter=lambda name, _: "mlp" in name)
    want = tarry.quantize(model, "int8")(IDS).logits
    assert torch.cosine_similarity(want, floats, -1).min() > 0.99
    model.to(DEVICE).save_pretrained(tmp_path)
    size = sum(x.nbytes for x in model.parameters())
    assert (tmp_path / "model.safetensors").stat().st_size < size + 4096  # ties are stored once

    loaded, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert loaded.lm_head.quantized_weight is loaded.get_input_embeddings().quantized_weight
    torch.testing.assert_close(loaded(IDS).logits, want, rtol=0, atol=0)
    base = transformers.AutoModel.from_pretrained(tmp_path)
    torch.testing.assert_close(base(IDS)[0], loaded.base_model(IDS)[0])
    tokens = loaded.generate(IDS, max_new_tokens=3)
    assert torch.equal(loaded.to(DEVICE).generate(IDS.to(DEVICE), max_new_tokens=3).cpu(), tokens)


def test_a_newer_format_is_refused(tmp_path):
    tarry.quantize(llama(), "int8").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"]["version"] += 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="version 2.*Upgrade Tarry"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def test_lora_trains_on_frozen_layers_and_cannot_be_merged():
    def train(device):
        config = peft.LoraConfig(target_modules="all-linear")
        model = peft.get_peft_model(tarry.quantize(llama(), "int4"), config).to(device)
        optimizer, ids, losses = torch.optim.SGD(model.parameters(), 1), IDS.to(device), []
        for _ in range(3):
            optimizer.zero_grad()
            (loss := model(ids, labels=ids).loss).backward()
            optimizer.step()
            losses.append(loss.item())
        return model, losses

    model, losses = train(DEVICE)
    assert losses == pytest.approx(train("cpu")[1], rel=1e-4) and losses[2] < losses[0]
    with pytest.raises(RuntimeError, match="cannot be changed"):
        model.merge_and_unload()


def fused(function, *arguments):
    """Checks that the one matmul in `function` reads codes."""
    with tarry.explain() as report, torch.no_grad():
        result = function(*arguments).cpu()
    assert "quantized_matmul" in str(report)
    return result


GROUPS = quantization.PerGroup(32)
TORCHAO = {
    "int8": quantization.Int8WeightOnlyConfig,
    "int8 in groups": lambda: quantization.Int8WeightOnlyConfig(granularity=GROUPS),
    "int4": lambda: quantization.IntxWeightOnlyConfig(torch.int4, GROUPS),
    "int4 with zeros": lambda: quantization.IntxWeightOnlyConfig(
        torch.int4, GROUPS, quantization.MappingType.ASYMMETRIC
    ),
    "dynamic int4": quantization.Int8DynamicActivationIntxWeightConfig,
    "dynamic int8": quantization.Int8DynamicActivationInt8WeightConfig,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", TORCHAO)
def test_torchao(name, dtype):
    def layer(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(96, 40, bias=False, dtype=dtype)).to(device)
        quantization.quantize_(model, TORCHAO[name]())
        return model

    on_device, on_cpu = layer(DEVICE), layer("cpu")
    for rows in (2, 24):
        x = randn(rows, 96).to(dtype)
        torch.testing.assert_close(fused(on_device, x.to(DEVICE)), on_cpu(x))


def test_atens_products():
    a, b = torch.randint(-128, 128, (2, 33, 96), dtype=torch.int8)
    a[0] = b[0] = -128
    for right in b.t(), b.t().contiguous():
        assert torch.equal(
            fused(torch._int_mm, a.to(DEVICE), right.to(DEVICE)), a.int() @ right.int()
        )
    arguments = randn(3, 96), b, randn(33) / 100
    got = fused(torch._weight_int8pack_mm, *(x.to(DEVICE) for x in arguments))
    torch.testing.assert_close(got, arguments[0] @ b.float().t() * arguments[2])


def test_atens_product_of_nibbles_is_the_cpus():
    nibbles = torch.randint(16, (64, 128), dtype=torch.int32)
    x, scales = randn(3, 128), randn(2, 64, 2, seed=1) / 8
    packed = torch._convert_weight_to_int4pack_for_cpu(nibbles, 2)
    want = torch._weight_int4pack_mm_for_cpu(x, packed, 64, scales)
    pairs = (nibbles[:, ::2] << 4 | nibbles[:, 1::2]).byte()
    x, scales, packed = x.to(DEVICE), scales.to(DEVICE), pairs.to(DEVICE)
    packed = torch._convert_weight_to_int4pack(packed, 2)
    torch.testing.assert_close(fused(torch._weight_int4pack_mm, x, packed, 64, scales), want)
    with pytest.raises(RuntimeError, match=r"shape \(4, 64, 2\)"):
        torch._weight_int4pack_mm(x, packed, 32, scales)


def test_codes_that_change_after_their_cast_are_not_read_again():
    codes, x = torch.ones(8, 64, dtype=torch.int8).to(DEVICE), torch.ones(2, 64).to(DEVICE)
    weight = codes.float()
    codes.add_(1)
    result = x @ weight.t()
    del weight
    assert result.unique().tolist() == [64]


def test_torchaos_dynamic_layers_read_nothing():
    model = nn.Sequential(nn.Linear(30, 30), nn.Linear(30, 30)).to(DEVICE)
    quantization.quantize_(model, TORCHAO["dynamic int8"]())
    tarry.sync(wait=True)
    tarry.reset_stats()
    model(randn(2, 30).to(DEVICE))
    assert tarry.stats()["programs_launched"] == 0


@pytest.mark.filterwarnings("ignore")
def test_quantize_dynamic_works_before_the_move_and_names_the_other_way_after_it():
    model, x = nn.Sequential(nn.Linear(30, 4)), randn(2, 30)
    quantized = torch.ao.quantization.quantize_dynamic(model)
    want = quantized(x)
    torch.testing.assert_close(quantized.to(DEVICE)(x.to(DEVICE)).cpu(), want)
    with pytest.raises(NotImplementedError, match=r"Use tarry.quantize\("):
        torch.ao.quantization.quantize_dynamic(model.to(DEVICE))
