"""Launches for one reduction of any length: parts of it first, and then, if there were several, their totals."""

from dataclasses import replace

from tdsl.lowering.analysis.cost import cost, typical
from tdsl.lowering.gpu.domain import (
    GROUP,
    ITEM,
    LANE,
    MAX_ITEM_COST,
    MEMBER,
    Grid,
    domain_of,
    get,
    positions,
    put,
    repeat,
    slope,
    split_channels,
    unravel,
)
from tdsl.lowering.gpu.interior import Interior, all_hold
from tdsl.lowering.gpu.rows import RowBlock
from tdsl.lowering.gpu.teams import Fold, Team, accumulate, power_of_two_above
from tdsl.lowering.ir.build import TRUE, ceil_div, eq, lt, maximum, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, read, var
from tdsl.lowering.ir.loops import Block, If, Memory, Node, Store, Write
from tdsl.lowering.ir.program import Program, Stage, is_short
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.geometry import geometry

# A reduction is cut into parts until there are this many items, unless that leaves each with too little to do.
ENOUGH_ITEMS, SHORTEST_PART = 1 << 16, 128
MAX_CHANNELS = 4  # reduced together by one team
PART = var("grid.part")


def runs_along(stage: Stage, program: Program) -> bool:
    """Whether the values to be combined lie side by side in memory."""
    return stage.reduction is not None and geometry(replace(stage, keys=()), program).vector is stage.reduction.axis


def launch_reduction(stage: Stage, grid: Grid, when: Expr = TRUE, epilogue: Stage | None = None) -> None:
    """An `epilogue` is a function of each total alone, and is what gets stored."""
    reducer = _Reducer(stage, grid, when, epilogue)
    if runs_along(stage, grid.program):
        reducer.along()
    else:
        reducer.across()
    if reducer.partials:
        reducer.finish(reducer.partials)


