"""An op may be recorded while another one is: by that op itself, or by Python code that it runs."""

import os
import signal
import threading

import pytest
import torch

import tarry
from tests import DEVICE
from tests.faults.support import like_cpu, whole
from tests.runtime.support import counts, until


@pytest.mark.parametrize(
    "op",
    [
        lambda x, out: torch.add(x, x, out=out),
        lambda x, out: torch.cat([x, x + 1], out=out),
        lambda x, out: torch.cummax(x, 0, out=(out, x.new_ones(1).long().resize_(0)))[0],
        lambda x, out: torch.masked_select(x, x > 0, out=out),
    ],
    ids=["lowered", "list", "call", "call that runs at once"],
)
@like_cpu
def test_an_out_that_outgrows_its_old_contents(device, cut, op):
    x = whole(10).to(device)
    for _ in range(2):  # the second finds the signatures that the first has left
        out = torch.ones(2).to(device).resize_(0)
        cut()
        yield op(x, out), out, x.clone()


@pytest.mark.parametrize(
    "op",
    [lambda x: x * 3, lambda x: x.topk(len(x)).values, lambda x: x.nonzero(), lambda x: x.cpu()],
    ids=["lowered", "call", "call that runs at once", "read"],
)
def test_a_signal_handler_works_while_an_op_waits(op):
    def handle(*_):
        tarry._C.pause(False)
        weight = torch.tensor([1.0, 2.0], requires_grad=True)
        (weight.to(DEVICE) * torch.tensor([5.0, 7.0]).to(DEVICE)).sum().backward()
        gradients.append(weight.grad.tolist())

    def interrupt():
        until(lambda: counts("ops_recorded") > recorded)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()

    gradients, x = [], whole(6).to(DEVICE)
    tarry.sync(wait=True)
    handler = signal.signal(signal.SIGUSR1, handle)
    usual = tarry.config.max_inflight_computations, tarry.config.max_pending_ops
    tarry.config.max_inflight_computations, tarry.config.max_pending_ops = 1, 2
    try:
        tarry._C.pause(True)
        x += 1
        tarry.sync()  # this fills the queue, so the op waits for room or for its argument
        recorded = counts("ops_recorded")
        threading.Thread(target=interrupt).start()
        x += 1
        got = op(x)
    finally:
        tarry._C.pause(False)
        tarry.config.max_inflight_computations, tarry.config.max_pending_ops = usual
        signal.signal(signal.SIGUSR1, handler)
    assert gradients == [[5, 7]]
    assert torch.equal(got.cpu(), op(whole(6) + 2))
