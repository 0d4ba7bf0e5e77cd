"""Each suite turns an entry of a database and a dtype into trials."""

import contextlib
import copy
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.testing._internal import common_methods_invocations as databases
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db

import tarry
from tests.conformance import overloads
from tests.conformance.compare import Trial
from tests.conformance.transfer import leaves, map_leaves, move, require_dense, storage_id, tensors

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
INEXACT = (*FLOATS, torch.complex64)
DTYPES = (*INEXACT, *INTEGERS, torch.bool)

# The database reseeds around random ops, which would hide that they drew and repeat every draw.
databases.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def _describe(arguments):
    def brief(leaf):
        if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
            return leaf
        strides = "" if leaf.is_contiguous() else f" strides {leaf.stride()}"
        return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}{strides}"

    return str(map_leaves(brief, arguments)).replace("'", "")[:400]


def _noise(like, seed, dtype=None):
    """Values for a tensor like this one, drawn without touching the global generator."""
    dtype = dtype or like.dtype
    generator = torch.Generator().manual_seed(seed)
    drawn_as = torch.complex64 if dtype.is_complex else torch.float32
    return torch.randn(like.shape, dtype=drawn_as, generator=generator).to(dtype)


def _gradients(outputs, inputs, weight_dtype=None):
    for output in tensors(outputs):
        require_dense(output)
    outputs = [t for t in tensors(outputs) if t.requires_grad]
    inputs = [t for t in tensors(inputs) if t.requires_grad]
    if not outputs or not inputs:
        return []
    weights = [
        _noise(t, seed, weight_dtype).to(t.device, t.dtype) for seed, t in enumerate(outputs)
    ]
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


def _changed(arguments, change):
    """The new arguments, and the dtype to which the old ones' run rounds its gradients' weights."""
    if not change:
        return arguments, None
    dtypes = (t.dtype for t in tensors(arguments) if t.requires_grad)
    return change(arguments), next(dtypes, None)


def _call(name, function, arguments, device, change=None, backward=None):
    arguments, weight_dtype = _changed(arguments, change)
    args, kwargs = move(arguments, device)
    if name == "tensor_split" and isinstance(args[1], torch.Tensor):
        args = (args[0], arguments[0][1], *args[2:])  # every device wants these on the CPU
    inputs = tensors((args, kwargs))
    with contextlib.nullcontext() if inputs else torch.device(device):
        output = function(*args, **kwargs)
    for tensor in tensors(output):
        require_dense(tensor)
    if backward:
        return {"gradient": _gradients(backward(output), inputs, weight_dtype)}
    storages = [storage_id(t) for t in inputs]
    aliases = [
        storages.index(storage_id(t)) if storage_id(t) in storages else -1 for t in tensors(output)
    ]
    return {"output": output, "input aliased by output": aliases, "input afterwards": inputs}


def _trial(name, function, arguments, backward=None, error_pattern=None):
    run = partial(_call, name, function, arguments, backward=backward)
    uninitialised = "empty" in name or name.startswith("aten::resize")
    return Trial(_describe(arguments), run, uninitialised, error_pattern)


def _arguments(sample):
    return (sample.input, *sample.args), dict(sample.kwargs)


def _samples(op, dtype, requires_grad=False):
    # OpInfo.sample_inputs walks the stack and reseeds for each sample, at more cost than the op.
    return op.sample_inputs_func(op, "cpu", dtype, requires_grad)


# Suites yield functions that make trials, so that samples beyond the cap cost next to nothing.


def forward(op, dtype):
    for sample in _samples(op, dtype):
        yield partial(_trial, op.name, op.op, _arguments(sample))


def gradients(op, dtype):
    for sample in _samples(op, dtype, requires_grad=True):
        yield partial(_trial, op.name, op.op, _arguments(sample), sample.output_process_fn_grad)


def inplace(op, dtype):
    for sample in _samples(op, dtype):
        if isinstance(sample.input, torch.Tensor):
            yield partial(_trial, op.name, op.inplace_variant, _arguments(sample))


def _spread(leaf):
    """The same values at an offset, with gaps, and with the dimensions stored in reverse."""
    if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
        return leaf
    filler = float("nan") if leaf.is_floating_point() else 1
    room = torch.full((*leaf.shape[::-1], 2), filler, dtype=leaf.dtype)
    return room[..., 1].permute(tuple(reversed(range(leaf.dim())))).copy_(leaf)


def noncontiguous(op, dtype):
    def make(arguments):
        return _trial(op.name, op.op, map_leaves(_spread, arguments))

    for sample in _samples(op, dtype):
        if tensors(_arguments(sample)):
            yield partial(make, _arguments(sample))


def _channels_last(leaf):
    if not isinstance(leaf, torch.Tensor) or leaf.dim() not in (4, 5) or not leaf.is_contiguous():
        return leaf
    return leaf.movedim(1, -1).contiguous().movedim(-1, 1)


