"""Time every workload on the CPU beside NumPy, OpenCV, numba and Halide, checking each result.

python benchmarks/cpu.py                                    # everything, in a few minutes
python benchmarks/cpu.py --only sobel --sizes small --threads 1 --peers OpenCV
python benchmarks/cpu.py --write                            # also update docs/performance.md and its chart
"""

import argparse
import functools
import re
import sys
from types import ModuleType
from typing import Any

import bandwidth
import numpy as np
import peers
import report
from report import OURS, Row
from timing import CPUS, Contender, race
from workloads import IN_PLACE, MEMORY_BOUND, SIZES, SOURCES, WORKLOADS, Array, agrees, aligned, aligned_copy

import tdsl

NUMPY = peers.load("NumPy")


@functools.cache
def compiled(file: str, target: str, threads: int) -> Any:
    """With more than one thread allowed, tdsl picks the count, as it does by default."""
    return tdsl.compile(SOURCES / f"{file}.tdsl", target=target, threads=1 if threads == 1 else None)


def forms(peer: ModuleType, name: str, threads: int, arrays: tuple[Any, ...]) -> list[Contender]:
    if not hasattr(peer, name) or (threads > 1 and not peer.THREADED):
        return []
    runs = getattr(peer, name)(threads, *arrays)
    enter = functools.partial(getattr(peer, "use_threads", lambda count: None), threads)
    return [Contender(run, enter) for run in (runs if isinstance(runs, list) else [runs])]


def spoil(name: str, results: tuple[Array, ...]) -> None:
    """Overwrite what a contender has to write, so that none passes on the work of the one before."""
    for result in results:
        if name == IN_PLACE:
            result[:3] = result[-3:] = result[:, :3] = result[:, -3:] = 77
        else:
            result[...] = 77


def measure(name: str, size: str, present: dict[str, ModuleType], counts: list[int], target: str) -> Row:
    """Every contender, on each thread count, gets the same arrays. A peer on all threads may also choose one."""
    workload = WORKLOADS[name]
    arguments = tuple(map(aligned_copy, workload.inputs(size)))
    kernels = {threads: getattr(compiled(workload.file, target, threads), name) for threads in counts}
    made = kernels[counts[0]](*arguments)
    results = tuple(aligned(np.shape(r), r.dtype) for r in (made if isinstance(made, tuple) else (made,)))
    results = arguments if name == IN_PLACE else results
    out = results if isinstance(made, tuple) else results[0]

    spoil(name, results)
    forms(NUMPY, name, 1, arguments + results)[0].run()
    expected = [result.copy() for result in results]

    contenders = {(OURS, n, 0): Contender(functools.partial(f, *arguments, out=out)) for n, f in kernels.items()}
    for who, peer in present.items():
        for threads in sorted({1, *counts}):
            for k, form in enumerate(forms(peer, name, threads, arguments + results)):
                contenders[who, threads, k] = form

    wrong = set()
    for (who, _, _), contender in contenders.items():
        spoil(name, results)
        contender.enter()
        contender.run()
        tolerance = (1, 0) if workload.peers_round and who != OURS else workload.tolerance
        if not all(agrees(result, right, *tolerance) for result, right in zip(results, expected)):
            wrong.add(who)

    seconds: dict[int, dict[str, float]] = {threads: {} for threads in counts}
    for (who, used, _), took in race(contenders).items():
        for threads, times in seconds.items():
            if who not in wrong and (used == threads or (used == 1 and who != OURS)):
                times[who] = min(took, times.get(who, took))
    return Row(name, size, seconds, sum(np.asarray(a).nbytes for a in arguments + results), sorted(wrong))


def some_of(choices: tuple[str, ...]) -> Any:
    def parse(text: str) -> list[str]:
        wanted = {word.lower() for word in text.split(",") if word}
        if unknown := wanted - {choice.lower() for choice in choices}:
            raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))} is not among {', '.join(choices)}")
        return [choice for choice in choices if choice.lower() in wanted]

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression on names such as fused/sobel")
    for flag, choices in (("--peers", tuple(peers.PACKAGES)), ("--sizes", SIZES), ("--threads", ("1", "all"))):
        parser.add_argument(flag, type=some_of(choices), default=choices, help=f"some of {','.join(choices)}")
    parser.add_argument("--target", default="cpu", help="tdsl's target")
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    options = parser.parse_args()
    options.names = [name for name, w in WORKLOADS.items() if re.search(options.only, f"{w.file}/{name}")]
    if not (options.names and options.sizes and options.threads):
        parser.error(f"nothing is selected; the workloads are {', '.join(WORKLOADS)}")
    return options


def main() -> int:
    options = parse_options()
    counts = sorted({1 if threads == "1" else CPUS for threads in options.threads})
    present = {name: peer for name in options.peers if (peer := peers.load(name))}
    setting = report.setting(list(present), [name for name in options.peers if name not in present])
    print(setting, end="\n\n")
    streams = {*options.names} & {*MEMORY_BOUND} and any(size.startswith("large") for size in options.sizes)
    limits = {threads: bandwidth.measure(threads, {}) for threads in counts if streams}
    rows = []
    for name in options.names:
        for size in options.sizes:
            rows.append(measure(name, size, present, counts, options.target))
            print(report.progress(rows[-1]), flush=True)
    limits = {threads: bandwidth.measure(threads, earlier) for threads, earlier in limits.items()}
    print("", *report.summary(rows, limits), sep="\n\n")
    if wrong := [f"{who} on {row.name} ({row.size})" for row in rows for who in row.wrong]:
        print("\nWrong results, left out of every figure:", ", ".join(wrong))
        return 1
    if options.write:
        report.write(setting, rows, limits, options.target)
    return 0


if __name__ == "__main__":
    sys.exit(main())
