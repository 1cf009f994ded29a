"""Reducing in the order of `ops.reduce_in_pairs`, in which every aligned block of 2^k values is a subtree.

So blocks can be reduced apart, by an item or by a *team* of neighbouring items, and missing values are identities.
"""

from collections.abc import Callable
from typing import NamedTuple

from tdsl.lowering.grid.domain import GROUP, ITEM, LANE, Grid, get, put, repeat
from tdsl.lowering.ir.build import apply, ceil_div, in_pairs, le, lt, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const, var
from tdsl.lowering.ir.loops import Barrier, Block, For, If, Node, Store
from tdsl.lowering.ir.ops import identity
from tdsl.lowering.ir.types import DType

LEAF, MERGE = var("grid.leaf"), var("grid.merge")
_MAX_DEPTH = 40  # the limit on a size is 2^40


class Fold(NamedTuple):
    name: str
    op: str
    dtype: DType

    @property
    def identity(self) -> Expr:
        return const(identity(self.op, self.dtype), self.dtype)

    @property
    def is_ordered(self) -> bool:
        return self.dtype.is_float and self.op in ("add", "mul")


class Team(NamedTuple):
    width: Expr  # a power of two, up to the size of the group
    group_size: int

    @property
    def member(self) -> Expr:
        return ITEM % self.width

    @property
    def number(self) -> Expr:
        """Counted over all groups."""
        return GROUP * (self.group_size // self.width) + ITEM // self.width

    def groups(self, teams: Expr) -> Expr:
        return ceil_div(teams, self.group_size // self.width)

    def combine(self, fold: Fold, own: Expr, grid: Grid) -> tuple[Block, Expr]:
        """Statements for the whole group that reduce one value from each member, and then the team's total."""
        radix = 1 << (self.group_size.bit_length() // 2)
        level = grid.memory(f"{fold.name}.members", fold.dtype, self.group_size + radix, "group")
        block: list[Node] = [put(level, ITEM, own), Barrier()]
        first = minimum(self.width, radix)
        for fan_in, count in ((first, self.group_size // first), (self.width // first, self.group_size // self.width)):
            values = [get(level, ITEM * fan_in + k) for k in range(radix)]
            total = in_pairs(fold.op, [select(lt(k, fan_in), value, fold.identity) for k, value in enumerate(values)])
            level = grid.memory(f"{fold.name}.totals", fold.dtype, self.group_size + radix, "group")
            block += [If(lt(ITEM, count), (put(level, ITEM, total),)), Barrier()]
        return tuple(block), get(level, ITEM // self.width)


def accumulate(
    fold: Fold, value: Callable[[Expr], Expr], start: Expr, stop: Expr, grid: Grid, leaf: int = 1, lanes: int = 1
) -> tuple[Block, Expr]:
    """Statements with which one item reduces a range, `leaf` values at a time, and then its total in each lane."""
    stack = grid.memory(f"{fold.name}.stack", fold.dtype, lanes * (_MAX_DEPTH if fold.is_ordered else 1), "item")
    lane = LANE if lanes > 1 else const(0)

    def entry(depth: Expr | int) -> Expr:
        return get(stack, depth * lanes + lane)

    def assign(depth: Expr | int, total: Expr) -> Node:
        return in_lanes(lanes, put(stack, depth * lanes + lane, total))

    def merges(depth: Expr, count: Expr) -> For:
        top = depth - MERGE
        return repeat(MERGE, count, assign(top - 1, apply(fold.op, entry(top - 1), entry(top))))

    # Loads are clamped, not skipped, so that they can all be under way at once.
    first, leaves = start + LEAF * leaf, ceil_div(maximum(stop - start, 0), leaf)
    rest = [select(lt(first + k, stop), value(minimum(first + k, stop - 1)), fold.identity) for k in range(1, leaf)]
    total = in_pairs(fold.op, [value(first), *rest])
    if not fold.is_ordered:
        return (assign(0, fold.identity), repeat(LEAF, leaves, assign(0, apply(fold.op, entry(0), total)))), entry(0)
    # The stack holds one finished subtree for each bit that is set in the count of leaves so far.
    depth, after, last = (apply("popcount", count) for count in (LEAF, LEAF + 1, leaves))
    loop = repeat(LEAF, leaves, assign(depth, total), merges(depth, depth + 1 - after))
    return (assign(0, fold.identity), loop, merges(last - 1, last - 1)), entry(0)


def in_lanes(lanes: int, store: Store) -> Node:
    return repeat(LANE, lanes, store) if lanes > 1 else store


def power_of_two_above(count: Expr) -> Expr:
    """The least that is no less than the count. It is a matter of sizes, so the host works it out."""
    bits = count - 1
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return select(le(count, 1), const(1), bits + 1)
