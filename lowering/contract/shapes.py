"""Which operand's axes a register tile runs along, its shape, where it reads `b`, and whether it pays."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical_count
from tdsl.lowering.contract import costs
from tdsl.lowering.contract.axes import Extents
from tdsl.lowering.contract.codes import Narrowed, narrowed
from tdsl.lowering.contract.costs import lanes_of
from tdsl.lowering.contract.operands import Contraction, Tensors, footprint
from tdsl.lowering.contract.variables import NEIGHBOUR
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.index import linear
from tdsl.lowering.ir.program import reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.loops.transform import walks_as_one
from tdsl.lowering.machine import CACHED_BYTES, Machine

MOST_ROWS, MOST_VECTORS = 8, 8  # each row takes a register for its address
PAIRED_REGISTERS = 2  # for each total that is added in pairs, whose halves wait for each other
UNALIGNED_SHARE = 1.04  # of the time with a packed `b`, that it takes with the original
LONG_RUN = 128  # columns, of which the last panel wastes little
MOST_STREAMED_ROWS = 16
FOLLOWED_ROWS = 8  # of `b`, that stay in the first-level cache whatever their distance
# Of each row of `b`: in a step, and in a block. With 4,096 bytes, all the rows' sums would share a set of the cache.
STREAMED_VECTORS, STREAMED_BYTES = 2, 3968


class Tiling(NamedTuple):
    """`a` differs along the rows and is read as scalars. `b` differs along the columns and is read as vectors."""

    contraction: Contraction
    operands: Narrowed
    batch: Extents
    rows: Extents
    columns: Extents
    tile: tuple[int, ...]  # its rows and columns, and where `b` is streamed, the terms that it takes at a time
    cost: float
    packs: bool = True  # or else `b` is read where it lies
    woven: tuple[Expr, int] | None = None  # an axis of the batch, and how many of its positions share each vector


def best_tiling(contraction: Contraction, tensors: Tensors, machine: Machine) -> Tiling | None:
    """None if ordinary loops would be faster."""
    swapped = contraction._replace(a=contraction.b, b=contraction.a)
    tilings = [tiling for each in (contraction, swapped) for tiling in _tilings(each, tensors, machine)]
    best = min(tilings, key=lambda tiling: tiling.cost, default=None)
    return best if best and best.cost < costs.untiled_cost(contraction, tensors, machine) else None


def _tilings(contraction: Contraction, tensors: Tensors, machine: Machine) -> Iterator[Tiling]:
    """With `b` packed, and unless it is a constant, with `b` read where it lies."""
    _, kept, summed, a, b, _ = contraction
    own = {axis: extent for axis, extent in kept.items() if b.uses(axis) and not a.uses(axis)}
    columns = _last_run(kept, list(own))
    is_constant, values = tensors.is_constant(b, contraction.extents), footprint(b, contraction)
    has_windows = any(position is not axis for axis, position in values.positions.items())
    if not columns or not summed or (has_windows and not is_constant):
        return  # windows would be packed into the whole matrix of patches
    columns = columns if is_constant else _without_gaps(b, columns, tensors)
    tiling = _cheapest_tile(contraction, columns, tensors, machine)
    if is_constant:
        yield tiling
        if own != columns and typical_count(columns) < lanes_of(tiling.operands.dtype, machine):
            yield _cheapest_tile(contraction, own, tensors, machine)
        yield from _woven(tiling, tensors, machine)
        return
    operands, (last, length) = tiling.operands, list(columns.items())[-1]
    vectors = (
        typical_count(values.extents) / operands.group / min(lanes_of(operands.dtype, machine), typical_count(columns))
    )
    is_along = tensors.distance(b, last, length) <= 1
    copying = costs.COPY_COST if is_along and operands.group == 1 else costs.TRANSPOSE_COST
    copying += costs.UNCACHED_COST if is_along and vectors * machine.vector_bytes > CACHED_BYTES else 0
    yield tiling._replace(cost=tiling.cost + vectors * copying)
    if operands.group == 1 and _may_stay(operands.b.values, columns, tensors, machine):
        yield from _unpacked(tiling._replace(packs=False), vectors, tensors, machine)


def _cheapest_tile(contraction: Contraction, columns: Extents, tensors: Tensors, machine: Machine) -> Tiling:
    """Its cost leaves out packing `b`."""
    _, kept, summed, a, b, is_in_pairs = contraction
    rows = _last_run(kept, [axis for axis in kept if not b.uses(axis)])
    batch = {axis: extent for axis, extent in kept.items() if axis not in rows | columns}
    operands = narrowed(contraction, tensors, machine)
    lanes, steps = lanes_of(operands.dtype, machine), ceil(typical_count(summed) / operands.group)
    height, width = product(rows.values()), product(columns.values())
    shapes = _shapes(machine, PAIRED_REGISTERS if is_in_pairs else 1, operands.registers)
    priced = {(r, v * lanes): costs.tiles_cost(height, width, r, v, lanes, steps, machine) for r, v in shapes}
    tile = min(priced, key=priced.__getitem__)
    cost = priced[tile]
    if list(columns)[-1] is not list(kept)[-1]:
        cost += typical_count(rows) * typical_count(columns) / lanes * costs.TRANSPOSE_COST
    if not tensors.is_constant(a, contraction.extents) and not any(tensors.are_near(a, *s) for s in summed.items()):
        cost += typical_count(rows) * steps / lanes * (costs.TRANSPOSE_COST + costs.UNCACHED_COST)
    return Tiling(contraction, operands, batch, rows, columns, tile, cost * typical_count(batch))


def _woven(tiling: Tiling, tensors: Tensors, machine: Machine) -> Iterator[Tiling]:
    """Where columns are few, neighbours of a batch take turns from lane to lane, and `a` repeats a few values."""
    contraction, lanes = tiling.contraction, lanes_of(tiling.operands.dtype, machine)
    a, b = contraction.a, contraction.b
    values = footprint(a, contraction).extents
    axis = next((each for each in reversed(tiling.batch) if each in values and b.uses(each)), None)
    if axis is None or not a.dtype.is_float or contraction.is_in_pairs or typical_count(tiling.columns) >= 2 * lanes:
        return
    if tensors.distance(a, axis, values[axis]) == 1:
        return  # as in a depthwise convolution, whose vectors are full without tiles
    shuffling = typical_count(values) / lanes * costs.REORDERING_COST
    for count in (count for count in (2, 4, 8, 16) if count <= lanes and (tiling.batch[axis] % count).equals(0)):
        kept = contraction.kept | {axis: tiling.batch[axis] // count, NEIGHBOUR: const(count)}
        a, b = (substitute(x, {axis: axis * count + NEIGHBOUR}) for x in (contraction.a, contraction.b))
        finer = contraction._replace(kept=kept, a=a, b=b)
        own = _cheapest_tile(finer, tiling.columns | {NEIGHBOUR: const(count)}, tensors, machine)
        reordering = typical_count(kept) / lanes * costs.REORDERING_COST
        yield own._replace(cost=own.cost + shuffling + reordering, woven=(axis, count))


def _unpacked(tiling: Tiling, vectors: float, tensors: Tensors, machine: Machine) -> Iterator[Tiling]:
    """Tiles read `b` in place if its rows are short or few. Others are streamed, if few rows of `a` need them."""
    contraction, dtype = tiling.contraction, tiling.operands.dtype
    height, width = product(tiling.rows.values()), product(tiling.columns.values())
    are_near = all(tensors.are_near(contraction.b, *each) for each in contraction.summed.items())
    has_whole_vectors = machine.has_masks or (width % lanes_of(dtype, machine)).equals(0)
    if has_whole_vectors and (are_near or typical_count(contraction.summed) <= FOLLOWED_ROWS):
        # Rows that are not counted yet may be too few to pay for a copy.
        yield tiling._replace(cost=tiling.cost * (UNALIGNED_SHARE if height.is_const else 1))
        return
    has_few_rows = height.is_const and 0 < height.attr <= MOST_STREAMED_ROWS
    if has_few_rows and not are_near and len(contraction.summed) == 1 and not contraction.is_in_pairs:
        block = height.attr, STREAMED_BYTES // dtype.itemsize, machine.registers // 2 // STREAMED_VECTORS
        yield tiling._replace(tile=block, cost=vectors * costs.streamed_cost(height.attr, machine))


def _may_stay(b: Expr, columns: Extents, tensors: Tensors, machine: Machine) -> bool:
    """Whether vectors can be loaded from it as it is."""
    source = b.args[0] if b.op == "cast" else b
    if source.op != "read" or len(columns) > 1 or not machine.vector_bytes:
        return False
    ((column, width),) = columns.items()
    offset = flat_offset(tensors.buffers[source.attr], source.args)
    line = linear(offset, column)
    return bool(line and line[0].equals(1)) and not offset.reads_memory and not width.equals(0)


def _last_run(kept: Extents, axes: list[Expr]) -> Extents:
    """Those that follow each other in the result, so that they can be one axis."""
    order = list(kept)
    while axes and order.index(axes[-1]) - order.index(axes[0]) >= len(axes):
        axes = axes[1:]
    return {axis: kept[axis] for axis in axes}


def _without_gaps(b: Expr, columns: Extents, tensors: Tensors) -> Extents:
    """Only the last axes, if they are long and `b` jumps after them, as from one planar image to the next."""
    offsets, axes = [flat_offset(tensors.buffers[node.attr], node.args) for node in reads_in(b)], list(columns)
    for k in reversed(range(1, len(axes))):
        inner = {axis: columns[axis] for axis in axes[k:]}
        if typical_count(inner) >= LONG_RUN and not walks_as_one(offsets, axes[k - 1], axes[k], columns[axes[k]]):
            return inner
    return columns


def _shapes(machine: Machine, each_total: int, spare: int) -> list[tuple[int, int]]:
    """Rows and vectors whose totals fit the registers, beside a row of b, some elements of a and a product."""

    def registers(rows: int, vectors: int) -> int:
        return (rows * each_total + 1) * vectors + (rows + 2 if machine.multiplies_by_lane else 1) + spare

    shapes = ((rows, vectors) for rows in range(1, MOST_ROWS + 1) for vectors in range(1, MOST_VECTORS + 1))
    return [shape for shape in shapes if registers(*shape) <= machine.registers]
