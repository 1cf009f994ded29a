"""A *tally* is a reduction over all the pixels of an elementwise stage, which that stage's launch makes on its way.

stage y[i, c] in [N, 3]: g(f(x[i, c]))                     each group: y[...] = g(f(x[...])); parts[c, group] = ...
stage sum[c] in [3]: add over i in N of f(x[i, c])    ->   stage sum[c] in [3]: add over group of parts[c, group]
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.analysis.ranges import contains, range_of
from tdsl.lowering.gpu.fusions import Operation
from tdsl.lowering.gpu.grid import GROUP, ITEM, LANE, Grid, get
from tdsl.lowering.gpu.nests import Loops
from tdsl.lowering.gpu.teams import Fold, Team
from tdsl.lowering.ir.build import apply, cast, eq, in_pairs, product, ravel, select
from tdsl.lowering.ir.expr import Expr, const, read, var
from tdsl.lowering.ir.loops import Block, If, Store, Write
from tdsl.lowering.ir.program import Buffer, Reduction, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import S32, DType
from tdsl.lowering.tensor.simplify import ALGEBRA

MAX_TOTALS = 4


class Tally(NamedTuple):
    stages: tuple[Stage, ...]  # the operation that it stands for
    terms: Stage  # in the shape of the elementwise stage

    @property
    def buffer(self) -> Buffer:
        """A layout of the terms in which each one's offset is the number of its total."""
        totals, shape = Buffer("", self.terms.dtype, self.stages[-1].shape), self.terms.shape
        strides = (const(0),) * (len(shape) - len(totals.shape)) + totals.strides
        return Buffer(self.terms.name, totals.dtype, shape, strides)


def with_tallies(stages: list[Stage], links: Collection[str]) -> tuple[list[Stage], dict[str, Tally]]:
    """The stages with each tally moved to just after its elementwise stage, and the tallies by the names of those."""
    tallies: dict[str, Tally] = {}
    unordered = [stage for stage in stages if stage.reduction and not Fold.of(stage).is_ordered]
    for stage in (each for each in stages if unordered and not each.reduction and not each.origin):
        needed = {node.attr for each in stages[: stages.index(stage) + 1] for node in each.reads} - set(links)
        if tally := _tally_for(stage, [each for each in unordered if each.name not in needed], links):
            tallies[stage.name], unordered = tally, [each for each in unordered if each not in tally.stages]
            stages = [each for each in stages if each not in tally.stages]
            stages[stages.index(stage) + 1 : stages.index(stage) + 1] = tally.stages
    return stages, tallies


def _tally_for(stage: Stage, others: Sequence[Stage], links: Collection[str]) -> Tally | None:
    """Among the others, a reduction that reads only what the stage does, or the stage itself."""
    operations: dict[str, Operation] = {}
    for other in others:
        is_linked = other.body.op == "read" and other.body.attr in links
        operation = operations[other.name] = Operation.of(other, operations.get(other.body.attr) if is_linked else None)
        count = product(other.shape)
        if other.name in links or not count.is_const or not 0 < count.attr <= MAX_TOTALS:
            continue
        if position := _position(operation.reduced, other, stage):
            term = Facts().within(stage.extents).simplify(substitute(operation.body, position))
            term = substitute(term, {read(stage.name, stage.dtype, stage.axes): stage.body})
            if (reads := set(reads_in(term))) and reads <= set(stage.reads):
                return Tally(operation.stages, replace(stage, name=f"{other.name}.terms", body=term))
    return None


def _position(reduced: Loops, last: Stage, stage: Stage) -> dict[Expr, Expr] | None:
    """The variables of an operation, in those of the stage. One reduced axis may run over several of its axes."""
    position, left = {}, list(stage.extents.items())
    for axis, extent in reduced.items():
        count = next((k for k in range(1, len(left) + 1) if product(n for _, n in left[:k]) is extent), None)
        if count is None:
            return None
        position[axis], left = ravel(left[:count]), left[count:]
    return position | dict(zip(last.axes, dict(left))) if last.shape == tuple(dict(left).values()) else None


class Tallier:
    """The totals of one group. Its terms come as writes, whose offsets say which total each is for."""

    def __init__(self, last: Stage, terms: Write, terms_in_a_group: int, grid: Grid) -> None:
        self.last, self.terms, self.grid, self.parts = last, terms, grid, f"{last.name}.tallies"
        self.fold = Fold.of(last)._replace(dtype=_narrowest(terms.value, last, terms_in_a_group))
        self.count: int = product(last.shape).attr
        self.own = grid.memory(f"{last.name}.own", self.fold.dtype, self.count, "item")
        self.local_bytes = Team.CELLS * self.count * self.fold.dtype.itemsize  # for each item

    def start(self) -> Store:
        return Store(tuple(Write(self.own.name, const(k), self.fold.nothing) for k in range(self.count)))

    def add(self, terms: Sequence[Write]) -> Store:
        return self._added(self._totals(terms))

    def add_lanes(self, terms: Sequence[Write], lanes: int, is_wanted: Expr) -> tuple[list[Write], Store]:
        """Writes for a loop over lanes, and the statement that follows it."""
        held = self.grid.memory(f"{self.last.name}.lanes", self.fold.dtype, self.count * lanes, "item")
        writes = [Write(held.name, k * lanes + LANE, total) for k, total in enumerate(self._totals(terms))]
        totals = (in_pairs(self.fold.op, [get(held, k * lanes + j) for j in range(lanes)]) for k in range(self.count))
        return writes, self._added([select(is_wanted, total, self.fold.nothing) for total in totals])

    def finish(self, group_size: int) -> Block:
        owns = [get(self.own, k) for k in range(self.count)]
        combining, totals = Team(const(group_size), group_size).combine(self.fold, owns, self.grid)
        writes = (Write(self.parts, GROUP * self.count + k, cast(x, self.last.dtype)) for k, x in enumerate(totals))
        return *combining, If(eq(ITEM, 0), (Store(tuple(writes)),))

    def across_groups(self, groups: Expr) -> Stage:
        """What is left of the tally."""
        last, group = self.last, var("grid.tallied")
        self.grid.memory(self.parts, last.dtype, groups * self.count, "call")
        self.grid.buffers[self.parts] = Buffer(self.parts, last.dtype, (groups, *last.shape))
        body = read(self.parts, last.dtype, (group, *last.axes))
        return replace(last, body=body, reduction=Reduction(self.fold.op, group, groups))

    def _totals(self, terms: Sequence[Write]) -> list[Expr]:
        narrowed = [(term.offset.attr, ALGEBRA.rewriter()(cast(term.value, self.fold.dtype))) for term in terms]
        return [in_pairs(self.fold.op, [x for at, x in narrowed if at == k]) for k in range(self.count)]

    def _added(self, values: Sequence[Expr]) -> Store:
        totals = (apply(self.fold.op, get(self.own, k), value) for k, value in enumerate(values))
        return Store(tuple(Write(self.own.name, const(k), total) for k, total in enumerate(totals)))


def _narrowest(term: Expr, last: Stage, count: int) -> DType:
    """A type that holds the sum of so many terms."""
    is_wide_sum = Fold.of(last).op == "add" and last.dtype.is_integer and last.dtype.bits == 64
    return S32 if is_wide_sum and contains(S32, (range_of(term)[0] * count, range_of(term)[1] * count)) else last.dtype
