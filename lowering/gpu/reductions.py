"""Launches for a reduction of any length: *parts* of it first and then, if there were several, their totals.

Neighbouring items should read neighbouring elements. So where the terms lie side by side, a team works *along* each
part; elsewhere each item takes a part of a few results, and its neighbours lie *across* the reduced axis.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tdsl.lowering.analysis.cost import cost, power_of_two_below, typical
from tdsl.lowering.analysis.strides import magnitude
from tdsl.lowering.gpu.grid import GROUP, ITEM, LANE, MAX_ITEM_COST, Grid, get, put, repeat, unravel
from tdsl.lowering.gpu.interior import WORD_BYTES, Interior, all_hold
from tdsl.lowering.gpu.nests import Loops, distance, nest_for, positions, slope, split_channels
from tdsl.lowering.gpu.parts import FEWEST_STEPS, MAX_STEPS, Part
from tdsl.lowering.gpu.teams import Fold, Team, accumulate, if_any, power_of_two_above
from tdsl.lowering.ir.build import TRUE, all_of, ceil_div, eq, le, lt, maximum, minimum, product, ravel, select
from tdsl.lowering.ir.expr import Expr, const, hole, read, var
from tdsl.lowering.ir.loops import Block, If, Memory, Node, Store, Write
from tdsl.lowering.ir.program import Buffer, Stage, is_short
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import reorder

# A reduction is cut into parts until there are this many items, unless that leaves each with too little to do.
ENOUGH_ITEMS, SHORTEST_PART = 1 << 17, 64
MAX_CHANNELS = 4  # reduced together by one team
MAX_LEAF, MAX_LONE_LEAF, LEAF_COST = 8, 32, MAX_ITEM_COST // 4
PART = var("grid.part")


def runs_along(stage: Stage, buffers: dict[str, Buffer]) -> bool:
    """Whether most loads move less far from term to term than from result to result."""
    assert stage.reduction
    nest, axis = _nest([stage], buffers), stage.reduction.axis
    outer, _ = split_channels(nest.loops, MAX_CHANNELS, keep=0)
    votes = 0
    for offset in (node.args[0] for node in nest.loads if node.uses(axis)):
        if rivals := [far for loop in outer.items() if (far := distance(offset, *loop))]:
            votes += 1 if 0 < distance(offset, axis, stage.reduction.extent) < min(rivals) else -1
    return votes > 0 or not outer


def _nest(stages: Sequence[Stage], buffers: dict[str, Buffer]) -> Nest:
    """In the first one's variables. There are more terms than results, so the loops follow the terms."""
    *_, axis = stages[0].extents
    nest = nest_for(stages, buffers)
    offsets = [node.args[0] for node in nest.loads if node.uses(axis)]
    straight = [offset for offset in offsets if all(offset.uses(each) and slope(offset, each) for each in nest.loops)]
    return reorder(nest, sorted(nest.loops, key=partial(magnitude, straight[0]), reverse=True)) if straight else nest


def is_epilogue(reader: Stage, stages: Sequence[Stage]) -> bool:
    """Whether the reader is a function of these reductions' totals, and of nothing else that varies."""
    totals = {read(stage.name, stage.dtype, reader.axes): hole(stage.dtype) for stage in stages}
    if reader.reduction or reader.origin or reader.shape != stages[0].shape or set(reader.reads) != set(totals):
        return False
    return not substitute(reader.body, totals).uses_any(reader.axes)


def launch_reductions(stages: Sequence[Stage], epilogue: Stage | None, grid: Grid, when: Expr) -> None:
    """For reductions of the same kind and extents. With an epilogue, that is what gets stored."""
    reducer = _Reducer(stages, epilogue, grid, when)
    if runs_along(stages[0], grid.buffers):
        reducer.along(may_be_few=when is TRUE)  # or else a fused launch has taken the few
    else:
        reducer.across()
    if reducer.partials:
        reducer.finish()


