"""Trains a small ResNet the way PyTorch/XLA's example of automatic wrapping does."""

import functools

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
import torch_xla.utils.utils as xu
from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel as FSDP
from torch_xla.distributed.fsdp.wrap import (
    size_based_auto_wrap_policy,
    transformer_auto_wrap_policy,
)

POLICIES = {
    "size": functools.partial(size_based_auto_wrap_policy, min_num_params=500),
    "type": functools.partial(transformer_auto_wrap_policy, transformer_layer_cls={BasicBlock}),
}


def resnet():
    stem = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    return nn.Sequential(*stem, BasicBlock(8, 8), BasicBlock(8, 8), *head)


def train(name):
    torch.manual_seed(0)
    device = torch_xla.device()
    batch = torch.randn(4, 3, 8, 8), torch.arange(4)
    loader = pl.MpDeviceLoader(xu.SampleGenerator(batch, sample_count=4), device)
    model = FSDP(resnet().to(device), auto_wrap_policy=POLICIES[name])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=1e-4)

    @torch_xla.compile
    def step(images, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    for images, labels in loader:
        xm.add_step_closure(lambda loss: losses.append(loss.item()), (step(images, labels),))
    torch_xla.sync(wait=True)
    wrappers = sum(isinstance(module, FSDP) for module in model.modules())
    xm.master_print(f"{name}: {wrappers} wrappers, the loss fell: {losses[-1] < losses[0]}")


def main(index):
    for name in POLICIES:
        train(name)


if __name__ == "__main__":
    torch_xla.launch(main, start_method="fork")
