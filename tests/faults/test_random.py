"""Seeds and generators."""

import re

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE
from tests.faults.support import no_cut

DRAWS = {
    "rand": lambda: torch.rand(99, device=DEVICE),
    "randn": lambda: torch.randn(99, device=DEVICE),
    "randint": lambda: torch.randint(1000, (99,), device=DEVICE),
    "randperm": lambda: torch.randperm(99, device=DEVICE),
    "bernoulli": lambda: torch.full((99,), 0.5, device=DEVICE).bernoulli(),
    "dropout": lambda: F.dropout(torch.ones(99, device=DEVICE)),
    "strided": lambda: torch.zeros(99, 2, device=DEVICE)[:, 1].uniform_(),
    "multinomial": lambda: torch.ones(50, device=DEVICE).multinomial(99, True),
    "multinomial, distinct": lambda: torch.ones(200, device=DEVICE).multinomial(99),
    "multinomial, one a row": lambda: torch.ones(99, 50, device=DEVICE).multinomial(1)[:, 0],
    "poisson": lambda: torch.poisson(torch.full((99,), 9.0, device=DEVICE)),
}
every_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


def series(draw, seed, between=no_cut):
    torch.manual_seed(seed)
    drawn = []
    for _ in range(4):
        drawn.append(draw())
        between()
    return [tuple(tensor.tolist()) for tensor in drawn]


@every_draw
def test_the_seed_alone_decides(draw):
    first = series(draw, 5)
    assert series(draw, 5, tarry.sync) == first
    assert series(draw, 5, lambda: torch.rand(3)) == first
    assert len({*first, *series(draw, 6), *series(draw, 5 + 2**40)}) == 12


@every_draw
def test_a_discarded_draw_still_advances_the_stream(draw):
    expected = series(draw, 1)[1]
    torch.manual_seed(1)
    draw()
    assert tuple(draw().tolist()) == expected


@every_draw
def test_every_user_of_a_draw_sees_the_same_values(draw):
    noise = draw()
    doubled, flipped = noise * 2, noise.flip(0)
    del noise
    assert torch.equal(doubled.cpu(), flipped.cpu().flip(0) * 2)


@every_draw
def test_device_draws_leave_the_cpu_stream_alone(draw):
    state = torch.get_rng_state()
    draw().cpu()
    assert torch.equal(torch.get_rng_state(), state)


def test_the_thread_count_does_not_matter():
    threads, drawn = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            torch.manual_seed(0)
            drawn.append(torch.randn(400_001, device=DEVICE).cpu())
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*drawn)


def test_a_generator_is_a_stream_of_its_own():
    generator = torch.Generator(DEVICE).manual_seed(7)
    assert (generator.device.type, generator.initial_seed()) == (DEVICE, 7)

    def private():
        return torch.randn(20, device=DEVICE, generator=generator)

    assert series(DRAWS["rand"], 2, private) == series(DRAWS["rand"], 2)
    state, clone, expected = generator.get_state(), generator.clone_state(), private()
    assert not torch.equal(private(), expected)
    generator.set_state(state)
    assert torch.equal(private(), expected)
    assert torch.equal(torch.randn(20, device=DEVICE, generator=clone), expected)


def test_fork_rng_restores_the_stream():
    def detour():
        with torch.random.fork_rng(device_type=DEVICE):
            torch.manual_seed(99)
            DRAWS["randn"]()

    assert series(DRAWS["rand"], 3, detour) == series(DRAWS["rand"], 3)


def test_the_default_state_can_be_saved_and_restored():
    module = torch.get_device_module(DEVICE)
    state, expected = module.get_rng_state(), DRAWS["randn"]()
    module.set_rng_state(state)
    assert torch.equal(DRAWS["randn"](), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_uniform_draws_stay_below_one(dtype):
    drawn = torch.rand(200_000, dtype=dtype, device=DEVICE).cpu()
    assert drawn.min() >= 0 and drawn.max() < 1


@pytest.mark.parametrize(
    ("draw", "to_uniform"), [(torch.rand, torch.clone), (torch.randn, torch.special.ndtr)]
)
def test_draws_have_their_distribution_and_are_uncorrelated(draw, to_uniform):
    torch.manual_seed(0)
    count = 100_000
    a, b = (to_uniform(draw(count, device=DEVICE).cpu().double()) for _ in range(2))
    # Both bounds are exceeded by chance less than once in a million seeds.
    assert (a.sort().values - torch.linspace(0, 1, count)).abs().max() < 2.8 / count**0.5
    correlations = torch.stack([a, a.roll(1), a.roll(4), a.roll(16), b]).corrcoef()[0, 1:]
    assert correlations.abs().max() < 5.5 / count**0.5


def test_dropout_uses_one_mask_forward_and_backward():
    x = torch.ones(1000, device=DEVICE, requires_grad=True)
    y = F.dropout(x, 0.25)
    tarry.sync()
    y.sum().backward()
    torch.testing.assert_close(x.grad.cpu(), y.detach().cpu())
    assert 170 < (y == 0).sum().item() < 330


@pytest.mark.parametrize("count", [1, 3])
def test_multinomial_follows_its_weights(count):
    torch.manual_seed(0)
    tarry.reset_stats()
    weights = torch.tensor([1.0, 0, 6, 3]).bfloat16()
    drawn = weights.to(DEVICE).expand(20_000, 4).multinomial(count).cpu()
    shares = drawn[:, 0].bincount(minlength=4) / len(drawn)
    torch.testing.assert_close(shares, weights.float() / 10, rtol=0.08, atol=0)
    assert count == 1 or drawn.sort().values.unique(dim=0).tolist() == [[0, 2, 3]]
    assert tarry.stats()["aten_calls"] == {}


def test_multinomial_with_replacement_follows_each_rows_weights():
    torch.manual_seed(0)
    tarry.reset_stats()
    weights = torch.tensor([[1.0, 0, 6, 3], [0, 10, 10, 0]])
    drawn = weights.to(DEVICE).multinomial(20_000, replacement=True).cpu()
    shares = torch.stack([row.bincount(minlength=4) / len(row) for row in drawn])
    torch.testing.assert_close(shares, weights / weights.sum(1, True), rtol=0.08, atol=0)
    assert tarry.stats()["aten_calls"] == {}


@pytest.mark.parametrize("bad", [-1.0, 0.0, torch.nan, torch.inf])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_refuses_what_eager_refuses(bad, count, replacement):
    weights = torch.tensor([[1, 2], [0, bad]])
    with pytest.raises(RuntimeError) as eager:
        weights.multinomial(count, replacement)
    with pytest.raises(RuntimeError, match=re.escape(str(eager.value))):
        weights.to(DEVICE).multinomial(count, replacement).cpu()
