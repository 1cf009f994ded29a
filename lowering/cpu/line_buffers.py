"""Stages kept in rows or tiles: where an element lies, fetching its line first, and how many lines to keep."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.cpu.tiles import TILE, Window
from tdsl.lowering.ir.build import apply, ceil_div, clamp, in_bounds, product
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import Fetch, LineBuffer, Node, descendants
from tdsl.lowering.ir.program import Buffer, Stage
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.flatten import flat_offset, nest_of
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.rows import row_axis
from tdsl.lowering.loops.transform import restrict
from tdsl.lowering.machine import CACHE_LINE

MAX_SLOTS = 128


class Storage:
    """Where each tensor's elements lie, in one task. The offset of a line is a `line` node until it is fetched."""

    def __init__(
        self, buffers: Mapping[str, Buffer], kept: Sequence[Stage], windows: Mapping[str, Window], facts: Facts
    ) -> None:
        self.buffers, self.kept, self.windows, self.facts = buffers, {s.name: s for s in kept}, windows, facts

    def line_of(self, stage: Stage) -> Buffer:
        shape = [const(1) if k in stage.keys else extent for k, extent in enumerate(stage.shape)]
        if window := self.windows.get(stage.name):
            shape[row_axis(stage.shape) or 0] = const(window.room)
        return Buffer(stage.name, stage.dtype, tuple(shape))

    def line_size(self, stage: Stage) -> Expr:
        per_line = CACHE_LINE // stage.dtype.itemsize
        return ceil_div(product(self.line_of(stage).shape), per_line) * per_line

    def keys(self, stage: Stage, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return (*(indices[k] for k in stage.keys), *([TILE] if stage.name in self.windows else []))

    def within_line(self, stage: Stage, indices: Sequence[Expr]) -> Expr:
        within = [const(0) if k in stage.keys else i for k, i in enumerate(indices)]
        if window := self.windows.get(stage.name):
            within[row_axis(stage.shape) or 0] -= window.start
        return flat_offset(self.line_of(stage), within)

    def nest(self, stage: Stage) -> Nest:
        """For a kept stage, the loops within one line."""
        facts = self.facts.within(stage.extents)

        def locate(name: str, indices: Sequence[Expr]) -> Expr:
            source = self.kept.get(name)
            if source is None:
                return flat_offset(self.buffers[name], indices)
            if source is stage:
                return var(f"{name}.line") + self.within_line(source, indices)
            # Under a `when`, a key may be out of bounds.
            held = [
                facts.simplify(clamp(i, 0, n - 1)) if k in source.keys else i
                for k, (i, n) in enumerate(zip(indices, source.shape))
            ]
            return Expr("line", INDEX, self.keys(source, held), name) + self.within_line(source, indices)

        nest = nest_of(stage.with_body(self.with_guarded_keys(stage, facts)), locate)
        keys = [stage.axes[k] for k in stage.keys]
        nest = Nest({axis: extent for axis, extent in nest.loops.items() if axis not in keys}, nest.writes)
        if window := self.windows.get(stage.name):
            return restrict(nest, stage.axes[row_axis(stage.shape) or 0], window.start, window.length)
        return nest

    def with_guarded_keys(self, stage: Stage, facts: Facts) -> Expr:
        """Lines are fetched ahead of any `when` that protects what their keys read."""

        def guarded(node: Expr) -> Expr | None:
            if node.op != "read":
                return None
            return apply("when", facts.simplify(in_bounds(node.args, self.buffers[node.attr].shape)), node, 0)

        def guard_keys(node: Expr) -> Expr | None:
            if node.op != "read" or node.attr not in self.kept:
                return None
            args = (Rewriter(guarded)(i) if k in self.kept[node.attr].keys else i for k, i in enumerate(node.args))
            return Expr("read", node.dtype, tuple(args), node.attr)

        return Rewriter(guard_keys)(stage.body) if any(node.op == "when" for node in walk(stage.body)) else stage.body

    def fetched(self, nest: Nest, serials: Iterator[int]) -> tuple[Nest, list[Fetch]]:
        """The nest with a variable for each line, and the fetches that bind them."""
        fetches: dict[Expr, Fetch] = {}

        def bind(node: Expr) -> Expr | None:
            if node.op == "line" and node not in fetches:
                fetches[node] = Fetch(var(f"{node.attr}.line{next(serials)}"), node.attr, node.args)
            return fetches[node].variable if node.op == "line" else None

        nest = nest.map(Rewriter(bind)) if self.kept else nest
        # A fetch can evict lines of earlier stages, so later stages go first. Within a stage, go the way rows slide.
        order = list(self.kept)
        return nest, sorted(fetches.values(), key=lambda fetch: (-order.index(fetch.buffer), lead_of(fetch.keys[-1])))


def keyed_loops(nest: Nest) -> list[Expr]:
    """The loops that choose a line, and so must run outside its fetch."""
    lines = [node for node in walk(*nest.values) if node.op == "line"]
    return [variable for variable in nest.loops if any(line.uses(variable) for line in lines)]


def with_slots(buffers: Sequence[LineBuffer], body: Sequence[Node]) -> tuple[LineBuffer, ...]:
    """Gives each buffer room for what one reader needs at once, and for the lag between its readers."""
    leads: dict[str, set[int]] = {buffer.name: set() for buffer in buffers}
    needed = dict.fromkeys(leads, 1)

    def note(reader: Sequence[Node], lead: int) -> None:
        fetches = {node for node in descendants(*reader) if isinstance(node, Fetch)}
        for fetch in fetches:
            leads[fetch.buffer].add(lead + lead_of(fetch.keys[-1]))
            needed[fetch.buffer] = max(needed[fetch.buffer], len({f.keys for f in fetches if f.buffer == fetch.buffer}))

    note(body, 0)
    for buffer in reversed(buffers):
        note(buffer.body, max(leads[buffer.name], default=0))
    return tuple(replace(each, slots=max(needed[each.name], _span(sorted(leads[each.name])))) for each in buffers)


def _span(leads: Sequence[int]) -> int:
    """The rows that are touched between two uses of one. That leaves one to spare, for a mirrored border."""
    span = leads[-1] - leads[0] + 1 + max((b - a for a, b in pairwise(leads)), default=0) if leads else 1
    return span if span <= MAX_SLOTS else 1


def lead_of(key: Expr) -> int:
    """How far ahead of its reader's row the row with this key lies, away from the borders."""
    while key.op in ("min", "max", "select", "when"):
        key = next((arg for arg in key.args[-2:] if any(node.op == "var" for node in walk(arg))), key.args[-2])
    return typical(key, {node: 0 for node in walk(key) if node.op in ("var", "size")})
