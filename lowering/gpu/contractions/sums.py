"""The sums that one item keeps, in the order of `ops.contract`.

An item goes through all the terms, unless there are too few results to keep the device busy. Then each chain is a
*part* for an item of its own, and a second launch adds the parts in turn.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from tdsl.lowering.gpu.contractions.nest import Contraction, Position
from tdsl.lowering.gpu.grid import GROUP, ITEM, STEP, Grid, get, only_if, put, repeat, unravel
from tdsl.lowering.gpu.walks import launch_few_walks
from tdsl.lowering.ir.build import FALSE, ceil_div, eq, lt, minimum, multiply_add, nothing, ravel, select
from tdsl.lowering.ir.expr import Expr, carried, const, var
from tdsl.lowering.ir.loops import Block, For, If, Memory, Node, Store, Write
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.program import Buffer
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.sequences.recurrence import Recurrence, State

PART, SLOT, TERM = var("grid.part"), var("grid.slot"), var("grid.term")
PARTS_AT_ONCE = 16  # whose loads are under way together


def chains_of(length: Expr) -> Expr:
    return ceil_div(length, CHAIN)


@dataclass(frozen=True)
class Sums:
    """`count` sums, which take `depth` terms at each step."""

    contraction: Contraction
    grid: Grid
    count: int
    depth: int
    is_split: Expr
    partials: Memory

    @property
    def parts(self) -> Expr:
        return select(self.is_split, chains_of(self.contraction.length), 1)

    def span(self, part: Expr) -> tuple[Expr, Expr]:
        """The part's first term, and where its terms stop."""
        length = self.contraction.length
        return part * CHAIN, minimum(part * CHAIN + select(self.is_split, CHAIN, length), length)

    @cached_property
    def chain(self) -> Memory:
        return self.grid.memory(f"{self.contraction.name}.chain", self.contraction.dtype, self.count, "item")

    @cached_property
    def earlier(self) -> Memory | None:
        """The total of the chains before this one, where there can be any and the order matters."""
        length, dtype = self.contraction.length, self.contraction.dtype
        if not dtype.is_float or (self.is_split | lt(length, CHAIN + 1)).equals(True):
            return None
        return self.grid.memory(f"{self.contraction.name}.earlier", dtype, self.count, "item")

    def add(self, slot: Expr, a: Expr, b: Expr, term: int) -> Store:
        """For this term of the step."""
        return put(self.chain, slot, multiply_add(a, b, get(self.chain, slot)))

    def loop(self, part: Expr, step: Callable[[Expr], Block], holds_indices: bool = False) -> Block:
        """Goes over the part, with the statements that `step` gives for its first term."""
        (start, stop), dtype = self.span(part), self.contraction.dtype
        restart = Write(self.chain.name, SLOT, const(0, dtype))
        opening, body = [restart], step(start + STEP * self.depth)
        if self.earlier:
            opening.append(Write(self.earlier.name, SLOT, nothing("add", dtype)))
            closing = Store((Write(self.earlier.name, SLOT, self.total(SLOT)), restart))
            is_new_chain = eq(STEP % (CHAIN // self.depth), 0) & lt(0, STEP)
            body = (If(is_new_chain, repeat(SLOT, self.count, closing)), *body)
        steps = For(STEP, const(0), ceil_div(stop - start, self.depth), body, holds_indices=holds_indices)
        return (*repeat(SLOT, self.count, Store(tuple(opening))), steps)

    def deliver(self, position: Position, slot: Expr, each: Callable[[Node], Block]) -> Block:
        """Writes the results, or else this part of them. `each` repeats a statement for all that the item has."""
        contraction, total = self.contraction, self.total(slot)
        whole = each(Store((contraction.write(position, total),)))
        loops = {PART: self.parts, **contraction.loops}
        offset = flat_offset(Buffer("", total.dtype, tuple(loops.values())), [position[axis] for axis in loops])
        return (*only_if(self.is_split, *each(put(self.partials, offset, total))), *only_if(~self.is_split, *whole))

    def total(self, slot: Expr) -> Expr:
        return get(self.earlier, slot) + get(self.chain, slot) if self.earlier else get(self.chain, slot)

    def launch_totals(self) -> None:
        """An item for each result adds its parts."""
        contraction, size, results = self.contraction, self.grid.group_size, self.contraction.results
        number = GROUP * size + ITEM
        adding, total = self.of_parts(chains_of(contraction.length), get(self.partials, PART * results + number))
        body = *adding, Store((contraction.write(unravel(number, contraction.loops), total),))
        guarded = If(lt(number, results), body)
        is_walked = FALSE if contraction.is_pairwise else launch_few_walks(self._over_parts(), self.grid, self.is_split)
        self.grid.launch(self.partials.name, ceil_div(results, size), size, (guarded,), self.is_split & ~is_walked)

    def _over_parts(self) -> Recurrence:
        contraction, total = self.contraction, carried("total", self.contraction.dtype)
        part = get(self.partials, PART * contraction.results + ravel(contraction.loops.items()))
        states, lasts = (State(total, nothing("add", total.dtype), total + part),), (contraction.write({}, total),)
        return Recurrence(self.partials.name, PART, chains_of(contraction.length), contraction.loops, states, (), lasts)

    def of_parts(self, count: Expr, part: Expr) -> tuple[Block, Expr]:
        """Statements that add up `part` for each `PART`, and then the total."""
        total = self.grid.memory(f"{self.contraction.name}.total", part.dtype, 1, "item")
        zero, number = nothing("add", part.dtype), STEP * PARTS_AT_ONCE + TERM
        value = select(lt(number, count), substitute(part, {PART: minimum(number, count - 1)}), zero)
        adding = repeat(TERM, PARTS_AT_ONCE, put(total, 0, get(total) + value))
        return (put(total, 0, zero), *repeat(STEP, ceil_div(count, PARTS_AT_ONCE), *adding)), get(total)
