"""One line on a terminal that says what a long compile is doing. It is gone when the compile ends."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUIET_SECONDS, REFRESH_SECONDS = 2.0, 0.25

_activity: list[str] = []  # one item while the line is open


def report(activity: str) -> None:
    if _activity:
        _activity[0] = activity


@contextmanager
def shown() -> Iterator[None]:
    if _activity or not _is_terminal():
        yield
        return
    _activity.append("reading the source")
    finished = threading.Event()
    thread = threading.Thread(target=_show, args=(finished,), name="tdsl progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        _activity.clear()


def _is_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # there may be no standard error, or a closed one
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return False


def _show(finished: threading.Event) -> None:
    began, width = time.monotonic(), 0
    if finished.wait(QUIET_SECONDS):
        return
    with suppress(OSError, ValueError):
        while not finished.is_set():
            line = f"tdsl is compiling ({time.monotonic() - began:.0f} s): {_activity[0]}"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
            finished.wait(REFRESH_SECONDS)
        print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
