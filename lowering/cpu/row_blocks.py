"""When neighbouring rows are better computed together: for the work they share, or to transpose by blocks."""

from dataclasses import replace

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import le
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.loops.sheets import Sheet, unroll_channels
from tdsl.lowering.machine import BLOCK_BYTES

MAX_BLOCK_COST, MAX_BLOCK_WRITES = 160, 8  # more would not fit the registers
LEAST_SAVING = 0.12


def in_blocks(sheet: Sheet, rows: int, facts: Facts) -> tuple[Sheet, Facts]:
    """The sheet with its last outer axis counting blocks of rows, and what is known in a whole block."""
    y = sheet.outer[-1]
    blocks = replace(sheet, extents={**sheet.extents, y: sheet.extents[y] // rows})
    return blocks.copies([{y: y * rows + k} for k in range(rows)]), facts.given(le(y * rows + rows, sheet.extents[y]))


def best_rows(sheet: Sheet, facts: Facts) -> int:
    """How many rows have enough work in common, as those of a stencil do."""
    x = sheet.vector
    if sheet.reduction or not sheet.outer or x is None or any(node.op == "read" for node in walk(*sheet.values)):
        return 1

    def moving_cost(block: Sheet, known: Facts) -> float:
        values = list(map(known.within(block.extents).simplify, block.values))
        steady = [arg for node in walk(*values) if node.uses(x) for arg in node.args if not arg.uses(x)]
        return cost(*values) - cost(*steady)

    sheet = unroll_channels(sheet)
    best, single = 1, moving_cost(sheet, facts)
    least = single
    for rows in (2, 4):
        if rows * single > MAX_BLOCK_COST or rows * len(sheet.writes) > MAX_BLOCK_WRITES:
            break
        shared = moving_cost(*in_blocks(sheet, rows, facts)) / rows
        if shared >= (1 - LEAST_SAVING) * least:
            break
        best, least = rows, shared
    return best


def transposed_axis(sheet: Sheet) -> tuple[Expr, int] | None:
    """An outer axis along which a load runs that jumps along the row, and how many of its elements fill a block."""
    for node in walk(*sheet.values) if sheet.vector and not sheet.channels else ():
        line = index.linear(node.args[0], sheet.vector) if node.op == "load" and sheet.vector else None
        if line and not (line[0].is_const and abs(line[0].attr) <= SHORT_AXIS):
            for axis in sheet.outer:
                if (along := index.linear(node.args[0], axis)) and along[0].is_const and abs(along[0].attr) == 1:
                    return axis, BLOCK_BYTES // node.dtype.itemsize
    return None
