"""An ordinary sum that is a matrix product gets a contraction's tiles, and keeps its own order.

stage y[i, j] in [M, N]                       stage y[i, j] in [M, N] tile=[1, 1]
  reduce add over k in K            ->          reduce add over k in K
  yield a[i, k] * b[k, j]                       yield a[i, k] * b[k, j]
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from tdsl.lowering.analysis.cost import typical_count
from tdsl.lowering.gpu.contractions.nest import Contraction
from tdsl.lowering.gpu.contractions.sums import PART, Sums
from tdsl.lowering.gpu.grid import STEP, get, put
from tdsl.lowering.gpu.teams import Fold, accumulate
from tdsl.lowering.ir.build import ceil_div
from tdsl.lowering.ir.expr import Expr, const, product_term
from tdsl.lowering.ir.loops import Block, For, Memory, Store, Write
from tdsl.lowering.ir.program import Program, Schedule, Stage
from tdsl.lowering.ir.types import DType
from tdsl.lowering.loops.reductions import Accumulator, Total
from tdsl.lowering.machine import Machine

SHORTEST_SIDE = 64  # with fewer rows or columns, teams that read their own terms do as well
PARTS_AT_ONCE = 8


def tile_sums(program: Program, machine: Machine) -> Program:
    """Integers may be added in any order, so those become true contractions. `distribute` sizes the tiles."""

    def tiled(stage: Stage) -> Stage:
        whole = stage.reduction
        if not whole or whole.op != "add" or stage.body.op != "mul" or stage.is_sequential:
            return stage
        a, b = stage.body.args
        sides = ({i: n for i, n in stage.extents.items() if x.uses(i) and not y.uses(i)} for x, y in ((a, b), (b, a)))
        if not (a.uses(whole.axis) and b.uses(whole.axis)) or min(map(typical_count, sides)) < SHORTEST_SIDE:
            return stage
        if stage.dtype.is_float:
            return replace(stage, tile=(1, 1))
        return replace(stage, body=product_term(a, b), reduction=replace(whole, op="dot"))

    return program.map_stages(tiled) if program.schedule == Schedule() else program


class PairwiseSums(Sums):
    """The terms of a step make one subtree. Within it, a subtree of each size waits in registers for its neighbour."""

    @cached_property
    def chain(self) -> Memory:
        size = self.count * self.depth.bit_length()
        return self.grid.memory(f"{self.contraction.name}.trees", self.contraction.dtype, size, "item")

    def add(self, slot: Expr, a: Expr, b: Expr, term: int) -> Store:
        tree, level = a * b, 0
        while term >> level & 1:
            tree, level = get(self.chain, level * self.count + slot) + tree, level + 1
        return put(self.chain, level * self.count + slot, tree)

    def loop(self, part: Expr, step: Callable[[Expr], Block], holds_indices: bool = False) -> Block:
        (start, stop), name = self.span(part), self.contraction.name

        def stack(dtype: DType, size: int) -> tuple[str, Expr]:
            return self.grid.memory(f"{name}.stack", dtype, size, "item").name, const(0)

        totals = Accumulator(name, [Total("add", self.contraction.dtype)] * self.count, stack)
        top, steps = self.chain.size - self.count, ceil_div(stop - start, self.depth)
        adding = totals.add([get(self.chain, top + k) for k in range(self.count)], STEP, 1)
        keeping = Store(tuple(Write(self.chain.name, const(k), total) for k, total in enumerate(totals.values)))
        steps_in_turn = For(STEP, const(0), steps, (*step(start + STEP * self.depth), *adding))
        return *totals.start(), steps_in_turn, *totals.finish(steps), keeping

    def total(self, slot: Expr) -> Expr:
        return get(self.chain, slot)

    def of_parts(self, count: Expr, part: Expr) -> tuple[Block, Expr]:
        fold = Fold(self.contraction.name, "add", part.dtype)
        block, (total,) = accumulate(fold, [part], (PART, const(0), count), self.grid, PARTS_AT_ONCE)
        return block, total


def sums_for(contraction: Contraction) -> type[Sums]:
    return PairwiseSums if contraction.is_pairwise else Sums
