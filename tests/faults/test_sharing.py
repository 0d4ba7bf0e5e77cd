"""Tensors that pass between processes arrive as copies, on the device."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing as mp
from torch import nn
from torch.utils.data import DataLoader

import tarry
from tests import DEVICE
from tests.faults.support import assert_same, like_cpu, snapshot, whole


@like_cpu
def test_a_message_keeps_layouts_and_ties(device, cut):
    x = whole(4, 6).to(device) + 1
    cut()
    sent = x, x[1:, 2], x.new_empty(0), x.bfloat16(), nn.Parameter(x * 2), x.to_sparse()
    base, column, *rest = pickle.loads(ForkingPickler.dumps(sent))
    column.zero_()
    yield base, column, column.stride(), rest, type(rest[2]).__name__, rest[2].requires_grad
    yield [tensor.device.type == device for tensor in (base, column, *rest)]


def serve(model, requests, answers):
    x = requests.get()
    answers.put(model(x.add_(1)).detach())
    answers.put(x[torch.tensor([9])])


def test_a_spawned_process_takes_a_model_and_answers():
    context = mp.get_context("spawn")
    model, x = nn.Linear(3, 2).to(DEVICE), whole(4, 3).to(DEVICE) * 2
    requests, answers = context.Queue(), context.Queue()
    process = context.Process(target=serve, args=(model, requests, answers), daemon=True)
    process.start()
    requests.put(x)
    process.join(100)
    answer = answers.get(timeout=1)
    assert answer.device == x.device
    assert_same(snapshot([answer, x]), snapshot([model(x + 1), whole(4, 3) * 2]))
    with pytest.raises(IndexError):
        answers.get(timeout=1)


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        return {"row": torch.arange(3, device=DEVICE) * i}


def test_loader_workers_return_device_tensors():
    # A plugin does not survive a fork.
    method = "fork" if tarry.find_plugin() is None else "spawn"
    loader = DataLoader(Rows(), 2, num_workers=1, multiprocessing_context=method, timeout=100)
    batches = [batch["row"] for batch in loader]
    assert {batch.device.type for batch in batches} == {DEVICE}
    assert torch.cat(batches).tolist() == [[0, i, 2 * i] for i in range(4)]


def test_asking_for_shared_memory_warns():
    with pytest.warns(UserWarning, match="Each gets a copy") as caught:
        torch.ones(2, device=DEVICE).share_memory_()
    assert caught[0].filename == __file__
    x = torch.ones(2).share_memory_()
    pickle.loads(ForkingPickler.dumps(x)).zero_()
    assert x.tolist() == [0, 0]
