"""Runs a graph on fake tensors, and lists the ATen calls that reach the device.

These are the calls that eager makes, writes and views included, so they need no rules for inputs
that alias each other. AOTAutograd would turn each write into a copy of the whole tensor.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from tarry._compile.sizes import Symbolic
from tarry._native import native

aten = torch.ops.aten
# A real tensor may have other strides than its fake, and then cannot always be viewed.
_VIEWS = (aten.view.default, aten._reshape_alias.default)
_LIFTS = (aten.lift_fresh.default, aten.lift_fresh_copy.default)


@dataclass
class Call:
    op: OpOverload
    arguments: dict[str, Any]
    results: list[Any]
    aliases: bool  # it makes a view, or writes
    grad_enabled: bool
    inference_mode: bool

    def operands(self) -> list[Tensor]:
        return [x for x in flatten(self.arguments.values()) if isinstance(x, FakeTensor)]

    def written(self) -> list[Tensor]:
        names = (x.name for x in self.op._schema.arguments if x.is_write)
        return [x for x in flatten(map(self.arguments.get, names)) if x is not None]


def flatten(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list | tuple) else [value]


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Tracer(TorchDispatchMode):
    """It raises only on exit, as a graph that stops half way may leave global state changed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self.fault = ""

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        if self.fault:
            raise NotImplementedError(self.fault)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, schema = kwargs or {}, op._schema
        result = op(*args, **kwargs)
        returned = result if len(schema.returns) > 1 else [result][: len(schema.returns)]
        results = list(flatten(returned))
        is_pure = op.namespace in ("aten", "prim") and not schema.is_mutable
        is_query = results and not any(isinstance(x, Tensor) for x in results)
        # An op such as `contiguous` returns its argument if it has nothing to do.
        if is_pure and (is_query or (args and result is args[0])):
            return result
        arguments = dict(zip((x.name for x in schema.arguments), args, strict=False)) | kwargs
        self._check(op, arguments, results)
        aliases = any(x.alias_info is not None for x in schema.arguments)
        if op in _VIEWS:
            op, arguments = aten.reshape.default, {"self": args[0], "shape": args[1]}
        elif op in _LIFTS:
            op, aliases = aten.clone.default, False
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self.calls.append(Call(op, arguments, results, aliases, *modes))
        return result

    def _check(self, op: OpOverload, arguments: dict[str, Any], results: list[Any]) -> None:
        for x in flatten(arguments.values()):
            is_real = isinstance(x, Tensor) and not isinstance(x, FakeTensor)
            if is_real and op not in _LIFTS and (x.requires_grad or x.dim() > 0 or not x.is_cpu):
                self.fault = f"{op} takes a tensor that is not among the graph's arguments"
        for x in results:
            is_dense = isinstance(x, FakeTensor) and x.layout == torch.strided and not x.is_nested
            if not (
                is_dense or x is None or (op.namespace == "aten" and isinstance(x, int | Symbolic))
            ):
                self.fault = f"{op} returns something that is not a dense tensor"


def assemble(
    calls: Sequence[Call],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    level_of: Callable[[Call], Any],
    repeatable: bool,
) -> tuple[Any, list[Symbolic]]:
    """Returns the engine's graph, and the symbolic numbers that it takes after the inputs."""
    symbolic = (x for call in calls for x in flatten(call.arguments.values()))
    numbers = {x.node.expr: x for x in symbolic if isinstance(x, Symbolic)}
    registers: dict[Any, int] = {}
    count = len(inputs) + len(numbers)
    for place, key in enumerate([*map(id, inputs), *((x,) for x in numbers)]):
        registers[key] = place

    def refer(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return list(map(refer, x))
        if isinstance(x, Symbolic):
            return native.Register(registers[(x.node.expr,)])
        return native.Register(registers[id(x)]) if isinstance(x, FakeTensor) else x

    nodes = []
    for call in calls:
        arguments = {name: refer(x) for name, x in call.arguments.items()}
        for x in call.results:
            if isinstance(x, Tensor) and registers.setdefault(id(x), count) == count:
                count += 1
        results = [registers[id(x)] if isinstance(x, Tensor) else -1 for x in call.results]
        schema = call.op._schema
        nodes.append((schema.name, schema.overload_name, arguments, results, level_of(call)))
    # Replaying the device's records would leave out what these do on the host.
    repeatable = repeatable and not any(map(_has_host_effects, calls))
    graph = native.CompiledGraph(count, nodes, [registers[id(x)] for x in outputs], repeatable)
    return graph, list(numbers.values())


def _has_host_effects(call: Call) -> bool:
    on_host = any(isinstance(x, Tensor) and x.is_cpu for x in call.results)
    is_random = torch.Tag.nondeterministic_seeded in call.op.tags
    return call.op.namespace not in ("aten", "tarry") or (on_host and is_random)
