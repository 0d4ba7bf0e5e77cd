"""ATen overloads by name: which are Core ATen, and samples made from a schema alone.

The databases go through the Python API, which never reaches some overloads (`add.Scalar`).
"""

import functools
import itertools
import re

import torch
from torch.testing import make_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.conformance.transfer import map_leaves, move

SHAPE = (5, 5)
# Words of overloads' names, and what `op_db` calls the functions that reach them.
SYNONYMS = {
    "reflection_pad": "pad.reflect",
    "replication_pad": "pad.replicate",
    "upsample_": "interpolate.",
    "col2im": "unfold",
    "_kernel": "",
    "_forward_only": "",
    "_legit": "",
}


def find(name):
    """The overload called, for example, "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _inputs(overload):
    factory_options = ("dtype", "layout", "device", "pin_memory")
    arguments = overload._schema.arguments
    return [(a.name, str(a.type)) for a in arguments if not (a.is_out or a.name in factory_options)]


@functools.cache
def is_core(name):
    """Whether this is a Core ATen op, or the `out=` or in-place form of one."""
    if not name.startswith("aten::"):
        return False
    overload = find(name)
    functional = getattr(torch.ops.aten, overload._opname.removesuffix("_"), None)
    relatives = [getattr(functional, o) for o in functional.overloads()] if functional else []
    return torch.Tag.core in overload.tags or any(
        torch.Tag.core in other.tags and _inputs(other) == _inputs(overload) for other in relatives
    )


def _choices(overload, argument, dtype):
    """Values to try for one argument; none where a wrong guess could crash a CPU kernel."""

    def tensor(dtype=dtype, shape=SHAPE):
        return make_tensor(shape, dtype=dtype, device="cpu", low=0, high=5, exclude_zero=True)

    kind, name = str(argument.type), argument.name
    if argument.is_out and "_int_mm" in overload.name():  # it does not resize
        return [torch.empty(SHAPE, dtype=torch.int32)]
    if argument.is_out:
        options = dict.fromkeys([dtype, torch.float32, torch.int64, torch.bool])
        return [torch.empty(0, dtype=option) for option in options] if kind == "Tensor" else []
    if name == "device":
        return [torch.device("cpu")]
    if name == "dtype":
        return [dtype]
    if name == "rounding_mode":
        return ["floor", "trunc"]
    if name == "stable":
        return [True, False]
    if name == "dim":
        return [[1]] if "List" in kind else [1]
    if name == "indices" and kind == "List[Optional[Tensor]]":
        return [[None, torch.randperm(SHAPE[1])]]
    if name in ("n", "m", "steps", "from", "to", "num_samples") and "int" in kind:
        return [1 if name == "from" else 5]
    if name == "lr" and kind == "Tensor":
        return [torch.tensor(0.5)]
    if name == "state_steps":
        return [[torch.tensor(2.0), torch.tensor(2.0)]]
    if name == "max_exp_avg_sqs":
        return [[]]
    if overload.name() == "aten::addmv_" and name in ("self", "vec"):
        return [tensor(shape=SHAPE[:1])]
    if "_int8pack" in overload.name() and name != "scales":  # its kernel reads whole vectors
        return [tensor(dtype if name == "self" else torch.int8, (SHAPE[0], 32))]
    if name == "codes" or (name in ("self", "mat2") and "_int_mm" in overload.name()):
        return [tensor(torch.int8)]
    if name == "scales" and kind == "Tensor":
        return [tensor(shape=SHAPE[:1]), tensor(shape=(SHAPE[0], 1))]
    if "grouped_mm" in overload.name() and name == "ends":
        return [torch.tensor([2, 2, 5], dtype=torch.int32)]
    if "_weight_norm" in overload.name() and name in ("g", "saved_g", "saved_norms"):
        return [tensor(shape=(1, SHAPE[1]))]
    if "_weight_norm" in overload.name() and kind == "Tensor":
        return [tensor()]
    if "linalg_cross" in overload.name() and kind == "Tensor":
        return [tensor(shape=(SHAPE[0], 3))]
    if "im2col" in overload.name():
        return [tensor(shape=(2, *SHAPE)) if kind == "Tensor" else [2, 1]]
    if name == "boundaries":
        return [tensor(shape=SHAPE[:1])]
    if name == "group_size":
        return [SHAPE[1]]
    if name == "size":
        return [list(SHAPE)]
    if name in ("condition", "mask"):
        return [make_tensor(SHAPE, dtype=torch.bool, device="cpu")]
    if name == "index":
        return [torch.rand(SHAPE).argsort(1), torch.randperm(SHAPE[1])] * (kind == "Tensor")
    if "Optional[number]" in kind or (name, kind) == ("max", "number"):
        return [2]
    if argument.has_default_value():
        return [argument.default_value]
    return {
        "Tensor": [tensor(), tensor(shape=())],
        "List[Tensor]": [[tensor(), tensor()]],
        "number": [2],
        "List[number]": [[2, 3]],
        "float": [0.5],
        "bool": [False],
    }.get(kind, [None] * kind.startswith("Optional"))


def samples(overload, dtype):
    """Yield `(args, kwargs)` that the CPU accepts, if the schema is plain enough to guess them."""
    # These kernels trust their callers to have checked the shapes.
    trusting = (
        "_thnn_",
        "batch_norm",
        "_loss",
        "attention",
        "_bag",
        "dist_",
        "grid_",
        "pool",
        "entropy",
    )
    if any(word in overload.name() for word in trusting):
        return
    schema = overload._schema.arguments
    guesses = itertools.product(*(_choices(overload, argument, dtype) for argument in schema))
    for values in itertools.islice(guesses, 32):
        pairs = list(zip(schema, values, strict=True))
        args = tuple(value for argument, value in pairs if not argument.kwarg_only)
        kwargs = {argument.name: value for argument, value in pairs if argument.kwarg_only}
        trial_args, trial_kwargs = move((args, kwargs), "cpu")
        try:
            overload(*trial_args, **trial_kwargs)
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        yield args, kwargs


def stem(overload):
    """What the names of the `op_db` entries that may reach it contain, without underscores."""
    name = overload._opname
    for word, synonym in SYNONYMS.items():
        name = name.replace(word, synonym)
    return re.sub(r"native|dense|backward|forward|with_indices|_data|\dd|_", "", name)


class Eavesdropper(TorchDispatchMode):
    """Collects `(args, kwargs)` for an overload from the calls to it or to its functional form."""

    def __init__(self, overload):
        super().__init__()
        self.overload, self.calls = overload, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        wanted, kwargs = self.overload, kwargs or {}
        if function._opname != wanted._opname.removesuffix("_forward_only") or _inputs(
            function
        ) != _inputs(wanted):
            return function(*args, **kwargs)
        kept_args, kept_kwargs = map_leaves(_snapshot, (args, kwargs))
        result = function(*args, **kwargs)
        outs = [argument.name for argument in wanted._schema.arguments if argument.is_out]
        results = result if isinstance(result, tuple) else (result,)
        if outs and all(isinstance(tensor, torch.Tensor) for tensor in results):
            kept_kwargs |= dict(zip(outs, map(torch.ones_like, results), strict=True))
        if all(name in kept_kwargs for name in outs):
            self.calls.append((kept_args, kept_kwargs))
        return result


def _snapshot(leaf):
    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf
