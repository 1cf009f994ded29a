"""The choice of a launch for stages without a reduction."""

from collections.abc import Sequence

from tdsl.lowering.errors import Error
from tdsl.lowering.gpu.chunks import choose_chunk
from tdsl.lowering.gpu.grid import Grid
from tdsl.lowering.gpu.nests import count_of, nest_for
from tdsl.lowering.gpu.scalars import MAX_CHANNELS, launch_scalars
from tdsl.lowering.gpu.tallies import Tallier, Tally
from tdsl.lowering.gpu.transposes import crossed_loops, launch_transpose
from tdsl.lowering.gpu.vectors import launch_vectors
from tdsl.lowering.ir.build import TRUE, lt, product
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.loops.butterflies import butterfly_loops
from tdsl.lowering.loops.nest import Nest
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


def launch_tallying(stage: Stage, tally: Tally, grid: Grid) -> Stage | None:
    """Returns what is left of the tally, or None with nothing launched if the stage does not work by vectors."""
    both = nest_for([stage, tally.terms], grid.buffers | {tally.terms.name: tally.buffer})
    nest, terms = Nest(both.loops, both.writes[:1]), both.writes[1]
    chunk = None if crossed_loops(nest, grid) else choose_chunk(nest, grid)
    if not chunk or terms.offset.uses_any(nest.loops.keys() - chunk.channels.keys()):
        return None
    count = grid.group_size * chunk.lanes * chunk.rows * count_of(chunk.channels | chunk.planes)
    tallier = Tallier(tally.stages[-1], terms, count, grid)
    try:
        groups = launch_vectors(stage.name, nest, chunk, grid, lt(0, product(stage.shape)), tallier)
    except Error:  # the schedule's groups have no local memory to spare for the totals
        return None
    return tallier.across_groups(groups) if groups else None
