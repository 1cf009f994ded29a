"""The launches of a scatter. Each update has an item of its own, wherever that gives what index order does.

| Updates | Launches |
|---|---|
| Minima, maxima and integer sums, of up to 32 bits | Atomic. A small target has a copy in each group's local memory. |
| Those that replace an element, at a running count | Each is written unless the next goes to the same element. |
| Others that replace an element | Each element learns the number of its last update, and only that one is written. |
| The rest | An item goes through a few in order, a group searches some thousands, and more are sorted into buckets. |
"""

from dataclasses import replace

from tdsl.lowering.gpu.buckets import Rows, launch_buckets
from tdsl.lowering.gpu.counts import comes_in_runs
from tdsl.lowering.gpu.grid import GROUP, ITEM, STEP, Grid, at, get, only_if, put, repeat, unravel
from tdsl.lowering.gpu.searches import launch_searches
from tdsl.lowering.gpu.teams import Fold
from tdsl.lowering.ir.build import TRUE, all_of, cast, ceil_div, eq, le, lt, minimum, ne, nothing, product, ravel
from tdsl.lowering.ir.expr import Expr, const, load, var
from tdsl.lowering.ir.loops import Atomic, Barrier, Block, For, Store, Write
from tdsl.lowering.ir.ops import is_ordered
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import S32, U32
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.steps import Passes
from tdsl.lowering.sequences.updates import Updates
from tdsl.lowering.tensor.simplify import program_facts

UPDATES_OF_AN_ITEM = 32  # at least, where its group has a copy to clear and to hand in
FEW_UPDATES = 64  # in turn, which take as long as the launches that would sort them
ROW = var("grid.row")


def scatter_launches(updates: Updates, program: Program, machine: Machine) -> Passes:
    grid, updates = Grid(program, machine, {}), updates.merged()
    size, target = product(updates.target.shape), updates.target
    if not updates.ordered:
        grid.each(target.name, updates.loops, only_if(updates.is_inside, Store((updates.write,))))
    elif updates.op == "set":
        in_runs = program_facts(program).simplify(comes_in_runs(target.name, program))
        is_countable = le(product(updates.ordered.values()), S32.max)
        _by_ends_of_runs(updates, grid, in_runs)
        _by_last_updates(updates, grid, is_countable & ~in_runs)
        _in_order(updates, grid, ~is_countable & ~in_runs)
    elif target.dtype not in (S32, U32) and _has_keys(updates):
        is_many = lt(FEW_UPDATES, product(updates.ordered.values()))
        _by_keys(updates, grid, is_many)
        _in_order(updates, grid, ~is_many)
    elif updates.op == "mul" or target.dtype not in (S32, U32):
        count = product(Rows.of(updates).loops.values())
        sorts = lt(FEW_UPDATES, product(updates.ordered.values())) & le(count, S32.max) & lt(0, size * updates.count)
        launch_buckets(updates, grid, sorts & ~launch_searches(updates, grid, sorts))
        _in_order(updates, grid, ~sorts)
    else:
        _atomically(updates, grid, TRUE)
    return grid.launches, list(grid.memories.values())


def _atomically(updates: Updates, grid: Grid, when: Expr) -> None:
    size, target = product(updates.target.shape), updates.target
    if size.is_const and 0 < size.attr * target.dtype.itemsize <= grid.machine.local_bytes:
        _by_local_copies(updates, size.attr, grid, when)
    else:
        atomic = Atomic(updates.op, target.name, updates.write.offset, updates.value)
        grid.each(target.name, updates.loops, only_if(updates.is_inside, atomic), when)


def _has_keys(updates: Updates) -> bool:
    dtype = updates.target.dtype
    return dtype.bits <= 32 and updates.op != "mul" and not is_ordered(updates.op, dtype)


