"""Patterns over expressions, written as text, and the rule sets built from them.

In `shr(add.u16(x, c), 4)` a name binds whatever stands there, the names in `CONSTANTS` bind only constants, a number
matches that constant, and a suffix fixes the type. Operations that commute match either way round.
`repeat4(x, n)` matches a shuffle that repeats the n-th four lanes of x, and likewise for another number.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import INDEX

CONSTANTS = frozenset("cdn")
Bindings = dict[str, Expr]


class Pattern(NamedTuple):
    head: str
    dtype: str  # empty for any
    args: tuple["Pattern", ...]


def parse_pattern(text: str) -> Pattern:
    levels: list[list[Pattern]] = [[]]
    for head, dtype, bracket in re.findall(r"(-?\w+)(?:\.(\w+))?|([()])", text):
        if bracket == "(":
            levels.append([])
        elif bracket:
            args = tuple(levels.pop())
            levels[-1][-1] = levels[-1][-1]._replace(args=args)
        else:
            levels[-1].append(Pattern(head, dtype, ()))
    return levels[0][0]


def matches(pattern: Pattern, node: Expr, bound: Bindings) -> Iterator[Bindings]:
    head, dtype, args = pattern
    if dtype and dtype != node.dtype.name:
        return
    if head.startswith("repeat"):
        count = int(head.removeprefix("repeat"))
        if node.op == "shuffle" and len(node.args) == 1 and node.attr[0] is not None:
            n = node.attr[0] // count
            if node.attr == tuple(n * count + lane % count for lane in range(node.lanes)):
                yield from _all_match(args, (*node.args, const(n)), bound)
    elif args:
        if node.op == head:
            yield from _all_match(args, node.args, bound)
            if head in OPS and OPS[head].commutes:
                yield from _all_match(args, node.args[::-1], bound)
    elif not head[0].isalpha():
        if node.equals(int(head)):
            yield bound
    elif bound.get(head, node) is node and (node.is_const or head not in CONSTANTS):
        yield {**bound, head: node}


def _all_match(patterns: tuple[Pattern, ...], nodes: tuple[Expr, ...], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for first in matches(patterns[0], nodes[0], bound):
        yield from _all_match(patterns[1:], nodes[1:], first)


Action = Callable[..., Expr | None]
A = TypeVar("A", bound=Action)


class Rules:
    """Functions that take a node and a pattern's bindings, and give an equal expression or None."""

    def __init__(self) -> None:
        self.by_op: dict[str, list[tuple[Pattern, Action]]] = defaultdict(list)

    def rule(self, *texts: str) -> Callable[[A], A]:
        def register(action: A) -> A:
            for pattern in map(parse_pattern, texts):
                self.by_op[pattern.head].append((pattern, action))
            return action

        return register

    def first(self, node: Expr) -> Expr | None:
        """What the first rule that applies makes of the node."""
        for pattern, action in self.by_op.get(node.op, ()):
            for bindings in matches(pattern, node, {}):
                if (result := action(node, **bindings)) is not None and result is not node:
                    return result
        return None

    def rewriter(self, otherwise: Callable[[Expr], Expr | None] = lambda node: None) -> Rewriter:
        """Applies the rules everywhere, their results included, until none applies."""

        def step(node: Expr) -> Expr | None:
            is_normal = node.dtype is INDEX and node.lanes == 1 and node.op in ("add", "sub", "mul")
            result = (None if is_normal else self.first(node)) or otherwise(node)
            result = node if result is None or result is node else rewrite(result)
            rewrite.done.setdefault(result, result)
            return result

        rewrite = Rewriter(step)
        return rewrite
