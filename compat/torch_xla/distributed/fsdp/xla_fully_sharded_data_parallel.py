"""The wrapper that shards a module's parameters.

It does not use PyTorch's `fully_shard`, whose shards are DTensors on a default process group.
Scripts for this interface have no such group, and save and clip their shards as plain tensors.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from torch_xla import _engine, _ranks, _steps, _trainer, _wrapper
from torch_xla._ranks import Groups
from torch_xla.core import _collectives
from torch_xla.distributed.fsdp import _full_parameters, _meta, _shards, wrap
from torch_xla.distributed.fsdp.state_dict_utils import _join, _original_name

_DTYPES = torch.float32, torch.float16, torch.bfloat16


class _Wrapper(_wrapper.Wrapper):
    _child = "_fsdp_wrapped_module"

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._fsdp_wrapped_module = module
        self.training = module.training


class XlaFullyShardedDataParallel(_Wrapper):
    """Keeps one shard of each parameter, and gathers the rest while the module runs.

    Parameters of inner wrappers are left to them. Make the optimizer after wrapping, and call its
    own `step`: the backward pass has already averaged the gradients.
    """

    def __init__(
        self,
        module: nn.Module,
        reshard_after_forward: bool = True,
        flatten_parameters: bool = False,
        execute_sharding_on_init: bool = True,
        optimization_barrier_in_forward: bool = True,
        optimization_barrier_in_backward: bool = True,
        sync_on_finalization: bool = False,
        disable_reshard_on_root: bool = True,
        compute_dtype: torch.dtype | None = None,
        buffer_dtype: torch.dtype | None = None,
        fp32_reduce_scatter: bool = False,
        sharding_groups: Groups = None,
        sharding_rank: int | None = None,
        sharding_world_size: int | None = None,
        shard_param_on_dim_0: bool = False,
        pin_layout_in_collective_ops: bool = True,
        reduce_scatter_bucket_size_mb: int | None = 0,
        coalesce_all_gather_ops: bool = False,
        auto_wrap_policy: Callable[..., bool] | None = None,
        auto_wrapper_callable: Callable[..., nn.Module] | None = None,
        param_init_fn: Callable[[nn.Module], object] | None = None,
        _shard_size_multiple: int = 128,
        _use_xla_patched_linear: bool = True,
    ) -> None:
        _check_module(module, is_auto_wrapped=auto_wrap_policy is not None)
        for name, dtype in (("compute_dtype", compute_dtype), ("buffer_dtype", buffer_dtype)):
            if dtype is not None and dtype not in _DTYPES:
                raise ValueError(f"{name} must be one of {_DTYPES}, not {dtype!r}")
        ranks = _members(sharding_groups, sharding_rank, sharding_world_size)
        if auto_wrap_policy is not None:
            wrap.recursive_wrap(
                module,
                auto_wrap_policy,
                auto_wrapper_callable or XlaFullyShardedDataParallel,
                ignored_modules=(),
                ignored_params=(),
                only_wrap_children=True,
                reshard_after_forward=reshard_after_forward,
                flatten_parameters=flatten_parameters,
                execute_sharding_on_init=execute_sharding_on_init,
                optimization_barrier_in_forward=optimization_barrier_in_forward,
                optimization_barrier_in_backward=optimization_barrier_in_backward,
                compute_dtype=compute_dtype,
                buffer_dtype=buffer_dtype,
                fp32_reduce_scatter=fp32_reduce_scatter,
                sharding_groups=sharding_groups,
                sharding_rank=sharding_rank,
                sharding_world_size=sharding_world_size,
                shard_param_on_dim_0=shard_param_on_dim_0,
                param_init_fn=param_init_fn,
            )

        super().__init__(module)
        self.reshard_after_forward = reshard_after_forward
        self.disable_reshard_on_root = disable_reshard_on_root
        self.flatten_parameters = flatten_parameters
        self.compute_dtype = compute_dtype or torch.float32
        self.buffer_dtype = buffer_dtype or self.compute_dtype
        self.sharding_groups = sharding_groups
        self.rank, self.world_size = ranks.index(_ranks.rank()), len(ranks)
        self._ranks = ranks
        self._is_root = True
        self._options = _full_parameters.Options(
            compute_dtype,
            fp32_reduce_scatter,
            cuts_forward=optimization_barrier_in_forward,
            cuts_backward=optimization_barrier_in_backward,
            gradient_divisor=len(ranks),
        )

        modules, inner = _partition(module)
        for wrapper in inner:
            wrapper._is_root = False
        holders = _shards.unsharded(modules)  # materializing can untie weights
        _meta.materialize(modules, inner, param_init_fn)
        self._slots = _shards.shard_parameters(
            modules, holders, ranks, flatten_parameters, shard_param_on_dim_0
        )
        _move_buffers(modules, buffer_dtype or compute_dtype)
        del holders  # the cut would store every full parameter that is still referred to
        if execute_sharding_on_init:
            _steps.cut()
        if (trainer := _trainer.constructing_trainer()) is not None:
            _trainer.adopt_shards(trainer, self)

    @property
    def module(self) -> nn.Module:
        """PyTorch/XLA has a second wrapper here, so its users write `model.module.module`."""
        return _Wrapper(self._fsdp_wrapped_module)

    @property
    def sharded_params(self) -> list[nn.Parameter]:
        return list(dict.fromkeys(slot.shard.parameter for slot in self._slots))

    @property
    def params_with_grad(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.grad is not None]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.compute_dtype != torch.float32:
            args, kwargs = tree_map_only(Tensor, self._cast, (args, kwargs))
        # The root's backward pass usually comes next.
        keeps = self._is_root and self.disable_reshard_on_root
        reshards = self.reshard_after_forward and not keeps
        module = self._fsdp_wrapped_module
        return _full_parameters.call(module, args, kwargs, self._slots, self._options, reshards)

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.compute_dtype) if tensor.is_floating_point() else tensor

    def _wrappers(self) -> list["XlaFullyShardedDataParallel"]:
        return [m for m in self.modules() if isinstance(m, XlaFullyShardedDataParallel)]

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Accumulates full gradients on each rank, for the next backward pass outside to reduce."""
        before = [(w._options, w._options.reduces_gradients) for w in self._wrappers()]
        for options, _ in before:
            options.reduces_gradients = False
        try:
            yield
        finally:
            for options, previous in before:
                options.reduces_gradients = previous

    def set_gradient_divide_factors(self, pre: float, post: float, recursive: bool) -> None:
        """Divides the sum of the gradients by `pre * post`. Two ones mean the average."""
        for wrapper in self._wrappers() if recursive else [self]:
            averages = (pre, post) == (1, 1)
            wrapper._options.gradient_divisor = wrapper.world_size if averages else pre * post

    @torch.no_grad()
    def clip_grad_norm_(
        self, max_norm: float, norm_type: float | str = 2.0, groups: Groups = None
    ) -> Tensor:
        """Clips by the norm over all ranks, or over this rank's group, and returns that norm."""
        if not self._is_root:
            raise RuntimeError("call clip_grad_norm_ on the outermost wrapper")
        if not (order := float(norm_type)) > 0:
            raise ValueError(f"norm_type must be positive, not {norm_type}")
        gradients = [p.grad for p in self.parameters() if p.grad is not None]
        own = nn.utils.get_total_norm(gradients, order).to(_engine.resolve(None))
        reduction, power = ("max", 1) if order == math.inf else ("sum", order)
        norm: Tensor = _collectives.all_reduce(reduction, own**power, groups=groups) ** (1 / power)
        nn.utils.clip_grads_with_norm_(self.parameters(), max_norm, norm)
        return norm

    def get_original_names_and_sharded_parameters(self) -> list[tuple[str, nn.Parameter]]:
        return [(_original_name(name), parameter) for name, parameter in self.named_parameters()]

    def get_shard_metadata(self) -> dict[str, Any]:
        """What consolidation needs besides each rank's `state_dict()`. It has only plain types."""
        if any(wrapper._ranks != self._ranks for wrapper in self._wrappers()):
            raise ValueError("wrappers with different sharding_groups cannot be consolidated")
        keys = {parameter: key for key, parameter in self.named_parameters()}
        parameters, buffers = {}, {}
        for prefix, module in self.named_modules(remove_duplicate=False):
            for name, slot in _shards.slots_of(module).items():
                shard = slot.shard
                start, shape = sum(shard.sizes[: slot.position]), shard.shapes[slot.position]
                parameters[_join(prefix, name)] = keys[shard.parameter], start, tuple(shape)
            for name, dtype in vars(module).get("_fsdp_buffer_dtypes", {}).items():
                buffers[_join(prefix, name)] = {"_orig_dtype": dtype}
        return {
            "parameter_info": parameters,
            "shard_keys": [key for key, _ in self.named_parameters(remove_duplicate=False)],
            "buffer_info": buffers,
            "world_size": self.world_size,
            "rank": self.rank,
        }

    def extra_repr(self) -> str:
        names = "world_size", "rank", "compute_dtype", "flatten_parameters", "reshard_after_forward"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def _check_module(module: nn.Module, is_auto_wrapped: bool) -> None:
    kind = type(module).__name__
    if not isinstance(module, nn.Module):
        raise TypeError(f"only a module can be sharded, not a {kind}")
    if isinstance(module, XlaFullyShardedDataParallel):
        raise RuntimeError("the module is already wrapped; wrap children before their parent")
    if getattr(module.forward, "__func__", None) is nn.Module.forward:
        raise RuntimeError(f"a {kind} has no forward pass to gather its parameters for")
    if is_auto_wrapped:
        for name, child in module.named_modules():
            if isinstance(child, XlaFullyShardedDataParallel):
                raise ValueError(f"auto_wrap_policy cannot apply: {name!r} is already wrapped")


