"""Launches for one reduction of any length: *parts* of it first and then, if there were several, their totals.

Neighbouring items should read neighbouring elements. So where the terms lie side by side, a team works *along* each
part; elsewhere each item takes a part of a few results, and its neighbours lie *across* the reduced axis.
"""

from dataclasses import replace
from functools import partial

from tdsl.lowering.analysis.cost import cost, typical
from tdsl.lowering.analysis.strides import magnitude
from tdsl.lowering.gpu.grid import (
    GROUP,
    ITEM,
    LANE,
    MAX_ITEM_COST,
    Grid,
    get,
    power_of_two_below,
    put,
    repeat,
    unravel,
)
from tdsl.lowering.gpu.interior import WORD_BYTES, Interior, all_hold
from tdsl.lowering.gpu.nests import distance, nest_for, positions, slope, split_channels
from tdsl.lowering.gpu.parts import Part
from tdsl.lowering.gpu.teams import Fold, Team, accumulate, power_of_two_above
from tdsl.lowering.ir.build import TRUE, ceil_div, eq, lt, maximum, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, hole, read, var
from tdsl.lowering.ir.loops import Block, If, Memory, Node, Store, Write
from tdsl.lowering.ir.program import Buffer, Stage, is_short
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import reorder

# A reduction is cut into parts until there are this many items, unless that leaves each with too little to do.
ENOUGH_ITEMS, SHORTEST_PART = 1 << 17, 64
MAX_CHANNELS = 4  # reduced together by one team
MAX_LEAF, LEAF_COST = 8, MAX_ITEM_COST // 4  # the terms that an item takes at once, and their instructions
PART, COLUMN = var("grid.part"), var("grid.column")


def runs_along(stage: Stage, buffers: dict[str, Buffer]) -> bool:
    """Whether most loads move less far from term to term than from result to result."""
    assert stage.reduction
    nest, axis = _nest(stage, buffers), stage.reduction.axis
    outer, _ = split_channels(nest.loops, MAX_CHANNELS, keep=0)
    votes = 0
    for offset in (node.args[0] for node in nest.loads if node.uses(axis)):
        if rivals := [far for loop in outer.items() if (far := distance(offset, *loop))]:
            votes += 1 if 0 < distance(offset, axis, stage.reduction.extent) < min(rivals) else -1
    return votes > 0 or not outer


def _nest(stage: Stage, buffers: dict[str, Buffer]) -> Nest:
    """There are more terms than results, so the loops follow the terms."""
    assert stage.reduction
    nest = nest_for([stage], buffers)
    offsets = [node.args[0] for node in nest.loads if node.uses(stage.reduction.axis)]
    straight = [offset for offset in offsets if all(offset.uses(each) and slope(offset, each) for each in nest.loops)]
    return reorder(nest, sorted(nest.loops, key=partial(magnitude, straight[0]), reverse=True)) if straight else nest


def is_epilogue(reader: Stage, stage: Stage) -> bool:
    """Whether the reader is a function of each of a reduction's totals, and of nothing else that varies."""
    total = read(stage.name, stage.dtype, reader.axes)
    if reader.reduction or reader.origin or reader.shape != stage.shape or reader.reads != [total]:
        return False
    return not substitute(reader.body, {total: hole(stage.dtype)}).uses_any(reader.axes)


def launch_reduction(stage: Stage, grid: Grid, when: Expr = TRUE, epilogue: Stage | None = None) -> None:
    """With an epilogue, that is what gets stored."""
    reducer = _Reducer(stage, grid, when, epilogue)
    if runs_along(stage, grid.buffers):
        reducer.along()
    else:
        reducer.across()
    if reducer.partials:
        reducer.finish(reducer.partials)


