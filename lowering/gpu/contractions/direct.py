"""An item for each result, which loads its own factors. It suits a contraction whose results share few of them."""

from dataclasses import dataclass

from tdsl.lowering.analysis.cost import cost, typical
from tdsl.lowering.gpu.contractions.nest import Contraction
from tdsl.lowering.gpu.contractions.pairwise import sums_for
from tdsl.lowering.gpu.contractions.sums import PART, TERM
from tdsl.lowering.gpu.grid import GROUP, ITEM, Grid, get, put, repeat, unravel
from tdsl.lowering.ir.build import ceil_div, lt, minimum, multiply_add, nothing, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.loops import Block, If, Memory
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine

DEPTH = 8  # terms whose loads are under way together
# In instructions, with its address. A load is scattered if neighbouring items take it from different sectors.
LOAD_COST, SCATTERED_LOAD_COST = 8, 32
NEAR, NEIGHBOURS = 4, 16


@dataclass(frozen=True)
class Direct:
    size: int  # of a group

    def items(self, batch: Expr, rows: Expr, columns: Expr) -> Expr:
        return batch * rows * columns

    def work(self, contraction: Contraction, machine: Machine) -> float:
        """Instructions that an item spends on a term."""
        scattered, together = set(), 1
        for axis, extent in reversed(contraction.loops.items()):
            if together < NEIGHBOURS:
                scattered |= {side for side in (0, 1) if contraction.stride(side, {axis: extent}) > NEAR}
            together *= typical(extent)
        return cost(*contraction.factors) + sum(
            SCATTERED_LOAD_COST if side in scattered else LOAD_COST for side in (0, 1)
        )

    def launch(self, contraction: Contraction, is_split: Expr, partials: Memory, grid: Grid, when: Expr) -> None:
        sums = sums_for(contraction)(contraction, grid, 1, DEPTH, is_split, partials)
        size, items = self.size, sums.parts * contraction.results
        position = unravel(number := GROUP * size + ITEM, {PART: sums.parts, **contraction.loops})
        stop, has_tail = sums.span(position[PART])[1], not (contraction.length % DEPTH).equals(0)

        def step(first: Expr) -> Block:
            """The last step's loads are clamped, not skipped, so that none waits for a branch."""
            term = minimum(first + TERM, stop - 1) if has_tail else first + TERM
            a, b = (contraction.factor(side, position, term) for side in (0, 1))
            if contraction.is_pairwise:
                exists = lt(first + TERM, stop)
                padded = select(exists, a, nothing("add", a.dtype)), select(exists, b, const(0, b.dtype))
                terms = (map(substitution({TERM: const(k)}), padded) for k in range(DEPTH))
                return tuple(sums.add(const(0), x, y, k) for k, (x, y) in enumerate(terms))
            total = multiply_add(a, b, get(sums.chain))
            total = select(lt(first + TERM, stop), total, get(sums.chain)) if has_tail else total
            return repeat(TERM, DEPTH, put(sums.chain, 0, total))

        body = (*sums.loop(position[PART], step), *sums.deliver(position, const(0), lambda store: (store,)))
        grid.launch(contraction.name, ceil_div(items, size), size, (If(lt(number, items), body),), when)
