"""One launch for several stages that run over the same terms, as those of a softmax do.

top[i] = max over r of x[i, r]                  a team for each i:
sum[i] = add over r of exp(x[i, r] - top[i])  ->    loads x[i, :] into its members' registers,
out[i, j] = exp(x[i, j] - top[i]) / sum[i]          reduces it twice, and writes out[i, :]
"""

from collections.abc import Sequence
from contextlib import suppress

from tdsl.lowering.analysis.cost import cost, outermost
from tdsl.lowering.errors import Error
from tdsl.lowering.gpu.fusions import Fusion
from tdsl.lowering.gpu.grid import LANE, STEP, USUAL_GROUP, Grid, get, only_if, put, repeat, unravel
from tdsl.lowering.gpu.reductions import runs_along
from tdsl.lowering.gpu.shares import BATCH, MAX_TERMS, Room, Shares
from tdsl.lowering.gpu.teams import Fold, if_any
from tdsl.lowering.gpu.terms import Terms, stand_in
from tdsl.lowering.ir.build import FALSE, TRUE, apply, eq, in_pairs, lt, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.loops import Barrier, Block, If, Node, Store, Write, storing
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import INDEX

MAX_HELD = 2  # values for each term
FIXED_WIDTHS = 16, 32
WORTH_HOLDING = 8  # instructions


