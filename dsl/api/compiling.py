"""The lock that all compilation runs under."""

import gc
import os
import threading


class _Compiling:
    """It also pauses the collector.

    A compile makes many objects and almost no cycles, so collecting would only walk the whole program's heap again
    and again. A fork waits for the lock, so that a child never inherits work half done.
    """

    def __init__(self) -> None:
        lock = self._lock = threading.RLock()
        self._was_collecting: list[bool] = []
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._was_collecting.append(gc.isenabled())
        gc.disable()

    def __exit__(self, *raised: object) -> None:
        if self._was_collecting.pop():
            gc.enable()
        self._lock.release()


COMPILING = _Compiling()
