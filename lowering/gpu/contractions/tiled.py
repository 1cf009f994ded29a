"""A group for each tile of results, whose items share the factors through local memory.

put the first step's factors in local memory
for each step of `depth` terms:
    start to load the next step's factors               borders, windows and conversions happen here
    for each term but the last: for each of the item's rows and columns: sum += row * column
    put the next step's factors in the other half of local memory
    barrier
    the last term, while the next step's first is on its way to the item
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.gpu.contractions.direct import LOAD_COST, NEAR, SCATTERED_LOAD_COST, is_walked
from tdsl.lowering.gpu.contractions.nest import Contraction, Position
from tdsl.lowering.gpu.contractions.pairwise import sums_for
from tdsl.lowering.gpu.contractions.sums import PART
from tdsl.lowering.gpu.grid import GROUP, ITEM, LANE, STEP, Grid, get, only_if, put, repeat, unravel
from tdsl.lowering.ir.build import TRUE, apply, ceil_div, lt, minimum, nothing, product
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import Barrier, Block, Memory, Node, Store, Write
from tdsl.lowering.ir.types import BOOL
from tdsl.lowering.machine import Machine

VECTOR = 4  # neighbours in local memory that an item reads at once
SHAPES = ((8, 8), (8, 4), (4, 8), (4, 4), (4, 1), (1, 4), (1, 1))  # of an item's results
MAX_LOADS = 16  # of one factor, by one item in a step
SPARE_REGISTERS = 16  # for addresses
LOCAL_READ_COST, STEP_COST = 4, 64  # in instructions. The second is for the barrier and the terms' positions.
LARGE_TILE_FACTOR = 1.08  # few items are left to work while the others wait
ROW, COLUMN = var("grid.row"), var("grid.column")
ROW_TILE, COLUMN_TILE = var("grid.row_tile"), var("grid.column_tile")


class Side(NamedTuple):
    """The rows of a tile, or its columns. Item `i` takes `i`, `i + items` and so on, so neighbours write neighbours."""

    items: int
    each: int

    @property
    def length(self) -> int:
        return self.items * self.each

    @property
    def lanes(self) -> int:
        return min(self.each, VECTOR)

    @property
    def pitch(self) -> int:
        """From one term to the next in local memory, which puts them in different banks."""
        return self.length + VECTOR

    def held_at(self, cell: Expr) -> Expr:
        """Which row a cell of local memory holds. An item's rows lie side by side there, a vector at a time."""
        vector = cell // self.lanes
        return (vector // self.items * self.lanes + cell % self.lanes) * self.items + vector % self.items


@dataclass(frozen=True)
class Tile:
    sides: tuple[Side, Side]
    depth: int

    @property
    def size(self) -> int:
        return self.sides[0].items * self.sides[1].items

    @property
    def results(self) -> int:
        return self.sides[0].each * self.sides[1].each

    def loads(self, side: Side) -> int:
        return -(-side.length * self.depth // self.size)

    def registers(self, contraction: Contraction) -> int:
        """A sum of floats takes one for its chain and one for the chains before, or else one for each subtree."""
        dtype = contraction.dtype
        for_a_sum = self.depth.bit_length() if contraction.is_pairwise else 1 + dtype.is_float
        values = self.results * for_a_sum + sum(side.each + self.loads(side) for side in self.sides)
        return values * -(-dtype.itemsize // 4) + SPARE_REGISTERS

    def is_large(self, contraction: Contraction, machine: Machine) -> bool:
        """Then it leaves room for no other group of items, and has the rest of the registers to spare."""
        return 2 * self.registers(contraction) > machine.registers + 1

    def fits(self, contraction: Contraction, machine: Machine) -> bool:
        local_bytes = 2 * self.depth * sum(side.pitch for side in self.sides) * contraction.dtype.itemsize
        is_shared_out = self.depth <= self.size and max(map(self.loads, self.sides)) <= MAX_LOADS
        return self.registers(contraction) <= machine.registers and is_shared_out and local_bytes <= machine.local_bytes

    def items(self, batch: Expr, rows: Expr, columns: Expr) -> Expr:
        return batch * ceil_div(rows, self.sides[0].length) * ceil_div(columns, self.sides[1].length) * self.size

    def work(self, contraction: Contraction, machine: Machine) -> float:
        """Instructions that an item spends on a term."""
        reading = sum(LOCAL_READ_COST * side.each / side.lanes for side in self.sides)
        loading = sum(self.loads(side) * _load_cost(contraction, k) for k, side in enumerate(self.sides))
        waiting = LARGE_TILE_FACTOR if self.is_large(contraction, machine) else 1
        return (self.results + reading + (loading + STEP_COST) / self.depth) * waiting

    def launch(self, contraction: Contraction, is_split: Expr, partials: Memory, grid: Grid, when: Expr) -> None:
        sums = sums_for(contraction)(contraction, grid, self.results, self.depth, is_split, partials)
        lengths = [product(loops.values()) for loops in contraction.sides]
        counts = (ceil_div(length, side.length) for length, side in zip(lengths, self.sides))
        groups = {PART: sums.parts, **contraction.batch, **dict(zip((ROW_TILE, COLUMN_TILE), counts))}
        corner = unravel(GROUP, groups)
        start, stop = sums.span(corner[PART])
        rows, columns = operands = [_Operand(self, contraction, side, corner, grid) for side in (0, 1)]
        slot = ROW * columns.side.each + COLUMN

        def for_each_result(*body: Node) -> Block:
            return repeat(ROW, rows.side.each, *repeat(COLUMN, columns.side.each, *body))

        def taking(half: Expr, term: int) -> Block:
            return *rows.take(half, term), *columns.take(half, term)

        def multiplying(term: int) -> Block:
            return for_each_result(sums.add(slot, get(rows.own, ROW), get(columns.own, COLUMN), term))

        def step(first: Expr) -> Block:
            return (
                *(operand.fetch(first + self.depth, stop) for operand in operands),
                *(node for k in range(self.depth - 1) for node in (*multiplying(k), *taking(STEP % 2, k + 1))),
                *(node for operand in operands for node in operand.share(1 - STEP % 2)),
                Barrier(),
                *multiplying(self.depth - 1),
                *taking(1 - STEP % 2, 0),
            )

        position = corner | rows.position(rows.result(ROW)) | columns.position(columns.result(COLUMN))
        exists = rows.has(rows.result(ROW)) & columns.has(columns.result(COLUMN))
        body = (
            *(operand.fetch(start, stop) for operand in operands),
            *(node for operand in operands for node in operand.share(const(0))),
            Barrier(),
            *taking(const(0), 0),
            *sums.loop(corner[PART], step, self.is_large(contraction, grid.machine)),
            *sums.deliver(position, slot, lambda store: for_each_result(*only_if(exists, store))),
        )
        grid.launch(contraction.name, product(groups.values()), self.size, body, when)


def tiles_for(contraction: Contraction, grid: Grid) -> Iterator[Tile]:
    """Those that the device has room for, largest first. Rows that are walked, and share no factor, get none."""
    if is_walked(contraction) and not all(contraction.sides):
        return
    sizes = [grid.group_size >> k for k in range(1 if grid.program.schedule.work_group else 3)]
    for size, (height, width), depth in itertools.product(sizes, SHAPES, (8, 16)):
        for across in (1 << bits for bits in range(size.bit_length())):
            tile = Tile((Side(size // across, height), Side(across, width)), depth)
            if tile.fits(contraction, grid.machine):
                yield tile


def _runs_along_terms(contraction: Contraction, side: int) -> bool:
    """Whether a factor's next term lies nearer in memory than its next row does."""
    across = contraction.stride(side, contraction.sides[side])
    return not across or 0 < contraction.stride(side, contraction.terms) < across


def _load_cost(contraction: Contraction, side: int) -> float:
    stride = contraction.stride(
        side, contraction.terms if _runs_along_terms(contraction, side) else contraction.sides[side]
    )
    borders = sum(node.dtype is BOOL for node in walk(contraction.factors[side]))
    return cost(contraction.factors[side]) + borders + (LOAD_COST if stride <= NEAR else SCATTERED_LOAD_COST)


class _Operand:
    """One factor on its way from global memory, through an item's registers, to local memory and to every item."""

    def __init__(self, tile: Tile, contraction: Contraction, which: int, corner: Position, grid: Grid) -> None:
        self.tile, self.contraction, self.which, self.corner = tile, contraction, which, corner
        self.side, self.loops, self.loads = tile.sides[which], contraction.sides[which], tile.loads(tile.sides[which])
        self.first = corner[(ROW_TILE, COLUMN_TILE)[which]] * self.side.length
        # Local memory serves two neighbours at once if they read one place, so each two share their columns.
        pair, width = ITEM // 2, tile.sides[1].items
        if tile.sides[0].items > 1:
            self.item = pair % width if which else pair // width * 2 + ITEM % 2
        else:
            self.item = ITEM if which else const(0)
        # In a step an item loads some rows of one term. Its neighbours take what lies next to those.
        across = tile.size // tile.depth
        along_terms = _runs_along_terms(contraction, which)
        self.term, self.loader = (
            (ITEM % tile.depth, ITEM // tile.depth) if along_terms else (ITEM // across, ITEM % across)
        )
        self.is_loader = TRUE if across <= self.side.length else lt(self.loader, self.side.length)
        name, dtype = f"{contraction.name}.{('rows', 'columns')[which]}", contraction.dtype
        self.shared = grid.memory(name, dtype, 2 * tile.depth * self.side.pitch, "group")
        self.next = grid.memory(f"{name}.next", dtype, self.loads, "item")
        self.own = grid.memory(f"{name}.own", dtype, self.side.each, "item")

    def result(self, number: Expr) -> Expr:
        """One of the item's own rows."""
        return self.first + number * self.side.items + self.item

    def has(self, row: Expr) -> Expr:
        length = product(self.loops.values())
        return TRUE if (length % self.side.length).equals(0) else lt(row, length)

    def position(self, row: Expr) -> dict[Expr, Expr]:
        return unravel(row, self.loops)

    def fetch(self, first: Expr, stop: Expr) -> Store:
        """Beyond the last row it repeats that one, and beyond the last term it gives products that add nothing."""
        dtype, last = self.contraction.dtype, product(self.loops.values()) - 1
        filler, term, writes = const(0, dtype) if self.which else nothing("add", dtype), first + self.term, []
        for k in range(self.loads):
            row = self.first + self.side.held_at(self.loader * self.loads + k)
            row = row if self.has(row) & self.is_loader is TRUE else minimum(row, last)
            factor = self.contraction.factor(self.which, {**self.corner, **self.position(row)}, term)
            writes.append(Write(self.next.name, const(k), apply("when", lt(term, stop), factor, filler)))
        return Store(tuple(writes))

    def share(self, half: Expr) -> Block:
        cell = (half * self.tile.depth + self.term) * self.side.pitch + self.loader * self.loads + LANE
        return only_if(self.is_loader, *repeat(LANE, self.loads, put(self.shared, cell, get(self.next, LANE))))

    def take(self, half: Expr, term: int) -> Block:
        """The item's own rows of one term."""
        side, line = self.side, (half * self.tile.depth + term) * self.side.pitch
        vectors = ((k, line + k * side.items + self.item * side.lanes) for k in range(0, side.each, side.lanes))
        writes = (Write(self.own.name, k + LANE, get(self.shared, cell + LANE)) for k, cell in vectors)
        return repeat(LANE, side.lanes, Store(tuple(writes)))
