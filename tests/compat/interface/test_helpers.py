"""`xu`, DLPack, and the helpers of `xm` for nested data."""

import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import torch_xla.core.xla_model as xm
import torch_xla.utils.utils as xu
from torch_xla.distributed.fsdp import checkpoint_module
from torch_xla.utils import dlpack


class Batch(xu.DataWrapper):
    def __init__(self, *tensors):
        self.get_tensors = lambda: tensors

    def from_tensors(self, tensors):
        return Batch(*tensors)


def test_an_arena_converts_everything_at_once():
    def convert(tensors):
        calls.append([each.item() for each in tensors])
        return [each.to("xla") for each in tensors]

    calls, (a, b, c) = [], torch.arange(3)
    data = {"pair": (a, a, "text"), "object": SimpleNamespace(b=b), "batch": Batch(c)}
    moved = xm.ToXlaTensorArena(convert, torch.is_tensor).transform(data)
    assert calls == [[0, 1, 2]]
    assert moved["pair"][0] is moved["pair"][1] and data["object"].b is b
    found = moved["pair"][0], moved["object"].b, *moved["batch"].get_tensors()
    assert [(each.device.type, each.item()) for each in found] == [("xla", i) for i in range(3)]
    with pytest.raises(ValueError, match="0 results for 3 items"):
        xm.ToXlaTensorArena(lambda _: [], torch.is_tensor).transform(data)


def test_a_wrapper_is_sent_by_its_own_methods():
    (moved,) = xm.send_cpu_data_to_device(Batch(torch.ones(2)), "xla").get_tensors()
    assert (moved.device.type, moved.tolist()) == ("xla", [1, 1])


def test_rewriting_reaches_keys_and_keeps_their_order():
    data = {"a": 1, 2: {"b": "c"}, 3: 4}
    rewritten = xu.for_each_instance_rewrite(data, lambda x: isinstance(x, str), str.upper)
    assert list(rewritten.items()) == [("A", 1), (2, {"B": "C"}), (3, 4)]
    assert data == {"a": 1, 2: {"b": "c"}, 3: 4}


def test_a_checkpointed_module_runs_to_its_end_again():
    class Logged(torch.nn.Module):
        def forward(self, x):
            y = x.exp() + 1
            ends.append(y.detach())
            return y

    ends = []
    checkpoint_module(Logged())(torch.ones(2, device="xla", requires_grad=True)).sum().backward()
    assert len(ends) == 2 and torch.equal(*ends)


@pytest.mark.parametrize("device", ["cpu", "xla"])
def test_check_view_sharing(device):
    x = torch.ones(2, 3, device=device)
    xm.check_view_sharing([x, x, x + 1])
    with pytest.raises(RuntimeError, match=r"\[3\] is sharing a view .* \[2, 3\]"):
        xm.check_view_sharing({"whole": x, "row": [x[1]]})


def test_bad_buckets():
    x = torch.ones(2, device="xla")
    with pytest.raises(TypeError, match="input_list must be a list"):
        xm.all_gather_bucketized(x)
    with pytest.raises(ValueError, match="output has 1 tensors, and input_list has 2"):
        xm.reduce_scatter_bucketized("sum", [x, x], 1, 0, 1, output=[x])


def test_dlpack_copies():
    array = np.arange(6.0).reshape(2, 3)
    x = dlpack.from_dlpack(array)
    array[0] = 9
    copies = dlpack.from_dlpack(dlpack.to_dlpack(x.t())).t(), dlpack.from_dlpack(x)
    x += 1
    for copy in copies:
        assert (copy.device.type, copy.tolist()) == ("xla", [[0, 1, 2], [3, 4, 5]])


def test_made_up_data():
    samples = xu.SampleGenerator("a", 2)
    assert (samples.next(), next(samples), next(samples, None)) == ("a", "a", None)
    assert list(samples) == list(samples) == ["a", "a"]
    pairs = xu.FnDataGenerator(torch.sum, 2, torch.ones, [3], count=2)
    assert [(x.shape, y.item()) for x, y in pairs] == [((2, 3), 6)] * 2


def test_lists():
    assert (xu.as_list(1), xu.as_list((1,)), xu.list_copy_append((1,), 2)) == ([1], (1,), [1, 2])
    assert xu.flatten_nested_tuple([1, (2, [3]), []]) == (1, 2, 3)
    assert (xu.shape([[1, 2, 3], (4, 5, 6)]), xu.shape([])) == ([2, 3], [0])
    with pytest.raises(ValueError, match="ragged"):
        xu.shape([[1], [2, 3]])
    assert xu.parallel_work(2, pow, [2, 3], [3, 2]) == [8, 9]


def test_the_environment():
    flags = [xu.check_env_flag("NOT_SET", text) for text in ("", "0", "no", "2", "true")]
    assert flags == [False, False, False, True, True]
    assert len(set(xu.get_free_tcp_ports(3))) == 3


def test_lifetimes():
    folder = xu.TmpFolder()
    assert os.path.isdir(name := folder.name)
    del folder
    assert not os.path.exists(name)
    lazy = xu.LazyProperty(iter([1, 2]).__next__)
    assert (lazy.value, lazy.value) == (1, 1)


def test_timing(capsys, monkeypatch):
    monkeypatch.delenv("DEBUG", raising=False)
    assert xu.timed(lambda: 3, "took ") == xu.timed(lambda: 3, printfn=None) == 3
    with xu.TimedScope("failed ") as scope:
        scope.set_error(KeyError())
    assert re.fullmatch(r"took \d+\.\d{3}ms\n", capsys.readouterr().err)
