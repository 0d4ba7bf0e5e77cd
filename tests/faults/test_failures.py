"""An error loses what depends on it and nothing else, and is heard."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests import DEVICE
from tests.faults.support import randn, snapshot, whole
from tests.runtime.conftest import quiet_engine  # noqa: F401
from tests.runtime.support import counts, start_counting


def pick(*indices):
    return torch.arange(3.0).to(DEVICE)[torch.tensor(indices).to(DEVICE)]


def errors_at_syncs():
    heard = 0
    while heard < 50:
        try:
            tarry.sync(wait=True)
            break
        except IndexError:
            heard += 1
    return heard


def test_each_result_that_missed_a_write_says_so_once():
    def request(position):
        hidden = torch.ones(1, device=DEVICE)
        hidden += pick(position)
        return hidden * 2

    first, sound, second = request(7), request(2), request(8)
    assert sound.item() == 6
    for result, index in ((first, "7"), (second, "8")):
        with pytest.raises(IndexError, match=index):
            result.item()
        assert result.item() == 2
    assert errors_at_syncs() == 0


def test_a_result_that_pytorch_builds_in_place_never_looks_sound():
    results = F.pad(pick(9, 0), (1, 1)), torch.ones(2, device=DEVICE).masked_fill(pick(9, 0) > 0, 0)
    assert errors_at_syncs() == 1
    for result in results:
        with pytest.raises(IndexError):
            result.cpu()


def test_a_write_that_an_old_failure_blocks_is_reported_again():
    total, bad = torch.zeros(1, device=DEVICE), pick(9)
    assert errors_at_syncs() == 1
    total += bad
    assert errors_at_syncs() == 1 and total.item() == 0


@pytest.mark.parametrize("limit", [2, 5, 13, 1000])
@pytest.mark.parametrize("closure", [False, True])
def test_no_cut_in_a_failed_step_moves_a_weight_or_repeats_the_error(limit, closure):
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 3)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.5)

    def step(label):
        def evaluate():
            optimizer.zero_grad()
            loss = F.cross_entropy(model(randn(1, 4).to(DEVICE)), torch.tensor([label]).to(DEVICE))
            loss.backward()
            return loss

        return optimizer.step(evaluate) if closure else (evaluate(), optimizer.step())[0]

    def state():
        moments = [[s["exp_avg"], s["exp_avg_sq"]] for s in optimizer.state.values()]
        return snapshot([list(model.parameters()), moments])

    step(0)
    before = state()
    tarry.config.max_pending_ops = limit
    with pytest.raises(IndexError):
        step(3).item()
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    step(1)
    assert errors_at_syncs() == 0 and not torch.equal(state()[0][0], before[0][0])


def test_state_from_a_failed_first_step_is_dropped_although_it_is_still_pending():
    weight = nn.Parameter(torch.ones(1, device=DEVICE))

    class Cutting(torch.optim.SGD):
        def step(self):
            with contextlib.suppress(IndexError):
                tarry.sync(wait=True)  # between the guard and the ops that make the state
            super().step()

    optimizer = Cutting([weight], lr=0.25, momentum=0.5)
    for index in (9, 2):
        weight.grad = pick(index)
        optimizer.step()
    errors_at_syncs()
    assert weight.item() == 0.5


def test_a_step_that_raises_leaves_no_guard_behind():
    class Raising(torch.optim.SGD):
        def step(self):
            raise KeyError("on purpose")

    weight = nn.Parameter(torch.ones(1, device=DEVICE))
    weight.grad = pick(9)
    with pytest.raises(KeyError):
        Raising([weight]).step()
    assert (weight + 1).item() == 2 and errors_at_syncs() == 1


def test_a_step_with_checks_is_one_program():
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Linear(4, 3))
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters())
    tokens, labels = torch.tensor([0, 4, 2]).to(DEVICE), torch.tensor([0, 1]).to(DEVICE)
    start_counting()
    F.cross_entropy(model(tokens)[1:], labels).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    tarry.sync(wait=True)
    assert counts("programs_compiled") == 1


def test_no_memory_for_one_tensor_spares_all_that_do_not_need_it():
    x = whole(4).to(DEVICE)
    before = x + 1
    huge = x[0].expand(1 << 42).cumsum(0)
    x += huge[-1]
    x *= 2
    after = before * 3
    assert before.tolist() == (whole(4) + 1).tolist()
    assert after.tolist() == (whole(4) * 3 + 3).tolist()
    with pytest.raises(torch.OutOfMemoryError):
        huge[0].item()
    assert x.tolist() == (whole(4) * 2).tolist()
