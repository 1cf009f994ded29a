"""Which axes of a stage make up a row, and which of those runs along a vector."""

from math import prod
from typing import NamedTuple

from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.program import Program, Stage, is_short
from tdsl.lowering.loops.pieces import chooses_by


class Geometry(NamedTuple):
    outer: tuple[Expr, ...]  # one row for each position of these
    vector: Expr | None  # an axis or the reduction's
    channels: tuple[Expr, ...]  # short axes, unrolled inside the row


def geometry(stage: Stage, program: Program) -> Geometry:
    """For a stage kept in rows, this is within one row: its keys are left out."""
    axes = [axis for k, axis in enumerate(stage.axes) if k not in stage.keys]
    if stage.name == program.results[0].name and program.schedule.order:
        *outer, last = (axes[k] for k in program.schedule.order)
        return Geometry(tuple(outer), last, ())
    extents = stage.extents
    long = [axis for axis in axes if not is_short(extents[axis])]
    by_columns = any(result.name == stage.name and result.is_column_major for result in program.results)
    vector = long[0 if by_columns else -1] if long else None
    if stage.reduction and (vector is None or _runs_along(stage, stage.reduction.axis, vector, program)):
        return Geometry(tuple(long), stage.reduction.axis, tuple(axis for axis in axes if axis not in long))
    vector = vector or (axes[-1] if axes else None)
    channels: list[Expr] = []
    parameters = {parameter.name for parameter in program.parameters}
    moving = [node for node in stage.reads if vector and node.uses(vector)]
    for axis in reversed(axes):
        if axis in long or axis is vector or prod(extents[a].attr for a in (axis, *channels)) > SHORT_AXIS:
            continue
        # The channels of a pixel, or of a row that is kept, come from the same place.
        shared = any(i.uses(axis) for n in moving for i in (n.args[-1:] if n.attr in parameters else n.args[-2:]))
        if shared or chooses_by(stage.body, axis) or axes.index(axis) > axes.index(vector or axis):
            channels.insert(0, axis)
    return Geometry(tuple(a for a in axes if a is not vector and a not in channels), vector, tuple(channels))


def _runs_along(stage: Stage, reduced: Expr, rival: Expr, program: Program) -> bool:
    """Whether more reads have the reduced axis nearer their fastest end than the stage's own last axis."""
    by_columns = {parameter.name for parameter in program.parameters if parameter.is_column_major}
    votes = 0
    for node in stage.reads:
        fastest_first = node.args if node.attr in by_columns else node.args[::-1]
        nearest = next((i for i in fastest_first if i.uses(reduced) or i.uses(rival)), None)
        if nearest is not None and node.uses(reduced):
            votes += -1 if nearest.uses(rival) else 1
    return votes > 0
