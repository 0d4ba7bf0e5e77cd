"""Computes a graph's symbolic sizes and scalars from the arguments of a call."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
Evaluator = Callable[[Sequence[Any]], list[Any]]


def _sources(fakes: Sequence[Any]) -> Iterator[tuple[Any, str]]:
    """Each number of the arguments, with the code that reads it. The quickest come first."""
    for i, fake in enumerate(fakes):
        yield fake, f"args[{i}]"
    for i, fake in enumerate(fakes):
        if isinstance(fake, torch.Tensor):
            for axis in range(fake.dim()):
                yield fake.size(axis), f"args[{i}].size({axis})"
                yield fake.stride(axis), f"args[{i}].stride({axis})"
            yield fake.storage_offset(), f"args[{i}].storage_offset()"
            if fake.is_cpu:  # Dynamo passes a float that varies as a tensor
                yield getattr(fake, "item_memo", None), f"args[{i}].item()"


def find_symbols(fakes: Sequence[Any]) -> dict[sympy.Symbol, str]:
    found: dict[sympy.Symbol, str] = {}
    for number, code in _sources(fakes):
        for symbol in (number.node._expr, number.node.expr) if isinstance(number, Symbolic) else ():
            if isinstance(symbol, sympy.Symbol):
                found.setdefault(symbol, code)
    return found


def make_evaluator(numbers: Sequence[Symbolic], symbols: dict[sympy.Symbol, str]) -> Evaluator:
    """Returns a function from a call's arguments to the values of `numbers`."""
    needed = {symbol for number in numbers for symbol in number.node.expr.free_symbols}
    if unknown := needed - symbols.keys():
        raise NotImplementedError(f"its arguments do not determine the size {unknown.pop()}")
    reads = "".join(f"    {symbol} = {symbols[symbol]}\n" for symbol in needed)
    printer: Any = PythonPrinter()
    values = (f"{x.node.pytype.__name__}({printer.doprint(x.node.expr)})" for x in numbers)
    names: dict[str, Any] = dict(SYMPY_INTERP)
    exec(f"def evaluate(args):\n{reads}    return [{', '.join(values)}]", names)
    evaluate: Evaluator = names["evaluate"]
    return evaluate
