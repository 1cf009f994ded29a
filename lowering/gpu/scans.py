"""The launches of a recurrence.

As a rule each item takes one position of the batch through all the steps, and loads for several steps at once.
A running total along memory has a whole group for each position instead. Where that still leaves the device idle,
the steps are cut into chunks: one launch totals each chunk, one runs through those totals, and one does the steps.
"""

from dataclasses import replace

from tdsl.lowering.analysis.cost import cost, typical_extent
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.gpu.grid import Grid, get
from tdsl.lowering.gpu.prefixes import launch_prefixes
from tdsl.lowering.ir.build import TRUE, apply, ceil_div, le, lt, maximum, minimum, product, ravel
from tdsl.lowering.ir.expr import Expr, carried, const, var, walk
from tdsl.lowering.ir.layout import SHORT_AXIS, SHORT_ROW
from tdsl.lowering.ir.loops import Assign, Block, For, Let, Write, storing
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.recurrence import Recurrence, State
from tdsl.lowering.sequences.running import Running, running_totals
from tdsl.lowering.sequences.steps import Passes

MOST_STEPS, MOST_COST = 16, 200  # that an item takes at once
BUSY_GROUPS, SHORTEST_CHUNK = 512, 4096
CHUNK = var("grid.chunk")


def recurrence_launches(recurrence: Recurrence, program: Program, machine: Machine) -> Passes:
    grid = Grid(program, machine, {})
    launch_recurrence(recurrence.in_memory_order(), grid, TRUE)
    return grid.launches, list(grid.memories.values())


def launch_recurrence(recurrence: Recurrence, grid: Grid, when: Expr) -> None:
    totals, length = running_totals(recurrence.followers, with_floats=False), typical_extent(recurrence.length)
    is_along_memory = abs(step_of(recurrence.leading_offset, recurrence.step, length) or 0) <= SHORT_AXIS
    if not totals or not is_along_memory or length <= SHORT_ROW:
        grid.each(recurrence.name, recurrence.batch, _steps(recurrence), when, grid.machine.wave)
    elif all(_is_independent(total, recurrence) for total in totals):
        _in_chunks(recurrence, totals, grid, when)
    else:
        launch_prefixes(recurrence, grid, when)


def _steps(recurrence: Recurrence) -> Block:
    states, step, length = tuple(recurrence.followers), recurrence.step, recurrence.length

    def loop(start: Expr, stop: Expr, count: int) -> Block:
        writes, values = recurrence.written_out(step, count)
        named = {
            value: carried(f"next{k}", value.dtype)
            for k, value in enumerate(dict.fromkeys([*values, *(w.value for w in writes)]))
        }
        let, assign = Let(tuple(named.values()), tuple(named)), Assign(states, tuple(named[each] for each in values))
        body = let, *storing(replace(write, value=named[write.value]) for write in writes), assign
        return () if start is stop else (For(step, start, stop, body, count),)

    count = max(min(int(MOST_COST // (cost(*recurrence.step_values) + 1)), MOST_STEPS, typical_extent(length)), 1)
    firsts, whole = Let(states, tuple(state.first for state in recurrence.states)), length // count * count
    return firsts, *loop(const(0), whole, count), *loop(whole, length, 1), *storing(recurrence.lasts)


def _is_independent(total: Running, recurrence: Recurrence) -> bool:
    return recurrence.followers.keys().isdisjoint(walk(total.term))


def _in_chunks(whole: Recurrence, totals: list[Running], grid: Grid, when: Expr) -> None:
    positions = product(whole.batch.values())
    wanted = maximum(BUSY_GROUPS // maximum(positions, 1), 1)
    length = maximum(ceil_div(whole.length, wanted * SHORTEST_CHUNK), 1) * SHORTEST_CHUNK
    count = maximum(ceil_div(whole.length, length), 1)
    is_cut = when & lt(1, count)
    if is_cut.equals(False) or (whole.length.is_const and whole.length.attr <= SHORTEST_CHUNK):
        launch_prefixes(whole, grid, when)
        return
    place = ravel([*whole.batch.items(), (CHUNK, count)])
    first_of = {state.variable: state.first for state in whole.states}
    owns, starts = (
        [grid.scratch(f"{whole.name}.{role}", t.state.dtype, positions * count, is_cut) for t in totals]
        for role in ("totals", "starts")
    )

    chunks = replace(
        whole.map(substitution({whole.step: CHUNK * length + whole.step})),
        batch={**whole.batch, CHUNK: count},
        length=minimum(whole.length - CHUNK * length, length),
    )
    following = chunks.followers
    alone = tuple(State(total.state, total.nothing, following[total.state]) for total in totals)
    kept = tuple(Write(own.name, place, total.state) for own, total in zip(owns, totals))
    launch_prefixes(replace(chunks, states=alone, outputs=(), lasts=kept), grid, is_cut)

    across = tuple(
        State(t.state, first_of[t.state], apply(t.op, t.state, get(own, place))) for own, t in zip(owns, totals)
    )
    befores = tuple(Write(start.name, place, total.state) for start, total in zip(starts, totals))
    launch_prefixes(replace(whole, step=CHUNK, length=count, states=across, outputs=befores, lasts=()), grid, is_cut)

    resumed = tuple(
        State(total.state, apply("when", is_cut, get(start, place), first_of[total.state]), following[total.state])
        for start, total in zip(starts, totals)
    )
    launch_prefixes(replace(chunks, states=resumed), grid, when, ends=le(count - 1, CHUNK))
