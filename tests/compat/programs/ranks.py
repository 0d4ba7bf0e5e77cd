"""Checks the collectives on ranks that are forked, as a notebook's are."""

import io
import os
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import problem
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import tarry
import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend as xb
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from torch_xla.distributed.zero_redundancy_optimizer import ZeroRedundancyOptimizer

SERIAL = xmp.MpSerialExecutor()


def values(rank):
    return torch.arange(1.0, 9.0).view(2, 4) * (-1) ** rank + rank


def same(found, wanted):
    assert found.device.type == "xla"
    assert_close(found.cpu(), wanted)


def check_reductions(rank, own, everyones):
    wanted = {"sum": everyones.sum(0), "mul": everyones.prod(0)}
    wanted |= {"min": everyones.amin(0), "max": everyones.amax(0)}
    for kind, reduced in wanted.items():
        same(xm.all_reduce(kind, own, scale=0.5), reduced / 2)
        several = [own.clone().t(), own.double(), own[0, 0].clone(), own.repeat(1 << 15, 1)]
        xm.all_reduce(kind, several)
        same(several[0], reduced.t())
        same(several[1], reduced.double())
        same(several[2], reduced[0, 0])
        same(several[3], reduced.repeat(1 << 15, 1))
        same(xm.reduce_scatter(kind, own, 2, 1, 4), 2 * reduced[:, rank, None])
    same(own, values(rank))
    same(xm.all_reduce(xm.REDUCE_AND, own > 3), (everyones > 3).all(0))
    same(xm.all_reduce(xm.REDUCE_OR, own > 9), (everyones > 9).any(0))
    same(xm.all_reduce(xm.REDUCE_OR, torch.tensor(1 << rank).to(own.device)), torch.tensor(15))
    same(xm.all_reduce("sum", own, groups=[[0, 2], [3, 1]]), everyones[rank % 2 :: 2].sum(0))


def check_exchanges(rank, own, everyones):
    same(xm.all_gather(own, 1), torch.cat(list(everyones), 1))
    same(xm.all_gather(own[0, 0]), everyones[:, 0, 0])
    output = own.new_empty(4, 4)
    xm.all_gather(own, groups=[[0, 2], [3, 1]], output=output)
    same(output, everyones[[3, 1] if rank % 2 else [0, 2]].flatten(0, 1))
    same(xm.all_to_all(own, 1, 0, 4), everyones[:, :, rank].reshape(8, 1))
    arrives = {1: values(0), 2: values(1), 0: values(2), 3: torch.zeros(2, 4)}
    same(xm.collective_permute(own, [[0, 1], [1, 2], [2, 0]]), arrives[rank])
    copies = [own.clone().t(), own.byte()]
    xm.collective_broadcast(copies, root_ordinal=2)
    same(copies[0], values(2).t())
    same(copies[1], values(2).byte())
    assert xm.rendezvous("sizes", b"x" * rank) == [b"", b"x", b"xx", b"xxx"]
    if rank != 1:
        assert xm.rendezvous("some", b"x" * rank, [3, 0, 2]) == [b"", b"xx", b"xxx"]
    assert_close(
        xm.mesh_reduce("nest", {"a": own}, lambda all: sum(x["a"] for x in all)), everyones.sum(0)
    )
    assert xm.do_on_ordinals(lambda x: x.device.type, (own,), [1]) == ("cpu" if rank == 1 else None)


def check_gradients(rank, own, everyones):
    """Each is the gradient that the rank's value has when one process holds all the values."""
    weights = torch.arange(32.0).view(8, 4)
    everyones = (everyones + 0.5 + torch.arange(4.0)[:, None, None] / 8).requires_grad_()
    own = everyones[rank].detach().to(own.device).requires_grad_()
    pairs = [
        (xf.all_gather(own) * weights.to(own.device), everyones.flatten(0, 1) * weights),
        (xf.all_reduce("sum", own, 0.5) ** 2, (everyones.sum(0) / 2) ** 2),
        (xf.all_reduce("mul", own), everyones.prod(0)),
        (xf.all_reduce("max", own, 3), 3 * everyones.amax(0)),
    ]
    for found, wanted in pairs:
        (gradient,) = torch.autograd.grad(wanted.sum(), everyones)
        same(torch.autograd.grad(found.sum(), own)[0], gradient[rank])


