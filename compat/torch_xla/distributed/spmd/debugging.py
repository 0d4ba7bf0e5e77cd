"""Pictures of shardings."""

import math
import re
from typing import Any

from torch import Tensor

from torch_xla import _sharding, runtime
from torch_xla.distributed.spmd.xla_sharded_tensor import unwrap_sharded_tensor


def visualize_sharding(sharding: str, **options: Any) -> str:
    """Prints and returns a grid with the devices of each tile. It has a column for each part of
    the last axis, and a row for each combination of parts of the others."""
    if found := re.fullmatch(
        r"\{devices=\[([\d,]+)\]([\d,]+)( last_tile_dim_replicate)?\}", sharding
    ):
        grid, devices = ([int(n) for n in found[i].split(",")] for i in (1, 2))
        replicas = grid.pop() if found[3] else 1
    elif sharding in ("", "{replicated}"):
        grid, devices = [1], list(range(runtime.global_runtime_device_count()))
        replicas = len(devices)
    else:
        raise ValueError(f"{sharding!r} is not a sharding that lists its devices")
    if math.prod(grid) * replicas != len(devices):
        raise ValueError(f"{sharding!r} does not have a device for each tile")
    groups = (devices[i : i + replicas] for i in range(0, len(devices), replicas))
    cells = [f" {runtime.device_type()} {','.join(map(str, group))} " for group in groups]
    width, columns = max(map(len, cells)), grid[-1]
    rule = "+" + ("-" * width + "+") * columns
    rows = (
        "|".join(c.center(width) for c in cells[i : i + columns])
        for i in range(0, len(cells), columns)
    )
    picture = rule + "".join(f"\n|{row}|\n{rule}" for row in rows)
    print(picture)
    return picture


def visualize_tensor_sharding(t: Tensor, **options: Any) -> str:
    return visualize_sharding(_sharding.get_xla_sharding_spec(unwrap_sharded_tensor(t)))
