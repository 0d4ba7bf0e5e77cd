"""The process group and its works keep c10d's contract, as Gloo's do."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import tarry
from tests import DEVICE
from tests.distributed.support import on_ranks, wait_for_file

SHORT, LONG = timedelta(milliseconds=100), timedelta(seconds=60)


def filled(value, size=2):
    return torch.full((size,), float(value), device=DEVICE)


def backend_of(group):
    return group._get_backend(torch.device(DEVICE))


def poll(work):
    while not work.is_completed():
        time.sleep(0.001)


def works_tell_the_truth(rank, folder):
    if rank == 0:
        work = dist.irecv(x := filled(0), 1)
        assert not work.is_completed()
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(SHORT)
        assert not work.is_completed()
        (folder / "polled").touch()
        poll(work)
        assert (work._source_rank(), x.tolist()) == (1, [7, 7])
    elif rank == 1:
        wait_for_file(folder / "polled")
        poll(dist.isend(filled(3) + 4, 0))

    if rank != 0:
        wait_for_file(folder / "reduced")
    work = dist.all_reduce(x := filled(rank), async_op=True)
    if rank == 0:
        assert not work.is_completed()
        (folder / "reduced").touch()
    assert work.wait() and work.is_completed()
    assert work.get_future().wait()[0].tolist() == x.tolist() == [3, 3]
    assert dist.all_reduce(x, async_op=True).wait(LONG) and x.tolist() == [9, 9]
    dist.all_reduce(x, async_op=True).block_current_stream()


def batches_and_coalescing(rank):
    x, ring = filled(-1), [(rank - 1) % 3, (rank + 1) % 3]
    ops = [dist.P2POp(dist.irecv, x, ring[0]), dist.P2POp(dist.isend, filled(rank), ring[1])]
    for work in dist.batch_isend_irecv(ops):
        poll(work)
    assert x.tolist() == [ring[0]] * 2

    outputs = [[filled(-1, 1), filled(-1, 2)] for _ in range(3)]
    dist.all_gather_coalesced(outputs, [filled(rank, 1), filled(rank + 10, 2)])
    assert [torch.cat(pair).tolist() for pair in outputs] == [[i, i + 10, i + 10] for i in range(3)]

    with dist._coalescing_manager():
        dist.all_reduce(x := filled(rank))
        dist.all_reduce(y := filled(1, 1))
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(z := filled(0, 3), filled(rank, 1))
    with dist._coalescing_manager():
        dist.reduce_scatter_tensor(w := filled(0, 1), z)
    assert torch.cat([x, y, z, w]).tolist() == [3, 3, 3, 0, 1, 2, 3 * rank]


def sequence_numbers():
    first = dist.group.WORLD._get_sequence_number_for_group()
    work = dist.all_reduce(filled(1), async_op=True)
    dist.barrier()
    assert work._get_sequence_number() == first + 1
    assert dist.group.WORLD._get_sequence_number_for_group() == first + 2


def mistakes_spare_the_group(rank):
    def mistakes(device, group):
        x, wide, integers = (t.to(device) for t in (torch.ones(3), torch.ones(4), torch.arange(3)))
        yield lambda: dist.broadcast(x, group=group, group_src=3)
        yield lambda: dist.reduce(x, group=group, group_dst=3)
        yield lambda: dist.all_reduce(x, dist.ReduceOp.BAND, group)
        yield lambda: dist.all_reduce_coalesced([x, integers], group=group)
        yield lambda: dist.all_gather([x, x], x, group)
        yield lambda: dist.all_gather([x, x, wide], x, group)
        yield lambda: dist.all_gather_coalesced([[x], [x], [wide]], [x], group)
        yield lambda: dist.gather(x, [x, x], group=group, group_dst=rank)
        yield lambda: dist.scatter(x, [x, x, wide], group=group, group_src=rank)
        yield lambda: dist.reduce_scatter(x, [x, x], group=group)
        yield lambda: dist.all_to_all_single(wide, wide, group=group)
        yield lambda: dist.all_to_all([x], [x], group)
        yield lambda: dist.isend(x, (rank + 1) % 3, group, tag=-1)

    for device, group in ("cpu", dist.new_group(backend="gloo")), (DEVICE, None):
        for mistake in mistakes(device, group):
            with pytest.raises((RuntimeError, ValueError)):
                mistake()
        dist.all_reduce(x := torch.ones(1, device=device), group=group)
        assert x.item() == 3


def groups_split(rank):
    dist.group.WORLD.bound_device_id = tarry.device()
    assert (dist.new_group([1]) == dist.GroupMember.NON_GROUP_MEMBER) == (rank != 1)
    dist.all_reduce(x := filled(rank + 1))
    group = dist.split_group(split_ranks=[[0, 2], [1]], timeout=LONG)
    dist.all_reduce(x, group=group)
    assert x.tolist() == [6 if rank == 1 else 12] * 2
    options = backend_of(group).options
    assert options._timeout == LONG
    assert options.global_ranks_in_group == ([1] if rank == 1 else [0, 2])
    assert (dist.split_group(split_ranks=[[2]]) == dist.GroupMember.NON_GROUP_MEMBER) == (rank != 2)

    pair = dist.new_group([1, 2])
    if rank != 0:
        pair.bound_device_id = tarry.device()
        alone = dist.split_group(pair, [[0], [1]])
        assert backend_of(alone).options.global_ranks_in_group == [rank]


def meshes_split(rank):
    mesh = init_device_mesh(DEVICE, (3, 1), mesh_dim_names=("data", "model"))
    dist.all_reduce(x := filled(rank), group=mesh.get_group("data"))
    assert x.tolist() == [3, 3]


def absent_ranks_are_found(rank):
    dist.all_reduce(x := filled(1))
    dist.monitored_barrier(timeout=LONG)
    assert x.tolist() == [3, 3]
    watched, hurried = dist.new_group(), dist.new_group()
    if rank == 0:
        with pytest.raises(RuntimeError, match="Ranks? 1"):
            dist.monitored_barrier(watched, SHORT)
        dist.set_timeout(SHORT, hurried)
        assert backend_of(hurried).options._timeout == SHORT
        assert backend_of(hurried).get_error().name == "SUCCESS"
        work = dist.all_reduce(x, group=hurried, async_op=True)
        poll(work)
        assert not work.is_success() and backend_of(hurried).get_error().name == "COMM_ERROR"
        with pytest.raises(dist.DistBackendError, match="Timed out"):
            work.wait()
    dist.barrier()


def keep_the_contract(rank, folder):
    works_tell_the_truth(rank, folder)
    batches_and_coalescing(rank)
    sequence_numbers()
    mistakes_spare_the_group(rank)
    absent_ranks_are_found(rank)
    groups_split(rank)
    meshes_split(rank)


def test_the_group_keeps_the_contract(tmp_path):
    on_ranks(keep_the_contract, 3, tmp_path)
