"""`python -m tarry cache`. The folder's layout is described in src/support/disk_cache.h."""

import contextlib
import re
from pathlib import Path

from tarry._config import config

_OFF = "The disk cache is off: cache_dir is empty."


def _sizes() -> dict[Path, int]:
    """Only the cache's own files: `cache_dir` may hold the user's too."""
    sizes = {}
    for file in Path(str(config.cache_dir)).glob("kernels-*/*"):
        if re.fullmatch(r"kernels-\d+/(\d+|draft-\w{6})", f"{file.parent.name}/{file.name}"):
            with contextlib.suppress(FileNotFoundError):  # another process is trimming
                sizes[file] = file.lstat().st_size
    return sizes


def _summary(sizes: dict[Path, int]) -> str:
    return f"{len(sizes)} kernels, {sum(sizes.values()) / 2**20:.1f} MiB"


def describe() -> str:
    if not config.cache_dir:
        return _OFF
    limit = int(config.max_cache_bytes) / 2**20
    return f"{config.cache_dir}: {_summary(_sizes())} of at most {limit:.0f} MiB"


def clear() -> str:
    if not config.cache_dir:
        return _OFF
    sizes = _sizes()
    for file in sizes:
        file.unlink(missing_ok=True)
    return f"{config.cache_dir}: removed {_summary(sizes)}"
