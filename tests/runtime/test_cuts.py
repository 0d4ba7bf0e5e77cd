"""When recorded ops run."""

import itertools

import pytest
import torch

import tarry
from tests.faults.support import randn
from tests.runtime.support import counts, paused, start_counting


def test_nothing_runs_before_a_cut():
    x = torch.ones(8, 8, device="xla")
    y = (x @ x + 1).sum()
    tarry.wait()
    assert counts("ops_recorded") >= 4
    assert counts("programs_launched", "kernels_launched", "host_reads") == (0, 0, 0)
    assert y.item() == 9 * 64
    assert counts("programs_launched", "host_reads") == (1, 1)


def test_views_and_empty_syncs_do_nothing():
    torch.empty(4, 6, device="xla").t()[1:].unsqueeze(0).expand(2, 5, 4).detach()
    tarry.sync(wait=True)
    assert counts("ops_recorded", "programs_launched") == (0, 0)


@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.cpu, str, bool, float])
def test_a_host_read_cuts_by_itself(read):
    assert str(read(torch.full((), 2.5, device="xla") * 2)).startswith(("5", "tensor(5", "True"))
    assert counts("programs_launched") == 1


def test_a_chain_of_elementwise_ops_is_one_kernel():
    def chain(x, row):
        return ((x * 2 + row).tanh().abs().sqrt() / 3 - x.exp()).clamp(min=-1).double()

    x, row = randn(30, 50), randn(50, seed=1)
    got = chain(x.to("xla"), row.to("xla")).cpu()
    torch.testing.assert_close(got.float(), chain(x, row).float())
    assert counts("kernels_launched", "aten_calls") == (1, {})


def test_no_op_runs_twice():
    total = torch.zeros(3, device="xla").add_(1)
    doubled, tripled = total * 2, total * 3
    assert doubled.tolist() == [2] * 3
    tarry.reset_stats()
    assert (tripled.tolist(), total.tolist(), doubled.tolist()) == ([3] * 3, [1] * 3, [2] * 3)
    tarry.sync(wait=True)
    assert counts("programs_launched", "kernels_launched") == (0, 0)


def test_reading_a_finished_tensor_waits_for_nothing_else():
    done = torch.ones(3, device="xla")
    start_counting()
    with paused():
        launched = done + 1
        tarry.sync()
        pending = done + 2
        assert done.tolist() == [1] * 3
        assert counts("programs_launched", "programs_finished") == (1, 0)
    assert (launched + pending).tolist() == [5] * 3


def test_a_step_keeps_outside_ops_out():
    before = torch.ones(3, device="xla")
    with tarry.step():
        assert counts("programs_launched") == 1
        inside = before + 1
    assert counts("programs_launched") == 2
    assert inside.tolist() == [2] * 3


@pytest.mark.parametrize("decorator", [tarry.step, tarry.step(), tarry.step(full_graph=True)])
def test_step_decorates_functions(decorator):
    double = decorator(lambda x: x * 2)
    result = double(double(torch.tensor(3).to("xla")))
    assert counts("programs_launched") == 2
    assert result.item() == 12


@pytest.mark.parametrize(
    ("cause", "name"),
    [
        (torch.Tensor.item, "item"),
        (torch.Tensor.cpu, "copy to the CPU"),
        (torch.nonzero, "aten::nonzero"),
        (lambda x: tarry.sync(), "sync"),
    ],
)
def test_a_full_graph_names_what_would_cut_it(cause, name):
    with pytest.raises(RuntimeError, match=f"full_graph.*{name}"), tarry.step(full_graph=True):
        x = torch.ones(1, device="xla") + 1
        cause(x)
    assert (x + 1).item() == 3


def test_a_full_graph_outranks_inner_steps_and_automatic_cuts():
    tarry.config.max_pending_ops = 4
    with tarry.step(full_graph=True):
        x = torch.zeros((), device="xla")
        for _ in range(20):
            with tarry.step():
                x = x + 1
    assert (x.item(), counts("programs_launched")) == (20, 1)


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def early_launches(rows, widths=(64,) * 13, then=lambda result: None):
    """For a stack of layers, when four square ones are worth a launch."""
    weights = [torch.eye(*sizes).to("xla").requires_grad_() for sizes in itertools.pairwise(widths)]
    start_counting()
    x = torch.ones(rows, 64, device="xla")
    for weight in weights:
        x = x @ weight + 1
    then(x)
    count = counts("programs_launched")
    assert x[:, :64].tolist() == [[len(widths)] * 64] * rows
    return count


def test_inference_starts_early_at_the_same_places_for_any_batch(two_threads):
    tarry.config.early_launch_bytes = 4 * 64 * 64 * 4
    with torch.no_grad():
        assert [early_launches(rows) for rows in (1, 3, 2000)] == [2, 2, 2]
        tarry.config.early_launch_bytes = 0
        assert early_launches(3) == 0


def test_fusion_is_given_up_only_for_a_long_wait_and_a_small_result(two_threads):
    tarry.config.early_launch_bytes = 4 * 64 * 64 * 4

    def launches(rows, outputs):
        x, weight = torch.ones(rows, 256, device="xla"), torch.ones(256, outputs, device="xla")
        start_counting()
        x = x @ weight
        for _ in range(10):
            x = x + 1
        return counts("programs_launched")

    with torch.no_grad():
        assert (launches(1, 256), launches(1, 80), launches(99, 256)) == (1, 0, 0)


def test_training_starts_early_only_if_it_waits_for_python(two_threads):
    tarry.config.early_launch_bytes = 4 * 64 * 64 * 4
    small, large = (early_launches(n, then=lambda x: x.sum().backward()) for n in (3, 2000))
    assert small > 2 and large == 0


def unrolled(device, width=256, rounds=40):
    torch.manual_seed(0)
    weight = (torch.randn(width, width) / width**0.5).to(device).requires_grad_()
    state = torch.randn(4, width).to(device)
    for _ in range(rounds):
        update = state @ weight
        state = update.sigmoid() * state + (1 - update.sigmoid()) * update.tanh()
    return state.detach(), *torch.autograd.grad(state.square().sum(), weight)


def test_a_long_recurrence_starts_early_if_it_has_work_to_overlap(two_threads):
    launches = []
    for options in ({}, {"width": 16}, {"rounds": 4}):
        start_counting()
        got = unrolled("xla", **options)
        launches.append(counts("programs_launched"))
        torch.testing.assert_close([x.cpu() for x in got], list(unrolled("cpu", **options)))
    assert launches[0] > 2 and launches[1:] == [0, 0]
