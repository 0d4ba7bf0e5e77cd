"""The ways in which a function of PyTorch is patched."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from tarry._native import native

NAME = native.device_name

Function = Callable[..., Any]


def replaces(owner: object, name: str) -> Callable[[Function], None]:
    """Puts the decorated function in a method's place. It gets that method as a first argument."""

    def install(patch: Function) -> None:
        original = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            return patch(original, *args, **kwargs)

        # TorchScript reads the original's source, but looks its names up in the wrapper's globals.
        names = getattr(original, "__globals__", globals())
        moved = types.FunctionType(method.__code__, names, closure=method.__closure__)
        setattr(owner, name, functools.update_wrapper(moved, original))

    return install


def forget_name(function: Function) -> None:
    """Makes the function's comparisons with "xla" fail, so that it takes CUDA's path.

    Views then keep sharing their storage in copies and checkpoints, and meshes get their groups.
    """

    def without_name(constant: object) -> object:
        if type(constant) is tuple:
            return tuple(map(without_name, constant))
        return "PyTorch/XLA" if constant == NAME else constant

    code = function.__code__
    constants = tuple(map(without_name, code.co_consts))
    if constants == code.co_consts:
        raise RuntimeError(
            f"tarry: {function.__qualname__} of PyTorch {torch.__version__} does not test for "
            f"{NAME!r} as Tarry expects, so it cannot be patched"
        )
    function.__code__ = code.replace(co_consts=constants)
