"""Attention on tensors that are spread over ranks."""

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from tests import DEVICE
from tests.distributed.support import on_ranks
from tests.faults.support import randn


def attend(tensors, **options):
    inputs = [x.requires_grad_() for x in tensors[:3]]
    y = F.scaled_dot_product_attention(*inputs, *tensors[3:], enable_gqa=True, **options)
    return y, *torch.autograd.grad(y.sin().sum(), inputs)


def attend_in_every_placement(_):
    mesh = init_device_mesh(DEVICE, (2,))
    # The inputs' placement, the key's heads, the value's width, the mask, the result's placement.
    for placement, heads, width, mask, placed in [
        (Shard(0), 6, 4, None, Shard(0)),
        (Shard(1), 2, 3, None, Shard(1)),
        (Shard(1), 6, 4, (2, 1, 4, 4), Shard(1)),
        (Shard(1), 6, 4, (6, 4, 4), Shard(1)),
        (Shard(0), 6, 4, (2, 1, 4, 4), None),
        (Shard(1), 3, 4, (4, 4), None),
        (Shard(2), 6, 4, None, None),
    ]:
        shapes = (2, 6, 4, 4), (2, heads, 4, 4), (2, heads, 4, width), mask
        whole = [randn(*shape, seed=i) for i, shape in enumerate(shapes) if shape]
        spread = [
            distribute_tensor(x.to(DEVICE), mesh, [placement if i < 3 else Replicate()])
            for i, x in enumerate(whole)
        ]
        results = attend(spread, is_causal=not mask)
        for got, want in zip(results, attend(whole, is_causal=not mask), strict=True):
            torch.testing.assert_close(got.full_tensor().cpu(), want)
        assert placed is None or results[0].placements == (placed,)
    # The CPU is left without a rule.
    x = distribute_tensor(randn(2, 2, 4, 4), init_device_mesh("cpu", (2,)), src_data_rank=None)
    with pytest.raises((NotImplementedError, RuntimeError), match="sharding strategy"):
        F.scaled_dot_product_attention(x, x, x)


def test_attention():
    on_ranks(attend_in_every_placement, 2)
