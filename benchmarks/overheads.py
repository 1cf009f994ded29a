"""Measure what surrounds a kernel: calling, compiling and loading it, and how its costs grow.

python benchmarks/overheads.py [--only call,compile] [--write]
"""

import argparse
import ast
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
from cpu import compiled, some_of
from pages import processor, publish, table
from timing import Contender, Run, duration, race
from workloads import SOURCES, WORKLOADS, aligned, aligned_copy, f32, u8

import tdsl

Line = list[str]
TRIES = 3
FRAME = (
    "img, mean, inv_std = np.ones((128, 160, 3), np.uint8), np.ones(3, np.float32), np.ones(3, np.float32)\n"
    "out = np.empty((3, 136, 160), np.int8)\n"
)


def line(what: str, ours: float, against: str, theirs: float, most: float | None = None) -> Line:
    goal = "" if most is None else f"at most {most:g}x: {'met' if ours <= most * theirs else 'missed'}"
    return [what, duration(ours), f"{against}: {duration(theirs)}", f"{ours / theirs:.2f}x", goal]


def versus(what: str, ours: Run, against: str, theirs: Run, most: float | None = None) -> Line:
    ours(), theirs()
    seconds = race({"ours": Contender(ours), "theirs": Contender(theirs)})
    return line(what, seconds["ours"], against, seconds["theirs"], most)


def workload(name: str) -> Any:
    return getattr(compiled(WORKLOADS[name].file, "cpu", 1), name)


def bound(kernel: Any, *arguments: Any) -> Run:
    """A call with aligned arguments and a preallocated result."""
    arguments = tuple(map(aligned_copy, arguments))
    return partial(kernel, *arguments, out=aligned_copy(kernel(*arguments)))


def in_new_process(timed: str, cache: str, setup: str = "import numpy as np") -> float:
    script = f"import time\n{setup}\nstart = time.perf_counter()\n{timed}\nprint(time.perf_counter() - start)"
    environment = {**os.environ, "TDSL_CACHE_DIR": cache}
    command = [sys.executable, "-c", script]
    return float(subprocess.check_output(command, env=environment, cwd=Path(__file__).parent, text=True))


def first_call(source: str, call: str) -> str:
    return f"import tdsl\ntdsl.compile({source!r}).{call}"


def first_preprocess() -> str:
    text = (SOURCES / "fused.tdsl").read_text()
    function = next(node for node in ast.parse(text).body if node.name == "preprocess")
    return FRAME + first_call(ast.get_source_segment(text, function), "preprocess(img, mean, inv_std, out=out)")


def cold(timed: str) -> float:
    """Seconds to import tdsl, build a new kernel and call it, where the cache holds only tdsl's own runtime."""
    with tempfile.TemporaryDirectory() as cache:
        in_new_process(first_call("def other(x: u8[N]):\n    return ~x\n", "other(np.ones(9, np.uint8))"), cache)
        return in_new_process(timed, cache)


def call() -> Iterator[Line]:
    a, b, out = f32(0, 1, 4, 4), f32(0, 1, 4, 4), f32(0, 1, 4, 4)
    kernel, subtract = tdsl.compile(SOURCES / "operators.tdsl").sub_f32, np.subtract
    ours, theirs = (lambda: kernel(a, b, out=out)), (lambda: subtract(a, b, out=out))
    yield versus("A checked call on 16 elements with `out=`", ours, "`numpy.subtract`", theirs, 1.5)


def compiling() -> Iterator[Line]:
    ours = min(cold(first_preprocess()) for _ in range(TRIES))
    with tempfile.TemporaryDirectory() as cache:
        very_first = in_new_process(first_preprocess(), cache)
        if not peers.load("Halide"):
            yield ["Import and cold compile of `preprocess`", duration(ours), "Halide: absent", "", ""]
            return
        halide = FRAME + "from peers import with_halide\nwith_halide.preprocess(1, img, mean, inv_std, out)()"
        theirs = min(in_new_process(halide, cache) for _ in range(TRIES))
    yield line("Import and cold compile of `preprocess`", ours, "Halide", theirs, 0.5)
    yield line("The same the first time on a machine, with an empty cache", very_first, "Halide", theirs)


