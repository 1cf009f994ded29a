"""The CPU benchmark's measurements as tables, goals and a chart."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from statistics import geometric_mean
from typing import NamedTuple

from pages import DOCS, processor, publish, table
from peers import PACKAGES
from timing import CPUS, duration
from workloads import IN_PLACE, MEMORY_BOUND, SIZES, WORKLOADS

OURS = "tdsl"
Limits = dict[int, dict[str, float]]  # bytes per second, by thread count and form


class Row(NamedTuple):
    name: str
    size: str
    seconds: dict[int, dict[str, float]]  # by thread count and contender
    traffic: int  # the bytes in its arguments and results
    wrong: list[str]

    @property
    def is_large(self) -> bool:
        return self.size.startswith("large")

    def rival(self, threads: int) -> str | None:
        """The fastest peer."""
        times = self.seconds.get(threads, {})
        return min((who for who in times if who != OURS), key=times.__getitem__, default=None)

    def lead(self, threads: int, peer: str | None = None) -> float | None:
        """How many times as fast as a peer tdsl is: by default, the fastest one."""
        times, peer = self.seconds.get(threads, {}), peer or self.rival(threads)
        return times[peer] / times[OURS] if OURS in times and peer in times else None


def _threads(count: int) -> str:
    return "one thread" if count == 1 else f"{count} threads"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def setting(present: Sequence[str], absent: Sequence[str]) -> str:
    modules = {name: importlib.import_module(PACKAGES[name]) for name in present}
    versions = [f"{name} {getattr(m, '__version__', None) or version(m.__name__)}" for name, m in modules.items()]
    return f"{processor()}, {CPUS} CPUs. " + ", ".join(versions + [f"{name} absent" for name in absent]) + "."


def progress(row: Row) -> str:
    return "\n".join(
        f"{row.name:14}{row.size:10}{threads:2}t {_times(row.lead(threads)):>7}  "
        + "".join(f"{who} {duration(took):10}" for who, took in times.items())
        + "".join(f"{who} WRONG  " for who in row.wrong)
        for threads, times in row.seconds.items()
    )


def _goal(what: str, figures: dict[str, float | None], goal: float, kind: str) -> Iterator[list[str]]:
    """One line of the table of goals, unless nothing was measured for it. `kind` is mean, least or most."""
    measured = {label: figure for label, figure in figures.items() if figure is not None}
    if not measured:
        return
    if kind == "mean":
        figure, where = geometric_mean(measured.values()), ""
    else:
        label = (min if kind == "least" else max)(measured, key=measured.__getitem__)
        figure, where = measured[label], f" ({label})"
    met = figure <= goal if kind == "most" else figure >= goal
    yield [
        what,
        f"{'at most' if kind == 'most' else 'at least'} {goal}x",
        _times(figure) + where,
        "yes" if met else "no",
    ]


def _share_of_limit(row: Row, threads: int, limits: Limits) -> float | None:
    took = row.seconds[threads].get(OURS)
    return took and row.traffic / took / max(limits[threads].values())


def _threading_cost(row: Row) -> float | None:
    one, many = (row.seconds.get(threads, {}).get(OURS) for threads in (1, CPUS))
    return many / one if one and many else None


def goals(rows: Sequence[Row], limits: Limits) -> Iterator[list[str]]:
    def each(figure: Callable[[Row], float | None], *groups: str) -> dict[str, float | None]:
        """The figure of each row whose workload or file is among the groups, or of all."""
        chosen = [
            r for r in rows if r.name != IN_PLACE and (not groups or {r.name, WORKLOADS[r.name].file} & {*groups})
        ]
        return {f"{row.name}, {row.size}": figure(row) for row in chosen}

    for threads, goal in sorted({CPUS: 1.4, 1: 1.6}.items()):
        leads = each(lambda row, threads=threads: row.lead(threads))
        yield from _goal(f"Against the fastest peer, {_threads(threads)}: geometric mean", leads, goal, "mean")
        yield from _goal(f"Against the fastest peer, {_threads(threads)}: worst", leads, 0.9, "least")
    if CPUS > 1:
        yield from _goal("Time on all threads over time on one: worst", each(_threading_cost), 1.05, "most")
    for name in ("preprocess", "sub_q8", "tile_narrow"):
        yield from _goal(f"`{name}` against the fastest peer", each(lambda row: row.lead(1), name), 2, "mean")
    for name in ("letterbox", "nv12_to_rgb"):
        yield from _goal(f"`{name}` against OpenCV", each(lambda row: row.lead(1, "OpenCV"), name), 1.5, "mean")
    for n in limits:
        shares = each(lambda row, n=n: _share_of_limit(row, n, limits) if row.is_large else None, *MEMORY_BOUND)
        yield from _goal(f"Memory-bound operators against streaming, {_threads(n)}: mean", shares, 0.85, "mean")
        yield from _goal(f"Memory-bound operators against streaming, {_threads(n)}: worst", shares, 0.85, "least")
    operators, pipelines = (each(lambda row: row.lead(1, "NumPy"), file) for file in ("operators", "pipelines"))
    yield from _goal("Single operators against NumPy: geometric mean", operators, 3, "mean")
    yield from _goal("Single operators against NumPy: worst", operators, 0.9, "least")
    yield from _goal("Pipelines against NumPy: worst", pipelines, 5, "least")


def _bandwidths(rows: Sequence[Row], limits: Limits) -> str:
    lines = [
        [form.replace("_", ", "), *(f"{limits[n][form] / 1e9:.1f}" for n in limits)] for form in limits[min(limits)]
    ]
    for row in rows:
        if row.name in MEMORY_BOUND and row.is_large and OURS not in row.wrong:
            rates = [
                f"{row.traffic / row.seconds[n][OURS] / 1e9:.1f} ({_share_of_limit(row, n, limits):.0%})"
                for n in limits
            ]
            lines.append([f"`{row.name}`, {row.size}", *rates])
    return table(["GB/s read and written", *map(_threads, limits)], lines)


def summary(rows: Sequence[Row], limits: Limits) -> list[str]:
    tables = [table(["Goal", "Target", "Measured", "Met"], goals(rows, limits))]
    return [*tables, _bandwidths(rows, limits)] if limits else tables


def _leads(rows: Sequence[Row], threads: int) -> dict[str, dict[str, Row]]:
    by_name: dict[str, dict[str, Row]] = {}
    for row in rows:
        if row.name != IN_PLACE and row.lead(threads):
            by_name.setdefault(row.name, {})[row.size] = row
    return by_name


def _lead_table(rows: Sequence[Row], threads: int) -> str:
    sizes = [size for size in SIZES if any(row.size == size for row in rows)]
    lines = [
        [f"`{name}`", *(f"{_times(by_size[size].lead(threads))} {by_size[size].rival(threads)}" for size in sizes)]
        for name, by_size in _leads(rows, threads).items()
    ]
    return table([f"Lead over the fastest peer, {_threads(threads)}", *sizes], lines)


def draw_chart(rows: Sequence[Row], threads: int) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    def mean_lead(by_size: dict[str, Row], large: bool | None = None) -> float:
        leads = [row.lead(threads) for row in by_size.values() if large in (None, row.is_large)]
        return geometric_mean(leads) if leads else float("nan")

    ranked = sorted(_leads(rows, threads).items(), key=lambda item: -mean_lead(item[1]))
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    for shift, large, label, colour in ((-0.2, False, "in cache", "#8db8e0"), (0.2, True, "16M or 4K", "#1f5c99")):
        heights = [mean_lead(by_size, large) - 1 for _, by_size in ranked]
        axes.bar([k + shift for k in range(len(ranked))], heights, 0.4, bottom=1, label=label, color=colour)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log", base=2, subs=[1.5])
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.yaxis.set_minor_formatter("{x:g}x")
    axes.use_sticky_edges = False
    axes.set_xticks(range(len(ranked)), [name for name, _ in ranked], rotation=50, ha="right", rotation_mode="anchor")
    axes.set_title(f"tdsl's speed over the fastest peer on each workload ({processor()}, {_threads(threads)})")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(DOCS / "cpu.svg", metadata={"Date": None, "Creator": None})


def write(setting: str, rows: Sequence[Row], limits: Limits, target: str) -> None:
    """A run held to AVX2 has a part of its own, with the leads alone."""
    threads = min(rows[0].seconds)
    if target == "avx2":
        leads = [line for line in goals(rows, {}) if line[0].startswith("Against the fastest")]
        publish("avx2", table(["Goal", "Target", "Measured", "Met"], leads))
        return
    parts = [
        f"Measured by `python benchmarks/cpu.py --write` on {setting} Each time is the best batch of several, taken in"
        " turn in one process with preallocated results. `small` is about 64K elements and `large` 16M or a 4K image."
        " On all threads a peer counts with the better of its serial and parallel forms.",
        "![tdsl's speed over the fastest peer on each workload](cpu.svg)",
        summary(rows, limits)[0],
        _lead_table(rows, threads),
    ]
    draw_chart(rows, threads)
    publish("cpu", "\n\n".join(parts))
