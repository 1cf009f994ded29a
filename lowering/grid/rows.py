"""A row that a team holds in its registers while it is reduced, once or several times, and perhaps written back."""

from collections.abc import Callable, Iterable, Sequence

from tdsl.lowering.grid.chunks import MAX_ITEM_COST, STEP
from tdsl.lowering.grid.domain import ITEM, Grid, flattener, get, loads_in, put, repeat, unravel
from tdsl.lowering.grid.teams import Fold, Team, power_of_two_above
from tdsl.lowering.ir.build import apply, ceil_div, eq, in_pairs, le, lt, maximum, minimum, product
from tdsl.lowering.ir.cost import cost
from tdsl.lowering.ir.expr import Expr, const, read, var, walk
from tdsl.lowering.ir.loops import Barrier, Block, If, Node, Store, Write
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.passes.flatten import flat_offset

MAX_STEPS = 32  # the elements that one item holds
MAX_HELD = 2  # values for each of them
COLUMN = var("grid.column")


class RowBlock:
    """Builds the statements for up to `capacity` elements of a row. Neighbouring members take neighbouring elements."""

    def __init__(self, name: str, values: Sequence[Expr], itemsize: int, length: Expr, grid: Grid) -> None:
        self.name, self.length, self.grid = name, length, grid
        size, self.steps = grid.group_size, MAX_STEPS
        while self.steps > 1 and (
            self.steps * cost(*values) > MAX_ITEM_COST
            or (self.steps + 4) * size * itemsize > grid.machine.local_bytes
            or (length.is_const and self.steps > length.attr)
        ):
            self.steps //= 2
        self.capacity = size * self.steps
        # A team of eight still reads whole sectors of memory.
        width = maximum(ceil_div(length, self.steps), minimum(ceil_div(length, 8), 8))
        self.team = Team(minimum(power_of_two_above(width), size), size)
        self.body: list[Node] = []

    def begin(self, values: Sequence[Expr], position: dict[Expr, Expr], axis: Expr, start: Expr) -> None:
        """Starts the loads of the values that will be worked through, all before any is needed."""
        self.column = start + STEP * self.team.width + self.team.member
        self.values = list(map(substitution(position | {axis: self.column}), values))
        loads = [node for node in _certain(self.values[:1], lambda node: node.op == "load") if node.uses(STEP)]
        if 0 < len(loads) <= MAX_HELD and not any(node.args[0].reads_memory for node in loads):
            self.each_element((self.hold(loads, 0),))

    def hold(self, nodes: Sequence[Expr], first_user: int) -> Store:
        """A store that keeps these nodes in registers, from where the values that follow then take them."""
        memories = {node: self.grid.memory(f"{self.name}.held", node.dtype, self.steps, "item") for node in nodes}
        self.replace({node: get(memory, STEP) for node, memory in memories.items()}, first_user)
        return Store(tuple(Write(memory.name, STEP, node) for node, memory in memories.items()))

    def replace(self, replacements: dict[Expr, Expr], first_user: int) -> None:
        self.values[first_user:] = map(substitution(replacements), self.values[first_user:])

    def each_element(self, present: Block, absent: Block = ()) -> None:
        self.body.append(repeat(STEP, self.steps, If(lt(self.column, self.length), present, absent)))

    def value(self, k: int) -> Expr:
        """With what the whole row has in common, such as the reciprocal of its sum, worked out beforehand."""

        def is_common(node: Expr) -> bool:
            from_team = all(each.attr[0] not in self.grid.buffers for each in loads_in(node))
            return not node.uses(STEP) and node.reads_memory and node.dtype is not INDEX and from_team

        for node in _certain([self.values[k]], is_common):
            memory = self.grid.memory(f"{self.name}.common", node.dtype, 1, "item")
            self.body.append(put(memory, 0, node))
            self.replace({node: get(memory)}, k)
        return self.values[k]

    def reduce(self, fold: Fold, k: int) -> Expr:
        """Adds the statements that reduce one of the values. Returns the total."""
        value, later = self.value(k), set(walk(*self.values[k + 1 :]))
        shared = _certain([value], lambda node: node in later and node.uses(STEP) and node.dtype is not INDEX)
        kept = self.hold([node for node in shared if cost(node) > 8][:MAX_HELD], k + 1).writes
        if fold.is_ordered:
            # Each member goes on with a run of neighbours. A spare cell after each run keeps them in different banks.
            cells = self.grid.memory(f"{fold.name}.cells", fold.dtype, self.capacity + self.team.group_size, "group")
            within = STEP * self.team.width + self.team.member
            cell = (ITEM - self.team.member) * (self.steps + 1) + within + within // self.steps
            self.each_element((Store(put(cells, cell, value).writes + kept),), (put(cells, cell, fold.identity),))
            self.body.append(Barrier())
            own = in_pairs(fold.op, [get(cells, ITEM * (self.steps + 1) + step) for step in range(self.steps)])
        else:
            running = self.grid.memory(f"{fold.name}.own", fold.dtype, 1, "item")
            self.body.append(put(running, 0, fold.identity))
            own = get(running)
            self.each_element((Store(put(running, 0, apply(fold.op, own, value)).writes + kept),))
        block, total = self.team.combine(fold, own, self.grid)
        self.body += block
        return total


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


def launch_rows(stages: Sequence[Stage], grid: Grid) -> Expr:
    """One launch for reductions of the same rows and a last stage that uses them. Returns when it is the one to run."""
    first, last = stages[0], stages[-1]
    assert first.reduction
    length, rows = first.reduction.extent, product(first.shape)
    # Until it is known, a row's total is a variable's stand-in: a load that no position changes.
    totals = {stage.name: Expr("load", stage.dtype, (const(0),), (stage.name, (0,))) for stage in stages[:-1]}
    flat, values = flattener(grid.buffers), []
    for stage in stages:
        body = substitute(stage.body, dict(zip(stage.extents, (*first.axes, COLUMN))))
        values.append(flat(substitute(body, {read(name, t.dtype, first.axes): t for name, t in totals.items()})))

    itemsize = sum(stage.dtype.itemsize for stage in stages if stage.reduction and stage.reduction.op in ("add", "mul"))
    block = RowBlock(last.name, values, itemsize, length, grid)
    team, fits = block.team, le(length, block.capacity)
    position = unravel(minimum(team.number, rows - 1), dict(zip(first.axes, first.shape)))
    block.begin(values, position, COLUMN, const(0))
    for k, stage in enumerate(stages):
        if stage.reduction:
            total = block.reduce(Fold(stage.name, stage.reduction.op, stage.dtype), k)
            block.replace({totals[stage.name]: total} if stage is not last else {}, k)
    at = [position[axis] for axis in first.axes] + [block.column] * (not last.reduction)
    store = Store(
        (Write(last.name, flat_offset(grid.buffers[last.name], at), total if last.reduction else block.value(-1)),)
    )
    if last.reduction:
        block.body.append(If(eq(team.member, 0) & lt(team.number, rows), (store,)))
    else:
        block.body.append(
            If(lt(team.number, rows), (repeat(STEP, block.steps, If(lt(block.column, length), (store,))),))
        )
    grid.launch(last.name, team.groups(rows), team.group_size, tuple(block.body), fits & lt(0, rows))
    return fits
