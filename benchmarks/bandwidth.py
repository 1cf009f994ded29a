"""The machine's streaming bandwidth: bytes read plus bytes written, per second, on buffers far beyond the cache."""

import ctypes
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import Contender, race
from workloads import aligned

BYTES = 1 << 27
# Each function in bandwidth.c, and how many times its `bytes` it moves.
FORMS = {
    "copy_memcpy": 2,
    "copy_plain": 2,
    "copy_streaming": 2,
    "merge_streaming": 1.5,
    "read_plain": 1,
    "write_memset": 1,
    "write_streaming": 1,
}


def _load() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder) / "bandwidth.so")
        flags = ["-O2", "-march=native", "-funroll-loops", "-shared", "-fPIC"]
        subprocess.run(
            [os.environ.get("CC", "cc"), *flags, Path(__file__).with_suffix(".c"), "-o", library], check=True
        )
        return ctypes.CDLL(library)


def measure(threads: int, earlier: dict[str, float]) -> dict[str, float]:
    """Bytes per second for each form that this machine has, or the earlier figure where that is better."""
    library = _load()
    source, target = aligned((BYTES,), np.uint8), aligned((BYTES,), np.uint8)
    source[:], target[:] = 1, 2
    share = BYTES // threads // 4096 * 4096

    def stream(form: Any, thread: int) -> None:
        to, start = (ctypes.c_void_p(buffer.ctypes.data + thread * share) for buffer in (target, source))
        form(to, start, ctypes.c_size_t(share))

    with ThreadPoolExecutor(threads) as pool:

        def everywhere(form: Any) -> None:
            list(pool.map(partial(stream, form), range(threads)))

        present = [name for name in FORMS if hasattr(library, name)]
        seconds = race({name: Contender(partial(everywhere, getattr(library, name))) for name in present})
    return {name: max(share * threads * FORMS[name] / took, earlier.get(name, 0)) for name, took in seconds.items()}
