"""Runs tests on a plugin, and steers the library in fake_plugin.cpp."""

import contextlib
import functools
import importlib
import os
from pathlib import Path

import tarry
from tests.runtime.processes import in_new_process

ROOT = Path(__file__).parents[2]
XLA_CPU = tarry.find_plugin("xla_cpu").library_path()


def _call(module, name, arguments):
    getattr(importlib.import_module(module), name).__wrapped__(**arguments)


def alone(**settings):
    """Runs the test in a new process, with these settings."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            call = functools.partial(_call, test.__module__, test.__name__, arguments)
            in_new_process(call, **settings)

        return run

    return decorate


class FakePlugin(tarry.DevicePlugin):
    """Registers itself as "fake". The real plugin does the work, unless it is told to `act`."""

    def __init__(self, folder, act="", **options):
        super().__init__()
        self.log, self.options = folder / "log", options
        os.environ.update(FAKE_REAL=XLA_CPU, FAKE_LOG=str(self.log), FAKE_ACT=act)
        tarry.register_plugin("fake", self)

    def library_path(self):
        return ROOT / "build/pjrt-fake.so"

    def client_create_options(self):
        return self.options

    def fail(self, call, code=13):
        self.log.with_suffix(".fail").write_text(f"{call} {code}")

    @contextlib.contextmanager
    def holding(self):
        """No program ends within the block."""
        self.log.with_suffix(".hold").touch()
        try:
            yield
        finally:
            self.log.with_suffix(".hold").unlink()

    def notes(self, start=""):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [line for line in lines if line.startswith(start)]
