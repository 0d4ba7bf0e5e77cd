"""Whole jobs: how they start, fail and restart."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

import tarry
from tarry import _launch
from tests import DEVICE
from tests.distributed.support import on_ranks, wait_for_file

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def assert_same_weights(path, reference):
    torch.testing.assert_close(*(torch.load(file, "cpu")["model"] for file in (path, reference)))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The example's last checkpoint, from ranks that it starts itself."""
    path = tmp_path_factory.mktemp("example") / "checkpoint.pt"
    command = [sys.executable, EXAMPLE, "--nprocs=2", f"--checkpoint={path}"]
    losses = subprocess.check_output(command, text=True, timeout=300).split()[3::4]
    assert len(losses) == 5 and float(losses[-1]) < float(losses[0])
    return path


def look_around(rank, cores):
    dist.all_gather_object(shares := [None, None], os.sched_getaffinity(0))
    assert set.union(*shares) == cores and (len(cores) < 2 or not set.intersection(*shares))
    assert torch.get_num_threads() <= len(shares[rank])
    for process in (psutil.Process(), psutil.Process().parent()):
        hosts = {connection.laddr.ip for connection in process.net_connections("tcp")}
        assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_local_ranks_divide_the_cores_and_stay_on_loopback():
    on_ranks(look_around, 2, os.sched_getaffinity(0))


def test_each_numa_node_gets_a_rank(tmp_path, monkeypatch):
    # One socket has two nodes of unequal size. CPU i + 5 is the second thread of core i.
    for cpu in range(10):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/node{int(cpu % 5 >= 3)}").touch()
        (tmp_path / f"cpu{cpu}/topology/physical_package_id").write_text("0")
        (tmp_path / f"cpu{cpu}/topology/core_id").write_text(str(cpu % 5))
    monkeypatch.setattr(_launch, "_CPUS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(10)))
    assert _launch.default_nprocs() == 2
    assert sorted(_launch._share_of(range(10), 1, 2)) == [3, 4, 8, 9]
    assert sorted(_launch._share_of(range(10), 1, 5)) == [1, 6]


def die(rank, how, folder):
    (folder / str(os.getpid())).touch()
    dist.barrier()
    if rank == 2:
        wait_for_file(folder / "never")
    dist.all_reduce(x := torch.ones(2, device=DEVICE))
    tarry.sync()
    if rank == 1 and how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 1:
        raise KeyError("a mistake")
    x.cpu()


@pytest.mark.parametrize(("how", "message"), [("killed", "SIGKILL"), ("raises", "a mistake")])
def test_a_failed_rank_ends_the_job(how, message, tmp_path):
    with pytest.raises(Exception, match=f"(?is)process 1 terminated.*{message}"):
        on_ranks(die, 3, how, tmp_path)
    processes = [int(file.name) for file in tmp_path.iterdir()]
    assert len(processes) == 3 and not any(map(psutil.pid_exists, processes))


@contextlib.contextmanager
def job(command, **variables):
    """Ends the job and its ranks, if the test does not get to its end."""
    process = subprocess.Popen(command, env={**os.environ, **variables})
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def test_training_goes_on_after_torchrun_restarts_it(reference, tmp_path):
    # Rank 1 is killed in the third epoch of the first attempt.
    script = tmp_path / "doomed.py"
    script.write_text(f"""
import itertools, os, runpy, tarry
steps, optimizer_step = itertools.count(1), tarry.optimizer_step
def step(optimizer):
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    if os.environ["RANK"] == "1":
        open({str(tmp_path / "steps")!r} + attempt, "a").write("x")
        if next(steps) == 40 and attempt == "0":
            os.kill(os.getpid(), 9)
    optimizer_step(optimizer)
tarry.optimizer_step = step
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
""")
    checkpoint = tmp_path / "checkpoint.pt"
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    with job(
        [*TORCHRUN, *options, script, f"--checkpoint={checkpoint}"], GLOO_SOCKET_IFNAME="lo"
    ) as process:
        assert process.wait(300) == 0
    assert len((tmp_path / "steps1").read_text()) == 3 * 16
    assert_same_weights(checkpoint, reference)


@pytest.fixture
def two_hosts():
    """Network namespaces with one cable between them."""
    names = [f"tarry-{os.getpid()}-{i}" for i in range(2)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("making a network namespace takes root and iproute2")
    commands = [
        f"netns add {names[1]}",
        f"link add cable netns {names[0]} type veth peer cable netns {names[1]}",
    ]
    for i, name in enumerate(names):
        settings = f"address add 10.0.0.{i + 1}/24 dev cable", "link set cable up", "link set lo up"
        commands += [f"-n {name} {setting}" for setting in settings]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_the_example_runs_on_two_hosts(two_hosts, reference, tmp_path):
    checkpoint = tmp_path / "checkpoint.pt"
    with contextlib.ExitStack() as stack:
        hosts = []
        for i, name in enumerate(two_hosts):
            options = ["--nnodes=2", f"--node-rank={i}", "--master-addr=10.0.0.1"]
            command = [
                "ip",
                "netns",
                "exec",
                name,
                *TORCHRUN,
                *options,
                EXAMPLE,
                f"--checkpoint={checkpoint}",
            ]
            hosts.append(stack.enter_context(job(command, GLOO_SOCKET_IFNAME="cable")))
        assert [host.wait(300) for host in hosts] == [0, 0]
    assert_same_weights(checkpoint, reference)
