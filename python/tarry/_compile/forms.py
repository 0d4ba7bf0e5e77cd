"""The three forms in which a traced graph is called. Each is used only where it acts as eager does.

- `Forward` has no gradients.
- `Fused` is one node of autograd's, whose backward pass is a traced graph too.
- `Tracked` lets autograd follow each op. That is slower, but keeps what one node would lose: the
  gradient of one result by another, backward passes of single results, and writes with gradients.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tarry._compile import sizes
from tarry._compile.trace import Trace
from tarry._compile.tracer import Call, assemble, aten, storage_of
from tarry._native import native

Level = native.Level


def choose(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    graph, attributes = _lift_attributes(graph)
    return functools.partial(_choose(graph, [*attributes, *examples]).call, *attributes)


def _lift_attributes(graph: torch.fx.GraphModule) -> tuple[torch.fx.GraphModule, list[Tensor]]:
    """Makes the tensors that a graph holds, such as an optimizer's state, its first arguments."""
    lifted, tensors, placeholders = torch.fx.Graph(), [], {}
    for node in graph.graph.find_nodes(op="get_attr"):
        if isinstance(tensor := operator.attrgetter(node.target)(graph), Tensor):
            placeholders[node] = lifted.placeholder(node.name)
            placeholders[node].meta = node.meta
            tensors.append(tensor)
    if not tensors:
        return graph, []
    lifted.output(lifted.graph_copy(graph.graph, placeholders))
    return torch.fx.GraphModule(graph, lifted), tensors


