"""The name that `distributed.spmd` had before."""

from torch_xla.distributed.spmd import *  # noqa: F403
