"""The lock that all compilation runs under."""

import gc
import threading
from contextlib import ExitStack

from tdsl.backends.host import host
from tdsl.lowering import progress


class _Compiling:
    """It also shows progress, pauses the collector, and has floats behave as IEEE says, for folding constants.

    A compile makes many objects and almost no cycles, so collecting would only walk the whole program's heap again
    and again. A fork waits for the lock, so that a child never inherits work half done.
    """

    def __init__(self) -> None:
        lock = self._lock = threading.RLock()
        self._undoing: list[ExitStack] = []
        host.at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        with ExitStack() as undo:
            undo.enter_context(self._lock)
            undo.enter_context(host.ieee_arithmetic())
            undo.enter_context(progress.shown())
            if gc.isenabled():
                undo.callback(gc.enable)
                gc.disable()
            self._undoing.append(undo.pop_all())

    def __exit__(self, *raised: object) -> None:
        self._undoing.pop().close()


COMPILING = _Compiling()