def launch_fused(fusion: Fusion, grid: Grid) -> Expr:
    """Returns the test of sizes for when a team can hold all the terms. Otherwise nothing runs."""
    is_along = runs_along(fusion.stages[0], grid.buffers)
    sizes = [grid.group_size]
    if not grid.program.schedule.work_group:
        # A larger group holds more terms, but waits longer at its barriers.
        smaller = [grid.group_size // 2] if is_along and grid.group_size >= USUAL_GROUP and fusion.loops else []
        larger = [2 * grid.group_size] if 2 * grid.group_size <= grid.machine.max_work_group else []
        sizes = [*smaller, grid.group_size, *larger]
    plain, results = Terms.of(fusion, grid), product(fusion.loops.values())
    choices = [(plain, sizes)]
    if is_along and (in_vectors := plain.in_vectors(grid.machine)):
        choices.insert(0, (in_vectors, list(dict.fromkeys((sizes[0], sizes[-1])))))
    is_served = FALSE
    for terms, own_sizes in choices:
        fitted = FALSE
        for shares in _growing_shares(fusion, terms, grid, own_sizes, is_along):
            when, team = shares.fits & ~fitted & ~is_served & lt(0, results), shares.team
            if shares.fits is not fitted and not when.equals(False):
                builder = _Builder(fusion, shares, grid)
                grid.launch(builder.name, team.groups(results), team.group_size, builder.build(), when)
            fitted = shares.fits
        is_served |= fitted
    return is_served


def _growing_shares(fusion: Fusion, terms: Terms, grid: Grid, sizes: list[int], is_along: bool) -> list[Shares]:
    """Each holds more terms than the last. Where local memory is short, a larger group may hold fewer, or none."""
    found: list[Shares] = []
    for room in _rooms(fusion, terms, sizes, is_along):
        with suppress(Error):
            shares = Shares(fusion, terms, grid, is_along, room)
            if found and found[-1].capacity < shares.capacity <= 2 * found[-1].capacity and not room.members:
                shares = Shares(fusion, terms, grid, is_along, room._replace(members=room.group_size))  # it needs all
            if not found or shares.capacity > found[-1].capacity:
                found.append(shares)
    return found


def _rooms(fusion: Fusion, terms: Terms, sizes: list[int], is_along: bool) -> list[Room]:
    if not is_along and not fusion.normalizes:  # with more registers for each item, two groups still run at once
        return [Room(sizes[0]), Room(sizes[0], most_terms=2 * MAX_TERMS), *map(Room, sizes[1:])]
    # Narrow elements taken one by one wait on their addresses, which a constant width makes cheap.
    is_narrow = is_along and terms.lanes == 1 and terms.in_a_word > 1 and not product(terms.loops.values()).is_const
    return [*(Room(sizes[0], members) for members in FIXED_WIDTHS if is_narrow and fusion.loops), *map(Room, sizes)]


class _Builder:
    """Past the end of the terms a member takes the last one again, which needs no branch."""

    def __init__(self, fusion: Fusion, shares: Shares, grid: Grid) -> None:
        self.fusion, self.shares, self.grid, self.name = fusion, shares, grid, fusion.operations[-1].stage.name
        self.team, self.step, self.steps, self.batches = shares.team, shares.step, shares.steps, shares.batches
        self.values, self.body = shares.terms.values, list[Node]()

    def build(self) -> Block:
        team, results = self.team, product(self.fusion.loops.values())
        position, exists = unravel(minimum(team.number, results - 1), self.fusion.loops), lt(team.number, results)
        self.replace(position | self.shares.position(clamped=True))
        self.load_early()
        placed, delivery = substitution(position | self.shares.position(clamped=False)), list[Write]()
        for fused, offset in zip(self.fusion.operations, map(placed, self.shares.terms.offsets)):
            stage = fused.stage
            if fused.is_total:
                total = self.reduce(Fold.of(stage)) if stage.reduction else self.take()
                self.replace({stand_in(stage): total})
                delivery += [Write(stage.name, offset, total)] if stage.place == "store" else []
            else:
                self.each_term(Store((Write(stage.name, offset, self.take()),)), self.shares.is_term & exists)
        return (*self.body, *([If(eq(team.member, 0) & exists, (Store(tuple(delivery)),))] if delivery else []))

    def replace(self, replacements: dict[Expr, Expr]) -> None:
        self.values = list(map(substitution(replacements), self.values))

    def each_term(self, store: Store, test: Expr = TRUE, then: Block = (), after_each_batch: Block = ()) -> None:
        if test.uses(self.step):
            steps = repeat(self.step, self.steps, If(test, (store,)))
        else:
            steps = only_if(test, *repeat(self.step, self.steps, store))
        self.body += repeat(BATCH, self.batches, If(self.shares.has_batch, steps + then), *after_each_batch)

    def load_early(self) -> None:
        """Starts all the first value's loads before any is needed."""
        loads = [node for node in outermost(self.values[:1], lambda node: node.op == "load") if node.uses(self.step)]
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

        common = outermost(self.values[:1], is_common)
        memories = {node: self.grid.memory(f"{self.name}.common", node.dtype, 1, "item") for node in common}
        self.body += storing(Write(memory.name, const(0), node) for node, memory in memories.items())
        self.replace({node: get(memory) for node, memory in memories.items()})
        return self.values.pop(0)

    def reduce(self, fold: Fold) -> Expr:
        """Adds the statements that reduce the next value. Returns its total."""
        value, later = self.take(), set(walk(*self.values))
        guard = fold.guard_of(value, self.step)
        total = self.grid.memory(f"{fold.name}.total", fold.dtype, 1, "item")
        shared = outermost([value], lambda node: node in later and node.uses(self.step) and node.dtype is not INDEX)
        holding = self.hold([node for node in shared if cost(node) > WORTH_HOLDING][:MAX_HELD])
        before, self.body = self.body, []
        own_fold = fold.as_integers
        value = value if own_fold == fold else fold.key(value)
        in_some_order = self.in_order if fold.is_ordered else self.in_any_order
        own = in_some_order(own_fold, own_fold.or_nothing(self.shares.is_term, value), holding)
        combining, (combined,) = self.team.combine(own_fold, [own], self.grid)
        block = (*self.body, *combining, put(total, 0, combined if own_fold == fold else fold.from_key(combined)))
        if guard:
            block = (put(total, 0, fold.nothing), *if_any(guard, block, self.grid))
        self.body = [*before, *block]
        return get(total)

    def in_any_order(self, fold: Fold, value: Expr, holding: tuple[Write, ...]) -> Expr:
        """Returns the member's total."""
        own = self.grid.memory(f"{fold.name}.own", fold.dtype, 1, "item")
        run = self.grid.memory(f"{fold.name}.run", fold.dtype, self.steps, "item")
        adding = put(own, 0, apply(fold.op, get(own), in_pairs(fold.op, [get(run, k) for k in range(self.steps)])))
        self.body.append(put(own, 0, fold.nothing))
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
        total = select(self.shares.has_batch, in_pairs(fold.op, [get(run, k) for k in range(steps)]), fold.nothing)
        to_sums = put(sums, (rank - team.member) * self.batches + BATCH * team.width + team.member, total)
        if self.shares.is_spread and not is_alone:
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