class _Reducer:
    def __init__(self, stage: Stage, grid: Grid, when: Expr, epilogue: Stage | None) -> None:
        assert stage.reduction
        self.grid, self.fold = grid, Fold(stage.name, stage.reduction.op, stage.dtype)
        self.axis, self.length = stage.reduction.axis, stage.reduction.extent
        self.total = read(stage.name, stage.dtype, (epilogue or stage).axes)
        self.epilogue = epilogue.body if epilogue else self.total
        self.domain = domain_of([replace(stage, name=(epilogue or stage).name)], grid.buffers)
        self.write, self.when = self.domain.writes[0], when & lt(0, self.domain.volume)
        self.parts = const(1)
        self.partials: Memory | None = None

    def cut(self, part: Expr) -> None:
        if not (self.length.is_const and self.length.attr <= (part.attr if part.is_const else SHORTEST_PART)):
            self.parts = maximum(ceil_div(self.length, part), 1)
            size = select(self.when & lt(1, self.parts), self.parts * self.domain.volume, 0)
            self.partials = self.grid.memory(f"{self.fold.name}.parts", self.fold.dtype, size, "call")

    def result(self, position: dict[Expr, Expr], total: Expr) -> Store:
        value = substitute(self.epilogue, {self.total: total})
        return Store((Write(self.write.memory, substitute(self.write.offset, position), value),))

    def deliver(self, position: dict[Expr, Expr], total: Expr, lanes: int = 1) -> Block:
        """A part's total goes to the result if it is the only one."""
        result = repeat(LANE, lanes, self.result(position, total))
        if self.partials is None:
            return result
        number = position[PART]
        for axis, extent in self.domain.extents.items():
            number = number * extent + position[axis]
        return (If(eq(self.parts, 1), result, repeat(LANE, lanes, put(self.partials, number, total))),)

    def along(self) -> None:
        """A team for each part of each row."""
        outer, channels = split_channels(self.domain.extents, MAX_CHANNELS, keep=0)
        each = list(positions(channels))
        values = [substitute(self.write.value, channel) for channel in each]
        block = RowBlock(self.fold.name, values, [self.fold] * len(each), self.length, self.grid, self.grid.group_size)
        self.cut(const(block.capacity))
        team, teams = block.team, self.parts * product(outer.values())
        position = unravel(minimum(team.number, teams - 1), {PART: self.parts, **outer})
        block.place(position, self.axis, position[PART] * block.capacity)
        totals = block.reduce(self.fold, len(each))
        delivery = tuple(node for at, total in zip(each, totals) for node in self.deliver(position | at, total))
        body = (*block.body, If(eq(team.member, 0) & lt(team.number, teams), delivery))
        self.grid.launch(self.fold.name, team.groups(teams), team.group_size, body, self.when)

    def across(self) -> None:
        """An item for each part of a few neighbouring results."""
        axis, width = list(self.domain.extents.items())[-1]
        lanes = self.useful_lanes(axis)
        leaf = 4 if cost(self.write.value) * lanes * 4 <= MAX_ITEM_COST // 4 else 1
        chunks = self.domain.extents | {axis: ceil_div(width, lanes)}
        wanted = ceil_div(const(ENOUGH_ITEMS), product(chunks.values()))
        self.cut(part := power_of_two_above(maximum(ceil_div(self.length, wanted), SHORTEST_PART)))
        size, items = self.grid.group_size, self.parts * product(chunks.values())
        position = unravel(GROUP * size + ITEM, {PART: self.parts, **chunks})
        first, start, stop = position[axis] * lanes, const(0), self.length
        if self.partials:
            start = position[PART] * part
            stop = minimum(start + part, self.length)

        def reduce(value: Expr, at: dict[Expr, Expr], lanes: int, leaf: int) -> Block:
            span = (self.axis, start, stop)
            block, total = accumulate(self.fold, value, span, self.grid, leaf, lanes)
            return (*block, *self.deliver(at, total, lanes))

        at, middle = position | {axis: first + LANE}, typical(items) // 2 + typical(chunks[axis]) // 2
        interior = Interior(lanes, {GROUP: middle // size, ITEM: middle % size}, self.grid.buffers)
        found = interior.of([substitute(self.write.value, at)]) if lanes > 1 else None
        # What holds at both ends of the reduced axis holds in between, if it changes steadily.
        is_steady = found is not None and all(slope(gap, self.axis) for gap in found[1])
        one = position | {axis: first + MEMBER}
        single = reduce(substitute(self.write.value, one), one, 1, leaf)
        body = repeat(MEMBER, minimum(width - first, lanes) if lanes > 1 else 1, *single)
        if found and is_steady:
            needs = [substitute(gap, {self.axis: end}) for gap in found[1] for end in (const(0), self.length - 1)]
            body = (If(all_hold([width - first - lanes, *needs]), reduce(found[0][0], at, lanes, leaf), body),)
        guarded: Node = If(lt(GROUP * size + ITEM, items), body)
        self.grid.launch(self.fold.name, ceil_div(items, size), size, (guarded,), self.when)

    def useful_lanes(self, axis: Expr) -> int:
        if is_short(self.domain.extents[axis]) or slope(self.write.offset, axis) is not const(1):
            return 1
        lanes = 8 if any(node.dtype.bits < 32 and node.uses(axis) for node in self.domain.loads) else 4
        return self.grid.program.schedule.vector or (lanes if lanes * cost(self.write.value) <= MAX_ITEM_COST else 1)

    def finish(self, partials: Memory) -> None:
        """A team for each result, whose members each take a range of its parts."""
        size, count = self.grid.group_size, self.domain.volume
        while size * Team.CELLS * self.fold.dtype.itemsize > self.grid.machine.local_bytes:
            size = self.grid.smaller_group(size, self.fold.name)
        team = Team(minimum(power_of_two_above(self.parts), size), size)
        share, number = power_of_two_above(ceil_div(self.parts, team.width)), minimum(team.number, count - 1)
        span = (PART, team.member * share, minimum(team.member * share + share, self.parts))
        block, own = accumulate(self.fold, get(partials, PART * count + number), span, self.grid)
        combining, (total,) = team.combine(self.fold, [own], self.grid)
        store = self.result(unravel(number, self.domain.extents), total)
        body = (*block, *combining, If(eq(team.member, 0) & lt(team.number, count), (store,)))
        self.grid.launch(partials.name, team.groups(count), size, body, self.when & lt(1, self.parts))
