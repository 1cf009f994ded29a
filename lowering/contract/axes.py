"""Several axes as one, and one as several."""

from collections.abc import Mapping, Sequence

from tdsl.lowering.analysis.facts import Facts, positive_part
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import product, ravel
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.transform import whole_blocks

Extents = dict[Expr, Expr]  # of some axes, outermost first
Positions = dict[Expr, Expr]  # what stands for each of some axes


def raveled(extents: Mapping[Expr, Expr]) -> Expr:
    """The position in C order."""
    return ravel(extents.items())


def unraveled(position: Expr, extents: Mapping[Expr, Expr]) -> Positions:
    lengths = list(extents.values())
    quotients = [position // product(lengths[k + 1 :]) for k in range(len(lengths))]
    return {axis: quotients[k] % lengths[k] if k else quotients[k] for k, axis in enumerate(extents)}


def split_by_periods(roots: Sequence[Expr], extents: Extents, facts: Facts) -> tuple[Extents, Positions]:
    """Finer axes, in which no axis is divided by a factor of its extent, and what the old ones are in those.

    An axis of one element is gone.
    """
    finer = {axis: extent for axis, extent in extents.items() if not extent.equals(1)}
    positions = {axis: axis if axis in finer else const(0) for axis in extents}
    while True:
        now = [facts.within(finer).simplify(substitute(root, positions)) for root in roots]
        divisions = (node.args for node in walk(*now) if node.op in ("floordiv", "mod") and node.dtype is INDEX)
        periods = ((axis, period) for axis, period in divisions if axis in finer and not period.uses_any(finer))
        counts = ((axis, period, _whole_periods(finer[axis], period, facts)) for axis, period in periods)
        if not (found := next(((axis, period, count) for axis, period, count in counts if count), None)):
            return finer, positions
        axis, period, count = found
        outer, inner = var(f"{axis.attr}.period"), var(f"{axis.attr}.phase")
        parts = {part: extent for part, extent in ((outer, count), (inner, period)) if not extent.equals(1)}
        finer = {
            new: n for old, extent in finer.items() for new, n in (parts if old is axis else {old: extent}).items()
        }
        positions = {old: substitute(position, {axis: raveled(parts)}) for old, position in positions.items()}


def _whole_periods(extent: Expr, period: Expr, facts: Facts) -> Expr | None:
    if period.reads_memory or any(node.op == "var" for node in walk(period)):
        return None
    if period.op == "floordiv" and period.args[0] is extent and whole_blocks(extent, period.args[1], facts):
        return period.args[1]
    return whole_blocks(extent, period, facts)


def inverse(subscripts: Sequence[Expr], reader: Extents, source: Extents, facts: Facts) -> Positions | None:
    """Which of a reader's positions takes each element of its source. None unless exactly one does."""
    finer, positions = split_by_periods(subscripts, reader, facts)
    simplify, found = facts.within(finer).simplify, Positions()
    for subscript, (axis, extent) in zip(subscripts, source.items()):
        subscript, digits = simplify(substitute(subscript, positions)), Extents()
        left = [each for each in finer if subscript.uses(each) and each not in found]
        while digit := next((each for each in left if _steps_by(subscript, each, digits)), None):
            digits = {digit: finer[digit], **digits}
            left.remove(digit)
        covers = product(map(positive_part, digits.values())) is positive_part(extent)
        if simplify(raveled(digits)) is not subscript or not (covers or product(digits.values()) is extent):
            return None
        found |= unraveled(axis, digits)
    if len(found) < len(finer):
        return None
    in_source = substitution(found)
    return {axis: in_source(position) for axis, position in positions.items()}


def _steps_by(subscript: Expr, axis: Expr, inner: Extents) -> bool:
    slope = index.divide(subscript, axis)[0]
    return slope in (product(inner.values()), product(map(positive_part, inner.values())))
