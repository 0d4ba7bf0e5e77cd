"""Lightning imports this if it finds no version, as when `compat/` is only on the path."""


def version() -> int:
    """Lightning takes this error to mean that there is no device, and stays on the CPU."""
    raise OSError("Tarry does not ask which TPU this is; install compat/ for Lightning to use it")
