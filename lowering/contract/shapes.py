"""Which operand's axes a register tile runs along, its shape, and whether it pays. Costs are in cycles."""

from math import ceil, inf, prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.contract.axes import Extents
from tdsl.lowering.contract.codes import Narrowed, narrowed
from tdsl.lowering.contract.operands import Contraction, Tensors, footprint
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import DType
from tdsl.lowering.machine import Machine

MOST_ROWS, MOST_VECTORS = 8, 8  # each row takes a register for its address
LATENCY = 4  # of a multiply-add, of which two start in each cycle, as do two loads
STREAMED_BYTES = 24  # what the second-level cache gives in a cycle
LOAD_COST = 0.05  # so that of two tiles that keep the multipliers busy, the one with fewer loads wins
TILE_COST, ROW_COST = 30, 6  # of starting a tile, and a row of its epilogue
COPY_COST, TRANSPOSE_COST = 2, 6  # for each vector
TERM_COST, INTEGER_TERM_COST = 1, 2.5  # for each vector, without tiles


class Tiling(NamedTuple):
    """`a` differs along the rows and is read as scalars. `b` differs along the columns and is read as vectors."""

    contraction: Contraction
    operands: Narrowed
    batch: Extents
    rows: Extents
    columns: Extents
    tile: tuple[int, int]  # its rows and columns
    cost: float


def lanes_of(dtype: DType, machine: Machine) -> int:
    return max(machine.vector_bytes // dtype.itemsize, 1)


def best_tiling(contraction: Contraction, tensors: Tensors, machine: Machine) -> Tiling | None:
    """None if ordinary loops would be faster."""
    swapped = contraction._replace(a=contraction.b, b=contraction.a)
    tilings = [tiling for each in (contraction, swapped) if (tiling := _tiling(each, tensors, machine))]
    best = min(tilings, key=lambda tiling: tiling.cost, default=None)
    return best if best and best.cost < _untiled_cost(contraction, tensors, machine) else None


def _count(extents: Extents) -> int:
    return prod(map(typical_extent, extents.values()))


def _tiling(contraction: Contraction, tensors: Tensors, machine: Machine) -> Tiling | None:
    _, kept, summed, a, b = contraction
    columns = _last_run(kept, [axis for axis in kept if b.uses(axis) and not a.uses(axis)])
    rows = _last_run(kept, [axis for axis in kept if not b.uses(axis)])
    is_constant = tensors.is_constant(b, contraction.extents)
    values = footprint(b, contraction)
    has_windows = any(position is not axis for axis, position in values.positions.items())
    if not columns or not summed or (has_windows and not is_constant):
        return None  # windows would be packed into the whole matrix of patches
    batch = {axis: extent for axis, extent in kept.items() if axis not in rows | columns}
    operands = narrowed(contraction, machine)
    lanes, steps = lanes_of(operands.dtype, machine), ceil(_count(summed) / operands.group)
    height, width = product(rows.values()), product(columns.values())
    tile, cost = min(
        (((r, v * lanes), _tiles_cost(height, width, r, v, lanes, steps, machine)) for r, v in _shapes(machine)),
        key=lambda choice: choice[1],
    )
    last = list(columns)[-1]
    cost += 0 if last is list(kept)[-1] else _count(rows) * _count(columns) / lanes * TRANSPOSE_COST
    cost *= _count(batch)
    if not is_constant:
        is_along = tensors.distance(b, last, columns[last]) <= 1
        vectors = _count(values.extents) / operands.group / min(lanes, _count(columns))
        cost += vectors * (COPY_COST if is_along and operands.group == 1 else TRANSPOSE_COST)
    return Tiling(contraction, operands, batch, rows, columns, tile, cost)


def _last_run(kept: Extents, axes: list[Expr]) -> Extents:
    """Those that follow each other in the result, so that they can be one axis."""
    order = list(kept)
    while axes and order.index(axes[-1]) - order.index(axes[0]) >= len(axes):
        axes = axes[1:]
    return {axis: kept[axis] for axis in axes}


def _shapes(machine: Machine) -> list[tuple[int, int]]:
    """Rows and vectors whose totals fit the registers, beside a row of b, an element of a and a product."""
    shapes = ((rows, vectors) for rows in range(1, MOST_ROWS + 1) for vectors in range(1, MOST_VECTORS + 1))
    return [(rows, vectors) for rows, vectors in shapes if (rows + 1) * vectors + 2 <= machine.registers]


def _tiles_cost(height: Expr, width: Expr, rows: int, vectors: int, lanes: int, steps: int, machine: Machine) -> float:
    def one(rows: int, vectors: int) -> float:
        streaming = vectors * machine.vector_bytes / STREAMED_BYTES
        step = max(rows * vectors / 2, (rows + vectors) / 2, LATENCY, streaming) + LOAD_COST * (rows + vectors)
        return steps * step + TILE_COST + rows * (ROW_COST + COPY_COST * vectors)

    def pieces(extent: Expr, unit: int, length: int) -> list[tuple[float, int]]:
        """How many there are of each length. At the end of an unknown extent, half of one is wasted."""
        units = ceil(typical_extent(extent) / unit)
        if not extent.is_const:
            return [(units / length + 0.5, length)]
        return [(units // length, length), *([(1, units % length)] if units % length else [])]

    if (height.is_const and height.attr < rows) or (width.is_const and width.attr <= (vectors - 1) * lanes):
        return inf
    return sum(m * n * one(r, v) for m, r in pieces(height, 1, rows) for n, v in pieces(width, lanes, vectors))


def _untiled_cost(contraction: Contraction, tensors: Tensors, machine: Machine) -> float:
    """With vectors along the last axis of the result, or across whole rows if it is short."""
    dtype, (last, length) = contraction.a.dtype, list(contraction.kept.items())[-1]
    lanes = lanes_of(dtype, machine)
    moving = [each for each in (contraction.a, contraction.b) if not tensors.is_constant(each, contraction.extents)]
    is_along = typical_extent(length) >= lanes and all(tensors.distance(each, last, length) <= 1 for each in moving)
    term = TERM_COST if dtype.is_float else INTEGER_TERM_COST
    return _count(contraction.extents) / lanes * (term if is_along else term + COPY_COST)
