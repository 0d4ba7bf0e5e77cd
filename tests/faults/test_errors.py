"""Errors are eager's, and the device outlives them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests import DEVICE
from tests.faults.support import error_of, like_cpu, randn, snapshot, whole

BAD_INDEX = {
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i],
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(1, i[None]),
    "scatter": lambda x, i: x.scatter(1, i[None], 1.0),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "cross_entropy": F.cross_entropy,
}


@pytest.mark.parametrize("bad", [3, -4, 2**32 + 1])
@pytest.mark.parametrize("op", BAD_INDEX.values(), ids=BAD_INDEX)
@like_cpu
def test_an_index_out_of_range_raises_and_spares_the_rest(device, cut, op, bad):
    x = whole(3, 3).to(device)
    unrelated = x + 1
    yield error_of(lambda: (op(x, torch.tensor([0, bad, 1], device=device)) * 2).cpu())
    cut()
    yield unrelated, op(x, torch.tensor([0, 2, 1], device=device))


@like_cpu
def test_integer_division_by_zero(device, cut):
    x = torch.tensor([6, 0, 3], device=device)
    yield error_of(lambda: (12 // x).cpu()), error_of(lambda: (x % 0).cpu())
    cut()
    yield x // 2


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + x[:, :2],
        lambda x: x @ x,
        lambda x: x @ x.t().double(),
        lambda x: x.sum(2),
        lambda x: x.long().add_(0.5),
        lambda x: x.t().view(-1),
        lambda x: torch.cat([x, x.t()]),
        lambda x: x[:0].amax(0),
    ],
)
@like_cpu
def test_shape_and_dtype_errors_come_at_the_call(device, cut, misuse):
    x = whole(3, 4).to(device) + 1
    yield error_of(lambda: misuse(x))
    cut()
    yield x


def test_an_unread_error_is_raised_once():
    with pytest.raises(IndexError):
        whole(3).to(DEVICE)[torch.tensor([7], device=DEVICE)]
        tarry.sync(wait=True)
    tarry.sync(wait=True)


@pytest.mark.parametrize("form", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_bad_label_leaves_the_weights_as_they_were(form):
    model = nn.Linear(4, 3).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), **form)

    def step(labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(randn(2, 4).to(DEVICE)), torch.tensor(labels).to(DEVICE))
        loss.backward()
        optimizer.step()
        return loss.item()

    step([0, 1])
    before = snapshot(model.state_dict())
    with pytest.raises(IndexError):
        step([0, 3])
    torch.testing.assert_close(snapshot(model.state_dict()), before, rtol=0, atol=0)
    step([0, 2])
    assert model.weight.isfinite().all() and not torch.equal(model.weight.cpu(), before["weight"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(3).to_sparse_csr().to(DEVICE).sin(),
        lambda: torch.eye(3, device=DEVICE).to_sparse().to_sparse_csc(),
        lambda: torch.eye(3, device=DEVICE).to_sparse_csr(),
        lambda: torch.sparse_csr_tensor([0, 1], [0], [1.0], (1, 3), device=DEVICE).sin(),
    ],
)
def test_compressed_sparse_tensors_get_a_clear_error(make):
    # The dispatcher's own message mentions sparsity too, among a page of other back ends.
    with pytest.raises(RuntimeError, match=r"(?is)\A(?=.*sparse).{1,500}\Z"):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8).to(DEVICE),
        lambda: torch.quantize_per_tensor(torch.ones(3, device=DEVICE), 0.1, 0, torch.qint8),
    ],
)
def test_quantized_tensors_get_a_clear_error(make):
    with pytest.raises(RuntimeError, match=r"(?is)\A(?=.*quantized).{1,500}\Z"):
        make()
