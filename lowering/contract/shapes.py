"""Which operand's axes a register tile runs along, its shape, and whether it pays. Costs are in cycles."""

from collections.abc import Iterator
from math import ceil, inf, prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.contract.axes import Extents
from tdsl.lowering.contract.codes import Narrowed, narrowed
from tdsl.lowering.contract.operands import Contraction, Tensors, footprint
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.index import linear
from tdsl.lowering.ir.types import DType
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.machine import CACHED_BYTES, Machine

MOST_ROWS, MOST_VECTORS = 8, 8  # each row takes a register for its address
PAIRED_REGISTERS = 2  # for each total that is added in pairs, whose halves wait for each other
LATENCY = 4  # of a multiply-add, of which two start in each cycle, as do two loads
STREAMED_BYTES = 24  # what the second-level cache gives in a cycle
STRIDED_COST = 1.3  # how much longer it takes where they lie apart
LOAD_COST = 0.05  # so that of two tiles that keep the multipliers busy, the one with fewer loads wins
LOOP_INSTRUCTIONS, MODEST_EXTENT = 3, 1024
TILE_COST, ROW_COST = 30, 6  # of starting a tile, and a row of its epilogue
COPY_COST, SHUFFLE_COST, TRANSPOSE_COST = 2, 3, 6  # for each vector
UNCACHED_COST = 6  # more, where the copy is too large for the cache
UNALIGNED_SHARE = 1.04  # of the time with a packed `b`, that it takes with the original
MOST_STREAMED_ROWS, STREAMED_VECTORS, STREAMED_RUN = 16, 2, 4096  # the last in bytes
STREAMED_TERM_COST = 0.7  # for each vector and row
TERM_COST, UNFUSED_TERM_COST = 1, 2.5  # for each vector, without tiles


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


