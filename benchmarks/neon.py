"""Count the AArch64 instructions that each workload executes, and estimate its cycles beside Halide's.

python benchmarks/neon.py                         # everything, in about a minute
python benchmarks/neon.py --only sub_ --loops     # also print each one's busiest loop
python benchmarks/neon.py --write                 # also update docs/neon.md
"""

import argparse
import functools
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from types import ModuleType
from typing import Any, NamedTuple

import neon_trace
import pages
import peers
from neon_trace import Trace
from timing import Contender, race
from workloads import IN_PLACE, SOURCES, WORKLOADS, Array, agrees, aligned, aligned_copy

import tdsl

CORES = {"A55": "cortex-a55", "N1": "neoverse-n1"}
BORDER = 3


class Job(NamedTuple):
    """With instructions for each output element: of Compute Library 24.04, and of hand-written intrinsics."""

    shape: tuple[int, int]
    library: float
    by_hand: float | None = None


PLANE = 256, 256
JOBS = {
    "sub_u8": Job(PLANE, 0.54, 0.12),
    "sub_q8": Job(PLANE, 3.25, 1.01),
    "sub_f32": Job(PLANE, 2.04),
    "sub_mean": Job((128, 170), 19.1, 0.52),
    "cast_u8": Job(PLANE, 1.80, 0.43),
    "cast_f16": Job(PLANE, 0.93),
    "exp_f32": Job(PLANE, 15.3),
    "log_f32": Job(PLANE, 12.6),
    "sin_f32": Job(PLANE, 15.1),
    "rsqrt_f32": Job(PLANE, 7.1),
    "tile_narrow": Job((32, 43), 87.8, 0.06),
    "tile_wide": Job((128, 128), 2.98),
    "pad_replicate": Job(PLANE, 1.28),
    "refill_border": Job(PLANE, 20.7),
    "preprocess": Job((128, 160), 87.0),
    "gelu_f32": Job(PLANE, 15.8),
    "softmax_rows": Job((64, 1024), 13.4),
}


class Figures(NamedTuple):
    """For each output element."""

    instructions: float
    cycles: dict[str, float]


class Case:
    """One workload's arrays. Every contender's result is checked against NumPy's."""

    def __init__(self, name: str) -> None:
        self.name, self.workload = name, WORKLOADS[name]
        self.inputs = [aligned_copy(array) for array in self.workload.arguments(*JOBS[name].shape)]
        self.kernel = getattr(_module(self.workload.file, "neon"), name)
        like = getattr(_module(self.workload.file, "interp"), name)(*self.inputs)
        self.expected = self.inputs[0].copy() if name == IN_PLACE else aligned(like.shape, like.dtype)
        inputs = [self.expected] if name == IN_PLACE else self.inputs
        runs = getattr(peers.load("NumPy"), name)(1, *inputs, self.expected)
        (runs[0] if isinstance(runs, list) else runs)()
        self.elements = like.size - (like[BORDER:-BORDER, BORDER:-BORDER].size if name == IN_PLACE else 0)

    def fresh_result(self) -> Array:
        return self.inputs[0] if self.name == IN_PLACE else aligned(self.expected.shape, self.expected.dtype)

    def check(self, who: str, result: Array) -> None:
        tolerance = (1, 0) if self.workload.peers_round and who != "tdsl" else self.workload.tolerance
        if not agrees(result, self.expected, *tolerance):
            sys.exit(f"{who} gives a wrong result on {self.name}")

    def ours(self) -> Trace:
        trace = neon_trace.of_tdsl(self.kernel, self.inputs, result := self.fresh_result())
        self.check("tdsl", result)
        return trace

    def halide(self, peer: ModuleType) -> Iterator[Trace]:
        """Its schedules were written for registers twice as wide, so narrower vectors get a try too."""
        target = peer.hl.Target("arm-64-linux-arm_fp16-no_asserts-no_bounds_query-no_runtime")
        tried = set()
        for peer.LANES_DIVIDED_BY in (1, 2, 4):
            arrays = [*self.inputs, self.fresh_result()]
            views = getattr(peer, self.name).view(*arrays)
            pipeline, parameters = getattr(peer, self.name).pipeline_for(False, views)
            with tempfile.TemporaryDirectory() as folder:
                pipeline.compile_to_object(f"{folder}/code.o", parameters, "pipeline", target)
                code = Path(folder, "code.o").read_bytes()
            if code not in tried:
                tried.add(code)
                yield neon_trace.of_halide(code, views, arrays)
                self.check("Halide", arrays[-1])
        peer.LANES_DIVIDED_BY = 1

    def figures(self, *traces: Trace) -> Figures:
        """The best of each, if there are several."""
        cycles = {label: min(trace.cycles(core) for trace in traces) / self.elements for label, core in CORES.items()}
        return Figures(min(trace.instructions for trace in traces) / self.elements, cycles)

    def nanoseconds(self, peer: ModuleType | None) -> list[float]:
        """On this machine: tdsl's for each element, then Halide's."""
        result = self.fresh_result()
        runs = [functools.partial(self.kernel, *self.inputs, out=result)]
        runs += [getattr(peer, self.name)(1, *self.inputs, result)] if peer else []
        for run in runs:
            run()
        return [1e9 * took / self.elements for took in race(dict(enumerate(map(Contender, runs)))).values()]


