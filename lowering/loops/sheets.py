"""A stage on its way to loops: its writes to flat memory, and ways to rearrange its axes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, in_bounds
from tdsl.lowering.ir.expr import Expr, const, load, walk
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import Program, Reduction, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.loops.flatten import buffers_of, flat_offset, merged
from tdsl.lowering.loops.geometry import geometry

# One value may be written to this many places of a tiled result.
MAX_COPIES = 8


@dataclass(frozen=True)
class Sheet:
    """`writes` for every position of the axes, which have the roles of `geometry.Geometry`.

    Reads of stages kept in rows are still reads; all others are loads.
    """

    extents: Mapping[Expr, Expr]
    outer: tuple[Expr, ...]
    vector: Expr | None
    channels: tuple[Expr, ...]
    writes: tuple[Write, ...]
    reduction: Reduction | None = None
    epilogue: Expr | None = None  # what is written for each total, as a function of `hole`

    @property
    def values(self) -> list[Expr]:
        return [write.value for write in self.writes]

    @property
    def reduces_along_the_row(self) -> bool:
        return self.reduction is not None and self.reduction.axis is self.vector

    def map(self, change: Callable[[Expr], Expr]) -> "Sheet":
        writes = (replace(write, offset=change(write.offset), value=change(write.value)) for write in self.writes)
        return replace(self, writes=tuple(writes))

    def copies(self, places: Sequence[Mapping[Expr, Expr]]) -> "Sheet":
        """The writes once for each substitution."""
        return replace(self, writes=tuple(w for place in places for w in self.map(substitution(place)).writes))


def sheet_of(stage: Stage, program: Program, facts: Facts) -> Sheet:
    buffers = buffers_of(program)
    keys = {each.name: each.keys for each in program.stages}

    def guarded(node: Expr) -> Expr | None:
        if node.op != "read":
            return None
        inside = in_bounds(node.args, buffers[node.attr].shape)
        return apply("when", facts.within(stage.extents).simplify(inside), node, 0)

    def guard_keys(node: Expr) -> Expr | None:
        # Rows are fetched ahead of any `when` that protects what their keys read.
        if node.op != "read" or not keys.get(node.attr):
            return None
        args = tuple(Rewriter(guarded)(i) if k in keys[node.attr] else i for k, i in enumerate(node.args))
        return Expr("read", node.dtype, args, node.attr)

    def flatten(node: Expr) -> Expr | None:
        if node.op != "read" or keys.get(node.attr):
            return None
        return load(node.attr, node.dtype, flat_offset(buffers[node.attr], node.args))

    body = Rewriter(guard_keys)(stage.body) if any(node.op == "when" for node in walk(stage.body)) else stage.body
    position = [const(0) if k in stage.keys else axis for k, axis in enumerate(stage.axes)]
    position = [at + start for at, start in zip(position, stage.origin)] if stage.origin else position
    write = Write(stage.name, flat_offset(buffers[stage.name], position), Rewriter(flatten)(body))
    return Sheet(stage.extents, *geometry(stage, program), (write,), stage.reduction)


def merge_axes(sheet: Sheet) -> Sheet:
    """Walks neighbouring axes as one wherever memory allows, so that rows are long."""
    vector = [] if sheet.vector is None or sheet.reduces_along_the_row else [sheet.vector]
    for outer, inner in reversed(list(pairwise([*sheet.outer, *vector, *(sheet.channels if vector else ())]))):
        roots = [part for write in sheet.writes for part in (write.offset, write.value)]
        if (flat := merged(roots, outer, inner, sheet.extents[inner])) is None:
            continue
        extents = {axis: n for axis, n in sheet.extents.items() if axis is not outer}
        extents[inner] = sheet.extents[outer] * sheet.extents[inner]
        is_vector = sheet.vector in (outer, inner)
        gone = (outer, inner) if is_vector else (outer,)
        return merge_axes(
            replace(
                sheet.map(flat.__getitem__),
                extents=extents,
                outer=tuple(axis for axis in sheet.outer if axis not in gone),
                vector=inner if is_vector else sheet.vector,
                channels=tuple(axis for axis in sheet.channels if axis not in gone),
            )
        )
    return sheet


def fold_periods(sheet: Sheet) -> Sheet:
    """Computes one period of an axis that repeats a few times, and writes it to every period."""
    count = 1
    for axis in () if sheet.reduction or sheet.vector is None else (sheet.vector, *sheet.outer):
        remainder = next((n for n in walk(*sheet.values) if n.op == "mod" and n.args[0] is axis), None)
        if remainder is None or is_short(period := remainder.args[1]):
            continue
        repeats, rest = index.divide(sheet.extents[axis], period)
        blanked = map(substitution({remainder: const(0)}), sheet.values)
        if rest.equals(0) and is_short(repeats) and not any(value.uses(axis) for value in blanked):
            count *= repeats.attr
            if count > MAX_COPIES:
                break
            once = sheet.map(substitution({remainder: axis})).writes
            shifts = [substitution({axis: axis + k * period}) for k in range(repeats.attr)]
            writes = tuple(replace(write, offset=shift(write.offset)) for shift in shifts for write in once)
            sheet = replace(sheet, extents={**sheet.extents, axis: period}, writes=writes)
    return sheet


def unroll_channels(sheet: Sheet) -> Sheet:
    positions = product(*(range(sheet.extents[axis].attr) for axis in sheet.channels))
    places = [dict(zip(sheet.channels, map(const, position))) for position in positions]
    extents = {axis: n for axis, n in sheet.extents.items() if axis not in sheet.channels}
    return replace(sheet.copies(places), extents=extents, channels=())
