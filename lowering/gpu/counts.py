"""Finds the scatters whose index is a running count, as that of `compress` is.

Their updates of one element come in one run, so an update is the last if the next goes elsewhere.
"""

from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir.build import FALSE, TRUE, all_of, lt
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.sequences.fuse import step_in
from tdsl.lowering.sequences.recurrence import Element
from tdsl.lowering.sequences.running import running_totals


def comes_in_runs(name: str, program: Program) -> Expr:
    """The test of sizes for when the updates of the scatter with this name do."""
    stages = {stage.name: stage for stage in program.stages}
    scatter = stages[name].scatter
    assert scatter
    ordered = [axis for axis, n in scatter.extents.items() if axis not in scatter.position and not n.equals(1)]
    if len(ordered) != 1:
        return FALSE
    return all_of(_never_returns(index, ordered[0], stages, program) for index in scatter.position)


def _never_returns(index: Expr, axis: Expr, stages: dict[str, Stage], program: Program) -> Expr:
    """Along the axis, to a value that it has left."""
    if not index.uses(axis):
        return TRUE
    source = index.args[0] if index.op == "cast" else index
    stack = stages.get(source.attr) if source.op == "read" else None
    if not stack or not stack.is_stack or not (step := step_in(program, scan := stack.scans[-1])):
        return FALSE
    if [(own, given) for own, given in zip(stack.axes, source.args) if given.uses(axis)] != [(scan.step, axis)]:
        return FALSE
    values = (element.value for element in step.elements if element.stage is stack)
    return all_of(_is_a_count(value, step.elements, scan.length) for value in values)


def _is_a_count(value: Expr, elements: list[Element], length: Expr) -> Expr:
    """A sum of terms that are never negative, and too few to wrap all the way round."""
    carry = next((each for each in elements if each.state and value in (each.state, each.value)), None)
    totals = running_totals({carry.state: carry.value}, with_floats=False) if carry and carry.state else None
    if not totals or totals[0].op != "add":
        return FALSE
    low, high = range_of(totals[0].term)
    return lt(length, min(2**value.dtype.bits // max(int(high), 1), 2**62)) if low >= 0 else FALSE
