"""The precision of float32 products on accelerators, which PyTorch's own settings hold."""

import torch

_TORCH_NAMES = {"default": "medium", "high": "high", "highest": "highest"}


def set_mat_mul_precision(precision: str) -> None:
    """Sets it for matmuls and convolutions."""
    if precision not in _TORCH_NAMES:
        raise ValueError(f"precision must be one of {', '.join(_TORCH_NAMES)}, not {precision!r}")
    torch.set_float32_matmul_precision(_TORCH_NAMES[precision])
    torch.backends.cudnn.allow_tf32 = precision != "highest"


def get_mat_mul_precision() -> str:
    # `torch.get_float32_matmul_precision` raises once a program has used the newer settings.
    if torch._C._get_fp32_precision_getter("cuda", "matmul") != "tf32":
        return "highest"
    rounds_more = torch._C._get_fp32_precision_getter("mkldnn", "matmul") == "bf16"
    return "default" if rounds_more else "high"
