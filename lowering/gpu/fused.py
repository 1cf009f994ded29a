"""One launch for several stages that run over the same terms, as those of a softmax do.

top[i] = max over r of x[i, r]                  a team for each i:
sum[i] = add over r of exp(x[i, r] - top[i])  ->    loads x[i, :] into its members' registers,
out[i, j] = exp(x[i, j] - top[i]) / sum[i]          reduces it twice, and writes out[i, :]
"""

from collections.abc import Callable, Iterable, Sequence

from tdsl.lowering.analysis.cost import certain_operands, cost
from tdsl.lowering.gpu.fusions import Fusion
from tdsl.lowering.gpu.grid import (
    LANE,
    MAX_ITEM_COST,
    STEP,
    USUAL_GROUP,
    Grid,
    get,
    only_if,
    power_of_two_below,
    put,
    repeat,
    unravel,
)
from tdsl.lowering.gpu.reductions import runs_along
from tdsl.lowering.gpu.teams import Fold, Team, power_of_two_above
from tdsl.lowering.gpu.terms import Terms, stand_in
from tdsl.lowering.ir.build import (
    FALSE,
    TRUE,
    all_of,
    apply,
    ceil_div,
    eq,
    in_pairs,
    le,
    lt,
    maximum,
    minimum,
    product,
    select,
)
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import Barrier, Block, If, Node, Store, Write, storing
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import INDEX, U8

MAX_STEPS, MAX_BATCHES = 8, 4  # a member takes its terms in batches, each of them straight code
FEWEST_STEPS = 4
MAX_HELD = 2  # values for each term
WORTH_HOLDING = 8  # instructions
SECTOR = 8  # so many neighbours still read a whole sector of memory
BATCH = var("grid.batch")


