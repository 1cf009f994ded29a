"""The launches of a recurrence.

As a rule an item walks each position of the batch through all the steps.
A running total along memory has a whole group for each position instead. Where that still leaves the device idle,
the steps are cut into chunks: one launch totals each, and in the next a group starts from the totals before its own.
"""

from dataclasses import replace

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.gpu.grid import Grid, get
from tdsl.lowering.gpu.prefixes import RUN, launch_prefixes
from tdsl.lowering.gpu.walks import launch_walks, runs_along_memory
from tdsl.lowering.ir.build import TRUE, apply, ceil_div, le, lt, maximum, minimum, product, ravel, select
from tdsl.lowering.ir.expr import Expr, var, walk
from tdsl.lowering.ir.layout import SHORT_ROW
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.recurrence import Recurrence, State
from tdsl.lowering.sequences.running import Running, running_totals
from tdsl.lowering.sequences.steps import Passes

BUSY_GROUPS = 512
UNCUT_TILES = 3  # one group does so many sooner than a second launch would
CHUNK = var("grid.chunk")


def recurrence_launches(recurrence: Recurrence, program: Program, machine: Machine) -> Passes:
    grid = Grid(program, machine, {})
    launch_recurrence(recurrence.in_memory_order(), grid, TRUE)
    return grid.launches, list(grid.memories.values())


def launch_recurrence(recurrence: Recurrence, grid: Grid, when: Expr) -> None:
    totals = running_totals(recurrence.followers, with_floats=False)
    if not totals or not runs_along_memory(recurrence) or typical_extent(recurrence.length) <= SHORT_ROW:
        launch_walks(recurrence, grid, when)
    elif all(_is_independent(total, recurrence) for total in totals):
        _in_chunks(recurrence, totals, grid, when)
    else:
        launch_prefixes([recurrence], grid, when)


def _is_independent(total: Running, recurrence: Recurrence) -> bool:
    return recurrence.followers.keys().isdisjoint(walk(total.term))


def _in_chunks(whole: Recurrence, totals: list[Running], grid: Grid, when: Expr) -> None:
    positions, tile = product(whole.batch.values()), RUN * grid.group_size
    wanted = maximum(BUSY_GROUPS // maximum(positions, 1), 1)
    tiles = select(le(whole.length, UNCUT_TILES * tile), UNCUT_TILES, ceil_div(whole.length, wanted * tile))
    length = maximum(tiles, 1) * tile
    count = maximum(ceil_div(whole.length, length), 1)
    is_cut = when & lt(1, count)
    if is_cut.equals(False) or le(whole.length, UNCUT_TILES * tile).equals(True):
        launch_prefixes([whole], grid, when)
        return
    owns = [grid.scratch(f"{whole.name}.totals", total.state.dtype, positions * count, is_cut) for total in totals]
    start = ravel(whole.batch.items()) * count
    chunks = replace(
        whole.map(substitution({whole.step: CHUNK * length + whole.step})),
        batch={**whole.batch, CHUNK: count},
        length=minimum(whole.length - CHUNK * length, length),
    )
    alone = tuple(State(total.state, total.nothing, chunks.followers[total.state]) for total in totals)
    kept = tuple(Write(own.name, start + CHUNK, total.state) for own, total in zip(owns, totals))
    launch_prefixes([replace(chunks, states=alone, outputs=(), lasts=kept)], grid, is_cut)

    firsts = {state.variable: state.first for state in whole.states}
    earlier = tuple(
        State(total.state, firsts[total.state], apply(total.op, total.state, get(own, start + whole.step)))
        for own, total in zip(owns, totals)
    )
    catching_up = replace(chunks, length=CHUNK, states=earlier, outputs=(), lasts=())
    launch_prefixes([catching_up, chunks], grid, when, ends=le(count - 1, CHUNK))
