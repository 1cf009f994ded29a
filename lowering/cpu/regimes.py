"""The ways that a row's piecewise indices can come out, each with the positions at which it does."""

from collections.abc import Iterator, Mapping
from math import gcd, inf
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.analysis.facts import Facts, gaps
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE, TRUE, apply, cast, clamp
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.loops import For, Store, expressions, transform
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import BOOL, INDEX, S64
from tdsl.lowering.tensor.simplify import ALGEBRA
from tdsl.lowering.vector.vectorize import MAX_PERIOD

NARROW = 8  # a run that is never longer than this is not worth code of its own
MAX_PIECES = 200
MAX_NODES = 8000  # rewritten in the search for any regime but the likeliest
SUMS = ("add", "sub", "cast")
FAR, MAX_DEPTH = 1 << 40, 16  # no axis is longer, and sums of such numbers are nowhere near 64 bits


class Regime(NamedTuple):
    """A store whose indices are straight lines, and right wherever no `slope * x + rest` of the limits is negative."""

    limits: list[tuple[int, Expr]]
    store: Store


def assuming(store: Store, known: Mapping[Expr, Expr], facts: Facts) -> Store:
    fix, simplify = substitution(known), ALGEBRA.rewriter(facts.decide)
    return transform(store, expr=lambda value: simplify(fix(value)))


def reduced_axes(store: Store) -> dict[Expr, Expr]:
    """With their extents. Where copies of one reduction differ in that, it is taken to depend on the axis."""
    found: dict[Expr, Expr] = {}
    for node in walk(*expressions(store)):
        if node.op == "reduce":
            _, axis, extent = node.args
            found[axis] = extent if found.get(axis, extent) is extent else axis
    return found