def launch_fused(fusion: Fusion, grid: Grid) -> Expr:
    """Returns the test of sizes for when a team can hold all the terms. Otherwise nothing runs."""
    is_along = runs_along(fusion.stages[0], grid.buffers)
    sizes = [grid.group_size]
    if not grid.program.schedule.work_group:
        # A larger group holds more terms, but waits longer at its barriers.
        smaller = [grid.group_size // 2] if is_along and grid.group_size >= USUAL_GROUP else []
        larger = [2 * grid.group_size] if 2 * grid.group_size <= grid.machine.max_work_group else []
        sizes = [*smaller, grid.group_size, *larger]
    plain, has_work = Terms.of(fusion, grid), lt(0, product([*fusion.loops.values(), *fusion.terms.values()]))
    choices = [(plain, sizes)]
    if is_along and (in_vectors := plain.in_vectors(grid.machine)):
        choices.insert(0, (in_vectors, list(dict.fromkeys((sizes[0], sizes[-1])))))
    is_served = FALSE
    for terms, own_sizes in choices:
        fitted = FALSE
        for size in own_sizes:
            builder = _Builder(fusion, terms, grid, size, is_along)
            fits, team = le(builder.length, builder.capacity) & terms.holds & has_work, builder.team
            if fits is not fitted and not (when := fits & ~fitted & ~is_served).equals(False):
                groups = team.groups(product(fusion.loops.values()))
                grid.launch(builder.name, groups, team.group_size, builder.build(), when)
            fitted = fits
        is_served |= fitted
    return is_served


class _Builder:
    """Past the end of the terms a member takes the last one again, which needs no branch."""

    def __init__(self, fusion: Fusion, terms: Terms, grid: Grid, size: int, is_along: bool) -> None:
        self.fusion, self.terms, self.values, self.grid = fusion, terms, terms.values, grid
        # A member's terms lie side by side, unless its neighbours' have to.
        self.step, self.is_spread = LANE if terms.lanes > 1 else STEP, is_along and terms.lanes == 1
        # With every axis but the outermost filled up to a power of two, its terms are a subtree of the whole.
        inner = list(terms.loops)[1:]
        filled = terms.loops | {axis: power_of_two_above(terms.loops[axis]) for axis in inner}
        self.length, self.name = product(filled.values()), fusion.members[-1].stage.name
        folds = [Fold.of(member.stage) for member in fusion.members if member.stage.reduction]
        most_terms = min(int(MAX_ITEM_COST / max(terms.work, 1)), MAX_STEPS * MAX_BATCHES)
        self.steps = terms.lanes if terms.lanes > 1 else power_of_two_below(most_terms // MAX_BATCHES)
        most_batches = max(power_of_two_below(most_terms) // self.steps, 1) if terms.lanes > 1 else MAX_BATCHES

        def local_bytes() -> int:
            """The reductions of one type use it in turn."""
            ordered = {fold.dtype for fold in folds if fold.is_ordered}
            in_order = (self.steps * self.is_spread + most_batches) * sum(dtype.itemsize for dtype in ordered)
            return size * (in_order + Team.CELLS * sum(dtype.itemsize for dtype in {fold.dtype for fold in folds}))

        while local_bytes() > grid.machine.local_bytes and size > 1:
            if self.steps > 2 and self.is_spread:
                self.steps //= 2
            else:
                size = grid.smaller_group(size, self.name)
        widest, width = size, ceil_div(self.length, self.steps * most_batches)
        if is_along:
            # A sector that is written in parts costs more than one that is read in parts.
            each = FEWEST_STEPS if fusion.normalizes and self.is_spread else self.steps
            width = maximum(width, minimum(ceil_div(self.length, each), SECTOR if self.is_spread else 2))
        else:
            widest = max(size // SECTOR, 1)
        self.team = Team(minimum(power_of_two_above(width), widest), size, interleaved=not is_along)
        self.capacity = widest * self.steps * most_batches
        needed = power_of_two_above(ceil_div(self.length, self.steps * self.team.width))
        self.batches: int = needed.attr if needed.is_const else most_batches
        self.body: list[Node] = []

        team, batch = self.team, BATCH * self.steps * self.team.width
        self.has_batch = lt(batch, self.length)
        within = STEP * team.width + team.member if self.is_spread else team.member * self.steps + STEP
        # A vector's lanes are all terms or none, so it is placed and tested whole.
        number = batch + within if terms.lanes == 1 else BATCH * team.width + team.member
        last, lanes = list(filled)[-1], terms.lanes
        vectors, counts = (loops | {last: loops[last] // lanes} for loops in (filled, terms.loops))
        self.term = unravel(number, vectors)
        self.is_term = all_of([lt(number * lanes, self.length), *(lt(self.term[a], counts[a]) for a in inner)])
        self.nearest = {axis: minimum(self.term[axis], count - 1) for axis, count in counts.items()}
        for position in (self.term, self.nearest) if lanes > 1 else ():
            position[last] = position[last] * lanes + LANE

    def build(self) -> Block:
        team, results = self.team, product(self.fusion.loops.values())
        position, exists = unravel(minimum(team.number, results - 1), self.fusion.loops), lt(team.number, results)
        self.replace(position | self.nearest)
        self.load_early()
        placed, delivery = substitution(position | self.term), list[Write]()
        for member, offset in zip(self.fusion.members, map(placed, self.terms.offsets)):
            stage = member.stage
            if member.is_total:
                total = self.reduce(Fold.of(stage)) if stage.reduction else self.take()
                self.replace({stand_in(stage): total})
                delivery += [Write(stage.name, offset, total)] if stage.place == "store" else []
            else:
                self.each_term(Store((Write(stage.name, offset, self.take()),)), self.is_term & exists)
        return (*self.body, *([If(eq(team.member, 0) & exists, (Store(tuple(delivery)),))] if delivery else []))

    def replace(self, replacements: dict[Expr, Expr]) -> None:
        self.values = list(map(substitution(replacements), self.values))

    def each_term(self, store: Store, test: Expr = TRUE, then: Block = (), after_each_batch: Block = ()) -> None:
        if test.uses(self.step):
            steps = repeat(self.step, self.steps, If(test, (store,)))
        else:
            steps = only_if(test, *repeat(self.step, self.steps, store))
        self.body += repeat(BATCH, self.batches, If(self.has_batch, steps + then), *after_each_batch)

    def load_early(self) -> None:
        """Starts all the first value's loads before any is needed."""
        loads = [node for node in _certain(self.values[:1], lambda node: node.op == "load") if node.uses(self.step)]
        if 0 < len(loads) <= MAX_HELD and not any(node.args[0].reads_memory for node in loads):
            self.each_term(Store(self.hold(loads)))

    def hold(self, nodes: Sequence[Expr]) -> tuple[Write, ...]:
        """Writes that keep these nodes in registers, from where the remaining values then take them."""
        count, at = self.batches * self.steps, BATCH * self.steps + self.step
        memories = {node: self.grid.memory(f"{self.name}.held", node.dtype, count, "item") for node in nodes}
        self.replace({node: get(memory, at) for node, memory in memories.items()})
        return tuple(Write(memory.name, at, node) for node, memory in memories.items())

    def take(self) -> Expr:
        """The next value, with what all its terms have in common, such as the reciprocal of a sum, worked out first."""

        def is_common(node: Expr) -> bool:
            is_at_hand = node.op == "load" and node.attr[0] not in self.grid.buffers
            return not (node.uses(self.step) or node.dtype is INDEX or is_at_hand) and node.reads_memory

        common = _certain(self.values[:1], is_common)
        memories = {node: self.grid.memory(f"{self.name}.common", node.dtype, 1, "item") for node in common}
        self.body += storing(Write(memory.name, const(0), node) for node, memory in memories.items())
        self.replace({node: get(memory) for node, memory in memories.items()})
        return self.values.pop(0)

    def reduce(self, fold: Fold) -> Expr:
        """Adds the statements that reduce the next value. Returns its total."""
        value, later = self.take(), set(walk(*self.values))
        is_rare = value.op == "rarely" and value.args[2] is fold.identity and not value.args[0].uses(self.step)
        total = self.grid.memory(f"{fold.name}.total", fold.dtype, 1, "item")
        shared = _certain([value], lambda node: node in later and node.uses(self.step) and node.dtype is not INDEX)
        holding = self.hold([node for node in shared if cost(node) > WORTH_HOLDING][:MAX_HELD])
        before, self.body = self.body, []
        # A float's extreme takes several instructions for each term, and that of its key takes one.
        by_keys = fold.op in ("min", "max") and fold.dtype.is_float
        own_fold, value = (fold.of_keys, fold.key(value)) if by_keys else (fold, value)
        in_some_order = self.in_order if fold.is_ordered else self.in_any_order
        own = in_some_order(own_fold, own_fold.or_nothing(self.is_term, value), holding)
        combining, (combined,) = self.team.combine(own_fold, [own], self.grid)
        block = (*self.body, *combining, put(total, 0, fold.from_key(combined) if by_keys else combined))
        if is_rare:
            block = (put(total, 0, fold.identity), *self.if_any(value.args[0], block))
        self.body = [*before, *block]
        return get(total)

    def if_any(self, test: Expr, block: Block) -> Block:
        """The whole group runs the block, barriers and all, if the test holds for any of its items."""
        flag = self.grid.memory(f"{self.name}.is_needed", U8, 2, "group")
        # Items that do not need it write a spare cell, since PoCL lets the first item take such a branch for all.
        vote = (put(flag, 0, const(0, U8)), Barrier(), put(flag, select(test, 0, 1), const(1, U8)), Barrier())
        return *vote, If(eq(get(flag), 1), block)

    def in_any_order(self, fold: Fold, value: Expr, holding: tuple[Write, ...]) -> Expr:
        """Returns the member's total."""
        own = self.grid.memory(f"{fold.name}.own", fold.dtype, 1, "item")
        run = self.grid.memory(f"{fold.name}.run", fold.dtype, self.steps, "item")
        adding = put(own, 0, apply(fold.op, get(own), in_pairs(fold.op, [get(run, k) for k in range(self.steps)])))
        self.body.append(put(own, 0, fold.identity))
        self.each_term(Store((*holding, *put(run, self.step, value).writes)), then=(adding,))
        return get(own)

    def in_order(self, fold: Fold, value: Expr, holding: tuple[Write, ...]) -> Expr:
        """Through local memory, so that each member combines neighbouring terms, and then neighbouring totals."""
        team, size, steps = self.team, self.team.group_size, self.steps
        run = self.grid.memory(f"{fold.name}.run", fold.dtype, steps, "item")
        is_alone = team.width.equals(1)
        if is_alone:
            sums = self.grid.memory(f"{fold.name}.runs", fold.dtype, self.batches, "item")
        else:
            sums = self.grid.local("runs", fold.dtype, self.batches * size)
        rank = const(0) if is_alone else team.rank
        total = select(self.has_batch, in_pairs(fold.op, [get(run, k) for k in range(steps)]), fold.identity)
        to_sums = put(sums, (rank - team.member) * self.batches + BATCH * team.width + team.member, total)
        if self.is_spread and not is_alone:
            cells = self.grid.local("cells", fold.dtype, size * steps)
            to_cell = put(cells, (rank - team.member) * steps + STEP * team.width + team.member, value)
            to_run = repeat(LANE, steps, put(run, LANE, get(cells, rank * steps + LANE)))
            self.each_term(
                Store((*holding, *to_cell.writes)), after_each_batch=(Barrier(), *to_run, to_sums, Barrier())
            )
        else:
            self.each_term(Store((*holding, *put(run, self.step, value).writes)), after_each_batch=(to_sums,))
            self.body += [] if is_alone else [Barrier()]
        return in_pairs(fold.op, [get(sums, rank * self.batches + k) for k in range(self.batches)])


def _certain(roots: Iterable[Expr], is_wanted: Callable[[Expr], bool]) -> list[Expr]:
    """The outermost wanted nodes among those that are evaluated whatever the position."""
    nodes = walk(*roots, operands=lambda node: () if is_wanted(node) else certain_operands(node))
    return list(filter(is_wanted, nodes))
