"""Compiles for an H100 with the real CUDA plugin and no card, and reads the optimised HLO."""

import contextlib
import math
import os
import re

import pytest

import tarry
from tests.pjrt.support import FakePlugin

# NVIDIA's published limits for the SXM card.
TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 14 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98  threads_per_warp: 32
  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  shared_memory_per_core: 233472  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  l2_cache_size: 52428800  memory_bandwidth: 3350000000000  device_memory_size: 85000000000
}
"""


class H100:
    def __init__(self, folder):
        self.dump = folder / "dump"
        cuda = tarry.find_plugin("cuda").library_path()
        flags = f"--xla_dump_to={self.dump} --xla_dump_hlo_as_text --xla_dump_emitter_re=ptx"
        os.environ.update(FAKE_CUDA=cuda, FAKE_TARGET=TARGET, FAKE_CUDA_FLAGS=flags)
        FakePlugin(folder, "h100")
        tarry.config.early_launch_bytes = 0

    def latest(self, ending):
        return max(self.dump.glob(f"*{ending}"), key=os.path.getmtime).read_text()

    @contextlib.contextmanager
    def compiling(self):
        """The block records one program with products, whose HLO is then in `self.hlo`."""
        with pytest.raises(RuntimeError, match="compiled for an H100"):
            yield
            tarry.sync(wait=True)
        self.hlo = self.latest("gpu_after_optimizations.txt")

    def lines(self, pattern):
        return [line for line in self.hlo.splitlines() if re.search(pattern, line)]

    def largest(self, dtypes=None):
        """The most elements that any value has, be it stored or within a fused kernel."""
        return max(
            math.prod(int(size) for size in sizes.split(",") if size)
            for dtype, sizes in re.findall(r"\b([a-z]+\d*)\[([\d,]*)\]", self.hlo)
            if dtypes is None or dtype in dtypes
        )

    def operand_types_of_products(self):
        """Those of the dots that Triton compiles, and of the calls of cuBLAS."""
        types = dict(re.findall(r"%([\w.\-]+) = (\w+)\[", self.hlo))
        for line in self.lines(r" dot\(|__cublas"):
            operands = re.search(r"(?:dot|custom-call)\(%([\w.\-]+), %([\w.\-]+)", line).groups()
            yield from (types[name] for name in operands)
