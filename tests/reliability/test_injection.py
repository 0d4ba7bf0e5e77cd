"""Each allocation, compile, launch, transfer and cache write of a training step fails in turn."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests import DEVICE
from tests.faults.support import randn, snapshot
from tests.runtime.processes import in_new_process

FAULTS = {fault.name: fault for fault in tarry._C.faults()}


class Training:
    def __init__(self, device, optimizer=torch.optim.Adam, **options):
        torch.manual_seed(0)
        layers = nn.Linear(5, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3)
        self.device, self.model = device, nn.Sequential(*layers).to(device)
        self.optimizer = optimizer(self.model.parameters(), 0.1, **options)
        self.results = []

    def step(self, labels=(0, 1, 2, 1), then=lambda logits: logits):
        self.results.clear()
        x, labels = randn(4, 5).to(self.device), torch.tensor(labels).to(self.device)
        self.optimizer.zero_grad()
        logits = then(self.model(x))
        # `topk` is an ATen call, which allocates for itself and fails in its own ways.
        loss = F.cross_entropy(logits, labels) + logits.topk(1, largest=False).values.mean() * 0.01
        loss.backward()
        self.optimizer.step()
        self.results += [loss, logits, self.model[0].weight.grad]
        tarry.sync(wait=True)

    def state(self):
        return snapshot([self.model.state_dict(), self.optimizer.state_dict()["state"]])


def warm_training():
    """The fused optimizer keeps its count of steps on the device, with the rest of its state."""
    training = Training(DEVICE, fused=True)
    training.step()
    training.step()
    return training


def fails_and_recovers(name, passes, training, **step):
    """Whether the fault struck."""
    before = training.state()
    FAULTS[name].arm(passes)
    try:
        training.step(**step)
    except RuntimeError as error:
        assert FAULTS[name].disarm() and f"injected fault: {name}" in str(error)
        assert isinstance(error, torch.OutOfMemoryError) == (name == "allocation")
    else:
        FAULTS[name].disarm()
        return False
    for result in training.results:
        with pytest.raises(RuntimeError, match="injected fault"):
            result.cpu()
    torch.testing.assert_close(training.state(), before, rtol=0, atol=0)
    return True


@pytest.mark.parametrize(("name", "places"), [("allocation", 10), ("launch", 1), ("transfer", 2)])
def test_each_failure_in_a_step(name, places):
    undisturbed = warm_training()
    undisturbed.step()
    for passes in itertools.count():
        training = warm_training()
        if not fails_and_recovers(name, passes, training):
            break
        training.step()
        torch.testing.assert_close(training.state(), undisturbed.state(), rtol=0, atol=0)
    assert passes >= places


def fail_each_compile():
    def new_layers(x):
        return (x.sin() * x.cumsum(1)).log_softmax(0).atan()

    training = warm_training()
    # The first kernel of each attempt is kept, so the next attempt fails at the one after it.
    passes = itertools.chain([0], itertools.repeat(1))
    failures = 0
    while fails_and_recovers("compile", next(passes), training, then=new_layers):
        failures += 1
    undisturbed = warm_training()
    undisturbed.step(then=new_layers)
    torch.testing.assert_close(training.state(), undisturbed.state(), rtol=0, atol=0)
    return failures


def test_each_failure_to_compile(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert in_new_process(fail_each_compile, cache_dir="") >= 3


def fill_the_disk_after(passes):
    FAULTS["cache write"].arm(passes)
    training = warm_training()
    return FAULTS["cache write"].disarm(), training.state(), tarry.stats()["kernels_loaded"]


def test_a_full_disk_costs_compiles_and_nothing_else(tmp_path):
    want = warm_training().state()
    for passes, stored in ((0, 0), (3, 0), (1000, 3)):
        struck, state, loaded = in_new_process(
            partial(fill_the_disk_after, passes), cache_dir=tmp_path
        )
        assert (struck, loaded) == (passes < 1000, stored) and not list(tmp_path.glob("*/draft*"))
        torch.testing.assert_close(state, want, rtol=0, atol=0)


def test_a_failed_read_can_be_repeated():
    x = torch.ones(2, device=DEVICE) * 3
    FAULTS["transfer"].arm(0)
    with pytest.raises(RuntimeError, match="injected fault: transfer"):
        x.cpu()
    FAULTS["transfer"].disarm()
    assert x.tolist() == [3, 3]


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("bad_step", [0, 2])
def test_skipping_a_bad_batch_ends_with_eagers_weights(momentum, bad_step):
    def train(device):
        training, skipped = Training(device, torch.optim.SGD, momentum=momentum), []
        for step in range(5):
            try:
                training.step((0, 1, 9 if step == bad_step else step % 3, 1))
            except IndexError:
                skipped.append(step)
        return skipped, training.state()

    torch.testing.assert_close(train(DEVICE), train("cpu"))


def test_adam_starts_afresh_after_a_failed_first_step():
    failed, undisturbed = Training(DEVICE), Training(DEVICE)
    with pytest.raises(IndexError):
        failed.step((0, 1, 9, 1))
    tarry.reset_stats()
    for training in (failed, undisturbed):
        training.step()
    torch.testing.assert_close(failed.state()[1], undisturbed.state()[1])


def test_a_lack_of_memory_first_frees_what_pending_work_holds():
    megabyte = torch.ones(1 << 18)
    tarry.config.memory_limit = tarry.stats()["bytes_in_use"] + (5 << 20)
    total = torch.zeros((), device=DEVICE)
    for _ in range(12):
        total += megabyte.to(DEVICE).sum()
    assert total.item() == 12 << 18
