"""`tarry.quantize` on plain PyTorch models."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tarry
from tests import DEVICE
from tests.faults.support import randn

SCHEMES = [("int8", None, None), ("int8", None, 32), ("int4", None, None), ("int4", None, 64)]
SCHEMES += [("int8", "int8", None), ("int4", "int8", 32)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    tarry.reset_stats()


def tied():
    model = nn.Sequential(nn.Embedding(50, 40), nn.LayerNorm(40), nn.Linear(40, 50))
    model[2].weight = model[0].weight
    return model


def with_rounded_weights(model, quantized):
    """The float model, with the weights that the quantised one stands for."""
    with torch.no_grad():
        for own, other in zip(model.modules(), layers_of(quantized), strict=True):
            if hasattr(other, "quantized_weight"):
                own.weight.copy_(other.weight)
    return model


def layers_of(model):
    return [x for name, x in model.named_modules() if not name.endswith("quantized_weight")]


def rounded_to_int8(x, group):
    parts = x.split(group, -1)
    scales = [part.abs().amax(-1, keepdim=True) / 127 for part in parts]
    return torch.cat([(p / s).round() * s for p, s in zip(parts, scales, strict=True)], -1)


@pytest.mark.parametrize(("weights", "activations", "group"), SCHEMES)
def test_a_linear_layer_multiplies_by_its_rounded_weight(weights, activations, group):
    layer = tarry.quantize(nn.Linear(100, 70), weights, activations, group_size=group)
    weight, bias = layer.weight.clone(), layer.bias.detach().clone()
    on_device = copy.deepcopy(layer).to(DEVICE)
    for shape in (100,), (2, 3, 100), (37, 100), (0, 100):
        x = randn(*shape)
        want = F.linear(rounded_to_int8(x, group or 100) if activations else x, weight, bias)
        torch.testing.assert_close(layer(x), want)
        torch.testing.assert_close(on_device(x.to(DEVICE)).cpu(), want)
    assert tarry.stats()["aten_calls"] == {}


@pytest.mark.parametrize(("weights", "bits", "error"), [("int8", 8, 0.008), ("int4", 4, 0.085)])
def test_weights_are_small_and_near_the_floats(weights, bits, error):
    layer = nn.Linear(1024, 64, bias=False, dtype=torch.bfloat16)
    floats = nn.init.normal_(layer.weight).detach().float()
    floats[0] = layer.weight.data[0] = 0
    tarry.quantize(layer, weights)
    assert (layer.weight.float() - floats).norm() < error * floats.norm() * 1.1
    assert not layer.weight[0].any()
    assert 8 * sum(x.nbytes for x in layer.state_dict().values()) < (bits + 0.51) * floats.numel()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_groups_largest_weight_gets_the_side_with_eight_levels(sign):
    layer, exact = nn.Linear(32, 1), sign * torch.arange(-8.0, 8).repeat(1, 2) / 4
    layer.weight.data = exact.clone()
    assert torch.equal(tarry.quantize(layer, "int4").weight.clone(), exact)


def test_the_device_rounds_as_the_cpu_does():
    first, second = tied(), tied()
    second.load_state_dict(first.state_dict())
    tarry.quantize(first, "int4").to(DEVICE)
    tarry.quantize(second.to(DEVICE), "int4")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_other_layers_and_direct_uses_of_a_weight(weights):
    class Scaled(nn.Embedding):
        def forward(self, ids):
            return 2 * super().forward(ids)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.conv = Scaled(20, 36), nn.Conv1d(36, 8, 3, padding=1)
            self.attention, self.head = nn.MultiheadAttention(8, 2), nn.Linear(8, 5)

        def forward(self, ids):
            x = self.conv(self.embed(ids).mT).mT
            return self.attention(x, x, x)[0] @ self.head.weight.t()

    ids, model = torch.randint(20, (3, 7)), Model()
    quantized = tarry.quantize(copy.deepcopy(model), weights)
    want = with_rounded_weights(model, quantized)(ids)
    torch.testing.assert_close(quantized(ids), want)
    torch.testing.assert_close(quantized.to(DEVICE)(ids.to(DEVICE)).cpu(), want)


def test_gradients_reach_the_input_and_the_bias():
    model = nn.Linear(40, 9)
    quantized = tarry.quantize(copy.deepcopy(model), "int4").to(DEVICE)

    def gradients(layer, device):
        x = randn(2, 5, 40).to(device).requires_grad_()
        return torch.autograd.grad(layer(x).square().sum(), [x, layer.bias])

    want = gradients(with_rounded_weights(model, quantized), "cpu")
    torch.testing.assert_close(gradients(quantized, DEVICE), want, check_device=False)


def test_autocast_and_a_change_of_dtype():
    layer, x = tarry.quantize(nn.Linear(64, 8, bias=False), "int4").to(DEVICE), randn(3, 64)
    want = layer(x.bfloat16().float().to(DEVICE)).bfloat16()
    with torch.autocast(DEVICE, torch.bfloat16):
        torch.testing.assert_close(layer(x.to(DEVICE)), want)
    torch.testing.assert_close(layer.bfloat16()(x.bfloat16().to(DEVICE)), want)


@pytest.mark.parametrize("activations", [None, "int8"])
def test_a_nan_or_a_zero_row_stays_in_its_row(activations):
    layer, x = tarry.quantize(nn.Linear(64, 8), "int8", activations).to(DEVICE), randn(3, 64)
    x[0, 5], x[1] = torch.nan, 0
    result = layer(x.to(DEVICE))
    assert result[0].isnan().all() and result[2].isfinite().all()
    assert torch.equal(result[1], layer.bias)


def test_torch_compile_replays_it():
    model = tarry.quantize(tied(), "int4", "int8").to(DEVICE).requires_grad_(False)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for length in (5, 5, 5, 9):
        ids = torch.randint(50, (length,)).to(DEVICE)
        torch.testing.assert_close(compiled(ids), model(ids))
    assert tarry.stats()["ops_replayed"] > 0


def test_a_model_loads_on_the_meta_device_and_stays_tied():
    model, ids, file = tarry.quantize(tied(), "int4"), torch.arange(6), io.BytesIO()
    torch.save(model.state_dict(), file)
    with torch.device("meta"):
        loaded = tarry.quantize(tied(), "int4")
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())), assign=True)
    for other in loaded, pickle.loads(pickle.dumps(model)):
        other.to(DEVICE)
        assert other[0].quantized_weight is other[2].quantized_weight
        torch.testing.assert_close(other(ids.to(DEVICE)).cpu(), model(ids))


def test_version_1_of_the_stored_format():
    """These numbers must mean the same in every release."""
    nibbles = torch.full((1, 32), 0x88, dtype=torch.uint8)
    nibbles[0, 1], nibbles[0, 16] = 0xF0, 0x89
    stored = {
        "0": (nibbles, [[0.5, -2.0]], [1, 4, 32]),
        "1": (torch.tensor([[-127], [3]], dtype=torch.int8), [[1.0], [0.25]], [1, 8, 1]),
    }
    state = {
        f"{layer}.quantized_weight.{name}": torch.as_tensor(value)
        for layer, values in stored.items()
        for name, value in zip(["codes", "scales", "format"], values, strict=True)
    }
    model = nn.Sequential(nn.Linear(33, 1, bias=False), nn.Linear(1, 2, bias=False))
    tarry.quantize(model, "int4", filter=lambda name, _: name == "0")
    tarry.quantize(model, "int8").load_state_dict(state)
    want = torch.zeros(33, 1)
    want[1], want[17], want[32] = -4, 3.5, -2
    got = model.to(DEVICE)(torch.eye(33, device=DEVICE)).cpu()
    torch.testing.assert_close(got, want * torch.tensor([-127, 0.75]))


@pytest.mark.parametrize(
    ("stored", "message"), [([2, 4, 32], "version 2.*Upgrade"), ([1, 4, 64], "groups of 64")]
)
def test_another_format_is_refused_before_anything_is_loaded(stored, message):
    model = tarry.quantize(nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 2)), "int4")
    before = copy.deepcopy(model.state_dict())
    state = {name: x + 1 for name, x in before.items()}
    with pytest.raises(ValueError, match=message):
        model.load_state_dict(state | {"1.quantized_weight.format": torch.tensor(stored)})
    torch.testing.assert_close(model.state_dict(), before)


FAULTS = {
    "'3'.*NaN": lambda layer: layer.weight.data[1].fill_(torch.inf),
    "'3'.*computed": nn.utils.parametrizations.weight_norm,
    "'3'.*float64": nn.Module.double,
    "'3'.*tied to '3.other'": lambda layer: layer.register_parameter("other", layer.weight),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_layer_that_cannot_be_quantised_leaves_the_model_as_it_was(message):
    model = tied().append(nn.Linear(50, 2))
    FAULTS[message](model[3])
    before = str(model), list(model.state_dict())
    with pytest.raises(ValueError, match=message):
        tarry.quantize(model, "int8")
    assert (str(model), list(model.state_dict())) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": "int3"}, "weights must be"),
        ({"activations": "int4"}, "activations must be"),
        ({"group_size": 48}, "multiple of 32"),
        ({"filter": lambda name, _: False}, "nothing to quantise"),
        ({"filter": lambda name, _: name == "2"}, "tied to '0.weight'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        tarry.quantize(tied(), **{"weights": "int8"} | arguments)


def test_a_write_to_a_weight_and_an_input_of_another_width_are_errors():
    layer = tarry.quantize(nn.Linear(30, 4), "int4").to(DEVICE)
    for view in layer.weight, layer.weight.data, layer.weight.t()[0]:
        with pytest.raises(RuntimeError, match="cannot be changed"):
            view.add_(1)
    with pytest.raises(RuntimeError, match=r"30 inputs.*\(2, 31\)"):
        layer(torch.ones(2, 31, device=DEVICE))
