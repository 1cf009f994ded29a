"""Stages kept in rows: fetching a row before it is read, and how many rows to keep."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tdsl.lowering.analysis.cost import TYPICAL_SIZE, typical
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir.build import ceil_div, clamp, product
from tdsl.lowering.ir.expr import Expr, const, load, var
from tdsl.lowering.ir.loops import Fetch, LineBuffer, Node, descendants
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.loops.flatten import buffers_of, flat_offset
from tdsl.lowering.loops.sheets import Sheet
from tdsl.lowering.machine import CACHE_LINE

MAX_SLOTS = 64


def fetch_rows(sheet: Sheet, program: Program, facts: Facts, serials: Iterator[int]) -> tuple[Sheet, list[Fetch]]:
    """The sheet with loads in place of its reads, and the fetches that must come before it."""
    stages = {stage.name: stage for stage in program.stages}
    buffers = buffers_of(program)
    fetches: dict[tuple[str, tuple[Expr, ...]], Fetch] = {}

    def flatten(node: Expr) -> Expr | None:
        if node.op != "read":
            return None
        stage = stages[node.attr]
        # Under a `when`, a key may be out of bounds.
        keys = tuple(facts.simplify(clamp(node.args[k], 0, stage.shape[k] - 1)) for k in stage.keys)
        if (stage.name, keys) not in fetches:
            fetches[stage.name, keys] = Fetch(var(f"{stage.name}.row{next(serials)}"), stage.name, keys)
        fetch = fetches[stage.name, keys]
        within = [const(0) if k in stage.keys else i for k, i in enumerate(node.args)]
        return load(stage.name, node.dtype, fetch.variable + flat_offset(buffers[stage.name], within))

    sheet = sheet.map(Rewriter(flatten))
    # A fetch can evict rows of earlier stages, so later stages go first. Within a stage, go the way the rows slide.
    order = list(stages)
    return sheet, sorted(fetches.values(), key=lambda fetch: (-order.index(fetch.cache), _lead(fetch)))


def row_size(stage: Stage) -> Expr:
    size = product(extent for k, extent in enumerate(stage.shape) if k not in stage.keys)
    per_line = CACHE_LINE // stage.dtype.itemsize
    return size if size.is_const else ceil_div(size, per_line) * per_line


def with_slots(caches: Sequence[LineBuffer], body: Sequence[Node]) -> tuple[LineBuffer, ...]:
    """Gives each cache room for what one reader needs at once, and for the lag between its readers."""
    leads: dict[str, list[int]] = {cache.name: [] for cache in caches}
    needed = dict.fromkeys(leads, 1)

    def note(reader: Sequence[Node], lead: int) -> None:
        fetches = {node for node in descendants(*reader) if isinstance(node, Fetch)}
        for fetch in fetches:
            leads[fetch.cache].append(lead + _lead(fetch))
            needed[fetch.cache] = max(needed[fetch.cache], len({f.keys for f in fetches if f.cache == fetch.cache}))

    note(body, 0)
    for cache in reversed(caches):
        note(cache.body, max(leads[cache.name], default=0))
    spans = {name: max(values, default=0) - min(values, default=0) + 1 for name, values in leads.items()}
    # One to spare, where a mirrored border turns the rows round.
    slots = {name: max(needed[name], span + (span > 1) if span < MAX_SLOTS else 1) for name, span in spans.items()}
    return tuple(replace(cache, slots=slots[cache.name]) for cache in caches)


def _lead(fetch: Fetch) -> int:
    """How far ahead of its reader's row the fetched row typically lies."""
    return typical(fetch.keys[-1]) - TYPICAL_SIZE // 2
