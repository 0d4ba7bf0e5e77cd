"""Trains one decoder in each of the ways that PyTorch/XLA's examples show, to the CPU's losses."""

import functools
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import torch_xla
import torch_xla.debug.profiler as xp
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch_xla.distributed.fsdp.wrap import transformer_auto_wrap_policy
from torch_xla.experimental import eager_mode_context
from torch_xla.experimental.custom_kernel import flash_attention
from torch_xla.experimental.scan_layers import scan_layers
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel

WORDS, WIDTH, HEADS = 24, 16, 2
TOKENS = torch.randint(WORDS, (3, 4, 9), generator=torch.Generator().manual_seed(0))
BATCHES = [(rows[:, :-1], rows[:, 1:]) for rows in TOKENS]
causal_attention = functools.partial(F.scaled_dot_product_attention, is_causal=True)


class Layer(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.norm, self.project = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.attend = attend

    def forward(self, x):
        heads = self.project(self.norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return x + self.attend(*heads).transpose(1, 2).flatten(2)


class Decoder(nn.Module):
    def __init__(self, attend=causal_attention, scan=False):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.predict = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers, self.scan = nn.Sequential(Layer(attend), Layer(attend)), scan

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.predict(scan_layers(self.layers, x) if self.scan else self.layers(x))


def train(model, batches, wrap=lambda step: step):
    optimizer = torch.optim.SGD(model.parameters(), 0.5)

    @wrap
    def step(tokens, targets):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        return loss

    return [step(*batch).item() for batch in batches]


def check(model, wrap=lambda step: step, **sharding):
    loader = pl.MpDeviceLoader(BATCHES, torch_xla.device(), **sharding)
    assert_close(train(model.to("xla"), loader, wrap), WANT, rtol=1e-5, atol=0)


WANT = train(Decoder(), BATCHES)
flash = functools.partial(flash_attention, causal=True, sm_scale=(WIDTH // HEADS) ** -0.5)

if sys.argv[1] == "plain":
    check(Decoder(), torch_xla.compile)
    check(Decoder(), xp.trace_me("step"))
    check(Decoder(scan=True))
    check(Decoder(flash))
    with eager_mode_context(True):
        check(Decoder())
        check(Decoder(), torch_xla.compile)
else:
    xr.use_spmd()
    mesh = xs.get_1d_mesh("fsdp")
    by_rows = xs.ShardingSpec(mesh, ("fsdp", None))
    policy = functools.partial(transformer_auto_wrap_policy, transformer_layer_cls={Layer})
    sharded = SpmdFullyShardedDataParallel(Decoder(flash), mesh=mesh, auto_wrap_policy=policy)
    check(sharded, torch_xla.compile, input_sharding=by_rows)
    with eager_mode_context(True):
        check(Decoder(), input_sharding=by_rows)
print("trained")
