"""The parts of PyTorch that keep a table by op know the ops that the device runs."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests import DEVICE
from tests.faults.support import assert_same, like_cpu, randn, snapshot

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(torch.jit|performance drop|flex_attention called|keeps compiling)",
    "ignore::torch.jit.TracerWarning",
)


class Attention(nn.Module):
    """The CPU has a fused op only for values that are as wide as the keys."""

    def __init__(self, value_width):
        super().__init__()
        self.project, self.value_width = nn.Linear(8, 8), value_width

    def forward(self, x):
        query = self.project(x).unflatten(2, (2, 4)).transpose(1, 2)
        key, value = x[:, None, :, :4], x[:, None, :, -self.value_width :]
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(8, 3)

    def forward(self, x):
        if isinstance(self.layer, nn.LSTMCell):
            return torch.cat(self.layer(x[0], (x[1, :, :3], x[1, :, 3:6])))
        if isinstance(self.layer, nn.GRUCell):
            return self.layer(x[0], x[1, :, :3])
        return self.layer(x, x[:1, :, :3])[0]


MODELS = {
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(4, 4, 3, padding="same"), nn.BatchNorm1d(4), nn.ConvTranspose1d(4, 2, 2)
    ),
    "attention": lambda: Attention(4),
    "narrow attention": lambda: Attention(3),
    "lstm cell": lambda: Recurrent(nn.LSTMCell),
    "gru cell": lambda: Recurrent(nn.GRUCell),
    "gru": lambda: Recurrent(nn.GRU),
}


def models(*names):
    return pytest.mark.parametrize("name", names or MODELS)


def build(name, device):
    return MODELS[name]().eval().to(device), randn(2, 4, 8).to(device)


def gradient(function, x, **options):
    return torch.autograd.grad(function(x).sin().sum(), x, **options)[0]


@models()
@like_cpu
def test_a_trace_follows_its_input_and_loads_on_the_cpu(device, cut, name):
    model, x = build(name, device)
    traced, file = torch.jit.trace(model, x, check_trace=False), io.BytesIO()
    torch.jit.save(traced, file)
    cut()
    yield traced(x * 2), torch.jit.optimize_for_inference(torch.jit.freeze(traced))(-x)
    yield torch.jit.load(io.BytesIO(file.getvalue()), map_location="cpu")(x.cpu() * 2)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@like_cpu
def test_a_traced_encoder_follows_its_padding(device, cut):
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 1).eval().to(device), randn(2, 4, 8).to(device)
    padding = (torch.arange(4) >= torch.tensor([[4], [2]])).to(device)
    with torch.no_grad():
        inputs = {"src": x, "src_key_padding_mask": padding}
        traced = torch.jit.trace(model, example_kwarg_inputs=inputs, check_trace=False)
        y = traced(-x, padding.flip(0))
    yield y


@models("attention", "narrow attention")
@like_cpu
def test_per_sample_gradients(device, cut, name):
    model, x = build(name, device)
    cut()
    yield torch.vmap(torch.func.grad(lambda x: model(x).sin().sum()))(torch.stack([x, -x]))


@models("narrow attention", "lstm cell", "gru cell", "gru")
@like_cpu
def test_forward_mode(device, cut, name):
    model, x = build(name, device)
    cut()
    yield torch.func.jvp(model, (x,), (x.cos(),))
    with forward_ad.dual_level():
        yield tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


@like_cpu
def test_second_derivatives_of_attention(device, cut):
    model, x = build("narrow attention", device)
    first = gradient(model, x.requires_grad_(), create_graph=True)
    cut()
    yield first, torch.autograd.grad(first.square().mean(), x)


def attend_with_dropout(x):
    torch.manual_seed(1)
    bias = randn(5, 3, seed=1).to(x.device)
    return F.scaled_dot_product_attention(x, x[:, :1, :3], x[:, 1:, 2:], bias, 0.4, enable_gqa=True)


def test_second_derivatives_keep_the_dropout_mask():
    x, step = randn(2, 2, 5, 4).to(DEVICE).requires_grad_(), randn(2, 2, 5, 4, seed=2).to(DEVICE)
    first = gradient(attend_with_dropout, x, create_graph=True)
    torch.testing.assert_close(first, gradient(attend_with_dropout, x))
    after, before = (gradient(attend_with_dropout, x + h * step) for h in (1e-3, -1e-3))
    (second,) = torch.autograd.grad(first, x, step)
    torch.testing.assert_close(second, (after - before) / 2e-3, atol=5e-3, rtol=5e-3)


def test_vmap_decides_whether_samples_share_dropout():
    x = randn(1, 2, 5, 4).to(DEVICE).expand(2, -1, -1, -1, -1)

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    assert torch.equal(*torch.vmap(attend, randomness="same")(x))
    assert not torch.equal(*torch.vmap(attend, randomness="different")(x))


def test_a_checkpoint_may_outlive_a_dispatch_mode():
    x = randn(2, 2, 5, 4).to(DEVICE).requires_grad_()
    with FlopCounterMode(display=False) as counter:
        y = checkpoint(attend_with_dropout, x, use_reentrant=False)
    assert counter.get_total_flops() == 2 * (2 * 2 * 5 * 3) * (4 + 4)
    torch.testing.assert_close(gradient(lambda _: y, x), gradient(attend_with_dropout, x))


@models("attention", "narrow attention", "gru")
@like_cpu
def test_flops(device, cut, name):
    model, x = build(name, device)
    with FlopCounterMode(display=False) as counter:
        model(x.requires_grad_()).sum().backward()
    yield counter.get_total_flops()


@like_cpu
def test_a_captured_backward_pass_runs_with_gradients_on(device, cut):
    model, x = build("narrow attention", device)
    graph = make_fx(lambda x: gradient(model, x))(x.requires_grad_())
    yield graph(x * 2)


@models("attention", "narrow attention", "lstm cell", "gru cell")
def test_export_reaches_the_core_ops(name):
    model, x = build(name, DEVICE)
    program = torch.export.export(model, (x,)).run_decompositions()
    ops = {str(node.target) for node in program.graph.nodes}
    assert not [op for op in ops if "scaled_dot_product" in op or "_thnn" in op]
    torch.testing.assert_close(program.module()(-x), model(-x))


def test_flex_attention_and_its_gradients():
    def run(attend, device):
        inputs = [randn(1, 2, 16, 16, seed=i).to(device).requires_grad_() for i in range(3)]
        y = attend(*inputs)
        return snapshot([y, *torch.autograd.grad(y.sin().sum(), inputs)])

    def flex(*inputs):
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 16, 16, device=DEVICE)
        return flex_attention(*inputs, lambda score, b, h, i, j: score + (j - i) / 8, mask)

    def plain(*inputs):
        distance = torch.arange(16) - torch.arange(16)[:, None]
        return F.scaled_dot_product_attention(*inputs, (distance / 8).where(distance <= 0, -1e9))

    assert_same(run(flex, DEVICE), run(plain, "cpu"))
    with torch.autocast(DEVICE), torch.no_grad():
        assert flex(*[randn(1, 2, 16, 16).to(DEVICE)] * 3).dtype == torch.bfloat16
