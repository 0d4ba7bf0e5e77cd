"""Long runs under a memory cap, in which resident memory must not grow by more than 2%."""

import argparse
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests import DEVICE


def new_model(device):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
    return nn.Sequential(nn.Embedding(50, 16), layer, nn.Linear(16, 50)).to(device)


def training(count):
    model = new_model(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, count)
    for _ in range(10):
        for tokens in tarry.DeviceLoader(torch.randint(50, (count // 10, 2, 8))):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(tokens).transpose(1, 2), tokens)
            loss.backward()
            optimizer.step()
            schedule.step()
        yield
    assert loss.item() < 0.5, "the model has not learnt to copy its input"


def serving(count):
    """No two requests have the same batch size, length and offset."""
    model, reference = new_model(DEVICE).eval(), new_model("cpu").eval()
    shapes = [
        (b, n, skip)
        for b in range(1, 21)
        for n in range(1, 101)
        for skip in range(count // 2000 + 1)
    ]
    random.Random(0).shuffle(shapes)

    @torch.no_grad()
    def answer(request):
        batch, length, skip = shapes[request]
        tokens = torch.randint(50, (batch, skip + length))
        logits = model(tokens.to(DEVICE)[:, skip:]).cpu()
        if request % 100 == 0:
            torch.testing.assert_close(logits, reference(tokens[:, skip:]))

    with ThreadPoolExecutor(4) as clients:
        for first in range(0, count, count // 10):
            list(clients.map(answer, range(first, first + count // 10)))
            yield


def main():
    parser = argparse.ArgumentParser("python -m tests.reliability.soak", description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="steps, and requests")
    count = parser.parse_args().count
    if count < 1000 or count % 10:
        parser.error("--count must be a multiple of 10, from 1000 up")
    tarry.config.memory_limit = 64 << 20
    grown = False
    for run in (training, serving):
        tenths = [psutil.Process().memory_info() for _ in run(count)]
        # The system may drop the pages of libraries at any time, which would hide a leak.
        megabytes = [(memory.rss - memory.shared) >> 20 for memory in tenths]
        growth = (megabytes[-1] - megabytes[0]) / (tenths[0].rss >> 20)
        print(f"{run.__name__}: {growth:+.1%}; private MB at each tenth: {megabytes}", flush=True)
        grown |= growth > 0.02
    return int(grown)


if __name__ == "__main__":
    sys.exit(main())