def _choose(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> "Form":
    trace = Trace(graph, examples)
    if not trace.has_gradients():
        return Forward(graph, trace)
    results = trace.results()
    if (
        sum(x.requires_grad for x in results) == 1
        and all(x.grad_fn is None for x in trace.tensors)
        and not trace.shared_storages(results)
    ):
        with contextlib.suppress(NotImplementedError):
            return Fused(graph, trace, examples)
    if not trace.follows_autograd():
        raise NotImplementedError("it has a custom gradient, and more than one plain result")
    return Tracked(graph, trace)


def _level_by_storage(storages: set[int]) -> Callable[[Call], Any]:
    """Views and versions are tracked only where something outside the graph can see them."""

    def level_of(call: Call) -> Any:
        is_seen = call.aliases and any(storage_of(x) in storages for x in call.operands())
        return Level.VIEWS if is_seen else Level.KERNEL

    return level_of


class Form:
    """Passes a call's arguments to the engine's graph, and arranges its results for Dynamo."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        trace: Trace,
        results: Sequence[Tensor],
        level_of: Callable[[Call], Any],
        repeatable: bool,
    ) -> None:
        self.python = graph.forward
        used = {id(x) for call in trace.calls for x in call.operands()} | set(map(id, results))
        self._places = [i for i, x in enumerate(trace.arguments) if id(x) in used]
        inputs = [trace.arguments[i] for i in self._places]
        self._graph, numbers = assemble(trace.calls, inputs, results, level_of, repeatable)
        self._numbers = sizes.make_evaluator(numbers, trace.symbols)

        # An output is a result, a symbolic number, an argument or a constant.
        symbolic = [x for x in trace.outputs if isinstance(x, sizes.Symbolic)]
        self._symbolic = sizes.make_evaluator(symbolic, trace.symbols)
        self._constants = [x for x in trace.outputs if not isinstance(x, Tensor | sizes.Symbolic)]
        candidates = [*trace.results(), *symbolic, *self._constants, *trace.arguments]
        places = {id(x): i for i, x in reversed(list(enumerate(candidates)))}
        self._outputs = [places[id(x)] for x in trace.outputs]

    def run_graph(self, args: Sequence[Any]) -> list[Tensor]:
        results: list[Tensor] = self._graph([args[i] for i in self._places], self._numbers(args))
        return results

    def run(self, args: Sequence[Any]) -> Sequence[Tensor]:
        return self.run_graph(args)

    def call(self, *args: Any) -> Any:
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            return self.python(*args)
        candidates = [*self.run(args), *self._symbolic(args), *self._constants, *args]
        return tuple([candidates[i] for i in self._outputs])


class Forward(Form):
    def __init__(self, graph: torch.fx.GraphModule, trace: Trace) -> None:
        results = trace.results()
        shared = trace.shared_storages(results)
        super().__init__(
            graph, trace, results, _level_by_storage(shared | trace.written), not shared
        )
        modes = {call.inference_mode for call in trace.calls}
        if len(modes) > 1:
            raise NotImplementedError("only a part of it is in inference mode")
        self._inference_mode = any(modes)

    def run(self, args: Sequence[Any]) -> Sequence[Tensor]:
        if not self._inference_mode:
            return self.run_graph(args)
        with torch.inference_mode():
            return self.run_graph(args)


class Tracked(Form):
    def __init__(self, graph: torch.fx.GraphModule, trace: Trace) -> None:
        def level_of(call: Call) -> Any:
            return Level.GRAD if call.grad_enabled else Level.NO_GRAD

        super().__init__(graph, trace, trace.results(), level_of, False)


class Fused(Form):
    def __init__(self, graph: torch.fx.GraphModule, trace: Trace, examples: Sequence[Any]) -> None:
        results = trace.results()
        self.count = len(results)
        self.root = [x.requires_grad for x in results].index(True)
        calls, seed, gradients = trace.backward(results[self.root])
        defined = [x for x in gradients if x is not None]
        known = {id(x) for call in calls for x in call.results} | {id(seed)}
        used = [*(x for call in calls for x in call.operands()), *defined]
        saved = list({id(x): x for x in used if id(x) not in known}.values())
        self.has_gradient = [x is not None for x in gradients]
        self.backward, numbers = assemble(
            calls, [seed, *saved], defined, _level_by_storage(set()), True
        )
        self.backward_numbers = sizes.make_evaluator(numbers, trace.symbols)

        given = set(map(id, [*trace.tensors, *results]))
        shared = trace.shared_storages([*results, *(x for x in saved if id(x) not in given)])
        # These must share their versions, but autograd has other rules for a custom node's views.
        outputs, arguments = [*results, *saved], set(map(id, trace.tensors))
        for i, x in enumerate(outputs):
            if storage_of(x) in shared and id(x) not in arguments:
                outputs[i] = x.detach()
                detach = aten.detach.default, {"self": x}, [outputs[i]], True, False, False
                trace.calls.append(Call(*detach))
        super().__init__(graph, trace, outputs, _level_by_storage(shared | trace.written), True)

        places = [i for i, x in enumerate(trace.arguments) if isinstance(x, Tensor)]
        self.leaves = [i for i in places if trace.arguments[i].requires_grad]
        self.written = [i for i in places if storage_of(trace.arguments[i]) in trace.written]
        self.versioned = [
            i for i in places if i not in self.written and not examples[i].is_inference()
        ]
        self.is_random = any(torch.Tag.nondeterministic_seeded in x.op.tags for x in trace.calls)
        self.autocast = {
            device: (torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
            for device in (native.device_name, "cpu")
        }
        self.is_differentiated_twice = False

    def call(self, *args: Any) -> Any:
        return self.python(*args) if self.is_differentiated_twice else super().call(*args)

    def run(self, args: Sequence[Any]) -> Sequence[Tensor]:
        results: Sequence[Tensor] = _Node.apply(self, args, *[args[i] for i in self.leaves])
        return results


class Rerun:
    """What it takes to run a call's Python again, which only `create_graph=True` asks for."""

    def __init__(self, form: Fused, args: Sequence[Any]) -> None:
        self._args = list(args)
        for i in form.written:
            self._args[i] = args[i].clone()
        self._versions = [args[i]._version for i in form.versioned]
        self._states = [x.get_state() for x in _generators()] if form.is_random else []

    def differentiate(self, form: Fused, seed: Tensor) -> Sequence[Tensor | None]:
        if self._versions != [self._args[i]._version for i in form.versioned] or (
            set(form.written) & set(form.leaves)
        ):
            raise RuntimeError(
                "tarry: an argument of a compiled function has been changed in place, so its "
                "gradient cannot be differentiated again"
            )
        form.is_differentiated_twice = True
        # Copies keep the second run from updating statistics twice. Views stop each gradient at
        # its own argument, even if another argument was computed from that.
        args = [
            (x.view_as(x) if x.requires_grad else x.clone()) if isinstance(x, Tensor) else x
            for x in self._args
        ]
        with contextlib.ExitStack() as stack:
            for generator, state in zip(_generators(), self._states, strict=False):
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            for device, (dtype, enabled) in form.autocast.items():
                stack.enter_context(torch.autocast(device, dtype, enabled))
            outputs = form.python(*args)
        given = set(map(id, args))
        new = (x for x in outputs if isinstance(x, Tensor) and id(x) not in given)
        root = next(x for x in new if x.requires_grad)
        leaves = [args[i] for i in form.leaves]
        return torch.autograd.grad(root, leaves, seed, create_graph=True, allow_unused=True)


def _generators() -> tuple[torch.Generator, ...]:
    return native.default_generator(), torch.default_generator


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Fused, args: Sequence[Any], *leaves: Tensor) -> tuple[Tensor, ...]:
        ctx.form, ctx.numbers, ctx.rerun = form, form.backward_numbers(args), Rerun(form, args)
        tensors = form.run_graph(args)
        results = tensors[: form.count]
        ctx.save_for_backward(*tensors[form.count :])
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*results[: form.root], *results[form.root + 1 :])
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        form, saved, seed, rerun = ctx.form, ctx.saved_tensors, seeds[ctx.form.root], ctx.rerun
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.rerun = None
        if seed is None:
            return (None,) * (2 + len(form.leaves))
        if torch.is_grad_enabled():
            return None, None, *rerun.differentiate(form, seed)
        gradients = iter(form.backward([seed.contiguous(), *saved], ctx.numbers))
        return None, None, *[next(gradients) if has else None for has in form.has_gradient]
