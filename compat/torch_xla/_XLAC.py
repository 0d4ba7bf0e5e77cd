"""The functions of PyTorch/XLA's extension module that libraries call."""

import torch

from torch_xla._engine import tarry


def _xla_get_tensor_id(tensor: torch.Tensor) -> int:
    """Hugging Face uses this as the identity of the storage, to find tied weights."""
    return tensor.untyped_storage().data_ptr()


def _xla_get_default_device() -> str:
    return str(tarry.device())
