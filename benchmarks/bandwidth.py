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
FORMS = ("copy_memcpy", "copy_plain", "copy_streaming", "read_plain", "write_memset", "write_streaming")


def _load() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder) / "bandwidth.so")
        flags = ["-O2", "-march=native", "-funroll-loops", "-shared", "-fPIC"]
        subprocess.run(
            [os.environ.get("CC", "cc"), *flags, Path(__file__).with_suffix(".c"), "-o", library], check=True
        )
        return ctypes.CDLL(library)


def measure(threads: int) -> dict[str, float]:
    """Bytes per second for each form that this machine has."""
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
    return {name: share * threads * (2 if name.startswith("copy") else 1) / took for name, took in seconds.items()}
