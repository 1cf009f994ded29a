"""The launches of a scatter. Each update has an item of its own, wherever that gives what index order does.

| Updates | Launches |
|---|---|
| Sums, minima and maxima of 32-bit integers | Atomic. A small target has a copy in each group's local memory. |
| Those that replace an element | Each element learns the number of its last update, and only that one is written. |
| The rest | Each item owns a part of the target, and goes through the updates in order. |
"""

from collections.abc import Mapping

from tdsl.lowering.gpu.grid import GROUP, ITEM, STEP, Grid, at, get, only_if, put, repeat, unravel
from tdsl.lowering.ir.build import TRUE, cast, ceil_div, clamp, eq, le, lt, maximum, ne, product
from tdsl.lowering.ir.expr import Expr, const, var
from tdsl.lowering.ir.loops import Atomic, Barrier, Block, For, Store
from tdsl.lowering.ir.ops import identity
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.ir.types import S32, U32
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.steps import Passes
from tdsl.lowering.sequences.updates import Updates

UPDATES_OF_AN_ITEM = 32  # at least, where its group has a copy to clear and to hand in
BUSY_ITEMS, MOST_OWNERS = 1 << 15, 256
OWNER, PLACE = var("grid.owner"), var("grid.place")


def scatter_launches(updates: Updates, program: Program, machine: Machine) -> Passes:
    grid, updates = Grid(program, machine, {}), updates.merged()
    size, target = product(updates.target.shape), updates.target
    if not updates.ordered:
        grid.each(target.name, updates.loops, only_if(updates.is_inside, Store((updates.write,))))
    elif updates.op == "set":
        is_countable = le(product(updates.ordered.values()), S32.max)
        _by_last_updates(updates, grid, is_countable)
        _by_owners(updates, grid, ~is_countable)
    elif updates.op == "mul" or target.dtype not in (S32, U32):
        _by_owners(updates, grid, TRUE)
    elif size.is_const and 0 < size.attr * target.dtype.itemsize <= machine.local_bytes:
        _by_local_copies(updates, size.attr, grid)
    else:
        atomic = Atomic(updates.op, target.name, updates.write.offset, updates.value)
        grid.each(target.name, updates.loops, only_if(updates.is_inside, atomic))
    return grid.launches, list(grid.memories.values())


def _by_local_copies(updates: Updates, size: int, grid: Grid) -> None:
    target, op, items = updates.target, updates.op, grid.group_size
    copy, turns = grid.memory(f"{target.name}.copy", target.dtype, size, "group"), -(-size // items)
    nothing, place = const(identity(op, target.dtype), target.dtype), STEP * items + ITEM
    clearing = repeat(STEP, turns, *only_if(lt(place, size), put(copy, place, nothing)))

    count = max(UPDATES_OF_AN_ITEM, 4 * turns)
    number = GROUP * count * items + place
    own = updates.map(at(number, updates.loops))
    atomic = Atomic(op, copy.name, flat_offset(Buffer(copy.name, copy.dtype, target.shape), own.position), own.value)
    updating = repeat(STEP, count, *only_if(lt(number, updates.count), *only_if(own.is_inside, atomic)))

    elements = {var(f"i{k}"): extent for k, extent in enumerate(target.shape)}
    total = Atomic(op, target.name, flat_offset(target, list(unravel(place, elements).values())), get(copy, place))
    handing_in = repeat(STEP, turns, *only_if(lt(place, size), *only_if(ne(get(copy, place), nothing), total)))
    body = *clearing, Barrier(), *updating, Barrier(), *handing_in
    grid.launch(target.name, ceil_div(updates.count, count * items), items, body)


def _by_last_updates(updates: Updates, grid: Grid, when: Expr) -> None:
    """A loop that only runs along the rows of the target needs no numbers of its own."""
    name, picks = updates.target.name, [each for each in updates.position if each not in updates.loops]
    along = [axis for axis in updates.free if not any(each.uses(axis) for each in (updates.is_inside, *picks))]
    axes = [(i, extent) for i, extent in zip(updates.position, updates.target.shape) if i not in along]
    lasts = grid.memory(f"{name}.lasts", S32, product(extent for _, extent in axes), "call")
    place, number = _flat(axes), cast(_flat(list(updates.ordered.items())), S32)
    rows = {axis: extent for axis, extent in updates.loops.items() if axis not in along}
    when &= lt(0, updates.count)
    grid.each(name, {PLACE: lasts.size}, (put(lasts, PLACE, const(-1, S32)),), when)
    grid.each(name, rows, only_if(updates.is_inside, Atomic("max", lasts.name, place, number)), when)
    is_last = eq(get(lasts, place), number)
    grid.each(name, updates.loops, only_if(updates.is_inside, *only_if(is_last, Store((updates.write,)))), when)


def _flat(axes: list[tuple[Expr, Expr]]) -> Expr:
    """The number, in C order, of a position whose indices are given with their extents."""
    number = const(0)
    for index, extent in axes:
        number = number * extent + index
    return number


def _by_owners(updates: Updates, grid: Grid, when: Expr) -> None:
    picked = [(i, extent) for i, extent in zip(updates.position, updates.target.shape) if i.reads_memory]
    index, extent = picked[0] if picked else (const(0), const(1))
    owners = clamp(BUSY_ITEMS // maximum(product(updates.free.values()), 1), 1, MOST_OWNERS)
    span = maximum(ceil_div(extent, owners), 1)
    is_own = le(OWNER * span, index) & lt(index, OWNER * span + span) & updates.is_inside
    body: Block = only_if(is_own, Store((updates.write,)))
    for axis, length in reversed(updates.ordered.items()):
        body = (For(axis, const(0), length, body),)
    loops: Mapping[Expr, Expr] = {OWNER: ceil_div(extent, span), **updates.free}
    grid.each(updates.target.name, loops, body, when, grid.machine.wave)
