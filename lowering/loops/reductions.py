"""The loops of reductions, whose totals are carried in registers.

Float sums and products keep the order of `ops.reduce_in_pairs`, in which every aligned block of 2^k terms is a subtree.
Finished subtrees wait on a stack, one for each bit that is set in the count of terms so far, and two of one size are
combined as a carry is in a binary counter.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tdsl.lowering.ir.build import apply, nothing
from tdsl.lowering.ir.expr import Expr, carried, const, load, var
from tdsl.lowering.ir.loops import Assign, Block, For, Let, Store, Write
from tdsl.lowering.ir.ops import is_ordered
from tdsl.lowering.ir.types import DType

STACK = "stack."  # and a type: the name of the memory
STACK_DEPTH = 41  # a size is at most 2^40

Stack = Callable[[DType, int], tuple[str, Expr]]  # memory for so many elements, and the offset of the first


class Total(NamedTuple):
    op: str
    dtype: DType
    lanes: int = 1

    @property
    def nothing(self) -> Expr:
        return nothing(self.op, self.dtype, self.lanes)


class Accumulator:
    """Several totals that one loop works out together."""

    def __init__(self, name: str, totals: Sequence[Total], stack: Stack) -> None:
        self.totals, self.carry = totals, var(f"{name}.carry")
        self.values = [carried(f"{name}.{k}", total.dtype, total.lanes) for k, total in enumerate(totals)]
        ordered = [k for k, total in enumerate(totals) if is_ordered(total.op, total.dtype)]
        self.stacks = {k: stack(totals[k].dtype, STACK_DEPTH * totals[k].lanes) for k in ordered}

    def start(self) -> Block:
        return (Let(tuple(self.values), tuple(total.nothing for total in self.totals)),)

    def add(self, trees: Sequence[Expr], first: Expr, count: int) -> Block:
        """Takes in the total of `count` terms: a power of two that divides the number of those before, `first`."""
        depth, after = apply("popcount", first), apply("popcount", first + count)
        if not self.stacks:
            return (self._take(trees),)
        writes = (Write(*self._entry(k, after - 1), self.values[k], self._lanes(k)) for k in self.stacks)
        return self._take(trees), self._pop(depth, depth + 1 - after), Store(tuple(writes))

    def finish(self, count: Expr, rest: Sequence[Expr] | None = None) -> Block:
        """After `count` terms, and perhaps the total of some more, fewer than the last block held."""
        if not self.stacks:
            return (self._take(rest),) if rest else ()
        ordered = Assign(tuple(self.values[k] for k in self.stacks), tuple(self.totals[k].nothing for k in self.stacks))
        return self._take(rest) if rest else ordered, self._pop(apply("popcount", count), apply("popcount", count))

    def _take(self, trees: Sequence[Expr]) -> Assign:
        pairs = enumerate(zip(self.totals, self.values, trees))
        values = (tree if k in self.stacks else apply(total.op, value, tree) for k, (total, value, tree) in pairs)
        return Assign(tuple(self.values), tuple(values))

    def _pop(self, depth: Expr, count: Expr) -> For:
        def combined(k: int) -> Expr:
            (memory, offset), total = self._entry(k, depth - 1 - self.carry), self.totals[k]
            return apply(total.op, load(memory, total.dtype, offset, self._lanes(k)), self.values[k])

        step = Assign(tuple(self.values[k] for k in self.stacks), tuple(map(combined, self.stacks)))
        return For(self.carry, const(0), count, (step,))

    def _entry(self, k: int, level: Expr) -> tuple[str, Expr]:
        memory, first = self.stacks[k]
        return memory, first + level * self.totals[k].lanes

    def _lanes(self, k: int) -> tuple[int, ...]:
        return tuple(range(self.totals[k].lanes))
