"""Lightning treats every xla device as a TPU, and each `Trainer()` counts them here."""

from torch_xla import _engine, _ranks, runtime
from torch_xla._engine import tarry


def num_available_devices() -> int:
    """The number of ranks that a launch has, or would have, on this machine."""
    if not _engine.has_device() or not tarry.is_available():
        return 0
    return _ranks.local_size() if _ranks.size() > 1 else tarry.distributed.default_nprocs()


def get_tpu_env() -> dict[str, str]:
    return {"TYPE": runtime.device_type(), "ACCELERATOR_TYPE": runtime.device_type()}
