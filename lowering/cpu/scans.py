"""The task of a recurrence. Its form follows memory, and in each the states are updated where they lie.

Where the batch lies along memory:        Where the steps do, a strip of rows is transposed, a block at a time:
  for each tile of the batch                for each strip, for each block of steps
    for each step                             transpose the inputs
      for x in the tile: update               for each step: for row in the strip: update
                                              transpose the outputs
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from math import ceil

from tdsl.lowering.analysis.cost import cost, typical_count, typical_extent
from tdsl.lowering.analysis.strides import magnitude
from tdsl.lowering.cpu.build_loops import ROW_GRAIN, work_of
from tdsl.lowering.cpu.ordered import Builder
from tdsl.lowering.cpu.scan_blocks import Blocks, Strip
from tdsl.lowering.ir.build import minimum, product, ravel
from tdsl.lowering.ir.expr import Expr, const, load, var, walk
from tdsl.lowering.ir.layout import SHORT_ROW
from tdsl.lowering.ir.loops import Block, For, Memory, Write
from tdsl.lowering.ir.program import Program, is_short
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import restrict
from tdsl.lowering.machine import BLOCK_BYTES, CACHE_LINE, Machine
from tdsl.lowering.sequences.crossing import Crossing
from tdsl.lowering.sequences.recurrence import Recurrence
from tdsl.lowering.sequences.running import running_totals
from tdsl.lowering.sequences.steps import Passes
from tdsl.lowering.tensor.simplify import program_facts
from tdsl.lowering.vector.registers import STATE

TILE_BYTES = 1 << 14  # of states, which the first-level cache keeps beside what streams through it
STRIP = 16
FEW = 4  # positions that are better as scalars than in a vector of their own
MAX_WRITTEN_OUT = 600  # instructions
CACHE_WAYS = 8  # more long rows than this, taken side by side, may evict each other
CHAINS = CACHE_WAYS // 2  # of scalar steps, which overlap their waits. Each reads one row and writes another.
SCALAR_WORK = 8  # of an instruction, in sixteenths of a cycle


def recurrence_tasks(recurrence: Recurrence, program: Program, machine: Machine) -> Passes:
    builder, whole = Builder(recurrence.name, program_facts(program), machine), recurrence.in_memory_order()
    work = whole.length * work_of(whole.nest, machine.vector_bytes or BLOCK_BYTES)
    task = builder.task(work, _body(whole, builder))
    return [task], builder.memories


def crossing_tasks(crossing: Crossing, program: Program, machine: Machine) -> Passes:
    """The states of the columns have two halves, of which each turn of rows reads one and writes the other."""
    along, down, _ = crossing
    builder, turn = Builder(down.name, program_facts(program), machine), var(f"{down.step.attr}.turn")
    slowest_first = sorted(down.batch, key=lambda axis: magnitude(along.leading_offset, axis), reverse=True)
    place, half = ravel((axis, down.batch[axis]) for axis in slowest_first), product(down.batch.values())
    memories = [Memory(f"{s.variable.attr}.columns", s.variable.dtype, 2 * half, "call") for s in down.states]
    above = {s.variable: load(m.name, m.dtype, turn % 2 * half + place) for s, m in zip(down.states, memories)}
    channels = {axis: n for axis, n in down.batch.items() if magnitude(place, axis) < magnitude(place, along.step)}
    around = builder.shared({axis: n for axis, n in down.batch.items() if axis not in (along.step, *channels)})

    def rows(first: Expr, count: int) -> Block:
        recurrence, below = crossing.rows(first, count, above)
        saved = (Write(m.name, (turn + 1) % 2 * half + place, value) for m, value in zip(memories, below))
        recurrence = replace(recurrence, batch=channels, outputs=(*recurrence.outputs, *saved))
        recurrence = reduce(Recurrence.unrolled, channels, recurrence)
        return _updates(recurrence, {}, builder, Blocks(recurrence, builder).loops)

    count = max(CHAINS // (typical_count(channels) * len(along.states) or 1), 1)
    whole, firsts = down.length // count, (Write(m.name, place, s.first) for s, m in zip(down.states, memories))
    body = (
        *builder.nest({along.step: along.length, **channels}, firsts, is_minor=True),
        For(turn, const(0), whole, rows(turn * count, count)),
        For(turn, whole, whole + down.length % count, rows(turn + whole * (count - 1), 1)),
    )
    work = down.length * half * (SCALAR_WORK * ceil(cost(*along.step_values, *down.step_values)))
    return [builder.task(work, around(body))], [*memories, *builder.memories]


def _body(recurrence: Recurrence, builder: Builder) -> Block:
    batch, length, has_vectors = recurrence.batch, recurrence.length, bool(builder.machine.vector_bytes)
    offset = recurrence.leading_offset
    # The loops whose positions lie closer together than one step does to the next.
    inner = {axis: n for axis, n in batch.items() if magnitude(offset, axis) < magnitude(offset, recurrence.step)}
    if batch and _is_best_written_out(recurrence, has_long_rows=typical_count(inner) > 2 * SHORT_ROW):
        return _without_steps(recurrence, builder)
    if not recurrence.outputs:  # all the positions along an axis that no step's input follows take the same one
        inner |= {axis: n for axis, n in batch.items() if not offset.uses(axis)}
    is_running = has_vectors and typical_extent(length) > 2 * SHORT_ROW and running_totals(recurrence.followers)
    # A few positions have vectors to themselves only if there is nothing better to fill those with.
    most_scalars = 2 * FEW if inner != batch else FEW if is_running or not has_vectors else 1
    if typical_count(inner) > most_scalars:
        return _in_tiles(recurrence, inner, builder)
    for axis in batch if typical_count(batch) <= FEW else inner:
        recurrence = recurrence.unrolled(axis) if is_short(batch[axis]) else recurrence
    if is_running or not has_vectors:  # `vectorize_totals` finds the running totals among these
        return builder.shared(recurrence.batch)(_updates(recurrence, {}, builder))
    if recurrence.batch:
        return _in_strips(recurrence, builder)
    return _updates(recurrence, {}, builder, Blocks(recurrence, builder).loops)


def _is_best_written_out(recurrence: Recurrence, has_long_rows: bool) -> bool:
    if not is_short(length := recurrence.length) or length.attr * cost(*recurrence.step_values) > MAX_WRITTEN_OUT:
        return False
    loads = sum(node.op == "load" and node.uses(recurrence.step) for node in walk(*recurrence.step_values))
    return not has_long_rows or length.attr * (loads + len(recurrence.outputs)) <= CACHE_WAYS


def _without_steps(recurrence: Recurrence, builder: Builder) -> Block:
    """A few steps are written out, which leaves an ordinary nest."""
    writes, values = recurrence.written_out(const(0), recurrence.length.attr)
    lasts = recurrence.map(substitution(dict(zip(recurrence.followers, values)))).lasts
    firsts = substitution({state.variable: state.first for state in recurrence.states})
    nest = Nest(recurrence.batch, (*writes, *lasts)).map(firsts)
    (axis, extent), *others = nest.loops.items()
    if not (extent.is_const and extent.attr <= SHORT_ROW):
        share = builder.share(axis, extent, 1 if others else ROW_GRAIN)
        nest = restrict(nest, axis, share.start, share.stop - share.start)
    return builder.nest(nest.loops, nest.writes)


Steps = Callable[[Callable[[Recurrence], Block]], Block]  # puts the update of a recurrence in a loop over the steps


def _updates(
    recurrence: Recurrence,
    lanes: Mapping[Expr, Expr],
    builder: Builder,
    steps: Steps | None = None,
    room: Mapping[Expr, Expr] | None = None,
) -> Block:
    """All the steps, for the positions that advance together. `room` has the most that their extents can be."""
    room = room or lanes
    offset = ravel(room.items())
    states = [builder.scratch(STATE, state.first, product(room.values()).attr, offset) for state in recurrence.states]
    in_memory = substitution({state.variable: held for state, (_, held) in zip(recurrence.states, states)})

    def update(now: Recurrence) -> Block:
        now = now.map(in_memory)
        followers = (replace(write, value=state.following) for state, (write, _) in zip(now.states, states))
        return builder.nest(now.batch if steps else lanes, (*now.outputs, *followers))

    loop = steps(update) if steps else (For(recurrence.step, const(0), recurrence.length, update(recurrence)),)
    firsts, lasts = (write for write, _ in states), recurrence.map(in_memory).lasts
    return (
        *builder.nest(room if steps else lanes, firsts, is_minor=True),
        *loop,
        *builder.nest(lanes, lasts, is_minor=True),
    )


def _in_tiles(recurrence: Recurrence, inner: Mapping[Expr, Expr], builder: Builder) -> Block:
    left, lanes = dict(inner), dict[Expr, Expr]()
    while left and (extent := list(left.values())[-1]).is_const and typical_count(lanes) * extent.attr <= 2 * SHORT_ROW:
        lanes = {left.popitem()[0]: extent, **lanes}
    axis = next(reversed(left), None)
    around = builder.shared({each: n for each, n in recurrence.batch.items() if each not in (axis, *lanes)})
    if axis is None:
        return around(_updates(recurrence, lanes, builder))
    state_bytes = typical_count(lanes) * sum(state.variable.dtype.itemsize for state in recurrence.states)
    length = max(TILE_BYTES // max(state_bytes, 1) // CACHE_LINE, 1) * CACHE_LINE
    share, first = builder.share(axis, left[axis], min(length, 4 * CACHE_LINE)), var(f"{axis.attr}.tile")
    recurrence, count = recurrence.map(substitution({axis: first + axis})), minimum(share.stop - first, length)
    body = _updates(recurrence, {axis: count, **lanes}, builder, room={axis: const(length), **lanes})
    return around((For(first, share.start, share.stop, body, length),))


def _in_strips(recurrence: Recurrence, builder: Builder) -> Block:
    row = max(reversed(list(recurrence.batch)), key=lambda axis: min(typical_extent(recurrence.batch[axis]), STRIP))
    height, first = recurrence.batch[row], var(f"{row.attr}.strip")
    width = min(1 << (typical_extent(height) - 1).bit_length(), STRIP)
    around = builder.shared({axis: extent for axis, extent in recurrence.batch.items() if axis is not row})
    share = builder.share(row, height, width)
    count = const(width) if (height % width).equals(0) else minimum(share.stop - first, width)
    recurrence = recurrence.map(substitution({row: first + row}))
    strip = Strip(row, width, count)
    firsts = (state._replace(first=substitute(state.first, {row: strip.within(row)})) for state in recurrence.states)
    recurrence = replace(recurrence, states=tuple(firsts))
    body = _updates(recurrence, {row: count}, builder, Blocks(recurrence, builder, strip).loops, {row: const(width)})
    return around((For(first, share.start, share.stop, body, width),))
