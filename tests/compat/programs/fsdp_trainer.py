"""Hugging Face's `Trainer` with a sharded Llama on two ranks, against the plain one on one rank."""

import sys

import torch
from torch.testing import assert_close
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel as FSDP

TOKENS = torch.randint(50, (32, 6), generator=torch.Generator().manual_seed(0))
EXAMPLES = [{"input_ids": row, "labels": row} for row in TOKENS]


def train(folder, checkpoint=None, **options):
    set_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **counts, tie_word_embeddings=True))
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=4 // xr.world_size(),
        gradient_accumulation_steps=2,
        max_steps=4,
        save_steps=2,
        logging_steps=1,
        learning_rate=1e-3,
        adam_epsilon=1e-4,  # or Adam magnifies the rounding of gradients near zero
        weight_decay=0.5,
        max_grad_norm=0.1,
        disable_tqdm=True,
        **options,
    )
    trainer = Trainer(model, arguments, train_dataset=EXAMPLES)
    trainer.train(checkpoint)
    assert sum(isinstance(m, FSDP) for m in trainer.model.modules()) == (3 if options else 0)
    logs = [[log["loss"], log["grad_norm"]] for log in trainer.state.log_history if "loss" in log]
    logits = trainer.predict(EXAMPLES[:4]).predictions
    if trainer.is_world_process_zero():
        torch.save([torch.tensor(logs), torch.from_numpy(logits)], f"{folder}/figures.pt")


def sharded(index, folder):
    train(f"{folder}/sharded", fsdp=True, fsdp_config={"xla": True})
    config = {"xla": True, "xla_fsdp_grad_ckpt": True}
    train(f"{folder}/resumed", f"{folder}/sharded/checkpoint-2", fsdp=True, fsdp_config=config)


def results(folder):
    weights = LlamaForCausalLM.from_pretrained(f"{folder}/checkpoint-4").state_dict()
    return torch.load(f"{folder}/figures.pt"), weights


if __name__ == "__main__":
    folder = sys.argv[1]
    xmp.spawn(sharded, (folder,), 2, start_method="fork")
    train(f"{folder}/plain")
    assert_close(results(f"{folder}/sharded"), results(f"{folder}/plain"))
    print("sharding changes nothing")
    assert_close(results(f"{folder}/resumed"), results(f"{folder}/sharded"))
    print("resuming changes nothing")
