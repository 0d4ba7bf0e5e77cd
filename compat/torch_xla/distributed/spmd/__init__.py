"""Left out: sharding annotations. Transformers imports this module in every program."""

from torch_xla._left_out import SPMD, refuse_all
from torch_xla.distributed.spmd import debugging, xla_sharding

__all__ = ["debugging", "get_global_mesh", "xla_sharding"]
__getattr__ = refuse_all(SPMD)


def get_global_mesh() -> None:
    """Always None. Code that supports both sharded and unsharded runs calls this."""
