"""Reducing in the order of `ops.reduce_in_pairs`, in which every aligned block of 2^k terms is a subtree.

So blocks can be reduced apart, by an item or by a *team* of items in one group, and a missing term counts as `nothing`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tdsl.lowering.gpu.grid import GROUP, ITEM, LANE, Grid, get, put, repeat
from tdsl.lowering.ir.build import bitcast, ceil_div, eq, in_pairs, le, lt, maximum, minimum, nothing, select
from tdsl.lowering.ir.expr import Expr, const, var
from tdsl.lowering.ir.loops import Barrier, Block, For, If, Node, Store, Write
from tdsl.lowering.ir.ops import is_ordered
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import U8, DType, integer
from tdsl.lowering.loops.reductions import Accumulator, Total

LEAF, CHANNEL = var("grid.leaf"), var("grid.channel")


class Fold(NamedTuple):
    """How a stage combines its terms."""

    name: str
    op: str
    dtype: DType

    @classmethod
    def of(cls, stage: Stage) -> "Fold":
        assert stage.reduction
        return cls(stage.name, stage.reduction.op, stage.dtype)

    @property
    def nothing(self) -> Expr:
        return nothing(self.op, self.dtype)

    @property
    def is_ordered(self) -> bool:
        return is_ordered(self.op, self.dtype)

    @property
    def as_integers(self) -> "Fold":
        """An extreme of floats takes several instructions for each term, and that of their keys takes one."""
        has_keys = self.op in ("min", "max") and self.dtype.is_float
        return self._replace(dtype=integer(self.dtype.bits, True)) if has_keys else self

    def key(self, x: Expr) -> Expr:
        """An integer in the float's order. Either NaN wraps round to the end that wins."""
        return _rising(bitcast(x, self.as_integers.dtype)) + self._turn

    def from_key(self, key: Expr) -> Expr:
        return bitcast(_rising(key - self._turn), self.dtype)

    @property
    def _turn(self) -> int:
        nans = (1 << np.finfo(self.dtype.numpy).nmant) - 1  # of one sign
        return nans if self.op == "min" else -nans

    def or_nothing(self, is_wanted: Expr, term: Expr) -> Expr:
        """For a term that repeats an earlier one where it is not wanted, which cannot change an extreme."""
        return term if self.op in ("min", "max") else select(is_wanted, term, self.nothing)

    def guard_of(self, term: Expr, axis: Expr) -> Expr | None:
        """The test without which a result needs none of its terms, if `guard_rare_reductions` gave it one."""
        is_guarded = term.op == "rarely" and term.args[2] is self.nothing and not term.args[0].uses(axis)
        return term.args[0] if is_guarded else None


def _rising(bits: Expr) -> Expr:
    """Inverts the magnitude of a negative float's bits, which makes them rise with it."""
    return bits ^ ((bits >> (bits.dtype.bits - 1)) & bits.dtype.max)


def are_alike(stage: Stage, other: Stage) -> bool:
    """Whether both are reductions in pairs, of the same kind and extents."""
    if not stage.reduction or not other.reduction or stage.reduction.op != other.reduction.op or stage.contracts:
        return False
    return stage.dtype is other.dtype and list(stage.extents.values()) == list(other.extents.values())


def unguarded(stage: Stage) -> Expr:
    """Its term, without the guard that it may have."""
    is_guarded = stage.reduction and Fold.of(stage).guard_of(stage.body, stage.reduction.axis)
    return stage.body.args[1] if is_guarded else stage.body


