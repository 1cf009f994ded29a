"""The libraries that tdsl is compared with.

A peer is a module with a function for each workload that it can do. That function takes the thread count, the
workload's arguments and then its preallocated results; it does all that can be done ahead of time, and returns the call
to be timed. If it returns a list of calls, the fastest counts. `THREADED` says whether the count matters, and
`use_threads`, if there is one, sets it.
"""

import importlib
import importlib.util
from types import ModuleType

PACKAGES = {"NumPy": "numpy", "OpenCV": "cv2", "numba": "numba", "Halide": "halide"}


def load(name: str) -> ModuleType | None:
    """The peer, or None if its package is not installed."""
    if importlib.util.find_spec(PACKAGES[name]) is None:
        return None
    return importlib.import_module(f"peers.with_{name.lower()}")
