"""Trains a small Llama with `Trainer` under FSDPv2, and resumes it. Or else on the CPU."""

import os
import sys

import torch
import transformers
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

FOLDER = sys.argv[1]
SHARDED = {
    "fsdp": True,
    "fsdp_config": {"xla": True, "xla_fsdp_v2": True, "xla_fsdp_grad_ckpt": True},
}


def train(checkpoint=None):
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 64, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, use_cache=False))
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (32, 8))]
    options = SHARDED if "XLA_USE_SPMD" in os.environ else {}
    arguments = TrainingArguments(
        FOLDER, num_train_epochs=1, learning_rate=1e-3, save_steps=2, **options
    )
    trainer = Trainer(model, arguments, train_dataset=data)
    trainer.train(checkpoint)
    if options:
        import torch_xla

        moments = (state["exp_avg"] for state in trainer.optimizer.state.values())
        for tensor in (*model.parameters(), *moments):
            assert torch_xla._XLAC._get_xla_sharding_spec(tensor).startswith("{devices=")
    return [weight.detach().cpu() for weight in model.parameters()]


torch.save([train(), train(f"{FOLDER}/checkpoint-2")], f"{FOLDER}/weights.pt")