def loading() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as cache:
        pairs = [
            (in_new_process(first_preprocess(), cache), in_new_process("import numpy", cache, "")) for _ in range(6)
        ]
    ours, theirs = map(min, zip(*pairs))
    yield line("Import, cached load and first call", ours, "`import numpy`", theirs, 0.5)


def statements(count: int) -> str:
    steps = "".join(f"    x = max(x * {1 + k / 4096} + y, y - {k})\n" for k in range(count))
    return first_call(f"def f(x: f32[N], y: f32[N]):\n{steps}    return x\n", "f(*np.ones((2, 99), np.float32))")


def scaling() -> Iterator[Line]:
    few, many = (bound(workload("sub_f32"), f32(0, 1, rows, 4096), f32(0, 1, rows, 4096)) for rows in (2000, 20000))
    yield versus("`sub_f32` on 82M elements", many, "8.2M", few, 12)
    yield line("Compiling 1,000 statements", cold(statements(1000)), "100", cold(statements(100)), 15)


def stencil_chain(count: int) -> str:
    return (
        SOURCES / "fused.tdsl"
    ).read_text() + f"\ndef chain(x: u8[H, W]):\n    return {'gaussian(' * count}x{')' * count}\n"


def stencils() -> Iterator[Line]:
    ten, one = (bound(tdsl.compile(stencil_chain(n), threads=1).chain, u8(1080, 1920)) for n in (10, 1))
    yield versus("Ten chained 3x3 stencils on 1080p", ten, "one", one)
    ten, one = (cold(first_call(stencil_chain(n), "chain(np.ones((99, 99), np.uint8))")) for n in (10, 1))
    yield line("Compiling them", ten, "one", one)


def pitched(array: Any) -> Any:
    view = aligned((array.shape[0], array.shape[1] + 64), array.dtype)[:, : array.shape[1]]
    view[...] = array
    return view


def layouts() -> Iterator[Line]:
    for name in ("sub_f32", "gaussian"):
        for size in ("small", "large"):
            kernel, arguments = workload(name), tuple(map(aligned_copy, WORKLOADS[name].inputs(size)))
            plain = bound(kernel, *arguments)
            views = partial(kernel, *map(pitched, arguments), out=pitched(plain()))
            yield versus(f"`{name}`, {size}, allocating its result", partial(kernel, *arguments), "`out=`", plain)
            yield versus(f"`{name}`, {size}, on row-pitched views", views, "contiguous", plain)


def write_then_read(a: Any, b: Any, out: Any, rows: int, read: Any) -> Run:
    strips = [slice(top, top + rows) for top in range(0, len(a), rows)]
    calls = [partial(workload("sub_f32"), a[s], b[s], out=out[s]) for s in strips] + [partial(read, out)]
    return lambda: [step() for step in calls]


def streaming() -> Iterator[Line]:
    """A call small enough for the cache uses ordinary stores, so a job cut into strips shows what streaming changes."""
    read = tdsl.compile("def top(x: f32[H, W]):\n    return reduce_max(x)\n", threads=1).top
    for megabytes in (4, 16, 64):
        arrays = [aligned_copy(f32(0, 1, megabytes * 64, 4096)) for _ in range(3)]
        whole, strips = (write_then_read(*arrays, rows, read) for rows in (megabytes * 64, 32))
        yield versus(f"`sub_f32` writing {megabytes} MB, then a kernel reading it", whole, "ordinary stores", strips)


MEASURES = {
    "call": call,
    "compile": compiling,
    "load": loading,
    "scaling": scaling,
    "stencils": stencils,
    "layouts": layouts,
    "streaming": streaming,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", type=some_of(tuple(MEASURES)), default=MEASURES, help=f"some of {','.join(MEASURES)}")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    options = parser.parse_args()
    lines = [result for name in options.only for result in MEASURES[name]()]
    text = table(["What", "tdsl", "Against", "Ratio", "Goal"], lines)
    print(text)
    if options.write:
        publish("overheads", f"Measured by `python benchmarks/overheads.py --write` on {processor()}.\n\n{text}")


if __name__ == "__main__":
    main()
