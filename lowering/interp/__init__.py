"""Runs the IR with NumPy: the `interp` target, and the judge of every pass."""
