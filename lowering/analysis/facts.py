"""Proving inequalities between indices, and simplifying with them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE, TRUE, rebuild
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import INDEX

# Steps that one proof may take; a long sum counts as several.
# Giving up is always safe: it only leaves a test or a clamp in the code.
PROOF_STEPS, TERMS_IN_A_STEP = 48, 4


def positive_part(extent: Expr) -> Expr:
    """An extent, given that it is not empty."""
    return extent.args[0] if extent.op == "max" and extent.args[1].equals(0) else extent


def gaps(test: Expr, holds: bool = True) -> list[Expr]:
    """Indices that are not negative when the test has this outcome."""
    if test.op == "not":
        return gaps(test.args[0], not holds)
    if test.op == ("and" if holds else "or"):
        return [gap for part in test.args for gap in gaps(part, holds)]
    if test.op not in ("lt", "le", "eq", "ne") or test.args[0].dtype is not INDEX or test.lanes > 1:
        return []
    gap = test.args[1] - test.args[0]
    if test.op in ("eq", "ne"):
        return [gap, -gap] if holds == (test.op == "eq") else []
    return [gap - (test.op == "lt") if holds else -gap - (test.op == "le")]


class Facts:
    """A set of indices known not to be negative."""

    def __init__(self, known: tuple[Expr, ...] = ()) -> None:
        self.known = tuple(gap for gap in dict.fromkeys(known) if not gap.is_const)
        self.simplify = Rewriter(self.decide)
        self._proved: dict[Expr, bool] = {}
        self._steps_left = 0

    def given(self, *tests: Expr) -> Facts:
        return Facts((*self.known, *(gap for test in tests for gap in gaps(test))))

    def within(self, extents: Mapping[Expr, Expr]) -> Facts:
        """Also knowing that each variable lies in `range(extent)`."""
        lasts = {variable: positive_part(extent) - 1 for variable, extent in extents.items()}
        return Facts((*self.known, *(gap for v, last in lasts.items() for gap in (v, last - v, last))))

    def at_most(self, a: Expr | int, b: Expr | int) -> bool:
        gap = b - a
        return gap >= 0 if isinstance(gap, int) else self.nonnegative(gap)

    def nonnegative(self, goal: Expr) -> bool:
        if goal not in self._proved:
            self._steps_left = PROOF_STEPS
            self._proved[goal] = self._prove(goal, frozenset())
        return self._proved[goal]

    def _prove(self, goal: Expr, used: frozenset[Expr]) -> bool:
        if index.evidently_nonnegative(goal):
            return True
        polynomial = index.terms(goal)
        self._steps_left -= _steps_for(goal)
        if goal.is_const or self._steps_left < 0:
            return False
        unsure = [f for m, c in polynomial.items() for f in m if c < 0 or f.op != "size"]
        # Variables go before sizes, since their bounds are sizes. With only sizes left, any fact on one may help.
        factors = [max(unsure, key=_urgency)] if unsure else [f for monomial in polynomial for f in monomial]
        for factor in factors:
            slope, rest = index.divide(goal, factor)
            rising = self._prove(slope, used)
            if not rising and not self._prove(-slope, used):
                continue
            for fact in self.known:
                weight = index.terms(fact).get((factor,), 0)
                if weight and (weight > 0) == rising and fact not in used:
                    remaining = goal * abs(weight) - fact * (slope if rising else -slope)
                    if self._prove(remaining, used | {fact}):
                        return True
            for goals in self._by_definition(factor, slope, rest, rising, used):
                if all(self._prove(each, used) for each in goals):
                    return True
        return False

    def _by_definition(
        self, factor: Expr, slope: Expr, rest: Expr, rising: bool, used: frozenset[Expr]
    ) -> Iterator[list[Expr]]:
        """Sets of goals without the factor, each enough to show that `slope * factor + rest` is not negative."""
        if factor.op in ("min", "max", "select", "when"):
            sides = [slope * side + rest for side in factor.args[-2:]]
            yield from [[side] for side in sides] if factor.op == ("max" if rising else "min") else [sides]
        elif factor.op in ("floordiv", "mod") and self._prove(factor.args[1] - 1, used):
            a, b = factor.args
            if factor.op == "mod":
                yield [rest if rising else slope * (b - 1) + rest]
            else:
                # Scaled by b, the goal is a multiple of b, so it is enough that it lies above -b.
                yield [slope * (a - b + 1 if rising else a) + rest * b + b - 1]
        elif factor.op == "cast" and factor.args[0].dtype.is_integer and factor.args[0].dtype.bits < 64:
            source = factor.args[0].dtype
            yield [slope * (source.min if rising else source.max) + rest]

    def decide(self, node: Expr) -> Expr | None:
        """A simpler form of one node, if the facts allow one."""
        if node.op == "reduce":
            term, axis, extent = node.args
            return rebuild(node, (self.within({axis: extent}).simplify(term), axis, extent))
        if len(node.args) != 2 or node.args[0].dtype is not INDEX or node.lanes > 1:
            return None
        a, b = node.args
        if _clamps(node) and _clamps(inner := a.args[0]) == _clamps(node):
            return inner
        if node.op in ("min", "max"):
            for low, high in ((a, b), (b, a)):
                if self.at_most(low, high):
                    return low if node.op == "min" else high
        elif node.op in ("lt", "le"):
            if self.nonnegative(gap := gaps(node)[0]):
                return TRUE
            if _steps_for(gap) <= PROOF_STEPS and self.nonnegative(gaps(node, False)[0]):
                return FALSE
        elif node.op in ("eq", "ne"):
            if self.at_most(a + 1, b) or self.at_most(b + 1, a):
                return TRUE if node.op == "ne" else FALSE
        elif node.op in ("floordiv", "mod") and self.at_most(1, b):
            quotient, rest = index.divide(a, b)
            if self.at_most(0, rest) and self.at_most(rest + 1, b):
                return quotient if node.op == "floordiv" else rest
            whole = quotient if node.op == "floordiv" else const(0)
            return (self._by_whole_parts(node.op, rest, b) or rebuild(node, (rest, b))) + whole
        return None

    def _by_whole_parts(self, op: str, a: Expr, b: Expr) -> Expr | None:
        """With `x < W`, `(y * W + x) // (3 * W)` is `y // 3`."""
        count = index.content(b)
        if b.is_const or count < 2:
            return None
        part = index.divide(b, const(count))[0]
        parts, rest = index.divide(a, part)
        if parts.equals(0) or not (self.at_most(0, rest) and self.at_most(rest + 1, part)):
            return None
        return parts // count if op == "floordiv" else parts % count * part + rest


def _steps_for(goal: Expr) -> int:
    return 1 + (len(index.terms(goal)) // TERMS_IN_A_STEP) ** 2


def _urgency(factor: Expr) -> tuple[int, bool, int]:
    return factor.depth, factor.op != "size", factor.digest


def _clamps(node: Expr) -> tuple[Expr, Expr] | None:
    """The limits, if this is `min(max(x, low), high)`."""
    return (node.args[0].args[1], node.args[1]) if node.op == "min" and node.args[0].op == "max" else None