def check_buckets(rank, own):
    several = [own, own.t().repeat(1, 2), own.repeat(1, 2), own.double()]
    for cap, round_trips in (160, 2), (100 / 2**20, 3), (0, 4):
        torch_xla.sync(wait=True)
        tarry.reset_stats()
        gathered = xm.all_gather_bucketized(several, 1, bucket_cap_mb=cap)
        scattered = xm.reduce_scatter_bucketized("max", several, 2, 1, 4, bucket_cap_mb=cap)
        torch_xla.sync(wait=True)
        assert tarry.stats()["collectives"] == 2 * round_trips
        assert_close(gathered, xm.all_gather(several, 1))
        assert_close(scattered, xm.reduce_scatter("max", several, 2, 1, 4))
    outputs, pairs = [own.new_empty(2)], [[0, 2], [3, 1]]
    xm.all_gather_bucketized([own[0, 0]], groups=pairs, output=outputs)
    assert_close(outputs[0], xm.all_gather(own[0, 0], groups=pairs))
    xm.all_reduce_bucketized_gradients(reversed(gradients := [own.clone()]), 0.5, pairs, True)
    assert_close(gradients[0], xm.all_reduce("sum", own, 0.5, pairs))


def check_layers(rank, device):
    torch.manual_seed(0)
    weight, xs = torch.randn(3, 8), torch.randn(4, 8, 6)
    columns = weight.tensor_split(4, 1)[rank].to(device)
    same(xf.distributed_mm(columns, xs[rank].to(device), split=2), weight @ xs[rank])

    whole, factors = torch.randn(8, 3, 5, requires_grad=True), torch.randn(8, 3, 5)
    own = whole.detach()[rank::4].to(device).requires_grad_()
    norm = xf.SyncBatchNorm(3, momentum=0.25).to(device)
    found, wanted = norm(own), torch.nn.BatchNorm1d(3)(whole)
    found.backward(factors[rank::4].to(device))
    wanted.backward(factors)
    same(found, wanted[rank::4])
    same(own.grad, whole.grad[rank::4])
    mean, variance = whole.mean((0, 2)) / 4, 0.75 + whole.var((0, 2), correction=0) / 4
    wanted = torch.nn.functional.batch_norm(whole, mean.detach(), variance.detach())
    same(norm.eval()(own), wanted[rank::4])


def check_zero(rank, device):
    images, labels = problem.dataset(8).tensors
    share = images[rank::4].to(device), labels[rank::4].to(device)
    model, reference = problem.model().to(device), problem.model()
    plain = torch.optim.SGD(reference.parameters(), 0.1, 0.9, weight_decay=0.1)
    state = None
    for _ in range(3):
        options = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}
        zero = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, max_norm=0.5, **options)
        if state is not None:
            zero.load_state_dict(torch.load(io.BytesIO(state.getvalue())))
        problem.loss(model, share).backward()
        zero.step()
        zero.zero_grad()
        xm.save(zero.state_dict(), state := io.BytesIO(), master_only=False)

        problem.loss(reference, (images, labels)).backward()
        assert torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.5) > 0.5
        plain.step()
        plain.zero_grad()
    assert_close(model.cpu().state_dict(), reference.state_dict())
    kept = sum(each["momentum_buffer"].numel() for each in zero.state_dict()["base_state"].values())
    assert kept < sum(p.numel() for p in model.parameters()) / 3


def check_turns(folder):
    def alone():
        (folder / "busy").touch(exist_ok=False)
        time.sleep(0.05)
        (folder / "busy").unlink()
        return "ran"

    assert SERIAL.run(alone) == "ran"


