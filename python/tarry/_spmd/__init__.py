"""The parts of `tarry.spmd`."""
