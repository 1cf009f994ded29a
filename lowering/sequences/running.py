"""States that only gather terms, by an operation whose order changes nothing. Such steps can be done side by side.

A float sum of small integers is one of them, for as long as it cannot round.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir.build import apply, cast, nothing
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.ops import is_ordered
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import BOOL, F32, F64, INDEX, S32
from tdsl.lowering.tensor.simplify import ALGEBRA

FEWEST_EXACT_STEPS = 1 << 14  # a row is seldom longer
LARGEST_TERM = 1 << 24  # so that those of a vector add up within an s32


class Running(NamedTuple):
    """`following` is `op(state, term)`. The term of a float sum is an integer."""

    state: Expr
    following: Expr
    op: str
    term: Expr

    @property
    def nothing(self) -> Expr:
        return nothing(self.op, self.state.dtype)

    @property
    def exact_limit(self) -> int:
        """A float state that starts as a whole number below this, and gains no more than this, never rounds."""
        return int(2 ** np.finfo(self.state.dtype.numpy).nmant)

    @property
    def exact_steps(self) -> int:
        return int(self.exact_limit // max(*map(abs, range_of(self.term)), 1))


def running_totals(followers: Mapping[Expr, Expr], with_floats: bool = True) -> list[Running] | None:
    """Each state comes after those that its term needs. None unless all are such."""
    left, found = dict(followers), []
    while left:
        ready = (state for state in left if set(walk(left[state])).isdisjoint(left.keys() - {state}))
        state = next(ready, None)
        if state is None:
            return None
        following = left.pop(state)
        if not (total := _running(state, following) or (with_floats and _in_integers(state, following))):
            return None
        found.append(total)
    return found


def _in_integers(state: Expr, following: Expr) -> Running | None:
    if state.dtype not in (F32, F64) or following.op != "add" or state not in following.args:
        return None
    term = _whole(following.args[following.args[0] is state])
    if term is None or state in walk(term):
        return None
    total = Running(state, following, "add", term)
    return total if total.exact_steps >= FEWEST_EXACT_STEPS else None


def _whole(value: Expr) -> Expr | None:
    """As an s32, if it is a small integer and never -0."""
    if value.op == "mul" and (a := _whole(value.args[0])) and (b := _whole(value.args[1])):
        (a_low, a_high), (b_low, b_high) = range_of(a), range_of(b)
        is_small = max(-a_low, a_high) * max(-b_low, b_high) <= LARGEST_TERM
        return apply("mul", a, b) if is_small and (a is b or min(a_low, b_low) >= 0) else None
    if value.op != "cast" or value.args[0].dtype.is_float or value.args[0].dtype is INDEX:
        return None
    return cast(value.args[0], S32) if max(map(abs, range_of(value.args[0]))) <= LARGEST_TERM else None


def _running(state: Expr, following: Expr) -> Running | None:
    op, node = "add" if following.op == "sub" else following.op, following
    if op not in ("add", "mul", "min", "max", "and", "or", "xor") or is_ordered(op, state.dtype) or state.dtype is BOOL:
        return None
    while node is not state:
        holders = [k for k, arg in enumerate(node.args) if state in walk(arg)]
        if len(holders) != 1 or (node.op != op and (op, node.op, holders[0]) != ("add", "sub", 0)):
            return None
        node = node.args[holders[0]]
    if following.op == op and state in following.args:
        return Running(state, following, op, following.args[following.args[0] is state])
    return Running(state, following, op, ALGEBRA.rewriter()(substitute(following, {state: nothing(op, state.dtype)})))