class Regimes:
    """Enumerates them, likeliest first. `at` stands for where a run starts, and `middle` has typical values."""

    def __init__(self, loop: For, at: Expr, store: Store, middle: Mapping[Expr, int], narrow: int) -> None:
        self.x, self.at, self.narrow = loop.variable, at, narrow
        self.ends = [self.x - loop.start, loop.stop - 1 - self.x]
        # A limit is evaluated outside of any `when`, so it must not read what one protects.
        self.may_read = not any(node.op == "when" for node in walk(*expressions(store)))
        self.pieces_left, self.nodes_left, self.reduced = MAX_PIECES, inf, reduced_axes(store)
        self.middle = {**middle, **{axis: typical(extent) // 2 for axis, extent in self.reduced.items()}}

    def of(self, store: Store, facts: Facts, limits: tuple[Expr, ...] = ()) -> Iterator[Regime]:
        nodes = list(walk(*expressions(store)))
        self.nodes_left -= len(nodes)
        found = ((node, self.sides(node)) for node in nodes if node.uses(self.x))
        node, sides = next((each for each in found if each[1]), (None, []))
        if node is None:
            self.nodes_left = min(self.nodes_left, MAX_NODES)
            yield Regime([(line[0].attr, line[1]) for gap in limits if (line := index.linear(gap, self.x))], store)
            return
        for added, value in sides:
            known = Facts((*added, *facts.known))
            self.pieces_left -= 1
            if min(self.pieces_left, self.nodes_left) > 0 and not self.is_narrow([*limits, *added], added, known):
                yield from self.of(assuming(store, {node: value}, known), known, (*limits, *added))

    def slope(self, line: Expr) -> int | None:
        parts = index.linear(line, self.x)
        return parts[0].attr if parts and parts[0].is_const and (self.may_read or not line.reads_memory) else None

    def straightened(self, gap: Expr) -> Expr | None:
        """A limit that holds exactly where the gap is not negative, looking through one division by a constant."""
        if self.slope(gap) is not None:
            return gap
        for monomial, weight in index.terms(gap).items():
            if len(monomial) == 1 and monomial[0].op == "floordiv" and monomial[0].uses(self.x):
                (a, b), rest = monomial[0].args, gap - weight * monomial[0]
                if b.is_const and b.attr > 0 and (abs(weight) == 1 or not rest.uses(self.x)):
                    rest //= abs(weight)
                    return self.straightened(a + b * rest if weight > 0 else b * rest + b - 1 - a)
        return None

    def sides(self, node: Expr) -> list[tuple[list[Expr], Expr]]:
        """What the node can be, each with the limits within which it is."""
        if node.op == "cast" and node.dtype is INDEX:
            limits: list[Expr] = []
            position = self.as_index(node.args[0], limits)
            is_known = None not in map(self.slope, limits) and not node.uses_any(self.reduced)
            return [(limits, position)] if position and is_known and self.may_read else []
        if len(node.args) != 2 or node.args[0].dtype is not INDEX:
            return []
        a, b = node.args
        if node.op in ("floordiv", "mod"):
            slope = self.slope(a)
            if not slope or self.slope(b) != 0 or node.uses_any(self.reduced) or (b.is_const and b.attr <= MAX_PERIOD):
                return []
            quotient = substitute(a, {self.x: self.at}) // b
            rest = a - quotient * b
            return [([b - 1, b - 1 - rest if slope > 0 else rest], quotient if node.op == "floordiv" else rest)]
        if node.op in ("min", "max"):
            low, high = (a, b) if node.op == "min" else (b, a)
            options = [(b - a, low), (a - b, high)]
        elif node.op in ("lt", "le"):
            options = [(gaps(node)[0], TRUE), (gaps(node, False)[0], FALSE)]
        elif node.op in ("eq", "ne"):
            options = [(gap - 1, const(node.op == "ne", BOOL)) for gap in (a - b, b - a)]
        else:
            return []
        sides = [([limit], value) for gap, value in options if (limit := self.straightened(gap)) is not None]
        if len(sides) < 2:
            return []
        sides.sort(key=lambda side: typical(side[0][0], self.middle) < 0)
        if node.uses_any(self.reduced):
            return [([limit], value) for (gap,), value in sides[:1] if (limit := self.for_every_term(gap))]
        if node.op in ("min", "max") and a.uses(self.x) != b.uses(self.x) and self.narrow:
            # The flat side of a clamp is mostly a guard that never acts.
            return [side for side in sides if side[1].uses(self.x) or self.is_typically_wide(side[0][0])]
        return sides

    def as_index(self, node: Expr, limits: list[Expr]) -> Expr | None:
        """Integer arithmetic on a position and on data that stays put, with the limits within which it cannot wrap."""
        if not node.dtype.is_integer or node.depth > MAX_DEPTH:
            return None
        if node.dtype is INDEX:
            return node
        if node.op == "cast" and node.dtype is S64 and node.args[0].op in ("var", "size"):
            return node.args[0]
        if not node.uses(self.x):
            value = cast(clamp(node, max(-2 * FAR, node.dtype.min), 2 * FAR) if node.dtype.bits == 64 else node, INDEX)
            limits += [FAR + value, FAR - value] if node.dtype.bits == 64 else []
            return value if not value.is_const or abs(value.attr) <= FAR else None
        scales = node.op == "mul" and node.args[1].is_const and abs(node.args[1].attr) <= MAX_PERIOD
        wraps = node.op == "mod" and not node.args[1].uses(self.x)
        is_plain = scales or wraps or node.op in SUMS
        args = [arg for each in node.args if (arg := self.as_index(each, limits))] if is_plain else []
        if len(args) < len(node.args):
            return None
        value = args[0] if node.op == "cast" else apply(node.op, *args)
        if wraps:
            limits.append(args[1] - 1)
            return value
        limits += [value - max(node.dtype.min, -4 * FAR), min(node.dtype.max, 4 * FAR) - value]
        return value

    def for_every_term(self, limit: Expr) -> Expr | None:
        """A limit that holds where this one does all along the reduced axes."""
        for factors, weight in index.terms(limit).items():
            if len(factors) == 1 and factors[0].args and (last := self.last_digit(factors[0])):
                limit += weight * ((last if weight < 0 else const(0)) - factors[0])
        for axis, extent in self.reduced.items():
            line = index.linear(limit, axis)
            if line is None or not line[0].is_const or (limit.uses(axis) and extent.uses_any([self.x, *self.reduced])):
                return None
            limit = line[1] + (line[0] * (extent - 1) if line[0].attr < 0 else 0)
        return limit

    def last_digit(self, node: Expr) -> Expr | None:
        """The greatest value of a reduced axis, or of one of the axes that were merged into it. They start at 0."""
        if node in self.reduced:
            return None if self.reduced[node].uses_any([self.x, *self.reduced]) else self.reduced[node] - 1
        if node.op not in ("floordiv", "mod") or not node.args[1].is_const or node.args[1].attr < 1:
            return None
        whole = self.last_digit(node.args[0])
        return whole and (whole // node.args[1] if node.op == "floordiv" else node.args[1] - 1)

    def is_typically_wide(self, limit: Expr) -> bool:
        return not limit.reads_memory and any(
            typical(limit, {**self.middle, self.x: x}) >= 0 for x in (NARROW, 2 * self.middle[self.x] - NARROW - 1)
        )

    def is_narrow(self, limits: list[Expr], added: list[Expr], facts: Facts) -> bool:
        """Whether a new limit and one that faces it leave only a few positions between them."""
        slopes = {limit: self.slope(limit) or 0 for limit in (*limits, *self.ends)}
        facing = [(a, b) for a in added for b in (*limits, *self.ends) if slopes[a] * slopes[b] < 0]
        # A stride steepens both slopes, and each of them multiplies the width.
        widths = ((a * abs(slopes[b]) + b * abs(slopes[a]), gcd(slopes[a], slopes[b])) for a, b in facing)
        return any(facts.at_most(width, self.narrow * stride**2 - 1) for width, stride in widths)