class _Reducer:
    def __init__(self, stages: Sequence[Stage], epilogue: Stage | None, grid: Grid, when: Expr) -> None:
        self.stages, self.epilogue, self.grid, self.fold = stages, epilogue, grid, Fold.of(stages[0])
        *_, (self.axis, self.length) = stages[0].extents.items()
        self.nest = _nest([replace(stage, name=(epilogue or stage).name) for stage in stages], grid.buffers)
        self.results = product(stages[0].shape)
        self.when = when & lt(0, self.results)
        self.parts, self.partials = const(1), list[Memory]()

    def cut(self, part: Expr) -> None:
        if not (self.length.is_const and self.length.attr <= (part.attr if part.is_const else SHORTEST_PART)):
            self.parts = maximum(ceil_div(self.length, part), 1)
            size = select(self.when & lt(1, self.parts), self.parts * self.results, 0)
            self.partials = [self.grid.memory(f"{s.name}.parts", s.dtype, size, "call") for s in self.stages]

    def result(self, position: dict[Expr, Expr], totals: Sequence[Expr]) -> Store:
        if epilogue := self.epilogue:
            reads = [read(stage.name, stage.dtype, epilogue.axes) for stage in self.stages]
            totals = [substitute(epilogue.body, dict(zip(reads, totals)))]
        pairs = zip(self.nest.writes, totals)
        return Store(tuple(Write(write.memory, substitute(write.offset, position), total) for write, total in pairs))

    def deliver(self, position: dict[Expr, Expr], totals: Sequence[Expr], lanes: int = 1) -> Block:
        """A part's totals go to the results if it is the only one."""
        result = repeat(LANE, lanes, self.result(position, totals))
        if not self.partials:
            return result
        number = ravel((position[axis], extent) for axis, extent in {PART: self.parts, **self.nest.loops}.items())
        store = Store(tuple(Write(memory.name, number, total) for memory, total in zip(self.partials, totals)))
        return (If(eq(self.parts, 1), result, repeat(LANE, lanes, store)),)

    def along(self, may_be_few: bool) -> None:
        """Few terms get a launch of their own, with fewer steps."""
        narrowest = min((node.dtype.itemsize for node in self.nest.loads if node.uses(self.axis)), default=WORD_BYTES)
        lanes = self.grid.machine.vector_bytes // min(narrowest, WORD_BYTES)
        outer, channels = split_channels(self.nest.loops, MAX_CHANNELS, keep=0)
        terms = [substitute(term, channel) for channel in positions(channels) for term in self.nest.values]
        when = self.when
        if outer and may_be_few and not self.length.is_const:
            part = Part(self.fold, terms, self.length, lanes, FEWEST_STEPS, self.grid)
            is_few = le(self.length, part.capacity // FEWEST_STEPS)
            self.by_teams(part, outer, channels, when & is_few)
            when &= ~is_few
        part = Part(self.fold, terms, self.length, lanes, MAX_STEPS, self.grid)
        self.cut(const(part.capacity))
        self.by_teams(part, outer, channels, when)

    def by_teams(self, part: Part, outer: Loops, channels: Loops, when: Expr) -> None:
        """A team for each part of each result, and for all its channels."""
        team, teams, count = part.team, self.parts * product(outer.values()), len(self.stages)
        position = unravel(minimum(team.number, teams - 1), {PART: self.parts, **outer})
        block, totals = part.reduce(position, self.axis, position[PART], typical(team.groups(teams)) // 2)
        if all(guards := [self.fold.guard_of(term, self.axis) for term in part.terms]):
            is_needed = substitute(~all_of(~guard for guard in guards if guard), position)
            held = self.grid.memory(f"{self.fold.name}.rare", self.fold.dtype, len(totals), "item")
            keeping = (put(held, k, total) for k, total in enumerate(totals))
            clearing = (put(held, k, self.fold.nothing) for k in range(len(totals)))
            block = *clearing, *if_any(is_needed, (*block, *keeping), self.grid)
            totals = [get(held, k) for k in range(len(totals))]
        delivery = Block()
        for k, channel in enumerate(positions(channels)):
            delivery += self.deliver(position | channel, totals[k * count : (k + 1) * count])
        body = (*block, If(eq(team.member, 0) & lt(team.number, teams), delivery))
        self.grid.launch(self.fold.name, team.groups(teams), team.group_size, body, when)

    def across(self) -> None:
        """An item for each part of a few neighbouring results."""
        axis, width = list(self.nest.loops.items())[-1]
        lanes = self.useful_lanes(axis)
        leaf = self.leaf(lanes)
        chunks = {**self.nest.loops, axis: ceil_div(width, lanes)}
        wanted = ceil_div(const(ENOUGH_ITEMS), product(chunks.values()))
        self.cut(part := power_of_two_above(ceil_div(self.length, wanted * SHORTEST_PART)) * SHORTEST_PART)
        size, items = self.grid.group_size, self.parts * product(chunks.values())
        position = unravel(GROUP * size + ITEM, {PART: self.parts, **chunks})
        first, start, stop = position[axis] * lanes, const(0), self.length
        if self.partials:
            start = position[PART] * part
            stop = minimum(start + part, self.length)

        at, middle = position | {axis: first + LANE}, typical(items) // 2 + typical(chunks[axis]) // 2
        interior = Interior(lanes, {GROUP: middle // size, ITEM: middle % size}, self.grid.buffers)
        found = interior.over(self.nest.map(substitution(at)).values, self.axis, (const(0), self.length - 1))
        # At an edge the columns still go together: one after another, they would keep the whole launch waiting.
        columns = [position | {axis: minimum(first + k, width - 1) if k else first} for k in range(lanes)]
        singles = [value for one in columns for value in self.nest.map(substitution(one)).values]
        count = len(self.stages)
        body, totals = accumulate(self.fold, singles, (self.axis, start, stop), self.grid, leaf)
        for k, one in enumerate(columns):
            body += self.deliver(one, totals[k * count : (k + 1) * count])
        if found and lanes > 1:
            terms, needs = found
            block, totals = accumulate(self.fold, terms, (self.axis, start, stop), self.grid, leaf, lanes)
            body = (If(all_hold([width - first - lanes, *needs]), block + self.deliver(at, totals, lanes), body),)
        guarded: Node = If(lt(GROUP * size + ITEM, items), body)
        self.grid.launch(self.fold.name, ceil_div(items, size), size, (guarded,), self.when)

    def leaf(self, lanes: int) -> int:
        """The terms that an item takes at once. If that is all of them, no totals have to wait on a stack."""
        affordable = int(LEAF_COST / max(cost(*self.nest.values) * lanes, 1))
        if self.length.is_const and self.length.attr <= min(affordable, MAX_LONE_LEAF):
            return int(power_of_two_above(self.length).attr)
        return power_of_two_below(min(affordable, MAX_LEAF))

    def useful_lanes(self, axis: Expr) -> int:
        if is_short(self.nest.loops[axis]) or any(slope(w.offset, axis) is not const(1) for w in self.nest.writes):
            return 1
        lanes = 8 if any(node.dtype.bits < 32 and node.uses(axis) for node in self.nest.loads) else 4
        return self.grid.program.schedule.vector or (lanes if lanes * cost(*self.nest.values) <= MAX_ITEM_COST else 1)

    def finish(self) -> None:
        """A team for each result, whose members each take a range of its parts."""
        size, count = self.grid.group_size, self.results
        while size * Team.CELLS * len(self.stages) * self.fold.dtype.itemsize > self.grid.machine.local_bytes:
            size = self.grid.smaller_group(size, self.fold.name)
        team = Team(minimum(power_of_two_above(ceil_div(self.parts, MAX_LEAF)), size), size)
        share, number = power_of_two_above(ceil_div(self.parts, team.width)), minimum(team.number, count - 1)
        span = (PART, team.member * share, minimum(team.member * share + share, self.parts))
        parts = [get(memory, PART * count + number) for memory in self.partials]
        block, owns = accumulate(self.fold, parts, span, self.grid, MAX_LEAF)
        combining, totals = team.combine(self.fold, owns, self.grid)
        store = self.result(unravel(number, self.nest.loops), totals)
        body = (*block, *combining, If(eq(team.member, 0) & lt(team.number, count), (store,)))
        self.grid.launch(self.partials[0].name, team.groups(count), size, body, self.when & lt(1, self.parts))
