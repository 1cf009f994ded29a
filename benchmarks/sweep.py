"""Look for cliffs: run programs over each length of a short axis, written as a name and as a number.

python benchmarks/sweep.py --jobs 2 --write                 # everything, and update docs/performance.md and its chart
python benchmarks/sweep.py --only softmax --lengths 1-8,15-18
python benchmarks/sweep.py --target neon --lengths 1-20     # executed instructions, in place of time

It exits with 1 if a goal is missed.
"""

import argparse
import json
import multiprocessing
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import neon_trace
from pages import DOCS, processor, publish, table
from sweep_programs import PROGRAMS, Point
from timing import Contender, race

NAME_GOAL, NEIGHBOUR_GOAL = 1.3, 2.5
# Timed arrays fit a second-level cache. Counted ones are as small as still gets a variant, since tracing is slow.
# At a power of two, the planes of some lengths would share one set of the cache: a cost of that size, not the length.
TIMED_ELEMENTS, COUNTED_ELEMENTS = 120_000, 1 << 15


class Cost(NamedTuple):
    """For each byte read or written: nanoseconds, or on NEON instructions."""

    named: float
    number: float


Curve = dict[int, Cost]  # by length


class Worst(NamedTuple):
    ratio: float
    where: str


def timed(name: str, lengths: Sequence[int], target: str) -> Curve:
    """All lengths take turns, so that neighbours see the same machine."""
    points, contenders = {length: Point(name, length, TIMED_ELEMENTS) for length in lengths}, {}
    for point, is_named in product(points.values(), (True, False)):
        run = partial(point.kernel(is_named, target), *point.inputs, out=point.out)
        run()
        point.check()
        contenders[point.length, is_named] = Contender(run)
    seconds = race(contenders)
    return {k: Cost(*(1e9 * seconds[k, named] / points[k].bytes_moved for named in (True, False))) for k in lengths}


def instructions(name: str, length: int, is_named: bool) -> float:
    point = Point(name, length, COUNTED_ELEMENTS)
    trace = neon_trace.of_tdsl(point.kernel(is_named, "neon"), point.inputs, point.out)
    point.check()
    return trace.instructions / point.bytes_moved


def counted(name: str, length: int) -> Cost:
    return Cost(instructions(name, length, True), instructions(name, length, False))


def build(target: str, name: str, length: int) -> None:
    """Leaves both kernels in the cache."""
    point = Point(name, length, TIMED_ELEMENTS)
    for is_named in (True, False):
        point.kernel(is_named, target)(*point.inputs)


def curves(names: Sequence[str], lengths: Sequence[int], target: str, jobs: int) -> Iterator[tuple[str, Curve]]:
    for name in names:
        with multiprocessing.Pool(jobs) as pool:
            work = counted if target == "neon" else partial(build, target)
            counts = pool.starmap(work, [(name, length) for length in lengths], chunksize=1)
        yield name, dict(zip(lengths, counts)) if target == "neon" else timed(name, lengths, target)


def worst_name(curve: Curve) -> Worst:
    return max(Worst(cost.named / cost.number, str(length)) for length, cost in curve.items())


def worst_neighbour(curve: Curve) -> Worst:
    """Whether named or not."""
    steps = [
        Worst(own / beside, f"{length} against {other}")
        for length, cost in curve.items()
        for other in curve.keys() & {length - 1, length + 1}
        for own, beside in zip(cost, curve[other])
    ]
    return max(steps, default=Worst(1, "no neighbours"))


def summary(results: dict[str, Curve]) -> tuple[str, bool]:
    """A table with a verdict under it, and whether both goals are met."""
    worst = {name: (worst_name(curve), worst_neighbour(curve)) for name, curve in results.items()}
    rows = [[f"`{name}`", *(f"{each.ratio:.2f}x, at {each.where}" for each in pair)] for name, pair in worst.items()]
    by_name, by_neighbour = (max(column).ratio for column in zip(*worst.values()))
    verdict = (
        f"At worst a name costs {by_name:.2f}x a number (the goal is {NAME_GOAL}x), and a length {by_neighbour:.2f}x"
        f" its neighbour for each byte moved (the goal is {NEIGHBOUR_GOAL}x)."
    )
    text = table(["Program", "A name against a number", "A length against its neighbour"], rows)
    return f"{text}\n\n{verdict}", by_name <= NAME_GOAL and by_neighbour <= NEIGHBOUR_GOAL


def draw(results: dict[str, Curve], unit: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(len(results), 4)
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(2.5 * columns + 0.5, 1.7 * rows + 0.7), layout="constrained")
    for k, (name, curve) in enumerate(results.items()):
        axes = figure.add_subplot(rows, columns, k + 1, title=name)
        axes.plot(list(curve), [cost.number for cost in curve.values()], color="#8db8e0", linewidth=3, label="a number")
        axes.plot(list(curve), [cost.named for cost in curve.values()], color="#1f5c99", linewidth=1, label="a name")
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    figure.supxlabel("length of the short axis")
    figure.supylabel(f"{unit} for each byte")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tdsl"}):
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})


def lengths(text: str) -> list[int]:
    """Such as `1-8,16,17`."""
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    found = sorted({length for ends in ranges for length in range(ends[0], ends[-1] + 1)})
    if not found or found[0] < 1:
        raise ValueError(text)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of {', '.join(PROGRAMS)}")
    parser.add_argument("--lengths", type=lengths, default="1-70", help="such as 1-8,16,17")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile; timing waits for them")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure there")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the chart there")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    options = parser.parse_args()
    names = [name for name in PROGRAMS if re.search(options.only, name)]
    if not names:
        parser.error(f"no program matches {options.only!r}")

    results, unit = {}, "instructions" if options.target == "neon" else "ns"
    for name, curve in curves(names, options.lengths, options.target, options.jobs):
        results[name] = curve
        print(f"{name}, {unit} a byte:", *(f"{k}: {cost.named:.3f}" for k, cost in curve.items()), sep="  ", flush=True)
    text, is_met = summary(results)
    print(text)
    if options.json:
        costs = {name: {k: cost._asdict() for k, cost in curve.items()} for name, curve in results.items()}
        options.json.write_text(json.dumps({"version": 1, "unit": f"{unit} a byte", "programs": costs}, indent=1))
    if options.svg:
        draw(results, unit, options.svg)
    if options.write:
        draw(results, unit, DOCS / "sweep.svg")
        method = (
            f"Measured by `python benchmarks/sweep.py --write` for `{options.target}` on {processor()}, on one thread,"
            f" at lengths {options.lengths[0]} to {options.lengths[-1]}. Every result is checked against NumPy."
        )
        publish("sweep", f"{method}\n\n![The cost of a byte at each length](sweep.svg)\n\n{text}")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
