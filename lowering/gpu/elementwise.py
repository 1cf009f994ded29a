"""Launches for stages without a reduction."""

from collections.abc import Callable, Sequence

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.gpu.chunks import MAX_COPIES, Chunked, choose_chunk
from tdsl.lowering.gpu.domain import (
    GROUP,
    ITEM,
    STEP,
    Domain,
    Grid,
    domain_of,
    get,
    positions,
    repeat,
    rewritten,
    split_channels,
    unravel,
)
from tdsl.lowering.ir.build import TRUE, all_of, ceil_div, lt, product
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.loops import Barrier, Block, If, Memory, Store, Write
from tdsl.lowering.ir.program import Stage, is_short
from tdsl.lowering.ir.rewrite import substitution

BLOCK = 32


def launch_elementwise(stages: Sequence[Stage], grid: Grid, when: Expr = TRUE) -> None:
    """One launch for stages of one shape. The slabs of a border are too thin for chunks."""
    name, domain = stages[0].name, domain_of(stages, grid.buffers)
    when &= lt(0, domain.volume)
    if stages[0].origin is None:
        if crossing := _crossed_axes(domain, grid):
            _launch_blocks(name, domain, crossing, grid, when)
            return
        if (chunk := choose_chunk(domain, grid)) and Chunked(name, domain, chunk, grid).launch(when):
            return
    outer, channels = split_channels(domain.extents, MAX_COPIES)
    number, size, count = GROUP * grid.group_size + ITEM, grid.group_size, product(outer.values())
    places = (substitution(unravel(number, outer) | channel) for channel in positions(channels))
    store = Store(tuple(write for place in places for write in rewritten(domain.writes, place)))
    grid.launch(name, ceil_div(count, size), size, (If(lt(number, count), (store,)),), when)


def _crossed_axes(domain: Domain, grid: Grid) -> tuple[Expr, Expr] | None:
    """The axis that the results run along and another that most loads do, if this is a transpose."""
    long = [axis for axis, extent in domain.extents.items() if not is_short(extent)]
    block_bytes = sum(write.value.dtype.itemsize for write in domain.writes) * BLOCK * (BLOCK + 1)
    if not long or block_bytes > grid.machine.local_bytes or grid.group_size < BLOCK:
        return None

    offsets = [node.args[0] for node in domain.loads if node.uses(long[-1])]
    for other in long[:-1]:
        crossed = [offset for offset in offsets if _stride(offset, long[-1]) > SHORT_AXIS >= _stride(offset, other) > 0]
        if 2 * len(crossed) >= len(offsets) > 0:
            return long[-1], other
    return None


def _stride(offset: Expr, axis: Expr) -> int:
    """How far one step along the axis typically moves. A gather counts as staying put."""
    return 0 if offset.reads_memory else abs(typical(offset, {axis: 9}) - typical(offset, {axis: 8}))


def _launch_blocks(name: str, domain: Domain, crossing: tuple[Expr, Expr], grid: Grid, when: Expr) -> None:
    """Each group computes a square with its items along the loads, and writes it with them along the results."""
    blocks = {axis: ceil_div(extent, BLOCK) if axis in crossing else extent for axis, extent in domain.extents.items()}
    corner, size = unravel(GROUP, blocks), min(grid.group_size, BLOCK * BLOCK)
    fast, slow = ITEM % BLOCK, STEP * (size // BLOCK) + ITEM // BLOCK
    # The extra column puts the elements of a column in different banks.
    tiles = [grid.memory(f"{w.memory}.block", w.value.dtype, BLOCK * (BLOCK + 1), "group") for w in domain.writes]

    def sweep(within: tuple[Expr, Expr], make: Callable[[Write, Memory, Expr], Write]) -> Block:
        at = corner | {axis: corner[axis] * BLOCK + offset for axis, offset in zip(crossing, within)}
        cell = within[0] * (BLOCK + 1) + within[1]
        store = Store(tuple(make(w, tile, cell) for w, tile in zip(rewritten(domain.writes, substitution(at)), tiles)))
        return repeat(STEP, BLOCK * BLOCK // size, If(all_of(lt(at[a], domain.extents[a]) for a in crossing), (store,)))

    body = (
        *sweep((slow, fast), lambda write, tile, cell: Write(tile.name, cell, write.value)),
        Barrier(),
        *sweep((fast, slow), lambda write, tile, cell: Write(write.memory, write.offset, get(tile, cell))),
    )
    grid.launch(name, product(blocks.values()), size, body, when)
