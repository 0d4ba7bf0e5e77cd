"""Ops and tensors that PyTorch's databases have no sample of."""

import pytest
import torch
import torch.nn.functional as F

import tarry
from tests import DEVICE

aten = torch.ops.aten


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def sobol_draw(place):
    engine = torch.quasirandom.SobolEngine(3)
    return torch._sobol_engine_draw(place(engine.quasi), 5, place(engine.sobolstate), 3, 0, None)


# Their generic kernels follow data pointers, which the device's tensors only pretend to have.
POINTER_READERS = {
    "sobol": sobol_draw,
    "grid_sampler": lambda place: aten._grid_sampler_2d_cpu_fallback(
        place(noise(1, 2, 4, 4)), place(noise(1, 3, 3, 2)), 0, 0, False
    ),
    "prune": lambda place: torch._rowwise_prune(
        place(noise(6, 2)), place(noise(6) > 0.4), torch.int64
    ),
    "qparams": lambda place: torch.choose_qparams_optimized(place(noise(16)), 16, 20, 0.16, 4),
}


@pytest.mark.parametrize("name", POINTER_READERS)
def test_generic_kernels_that_touch_memory(name):
    run = POINTER_READERS[name]
    torch.testing.assert_close(run(lambda t: t.to(DEVICE)), run(lambda t: t), check_device=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(3, device=DEVICE).to_sparse_csr(),
        lambda: torch.quantize_per_tensor(torch.eye(3, device=DEVICE), 0.1, 0, torch.qint8),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_sparse_and_quantized_tensors_are_refused(make):
    with pytest.raises(NotImplementedError, match="no sparse, quantized or nested tensors"):
        make()


# Sizes, shifts and paddings are run-time arguments of a program that other sizes compiled.
RESIZABLE = {
    "reflect": lambda x, n: F.pad(x, (n % 4, 1, 2, n % 3), "reflect"),
    "replicate": lambda x, n: F.pad(x, (n, -1, 0, 2), "replicate"),
    "adaptive": lambda x, n: F.adaptive_avg_pool2d(x, (n % 5 + 2, 7)),
    "nearest": lambda x, n: F.interpolate(x, (2 * n, 11)),
    "bilinear": lambda x, n: F.interpolate(x, scale_factor=n / 4, mode="bilinear"),
    "large_window": lambda x, n: F.avg_pool2d(x, 9, n % 3 + 3, 4),
    "roll": lambda x, n: x.roll((n * n - 70, 3), (2, 3)),
    "fold": lambda x, n: F.fold(
        x.flatten(2)[:, :, None].expand(-1, -1, 4, -1).flatten(1, 2), (n + 1, n + 4), 2
    ),
    "pdist": lambda x, n: F.pdist(x[0, 0]),
}


@pytest.mark.parametrize("name", RESIZABLE)
def test_values_and_gradients_as_sizes_change(name):
    for n in (6, 9, 8, 13, 7):
        results = []
        for device in (DEVICE, "cpu"):
            x = noise(2, 3, n, n + 3).to(device).requires_grad_()
            y = RESIZABLE[name](x, n)
            results.append((y, *torch.autograd.grad(y, x, noise(*y.shape).to(device))))
        tarry.sync()
        torch.testing.assert_close(*results, check_device=False)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x, i: F.embedding_bag(i + 3, x, i[:1]), "embedding_bag"),
        (lambda x, i: F.embedding_bag(i, x, i[1:]), "offsets must start at 0"),
        (lambda x, i: x.masked_scatter(x >= 0, x[0]), "number of ones in mask"),
        (lambda x, i: F.binary_cross_entropy(x + 1, x), "between 0 and 1"),
        (lambda x, i: torch.bernoulli(x + 1), "p_in"),
    ],
)
def test_bad_values_raise_when_read(run, message):
    result = run(noise(4, 2).to(DEVICE), torch.arange(3, device=DEVICE))
    with pytest.raises(RuntimeError, match=message):
        result.cpu()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint8])
@pytest.mark.parametrize(("bins", "low", "high"), [(8, 0, 7), (4, 2, 6), (5, 0, 0), (1, 3, 9)])
def test_histc_counts_integers_as_it_does_floats(dtype, bins, low, high):
    x = torch.randint(10, (7, 9), dtype=dtype)
    want = torch.histc(x.double(), bins, low, high).to(dtype)
    torch.testing.assert_close(torch.histc(x.to(DEVICE), bins, low, high).cpu(), want)


def test_the_chunked_loss_sums_half_types_in_float32():
    options, gradients = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2), []
    for device in (DEVICE, "cpu"):
        x, weight = ((8 * noise(n, 16) - 4).to(device, torch.bfloat16) for n in (200, 5))
        target = torch.arange(200, device=device) % 5
        F.linear_cross_entropy(x, weight.requires_grad_(), target, options=options).backward()
        gradients.append(weight.grad.cpu())
    torch.testing.assert_close(*gradients)
