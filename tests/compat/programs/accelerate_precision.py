"""Prints the dtype that Accelerate computes in, with the CPU plugin under another device's name."""

import sys

import torch
from accelerate import Accelerator

import tarry
import torch_xla

tarry.register_plugin(sys.argv[1], tarry.find_plugin("xla_cpu"))
torch_xla.runtime.set_device_type(sys.argv[1])
accelerator = Accelerator(mixed_precision=sys.argv[2])
model = accelerator.prepare(torch.nn.Sequential(torch.nn.Linear(2, 2)))
model[0].register_forward_hook(lambda module, inputs, result: print(result.dtype))
model(torch.ones(2, device=accelerator.device))
