"""Checks memory, precision, initialisation and errors on two ranks. It prints each check's name."""

import copy
import functools
import math
import time

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tarry
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel as FSDP
from torch_xla.distributed.fsdp import consolidate_sharded_state_dicts, utils, wrap

by_layer = functools.partial(FSDP, auto_wrap_policy=wrap.always_wrap_policy)


def consolidated(model, state=None):
    states = xm.mesh_reduce("shards", state or model.state_dict(), list)
    return consolidate_sharded_state_dicts(states, model.get_shard_metadata())


def gradients(model):
    return consolidated(model, {name: p.grad for name, p in model.named_parameters()})


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 3))


def memory():
    count, width = 24, 512

    def layers_in(key):
        torch_xla.sync(wait=True)
        return tarry.stats()[key] / (4 * width * width)

    def settles_below(most):
        """A collective's buffers are released a moment after it ends, or at the next one."""
        xm.all_reduce("sum", torch.ones((), device="xla")).item()
        deadline = time.monotonic() + 10
        while layers_in("bytes_in_use") >= most and time.monotonic() < deadline:
            time.sleep(0.05)
        return layers_in("bytes_in_use") < most

    stack = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(count)))
    model, shards = by_layer(stack), count / 2
    for reshards in (True, False):
        for layer in stack:
            layer.reshard_after_forward = reshards
        assert settles_below(shards + 1)
        tarry.reset_stats()
        loss = model(torch.ones(1, width, device="xla")).sum()
        if reshards:
            assert layers_in("peak_bytes") < shards + count / 2
            assert settles_below(shards + 1)
        else:
            assert layers_in("bytes_in_use") >= shards + count
        tarry.reset_stats()
        loss.backward()
        assert tarry.stats()["programs_launched"] >= count - 1  # or all are gathered at once
        model.zero_grad()
    assert settles_below(shards + 1)


def precision():
    plain, x = layers(), torch.randn(4, 3)
    plain.register_buffer("scale", torch.ones(2))
    model = FSDP(copy.deepcopy(plain), compute_dtype=torch.bfloat16, fp32_reduce_scatter=True)
    assert model.scale.dtype == torch.bfloat16
    assert FSDP(copy.deepcopy(plain), buffer_dtype=torch.float16).scale.dtype == torch.float16
    assert_close(consolidated(model), plain.state_dict(), rtol=0, atol=0)
    found, wanted = model(x.to("xla")), plain.bfloat16()(x.bfloat16())
    assert_close(found.cpu(), wanted)
    found.sum().backward()
    assert {p.grad.dtype for p in model.parameters()} == {torch.float32}


def no_sync():
    plain, x = layers(), torch.randn(4, 3)
    model = by_layer(copy.deepcopy(plain))
    with model.no_sync():
        model(x.to("xla")).sum().backward()
    assert model.params_with_grad == []
    model.set_gradient_divide_factors(2, 2, recursive=True)
    loss = model(x.to("xla")).sum() / 2
    loss.backward(retain_graph=True)
    loss.backward()
    plain(x).sum().backward()
    assert_close(gradients(model), {name: p.grad for name, p in plain.named_parameters()})
    for order in (1, math.inf):
        wanted = nn.utils.clip_grad_norm_(plain.parameters(), 1, order)
        assert_close(model.clip_grad_norm_(1, order).cpu(), wanted)


class Positions(nn.Embedding):
    def forward(self, x):
        return self.weight[: len(x)]


def views():
    """A layer returns a view of its weight, and another's result is a view that is written to."""
    torch.manual_seed(0)
    rest = nn.Unflatten(0, (2, 2)), nn.Linear(3, 3), nn.ReLU(inplace=True)
    plain, x = nn.Sequential(Positions(5, 3), *rest), torch.ones(4)
    model = by_layer(copy.deepcopy(plain))
    model(x.to("xla")).sum().backward()
    plain(x).sum().backward()
    assert_close(gradients(model), {name: p.grad for name, p in plain.named_parameters()})


def meta():
    def initialize(module):
        module.to_empty(device="cpu")
        for parameter in module.parameters():
            parameter.fill_(len(list(module.children())))

    with torch.device("meta"):
        default, custom, unknown = layers(), layers(), layers()
        unknown.extra = nn.Parameter(torch.ones(1))
        custom.extra = custom.tied = nn.Parameter(torch.ones(1))
    wanted = layers().state_dict()
    torch.manual_seed(0)
    assert_close(consolidated(by_layer(default)), wanted)
    full = consolidated(by_layer(custom, param_init_fn=initialize))
    assert full["extra"] is full["tied"]
    assert (full["extra"].item(), full["0.weight"].abs().sum().item()) == (3, 0)
    with pytest.raises(ValueError, match="left Sequential on the meta device"):
        FSDP(unknown, param_init_fn=lambda module: None)
    with pytest.raises(ValueError, match="Sequential is on the meta device and has no reset_"):
        FSDP(unknown)


def wrapping():
    def wrapped(policy, **options):
        inner = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        net = nn.Sequential(nn.Linear(4, 4), nn.ModuleList([inner]), nn.MultiheadAttention(4, 1))
        model = FSDP(net, auto_wrap_policy=functools.partial(policy, **options))
        assert model.module.module is net and model[0] is net[0]
        return [type(m.module.module) for m in net.modules() if isinstance(m, FSDP)]

    assert wrapped(wrap.size_based_auto_wrap_policy, min_num_params=10) == [
        nn.Linear,
        nn.Sequential,
    ]
    assert wrapped(wrap.lambda_auto_wrap_policy, lambda_fn=lambda m: hasattr(m, "num_heads")) == [
        nn.MultiheadAttention
    ]
    names = [name for name, _ in by_layer(layers()).get_original_names_and_sharded_parameters()]
    assert names == list(layers().state_dict())
    patched = utils.apply_xla_patch_to_nn_linear(layers(), lambda layer, x: x + layer.out_features)
    assert_close(patched(torch.zeros(1)), torch.tensor([5.0]).tanh() + 3)


def errors():
    model, own = by_layer(layers()), xr.global_ordinal()
    for kind, text, call in [
        (TypeError, "only a module", lambda: FSDP(torch.ones(1))),
        (RuntimeError, "already wrapped", lambda: FSDP(model)),
        (ValueError, "'0' is already wrapped", lambda: by_layer(nn.Sequential(model))),
        (RuntimeError, "ModuleList has no forward", lambda: FSDP(nn.ModuleList())),
        (ValueError, "compute_dtype must be", lambda: FSDP(layers(), compute_dtype=torch.int8)),
        (TypeError, "policy must be callable", lambda: FSDP(layers(), auto_wrap_policy={nn.Tanh})),
        (ValueError, "none of the groups", lambda: FSDP(layers(), sharding_groups=[[1 - own]])),
        (
            ValueError,
            "sharding_rank is 5",
            lambda: FSDP(layers(), sharding_groups=[[0, 1]], sharding_rank=5),
        ),
        (RuntimeError, "outermost", lambda: model[0].clip_grad_norm_(1)),
        (ValueError, "norm_type", lambda: model.clip_grad_norm_(1, 0)),
    ]:
        with pytest.raises(kind, match=text):
            call()
    model.load_state_dict(model.state_dict(), assign=True)
    with pytest.raises(RuntimeError, match="Linear.weight was replaced after it was sharded"):
        model(torch.ones(1, 3, device="xla"))


def main(index):
    for check in (memory, precision, no_sync, views, meta, wrapping, errors):
        check()
        xm.master_print(check.__name__)


if __name__ == "__main__":
    xmp.spawn(main, (), 2, start_method="fork")