@functools.cache
def _module(file: str, target: str) -> Any:
    return tdsl.compile(SOURCES / f"{file}.tdsl", target=target, threads=1)


def _shown(figure: float | None) -> str:
    return "" if figure is None else f"{figure:.3g}"


def figures_table(ours: dict[str, Figures], halide: dict[str, Figures]) -> str:
    header = ["Workload", "Input", "tdsl", "Compute Library", "By hand", "Halide"]
    header += [f"{core} cycles: {who}" for core in CORES for who in ("tdsl", "Halide")]
    rows = []
    for name, own in ours.items():
        job, peer = JOBS[name], halide.get(name)
        figures = [own.instructions, job.library, job.by_hand, peer and peer.instructions]
        figures += [each and each.cycles[core] for core in CORES for each in (own, peer)]
        rows.append([f"`{name}`", "{} x {}".format(*job.shape), *map(_shown, figures)])
    return pages.table(header, rows)


def goals_table(ours: dict[str, Figures], halide: dict[str, Figures]) -> str:
    library = {name: own.instructions / JOBS[name].library for name, own in ours.items()}
    by_hand = {name: own.instructions / count for name, own in ours.items() if (count := JOBS[name].by_hand)}
    goals = [("Instructions over Compute Library's, geometric mean", 0.25, geometric_mean(library.values()))]
    for label, ratios, limit in (("Compute Library's", library, 1), ("the hand-written count", by_hand, 2)):
        for worst in sorted(ratios, key=ratios.__getitem__)[-1:]:
            goals.append((f"Instructions over {label}, at worst (`{worst}`)", limit, ratios[worst]))
    for core in CORES if halide else ():
        ratio = geometric_mean(ours[name].cycles[core] / peer.cycles[core] for name, peer in halide.items())
        goals.append((f"{core} cycles over Halide's, geometric mean", 1, ratio))
    rows = [[text, f"{limit:g}", f"{found:.2f}", "met" if found <= limit else "missed"] for text, limit, found in goals]
    return pages.table(["Goal", "At most", "Measured", ""], rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression on the workloads' names")
    parser.add_argument("--no-halide", action="store_true", help="measure tdsl alone")
    parser.add_argument("--loops", action="store_true", help="print the loop where tdsl runs most instructions")
    parser.add_argument("--write", action="store_true", help="put the results in docs/neon.md")
    options = parser.parse_args()
    options.names = [name for name in JOBS if re.search(options.only, name)]
    if not options.names:
        parser.error(f"nothing is selected; the workloads are {', '.join(JOBS)}")
    if not all(map(shutil.which, (neon_trace.COMPILER, neon_trace.EMULATOR, neon_trace.ANALYZER))):
        parser.error("install gcc-aarch64-linux-gnu, qemu-user and llvm-19")
    return options


def main() -> None:
    options = parse_options()
    peer = None if options.no_halide else peers.load("Halide")
    ours, halide, times = {}, {}, []
    for name in options.names:
        case, rival = Case(name), peer if hasattr(peer, name) else None
        ours[name] = case.figures(trace := case.ours())
        if rival:
            halide[name] = case.figures(*case.halide(rival))
        if platform.machine() == "aarch64":
            times.append([f"`{name}`", *map(_shown, [*case.nanoseconds(rival), None][:2])])
        if options.loops:
            loop, trips = max(trace.loops().items(), key=lambda found: len(found[0]) * found[1])
            print(f"{name}: {trips} trips of {len(loop)} instructions", *loop, sep="\n    ")
    parts = [figures_table(ours, halide), goals_table(ours, halide)]
    parts += [] if peer else ["Halide is absent."]
    if times:
        header = ["Workload", "tdsl", "Halide"]
        parts += [f"Nanoseconds for each element, on one thread of {pages.processor()}:", pages.table(header, times)]
    print(*parts, sep="\n\n")
    if options.write:
        pages.publish("neon", "\n\n".join(parts), "neon.md")


if __name__ == "__main__":
    main()