def _members(groups: Groups, rank: int | None, world_size: int | None) -> tuple[int, ...]:
    ranks = _ranks.members(groups)
    for name, given, actual in (
        ("sharding_rank", rank, ranks.index(_ranks.rank())),
        ("sharding_world_size", world_size, len(ranks)),
    ):
        if groups and given not in (None, actual):
            raise ValueError(f"{name} is {given}, but the group {list(ranks)} makes it {actual}")
    return ranks


def _partition(root: nn.Module) -> tuple[list[nn.Module], list[XlaFullyShardedDataParallel]]:
    """The modules outside all inner wrappers, starting with the root, and those wrappers."""
    found: dict[nn.Module, None] = {}

    def visit(module: nn.Module) -> None:
        if module not in found:
            found[module] = None
            if not isinstance(module, XlaFullyShardedDataParallel):
                for child in module.children():
                    visit(child)

    visit(root)
    wrappers = [module for module in found if isinstance(module, XlaFullyShardedDataParallel)]
    return [module for module in found if module not in wrappers], wrappers


def _move_buffers(modules: list[nn.Module], dtype: torch.dtype | None) -> None:
    moved: dict[Tensor, Tensor] = {}
    for module in modules:
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            wanted = dtype if dtype and buffer.is_floating_point() else buffer.dtype
            if wanted != buffer.dtype:
                vars(module).setdefault("_fsdp_buffer_dtypes", {}).setdefault(name, buffer.dtype)
            if buffer not in moved:
                moved[buffer] = buffer.to(_engine.resolve(None), wanted)
            setattr(module, name, moved[buffer])
