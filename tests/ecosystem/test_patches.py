"""Each patch of PyTorch's Python does its job, and leaves the CPU as it was."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import kernels
import numpy as np
import pytest
import torch
from torch import nn

import tarry
from tarry._patches.tools import forget_name
from tests import DEVICE
from tests.faults.support import like_cpu, randn, whole


def test_is_xla():
    assert torch.ones(1, device=DEVICE).is_xla and not torch.ones(1).is_xla


def test_autocast_is_bfloat16_in_every_thread():
    def defaults():
        with torch.autocast(DEVICE):
            product = torch.ones(2, 2, device=DEVICE) @ torch.ones(2, 2, device=DEVICE)
        return product.dtype, torch.get_autocast_dtype("cuda")

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(defaults).result() == (torch.bfloat16, torch.float16)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_autocast_can_still_be_scripted_and_compiled():
    def square(x):
        with torch.autocast("cpu"):
            return x @ x

    def square_on_device(x):
        with torch.autocast("xla"):
            return x @ x

    assert torch.jit.script(square)(whole(2, 2)).shape == (2, 2)
    assert torch.compile(square, backend="eager", fullgraph=True)(whole(2, 2)).itemsize == 2
    compiled = torch.compile(square_on_device, fullgraph=True)
    assert compiled(whole(2, 2).to(DEVICE)).dtype == torch.bfloat16


@like_cpu
def test_byteswap(device, cut):
    x = torch.arange(5, device=device, dtype=torch.int16)
    cut()
    x.untyped_storage().byteswap(torch.int16)
    yield x


@like_cpu
def test_swap_tensors(device, cut):
    a, b = torch.ones(2, device=device), whole(3).to(device)
    cut()
    torch.utils.swap_tensors(a, b)
    yield a, b


def test_a_patch_that_matches_nothing_is_refused():
    with pytest.raises(RuntimeError, match="cannot be patched"):
        forget_name(lambda device: device == "cuda")


def saved_and_loaded(tensors, **options):
    file = io.BytesIO()
    torch.save(tensors, file, **options)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        saved_and_loaded,
        lambda tensors: saved_and_loaded(tensors, _use_new_zipfile_serialization=False),
        lambda tensors: pickle.loads(pickle.dumps(tensors)),
        lambda tensors: [torch._lazy_clone(tensor) for tensor in tensors],
    ],
    ids=["deepcopy", "save", "old format", "pickle", "lazy clone"],
)
@like_cpu
def test_copies_keep_layouts_and_share_what_they_do_on_the_cpu(device, cut, duplicate):
    x = whole(4, 6).to(device) + 1
    base, column, empty = duplicate([x, x[1:, 2], x.new_empty(0)])
    cut()
    column.zero_()
    yield x, base, column, empty, column.stride(), column.storage_offset()
    yield base.device.type == device


def test_dlpack_copies_to_the_cpu_only_if_asked():
    x = whole(3, 4).to(DEVICE).t() + 1
    assert np.array_equal(np.from_dlpack(x, device="cpu"), x.cpu().numpy())
    for share in (np.from_dlpack, torch.from_dlpack):
        with pytest.raises(BufferError, match=r"\.cpu\(\)"):
            share(x)
    with pytest.raises(BufferError):
        np.from_dlpack(x, device="cpu", copy=False)


def test_dlpack_still_shares_cpu_tensors():
    x = whole(3)
    assert torch.from_dlpack(x).data_ptr() == np.from_dlpack(x).ctypes.data == x.data_ptr()


def test_compile_leaves_only_cpu_graphs_to_inductor(monkeypatch):
    compiled = []

    def inductor(graph, *args, **kwargs):
        compiled.append(graph)
        return graph.forward

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", inductor)
    function = torch.compile(lambda device: torch.arange(3, device=device) * 2, fullgraph=True)
    tarry.reset_stats()
    assert function(DEVICE).tolist() == [0, 2, 4]
    assert not compiled and tarry.stats()["programs_launched"] > 0
    assert function("cpu").tolist() == [0, 2, 4]
    assert len(compiled) == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_the_encoder_can_still_be_scripted_and_compiled():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    x = randn(2, 3, 8)
    torch.testing.assert_close(torch.jit.script(model)(x), model(x))
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))


def test_hub_kernels_accept_this_device_and_no_other_new_one():
    model = nn.Linear(2, 2)
    assert kernels.kernelize(model, mode=kernels.Mode.INFERENCE, device=DEVICE) is model
    with pytest.raises(ValueError, match="Unsupported device type"):
        kernels.kernelize(model, mode=kernels.Mode.INFERENCE, device="abacus")