class _Reducer:
    def __init__(self, stage: Stage, grid: Grid, when: Expr, epilogue: Stage | None) -> None:
        assert stage.reduction
        self.grid, self.fold = grid, Fold.of(stage)
        self.axis, self.length = stage.reduction.axis, stage.reduction.extent
        self.total = read(stage.name, stage.dtype, (epilogue or stage).axes)
        self.epilogue = epilogue.body if epilogue else self.total
        self.nest = _nest(replace(stage, name=(epilogue or stage).name), grid.buffers)
        self.write, self.results = self.nest.writes[0], product(stage.shape)
        self.when = when & lt(0, self.results)
        self.parts = const(1)
        self.partials: Memory | None = None

    def cut(self, part: Expr) -> None:
        if not (self.length.is_const and self.length.attr <= (part.attr if part.is_const else SHORTEST_PART)):
            self.parts = maximum(ceil_div(self.length, part), 1)
            size = select(self.when & lt(1, self.parts), self.parts * self.results, 0)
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
        for variable, extent in self.nest.loops.items():
            number = number * extent + position[variable]
        return (If(eq(self.parts, 1), result, repeat(LANE, lanes, put(self.partials, number, total))),)

    def along(self) -> None:
        """A team for each part of each result, and for all its channels."""
        outer, channels = split_channels(self.nest.loops, MAX_CHANNELS, keep=0)
        each = list(positions(channels))
        narrowest = min((node.dtype.itemsize for node in self.nest.loads if node.uses(self.axis)), default=WORD_BYTES)
        terms = [substitute(self.write.value, channel) for channel in each]
        lanes = self.grid.machine.vector_bytes // min(narrowest, WORD_BYTES)
        part = Part(self.fold, terms, self.length, lanes, self.grid)
        self.cut(const(part.capacity))
        team, teams = part.team, self.parts * product(outer.values())
        position = unravel(minimum(team.number, teams - 1), {PART: self.parts, **outer})
        block, totals = part.reduce(position, self.axis, position[PART], typical(team.groups(teams)) // 2)
        delivery = tuple(node for at, total in zip(each, totals) for node in self.deliver(position | at, total))
        body = (*block, If(eq(team.member, 0) & lt(team.number, teams), delivery))
        self.grid.launch(self.fold.name, team.groups(teams), team.group_size, body, self.when)

    def across(self) -> None:
        """An item for each part of a few neighbouring results."""
        axis, width = list(self.nest.loops.items())[-1]
        lanes = self.useful_lanes(axis)
        leaf = power_of_two_below(min(int(LEAF_COST / max(cost(self.write.value) * lanes, 1)), MAX_LEAF))
        chunks = {**self.nest.loops, axis: ceil_div(width, lanes)}
        wanted = ceil_div(const(ENOUGH_ITEMS), product(chunks.values()))
        self.cut(part := power_of_two_above(ceil_div(self.length, wanted * SHORTEST_PART)) * SHORTEST_PART)
        size, items = self.grid.group_size, self.parts * product(chunks.values())
        position = unravel(GROUP * size + ITEM, {PART: self.parts, **chunks})
        first, start, stop = position[axis] * lanes, const(0), self.length
        if self.partials:
            start = position[PART] * part
            stop = minimum(start + part, self.length)

        def reduce(term: Expr, at: dict[Expr, Expr], lanes: int, leaf: int) -> Block:
            block, total = accumulate(self.fold, term, (self.axis, start, stop), self.grid, leaf, lanes)
            return (*block, *self.deliver(at, total, lanes))

        at, middle = position | {axis: first + LANE}, typical(items) // 2 + typical(chunks[axis]) // 2
        interior = Interior(lanes, {GROUP: middle // size, ITEM: middle % size}, self.grid.buffers)
        found = interior.over([substitute(self.write.value, at)], self.axis, (const(0), self.length - 1))
        one = position | {axis: first + COLUMN}
        single = reduce(substitute(self.write.value, one), one, 1, leaf)
        body = repeat(COLUMN, minimum(width - first, lanes) if lanes > 1 else 1, *single)
        if found and lanes > 1:
            (term,), needs = found
            body = (If(all_hold([width - first - lanes, *needs]), reduce(term, at, lanes, leaf), body),)
        guarded: Node = If(lt(GROUP * size + ITEM, items), body)
        self.grid.launch(self.fold.name, ceil_div(items, size), size, (guarded,), self.when)

    def useful_lanes(self, axis: Expr) -> int:
        if is_short(self.nest.loops[axis]) or slope(self.write.offset, axis) is not const(1):
            return 1
        lanes = 8 if any(node.dtype.bits < 32 and node.uses(axis) for node in self.nest.loads) else 4
        return self.grid.program.schedule.vector or (lanes if lanes * cost(self.write.value) <= MAX_ITEM_COST else 1)

    def finish(self, partials: Memory) -> None:
        """A team for each result, whose members each take a range of its parts."""
        size, count = self.grid.group_size, self.results
        while size * Team.CELLS * self.fold.dtype.itemsize > self.grid.machine.local_bytes:
            size = self.grid.smaller_group(size, self.fold.name)
        team = Team(minimum(power_of_two_above(ceil_div(self.parts, MAX_LEAF)), size), size)
        share, number = power_of_two_above(ceil_div(self.parts, team.width)), minimum(team.number, count - 1)
        span = (PART, team.member * share, minimum(team.member * share + share, self.parts))
        block, own = accumulate(self.fold, get(partials, PART * count + number), span, self.grid, MAX_LEAF)
        combining, (total,) = team.combine(self.fold, [own], self.grid)
        store = self.result(unravel(number, self.nest.loops), total)
        body = (*block, *combining, If(eq(team.member, 0) & lt(team.number, count), (store,)))
        self.grid.launch(partials.name, team.groups(count), size, body, self.when & lt(1, self.parts))
