"""`tarry.config` and the environment."""

import pytest

import tarry
from tests.runtime.processes import in_new_process

BAD = [
    ("max_inflight_computations", 0, "an integer from 1 to 1024"),
    ("max_inflight_computations", "4x", "an integer from 1 to 1024"),
    ("max_isa", "sse9", "one of native, avx512, avx2, baseline"),
]


def read_settings():
    return tarry.config.max_inflight_computations, tarry.config.cache_dir, tarry.config.max_isa


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        *BAD,
        ("max_pending_ops", 2.5, "an integer"),
        ("memory_limit", 2**70, "an integer"),
        ("memory_limit", True, "an integer"),
        ("cache_dir", None, "a path"),
    ],
)
def test_a_bad_value_gets_the_name_and_the_range(name, value, allowed):
    before = getattr(tarry.config, name)
    with pytest.raises(ValueError, match=f"{name} must be {allowed}"):
        setattr(tarry.config, name, value)
    assert getattr(tarry.config, name) == before


@pytest.mark.parametrize(("name", "value", "allowed"), BAD)
def test_a_bad_variable_stops_the_import(name, value, allowed):
    with pytest.raises(ValueError, match=f"TARRY_{name.upper()}: .*{allowed}"):
        in_new_process(read_settings, **{name: value})


def test_the_environment_gives_first_values():
    settings = {"max_inflight_computations": 9, "cache_dir": "", "max_isa": "baseline"}
    assert in_new_process(read_settings, **settings) == tuple(settings.values())


def test_a_misspelt_name_lists_the_real_ones():
    with pytest.raises(AttributeError, match="max_inflight_computations"):
        tarry.config.max_inflight = 2


def test_reading_the_environment_again_takes_in_only_what_has_changed(monkeypatch):
    monkeypatch.setenv("CPU_NUM_DEVICES", "5")
    tarry.config.read_environment()
    assert tarry.config.cpu_ranks == 5
    tarry.config.cpu_ranks = 3
    tarry.config.read_environment()
    assert tarry.config.cpu_ranks == 3
