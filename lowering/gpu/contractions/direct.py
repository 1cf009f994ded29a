"""An item for each result, which loads its own factors. It suits a contraction whose results share few of them."""

from dataclasses import dataclass

from tdsl.lowering.analysis.cost import cost, typical
from tdsl.lowering.gpu.contractions.nest import Contraction
from tdsl.lowering.gpu.contractions.pairwise import sums_for
from tdsl.lowering.gpu.contractions.sums import PART, TERM, Sums, chains_of
from tdsl.lowering.gpu.grid import GROUP, ITEM, Grid, get, put, repeat, unravel
from tdsl.lowering.gpu.walks import launch_walks
from tdsl.lowering.ir.build import ceil_div, eq, lt, minimum, multiply_add, nothing, ravel, select
from tdsl.lowering.ir.expr import Expr, carried, const
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.loops import Block, If, Memory, Write
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.recurrence import Recurrence, State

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
        scattered = len(_scattered_sides(contraction))
        each = 2 * LOAD_COST if is_walked(contraction) else SCATTERED_LOAD_COST
        return cost(*contraction.factors) + scattered * each + (2 - scattered) * LOAD_COST

    def launch(self, contraction: Contraction, is_split: Expr, partials: Memory, grid: Grid, when: Expr) -> None:
        sums = sums_for(contraction)(contraction, grid, 1, DEPTH, is_split, partials)
        if is_walked(contraction):
            for recurrence, test in ((_chains(sums), is_split), (_whole_sums(contraction), ~is_split)):
                launch_walks(recurrence.in_memory_order(), grid, when & test)
            return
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


def _scattered_sides(contraction: Contraction) -> set[int]:
    scattered, together = set(), 1
    for axis, extent in reversed(contraction.loops.items()):
        if together < NEIGHBOURS:
            scattered |= {side for side in (0, 1) if contraction.stride(side, {axis: extent}) > NEAR}
        together *= typical(extent)
    return scattered if together >= NEIGHBOURS else {0, 1}  # with so few results, neighbours take other chains


def is_walked(contraction: Contraction) -> bool:
    """Whether it is best done as a recurrence, whose group fetches the rows of terms side by side."""
    scattered = _scattered_sides(contraction)
    has_rows = all(contraction.stride(side, contraction.terms) <= NEAR for side in scattered)
    return bool(scattered) and has_rows and typical(contraction.length) > SHORT_AXIS and not contraction.is_pairwise


def _chains(sums: Sums) -> Recurrence:
    contraction, chain = sums.contraction, carried("chain", sums.contraction.dtype)
    loops, term = {**contraction.loops, PART: chains_of(contraction.length)}, PART * CHAIN + TERM
    a, b = (contraction.factor(side, {}, minimum(term, contraction.length - 1)) for side in (0, 1))
    state = State(chain, const(0, chain.dtype), select(lt(term, contraction.length), multiply_add(a, b, chain), chain))
    part = Write(sums.partials.name, PART * contraction.results + ravel(contraction.loops.items()), chain)
    return Recurrence(contraction.name, TERM, const(CHAIN), loops, (state,), (), (part,))


def _whole_sums(contraction: Contraction) -> Recurrence:
    dtype, (a, b) = contraction.dtype, (contraction.factor(side, {}, TERM) for side in (0, 1))
    earlier, chain, zero = carried("earlier", dtype), carried("chain", dtype), const(0, dtype)
    is_new = eq(TERM % CHAIN, 0) & lt(0, TERM)
    states = (
        State(earlier, nothing("add", dtype), select(is_new, earlier + chain, earlier)),
        State(chain, zero, multiply_add(a, b, select(is_new, zero, chain))),
    )
    result = contraction.write({}, earlier + chain)
    return Recurrence(contraction.name, TERM, contraction.length, contraction.loops, states, (), (result,))
