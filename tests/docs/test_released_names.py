"""What programs may rely on. These lists only grow: a name that was released stays."""

import inspect
import operator

import pytest

import tarry

CALLS = """
DeviceLoader(loader, device=None, *, prefetch=2, batches_per_step=1, sharding=None)
Report.save(self, path)
after_step(fn, *args)
config.read_environment()
device(index=None)
devices()
distributed.all_reduce_many(tensors, group, op=...)
distributed.average_gradients(parameters, group=None)
distributed.default_nprocs()
distributed.new_process_group(store, rank, size)
explain()
find_plugin(name=None)
is_available()
launch(fn, args=(), nprocs=None, start_method="spawn", *, init_process_group=True)
optimizer_step(optimizer, barrier=False)
quantize(model, weights, activations=None, *, filter=None, group_size=None)
register_plugin(name, plugin)
reset_stats()
spmd.Mesh(device_ids, mesh_shape, axis_names=None)
spmd.ShardingSpec(mesh, partition_spec)
spmd.clear_sharding(tensor)
spmd.device_count()
spmd.is_spmd()
spmd.mark_sharding(tensor, mesh, partition_spec)
spmd.shard_parameters(module, mesh, axis="fsdp")
spmd.sharding_of(tensor)
spmd.use_spmd()
stablehlo(*tensors)
stats()
step(full_graph=False)
sync(wait=False)
wait()
""".strip().splitlines()

SETTINGS = """
cache_dir cpu_ranks device dump early_launch_bytes guard_pages log_cuts max_cache_bytes
max_cached_ops max_inflight_computations max_isa max_packed_bytes max_pending_bytes max_pending_ops
memory_limit mode probe_seconds register_installed_plugins sync_waits
"""

COUNTERS = """
aten_calls bind_seconds bytes_cached bytes_in_use bytes_read bytes_uploaded collectives
compile_seconds host_reads kernels_compiled kernels_launched kernels_loaded ops_checked ops_recorded
peak_bytes peak_inflight pinned_bytes_in_use programs_bound programs_compiled programs_failed
programs_finished programs_launched read_seconds run_seconds syncs system_allocations upload_seconds
uploads weights_packed
"""


@pytest.mark.parametrize("call", CALLS)
def test_a_call_keeps_its_parameters(call):
    name, _, parameters = call[:-1].partition("(")
    present = inspect.signature(operator.attrgetter(name)(tarry)).parameters
    released = inspect.signature(eval(f"lambda {parameters}: None")).parameters
    for position, old in enumerate(released.values()):
        if old.kind != old.KEYWORD_ONLY:
            assert list(present)[position] == old.name
        new = present[old.name]
        assert new.kind == old.kind
        assert old.default in (old.empty, ...) or new.default == old.default
    added = [new for new in present.values() if new.name not in released]
    assert [new.name for new in added if new.default is new.empty] == []


def test_a_plugin_keeps_its_methods():
    """They are C++, whose parameters `inspect` cannot see."""
    plugin = tarry.DevicePlugin()
    plugin.configure_single_process()
    plugin.configure_multiprocess(local_rank=0, local_world_size=1)
    assert callable(plugin.library_path)
    assert plugin.client_create_options() == {}
    assert (plugin.host_index(), plugin.physical_chip_count()) == (0, 1)
    assert not plugin.requires_xla_coordinator()


def test_settings_and_counters_stay():
    assert set(SETTINGS.split()) <= set(dir(tarry.config))
    assert set(COUNTERS.split()) <= set(tarry.stats())


def test_each_public_name_is_listed():
    listed = {call.partition("(")[0].partition(".")[0] for call in CALLS}
    assert set(tarry.__all__) <= listed | {"DevicePlugin"}
