"""Counts a step's work in matmul, convolution and attention, the last as if it were not causal."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.workloads import Step


def attention(query: torch.Size, key: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * 2 * query.numel() * key[-2]  # two matmuls


def attention_backward(
    _: torch.Size, query: torch.Size, key: torch.Size, *__: Any, **___: Any
) -> int:
    return 2 * attention(query, key)  # recomputing the scores is a choice, so it is not counted


def count_gflop(step: Step) -> float:
    formulas = {
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: attention_backward,
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        counter.mod_tracker.__exit__()  # its hooks break `autograd.grad`, and only name modules
        step()
    return counter.get_total_flops() / 1e9