def channels_last(op, dtype):
    for sample in _samples(op, dtype):
        if any(t.layout == torch.strided and t.dim() in (4, 5) for t in tensors(sample.input)):
            yield partial(_trial, op.name, op.op, map_leaves(_channels_last, _arguments(sample)))


def out(op, dtype):
    def make(arguments, prepare):
        args, kwargs = move(arguments, "cpu")
        result = op.op(*args, **kwargs)
        if leaves(result) and len(tensors(result)) == len(leaves(result)):
            destination = map_leaves(prepare, result)
            return _trial(op.name, op.op, (arguments[0], {**arguments[1], "out": destination}))
        return None

    # Gaps, but no permutation: with one, the CPU's lu_unpack writes out of bounds.
    destinations = itertools.cycle(
        [torch.ones_like, lambda t: t.new_empty(0), lambda t: t.new_ones((*t.shape, 2))[..., 1]]
    )
    for sample in _samples(op, dtype):
        if all(t.layout == torch.strided for t in tensors(_arguments(sample))):
            yield partial(make, _arguments(sample), next(destinations))


def errors(op, dtype):
    for error in op.error_inputs_func(op, "cpu"):
        arguments = _arguments(error.sample_input)
        yield partial(_trial, op.name, op.op, arguments, error_pattern=error.error_regex)


def foreach(op, dtype):
    variants = [v for v in dict.fromkeys([op.op, op.inplace_variant]) if v]
    for strided in (False, True):
        options = {"noncontiguous": strided, "num_input_tensors": [5]}
        for sample in op.sample_inputs_func(op, "cpu", dtype, False, **options):
            for variant in variants:
                yield partial(_trial, op.name, variant, _arguments(sample))
    if dtype in INEXACT and op.supports_autograd and op.op is not op.inplace_variant:
        for sample in op.sample_inputs_func(op, "cpu", dtype, True, num_input_tensors=[3]):
            yield partial(_trial, op.name, op.op, _arguments(sample), lambda output: output)


def _overheard(overload, dtype):
    """Arguments that the overload gets while the CPU runs its namesakes and their gradients."""
    stem, listener = overloads.stem(overload), overloads.Eavesdropper(overload)
    for name, op in SUITES["gradients"].entries.items():
        if stem not in name.replace("_", ""):
            continue
        samples = list(itertools.islice(_samples(op, dtype, requires_grad=True), 200))
        for sample in random.sample(samples, min(len(samples), 24)):
            with listener:
                backward = sample.output_process_fn_grad
                _call(op.name, op.op, _arguments(sample), "cpu", backward=backward)
            if len(listener.calls) >= 4:
                return listener.calls
    return listener.calls


def _unfused_attention(dtype):
    """The device's own attention has no CPU kernel. It gets calls that the CPU does not fuse."""
    for causal in (False, True):
        shapes = (2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)
        args = tuple(torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes)
        attend = torch.nn.functional.scaled_dot_product_attention
        yield partial(_trial, "attention", attend, (args, {"is_causal": causal}), lambda y: y)


def _recurrent_layers(dtype):
    """The device's own ops for these layers have no CPU kernel."""
    for kind in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU):
        layer = kind(3, 4, bidirectional=True, dtype=dtype)
        arguments = (torch.randn(5, 2, 3, dtype=dtype, requires_grad=True),), {}
        yield partial(Trial, kind.__name__, partial(_run_module, layer, arguments, dtype))


def lowered(overload, dtype):
    if overload.name().startswith("tarry::rnn_layer"):
        yield from _recurrent_layers(dtype) if dtype == torch.float32 else ()
        return
    if overload.name() == "tarry::shard_":
        whole = torch.ones(2, 3, dtype=dtype), [1], [0], [[], []]
        yield partial(_trial, overload.name(), overload, (whole, {}))
        return
    if "attention_overrideable" in overload.name() and dtype == torch.float32:
        yield from _unfused_attention(dtype)
    guessed = list(overloads.samples(overload, dtype))
    for arguments in guessed or (_overheard(overload, dtype) if dtype == torch.float32 else []):
        yield partial(_trial, overload.name(), overload, arguments)


def _run_module(prototype, arguments, dtype, device, change):
    module = copy.deepcopy(prototype).to(device)
    if change:
        module, arguments = module.to(change(dtype)), change(arguments)
    args, kwargs = move(arguments, device)
    output = module(*args, **kwargs)
    found = _gradients(output, (args, kwargs, list(module.parameters())), change and dtype)
    # A packed sequence keeps its batch sizes on the CPU, so it cannot go by the name "output".
    name = "output" if isinstance(output, torch.Tensor) else "outputs"
    return {name: output, "gradient": found, "state": dict(module.state_dict())}


