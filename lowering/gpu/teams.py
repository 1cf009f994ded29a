"""Reducing in the order of `ops.reduce_in_pairs`, in which every aligned block of 2^k values is a subtree.

So blocks can be reduced apart, by an item or by a *team* of neighbouring items, and missing values are identities.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tdsl.lowering.gpu.domain import GROUP, ITEM, LANE, Grid, get, put, repeat
from tdsl.lowering.ir.build import apply, ceil_div, in_pairs, le, lt, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const, var
from tdsl.lowering.ir.loops import Barrier, Block, For, If, Node
from tdsl.lowering.ir.ops import identity
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import DType

LEAF, MERGE, CHANNEL = var("grid.leaf"), var("grid.merge"), var("grid.channel")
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

    def or_nothing(self, is_wanted: Expr, value: Expr) -> Expr:
        """For a value that is a repeat of an earlier one where it is not wanted, which cannot change an extreme."""
        return value if self.op in ("min", "max") else select(is_wanted, value, self.identity)


@dataclass(frozen=True)
class Team:
    width: Expr  # a power of two, up to the size of the group
    group_size: int
    CELLS: ClassVar[int] = 4  # of local memory that `combine` takes at most, for each item and value

    @property
    def member(self) -> Expr:
        return ITEM % self.width

    @property
    def number(self) -> Expr:
        """Counted over all groups."""
        return GROUP * (self.group_size // self.width) + ITEM // self.width

    def groups(self, teams: Expr) -> Expr:
        return ceil_div(teams, self.group_size // self.width)

    def combine(self, fold: Fold, owns: Sequence[Expr], grid: Grid) -> tuple[Block, list[Expr]]:
        """Statements for the whole group that reduce each value over the members, and then the team's totals."""
        radix = 1 << (self.group_size.bit_length() // 2)
        stride, first = self.group_size + radix, minimum(self.width, radix)
        rows = range(0, len(owns) * stride, stride)
        level = grid.memory(f"{fold.name}.members", fold.dtype, len(owns) * stride, "group")
        block: list[Node] = [*(put(level, row + ITEM, own) for row, own in zip(rows, owns)), Barrier()]
        for fan_in, count in ((first, self.group_size // first), (self.width // first, self.group_size // self.width)):
            below, level = level, grid.memory(f"{fold.name}.totals", fold.dtype, len(owns) * stride, "group")
            cell = CHANNEL * stride + ITEM * fan_in
            values = [select(lt(k, fan_in), get(below, cell + k), fold.identity) for k in range(radix)]
            store = put(level, CHANNEL * stride + ITEM, in_pairs(fold.op, values))
            block += [If(lt(ITEM, count), repeat(CHANNEL, len(owns), store)), Barrier()]
        return tuple(block), [get(level, row + ITEM // self.width) for row in rows]


def accumulate(
    fold: Fold, value: Expr, span: tuple[Expr, Expr, Expr], grid: Grid, leaf: int = 1, lanes: int = 1
) -> tuple[Block, Expr]:
    """Statements with which one item reduces a value, `leaf` positions at a time, and then its total in each lane.

    `span` is the variable, and where it starts and stops.
    """
    axis, start, stop = span
    stack = grid.memory(f"{fold.name}.stack", fold.dtype, lanes * (_MAX_DEPTH if fold.is_ordered else 1), "item")

    def entry(depth: Expr | int) -> Expr:
        return get(stack, depth * lanes + (LANE if lanes > 1 else 0))

    def assign(depth: Expr | int, total: Expr) -> Block:
        return repeat(LANE, lanes, put(stack, entry(depth).args[0], total))

    def merges(depth: Expr, count: Expr) -> Block:
        top = depth - MERGE
        return repeat(MERGE, count, *assign(top - 1, apply(fold.op, entry(top - 1), entry(top))))

    # Loads are clamped, not skipped, so that they can all be under way at once.
    first, leaves = start + LEAF * leaf, ceil_div(maximum(stop - start, 0), leaf)
    values = [substitute(value, {axis: minimum(first + k, stop - 1) if k else first}) for k in range(leaf)]
    total = in_pairs(fold.op, [values[0], *(fold.or_nothing(lt(first + k, stop), values[k]) for k in range(1, leaf))])
    if fold.is_ordered:
        # The stack holds one finished subtree for each bit that is set in the count of leaves so far.
        depth, after, last = (apply("popcount", count) for count in (LEAF, LEAF + 1, leaves))
        block = For(LEAF, const(0), leaves, (*assign(depth, total), *merges(depth, depth + 1 - after)))
        return (*assign(0, fold.identity), block, *merges(last - 1, last - 1)), entry(0)
    block = For(LEAF, const(0), leaves, assign(0, apply(fold.op, entry(0), total)))
    return (*assign(0, fold.identity), block), entry(0)


def power_of_two_above(count: Expr) -> Expr:
    """The least that is no less than the count. It is a matter of sizes, so the host works it out."""
    bits = count - 1
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return select(le(count, 1), const(1), bits + 1)
