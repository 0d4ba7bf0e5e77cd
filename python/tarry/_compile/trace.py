"""One traced run of a graph of Dynamo's, and what can be told from it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator
from torch._subclasses import FakeTensor

from tarry._compile import sizes
from tarry._compile.tracer import Call, Tracer, aten, flatten, storage_of
from tarry._native import native


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise NotImplementedError(reason)


def _fake_arguments(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> list[Any]:
    fakes = []
    for node, example in zip(graph.graph.find_nodes(op="placeholder"), examples, strict=True):
        fake = node.meta.get("example_value", node.meta.get("val", example))
        if isinstance(example, Tensor):
            is_plain = type(fake) is FakeTensor and fake.layout == torch.strided
            _require(is_plain, "an argument is sparse, or of a subclass")
            # Dynamo's own run has left its history in the fake.
            if fake.requires_grad or example.requires_grad:
                with torch.inference_mode(False):
                    fake = fake.detach().requires_grad_(example.requires_grad)
        else:
            _require(isinstance(fake, sizes.Symbolic | int | float), "an argument is an object")
        fakes.append(fake)
    return fakes


@contextlib.contextmanager
def _restoring_modes() -> Iterator[None]:
    """A graph that raises may leave `no_grad`, autocast or a transform such as `vmap` open."""
    transforms = torch._C._functorch.get_dynamic_layer_stack_depth()
    autocasts = torch.autocast_increment_nesting()
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()), torch._C._PreserveDispatchKeyGuard():
            yield
    finally:
        torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(transforms)
        while torch.autocast_decrement_nesting() >= autocasts:
            pass
        torch.clear_autocast_cache()  # of fakes


class Trace:
    """Raises NotImplementedError if the graph does more than a list of ATen calls can."""

    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        for module in graph.modules():
            for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
                _require(not node.meta.get("unbacked_bindings"), "a size depends on values")
                if isinstance(node.target, HigherOrderOperator):
                    name = node.target.name()
                    _require(name == "autograd_function_apply", f"it uses {name}")
        self.arguments = _fake_arguments(graph, examples)
        self.tensors = [x for x in self.arguments if isinstance(x, Tensor)]
        self.symbols = sizes.find_symbols(self.arguments)
        values = flatten([*self.tensors, *(x.meta.get("example_value") for x in graph.graph.nodes)])
        self._mode: Any = next(x.fake_mode for x in values if isinstance(x, FakeTensor))
        self.leaves = [x for x in self.tensors if x.requires_grad]
        self._saved: list[Tensor] = []
        self._versions: list[int] = []

        # Dynamo's guards are not finished yet, and take in what tracing asks about sizes. A graph
        # that comes later is made of ATen calls already, so no answer can change them.
        self._guards = torch._guards.TracingContext.try_get() is not None
        self.calls, self.outputs = self._run(lambda: list(graph.forward(*self.arguments)))

        storages = {storage_of(x) for call in self.calls for x in call.written()}
        self.written = storages & set(map(storage_of, self.tensors))
        self._check_arguments()

    def _check_arguments(self) -> None:
        given = set(map(id, self.tensors))
        for call in self.calls:
            reshapes = torch.Tag.inplace_view in call.op.tags
            _require(
                not (reshapes and given & set(map(id, call.written()))),
                "it changes an argument's sizes",
            )
        leaves = set(map(id, self.leaves))
        for x in [*self.tensors, *self.results()]:
            if x.is_leaf:
                _require(x.requires_grad == (id(x) in leaves), "it changes `requires_grad`")

    def _pack(self, tensor: Tensor) -> int:
        """Without a hook, autograd would save a copy of the fake, and lose its identity."""
        self._saved.append(tensor)
        self._versions.append(tensor._version)
        return len(self._saved) - 1

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        with _restoring_modes(), contextlib.ExitStack() as stack:
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(self._mode)
            if self.symbols:  # many of ATen's composite ops take symbolic sizes only in Python
                stack.enter_context(enable_python_dispatcher())
                if not self._guards:
                    stack.enter_context(self._mode.shape_env.suppress_guards())
            if torch._C._autograd._saved_tensors_hooks_get_disabled_error_message() is None:
                unpack = self._saved.__getitem__
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(self._pack, unpack))
            stack.callback(native.trace_for_device, False)
            native.trace_for_device(True)
            yield

    def _run(self, function: Callable[[], Any]) -> tuple[list[Call], Any]:
        tracer = Tracer()
        with self._tracing():
            state = torch._C._dynamo.guards.GlobalStateGuard()
            with tracer:
                result = function()
            _require(state.check(), "it changes PyTorch's global state")
        return tracer.calls, result

    def results(self) -> list[Tensor]:
        """The tensors that the graph computes and returns, each only once."""
        given = set(map(id, self.tensors))
        new = {id(x): x for x in self.outputs if isinstance(x, Tensor) and id(x) not in given}
        return list(new.values())

    def has_gradients(self) -> bool:
        return any(x.grad_fn is not None for x in [*self.results(), *self.tensors])

    def shared_storages(self, results: Sequence[Tensor]) -> set[int]:
        """The storages that a result shares with an argument or with another result."""
        counts = Counter([*map(storage_of, results), *set(map(storage_of, self.tensors))])
        return {storage for storage, count in counts.items() if count > 1}

    def backward(self, result: Tensor) -> tuple[list[Call], Tensor, Sequence[Tensor | None]]:
        """The calls, the result's gradient that they start from, and the leaves' gradients."""
        unchanged = [x._version for x in self._saved] == self._versions
        _require(unchanged, "it writes to a tensor that the backward pass needs")
        with self._mode, enable_python_dispatcher():
            seed = result.new_empty(result.shape)
        with torch._C._DisableAutocast():
            calls, gradients = self._run(
                lambda: torch.autograd.grad(result, self.leaves, seed, allow_unused=True)
            )
        return calls, seed, gradients

    def follows_autograd(self) -> bool:
        """Whether repeating the calls under autograd would build the same backward graph."""
        tracked = set(map(id, self.leaves))
        for call in self.calls:
            propagates = (call.grad_enabled or call.aliases) and call.op is not aten.detach.default
            if propagates and tracked & set(map(id, call.operands())):
                tracked.update(map(id, [*call.results, *call.written()]))
        used = [x for call in self.calls for x in call.operands()] + self.results()
        if any(x.requires_grad and id(x) not in tracked for x in used):
            return False
        nodes: list[Any] = [x.grad_fn for x in [*self.results(), *self.tensors]]
        seen = set()
        while nodes:
            if (node := nodes.pop()) is not None and node not in seen:
                seen.add(node)
                nodes += [parent for parent, _ in node.next_functions]
        return not any(isinstance(x, torch.autograd.function.BackwardCFunction) for x in seen)
