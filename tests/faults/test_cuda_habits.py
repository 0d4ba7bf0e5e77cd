"""What scripts written for CUDA take for granted."""

import pytest
import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

import tarry
from tests import DEVICE
from tests.faults.support import gradients, like_cpu, whole


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("deterministic")
@like_cpu
def test_deterministic_mode_fills_new_memory(device, cut):
    x = whole(2, 3).to(device)
    yield torch.empty_like(x), x.new_empty(3, dtype=torch.int16), x.new_empty(2, dtype=torch.bool)
    yield torch.empty_strided((2, 2), (1, 4), device=device), x.new_empty(1, dtype=torch.cfloat)
    cut()
    yield x.clone().resize_(9), x.long().resize_as_(x.repeat(2, 1))
    yield torch.add(x, 1, out=x.new_empty(0)), x.t().copy_(whole(3, 2, seed=1))


@like_cpu
def test_data_parallel_takes_a_batch_from_either_side(device, cut):
    layer = nn.Bilinear(3, 3, 2).to(device)
    wrapped = layer if device == "cpu" else nn.DataParallel(layer)
    x, y = whole(4, 3).requires_grad_(), whole(4, 3, seed=1).to(device).requires_grad_()
    out = wrapped(x, input2=y)
    cut()
    out.square().sum().backward()
    yield out, x.grad, y.grad, gradients(layer)
    yield layer(x, y) if device == "cpu" else nn.parallel.data_parallel(layer, (x, y))


@like_cpu
def test_bernoulli_takes_probabilities_from_the_cpu(device, cut):
    yield torch.empty(2, 3, device=device).bernoulli_(torch.tensor([0.0, 1, 0]))


def test_from_dlpack_copies_where_it_may():
    x = whole(3, 4).to(DEVICE).t() + 1
    for consume in torch.from_dlpack, torch.utils.dlpack.from_dlpack:
        assert torch.equal(consume(x, device="cpu"), whole(3, 4).t() + 1)
    assert torch.equal(torch.from_dlpack(x, copy=True), x)
    with pytest.raises(ValueError, match="without copying"):
        torch.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(BufferError, match="require gradient"):
        torch.from_dlpack(x.requires_grad_(), device="cpu")


def test_the_profiler_attributes_memory_to_ops():
    x = torch.ones(1000, device=DEVICE)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        y = x.exp()
        del y
    usage = {row.key: row.self_device_memory_usage for row in profiler.key_averages()}
    assert (usage["aten::exp"], usage["[memory]"]) == (4000, -4000)


def test_properties_and_capabilities():
    properties = torch.xla.get_device_properties(tarry.device())
    assert properties.name == torch.xla.get_device_name()
    assert properties.total_memory == torch.xla.mem_get_info()[1] > 0
    assert properties.multi_processor_count == torch.get_num_threads()
    with pytest.raises(ValueError, match="no device xla:9"):
        torch.xla.get_device_properties(9)
    dtypes = torch.accelerator.get_device_capability()["supported_dtypes"]
    assert {torch.bfloat16, torch.float64} <= dtypes and torch.qint8 not in dtypes
    assert torch.xla.is_bf16_supported(including_emulation=False)


def test_seed_all_draws_a_new_seed():
    torch.xla.manual_seed_all(1)
    torch.xla.seed_all()
    assert torch.xla.initial_seed() != 1


def test_a_memory_fraction_is_a_limit(request):
    total = torch.xla.mem_get_info()[1]
    request.addfinalizer(lambda: setattr(tarry.config, "memory_limit", 0))
    assert torch.xla.get_per_process_memory_fraction() == 1
    torch.xla.set_per_process_memory_fraction(0.5)
    assert tarry.config.memory_limit == total // 2
    assert torch.xla.get_per_process_memory_fraction() == 0.5
    assert f"allocated: {torch.xla.memory_allocated():,} bytes" in torch.xla.memory_summary()


def test_contexts_of_devices_and_streams():
    torch.xla.init()
    x = torch.ones(2, device=DEVICE)
    with torch.xla.device_of(x), torch.xla.StreamContext(torch.xla.default_stream()):
        assert torch.xla.current_stream().device == x.device
        assert not torch.xla.is_current_stream_capturing()
