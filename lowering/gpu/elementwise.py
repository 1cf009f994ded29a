"""The choice of a launch for stages without a reduction."""

from collections.abc import Sequence

from tdsl.lowering.gpu.chunks import choose_chunk
from tdsl.lowering.gpu.grid import Grid
from tdsl.lowering.gpu.nests import count_of, nest_for
from tdsl.lowering.gpu.scalars import MAX_CHANNELS, launch_scalars
from tdsl.lowering.gpu.transposes import crossed_loops, launch_transpose
from tdsl.lowering.gpu.vectors import launch_vectors
from tdsl.lowering.ir.build import TRUE, lt, product
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.loops.butterflies import butterfly_loops
from tdsl.lowering.loops.transform import unroll


def launch_elementwise(stages: Sequence[Stage], grid: Grid, when: Expr = TRUE) -> None:
    """For stages of one shape."""
    name, nest = stages[0].name, nest_for(stages, grid.buffers)
    when &= lt(0, product(stages[0].shape))
    if stages[0].origin is not None:
        launch_scalars(name, nest, grid, when, may_jam=False)  # the slabs of a border are thin
    elif count_of(outputs := {each: nest.loops[each] for each in butterfly_loops(nest)}) > MAX_CHANNELS:
        launch_scalars(name, unroll(nest, *outputs), grid, when, may_jam=False)  # an item does a whole butterfly
    elif crossed := crossed_loops(nest, grid):
        launch_transpose(name, nest, crossed, grid, when)
    elif not ((chunk := choose_chunk(nest, grid)) and launch_vectors(name, nest, chunk, grid, when)):
        launch_scalars(name, nest, grid, when)
