"""The matmul precision setting. Tarry accepts each value, and always uses full precision."""

_PRECISIONS = ("default", "high", "highest")
_allowed = "default"


def set_mat_mul_precision(precision: str) -> None:
    global _allowed
    if precision not in _PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(_PRECISIONS)}, not {precision!r}")
    _allowed = precision


def get_mat_mul_precision() -> str:
    return _allowed
