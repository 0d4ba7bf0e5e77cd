"""`torch.accelerator.Graph`: a captured step is replayed as one program."""

import inspect
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import tarry
from tests.replay.support import assert_same, python_calls
from tests.runtime.support import counts, start_counting

pytestmark = pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")


def capture(function):
    graph = torch.accelerator.Graph()
    with torch.Stream(), graph:
        result = function()
    return graph, result


class Training:
    def __init__(self, wrap=lambda model: model):
        torch.manual_seed(0)
        layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.GELU(), nn.Linear(8, 3)
        self.model = nn.Sequential(*layers).to("xla")
        self.callee = wrap(self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01, capturable=True)
        self.x, self.y = torch.empty(6, 4, device="xla"), torch.empty(6, device="xla").long()

    def load(self, bad=False):
        self.x.copy_(torch.randn(6, 4))
        self.y.copy_(torch.randint(3, (6,)) + 5 * bad)

    def step(self):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.callee(self.x), self.y)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1)
        self.optimizer.step()
        return loss.detach()

    def run(self, captured, bad_steps=()):
        for _ in range(3):
            self.load(), self.step()
        graph, loss = capture(self.step) if captured else (None, None)
        losses = []
        for i in range(5):
            self.load(bad=i in bad_steps)
            loss = graph.replay() or loss if captured else self.step()
            try:
                losses.append(loss.item())
            except IndexError:
                losses.append(-1)
        state = self.optimizer.state_dict()["state"]
        return losses, self.model.state_dict(), state, torch.rand(2, device="xla")


@pytest.mark.parametrize("bad_steps", [(), (0, 3)])
@pytest.mark.parametrize(
    "wrap",
    [lambda model: model, torch.compile, lambda m: lambda x: checkpoint(m, x, use_reentrant=False)],
    ids=["plain", "compiled", "checkpointed"],
)
def test_replays_train_as_recording_does(wrap, bad_steps):
    got, wanted = (Training(wrap).run(captured, bad_steps) for captured in (True, False))
    assert [i for i, loss in enumerate(got[0]) if loss == -1] == list(bad_steps)
    assert_same(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_replay_is_one_program_and_no_python():
    training = Training()
    training.load(), training.step()
    graph, _ = capture(training.step)
    graph.replay()
    start_counting()
    assert python_calls(graph.replay) < 5
    for _ in range(9):
        graph.replay()
    tarry.wait()
    assert counts("programs_launched", "programs_compiled") == (10, 0)


def test_capturing_runs_nothing_and_draws_nothing():
    x, generator = torch.zeros(3, device="xla"), torch.Generator("xla").manual_seed(1)
    state = generator.get_state()
    graph, (y, noise) = capture(
        lambda: (x.add_(1) * 2, torch.rand(3, device="xla", generator=generator))
    )
    assert x.tolist() == [0] * 3 and torch.equal(generator.get_state(), state)
    with pytest.raises(RuntimeError, match="no values until that graph is replayed"):
        y.tolist()
    drawn = [graph.replay() or noise.clone() for _ in range(3)]
    assert y.tolist() == [6] * 3
    generator.set_state(state)
    assert_same(drawn, [torch.rand(3, device="xla", generator=generator) for _ in range(3)])


@pytest.mark.parametrize(
    "offend",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x.copy_(torch.ones(3).pin_memory()),
    ],
)
def test_a_read_names_its_line_and_leaves_the_device_usable(offend):
    x, graph = torch.zeros(3, device="xla"), torch.accelerator.Graph()
    line = f"test_capture.py:{inspect.getsourcelines(offend)[1]}"
    with pytest.raises(RuntimeError, match=f"{line}, cannot be captured"), graph:
        offend(x.add_(1))
    assert not torch.xla.is_current_stream_capturing()
    with pytest.raises(RuntimeError, match=f"the capture has failed.*{line}"):
        graph.replay()
    assert (x + 2).tolist() == [2] * 3
    graph.reset()
    with graph:
        x += 5
    graph.replay()
    assert x.tolist() == [5] * 3


def test_an_optimizer_that_is_not_capturable_is_refused():
    weight = torch.ones(2, device="xla", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    with pytest.raises(RuntimeError, match="capturable is False"):
        capture(torch.optim.Adam([weight]).step)


def test_one_graph_reads_what_another_has_saved():
    x = torch.zeros(3, device="xla", requires_grad=True)
    forward, y = capture(lambda: (x * 2).sin().sum())
    backward, (gradient,) = capture(lambda: torch.autograd.grad(y, x))
    for value in (1.0, 2.0):
        x.data.fill_(value)
        forward.replay(), backward.replay()
        assert_same(gradient, 2 * torch.full([3], 2 * value).cos())


def test_constants_calls_and_other_graphs_inside_a_capture():
    x = torch.ones(2, 2, device="xla")
    inner, _ = capture(lambda: x.mul_(2))

    def step():
        inner.replay()
        return torch.tensor([1.0, 2.0], device="xla").add_(x[0]), torch.linalg.matrix_exp(x)

    outer, (total, exponential) = capture(step)
    outer.replay(), outer.replay()
    assert total.tolist() == [5, 6]
    assert_same(exponential, torch.full((2, 2), 4.0).matrix_exp())


def test_replays_join_a_step_that_forbids_cuts():
    x = torch.ones(2, device="xla")
    graph, y = capture(lambda: torch.cat([x.mul_(2), x + 1]))
    start_counting()
    with tarry.step(full_graph=True):
        graph.replay(), graph.replay()
    assert y.tolist() == [4, 4, 5, 5] and counts("programs_launched") == 1


def test_other_threads_go_on_during_a_capture():
    x, seen = torch.ones(2, device="xla"), []

    def step():
        thread = threading.Thread(target=lambda: seen.append((x + 1).tolist()))
        thread.start(), thread.join()
        return x * 3

    graph, y = capture(step)
    graph.replay()
    assert seen == [[2, 2]] and y.tolist() == [3, 3]


def test_misuse_is_named(tmp_path):
    graph, x = torch.accelerator.Graph(), torch.ones(2, device="xla")
    with pytest.raises(RuntimeError, match="no finished capture"):
        graph.replay()
    with pytest.raises(RuntimeError, match="without capture_begin"):
        graph.capture_end()
    with graph:
        x.neg_()
        with pytest.raises(RuntimeError, match="capturing already"):
            torch.accelerator.Graph().capture_begin()
    with pytest.raises(RuntimeError, match="call reset"):
        graph.capture_begin()
    graph.debug_dump(str(tmp_path / "graph"))
    assert "neg_" in (tmp_path / "graph").read_text()

    reseeding, _ = capture(lambda: [x.uniform_(), torch.manual_seed(5), x.uniform_()])
    with pytest.raises(RuntimeError, match="new seed"):
        reseeding.replay()

    torch.accelerator.Graph().capture_begin()  # it is dropped at once
    assert (x + 1).tolist() == [2, 2]
