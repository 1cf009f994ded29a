"""Check many random programs against the NumPy reference, in processes that are allowed to crash.

    python tools/fuzz_programs.py --count 10000 --jobs 8 --targets cpu c interp
    python tools/fuzz_programs.py --seeds 1234 --targets neon --shrink
    python tools/fuzz_programs.py --focus products

A seed stands for one program. The generator is in tests/fuzz. Kernels are built with the flags that users get;
--sanitize adds the sanitizers' flags and -Og.
"""

import argparse
import faulthandler
import gc
import importlib
import multiprocessing
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from fuzz.checking import check, shrink
from fuzz.programs import generate

SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
SANITIZED_INTRINSICS = Path(__file__).resolve().parent.parent / "tests/fuzz/sanitized.h"
HANG_SECONDS = 120  # for one program on one target, the C compiler or the driver included
SLOW_SECONDS = 5  # likewise, but of CPU time, before its seed is mentioned
PASSED = ("passed", "passed without its schedule")


def sanitizer_environment() -> dict[str, str]:
    """What a process needs for its kernels to be built and run under AddressSanitizer and UBSan."""
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    flags = f"-Og {SANITIZERS} -include {shlex.quote(str(SANITIZED_INTRINSICS))}"
    return {"CC": "gcc", "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "TDSL_CFLAGS": flags}


def cpu_seconds() -> float:
    """Of this process and of its children that have ended."""
    return sum(os.times()[:4])


def program_of(seed: int, focus: str | None) -> Any:
    return generate(random.Random(seed), focus=focus and importlib.import_module(f"fuzz.{focus}").WEIGHTS)


def serve(connection: Connection, focus: str | None) -> None:
    gc.set_threshold(100_000)  # the compiler makes many small objects and few cycles
    seed, program = None, None
    for subject, target in iter(connection.recv, None):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        start = cpu_seconds()
        try:
            if subject != seed:
                seed, program = subject, program_of(subject, focus) if isinstance(subject, int) else subject
            connection.send(PASSED[not check(program, target)])
        except Exception as error:
            seed = None
            connection.send(str(error) if type(error) is AssertionError and error.args else traceback.format_exc(-3))
        if isinstance(subject, int) and (spent := cpu_seconds() - start) > SLOW_SECONDS:
            print(f"SLOW seed {subject} on {target}: {spent:.0f} s", flush=True)


class Worker:
    """A process that checks programs, and is replaced when it dies."""

    def __init__(self, focus: str | None) -> None:
        self.focus = focus
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs, focus), daemon=True)
        self.process.start()
        theirs.close()

    def verdict(self, subject: Any, target: str) -> str:
        """For a seed or a program: one of `PASSED`, or what went wrong."""
        self.connection.send((subject, target))
        try:
            return str(self.connection.recv())
        except EOFError:
            self.process.join()
            status = self.process.exitcode
            Worker.__init__(self, self.focus)
            return f"the process died with status {status}"

    def report(self, seed: int, target: str, verdict: str, shrinks: bool) -> str:
        try:
            program = program_of(seed, self.focus)
        except Exception:
            return f"FAILED seed {seed} while it was generated:\n{verdict}\n"
        if shrinks:
            program = shrink(program, lambda smaller: self.verdict(smaller, target) not in PASSED)
            verdict = self.verdict(program, target)
        return f"FAILED seed {seed} on {target}:\n{program!r}\n{verdict}\n"

    def run(self, seeds: Iterator[int], options: argparse.Namespace, deadline: float) -> Counter[tuple[str, str]]:
        counts: Counter[tuple[str, str]] = Counter()
        for seed in seeds:
            for target in options.targets:
                verdict = self.verdict(seed, target)
                counts[target, verdict if verdict in PASSED else "failed"] += 1
                if verdict not in PASSED:
                    print(self.report(seed, target, verdict, options.shrink), flush=True)
            if time.monotonic() > deadline:
                break
        self.connection.send(None)
        self.process.join()
        return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=10_000, help="how many programs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="just these seeds")
    parser.add_argument("--focus", help="a module of tests/fuzz, such as products, whose lines every program has")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    parser.add_argument("--targets", nargs="+", default=["cpu", "c", "neon", "opencl", "interp"])
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument("--shrink", action="store_true", help="make each failing program as small as possible")
    parser.add_argument("--sanitize", action="store_true", help="use AddressSanitizer and UBSan (cpu and c only)")
    options = parser.parse_args()
    seeds = iter(options.seeds or range(options.first, options.first + options.count))
    deadline = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory(prefix="tdsl-fuzz-") as cache, ThreadPoolExecutor(options.jobs) as threads:
        os.environ.pop("TDSL_CFLAGS", None)
        os.environ.update(sanitizer_environment() if options.sanitize else {}, TDSL_CACHE_DIR=cache)
        runs = [threads.submit(Worker(options.focus).run, seeds, options, deadline) for _ in range(options.jobs)]
        counts: Counter[tuple[str, str]] = sum((run.result() for run in runs), Counter())
    for (target, outcome), count in sorted(counts.items()):
        print(f"{target}: {count} {outcome}")
    print(f"{cpu_seconds() / max(counts.total(), 1):.2f} CPU-seconds for each")
    return int(any(outcome == "failed" for _, outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
