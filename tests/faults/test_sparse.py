"""Sparse gradients, and the COO tensors that they are."""

import copy
import io

import pytest
import torch
from torch import nn

import tarry
from tests import DEVICE
from tests.faults.support import like_cpu, randn, whole

IDS = torch.tensor([[4, 1, 4], [0, 4, 2]])
TABLES = {
    "embedding": lambda: nn.Embedding(6, 3, padding_idx=2, sparse=True),
    "sum": lambda: nn.EmbeddingBag(6, 3, mode="sum", sparse=True),
    "mean": lambda: nn.EmbeddingBag(6, 3, mode="mean", padding_idx=0, sparse=True),
}
OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.1),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.1, 0.9, nesterov=True, maximize=True),
    "adagrad": lambda weights: torch.optim.Adagrad(weights, 0.1),
    "adam": lambda weights: torch.optim.SparseAdam(weights, 0.1),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("rule", OPTIMIZERS)
@like_cpu
def test_tables_train(device, cut, table, rule):
    layer = TABLES[table]().to(device)
    optimizer = OPTIMIZERS[rule](list(layer.parameters()))
    for step in range(3):
        optimizer.zero_grad(set_to_none=step != 1)
        for shift in range(2):
            layer(((IDS + step * shift) % 6).to(device)).sin().sum().backward()
        cut()
        optimizer.step()
        yield layer.weight, layer.weight.grad.is_sparse, layer.weight.grad.to_dense()


@like_cpu
def test_gradients_are_scaled_tied_moved_and_saved(device, cut):
    layer, scaler = TABLES["embedding"]().to(device), torch.amp.GradScaler(device)
    optimizer = OPTIMIZERS["momentum"](layer.parameters())
    scaler.scale(layer(IDS.to(device)).square().sum()).backward()
    scaler.step(optimizer)
    cut()
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    copy.deepcopy(optimizer).step()
    optimizer.step()
    yield layer.weight, layer.cpu().weight.grad, layer.to(device).weight.grad
    (layer(IDS.to(device)) @ layer.weight.t()).sum().backward()
    yield layer.weight.grad


@like_cpu
def test_coo_tensors_compute(device, cut):
    dense = whole(4, 4).to(device).relu()
    x = dense.to_sparse()
    y = torch.sparse_coo_tensor([[0, 3, 0], [1, 2, 1]], [1.0, 2, 3], device=device, size=(4, 4))
    values = x._values()
    cut()
    x.div_(2)
    yield values, x, x + y, x * y, -y, y.coalesce(), y.t(), y.unsqueeze(0), dense + y, y @ dense
    yield dense.sparse_mask(x), torch.add(x, y, out=torch.empty_like(x)), x.sum(), x.sub_(y)
    yield randn(3, 3).to_sparse().to(device).device.type == device


def test_a_step_does_not_read_the_table():
    layer = nn.Embedding(10_000, 3, sparse=True).to(DEVICE)
    for rule in ("sgd", "adagrad", "adam"):
        layer(IDS.to(DEVICE)).sum().backward()
        tarry.reset_stats()
        OPTIMIZERS[rule](list(layer.parameters())).step()
        assert tarry.stats()["bytes_read"] < layer.weight.nbytes / 10


def test_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="same device"):
        torch.eye(2).add_(torch.eye(2).to_sparse().to(DEVICE))
    with pytest.raises(RuntimeError, match="same device"):
        torch.eye(2, device=DEVICE).add_(torch.eye(2).to_sparse())
