"""Layers that talk to other ranks give what one CPU process does on the whole batch."""

import copy
import itertools

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import tarry
from tests import DEVICE
from tests.distributed.support import on_ranks
from tests.faults.support import assert_same, gradients, randn, snapshot


def normalise(rank, shares, shape, dtype=torch.float32, layout=torch.contiguous_format, **options):
    reference = {0: nn.BatchNorm1d, 1: nn.BatchNorm1d, 2: nn.BatchNorm2d}[len(shape)](3, **options)
    for i, parameter in enumerate(reference.parameters()):
        parameter.data = randn(3, seed=i)
    reference.to(wide := torch.promote_types(dtype, torch.float32))
    layer = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)).to(DEVICE)
    mine = slice(*[0, *itertools.accumulate(shares)][rank : rank + 2])
    for step in range(2):
        batch, grad = (randn(sum(shares), 3, *shape, seed=step + i).to(dtype) for i in (0, 5))
        batch = (batch * 2 + 1).contiguous(memory_format=layout).requires_grad_()
        x = batch.detach()[mine].to(DEVICE).requires_grad_()
        (want := reference(batch.to(wide)).to(dtype)).backward(grad)
        (got := layer(x)).backward(grad[mine].to(DEVICE))
        assert got.is_contiguous(memory_format=layout)
        assert_same(snapshot(got), want[mine].detach())
        if shares[rank]:
            assert_same(snapshot(x.grad), batch.grad[mine])
    assert_same(snapshot(layer.state_dict()), reference.state_dict())
    for own, whole in zip(layer.parameters(), reference.parameters(), strict=True):
        dist.all_reduce(total := torch.zeros_like(own) if own.grad is None else own.grad)
        assert_same(snapshot(total), whole.grad)


def join_equal_shares():
    batch = randn(6, 3).to(DEVICE)
    rows = zip(*(torch.batch_norm_stats(share, 0.1) for share in batch.chunk(2)), strict=True)
    joined = torch.batch_norm_gather_stats(batch, *map(torch.stack, rows), None, None, 0, 0.1, 3)
    assert_same(snapshot(joined), [randn(6, 3).mean(0), (randn(6, 3).var(0, False) + 0.1).rsqrt()])


def train_under_ddp(rank):
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Embedding(9, 3, sparse=True), nn.BatchNorm1d(3), nn.Linear(3, 2))
    model = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)).to(DEVICE)
    wrapped = DistributedDataParallel(model)
    for ids in torch.randint(9, (2, 8)):
        for net, batch in (reference, ids), (wrapped, ids[rank::2].to(DEVICE)):
            net.zero_grad()
            net(batch).square().mean().backward()
            torch.optim.SGD(net.parameters(), 0.1).step()
        assert gradients(model)["0.weight"].is_sparse
    assert_same(snapshot(model.state_dict()), reference.state_dict())


def average_sparse_gradients(rank):
    table = nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True).to(DEVICE)
    table(torch.tensor([0, rank], device=DEVICE)).sum().backward()
    tarry.optimizer_step(torch.optim.SGD(table.parameters(), 1))
    assert table.weight.tolist() == [[-1.5], [-0.5], [0]]


def use_every_layer(rank):
    normalise(rank, (4, 4), ())
    normalise(rank, (1, 5), (4,), momentum=None)
    normalise(rank, (0, 3), (4,), affine=False)
    normalise(rank, (3, 0), (), torch.float64, track_running_stats=False)
    normalise(rank, (2, 3), (2, 2), torch.bfloat16, torch.channels_last)
    join_equal_shares()
    train_under_ddp(rank)
    average_sparse_gradients(rank)


def test_sync_batch_norm_and_sparse_gradients():
    on_ranks(use_every_layer, 2)
