"""Rank numbers, and the store that the ranks use for rendezvous."""

import itertools
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed as dist

Groups = Sequence[Sequence[int]] | None

_stores: list[dist.Store] = []
_meetings = itertools.count()

os.register_at_fork(after_in_child=_stores.clear)


def size() -> int:
    """The world size: from the launcher's environment, or else from the default process group."""
    if "WORLD_SIZE" in os.environ:
        return int(os.environ["WORLD_SIZE"])
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    if "RANK" in os.environ:
        return int(os.environ["RANK"])
    return dist.get_rank() if dist.is_initialized() else 0


def local_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", size()))


def local_rank() -> int:
    if "LOCAL_WORLD_SIZE" in os.environ and "LOCAL_RANK" in os.environ:
        return int(os.environ["LOCAL_RANK"])
    return rank() % local_size()


def members(groups: Groups) -> tuple[int, ...]:
    """The ranks that share a group with this one, in the group's order."""
    if not groups:
        return tuple(range(size()))
    listed = [member for group in groups for member in group]
    if len(set(listed)) < len(listed) or not set(listed) <= set(range(size())):
        raise ValueError(f"groups must name ranks below {size()}, each once; got {groups}")
    for group in groups:
        if rank() in group:
            return tuple(group)
    raise ValueError(f"rank {rank()} is in none of the groups {groups}")


def store() -> dist.Store:
    if not _stores:
        if "WORLD_SIZE" in os.environ:
            shared, _, _ = next(dist.rendezvous("env://"))
        else:
            shared = dist.distributed_c10d._get_default_store()
        # torchrun's store outlives a restart, with the addresses of the ranks that died.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        _stores.append(dist.PrefixStore(f"torch_xla/{attempt}", shared))
    return _stores[0]


def meet(url: str, **options: Any) -> Iterator[tuple[dist.Store, int, int]]:
    """The handler of `init_method="xla://"`. Without a launcher, the URL gives the world size."""
    query = urllib.parse.urlparse(url).query
    if size() > 1:
        yield dist.PrefixStore(f"meeting/{next(_meetings)}", store()), rank(), size()
    elif urllib.parse.parse_qs(query).get("world_size", ["1"]) == ["1"]:
        yield dist.HashStore(), 0, 1
    else:
        host, port = (
            os.environ.get("MASTER_ADDR", "localhost"),
            os.environ.get("MASTER_PORT", 12355),
        )
        yield from dist.rendezvous(f"tcp://{host}:{port}?{query}", **options)
