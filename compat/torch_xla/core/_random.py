"""The generator's state as one integer, which is also how callers give a seed.

The state is a seed and a count of draws. Bit 62 distinguishes a state with draws from a seed:

    bit 62: 1    bits 32 to 61: draws, at least one    bits 0 to 31: seed
"""

import contextlib
import random
from collections.abc import Iterator

import torch

from torch_xla import _engine

_MARK, _SEEDS, _DRAWS = 1 << 62, 1 << 32, 1 << 30

Device = torch.device | str | None


def get_rng_state(device: Device = None) -> int:
    """If the state does not fit in 63 bits, first reseeds with a value derived from it."""
    generator = _engine.generator(device)
    seed, draws = generator.initial_seed(), generator.get_offset()
    if draws == 0 and seed < _MARK:
        return seed
    if seed < _SEEDS and draws < _DRAWS:
        return _MARK + draws * _SEEDS + seed
    return generator.manual_seed(random.Random(draws << 64 | seed).randrange(_SEEDS)).initial_seed()


def set_rng_state(seed: int, device: Device = None) -> None:
    draws, rest = divmod(int(seed) - _MARK, _SEEDS)
    if 0 < draws < _DRAWS:
        _engine.generator(device).manual_seed(rest).set_offset(draws)
    else:
        _engine.generator(device).manual_seed(int(seed))


@contextlib.contextmanager
def fork_rng(device: Device = None, enabled: bool = True) -> Iterator[None]:
    generator = _engine.generator(device)
    state = generator.get_state()
    try:
        yield
    finally:
        if enabled:
            generator.set_state(state)
