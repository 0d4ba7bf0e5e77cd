"""Starts the ranks, and leaves the default process group to the script."""

import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed as dist

from torch_xla import _engine, _ranks
from torch_xla._engine import tarry


def _move_master_port() -> None:
    """Joins the launcher's store now, and lets rank 0 serve `env://` on a free port.

    Scripts often set their own `MASTER_PORT`, on which the launcher does not listen.
    """
    store = _ranks.store()
    if _ranks.rank() == 0:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            store.set("port", str(unused.getsockname()[1]))
    os.environ["MASTER_PORT"] = store.get("port").decode()
    del os.environ["TORCHELASTIC_USE_AGENT_STORE"]


def _run(_: int, fn: Callable[..., object], args: Sequence[Any]) -> None:
    _engine.start()
    if not dist.is_torchelastic_launched():
        _move_master_port()
    fn(_ranks.local_rank(), *args)


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls `fn(index, *args)` on each rank, and waits for all, even without `join`."""
    _engine.reread_environment()
    if nprocs == 1:
        if (plugin := tarry.find_plugin()) is not None:
            plugin.configure_single_process()
        fn(_ranks.local_rank(), *args)
    else:
        tarry.launch(_run, (fn, args), nprocs, start_method, init_process_group=False)


def launch(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    start_method: str = "spawn",
    debug_single_process: bool = False,
) -> None:
    """Calls `fn(index, *args)` on each rank. Under `torchrun`, this process is one of them."""
    spawn(fn, args, 1 if debug_single_process else None, start_method=start_method)
