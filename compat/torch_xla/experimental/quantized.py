"""The ops of `torch.ops.quantized_decomposed`. PyTorch builds them from ops that Tarry fuses."""

import torch
import torch.ao.quantization.fx._decomposed  # defines them

xla_quantize_per_tensor = torch.ops.quantized_decomposed.quantize_per_tensor
xla_quantize_per_channel = torch.ops.quantized_decomposed.quantize_per_channel
xla_dequantize_per_tensor = torch.ops.quantized_decomposed.dequantize_per_tensor
