"""What AMX changes: autocast's weights are kept packed, and tile registers are shared with ATen."""

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests.faults.support import whole
from tests.runtime.processes import in_new_process

HAS_AMX = torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx()
LAYERS = {
    "one row": (F.linear, (1, 45), (70, 45)),
    "many rows": (F.linear, (150, 64), (70, 64)),
    "convolution": (F.conv2d, (2, 5, 9, 8), (70, 5, 3, 3)),
}


def serve_under_autocast():
    for layer, input_shape, weight_shape in LAYERS.values():
        # These need more bits than bfloat16 has, and their sums are exact once they are rounded.
        x, weight = whole(*input_shape), whole(*weight_shape, seed=1) * 101
        on_device = torch.nn.Parameter(weight.to("xla"))
        for _ in range(2):
            want = layer(x, weight.bfloat16().float()).bfloat16()
            for _ in range(3):
                with torch.no_grad(), torch.autocast("xla", torch.bfloat16):
                    got = layer(x.to("xla"), on_device)
                assert torch.equal(got.cpu(), want)
            weight += 3
            on_device.data += 3
            tarry.sync()
    return tarry.stats()["weights_packed"]


@pytest.mark.parametrize("isa", ["native", "avx512"])
def test_autocast_packs_a_weight_once_for_each_write(isa):
    packed = in_new_process(serve_under_autocast, max_isa=isa, device="cpu")
    assert packed == (2 * len(LAYERS) if HAS_AMX and isa == "native" else 0)


def test_products_take_turns_with_pytorchs_own():
    """This convolution runs in oneDNN, which configures the tiles in its own way."""

    def alternate(x, square, filters):
        for _ in range(3):
            x = torch.mkldnn_convolution(x @ square, filters, None, *[(1, 1, 1)] * 3, 1).remainder(
                5
            )
        return x

    dtype = torch.bfloat16 if torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32
    inputs = [whole(*s).to(dtype) for s in ((2, 32, 1, 8, 32), (32, 32), (32, 32, 3, 3, 3))]
    assert torch.equal(alternate(*(x.to("xla") for x in inputs)).cpu(), alternate(*inputs))