@dataclass(frozen=True)
class Team:
    """Its members are neighbours, unless the teams of a group are `interleaved`."""

    width: Expr  # a power of two, up to the size of the group
    group_size: int
    interleaved: bool = False
    CELLS: ClassVar[int] = 4  # of local memory that `combine` takes at most, for each item and value

    @property
    def per_group(self) -> Expr:
        return self.group_size // self.width

    @property
    def member(self) -> Expr:
        if self.width.equals(1):
            return const(0)
        return ITEM // self.per_group if self.interleaved else ITEM % self.width

    @property
    def within_group(self) -> Expr:
        return ITEM % self.per_group if self.interleaved and not self.width.equals(1) else ITEM // self.width

    @property
    def number(self) -> Expr:
        """Counted over all groups."""
        return GROUP * self.per_group + self.within_group

    @property
    def rank(self) -> Expr:
        """The item's place in its group, counted team by team."""
        return self.within_group * self.width + self.member if self.interleaved else ITEM

    def groups(self, teams: Expr) -> Expr:
        return ceil_div(teams, self.per_group)

    def combine(self, fold: Fold, owns: Sequence[Expr], grid: Grid) -> tuple[Block, list[Expr]]:
        """Statements for the whole group that reduce each value over the members, and then the team's totals."""
        if self.width.equals(1):
            return (), list(owns)
        radix = 1 << (self.group_size.bit_length() // 2)
        pitch, first = self.group_size + radix, minimum(self.width, radix)
        starts = range(0, len(owns) * pitch, pitch)
        level = grid.local("members", fold.dtype, len(owns) * pitch)
        block: list[Node] = [*(put(level, start + self.rank, own) for start, own in zip(starts, owns)), Barrier()]
        levels = {"subtotals": (first, self.group_size // first), "totals": (self.width // first, self.per_group)}
        for role, (fan_in, count) in levels.items():
            if not fan_in.equals(1):
                below, level = level, grid.local(role, fold.dtype, len(owns) * pitch)
                cell, most = CHANNEL * pitch + ITEM * fan_in, fan_in.attr if fan_in.is_const else radix
                values = [select(lt(k, fan_in), get(below, cell + k), fold.nothing) for k in range(most)]
                store = put(level, CHANNEL * pitch + ITEM, in_pairs(fold.op, values))
                block += [If(lt(ITEM, count), repeat(CHANNEL, len(owns), store)), Barrier()]
        return tuple(block), [get(level, start + self.within_group) for start in starts]


def if_any(test: Expr, block: Block, grid: Grid) -> Block:
    """The whole group runs the block, barriers and all, if the test holds for any of its items."""
    flag = grid.memory("grid.is_needed", U8, 2, "group")
    # Items that do not need it write a spare cell, since PoCL lets the first item take such a branch for all.
    vote = (put(flag, 0, const(0, U8)), Barrier(), put(flag, select(test, 0, 1), const(1, U8)), Barrier())
    return *vote, If(eq(get(flag), 1), block)


def accumulate(
    fold: Fold, terms: Sequence[Expr], span: tuple[Expr, Expr, Expr], grid: Grid, leaf: int, lanes: int = 1
) -> tuple[Block, list[Expr]]:
    """Statements with which one item reduces each term, `leaf` positions at a time, and then the totals in each lane.

    `span` is the variable, and where it starts and stops.
    """
    axis, start, stop = span
    count = maximum(stop - start, 0)
    held = grid.memory(f"{fold.name}.leaf", fold.dtype, len(terms) * lanes, "item")
    places = [k * lanes + (LANE if lanes > 1 else const(0)) for k in range(len(terms))]
    trees = [get(held, k) for k in range(len(terms) * lanes)]

    def stack(dtype: DType, size: int) -> tuple[str, Expr]:
        return grid.memory(f"{fold.name}.stack", dtype, size, "item").name, const(0)

    def hold(leaf_of: Callable[[Expr], list[Expr]]) -> Block:
        writes = (Write(held.name, place, in_pairs(fold.op, leaf_of(term))) for place, term in zip(places, terms))
        return repeat(LANE, lanes, Store(tuple(writes)))

    def whole_leaf(term: Expr) -> list[Expr]:
        return [substitute(term, {axis: start + LEAF * leaf + k}) for k in range(leaf)]

    def last_leaf(term: Expr) -> list[Expr]:
        """Loads are clamped, not skipped, so that they can all be under way at once."""
        rest = [start + count // leaf * leaf + k for k in range(count.attr % leaf if count.is_const else leaf - 1)]
        return [fold.or_nothing(lt(at, stop), substitute(term, {axis: minimum(at, stop - 1)})) for at in rest]

    totals = Accumulator(held.name, [Total(fold.op, fold.dtype)] * len(trees), stack)
    block = totals.start()
    if not (count // leaf).equals(0):
        block += (For(LEAF, const(0), count // leaf, (*hold(whole_leaf), *totals.add(trees, LEAF, 1))),)
    if (count % leaf).equals(0):
        block += totals.finish(count // leaf)
    else:
        block += (If(lt(0, count % leaf), hold(last_leaf), hold(lambda term: [fold.nothing])),)
        block += totals.finish(count // leaf, trees)
    by_lanes = Store(tuple(Write(held.name, const(k), total) for k, total in enumerate(totals.values)))
    return (*block, by_lanes), [get(held, place) for place in places]


def power_of_two_above(count: Expr) -> Expr:
    """The least that is no less than the count. It is a matter of sizes, so the host works it out."""
    bits = count - 1
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return select(le(count, 1), const(1), bits + 1)
