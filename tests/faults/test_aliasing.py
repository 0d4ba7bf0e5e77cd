"""Views, storages and version counters behave as on the CPU."""

import pytest
import torch

from tests.faults.support import error_of, like_cpu, whole


@like_cpu
def test_views_of_views_follow_their_base_across_steps(device, cut):
    base = whole(3, 4, 5).to(device) + 0
    views = [base.permute(2, 0, 1)[1:4, -1], base.view(12, 5).diagonal(), base[1].unbind(1)[2]]
    repeated = base[0, 0].expand(3, 5)
    for step, view in enumerate(views * 2):
        view.add_(step + 1)
        cut()
        base[:, step % 4].neg_()
    yield base, views, repeated


@like_cpu
def test_a_view_outlives_its_pending_base(device, cut):
    base = whole(6, 6).to(device) * 2
    corner, row = base[4:, 4:], base[5]
    del base
    cut()
    corner.mul_(3)
    yield row, corner.as_strided((36,), (1,), 0)


@like_cpu
def test_as_strided_addresses_the_storage(device, cut):
    result = whole(5, 7).to(device).t() + 1
    cut()
    part = result[2:, 1:]
    yield result.stride(), part.storage_offset()
    yield part.as_strided((4, 4), (2, 3)), part.as_strided((2, 5), (0, 7), 1)
    part.as_strided((3,), (8,), 0).fill_(9)
    result.as_strided_((5, 2), (7, 3), 2)
    yield result, part, error_of(lambda: part.as_strided((40,), (1,)))


@like_cpu
def test_reshape_aliases_exactly_when_it_does_on_the_cpu(device, cut):
    x = whole(4, 6).to(device)
    for source in (x + 1, x.t() + 1, (x + 1)[:, :3], (x + 1)[:, ::2], (x + 1).t().clone()):
        flat = source.reshape(-1)
        cut()
        flat.zero_()
        yield source


@like_cpu
def test_assigning_data_rebinds_one_tensor_only(device, cut):
    x, y = whole(6).to(device) + 1, whole(2, 4, seed=1).to(device) + 1
    old_view, old_result = x[1:], x * 2
    x.data = y
    cut()
    y.add_(10)
    x.data.mul_(2)
    yield x, y, old_view, old_result, x._version


@like_cpu
def test_set_shares_a_storage(device, cut):
    source, x, y = whole(20).to(device) * 2, torch.empty(0, device=device), whole(3).to(device)
    x.set_(source.untyped_storage(), 3, (2, 4), (1, 3))
    y.set_(source)
    cut()
    x.add_(100)
    yield y, y.is_set_to(source), x.data_ptr() - source.data_ptr()
    y.set_()
    yield y, source


@like_cpu
def test_resize_keeps_contents_and_views(device, cut):
    x = whole(6).to(device) + 1
    view, earlier = x[2:5], x * 3
    x.resize_(50, 40)
    cut()
    x.view(-1)[6:] = 7
    view.neg_()
    yield x, view, earlier
    yield x.resize_(2, 2), x.untyped_storage().nbytes()


@like_cpu
def test_a_storage_can_be_freed_and_filled_again(device, cut):
    x = whole(4, 8).to(device) + 1
    view, kept = x[1], x.clone()
    x.untyped_storage().resize_(0)
    cut()
    x.untyped_storage().resize_(kept.nbytes)
    x.copy_(kept * 2)
    yield view, kept


@like_cpu
def test_dtype_views_share_bytes(device, cut):
    x = whole(4, 6).to(device) + 0.5
    x.view(torch.int32)[1].bitwise_xor_(-(2**31))
    cut()
    x.view(torch.uint8)[2, 4:8] = 0
    x.view(torch.bfloat16)[3, 1::2] = 3
    yield x, x.view(torch.int64), x.view(torch.complex64) * 2


@like_cpu
def test_conjugate_and_negative_views(device, cut):
    z = torch.complex(whole(5), whole(5, seed=1)).to(device)
    conjugate = z.conj()
    conjugate.imag.add_(2)
    cut()
    z.real.mul_(3)
    yield z, conjugate, conjugate.imag, conjugate * z, torch.empty_like(z).copy_(conjugate)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[1:].copy_(x[:-1]),
        lambda x: x[:-1].add_(x[1:]),
        lambda x: x[:1].expand(4, 4).add_(1),
        lambda x: x.add_(x.t()),
        lambda x: torch.neg(x[1:], out=x[:-1]),
        lambda x: torch.cat([x[:2], x[2:]], out=x),
        lambda x: (none := x[:0]).scatter_add_(0, none.long(), none),
        lambda x: x.index_add_(0, torch.arange(4, device=x.device), x),
    ],
)
@like_cpu
def test_overlap_is_refused_at_the_call(device, cut, write):
    x = whole(4, 4).to(device) + 1
    cut()
    yield error_of(lambda: write(x)), x


@pytest.mark.parametrize("shape", [(0, 1), (1, 0), (3, 0, 2), (1, 3), (3, 1, 2)])
@like_cpu
def test_strides_of_short_axes_which_decide_whether_a_dtype_view_is_allowed(device, cut, shape):
    for x in (whole(*shape).to(device), whole(*shape).to(device).transpose(0, -1)):
        yield (x >= 2).stride(), (x**2).stride(), x.clamp(0).stride()
        yield (x % 7).stride(), (x + 1).stride(), x.abs().stride(), (x * x).stride()
        if not x.numel():
            yield (x.int() >> 1).stride(), x.flip(1).stride(), x.cumsum(0).stride()


@like_cpu
def test_version_counters(device, cut):
    x = whole(3, 3).to(device) + 1
    view, detached = x[0], x.detach()
    writes = [view.zero_, x.data.neg_, lambda: torch.abs(x, out=x), lambda: x.copy_(whole(3, 3))]
    for write in [*writes, lambda: torch._foreach_add_([x], 1), x.cpu, cut]:
        before = x._version
        write()
        yield x._version - before, view._version == detached._version == x._version


@like_cpu
def test_autograd_notices_a_changed_saved_tensor(device, cut):
    saved = whole(4).to(device).requires_grad_().exp()
    cut()
    saved[1:].mul_(2)
    yield error_of(saved.sum().backward)


@like_cpu
def test_results_that_equal_an_input_do_not_alias_it(device, cut):
    x = whole(7).to(device)
    copies = [x.clone(), x + 0, x * 1, torch.cat([x]), x.repeat(1), x.neg().neg(), x + 0]
    cut()
    for i, copy in enumerate(copies):
        copy.add_(i + 1)
    yield x, copies, len({t.data_ptr() for t in [x, *copies]})


@like_cpu
def test_a_shifted_write_reads_the_old_values(device, cut):
    base = whole(6, 6).to(device)
    base.scatter_add_(1, (torch.arange(36) % 5).view(6, 6).to(device), base + 1)
    shifted = base.abs()
    shifted[2:].copy_(shifted[:4] + 1)
    base.mul_(-1)
    yield base, shifted
