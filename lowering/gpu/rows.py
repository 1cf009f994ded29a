"""A row that a team holds in its registers while it is reduced, once or several times, and perhaps written back."""

from collections.abc import Callable, Iterable, Sequence

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.gpu.domain import (
    ITEM,
    LANE,
    MAX_ITEM_COST,
    STEP,
    Grid,
    flattener,
    get,
    loads_in,
    put,
    repeat,
    unravel,
)
from tdsl.lowering.gpu.teams import Fold, Team, power_of_two_above
from tdsl.lowering.ir.build import FALSE, apply, ceil_div, eq, in_pairs, le, lt, maximum, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, load, read, var, walk
from tdsl.lowering.ir.loops import Barrier, Block, If, Node, Store, Write
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.flatten import flat_offset

MAX_STEPS, MAX_BATCHES = 8, 4  # an item takes its elements in batches, each of them straight code
MAX_HELD = 2  # values for each element
WORTH_HOLDING = 8  # instructions
COLUMN, BATCH = var("grid.column"), var("grid.batch")


class RowBlock:
    """Builds the statements for up to `capacity` elements of a row. Neighbouring members take neighbouring elements.

    Past the row's end they take its last element again, which needs no branch.
    """

    def __init__(
        self, name: str, values: Sequence[Expr], folds: Sequence[Fold], length: Expr, grid: Grid, size: int
    ) -> None:
        self.name, self.values, self.length, self.grid = name, list(values), length, grid
        self.steps, self.batches = MAX_STEPS, MAX_BATCHES
        while self.steps > 1 and self.steps * self.batches * cost(*values) > MAX_ITEM_COST:
            self.steps //= 2

        def local_bytes() -> int:
            cells = [(self.steps + self.batches) * fold.is_ordered + Team.CELLS for fold in folds]
            return size * sum(count * fold.dtype.itemsize for count, fold in zip(cells, folds))

        while local_bytes() > grid.machine.local_bytes and size > 1:
            if self.steps > 2:
                self.steps //= 2
            else:
                size = grid.smaller_group(size, name)
        self.capacity = size * self.steps * self.batches
        # A team of eight still reads whole sectors of memory.
        width = maximum(ceil_div(length, self.steps * self.batches), minimum(ceil_div(length, self.steps), 8))
        self.team = Team(minimum(power_of_two_above(width), size), size)
        self.body: list[Node] = []

    def place(self, position: dict[Expr, Expr], axis: Expr, start: Expr) -> None:
        """Says which row the team has, and where in it the block starts."""
        batch = start + BATCH * self.steps * self.team.width
        self.has_batch, self.column = lt(batch, self.length), batch + STEP * self.team.width + self.team.member
        self.replace(position | {axis: minimum(self.column, self.length - 1)})

    def replace(self, replacements: dict[Expr, Expr]) -> None:
        self.values = list(map(substitution(replacements), self.values))

    def each_element(self, statement: Node, after_each_batch: Block = ()) -> None:
        batch = If(self.has_batch, repeat(STEP, self.steps, statement))
        self.body += repeat(BATCH, self.batches, batch, *after_each_batch)

    def load_early(self) -> None:
        """Starts all the first value's loads before any is needed."""
        loads = [node for node in _certain(self.values[:1], lambda node: node.op == "load") if node.uses(STEP)]
        if 0 < len(loads) <= MAX_HELD and not any(node.args[0].reads_memory for node in loads):
            self.each_element(Store(self.hold(loads)))

    def hold(self, nodes: Sequence[Expr]) -> tuple[Write, ...]:
        """Writes that keep these nodes in registers, from where the remaining values then take them."""
        count, at = self.batches * self.steps, BATCH * self.steps + STEP
        memories = {node: self.grid.memory(f"{self.name}.held", node.dtype, count, "item") for node in nodes}
        self.replace({node: get(memory, at) for node, memory in memories.items()})
        return tuple(Write(memory.name, at, node) for node, memory in memories.items())

    def take(self, count: int) -> list[Expr]:
        """The next values, with what a whole row has in common, such as the reciprocal of its sum, worked out first."""

        def is_common(node: Expr) -> bool:
            if node.uses(STEP) or not node.reads_memory or node.dtype is INDEX:
                return False
            return all(each.attr[0] not in self.grid.buffers for each in loads_in(node))

        for node in _certain(self.values[:count], is_common):
            memory = self.grid.memory(f"{self.name}.common", node.dtype, 1, "item")
            self.body.append(put(memory, 0, node))
            self.replace({node: get(memory)})
        taken, self.values = self.values[:count], self.values[count:]
        return taken

    def reduce(self, fold: Fold, count: int = 1) -> list[Expr]:
        """Adds the statements that reduce the next values, together. Returns their totals."""
        values, later = self.take(count), set(walk(*self.values))
        shared = _certain(values, lambda node: node in later and node.uses(STEP) and node.dtype is not INDEX)
        writes = list(self.hold([node for node in shared if cost(node) > WORTH_HOLDING][:MAX_HELD]))
        owns, between = [], list[Node]()
        for value in values:
            value = fold.or_nothing(lt(self.column, self.length), value)
            if fold.is_ordered:
                own = self.in_order(fold, value, writes, between)
            else:
                running = self.grid.memory(f"{fold.name}.own", fold.dtype, 1, "item")
                self.body.append(put(running, 0, fold.identity))
                writes += put(running, 0, apply(fold.op, own := get(running), value)).writes
            owns.append(own)
        self.each_element(Store(tuple(writes)), (Barrier(), *between, Barrier()) if between else ())
        block, totals = self.team.combine(fold, owns, self.grid)
        self.body += block
        return totals

    def in_order(self, fold: Fold, value: Expr, writes: list[Write], between: list[Node]) -> Expr:
        """Twice through local memory, so that each member gets neighbours to combine. Returns the member's total."""
        team, size = self.team, self.team.group_size
        cells = self.grid.memory(f"{fold.name}.cells", fold.dtype, size * self.steps, "group")
        run = self.grid.memory(f"{fold.name}.run", fold.dtype, self.steps, "item")
        sums = self.grid.memory(f"{fold.name}.runs", fold.dtype, size * self.batches, "group")
        writes += put(cells, (ITEM - team.member) * self.steps + STEP * team.width + team.member, value).writes
        total = select(self.has_batch, in_pairs(fold.op, [get(run, k) for k in range(self.steps)]), fold.identity)
        between += repeat(LANE, self.steps, put(run, LANE, get(cells, ITEM * self.steps + LANE)))
        between.append(put(sums, (ITEM - team.member) * self.batches + BATCH * team.width + team.member, total))
        return in_pairs(fold.op, [get(sums, ITEM * self.batches + k) for k in range(self.batches)])


