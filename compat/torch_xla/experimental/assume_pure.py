"""Functions without side effects. They run as usual, since Tarry traces without JAX."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_xla import _engine
from torch_xla._left_out import KERNELS, refuse_all

__getattr__ = refuse_all(KERNELS)


def assume_pure(
    fn: Callable[..., Any], *, add_rng_seed_argument: bool = False
) -> Callable[..., Any]:
    """With `add_rng_seed_argument`, the keyword `rng_seed` fixes a call's random numbers."""

    @functools.wraps(fn)
    def seeded(*args: Any, rng_seed: int | torch.Tensor, **kwargs: Any) -> Any:
        generator = _engine.generator(None)
        state = generator.get_state()
        generator.manual_seed(int(rng_seed))
        try:
            return fn(*args, **kwargs)
        finally:
            generator.set_state(state)

    return seeded if add_rng_seed_argument else fn


def assume_pure_torch(func: Callable[..., Any], use_cache: bool = False) -> Callable[..., Any]:
    return func


class PureModule(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self._module = module  # checkpoints have this name in their keys

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._module(*args, **kwargs)
