"""Trains a sharded model in several ways, and compares each with one process on the CPU."""

import contextlib
import functools
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp
from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel as FSDP
from torch_xla.distributed.fsdp import checkpoint_module, consolidate_sharded_model_checkpoints
from torch_xla.distributed.fsdp.wrap import always_wrap_policy, transformer_auto_wrap_policy
from torch_xla.utils.checkpoint import checkpoint

BATCHES = torch.randint(11, (3, 2, 6, 4), generator=torch.Generator().manual_seed(1))
MAX_NORM = 0.5


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(5, 7).requires_grad_(False)
        self.down = nn.Linear(7, 5)
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("shift", torch.randn(5))

    def forward(self, x):
        return x + self.down(self.frozen(x).relu_()) * self.gain + self.shift


class Net(nn.Module):
    """It has tied and frozen weights, a block that runs twice, and sizes that need padding."""

    def __init__(self, run=lambda block, x: block(x)):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(11, 5)
        self.first, self.second = Block(), Block()
        self.head = nn.Linear(5, 11)
        self.head.weight = self.embedding.weight
        self.run = run

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in (self.first, self.second, self.second):
            x = self.run(block, x)
        return F.cross_entropy(self.head(x).flatten(0, 1), tokens.roll(1, 1).flatten())


def train(model, batches, clip, accumulate=contextlib.nullcontext):
    """Returns each step's loss and gradient norm."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    figures = []
    for first, second in batches:
        optimizer.zero_grad()
        with accumulate():
            model(first).backward()
        loss = model(second)
        loss.backward()
        figures.append(torch.stack([loss.detach(), clip(MAX_NORM)]))
        optimizer.step()
        torch_xla.sync()
    return torch.stack(figures)


def by_block(net, **options):
    policy = functools.partial(transformer_auto_wrap_policy, transformer_layer_cls={Block})
    return FSDP(net, auto_wrap_policy=policy, **options)


def checkpointed(module, **options):
    return FSDP(checkpoint_module(module), **options)


WAYS = {
    "whole": lambda: FSDP(Net().to("xla"), disable_reshard_on_root=False),
    "no_sync": lambda: by_block(Net()),
    "kept": lambda: by_block(Net(), reshard_after_forward=False),
    "dim_0": lambda: FSDP(Net(), auto_wrap_policy=always_wrap_policy, shard_param_on_dim_0=True),
    "flat": lambda: FSDP(Net(), auto_wrap_policy=always_wrap_policy, flatten_parameters=True),
    "flat_blocks": lambda: by_block(Net(), flatten_parameters=True).to("xla"),
    "checkpoint_inside": lambda: by_block(Net(), auto_wrapper_callable=checkpointed),
    "checkpoint_outside": lambda: by_block(Net(functools.partial(checkpoint, use_reentrant=False))),
    "reentrant_inside": lambda: FSDP(Net(checkpoint), disable_reshard_on_root=False),
    "reentrant_outside": lambda: by_block(Net(checkpoint)),
    # Each group trains a copy of its own.
    "groups": lambda: by_block(Net(), sharding_groups=[[2, 0], [1]]),
}


def check(name, folder, plain, wanted):
    model = WAYS[name]()
    shards, whole = list(model.parameters()), sum(p.numel() for p in plain.parameters())
    if name != "dim_0":
        assert sum(shard.numel() for shard in shards) <= whole / model.world_size + len(shards)

    own = BATCHES[:, :, model.rank :: model.world_size].to("xla")
    accumulate = model.no_sync if name == "no_sync" else contextlib.nullcontext
    groups = model.sharding_groups
    figures = train(model, own, functools.partial(model.clip_grad_norm_, groups=groups), accumulate)
    assert_close(xm.all_reduce("sum", figures, 1 / model.world_size, groups).cpu(), wanted)

    prefix = f"{folder}/{name}-of-{model.world_size}-"
    saved = {"model": model.state_dict(), "shard_metadata": model.get_shard_metadata()}
    xm.save(saved, f"{prefix}{model.rank}.pth", master_only=False)
    xm.rendezvous("saved")
    full, _ = consolidate_sharded_model_checkpoints(prefix, save_model=False)
    assert full["head.weight"] is full["embedding.weight"]
    loaded = Net()
    loaded.load_state_dict(full)
    assert_close(loaded.state_dict(), plain.state_dict())

    resumed = WAYS[name]()
    resumed.load_state_dict(torch.load(f"{prefix}{model.rank}.pth")["model"])
    with torch.no_grad():
        assert_close(resumed(BATCHES[0, 0].to("xla")).cpu(), plain(BATCHES[0, 0]))


def main(index, folder, names):
    plain = Net()
    wanted = train(plain, BATCHES, lambda most: nn.utils.clip_grad_norm_(plain.parameters(), most))
    assert (wanted[:, 1] > MAX_NORM).all()
    for name in names:
        check(name, folder, plain, wanted)
        xm.master_print(name, flush=True)


if __name__ == "__main__":
    ranks, folder, *names = sys.argv[1:]
    xmp.spawn(main, (folder, names), int(ranks), start_method="fork")
