"""Stubs for features that Tarry lacks. Libraries import these names even if they never use them."""

from collections.abc import Callable
from typing import Any, NoReturn

KERNELS = "Write it with PyTorch's ops, which Tarry fuses, or with torch.library.custom_op."
LOOPS = "Write a Python loop, or use torch_xla.experimental.scan."
RANKS = "Start ranks with torch_xla.launch or torchrun."
EXPORT = "Use exported_program_to_stablehlo for the text of a program, or torch.export."
BYTECODE = "Tarry writes StableHLO only as text."
PALLAS = f"It belongs to the Pallas kernels, which need JAX and a TPU. {KERNELS}"
COMPILER_FLAGS = "Tarry's settings are in tarry.config."


def refused(name: str, alternative: str) -> Any:
    """Returns a stub class: `isinstance` and subclassing work, but instantiating it raises."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"Tarry does not have torch_xla's {name}. {alternative}")

    class Refusing(type):
        __call__ = refuse

        def __getattr__(cls, attribute: str) -> Any:
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            return refused(f"{name}.{attribute}", alternative)

    return Refusing(name, (), {"__doc__": f"Left out. {alternative}"})


def refuse_all(alternative: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module whose every public name is left out."""
    made: dict[str, Any] = {}

    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"Tarry does not have torch_xla's {name}. {alternative}")
        return made.setdefault(name, refused(name, alternative))

    return find