def modules(info, dtype):
    def make(sample, training):
        given = sample.constructor_input
        prototype = info.module_cls(*given.args, **given.kwargs).to(dtype).train(training)
        arguments = (sample.forward_input.args, sample.forward_input.kwargs)
        if info.is_lazy:  # both devices must start from the same parameters
            args, kwargs = move(arguments, "cpu")
            prototype(*args, **kwargs)
        description = f"{sample.desc} training={training} {_describe(arguments)}"
        return Trial(description, partial(_run_module, prototype, arguments, dtype))

    for training in (True, False) if info.train_and_eval_differ else (True,):
        options = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": training}
        for sample in info.module_inputs_func(info, **options):
            if sample.forward_input is not None:
                yield partial(make, sample, training)


def _run_optimizer(info, kwargs, dtype, device, change):
    def noise(like, seed):
        drawn = _noise(like, seed, dtype)
        return (change(drawn) if change else drawn).to(device)

    shapes = [(5, 7), (19, 3)] + ([] if info.name == "Muon" else [(37,), ()])
    parameters = [noise(torch.empty(s), seed).requires_grad_() for seed, s in enumerate(shapes)]
    optimizer = info.optim_cls(parameters, **copy.deepcopy(kwargs))

    def closure():
        optimizer.zero_grad()
        # The loss must have an optimum, or the steps diverge and magnify every rounding.
        sign = -1 if kwargs.get("maximize") else 1
        loss = sign * sum((p - 1).abs().square().sum() for p in parameters)
        loss.backward()
        return loss

    # Seven steps, as RAdam changes formula at the sixth.
    for step in range(7):
        if info.step_requires_closure:
            optimizer.step(closure)
        else:
            # Given gradients, so that a difference is the optimizer's own.
            for i, parameter in enumerate(parameters):
                parameter.grad = noise(parameter, 10 * step + i + 10)
            optimizer.step()
        if device != "cpu":
            tarry.sync()
    state = [] if info.step_requires_closure else optimizer.state_dict()["state"]
    return {"output": parameters, "state": state}


def optimizers(info, dtype):
    if info.only_supports_sparse_grads:
        return
    forms = [{}]
    if "foreach" in info.supported_impls:
        forms = [{"foreach": False}, {"foreach": True}]
    if "cpu" in info.supports_fused_on and dtype in FLOATS:
        forms.append({"fused": True})
    for given, form in itertools.product(info.optim_inputs_func(device="cpu", dtype=dtype), forms):
        kwargs = {**given.kwargs, **form}
        yield partial(Trial, str(kwargs), partial(_run_optimizer, info, kwargs, dtype))


@dataclass
class Suite:
    title: str
    entries: dict
    dtypes: Callable
    trials: Callable


def _ops(wanted=lambda op: True):
    return {op.full_name: op for op in databases.op_db if wanted(op)}


def _foreach_ops():
    kinds = "unary", "binary", "pointwise", "reduce", "other"
    return {op.name: op for kind in kinds for op in getattr(databases, f"foreach_{kind}_op_db")}


def _supported(op):
    return op.supported_dtypes("cpu")


SUITES = {
    "forward": Suite("`op_db`, forward", _ops(), _supported, forward),
    "gradients": Suite(
        "`op_db`, gradients",
        _ops(lambda op: op.supports_autograd),
        lambda op: set(op.supported_backward_dtypes("cpu")) & set(_supported(op)) & set(INEXACT),
        gradients,
    ),
    "out": Suite("`op_db`, `out=`", _ops(lambda op: op.supports_out), _supported, out),
    "inplace": Suite("`op_db`, in place", _ops(lambda op: op.inplace_variant), _supported, inplace),
    "noncontiguous": Suite(
        "`op_db`, non-contiguous",
        # as_strided addresses the storage, so its samples hold for their own layout only.
        _ops(lambda op: not op.name.startswith("as_strided")),
        _supported,
        noncontiguous,
    ),
    "channels_last": Suite(
        "`op_db`, channels last",
        _ops(lambda op: not op.name.startswith("as_strided")),
        lambda op: set(_supported(op)) & {torch.float32},
        channels_last,
    ),
    "errors": Suite(
        "`op_db`, `error_inputs`",
        _ops(lambda op: op.error_inputs_func),
        lambda op: [torch.float32],  # the samples choose their own dtypes
        errors,
    ),
    "foreach": Suite("foreach databases", _foreach_ops(), _supported, foreach),
    "modules": Suite(
        "`module_db`", {info.name: info for info in module_db}, lambda info: info.dtypes, modules
    ),
    "optimizers": Suite(
        "`optim_db`",
        {info.name: info for info in optim_db},
        lambda info: INEXACT if info.supports_complex else FLOATS,
        optimizers,
    ),
    "lowered": Suite(
        "lowered overloads, called directly",
        {name: overloads.find(name) for name in sorted(tarry._C.lowered_op_counts())},
        lambda overload: DTYPES,
        lowered,
    ),
}
