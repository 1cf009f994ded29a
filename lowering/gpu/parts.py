"""One team's part of a reduction whose terms lie side by side.

    for step in 8:
        cells[step * width + member] = total of vector number step * width + member
    barrier
    own = total of cells[8 * member : 8 * member + 8]
    total of the members' own

So neighbours read neighbouring vectors, and yet every total is that of an aligned block of terms.
"""

from collections.abc import Sequence

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.gpu.grid import GROUP, ITEM, LANE, MAX_ITEM_COST, STEP, Grid, get, only_if, repeat
from tdsl.lowering.gpu.interior import Interior, all_hold
from tdsl.lowering.gpu.teams import Fold, Team, power_of_two_above
from tdsl.lowering.ir.build import FALSE, apply, ceil_div, eq, in_pairs, lt, maximum, minimum
from tdsl.lowering.ir.expr import Expr, var
from tdsl.lowering.ir.loops import Barrier, Block, Store, Write
from tdsl.lowering.ir.rewrite import substitute, substitution

FEWEST_STEPS, MAX_STEPS = 4, 8  # vectors that a member has under way
LINE = 8  # members whose vectors make up a whole line of the cache
FAR_FROM_EDGES = 8  # a vector's number
VECTOR, ELEMENT = var("grid.vector"), var("grid.element")


class Part:
    """Up to `capacity` terms of `length`. Each of the `terms` is reduced apart, as the channels of an image are."""

    def __init__(self, fold: Fold, terms: Sequence[Expr], length: Expr, lanes: int, steps: int, grid: Grid) -> None:
        self.fold, self.terms, self.length, self.grid = fold, terms, length, grid
        size = grid.group_size
        affordable = max(MAX_ITEM_COST // max(cost(*terms), 1), 1)
        while lanes > affordable:
            lanes //= 2
        while steps * lanes > affordable:
            steps //= 2
        while size * (steps + Team.CELLS) * len(terms) * fold.dtype.itemsize >= grid.machine.local_bytes:
            if steps > 1:
                steps //= 2
            else:
                size = grid.smaller_group(size, fold.name)
        vectors = ceil_div(length, lanes)
        wanted = maximum(ceil_div(vectors, steps), minimum(ceil_div(vectors, FEWEST_STEPS), LINE))
        width = minimum(power_of_two_above(wanted), size)
        if vectors.is_const:
            steps = min(steps, power_of_two_above(ceil_div(vectors, width)).attr)
        self.team, self.steps, self.lanes, self.capacity = Team(width, size), steps, lanes, size * steps * lanes
        self.cells = [grid.memory(f"{fold.name}.cells", fold.dtype, size * steps, "group") for _ in terms]

    def reduce(self, position: dict[Expr, Expr], axis: Expr, part: Expr, usual_group: int) -> tuple[Block, list[Expr]]:
        """The statements for the part with this number, and then the team's totals."""
        terms, lanes = list(map(substitution(position), self.terms)), self.lanes
        vector = part * self.team.group_size * self.steps + STEP * self.team.width + self.team.member
        whole_vectors = self.length // lanes
        # Past the last whole vector a member takes that one again, so that all its loads can be under way at once.
        nearest = minimum(vector, whole_vectors - 1)
        interior = Interior(lanes, {GROUP: usual_group, ITEM: 0, VECTOR: FAR_FROM_EDGES}, self.grid.buffers)
        found = interior.of([substitute(term, {axis: VECTOR * lanes + LANE}) for term in terms]) if lanes > 1 else None
        is_interior, by_vectors = FALSE, Block()
        if found:
            placed = substitution({VECTOR: nearest})
            has_any, is_inside = lt(0, whole_vectors), placed(all_hold(found[1]))
            holding, totals = self.in_registers(list(map(placed, found[0])), LANE, lanes)
            wanted = self.to_cells([self.fold.or_nothing(lt(vector, whole_vectors), total) for total in totals])
            by_vectors = only_if(has_any, *repeat(STEP, self.steps, *only_if(is_inside, *holding, wanted)))
            is_interior = has_any & is_inside

        at = vector * lanes + ELEMENT
        present = [apply("when", lt(at, self.length), substitute(t, {axis: at}), self.fold.nothing) for t in terms]
        holding, totals = self.in_registers(present, ELEMENT, lanes)
        has_tail = lt(0, self.length % lanes)
        is_left_over = ~is_interior | (has_tail & eq(vector, whole_vectors))
        by_elements = repeat(STEP, self.steps, *only_if(is_left_over, *holding, self.to_cells(totals)))
        if not is_interior.uses(STEP):
            by_elements = only_if(~is_interior | has_tail, *by_elements)

        own_cells = [get(cells, ITEM * self.steps + LANE) for cells in self.cells]
        taking, owns = self.in_registers(own_cells, LANE, self.steps)
        combining, totals = self.team.combine(self.fold, owns, self.grid)
        return (*by_vectors, *by_elements, Barrier(), *taking, *combining), totals

    def in_registers(self, values: Sequence[Expr], variable: Expr, count: int) -> tuple[Block, list[Expr]]:
        """Statements that put each value in registers for every position of the variable, and then their totals."""
        held = [self.grid.memory(f"{self.fold.name}.held", self.fold.dtype, count, "item") for _ in values]
        store = Store(tuple(Write(memory.name, variable, value) for memory, value in zip(held, values)))
        totals = [in_pairs(self.fold.op, [get(memory, k) for k in range(count)]) for memory in held]
        return repeat(variable, count, store), totals

    def to_cells(self, totals: Sequence[Expr]) -> Store:
        team = self.team
        cell = (ITEM - team.member) * self.steps + STEP * team.width + team.member
        return Store(tuple(Write(cells.name, cell, total) for cells, total in zip(self.cells, totals)))
