"""The settings for finding a wrong number: `mode` and `dump`."""

import functools
import os
import re
import tempfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests import DEVICE
from tests.explain.support import line_of
from tests.runtime.processes import in_new_process
from tests.runtime.support import counts


def test_the_eager_mode_runs_and_raises_at_the_call():
    tarry.config.mode = "eager"
    x = torch.ones(3).to(DEVICE)
    y = x * 2 + 1
    assert counts("programs_finished") == 2
    with pytest.raises(IndexError):
        y[torch.tensor([7]).to(DEVICE)]
    assert y.tolist() == [3, 3, 3]


def waves(wave=torch.sin):
    x = torch.linspace(0, 3, 40).to(DEVICE) * 2
    x = wave(x)  # sine
    return (x + 1).cpu()


def replace_code(file, code):
    """Keeps the key, and mends the checksum: see src/support/disk_cache.h."""
    body = split(file)[0] + code
    checksum = 0xCBF29CE484222325
    for byte in body:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    file.write_bytes(checksum.to_bytes(8, "little") + body)


def split(file):
    body = file.read_bytes()[8:]
    end = 8 + int.from_bytes(body[:8], "little")
    return body[:end], body[end:]


@pytest.mark.parametrize(
    ("modes", "fault"),
    [
        (["lazy"], "is right alone, but wrong in the fused program: element 0 is 1, not 0"),
        (["lazy", "eager"], "differs from PyTorch's CPU kernel: element 0 is 1, not 0"),
    ],
)
def test_the_check_mode_finds_wrong_machine_code(tmp_path, modes, fault):
    """The cache's kernels that take a sine, fused or alone, get the code of a cosine."""
    right = in_new_process(waves, mode="check")
    for mode in modes:
        ours, others = tmp_path / "ours", tmp_path / mode
        before = set(ours.glob("*/*"))
        in_new_process(waves, cache_dir=ours, mode=mode)
        in_new_process(functools.partial(waves, torch.cos), cache_dir=others, mode=mode)
        sines, cosines = (
            {f.name: f for f in folder.glob("*/*") if f not in before} for folder in (ours, others)
        )
        (sine,), (cosine,) = sines.keys() - cosines, cosines.keys() - sines
        replace_code(sines[sine], split(cosines[cosine])[1])
    assert not torch.allclose(in_new_process(waves, cache_dir=ours), right)
    with pytest.raises(RuntimeError, match=r"aten::sin \(f32\[40\] -> f32\[40\]\) at ") as error:
        in_new_process(waves, cache_dir=ours, mode="check")
    assert line_of("sine") + fault in str(error.value)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
        self.image = nn.Sequential(
            nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2)
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(84, 20))

    def forward(self, ids):
        return self.head(self.image(self.layer(self.words(ids))[:, None]))


def train(dtype):
    torch.manual_seed(0)
    model = Mixed().to(DEVICE, dtype)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    for _ in range(3):
        ids = torch.randint(20, (6, 8)).to(DEVICE)
        F.cross_entropy(model(ids), ids[:, 0]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        tarry.sync(wait=True)
    return [parameter.cpu() for parameter in model.parameters()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_check_mode_passes_right_programs_and_changes_nothing(dtype):
    expected = train(dtype)
    tarry.reset_stats()
    tarry.config.mode = "check"
    assert all(map(torch.equal, train(dtype), expected))
    assert counts("ops_checked") == counts("ops_recorded") - 3  # dropout is random


def test_the_check_mode_bears_unwritten_memory_and_errors():
    tarry.config.mode = "check"
    x = torch.empty(100, device=DEVICE)
    x[:2] = 3
    doubled = x * 2
    assert doubled[:2].tolist() == [6, 6]
    with pytest.raises(IndexError):
        x[torch.tensor([700]).to(DEVICE)].cpu()


@pytest.mark.filterwarnings("ignore:.*Overriding a previously registered kernel")
@pytest.mark.filterwarnings("ignore:Warning only once")
def test_the_check_mode_reports_an_error_in_its_own_replay():
    def refuse(x):
        raise ValueError("no cosines today")

    tarry.config.mode = "check"
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cos", refuse, "CPU")
        with pytest.raises(RuntimeError, match=r"aten::cos .* CPU kernel: .*no cosines today"):
            torch.ones(3, device=DEVICE).cos().cpu()


def check_and_explain():
    with tarry.explain() as report:
        waves()
    return counts("ops_checked"), str(report)


def test_a_plugin_is_checked_and_explained_too():
    checked, report = in_new_process(check_and_explain, device="xla_cpu", mode="check")
    assert checked == 3 and "a copy to the CPU" in report and "4 by the plugin" in report


STAGES = {
    "trace": r"\n2: aten::tanh f32\[5\] -> f32\[5\]\n",
    "lowered": r"= cos ",  # nothing uses it
    "graph": r"= tanh ",
    "plan": r"loops \S+ \(1 in, 1 out\): sqrt tanh",
    "kernels": r"define .*@kernel",
    "assembly": r"\nkernel:[\s\S]*\tret",
}


def dump_a_compile():
    with tempfile.TemporaryFile("w+") as file:
        os.dup2(file.fileno(), 2)
        x = torch.ones(5).to(DEVICE)
        x.cos()
        x.sqrt().tanh().cpu()
        file.seek(0)
        return file.read()


@pytest.mark.parametrize("stage", [*STAGES, "all"])
def test_each_stage_can_be_dumped(stage):
    text = in_new_process(dump_a_compile, dump=stage)
    found = [name for name, pattern in STAGES.items() if re.search(pattern, text)]
    assert found == {"all": list(STAGES), "lowered": ["lowered", "graph"]}.get(stage, [stage])
