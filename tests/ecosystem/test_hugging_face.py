"""The usual ways of putting a Hugging Face model on a device."""

import peft
import pytest
import sentence_transformers
import torch
import transformers

from tests import DEVICE
from tests.faults.support import like_cpu

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The kettle is on.", "Nobody had told the ferryman about the new bridge."]


def small_gpt2():
    sizes = {"vocab_size": 50, "n_positions": 32, "n_embd": 16, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, pad_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


def tokens(device):
    return torch.randint(1, 50, (2, 7), generator=torch.Generator().manual_seed(0)).to(device)


@like_cpu
def test_device_map_generate_and_save(device, cut, tmp_path):
    load = transformers.AutoModelForCausalLM.from_pretrained
    small_gpt2().save_pretrained(tmp_path / "first")
    model = load(tmp_path / "first", device_map=device)
    yield model.device.type == device, model.lm_head.weight is model.transformer.wte.weight
    cut()
    yield model(tokens(device)).logits, model.generate(tokens(device), max_new_tokens=5)
    model.save_pretrained(tmp_path / "second")
    yield load(tmp_path / "second").state_dict()


def test_pipeline():
    features = []
    for device in (DEVICE, "cpu"):
        extract = transformers.pipeline("feature-extraction", ENCODER, device=device)
        assert extract.model.device.type == device
        features.append(extract(SENTENCES[1], return_tensors=True))
    torch.testing.assert_close(*features)


def test_sentence_transformers():
    embeddings = []
    for device in (DEVICE, "cpu"):
        model = sentence_transformers.SentenceTransformer(ENCODER, device=device)
        assert model.device.type == device
        embeddings.append(model.encode(SENTENCES))
    torch.testing.assert_close(*embeddings)


@like_cpu
def test_lora_trains_and_merges(device, cut):
    config = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(small_gpt2().to(device), config).eval()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    optimizer = torch.optim.SGD(trained.values(), lr=1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(tokens(device), labels=tokens(device)).loss
        loss.backward()
        optimizer.step()
        cut()
    yield loss, trained, [p.device.type == device for p in trained.values()]
    yield model.merge_and_unload()(tokens(device)).logits


@pytest.mark.parametrize("experts", [1, 4])
@like_cpu
def test_a_mixture_of_experts_trains(device, cut, experts):
    """Off the CPU, it counts each expert's tokens with `histc` on integers."""
    config = transformers.MixtralConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_local_experts=experts,
        num_experts_per_tok=min(experts, 2),
    )
    model = transformers.MixtralForCausalLM(config).to(device)
    output = model(tokens(device), labels=tokens(device))
    cut()
    output.loss.backward()
    yield output.logits, [p.grad for p in model.parameters()]
