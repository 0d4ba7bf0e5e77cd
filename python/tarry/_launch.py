"""Starts ranks on this machine, or joins those that `torchrun` has started.

The variables here are those by which PyTorch's launchers talk to their ranks.
"""

import os
import socket
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

from tarry import _callbacks, _devices, _plugins
from tarry._config import config
from tarry._native import native

# After one rank has failed, the others get this long to exit, and as long again after SIGTERM.
_GRACE_SECONDS = 3

_CPUS = Path("/sys/devices/system/cpu")


def _place_of(cpu: int) -> tuple[int, int, int]:
    """Returns a CPU's NUMA node, socket and core: a sort key that keeps neighbours together."""
    folder = _CPUS / f"cpu{cpu}"
    node = next((int(link.name[4:]) for link in folder.glob("node[0-9]*")), 0)
    try:
        package = int((folder / "topology/physical_package_id").read_text())
        return node, package, int((folder / "topology/core_id").read_text())
    except (OSError, ValueError):
        return node, 0, cpu


def _share_of(cpus: Iterable[int], rank: int, ranks: int) -> list[int]:
    """A rank gets a whole node if there is one for each, as nodes may differ in size."""
    places = {cpu: _place_of(cpu) for cpu in cpus}
    nodes = sorted({place[0] for place in places.values()})
    if len(nodes) == ranks:
        return [cpu for cpu, place in places.items() if place[0] == nodes[rank]]
    order = sorted(places, key=places.__getitem__)
    return order[rank * len(order) // ranks : (rank + 1) * len(order) // ranks]


def _take_share_of_cores(rank: int, ranks: int, threads: int) -> None:
    cpus = os.sched_getaffinity(0)
    if 1 < ranks <= len(cpus):
        os.sched_setaffinity(0, _share_of(cpus, rank, ranks))
    torch.set_num_threads(max(threads // ranks, 1))


def _run_rank(fn: Callable[..., object], args: Sequence[Any], init_process_group: bool) -> None:
    _devices.configure_rank(
        _number("LOCAL_RANK"), _number("LOCAL_WORLD_SIZE"), _number("WORLD_SIZE")
    )
    owns_group = init_process_group and not dist.is_initialized()
    if owns_group:
        dist.init_process_group(
            native.device_name,
            store=_store(),
            rank=_number("RANK"),
            world_size=_number("WORLD_SIZE"),
        )
    fn(_number("RANK"), *args)
    # Finish here: a forked rank runs no exit handlers, and their errors would not fail the job.
    native.sync(True)
    if errors := _callbacks.finish():
        for error in errors[1:]:
            traceback.print_exception(error)
        raise errors[0]
    native.drain_collectives()
    if owns_group and dist.is_initialized():
        dist.destroy_process_group()


def _number(variable: str) -> int:
    return int(os.environ[variable])


def _store() -> dist.Store:
    """Uses a fresh prefix, as the launcher's store keeps dead ranks' addresses after a restart."""
    global _groups
    _groups += 1
    store, _, _ = next(dist.rendezvous("env://"))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(f"tarry/{attempt}/{_groups}", store)


_groups = 0


def _start_rank(rank: int, variables: dict[str, str], threads: int, device: str, *job: Any) -> None:
    config.device = device
    os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
    _take_share_of_cores(rank, _number("WORLD_SIZE"), threads)
    _run_rank(*job)


def default_nprocs() -> int:
    """How many ranks `launch` starts by default."""
    plugin = _plugins.find_plugin()
    if plugin is None:
        return int(config.cpu_ranks) or len({_place_of(cpu)[0] for cpu in os.sched_getaffinity(0)})
    if (chips := plugin.physical_chip_count()) < 1:
        raise RuntimeError(f"the plugin {config.device!r} finds no chips to launch on")
    return chips


def launch(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    start_method: str = "spawn",
    *,
    init_process_group: bool = True,
) -> None:
    """Runs `fn(rank, *args)` on every rank, with the default process group ready.

    It starts `nprocs` processes, by default one for each NUMA node or each of a plugin's chips, and
    divides the cores between them. A function from a notebook needs `start_method="fork"`. If a
    rank fails, the others are stopped, and its error is raised. Under `torchrun` this process is
    one rank, and calls `fn`.
    """
    if nprocs is not None and (not isinstance(nprocs, int) or nprocs < 1):
        raise ValueError(f"nprocs must be an integer of at least 1, not {nprocs!r}")
    if dist.is_torchelastic_launched():
        # torchrun gives each rank one thread, unless the user has asked for a number.
        if os.environ.get("OMP_NUM_THREADS") == "1":
            cores = len(set(map(_place_of, os.sched_getaffinity(0))))
            _take_share_of_cores(_number("LOCAL_RANK"), _number("LOCAL_WORLD_SIZE"), cores)
        _run_rank(fn, args, init_process_group)
        return

    ranks = nprocs or default_nprocs()
    # Given only a host's name, the store would listen on every interface.
    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    host, port = listener.getsockname()
    variables = {
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "MASTER_ADDR": host,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    job = variables, torch.get_num_threads(), _plugins.selected_name(), fn, args, init_process_group
    context = torch.multiprocessing.start_processes(
        _start_rank, job, ranks, join=False, start_method=start_method
    )
    try:
        # The store starts last, as a rank forked while its thread looks up a peer's name would
        # inherit the resolver's lock, held. Until then the ranks wait in the listener's queue.
        _server = dist.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        while not context.join(grace_period=_GRACE_SECONDS):
            pass
    finally:
        for process in context.processes:
            process.kill()
            process.join()
