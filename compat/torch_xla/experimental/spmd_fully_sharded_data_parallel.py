"""FSDPv2: shards parameters and outputs, and leaves the collectives to the partitioner."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from torch_xla import _engine, _trainer, _wrapper
from torch_xla._engine import tarry
from torch_xla.distributed import spmd
from torch_xla.distributed.fsdp import wrap

_INNER = "_orig_module."


def _hide_wrapper(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix + _INNER)]:
        state[prefix + key.removeprefix(prefix + _INNER)] = state.pop(key)


def _show_wrapper(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        state[prefix + _INNER + key.removeprefix(prefix).removeprefix(_INNER)] = state.pop(key)


class SpmdFullyShardedDataParallel(_wrapper.Wrapper):
    """Its state dict has the plain model's keys. It also loads those that name the wrappers."""

    _child = "_orig_module"

    def __init__(
        self,
        module: nn.Module,
        *,
        mesh: spmd.Mesh | None = None,
        shard_output: Callable[[Any, spmd.Mesh], object] | None = None,
        auto_wrap_policy: Callable[..., bool] | None = None,
        auto_wrapper_callable: Callable[..., nn.Module] | None = None,
        extra_data_axis: str | None = None,
    ) -> None:
        super().__init__()
        if isinstance(module, SpmdFullyShardedDataParallel):
            raise RuntimeError("the module is wrapped already; wrap the inner modules first")
        if (mesh := mesh or spmd.get_global_mesh()) is None:
            raise ValueError("FSDPv2 needs a mesh: pass one, or call set_global_mesh")
        self._batch_axes = ("fsdp",) if extra_data_axis is None else (extra_data_axis, "fsdp")
        for axis in self._batch_axes:
            if mesh.get_axis_name_idx(axis) is None:
                raise ValueError(f"The mesh must have an axis named {axis!r}.")
        if auto_wrap_policy is not None:
            wrap.recursive_wrap(
                module,
                auto_wrap_policy,
                auto_wrapper_callable or SpmdFullyShardedDataParallel,
                set(),
                set(),
                only_wrap_children=True,
                mesh=mesh,
                shard_output=shard_output,
                **({"extra_data_axis": extra_data_axis} if extra_data_axis else {}),
            )
        self._orig_module = module.to(_engine.resolve(None))
        self._mesh, self._shard_output = mesh, shard_output
        tarry.spmd.shard_parameters(module, mesh._own)
        self.register_state_dict_post_hook(_hide_wrapper)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_show_wrapper)  # type: ignore[no-untyped-call]
        if (trainer := _trainer.constructing_trainer()) is not None:
            _trainer.adopt(trainer, self)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        output = self._orig_module(*args, **kwargs)
        (self._shard_output or self._shard_batch)(output, self._mesh)
        return output

    def _shard_batch(self, output: Any, mesh: spmd.Mesh) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        if not isinstance(first, Tensor):
            raise RuntimeError(
                f"FSDPv2 cannot shard output of type {type(output).__name__!r}: pass shard_output"
            )
        spmd.mark_sharding(first, mesh, (self._batch_axes, *[None] * first.dim())[: first.dim()])