def without_a_default_group(rank, folder):
    assert (xr.global_ordinal(), xm.get_ordinal(), xr.local_ordinal()) == (rank,) * 3
    assert (xr.world_size(), xm.xrt_world_size(), xr.global_device_count()) == (4,) * 3
    assert (xm.is_master_ordinal(), xr.host_index()) == (rank == 0, 0)
    assert torch_xla.real_devices() == [f"CPU:{rank}"]
    check_turns(folder)
    arguments = rank, values(rank).to(torch_xla.device()), torch.stack([*map(values, range(4))])
    check_reductions(*arguments)
    check_exchanges(*arguments)
    check_gradients(*arguments)
    check_buckets(*arguments[:2])
    check_layers(rank, torch_xla.device())
    check_zero(rank, torch_xla.device())
    xm.save(rank, folder / f"saved by {rank}")
    assert not dist.is_initialized()
    xm.master_print("checked", flush=True)


def check_compiled(rank, device):
    def communicate(x):
        total = xm.all_reduce("sum", x * 2, scale=0.5)
        several = [x + 1, x + 2]
        xm.all_reduce("max", several)
        xm.collective_broadcast([copy := x.clone()], root_ordinal=1)
        dist.all_reduce(theirs := x * 3)
        parts = xm.all_to_all(x, 1, 0, 2), xm.reduce_scatter("sum", x, 1, 0, 2)
        return total, *several, copy, theirs, *parts, xm.collective_permute(x, [[0, 1], [1, 0]])

    def loss_of(x):
        return xm.all_reduce("mul", xf.all_gather(x).sin()).sum()

    for backend in ("tarry", "openxla"):
        compile_whole = torch.compile(backend=backend, fullgraph=True)
        for i in range(3):
            x = values(rank + i).to(device)
            for found, wanted in zip(compile_whole(communicate)(x), communicate(x), strict=True):
                same(found, wanted.cpu())
            losses = compile_whole(loss_of)(x.requires_grad_()), loss_of(x)
            assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


def with_a_default_group(rank):
    one = torch.ones(1, device=torch_xla.device())
    before = xm.all_reduce("sum", one)
    dist.init_process_group("xla", init_method="xla://")
    assert (dist.get_rank(), dist.get_world_size()) == (rank, 2)
    assert isinstance(dist.group.WORLD, xb.ProcessGroupXla)
    dist.all_reduce(before)
    same(xm.all_reduce("sum", before), torch.tensor([8.0]))
    check_compiled(rank, one.device)

    model = torch.nn.parallel.DistributedDataParallel(problem.model().to(one.device))
    optimizer = problem.optimizer(model.parameters())
    for _ in range(problem.EPOCHS):
        for batch in torch.utils.data.DataLoader(problem.dataset(), problem.BATCH):
            optimizer.zero_grad()
            problem.loss(model, [part[rank::2].to(one.device) for part in batch]).backward()
            optimizer.step()
            torch_xla.sync()
    assert_close(model.module.cpu().state_dict(), problem.trained())
    dist.destroy_process_group()
    same(xm.all_reduce("sum", one), torch.tensor([2.0]))
    xm.master_print("checked", flush=True)


def with_the_scripts_own_port(rank, port):
    if port is not None:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    dist.init_process_group("xla", rank=rank, world_size=2, timeout=timedelta(seconds=60))
    dist.all_reduce(total := torch.ones(1, device=torch_xla.device()))
    same(xm.all_reduce("sum", total), torch.tensor([4.0]))
    xm.master_print("checked", flush=True)


def eight(rank):
    assert xm.mesh_reduce("ranks", rank, list) == list(range(8))
    xm.master_print("checked", flush=True)


def one_fails(rank):
    if rank == 1:
        raise KeyError("the second rank's")
    xm.rendezvous("never met")


if __name__ == "__main__":
    os.environ["CPU_NUM_DEVICES"] = "4"
    with tempfile.TemporaryDirectory() as folder:
        torch_xla.launch(without_a_default_group, (Path(folder),), start_method="fork")
        assert os.listdir(folder) == ["saved by 0"]
    xmp.spawn(with_a_default_group, nprocs=2, start_method="fork")
    for port in (None, int(sys.argv[1])):
        xmp.spawn(with_the_scripts_own_port, (port,), nprocs=2, start_method="fork")
    xmp.spawn(lambda rank: eight(rank), nprocs=8, start_method="fork")
    with pytest.raises(Exception, match="the second rank's"):
        xmp.spawn(one_fails, nprocs=2, start_method="fork")
