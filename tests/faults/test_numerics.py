"""Sums are as wide as eager's, and kernels see the state that there was when they were called."""

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE
from tests.faults.support import error_of, like_cpu, randn, whole
from tests.runtime.support import counts, start_counting

TERMS = 3000


def gradient_of(x, function):
    function(x.requires_grad_()).sum().backward()
    return x.grad


# Each adds up ones into one element. In a half type such a sum stalls, at 256 or at 2,048.
SUMS = {
    "index_add": lambda ones, i: ones(2, 3).index_add(0, i, ones(TERMS, 3)),
    "index_add_ along the last": lambda ones, i: ones(3, 2).index_add_(1, i, ones(3, TERMS)),
    "index_add in the middle": lambda ones, i: ones(2, 2, 2).index_add(1, i, ones(2, TERMS, 2)),
    "index_add of a vector": lambda ones, i: ones(2).index_add(0, i, ones(TERMS)),
    "index_add with alpha": lambda ones, i: ones(2, 3).index_add(0, i, ones(TERMS, 3), alpha=2),
    "index_add at int32": lambda ones, i: ones(2, 3).index_add(0, i.int(), ones(TERMS, 3)),
    "scatter_add": lambda ones, i: ones(2).scatter_add(0, i, ones(TERMS)),
    "scatter_reduce": lambda ones, i: ones(2).scatter_reduce(0, i, ones(TERMS), "sum"),
    "index_put": lambda ones, i: ones(2, 3).index_put((i,), ones(TERMS, 3), accumulate=True),
    "index_select's gradient": lambda ones, i: gradient_of(
        ones(2, 3), lambda x: x.index_select(0, i)
    ),
    "gather's gradient": lambda ones, i: gradient_of(ones(2), lambda x: x.gather(0, i)),
    "embedding's gradient": lambda ones, i: gradient_of(ones(2, 3), lambda x: F.embedding(i, x)),
    "embedding_bag": lambda ones, i: F.embedding_bag(i, ones(2, 3), i[:1], mode="sum"),
    "expand's gradient": lambda ones, i: gradient_of(ones(1), lambda x: x.expand(TERMS)),
    "cumsum": lambda ones, i: ones(TERMS).cumsum(0),
    "fold": lambda ones, i: F.fold(ones(1, 400, 400), 39, 20),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("add_up", SUMS.values(), ids=SUMS)
@like_cpu
def test_long_sums_in_half_types(device, cut, add_up, dtype):
    def ones(*shape):
        return torch.ones(shape, dtype=dtype, device=device)

    yield add_up(ones, torch.zeros(TERMS, dtype=torch.long).to(device))


@pytest.mark.filterwarnings("ignore:.*set_default_tensor_type")
@pytest.mark.parametrize(
    "change",
    [
        lambda: torch.set_default_dtype(torch.float64),
        lambda: torch.set_default_tensor_type(torch.DoubleTensor),
    ],
    ids=["dtype", "tensor type"],
)
@like_cpu
def test_the_default_dtype_changes_with_a_call_pending(device, cut, change):
    result = torch.arange(1, 4).to(device).lgamma()
    cut()
    change()
    try:
        yield result, torch.arange(1, 4).to(device).lgamma()
    finally:
        torch.set_default_dtype(torch.float32)


@like_cpu
def test_the_deterministic_mode_refuses_only_the_calls_made_in_it(device, cut):
    def put():
        return torch.zeros(3, dtype=torch.long).to(device).put_(index, index + 1)

    index = torch.tensor([0, 2]).to(device)
    before = put()
    torch.use_deterministic_algorithms(True)
    try:
        yield before, error_of(put)
    finally:
        torch.use_deterministic_algorithms(False)


def test_flushing_denormals_leaves_earlier_ops_alone():
    start_counting()
    x = torch.tensor([1e-30]).to(DEVICE) * 1e-10
    torch.set_flush_denormal(True)
    try:
        assert counts("programs_finished") == 1
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(x.cpu(), (torch.tensor([1e-30]).to(DEVICE) * 1e-10).cpu())


def switch_mkldnn():
    with torch.backends.__allow_nonbracketed_mutation():  # PyTorch's test helpers forbid it
        torch.backends.mkldnn.enabled = False
        torch.backends.mkldnn.enabled = True


def switch_precision():
    torch.set_float32_matmul_precision("medium")
    torch.set_float32_matmul_precision("highest")


def switch_precision_of_convolutions():
    before, torch.backends.mkldnn.conv.fp32_precision = (
        torch.backends.mkldnn.conv.fp32_precision,
        "bf16",
    )
    torch.backends.mkldnn.conv.fp32_precision = before


def switch_nnpack():
    with torch.backends.nnpack.flags(False):
        pass


@pytest.mark.parametrize(
    "switch", [switch_mkldnn, switch_precision, switch_precision_of_convolutions, switch_nnpack]
)
def test_a_change_of_kernels_finishes_pending_calls_and_no_other_work(switch):
    start_counting()
    x = randn(3).to(DEVICE) + 1
    switch()
    assert counts("programs_launched") == 0
    x = x.lgamma()
    switch()
    assert counts("programs_finished") == 1


def test_random_calls_differ_although_their_streams_share_32_bits():
    def draw(offset):
        generator.set_offset(offset)
        return torch._standard_gamma(shape, generator)

    generator = torch.Generator(DEVICE).manual_seed(0)
    shape = torch.full((4,), 2.0, dtype=torch.float64).to(DEVICE)
    first, second = 180037, 284691  # their keys xor their counters agree in the low 32 bits
    assert torch.equal(draw(first), draw(first)) and not torch.equal(draw(first), draw(second))


def test_a_call_without_a_generator_draws_in_the_order_of_the_calls():
    def draws(cut):
        torch.manual_seed(0)
        x = torch.ones([2] * 9).to(DEVICE)  # it has too many axes for the lowering
        dropped = F.dropout(x)
        cut()
        return torch.rand(3), dropped.cpu()

    torch.testing.assert_close(draws(lambda: None), draws(lambda: tarry.sync(wait=True)))


@pytest.fixture(params=["lazy", "check"])
def each_mode(request):
    usual, tarry.config.mode = tarry.config.mode, request.param
    yield
    tarry.config.mode = usual


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "image, taps, stride, padding, groups, transposed",
    [
        ((5, 1), (2, 3), (1, 2), (0, 1), 2, False),
        ((2, 2), (2, 3), (4, 4), (1, 2), 2, True),
        ((2, 2), (1, 3), (1, 3), (0, 2), 1, False),
        ((4, 2, 3), (2, 1, 2), (1, 1, 4), (0, 0, 1), 1, False),
        ((2, 6, 4), (4, 3, 3), (1, 1, 1), (2, 1, 0), 1, False),
        ((4, 3, 2), (4, 5, 3), (2, 3, 2), (3, 2, 1), 2, False),
        ((6, 3, 4), (7, 2, 3), (2, 1, 1), (3, 0, 1), 1, False),
        ((5, 4), (3, 3), (2,), (1,), 2, False),
    ],
)
def test_padded_convolutions_have_exact_gradients(
    image, taps, stride, padding, groups, transposed, dtype, each_mode
):
    """On AVX-512 most of eager's own are garbage, so float64 is the reference."""

    def gradients(device, dtype):
        x = whole(2, *image, 20 * groups).to(device, dtype).movedim(-1, 1)
        weight = whole(20 * groups, 20, *taps, seed=1).to(device, dtype)
        bias = whole(20 * groups, seed=2).to(device, dtype)
        leaves = [leaf.requires_grad_() for leaf in (x, weight, bias)]
        y = torch.convolution(*leaves, stride, padding, [1], transposed, [0], groups)
        found = torch.autograd.grad(y, leaves, whole(*y.shape, seed=3).to(device, dtype))
        return [gradient.cpu() for gradient in found]

    want = [gradient.to(dtype) for gradient in gradients("cpu", torch.float64)]
    # The garbage is whatever the heap held, so one call may be right by chance.
    for _ in range(3):
        torch.testing.assert_close(gradients(DEVICE, dtype), want, rtol=0, atol=0)
