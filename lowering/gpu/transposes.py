"""Transposes: a group computes a square with its items along the loads, and writes it with them along the results.

for y in H: for x in W:                 square[i, j] = a[x0 + i, y0 + j]      neighbours differ in j
    out[y, x] = a[x, y]         ->      barrier
                                        out[y0 + j, x0 + i] = square[i, j]    neighbours differ in i
"""

from collections.abc import Callable

from tdsl.lowering.gpu.grid import GROUP, ITEM, STEP, Grid, get, repeat, unravel
from tdsl.lowering.gpu.nests import distance
from tdsl.lowering.ir.build import all_of, ceil_div, lt, product
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.loops import Barrier, Block, If, Memory, Store, Write
from tdsl.lowering.ir.program import is_short
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.loops.nest import Nest

SIDE = 32
NEAR = 16  # elements, within which neighbouring items still share sectors of memory
PITCH = SIDE + 1  # which puts the elements of a column in different banks


def crossed_loops(nest: Nest, grid: Grid) -> tuple[Expr, Expr] | None:
    """The loop that the results run along and another that most loads do, if there is such another."""
    long = [variable for variable, extent in nest.loops.items() if not is_short(extent)]
    square_bytes = sum(value.dtype.itemsize for value in nest.values) * SIDE * PITCH
    if not long or square_bytes > grid.machine.local_bytes or grid.group_size < SIDE:
        return None
    *others, inner = long
    offsets = [node.args[0] for node in nest.loads if node.uses(inner)]
    far = [offset for offset in offsets if distance(offset, inner, nest.loops[inner]) > NEAR]
    for other in others:
        if 2 * sum(0 < distance(offset, other, nest.loops[other]) <= NEAR for offset in far) >= len(offsets) > 0:
            return inner, other
    return None


def launch_transpose(name: str, nest: Nest, crossed: tuple[Expr, Expr], grid: Grid, when: Expr) -> None:
    counts = {each: ceil_div(extent, SIDE) if each in crossed else extent for each, extent in nest.loops.items()}
    corner, size = unravel(GROUP, counts), min(grid.group_size, SIDE * SIDE)
    fast, slow = ITEM % SIDE, STEP * (size // SIDE) + ITEM // SIDE
    squares = [grid.memory(f"{w.memory}.square", w.value.dtype, SIDE * PITCH, "group") for w in nest.writes]

    def sweep(within: tuple[Expr, Expr], make: Callable[[Write, Memory, Expr], Write]) -> Block:
        at = corner | {each: corner[each] * SIDE + offset for each, offset in zip(crossed, within)}
        pairs, cell = zip(nest.map(substitution(at)).writes, squares), within[0] * PITCH + within[1]
        store = Store(tuple(make(write, square, cell) for write, square in pairs))
        return repeat(
            STEP, SIDE * SIDE // size, If(all_of(lt(at[each], nest.loops[each]) for each in crossed), (store,))
        )

    body = (
        *sweep((slow, fast), lambda write, square, cell: Write(square.name, cell, write.value)),
        Barrier(),
        *sweep((fast, slow), lambda write, square, cell: Write(write.memory, write.offset, get(square, cell))),
    )
    grid.launch(name, product(counts.values()), size, body, when)