def _certain(roots: Iterable[Expr], is_wanted: Callable[[Expr], bool]) -> list[Expr]:
    """The outermost wanted nodes among those that are evaluated whatever the position."""
    wanted = []

    def operands(node: Expr) -> Sequence[Expr]:
        if is_wanted(node):
            wanted.append(node)
            return ()
        return node.args[:1] if node.op == "when" else node.args[::2] if node.op == "rarely" else node.args

    list(walk(*roots, operands=operands))
    return wanted


def launch_rows(stages: Sequence[Stage], epilogue: Stage | None, grid: Grid) -> Expr:
    """One launch for reductions of the same rows and a last stage that uses them. Returns when it is the one to run."""
    last = stages[-1]
    *axes, column = last.extents
    length, rows = last.extents[column], product(last.extents[axis] for axis in axes)
    folds = [Fold(stage.name, stage.reduction.op, stage.dtype) for stage in stages if stage.reduction]
    # Until the statements for a row's total are there, a load that no position changes stands for it.
    totals = {fold: load(fold.name, fold.dtype, const(0)) for fold in folds}
    reads = substitution({read(fold.name, fold.dtype, axes): total for fold, total in totals.items()})
    bodies = [substitute(stage.body, dict(zip(stage.extents, (*axes, COLUMN)))) for stage in stages]
    values = [*map(flattener(grid.buffers), map(reads, bodies))]
    blocks = [RowBlock(last.name, values, folds, length, grid, grid.group_size)]
    if not grid.program.schedule.work_group and 2 * grid.group_size <= grid.machine.max_work_group:
        # Larger groups hold longer rows, but are slower on short ones.
        blocks.append(RowBlock(last.name, values, folds, length, grid, 2 * grid.group_size))
    is_served = FALSE
    for block in blocks:
        if block is blocks[0] or block.capacity > blocks[0].capacity:
            _work_through(block, totals, last, epilogue, grid)
            fits, team = le(length, block.capacity), block.team
            when = fits & ~is_served & lt(0, rows)
            grid.launch(last.name, team.groups(rows), team.group_size, tuple(block.body), when)
            is_served = fits
    return is_served


def _work_through(block: RowBlock, totals: dict[Fold, Expr], last: Stage, epilogue: Stage | None, grid: Grid) -> None:
    row = dict(list(last.extents.items())[:-1])
    team, rows, name = block.team, product(row.values()), (epilogue or last).name
    position = unravel(minimum(team.number, rows - 1), row)
    block.place(position, COLUMN, const(0))
    block.load_early()
    for fold, stand_in in totals.items():
        (total,) = block.reduce(fold)
        block.replace({stand_in: total})

    def store(value: Expr, *column: Expr) -> Block:
        offset = flat_offset(grid.buffers[name], [*(position[axis] for axis in row), *column])
        return (Store((Write(name, offset, value),)),)

    if last.reduction:
        total = substitute(epilogue.body, {epilogue.reads[0]: total}) if epilogue else total
        block.body.append(If(eq(team.member, 0) & lt(team.number, rows), store(total)))
    else:
        is_inside = lt(block.column, select(lt(team.number, rows), block.length, 0))
        block.each_element(If(is_inside, store(block.take(1)[0], block.column)))
