"""Whole models on more threads than the machine has cores, and the simulation of such machines."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tarry
from benchmarks import scaling, workloads


@pytest.fixture(params=[3, 7, 64])
def threads(request):
    """Gives a function that runs its argument on the device with that many threads."""

    def run(function):
        before = torch.get_num_threads()
        torch.set_num_threads(request.param)
        try:
            results = function()
            tarry.sync(wait=True)
        finally:
            torch.set_num_threads(before)
        return [result.cpu() for result in results]

    tarry.sync(wait=True)
    tarry.config.cores = request.param
    yield run
    tarry.config.cores = 0


def convolutional():
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.GELU(),
        nn.Conv2d(32, 32, 3, groups=32),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.Conv2d(64, 64, 1, stride=2),
        nn.AdaptiveAvgPool2d(1),
    )
    return model, torch.randn(6, 3, 40, 40), lambda output: output


def transformer():
    return workloads.small_llama(2, 192, 3, 300, 500), torch.randint(500, (2, 330)), lambda o: o[0]


def recurrent():
    return nn.LSTM(100, 200), torch.randn(9, 70, 100), lambda output: output[0]


@pytest.mark.parametrize("make", [convolutional, transformer, recurrent])
def test_gradients_are_eagers_and_repeat_exactly(threads, make):
    def gradients(model, x):
        output = pick(model(x))
        return [output, *torch.autograd.grad(output.square().mean(), model.parameters())]

    torch.manual_seed(0)
    model, x, pick = make()
    on_device = copy.deepcopy(model).to("xla")
    first, second = (threads(lambda: gradients(on_device, x.to("xla"))) for _ in range(2))
    assert_close(first, gradients(model, x), rtol=1e-4, atol=1e-5)
    assert_close(second, first, rtol=0, atol=0)


def test_scatters_with_colliding_indices(threads):
    def scatters(ids, x):
        table = x.new_zeros(50, 300, requires_grad=True)
        (by_rows,) = torch.autograd.grad(F.embedding(ids, table), table, x)
        return by_rows, x.new_zeros(5, 50, 300).scatter_add(1, ids[..., None].expand_as(x), x)

    ids, x = torch.randint(50, (5, 900)), torch.randint(-9, 9, (5, 900, 300)).float()
    got = threads(lambda: scatters(ids.to("xla"), x.to("xla")))
    assert_close(got, list(scatters(ids, x)), rtol=0, atol=0)


def test_the_simulation_replays_the_engines_own_tasks(capfd):
    x = torch.ones(600, 600, device="xla")
    tarry.sync(wait=True)
    before = torch.get_num_threads()
    tarry.config.cores, tarry.config.dump = 16, "tasks"
    torch.set_num_threads(16)
    try:
        assert (x @ x).cpu().eq(600).all()
    finally:
        tarry.config.cores, tarry.config.dump = 0, "nothing"
        torch.set_num_threads(before)
    (kernel,) = map(scaling.Kernel.parse, capfd.readouterr().err.splitlines())
    assert kernel.name.startswith("matmul") and 12 <= kernel.regions[0][0] <= 16


def test_the_simulation_steals_tasks_and_runs_waves_side_by_side():
    assert scaling.region_time(2, [10, 10, 10, 1, 1, 1]) == 20
    wave = [scaling.Kernel("long", 5, 1, [(2, [30, 20])]), scaling.Kernel("short", 9, 0, [])]
    assert scaling.replay(wave, 4, [0, 4]) == (5 + 30 + 4 + 4, {"long": 43 - 64 / 4})
