"""The task of a contraction with few rows, which reads `b` just once and so is as fast as memory gives it.

Hardware fetches ahead only along a few long runs. So a few terms at a time go along whole rows of b, and the sums of
a chain wait in the cache between them.

for each chain, for each few terms, for each column:   chain@(row, column) = fma(a, b, fma(a, b, chain@(row, column)))
                                     after the chain:  totals@(row, column) += chain@(row, column)
"""

from collections.abc import Callable

from tdsl.lowering.contract.blocks import Arranger, Blocks
from tdsl.lowering.contract.shapes import STREAMED_VECTORS
from tdsl.lowering.contract.variables import CHAIN_NUMBER, COLUMN, FIRST, PANEL, ROW, TERM
from tdsl.lowering.ir.build import ceil_div, lt, minimum, multiply_add, nothing
from tdsl.lowering.ir.expr import Expr, const, load, var
from tdsl.lowering.ir.loops import Block, For, If, Memory, Write
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.rewrite import substitute

CORNER = var("block.corner")  # the first column of a step


class Streams(Blocks):
    """There is one block of rows, and one axis of terms."""

    def one_panel(self, arranged: Arranger) -> Block:
        return *self._totals(), *self.epilogue_loops(arranged, const(0), self.count)

    @property
    def sums(self) -> str:
        return self.tiles.name if self.chains.equals(1) else f"{self.tiles.name}.chain"

    @property
    def used_columns(self) -> Expr:
        return minimum(self.width - PANEL * self.columns, self.columns)

    @property
    def step(self) -> int:
        """The columns taken at once, for which the registers must hold `b` and the sums of all the rows."""
        fits = STREAMED_VECTORS * (self.tiles.tile[2] + self.rows) < self.machine.registers - 2
        return self.lanes * (STREAMED_VECTORS if fits else 1)

    def memories(self) -> list[Memory]:
        size = const(self.rows * self.columns)
        return [Memory(name, self.tiles.dtype, size, "thread") for name in dict.fromkeys((self.tiles.name, self.sums))]

    def _row_offset(self) -> None:
        """The rows are few and written out, so their offsets need no table."""

    def _totals(self) -> Block:
        (length,), depth, dtype = self.steps.values(), self.tiles.tile[2], self.tiles.dtype
        start = CHAIN_NUMBER * CHAIN
        stop = minimum(start + CHAIN, length)
        whole = stop if (length % depth).equals(0) else stop // depth * depth
        terms: Block = (For(TERM, start, whole, self._taking(depth), depth),)
        terms += () if whole is stop else (For(TERM, whole, stop, self._taking(1)),)
        chain: Block = (self._setting(self.sums, lambda place: const(0, dtype)), *terms)
        if self.sums == self.tiles.name:
            return (For(CHAIN_NUMBER, const(0), const(1), chain),)
        added = self._setting(self.tiles.name, lambda at: load(self.tiles.name, dtype, at) + load(self.sums, dtype, at))
        cleared = self._setting(self.tiles.name, lambda place: nothing("add", dtype))
        return cleared, For(CHAIN_NUMBER, const(0), self.chains, (*chain, added))

    def _setting(self, memory: str, value_at: Callable[[Expr], Expr]) -> For:
        place, step = ROW * self.columns + CORNER + COLUMN, self.step
        store = self.in_registers([Write(memory, place, value_at(place))], const(step))
        row = For(CORNER, const(0), ceil_div(self.used_columns, step) * step, (store,), step)
        return For(ROW, const(0), const(self.rows), (row,))

    def _taking(self, count: int) -> Block:
        (axis,), writes = self.steps, []
        for row in range(self.rows):
            place = row * self.columns + CORNER + COLUMN
            total = load(self.sums, self.tiles.dtype, place)
            for k in range(count):
                at = {self.row: FIRST + row, COLUMN: CORNER + COLUMN, axis: TERM + k}
                a, b = substitute(self.term, at).args
                total = multiply_add(a, b, total)
            writes.append(Write(self.sums, place, total))
        step = self.step
        whole = self.used_columns // step * step
        steps = For(CORNER, const(0), whole, (self.in_registers(writes, const(step)),), step)
        if (self.width % step).equals(0):
            return (steps,)
        rest = self.in_registers(writes, minimum(self.used_columns - CORNER, step))
        return steps, If(lt(whole, self.used_columns), (For(CORNER, whole, whole + 1, (rest,)),))
