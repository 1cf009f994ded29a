"""Costly functions of one position, such as the taps of a resize, are worked out once for all rows or columns.

stage out[y, x] in [H, W]                   stage out.table0[x] in [W]
  yield a[y, x] * sin(cast(x))      ->        yield sin(cast(x))
                                            stage out[y, x] in [H, W]
                                              yield a[y, x] * out.table0[x]

A CPU hoists such work out of its loops, but on a GPU every item would repeat it.
"""

from collections.abc import Iterator
from dataclasses import replace

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.ir.expr import Expr, read, walk
from tdsl.lowering.ir.program import Program, Stage, is_short
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.machine import Machine

WORTH_A_LAUNCH = 60  # instructions for each element
LONG_DIVISION_COST = 60  # GPUs divide 64-bit integers in software


def tabulate_positions(program: Program, machine: Machine) -> Program:
    if program.schedule.inline or program.in_place:
        return program
    return replace(program, stages=tuple(each for stage in program.stages for each in _with_tables(stage)))


def _with_tables(stage: Stage) -> Iterator[Stage]:
    long = {axis: extent for axis, extent in zip(stage.axes, stage.shape) if not is_short(extent)}
    lookups: dict[Expr, Expr] = {}
    for axis, extent in long.items() if len(long) > 1 else ():
        for node in _functions_of(axis, stage):
            if _work(node) >= WORTH_A_LAUNCH:
                name = f"{stage.name}.table{len(lookups)}"
                lookups[node] = read(name, node.dtype, (axis,))
                yield Stage(name, (axis,), (extent,), node, line=stage.line)
    yield stage.with_body(substitute(stage.body, lookups))


def _functions_of(axis: Expr, stage: Stage) -> list[Expr]:
    """The outermost values that depend on this axis and the sizes alone."""
    others = [each for each in stage.extents if each is not axis]

    def is_wanted(node: Expr) -> bool:
        is_data = node.dtype is not INDEX and node.dtype is not BOOL
        return is_data and node.uses(axis) and not node.reads_memory and not node.uses_any(others)

    return list(filter(is_wanted, walk(stage.body, operands=lambda node: () if is_wanted(node) else node.args)))


def _work(root: Expr) -> float:
    divisions = [node for node in walk(root) if node.op in ("floordiv", "mod") and node.dtype is not INDEX]
    return cost(root) + LONG_DIVISION_COST * sum(node.dtype.bits == 64 for node in divisions)
