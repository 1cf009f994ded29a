"""Launches for one reduction of any length: parts of it first, and then, if there were several, their totals."""

from dataclasses import replace

from tdsl.lowering.grid.chunks import MAX_ITEM_COST, MEMBER
from tdsl.lowering.grid.domain import GROUP, ITEM, LANE, Domain, Grid, domain_of, get, put, repeat, slope, unravel
from tdsl.lowering.grid.interior import Interior, all_hold
from tdsl.lowering.grid.rows import RowBlock
from tdsl.lowering.grid.teams import Fold, Team, accumulate, in_lanes, power_of_two_above
from tdsl.lowering.ir.build import TRUE, ceil_div, eq, lt, maximum, minimum, product, select
from tdsl.lowering.ir.cost import cost, typical
from tdsl.lowering.ir.expr import Expr, const, var
from tdsl.lowering.ir.loops import Block, If, Memory, Node, Store, Write
from tdsl.lowering.ir.program import Program, Stage, is_short
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.passes.geometry import geometry

# A reduction is cut into parts until there are this many items, unless that leaves each with too little to do.
ENOUGH_ITEMS, SHORTEST_PART = 1 << 16, 128
PART = var("grid.part")


def runs_along(stage: Stage, program: Program) -> bool:
    """Whether the values to be combined lie side by side in memory."""
    return stage.reduction is not None and geometry(replace(stage, keys=()), program).vector is stage.reduction.axis


def launch_reduction(stage: Stage, grid: Grid, when: Expr = TRUE) -> None:
    reducer = _Reducer(stage, grid, when)
    if runs_along(stage, grid.program):
        reducer.along()
    else:
        reducer.across()
    if reducer.partials:
        reducer.finish(reducer.partials)


class _Reducer:
    def __init__(self, stage: Stage, grid: Grid, when: Expr) -> None:
        assert stage.reduction
        self.grid, self.fold = grid, Fold(stage.name, stage.reduction.op, stage.dtype)
        self.axis, self.length = stage.reduction.axis, stage.reduction.extent
        self.domain: Domain = domain_of([stage], grid.buffers)
        self.write, self.when = self.domain.writes[0], when & lt(0, self.domain.count)
        self.parts = const(1)
        self.partials: Memory | None = None

    def cut(self, part: Expr) -> None:
        self.parts = maximum(ceil_div(self.length, part), 1)
        if not self.parts.equals(1):
            size = select(self.when & lt(1, self.parts), self.parts * self.domain.count, 0)
            self.partials = self.grid.memory(f"{self.fold.name}.parts", self.fold.dtype, size, "call")

    def deliver(self, position: dict[Expr, Expr], total: Expr, lanes: int = 1) -> Node:
        """A part's total goes to the result if it is the only one."""
        result = in_lanes(lanes, Store((Write(self.write.memory, substitute(self.write.offset, position), total),)))
        if self.partials is None:
            return result
        number = position[PART]
        for axis, extent in self.domain.extents.items():
            number = number * extent + position[axis]
        return If(eq(self.parts, 1), (result,), (in_lanes(lanes, put(self.partials, number, total)),))

    def along(self) -> None:
        """A team for each part of each row."""
        block = RowBlock(self.fold.name, [self.write.value], self.fold.dtype.itemsize, self.length, self.grid)
        self.cut(const(block.capacity))
        teams = self.parts * self.domain.count
        position = unravel(minimum(block.team.number, teams - 1), {PART: self.parts, **self.domain.extents})
        block.begin([self.write.value], position, self.axis, position[PART] * block.capacity)
        total = block.reduce(self.fold, 0)
        block.body.append(If(eq(block.team.member, 0) & lt(block.team.number, teams), (self.deliver(position, total),)))
        self.grid.launch(self.fold.name, block.team.groups(teams), block.team.group_size, (*block.body,), self.when)

    def across(self) -> None:
        """An item for each part of a few neighbouring results."""
        axis, width = list(self.domain.extents.items())[-1]
        lanes, work = self.useful_lanes(axis), cost(self.write.value)
        leaf = 8 if work * lanes * 8 <= MAX_ITEM_COST // 4 else 1
        chunks = self.domain.extents | {axis: ceil_div(width, lanes)}
        part = const(SHORTEST_PART)
        if not (self.length.is_const and self.length.attr <= SHORTEST_PART):
            wanted = ceil_div(const(ENOUGH_ITEMS), product(chunks.values()))
            part = power_of_two_above(maximum(ceil_div(self.length, wanted), SHORTEST_PART))
        self.cut(part)
        size, items = self.grid.group_size, self.parts * product(chunks.values())
        position = unravel(GROUP * size + ITEM, {PART: self.parts, **chunks})
        first, start = position[axis] * lanes, position[PART] * part

        def reduce(value: Expr, at: dict[Expr, Expr], lanes: int, leaf: int) -> Block:
            stop = minimum(start + part, self.length)
            block, total = accumulate(
                self.fold, lambda k: substitute(value, {self.axis: k}), start, stop, self.grid, leaf, lanes
            )
            return (*block, self.deliver(at, total, lanes))

        at, middle = position | {axis: first + LANE}, typical(items) // 2 + typical(chunks[axis]) // 2
        interior = Interior(lanes, {GROUP: middle // size, ITEM: middle % size}, self.grid.buffers)
        found = interior.of([substitute(self.write.value, at)]) if lanes > 1 else None
        # What holds at both ends of the reduced axis holds in between, if it changes steadily.
        is_steady = found is not None and all(slope(gap, self.axis) for gap in found[1])
        one = position | {axis: first + MEMBER}
        single = reduce(substitute(self.write.value, one), one, 1, 1 if is_steady else leaf)
        body: Node = repeat(MEMBER, minimum(width - first, lanes), *single)
        if found and is_steady:
            needs = [substitute(gap, {self.axis: end}) for gap in found[1] for end in (const(0), self.length - 1)]
            body = If(all_hold([width - first - lanes, *needs]), reduce(found[0][0], at, lanes, leaf), (body,))
        body = If(lt(GROUP * size + ITEM, items), (body,))
        self.grid.launch(self.fold.name, ceil_div(items, size), size, (body,), self.when)

    def useful_lanes(self, axis: Expr) -> int:
        if is_short(self.domain.extents[axis]) or slope(self.write.offset, axis) is not const(1):
            return 1
        return self.grid.program.schedule.vector or (4 if 4 * cost(self.write.value) <= MAX_ITEM_COST else 1)

    def finish(self, partials: Memory) -> None:
        """A team for each result, whose members each take a range of its parts."""
        team = Team(minimum(power_of_two_above(ceil_div(self.parts, 4)), self.grid.group_size), self.grid.group_size)
        share, count = power_of_two_above(ceil_div(self.parts, team.width)), self.domain.count
        number, start = minimum(team.number, count - 1), team.member * share
        stop = minimum(start + share, self.parts)
        block, own = accumulate(self.fold, lambda k: get(partials, k * count + number), start, stop, self.grid, 4)
        combining, total = team.combine(self.fold, own, self.grid)
        offset = substitute(self.write.offset, unravel(number, self.domain.extents))
        store = If(eq(team.member, 0) & lt(team.number, count), (Store((Write(self.write.memory, offset, total),)),))
        when = self.when & lt(1, self.parts)
        self.grid.launch(partials.name, team.groups(count), team.group_size, (*block, *combining, store), when)
