"""The tiles of a transpose: a nest whose vectors run across the rows of something that it reads."""

from math import ceil
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.cpu.cost_model import crossing_loop
from tdsl.lowering.cpu.line_buffers import keyed_loops
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import eq, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.program import reductions_in
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import BLOCK_BYTES

# Of a tile of the result. The fewest columns fill any vector.
ROWS, MOST_COLUMNS, FEWEST_COLUMNS = 128, 256, 64
FIRST_CACHE_BYTES = 1 << 15


class Transpose(NamedTuple):
    across: Expr  # the outer loop that a load runs along
    side: int  # how many of its positions fill a block
    tiles: dict[Expr, Expr]  # their length along that loop and the vectors' loop


def find_transpose(nest: Nest, vector: Expr, outer: list[Expr]) -> Transpose | None:
    free = [variable for variable in outer if variable not in keyed_loops(nest)]
    is_ragged = any(extent.uses_any(nest.loops) for extent in nest.loops.values())
    for node in () if is_ragged or reductions_in(*nest.values) else nest.loads:
        offset, itemsize = node.args[0], node.dtype.itemsize
        if across := crossing_loop(offset, itemsize, vector, {each: nest.loops[each] for each in (*free, vector)}):
            extent = typical_extent(nest.loops[across])
            step = abs(step_of(offset, across, extent) or 0) * itemsize
            tiles = {across: const(ROWS), vector: _columns(node, vector, nest)}
            return Transpose(across, min(ceil(BLOCK_BYTES / step), extent), tiles)
    return None


def _columns(load: Expr, vector: Expr, nest: Nest) -> Expr:
    """Each column keeps a line in the cache. Lines that lie a round distance apart have only a part of it to share."""
    columns, extent, line = const(MOST_COLUMNS), nest.loops[vector], index.linear(load.args[0], vector)
    is_one_tile = extent.is_const and extent.attr < 2 * FEWEST_COLUMNS
    if is_one_tile or not line or line[0].uses_any(nest.loops) or line[0].reads_memory:
        return columns
    for fewer in (2 * FEWEST_COLUMNS, FEWEST_COLUMNS):
        is_round = eq(line[0] * load.dtype.itemsize % (FIRST_CACHE_BYTES // fewer), 0)
        columns = select(is_round, fewer, columns)
    return columns
