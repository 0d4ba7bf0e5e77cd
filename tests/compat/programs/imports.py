"""Imports and probes `torch_xla` in forks of one process, and prints what each case changed."""

import importlib
import json
import os
import pkgutil
import socket
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch
import torch.distributed as dist
from huggingface_hub.serialization._torch import is_torch_tpu_available


def registered():
    name = torch._C._get_privateuse1_backend_name()
    rendezvous = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    return [
        name == "xla",
        hasattr(torch, "xla"),
        "xla" in rendezvous,
        "xla" in dist.Backend.backend_list,
    ]


def contents():
    """What PyTorch/XLA replaces, among much else."""
    owners = torch, torch.nn, torch.nn.utils, torch.Tensor, torch.nn.Module, dist
    return {f"{o.__name__}.{k}": v for o in owners for k, v in vars(o).items()}


def observe(variables, cuda=False, tarry_first=False):
    os.environ.update(variables)
    torch.cuda.is_available = lambda: cuda
    socket.socket.connect = socket.getaddrinfo = None  # any use of the network fails
    if tarry_first:
        importlib.import_module("tarry")
    dist._is_spmd_types_available()  # PyTorch keeps the answer in a global when it is first asked
    before, environment = contents(), dict(os.environ)
    threads = len(os.listdir("/proc/self/task"))

    with warnings.catch_warnings(record=True) as caught:
        import torch_xla

        heavy = [name for name in ("torch._dynamo", "transformers") if name in sys.modules]
        new_threads = len(os.listdir("/proc/self/task")) - threads
        assert torch_xla.debug.metrics.counter_names() == []
        for module in pkgutil.walk_packages(torch_xla.__path__, "torch_xla."):
            importlib.import_module(module.name)
        counts = [
            torch_xla._internal.tpu.num_available_devices(),
            int(is_torch_tpu_available()),
            torch_xla.device_count(),
            len(torch_xla.core.xla_model.get_xla_supported_devices()),
        ]
        assert (torch_xla.runtime.device_type(), torch_xla.runtime.world_size()) == ("CPU", 1)
        torch_xla.sync()
        after = contents()
        found = {
            "registered": registered(),
            "devices": counts,
            "heavy": heavy,
            "new threads": new_threads,
            "replaced": [name for name in before if after[name] is not before[name]],
            "environment kept": environment == os.environ,
        }
        found["sum"] = torch.ones(2, device=torch_xla.device()).sum().item()
    return found | {"warnings": [str(warning.message) for warning in caught]}


def without_the_hardware():
    os.environ["PJRT_DEVICE"] = "ABSENT"
    import torch_xla

    with pytest.raises(RuntimeError, match="no plugin is named 'absent'"):
        torch_xla.device()
    return torch_xla._internal.tpu.num_available_devices()


def in_fork(function, *arguments):
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


CASES = {
    "plain": [{"CPU_NUM_DEVICES": "1"}],
    "after tarry": [{}, False, True],
    "switched off": [{"USE_TORCH_XLA": "0"}],
    "switched off, though chosen": [{"USE_TORCH_XLA": "false", "PJRT_DEVICE": "CPU"}],
    "cuda": [{}, True],
    "cuda, though chosen": [{"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": "1"}, True],
    "ignored variable": [{"XLA_USE_BF16": "1", "XLA_DOWNCAST_BF16": "0"}],
}

if __name__ == "__main__":
    assert in_fork(without_the_hardware) == 0
    print(json.dumps({case: in_fork(observe, *arguments) for case, arguments in CASES.items()}))