def lanes_of(dtype: DType, machine: Machine) -> int:
    return max(machine.vector_bytes // dtype.itemsize, 1)


def best_tiling(contraction: Contraction, tensors: Tensors, machine: Machine) -> Tiling | None:
    """None if ordinary loops would be faster."""
    swapped = contraction._replace(a=contraction.b, b=contraction.a)
    tilings = [tiling for each in (contraction, swapped) for tiling in _tilings(each, tensors, machine)]
    best = min(tilings, key=lambda tiling: tiling.cost, default=None)
    return best if best and best.cost < _untiled_cost(contraction, tensors, machine) else None


def _count(extents: Extents) -> int:
    return prod(map(typical_extent, extents.values()))


def _tilings(contraction: Contraction, tensors: Tensors, machine: Machine) -> Iterator[Tiling]:
    _, kept, summed, a, b, is_in_pairs = contraction
    columns = _last_run(kept, [axis for axis in kept if b.uses(axis) and not a.uses(axis)])
    rows = _last_run(kept, [axis for axis in kept if not b.uses(axis)])
    is_constant = tensors.is_constant(b, contraction.extents)
    values = footprint(b, contraction)
    has_windows = any(position is not axis for axis, position in values.positions.items())
    if not columns or not summed or (has_windows and not is_constant):
        return  # windows would be packed into the whole matrix of patches
    batch = {axis: extent for axis, extent in kept.items() if axis not in rows | columns}
    operands = narrowed(contraction, tensors, machine)
    lanes, steps = lanes_of(operands.dtype, machine), ceil(_count(summed) / operands.group)
    height, width = product(rows.values()), product(columns.values())
    shapes = _shapes(machine, PAIRED_REGISTERS if is_in_pairs else 1, operands.registers)
    tile, cost = min(
        (((r, v * lanes), _tiles_cost(height, width, r, v, lanes, steps, machine)) for r, v in shapes),
        key=lambda choice: choice[1],
    )
    last = list(columns)[-1]
    storing = 0 if last is list(kept)[-1] else _count(rows) * _count(columns) / lanes * TRANSPOSE_COST
    if not tensors.is_constant(a, contraction.extents) and not any(tensors.are_near(a, *s) for s in summed.items()):
        cost += _count(rows) * steps / lanes * (TRANSPOSE_COST + UNCACHED_COST)
    tiling = Tiling(contraction, operands, batch, rows, columns, tile, (cost + storing) * _count(batch))
    if is_constant:
        yield tiling
        return
    is_along = tensors.distance(b, last, columns[last]) <= 1
    vectors = _count(values.extents) / operands.group / min(lanes, _count(columns))
    copying = COPY_COST if is_along and operands.group == 1 else TRANSPOSE_COST
    copying += UNCACHED_COST if is_along and vectors * machine.vector_bytes > CACHED_BYTES else 0
    yield tiling._replace(cost=tiling.cost + vectors * copying)
    if operands.group == 1 and _may_stay(operands.b.values, columns, tensors, machine):
        if all(tensors.are_near(b, axis, extent) for axis, extent in summed.items()):
            # Rows that are not counted yet may be too few to pay for a copy.
            if machine.has_masks or (width % lanes).equals(0):
                yield tiling._replace(cost=tiling.cost * (UNALIGNED_SHARE if height.is_const else 1), packs=False)
        elif height.is_const and 0 < height.attr <= MOST_STREAMED_ROWS and len(summed) == 1 and not is_in_pairs:
            step = max(height.attr * STREAMED_TERM_COST, machine.vector_bytes / STREAMED_BYTES)
            block = height.attr, STREAMED_RUN // operands.dtype.itemsize, machine.registers // 2 // STREAMED_VECTORS
            yield tiling._replace(tile=block, cost=vectors * step + storing * _count(batch), packs=False)


def _may_stay(b: Expr, columns: Extents, tensors: Tensors, machine: Machine) -> bool:
    """Whether vectors can be loaded from it as it is, the last of them stopping short at little cost."""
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


def _shapes(machine: Machine, each_total: int, spare: int) -> list[tuple[int, int]]:
    """Rows and vectors whose totals fit the registers, beside a row of b, some elements of a and a product."""

    def registers(rows: int, vectors: int) -> int:
        return (rows * each_total + 1) * vectors + (rows + 2 if machine.multiplies_by_lane else 1) + spare

    shapes = ((rows, vectors) for rows in range(1, MOST_ROWS + 1) for vectors in range(1, MOST_VECTORS + 1))
    return [shape for shape in shapes if registers(*shape) <= machine.registers]


def _tiles_cost(height: Expr, width: Expr, rows: int, vectors: int, lanes: int, steps: int, machine: Machine) -> float:
    def one(rows: int, vectors: int) -> float:
        streaming = vectors * machine.vector_bytes / STREAMED_BYTES
        loads = vectors + rows / (lanes if machine.multiplies_by_lane else 1)
        step = max(rows * vectors / 2, loads / 2, LATENCY, streaming) + LOAD_COST * (loads + LOOP_INSTRUCTIONS)
        return steps * step + TILE_COST + rows * (ROW_COST + COPY_COST * vectors)

    def pieces(extent: Expr, unit: int, length: int) -> list[tuple[float, int]]:
        """How many there are of each length. An unknown extent may be short, and is often a round number."""
        units = ceil(typical_extent(extent) / unit)
        if not extent.is_const:
            waste = 0.25 if length.bit_count() == 1 and unit > 1 else 0.5
            return [(units / length * (1 + waste * length * unit / MODEST_EXTENT), length)]
        return [(units // length, length), *([(1, units % length)] if units % length else [])]

    if (height.is_const and height.attr < rows) or (width.is_const and width.attr <= (vectors - 1) * lanes):
        return inf
    return sum(m * n * one(r, v) for m, r in pieces(height, 1, rows) for n, v in pieces(width, lanes, vectors))


def _untiled_cost(contraction: Contraction, tensors: Tensors, machine: Machine) -> float:
    """With vectors along the last axis of the result, or across whole rows if it is short."""
    dtype, (last, length) = contraction.a.dtype, list(contraction.kept.items())[-1]
    lanes = lanes_of(dtype, machine)
    moving = [each for each in (contraction.a, contraction.b) if not tensors.is_constant(each, contraction.extents)]
    crossing = sum(tensors.distance(each, last, length) > 1 for each in moving)
    shuffling = crossing * SHUFFLE_COST or (0 if typical_extent(length) >= lanes else COPY_COST)
    term = TERM_COST if dtype.is_float and not contraction.is_in_pairs else UNFUSED_TERM_COST
    if any(all(map(each.uses, contraction.extents)) for each in (contraction.a, contraction.b)):
        term = max(term, STRIDED_COST * machine.vector_bytes / STREAMED_BYTES)
    width = typical_extent(length)
    vectors = _count(contraction.extents) / (width / ceil(width / lanes) if width > lanes else lanes)
    return vectors * (term + shuffling)
