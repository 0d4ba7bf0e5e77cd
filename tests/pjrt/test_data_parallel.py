"""`nn.DataParallel` over several devices of one plugin."""

import copy

import torch
from torch import nn

import tarry
from tests.faults.support import assert_same, gradients, snapshot, whole
from tests.pjrt.support import XLA_CPU, alone


class ThreeDevices(tarry.DevicePlugin):
    def library_path(self):
        return XLA_CPU

    def client_create_options(self):
        return {"cpu_device_count": 3}


@alone(device="three")
def test_replicas_share_a_batch_and_sum_their_gradients():
    tarry.register_plugin("three", ThreeDevices())
    reference, used = nn.Linear(3, 2), set()
    layer = copy.deepcopy(reference).to("xla")
    layer.register_forward_hook(lambda _, inputs, out: used.add(out.device.index))
    wrapped = nn.DataParallel(layer, output_device=1)
    for rows in (5, 2):
        x, y = whole(rows, 3).requires_grad_(), whole(rows, 3).requires_grad_()
        want, got = reference(x), wrapped(y)
        want.square().sum().backward()
        got.square().sum().backward()
        assert got.device.index == 1 and used == {0, 1, 2}
        assert_same(
            snapshot([got, y.grad, gradients(layer)]), [want.detach(), x.grad, gradients(reference)]
        )
    with torch.no_grad():
        assert_same(snapshot(wrapped(y)), want.detach())