def _by_keys(updates: Updates, grid: Grid, when: Expr) -> None:
    """The target becomes 32-bit integers meanwhile: a narrow sum wraps at the end, and floats have their keys."""
    target, fold = updates.target, Fold(updates.target.name, updates.op, updates.target.dtype)
    memory = grid.scratch(f"{target.name}.keys", S32, product(target.shape), when)
    elements = {var(f"i{k}"): extent for k, extent in enumerate(target.shape)}
    own, place = flat_offset(target, list(elements)), ravel(elements.items())

    def key(x: Expr) -> Expr:
        return cast(fold.key(x) if x.dtype.is_float else x, S32)

    found = cast(get(memory, place), fold.as_integers.dtype)
    restored = Write(target.name, own, fold.from_key(found) if target.dtype.is_float else found)
    grid.each(target.name, elements, (put(memory, place, key(load(target.name, target.dtype, own))),), when)
    _atomically(replace(updates, target=Buffer(memory.name, S32, target.shape), value=key(updates.value)), grid, when)
    grid.each(target.name, elements, (Store((restored,)),), when)


def _by_local_copies(updates: Updates, size: int, grid: Grid, when: Expr) -> None:
    target, op, items = updates.target, updates.op, grid.group_size
    copy, turns = grid.memory(f"{target.name}.copy", target.dtype, size, "group"), -(-size // items)
    untouched, place = nothing(op, target.dtype), STEP * items + ITEM
    clearing = repeat(STEP, turns, *only_if(lt(place, size), put(copy, place, untouched)))

    count = max(UPDATES_OF_AN_ITEM, 4 * turns)
    number = GROUP * count * items + place
    own = updates.map(at(number, updates.loops))
    atomic = Atomic(op, copy.name, flat_offset(Buffer(copy.name, copy.dtype, target.shape), own.position), own.value)
    updating = repeat(STEP, count, *only_if(lt(number, updates.count), *only_if(own.is_inside, atomic)))

    elements = {var(f"i{k}"): extent for k, extent in enumerate(target.shape)}
    total = Atomic(op, target.name, flat_offset(target, list(unravel(place, elements).values())), get(copy, place))
    handing_in = repeat(STEP, turns, *only_if(lt(place, size), *only_if(ne(get(copy, place), untouched), total)))
    body = *clearing, Barrier(), *updating, Barrier(), *handing_in
    grid.launch(target.name, ceil_div(updates.count, count * items), items, body, when)


def _by_ends_of_runs(updates: Updates, grid: Grid, when: Expr) -> None:
    *_, (axis, length) = updates.ordered.items()
    following = updates.map(substitution({axis: minimum(axis + 1, length - 1)}))
    is_last = eq(axis, length - 1) | ~all_of(map(eq, updates.position, following.position))
    grid.each(updates.target.name, updates.loops, only_if(updates.is_inside & is_last, Store((updates.write,))), when)


def _by_last_updates(updates: Updates, grid: Grid, when: Expr) -> None:
    name, rows, when = updates.target.name, Rows.of(updates), when & lt(0, updates.count)
    lasts = grid.scratch(f"{name}.lasts", S32, rows.total(updates), when)
    row, number = rows.picked(updates), cast(ravel(updates.ordered.items()), S32)
    grid.each(name, {ROW: rows.total(updates)}, (put(lasts, ROW, const(-1, S32)),), when)
    grid.each(name, rows.loops, only_if(updates.is_inside, Atomic("max", lasts.name, row, number)), when)
    is_last = eq(get(lasts, row), number)
    grid.each(name, updates.loops, only_if(updates.is_inside, *only_if(is_last, Store((updates.write,)))), when)


def _in_order(updates: Updates, grid: Grid, when: Expr) -> None:
    body: Block = only_if(updates.is_inside, Store((updates.write,)))
    for axis, length in reversed(updates.ordered.items()):
        body = (For(axis, const(0), length, body),) if body else ()
    grid.each(updates.target.name, updates.free, body, when, grid.machine.wave)
