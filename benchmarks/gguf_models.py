"""Runs llama.cpp's own benchmark, on random weights with the sizes of a Hugging Face Llama."""

import ctypes
import json
import re
import subprocess
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

TYPES = {
    16: gguf.GGMLQuantizationType.F16,
    8: gguf.GGMLQuantizationType.Q8_0,
    4: gguf.GGMLQuantizationType.Q4_0,
}


def vector_features(bench: Path) -> str:
    """Raises ValueError for a build without any, which would be no match."""
    linked = subprocess.check_output(["ldd", bench], text=True)
    if not (library := re.search(r"libllama\.so\S* => (/\S+)", linked)):
        raise ValueError(f"{bench} does not link libllama.so; build it with shared libraries")
    describe = ctypes.CDLL(library[1]).llama_print_system_info
    describe.restype = ctypes.c_char_p
    features = re.findall(r"(\w+) = 1", describe().decode())
    if not {"AVX2", "NEON"} & set(features):
        raise ValueError(f"{bench} was built without AVX2 or NEON; build it from source")
    return " ".join(features)


def rounded(weight: torch.Tensor, bits: int) -> torch.Tensor:
    """The floats that llama.cpp would compute with."""
    stored = gguf.quantize(weight.detach().float().numpy(), TYPES[bits])
    return torch.from_numpy(gguf.dequantize(stored, TYPES[bits]))


def write_random(path: Path, config: Any, bits: int) -> None:
    width, inner = config.hidden_size, config.intermediate_size
    shared = config.num_key_value_heads * config.head_dim
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    matrices = {"token_embd": (config.vocab_size, width)}  # which the output shares
    norms = ["output_norm"]
    each = {"attn_q": (width, width), "attn_output": (width, width), "ffn_down": (width, inner)}
    each |= dict.fromkeys(["attn_k", "attn_v"], (shared, width))
    each |= dict.fromkeys(["ffn_gate", "ffn_up"], (inner, width))
    for layer in range(config.num_hidden_layers):
        matrices |= {f"blk.{layer}.{name}": shape for name, shape in each.items()}
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    for name, (rows, depth) in matrices.items():
        some = gguf.quantize((torch.randn(64, depth) / 50).numpy(), TYPES[bits])
        data = np.resize(some, (rows, some.shape[1]))
        writer.add_tensor(f"{name}.weight", data, raw_dtype=TYPES[bits])
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def seconds(bench: Path, model: Path, prompt: int, new: int, known: int) -> float:
    """For a prompt or for new tokens, after `known` tokens. The faster kind of attention counts."""
    options = {"-m": model, "-p": prompt, "-n": new, "-d": known, "-t": torch.get_num_threads()}
    options |= {"-r": 1, "-o": "json"}
    command = [bench, *(str(word) for option in options.items() for word in option)]
    runs = (json.loads(subprocess.check_output([*command, "-fa", flash])) for flash in "01")
    return min(run["avg_ns"] for [run] in runs) / 1e9
