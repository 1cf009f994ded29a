"""States that only gather terms, by an operation whose order changes nothing. Such steps can be done side by side."""

from collections.abc import Mapping
from typing import NamedTuple

from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.ops import identity, is_ordered
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import BOOL, DType
from tdsl.lowering.tensor.simplify import ALGEBRA


class Running(NamedTuple):
    """`following` is `op(state, term)`."""

    state: Expr
    following: Expr
    op: str
    term: Expr

    @property
    def nothing(self) -> Expr:
        return nothing(self.op, self.state.dtype)


def nothing(op: str, dtype: DType, lanes: int = 1) -> Expr:
    return const(
        {"and": -1, "or": 0, "xor": 0}[op] if op in ("and", "or", "xor") else identity(op, dtype), dtype, lanes
    )


def running_totals(followers: Mapping[Expr, Expr]) -> list[Running] | None:
    """Each state comes after those that its term needs. None unless all are such."""
    left, found = dict(followers), []
    while left:
        ready = (state for state in left if set(walk(left[state])).isdisjoint(left.keys() - {state}))
        state = next(ready, None)
        if state is None or not (total := _running(state, left.pop(state))):
            return None
        found.append(total)
    return found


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
