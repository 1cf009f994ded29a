"""A small scatter whose order matters, in one launch: a group for each row of the target searches all the updates.

for each window of updates:
    those that go to this row take any free place in a list, in local memory
    each of them counts the earlier ones there, which gives its place in order
    each element of the row goes through them
"""

from tdsl.lowering.gpu.buckets import Rows, combined, elements_of
from tdsl.lowering.gpu.grid import GROUP, ITEM, STEP, Grid, get, only_if, put, repeat, unravel
from tdsl.lowering.ir.build import FALSE, all_of, cast, ceil_div, clamp, eq, le, lt, minimum, product
from tdsl.lowering.ir.expr import Expr, carried, const, var
from tdsl.lowering.ir.loops import Assign, Atomic, Barrier, For, If, Let, transform
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import INDEX, S32, U8, U16
from tdsl.lowering.sequences.updates import Updates

MAX_STEPS = 32  # updates that an item looks at in a window
GROUPS_AT_ONCE, MOST_ROUNDS = 4, 6  # on a compute unit. More rounds take longer than the launches of buckets.
WINDOW, TURN = var("grid.window"), var("grid.turn")


def launch_searches(updates: Updates, grid: Grid, when: Expr) -> Expr:
    """Returns the test of sizes for when it runs."""
    name, size, length = updates.target.name, grid.group_size, product(updates.ordered.values())
    steps = min(MAX_STEPS, (grid.machine.local_bytes - S32.itemsize) // (2 * U16.itemsize * size))
    if steps < 1:
        return FALSE
    (elements, at_element), axes = elements_of(updates), Rows.of(updates).axes
    rows = {axis: extent for k, (axis, extent) in enumerate(elements.items()) if k in axes}
    columns = {axis: extent for axis, extent in elements.items() if axis not in rows}
    groups, width, windows = product(rows.values()), product(columns.values()), ceil_div(length, steps * size)
    rounds = ceil_div(groups, GROUPS_AT_ONCE * grid.machine.compute_units) * windows * ceil_div(width, size)
    found, ordered = (grid.memory(f"{name}.{role}", U16, steps * size, "group") for role in ("found", "ordered"))
    counter, flags = grid.memory(f"{name}.count", S32, 1, "group"), grid.memory(f"{name}.is_own", U8, steps, "item")
    first, free, rank = WINDOW * steps * size, carried("free", S32), carried("rank", S32)

    def place(position: Expr) -> Expr:
        return clamp(cast(position, INDEX), 0, steps * size)

    number, count, mine = STEP * size + ITEM, place(get(counter)), TURN * size + ITEM
    is_own = all_of(eq(updates.position[k], at_element.position[k]) for k in axes) & updates.is_inside
    is_own = substitute(is_own, unravel(minimum(first + number, length - 1), updates.ordered))
    listing = Atomic("add", counter.name, const(0), const(1, S32), free), put(found, place(free), cast(number, U16))
    counting = Assign((rank,), (rank + cast(lt(get(found, STEP), get(found, mine)), S32),))
    ranking = (
        Let((rank,), (const(0, S32),)),
        *repeat(STEP, count, counting),
        put(ordered, place(rank), get(found, mine)),
    )
    combining = If(lt(mine, width), combined(at_element, first + cast(get(ordered, STEP), INDEX), const(0), count))
    window = (
        *only_if(eq(ITEM, 0), put(counter, 0, const(0, S32))),
        *repeat(STEP, steps, put(flags, STEP, cast(is_own & lt(first + number, length), U8))),
        Barrier(),
        *repeat(STEP, steps, If(eq(get(flags, STEP), 1), listing)),
        Barrier(),
        *repeat(TURN, ceil_div(count, size), If(lt(mine, count), ranking)),
        Barrier(),
        *repeat(TURN, ceil_div(width, size), transform(combining, expr=substitution(unravel(mine, columns)))),
        Barrier(),
    )
    body = transform(For(WINDOW, const(0), windows, window), expr=substitution(unravel(GROUP, rows)))
    grid.launch(name, groups, size, (body,), when & le(rounds, MOST_ROUNDS))
    return when & le(rounds, MOST_ROUNDS)
