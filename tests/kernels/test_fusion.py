"""What fuses with what, pinned by counting kernels."""

import pytest
import torch
import torch.nn.functional as F

import tarry


def kernels_for(function, *shapes):
    inputs = [torch.randn(shape) for shape in shapes]
    on_device = [x.to("xla") for x in inputs]
    tarry.sync(wait=True)
    tarry.reset_stats()
    result = function(*on_device)
    tarry.sync(wait=True)
    stats = tarry.stats()
    assert stats["aten_calls"] == {}
    torch.testing.assert_close(result.cpu(), function(*inputs), rtol=1e-5, atol=1e-4)
    return stats["kernels_launched"]


ONE_KERNEL = {
    "broadcasts": (lambda x, y, z: (x * y + z).tanh(), (5, 1, 7), (6, 1), (7,)),
    "windows": (lambda x: x[1:, ::2] * 2 - x[:-1, 1::2].exp(), (9, 40)),
    "permutation": (lambda x, y: (x + 1).permute(2, 0, 1).relu() * y, (3, 4, 5), (5, 3, 4)),
    "merged axes": (lambda x, y: (x * y).view(12, 5).sin() + 1, (3, 4, 5), (4, 1)),
    "softmax": (lambda x, y: (x + y).softmax(-1) * 2, (7, 50), (50,)),
    "layer norm": (
        lambda x, y, w: F.gelu(F.layer_norm(x + y, (33,), w, w)),
        (9, 33),
        (9, 33),
        (33,),
    ),
    "column sums": (lambda x: (x * x).sum(0), (40, 50)),
    "linear": (lambda x, w, b: F.gelu(F.linear(x, w, b)) + 1, (20, 30), (70, 30), (70,)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    assert kernels_for(*ONE_KERNEL[name]) == 1


@pytest.mark.parametrize(
    "options", [{"foreach": True}, {"foreach": False}, {"fused": True}], ids=str
)
def test_launches_do_not_grow_with_the_number_of_parameters(options):
    def launches(count):
        torch.manual_seed(0)
        sizes = [(7, 9), (300,), (200, 200)] * (count // 3)
        values = [(torch.randn(size), torch.randn(size)) for size in sizes]
        results = {}
        for device in ("cpu", "xla"):
            params = [value.to(device, copy=True).requires_grad_() for value, _ in values]
            optimizer = torch.optim.AdamW(params, **options)
            for _ in range(2):
                for param, (_, grad) in zip(params, values, strict=True):
                    param.grad = grad.to(device, copy=True)
                tarry.sync(wait=True)
                tarry.reset_stats()
                torch.nn.utils.clip_grad_norm_(params, 1.0)
                optimizer.step()
                tarry.sync(wait=True)
            results[device] = [param.detach().cpu() for param in params]
        torch.testing.assert_close(results["xla"], results["cpu"])
        return tarry.stats()["kernels_launched"]

    assert launches(60) <= launches(12) <= 12


def recurrence(device, steps, batch, factor):
    """The gradient of a weight that every step uses, and a sum that is kept on the way."""
    torch.manual_seed(0)
    weight = torch.randint(-1, 2, (48, 40)).float().to(device).requires_grad_()
    rows = torch.randint(-2, 3, (steps, batch, 48)).float().to(device)
    (gradient,) = torch.autograd.grad(sum((x @ weight).square().sum() for x in rows), weight)
    total, kept = rows[0].T @ rows[0], None
    for step, x in enumerate(rows):
        total = total.add(x.T @ x.flip(0), alpha=factor)
        kept = total if step == 3 else kept
        x.neg_()  # the products must see it as it was
    return gradient, total, kept


@pytest.mark.parametrize(("steps", "batch"), [(5, 1), (9, 7), (70, 20), (6, 30)])
def test_a_sum_of_products_keeps_its_value(steps, batch):
    for factor in (1, -0.5):
        got, want = (recurrence(device, steps, batch, factor) for device in ("xla", "cpu"))
        assert all(torch.equal(a.cpu(), b) for a, b in zip(got, want, strict=True))


def test_a_sum_of_shallow_products_is_one_product():
    rows = torch.randn(20, 4, 64).to("xla")
    with tarry.explain() as report:
        total = sum((x.T @ x for x in rows), torch.zeros(64, 64, device="xla"))
    assert "matmul 1x64x80 1x80x64" in str(report) and "matmul 1x64x4 " not in str(report)
    torch.testing.assert_close(total.cpu(), sum(x.T @ x for x in rows.cpu()))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("steps", "batch"), [(2, 1), (70, 1), (9, 5)])
def test_a_loop_over_a_cell_projects_its_inputs_at_once(steps, batch, batch_first):
    def run(cell, x):
        state = None
        for step in x.unbind(int(batch_first)):
            state = cell(step, state)
        return state[0]

    cell = torch.nn.LSTMCell(12, 8).requires_grad_(False)
    x = torch.randn((batch, steps, 12) if batch_first else (steps, batch, 12))
    want = run(cell, x)
    with tarry.explain() as report:
        got = run(cell.to("xla"), x.to("xla"))
    torch.testing.assert_close(got.cpu(), want)
    together = min(steps, 64)
    rows = f"{together}x{batch}" if batch_first and batch > 1 else f"1x{together * batch}"
    assert f"matmul {rows}x12 " in report._repr_html_()


def test_an_optimizer_that_counts_steps_on_the_device_passes_over_its_tensors_once():
    params = [torch.ones(1000, device="xla", requires_grad=True) for _ in range(30)]
    optimizer = torch.optim.AdamW(params, capturable=True)
    for _ in range(2):
        for param in params:
            param.grad = torch.ones(1000).to("xla")
        with tarry.explain() as report:
            optimizer.step()
    assert sum("1x1000" in kernel.detail for kernel in report._finished().kernels()) == 1


def test_the_gradients_of_slices_are_added_in_place():
    def gradient(x):
        rows = sum((x.requires_grad_()[i % 40] * i).sum() for i in range(50))
        blocks = (x[:, 3:9] * 2).sum() + x.square().sum() + x[5:, ::2].sum() - x[:7].sum()
        return torch.autograd.grad(rows + blocks, x)[0]

    x = torch.randint(-2, 3, (43, 21)).float()
    on_device = x.to("xla")
    with tarry.explain() as report:
        got = gradient(on_device)
    assert torch.equal(got.cpu(), gradient(x))
    assert sum(k.count for k in report._account.kernels() if "1x903" in k.detail) < 10
