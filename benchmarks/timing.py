"""Times contenders in turn, so that whatever else the machine does falls on all of them alike."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")
Run = Callable[[], object]

CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
BATCH_SECONDS = 0.002
BUDGET_SECONDS = 0.12  # for each contender, once it has had its fewest rounds
FEWEST_ROUNDS, MOST_ROUNDS = 3, 15


class Contender(NamedTuple):
    run: Run
    enter: Run = lambda: None  # untimed, before each batch


def _batch(contender: Contender, calls: int) -> float:
    run = contender.run
    contender.enter()
    if calls > 1:
        run()  # brings its data back into the cache, and wakes its threads
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def race(contenders: Mapping[Key, Contender]) -> dict[Key, float]:
    """Each contender's seconds per call, in its best batch. All must have run once already."""
    best = {key: _batch(contender, 1) for key, contender in contenders.items()}
    for turn in range(1, MOST_ROUNDS):
        for key, contender in contenders.items():
            if turn < FEWEST_ROUNDS or turn * best[key] < BUDGET_SECONDS:
                best[key] = min(best[key], _batch(contender, max(1, int(BATCH_SECONDS / best[key]))))
    return best


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
