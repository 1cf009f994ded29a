"""What the forms of a contraction cost, in cycles of a core that starts two multiply-adds and two loads in each."""

from math import ceil, inf

from tdsl.lowering.analysis.cost import typical_count, typical_extent
from tdsl.lowering.contract.operands import Contraction, Tensors
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.program import reads_in
from tdsl.lowering.ir.types import DType
from tdsl.lowering.machine import Machine

LATENCY = 4  # of a multiply-add
CACHE_BYTES_A_CYCLE = 24  # from the second level
STRIDED_SHARE = 1.3  # of that time, where the vectors lie apart
LOOP_INSTRUCTIONS = 3
INSTRUCTION_COST = 0.05  # so that of two tiles that keep the multipliers busy, the one with less else to do wins
TILE_COST, ROW_COST = 30, 6  # of starting a tile, and a row of its epilogue
MODEST_EXTENT = 1024  # at which the waste of an unknown extent's last tile is judged

# These are for each vector.
COPY_COST, SHUFFLE_COST, TRANSPOSE_COST = 2, 3, 6
UNCACHED_COST = 6  # more, where a copy is too large for the cache
REORDERING_COST = 10  # of a pass that shuffles a tensor which is too large for the cache
TERM_COST, UNFUSED_TERM_COST = 1, 2.5  # without tiles
STREAMED_TERM_COST = 0.7


def lanes_of(dtype: DType, machine: Machine) -> int:
    return max(machine.vector_bytes // dtype.itemsize, 1)


def tiles_cost(height: Expr, width: Expr, rows: int, vectors: int, lanes: int, steps: int, machine: Machine) -> float:
    """Of covering a matrix with tiles of so many rows and vectors, and smaller ones at its edges."""

    def one(rows: int, vectors: int) -> float:
        loads = vectors + rows / (lanes if machine.multiplies_by_lane else 1)
        step = max(rows * vectors / 2, loads / 2, LATENCY, vectors * _fetch_cost(machine))
        step += INSTRUCTION_COST * (loads + LOOP_INSTRUCTIONS)
        return steps * step + TILE_COST + rows * (ROW_COST + COPY_COST * vectors)

    if (height.is_const and height.attr < rows) or (width.is_const and width.attr <= (vectors - 1) * lanes):
        return inf
    return sum(m * n * one(r, v) for m, r in _pieces(height, 1, rows) for n, v in _pieces(width, lanes, vectors))


def streamed_cost(rows: int, machine: Machine) -> float:
    """For each vector of `b`."""
    return max(rows * STREAMED_TERM_COST, _fetch_cost(machine))


def untiled_cost(contraction: Contraction, tensors: Tensors, machine: Machine) -> float:
    """With vectors along the last axis of the result, or across whole rows if it is short."""
    factors, (last, length) = (contraction.a, contraction.b), list(contraction.kept.items())[-1]
    width, lanes = typical_extent(length), lanes_of(contraction.a.dtype, machine)
    moving = [each for each in factors if not tensors.is_constant(each, contraction.extents)]
    transposed = sum(tensors.distance(each, last, length) > 1 for each in moving)
    shuffling = transposed * SHUFFLE_COST or (0 if width >= lanes else COPY_COST)
    term = TERM_COST if contraction.a.dtype.is_float and not contraction.is_in_pairs else UNFUSED_TERM_COST
    for each in (each for each in factors if each.uses(last)):  # it is fetched, however few terms it is then in
        uses = typical_count({axis: extent for axis, extent in contraction.extents.items() if not each.uses(axis)})
        term = max(term, STRIDED_SHARE * _fetch_cost(machine) / uses)
    is_narrowed = transposed and contraction.a.dtype.is_float  # a last vector transposes only the rows that it has
    lanes_used = width / ceil(width / lanes) if width > lanes and not is_narrowed else lanes
    return min(
        typical_count(contraction.extents) / lanes_used * (term + shuffling),
        _along_terms(contraction, tensors, machine),
        _sharing_transposes(contraction, tensors, machine),
    )


def _sharing_transposes(contraction: Contraction, tensors: Tensors, machine: Machine) -> float:
    """A few rows can take the vectors of the other factor as they are transposed, which spares packing it."""
    if len(contraction.kept) < 2 or len(contraction.summed) != 1 or not contraction.a.dtype.is_float:
        return inf
    *_, (row, height), (last, length) = contraction.kept.items()
    a, b = sorted((contraction.a, contraction.b), key=lambda factor: factor.uses(last))
    ((term, count),), rows = contraction.summed.items(), typical_extent(height)
    is_transposed = tensors.distance(b, term, count) == 1 and not tensors.is_constant(b, contraction.extents)
    if not is_transposed or a.uses(last) or b.uses(row) or contraction.is_in_pairs or rows > rows_at_once(machine):
        return inf
    vectors = ceil(typical_extent(length) / lanes_of(a.dtype, machine))
    steps = typical_count(contraction.extents) / rows / typical_extent(length) * vectors
    return steps * max(rows / 2 + SHUFFLE_COST, LATENCY)


def rows_at_once(machine: Machine) -> int:
    """Whose totals fit the registers beside a block that is being transposed."""
    return machine.registers * 3 // 8


def _along_terms(contraction: Contraction, tensors: Tensors, machine: Machine) -> float:
    """Integers may be summed in any order, so vectors can run along terms that are neighbours in both factors."""
    factors, (last, length) = (contraction.a, contraction.b), list(contraction.summed.items())[-1]
    is_repacked = any(tensors.is_constant(x, contraction.extents) and x.uses_any(contraction.kept) for x in factors)
    if contraction.a.dtype.is_float or is_repacked or any(tensors.distance(x, last, length) != 1 for x in factors):
        return inf
    itemsize = max(node.dtype.itemsize for node in reads_in(*factors))
    vectors = ceil(typical_extent(length) * itemsize / (machine.vector_bytes or itemsize))
    return typical_count(contraction.extents) / typical_extent(length) * (vectors * UNFUSED_TERM_COST + TILE_COST)


def _fetch_cost(machine: Machine) -> float:
    return machine.vector_bytes / CACHE_BYTES_A_CYCLE


def _pieces(extent: Expr, unit: int, length: int) -> list[tuple[float, int]]:
    """How many there are of each length. An unknown width is often a round number, which powers of two fit."""
    units = ceil(typical_extent(extent) / unit)
    if not extent.is_const:
        waste = 0.25 if length.bit_count() == 1 and unit > 1 else 0.5
        return [(units / length * (1 + waste * length * unit / MODEST_EXTENT), length)]
    return [(units // length, length), *([(1, units % length)] if units % length else [])]
