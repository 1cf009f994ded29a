"""Cuts each row into runs on which every index is a straight line, so borders and tiles cost once a run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice

from tdsl.lowering.analysis.cost import TYPICAL_SIZE, cost, typical
from tdsl.lowering.analysis.facts import Facts, gaps
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE, TRUE, all_of, ceil_div, eq, le, lt, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import Block, Case, For, If, LoopProgram, Node, Runs, Store, Task, expressions, transform
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import ALGEBRA, program_facts
from tdsl.lowering.vector.vectorize import MAX_PERIOD

NARROW = 32  # a run that is never longer than this is left to the general body
MAX_CASES = 12
MAX_PIECES = 200
MAX_BORDER_COST = 400
MAX_ROW_TESTS = 4  # nested around one row, each with a copy of it for either outcome
LOOP_COST, UNDECIDED_COST = 4, 1000  # added to a copy's cost; the second if a test is still left in it
SPARE_COST = 40  # the copies together may cost this much more than two would


def split_runs(kernel: LoopProgram, machine: Machine) -> LoopProgram:
    """Moves tests that hold for a whole row out of it, and turns rows with clamps, tests or divisions into `Runs`."""
    required = program_facts(kernel)

    def split(nest: Task) -> Task:
        facts = required.given(*(le(0, s.start) & le(s.stop, s.extent) for s in nest.shares))
        buffers = tuple(replace(each, body=_visit(each.body, required)) for each in nest.line_buffers)
        return replace(nest, line_buffers=buffers, body=_visit(nest.body, facts))

    return replace(kernel, passes=tuple(split(each) for each in kernel.passes if isinstance(each, Task)))


def row_store(node: Node) -> Store | None:
    """The store, if this is a loop that vectors are to run along."""
    match node:
        case For(to_vectorize=True, body=(Store() as store,)):
            return store
    return None


def _visit(block: Block, facts: Facts) -> Block:
    def visit(node: Node) -> Block:
        if isinstance(node, If):
            then, otherwise = facts.given(node.test), facts.given(~node.test)
            return (If(node.test, _visit(node.then, then), _visit(node.otherwise, otherwise)),)
        if not isinstance(node, For):
            return (node,)
        inside = facts.given(le(node.start, node.variable), le(node.variable + 1, node.stop))
        store = row_store(node)
        return _unswitch(node, store, inside) if store else (replace(node, body=_visit(node.body, inside)),)

    return tuple(each for node in block for each in visit(node))


def _assuming(store: Store, known: dict[Expr, Expr], facts: Facts) -> Store:
    fix, simplify = substitution(known), ALGEBRA.rewriter(facts.decide)
    return transform(store, expr=lambda value: simplify(fix(value)))


def _row_tests(store: Store, x: Expr) -> list[Expr]:
    """Tests that choose between values and do not change along the row."""
    tests = [node.args[0] for node in walk(*expressions(store)) if node.op in ("select", "when") and node.uses(x)]
    parts = walk(*tests, operands=lambda node: node.args if node.op in ("and", "or", "not") and node.uses(x) else ())
    steady = [part for part in parts if not part.uses_any((x, *_reduced_axes(store))) and not part.reads_memory]
    # The one guard that reads memory is a flag for the whole call.
    flags = [node.args[0] for node in walk(*expressions(store)) if node.op == "when" and not node.args[0].free]
    return [*steady, *(flag for flag in flags if flag.op == "cast")]


def _reduced_axes(store: Store) -> dict[Expr, Expr]:
    """With their extents. Where copies of one reduction differ in that, it is taken to depend on the axis."""
    found: dict[Expr, Expr] = {}
    for node in walk(*expressions(store)):
        if node.op == "reduce":
            _, axis, extent = node.args
            found[axis] = extent if found.get(axis, extent) is extent else axis
    return found


def _unswitch(loop: For, store: Store, facts: Facts) -> Block:
    x = loop.variable

    def tree(store: Store, facts: Facts, depth: int) -> tuple[float, Node]:
        """Every outcome of the tests, and how much code that is. The rows in it are still to be split."""
        tests = _row_tests(store, x)
        if not tests or not depth:
            return cost(*expressions(store)) + (UNDECIDED_COST if tests else LOOP_COST), replace(loop, body=(store,))
        arms = []
        for outcome, known in ((TRUE, facts.given(tests[0])), (FALSE, facts.given(~tests[0]))):
            arms.append(tree(_assuming(store, {tests[0]: outcome}, known), known, depth - 1))
        return arms[0][0] + arms[1][0], If(tests[0], (arms[0][1],), (arms[1][1],))

    tests = _row_tests(store, x)
    if not tests:
        return _runs(loop, store, facts)
    size, every_outcome = tree(store, facts, MAX_ROW_TESTS)
    if size <= 2 * cost(*expressions(store)) + SPARE_COST:
        return _visit((every_outcome,), facts)
    usual = {test: const(typical(test), BOOL) for test in tests}
    test = all_of(test if outcome.attr else ~test for test, outcome in usual.items())
    known = facts.given(test)
    return (If(test, _runs(loop, _assuming(store, usual, known), known), _runs(loop, store, facts)),)


def _runs(loop: For, store: Store, facts: Facts) -> Block:
    x, at = loop.variable, var(f"{loop.variable.attr}.at")
    cases: list[Case] = []
    for limits, affine in islice(_Splitter(loop, at, store).regimes(store, facts, []), MAX_CASES):
        if not limits:
            return (replace(loop, body=(store,)),)
        lines = [line for line in (index.linear(gap, x) for gap in limits) if line]
        is_interior = not cases and not any(limit.uses(at) for limit in limits)
        if is_interior and (block := _with_borders(loop, store, affine, facts, lines)):
            return block
        stop = reduce(minimum, (rest // -slope + 1 for slope, rest in lines if slope.attr < 0), loop.stop)
        here = facts.given(le(loop.start, at), le(at + 1, loop.stop))
        test = here.simplify(all_of(le(0, slope * at + rest) for slope, rest in lines))
        stop = here.simplify(stop)
        cases.append(Case(test, stop, (replace(loop, start=at, stop=stop, body=(affine,)),)))
    return (Runs(at, loop.start, loop.stop, tuple(cases), (transform(store, expr=substitution({x: at})),)),)


def _with_borders(
    loop: For, store: Store, interior: Store, facts: Facts, lines: list[tuple[Expr, Expr]]
) -> Block | None:
    """The interior, and the few positions either side of it written out, each simplified for its place."""
    x, start, stop = loop.variable, loop.start, loop.stop
    first = reduce(maximum, (ceil_div(-rest, slope) for slope, rest in lines if slope.attr > 0), const(0))
    ends = [rest // -slope + 1 for slope, rest in lines if slope.attr < 0]
    end = reduce(minimum, ends) if ends else stop
    if not first.is_const or end.reads_memory or any(slope.equals(0) for slope, _ in lines):
        return None
    after = next((n for n in range(NARROW + 1) if facts.at_most(stop, end + n)), None)
    if after is None or first.attr > NARROW or max(first.attr, after) * cost(*expressions(store)) > MAX_BORDER_COST:
        return None
    outside = Facts(tuple(gap for gap in facts.known if not gap.uses(x)))
    known, low, high = outside.given(lt(first, end)), maximum(start, first), minimum(stop, end)

    def border(test: Expr, origin: Expr, count: int) -> Block:
        stores = [_assuming(store, {x: origin + k}, known) for k in range(count)]
        return (If(test, (Store(tuple(w for each in stores for w in each.writes), is_border=True),)),) if count else ()

    fits, is_whole = lt(low, high) & (eq(start, 0) | le(first, start)), eq(stop, end + after)
    row = replace(loop, start=low, stop=high, body=(interior,))
    body = *border(lt(start, first), const(0), first.attr), row, *border(is_whole, end, after)
    # A row that is all border, or a thread's part of one that starts or stops within a border.
    rest = For(x, outside.simplify(select(fits, select(is_whole, stop, high), start)), stop, (store,))
    fits = outside.simplify(fits)
    return body if fits is TRUE and rest.start is stop else (If(fits, body), rest)


class _Splitter:
    """Enumerates the ways that a row's piecewise indices can come out, likeliest first.

    A limit is a straight line in the row's variable, and holds where it is not negative.
    """

    def __init__(self, loop: For, at: Expr, store: Store) -> None:
        self.x, self.at = loop.variable, at
        self.ends = [self.x - loop.start, loop.stop - 1 - self.x]
        # A limit is evaluated outside of any `when`, so it must not read what one protects.
        self.may_read = not any(node.op == "when" for node in walk(*expressions(store)))
        self.pieces_left, self.reduced = MAX_PIECES, _reduced_axes(store)

    def regimes(self, store: Store, facts: Facts, limits: list[Expr]) -> Iterator[tuple[list[Expr], Store]]:
        found = ((node, self.sides(node)) for node in walk(*expressions(store)) if node.uses(self.x))
        node, sides = next((each for each in found if each[1]), (None, []))
        if node is None:
            yield limits, store
            return
        for added, value in sides:
            known = Facts((*added, *facts.known))
            self.pieces_left -= 1
            if self.pieces_left > 0 and not self.is_narrow([*limits, *added], added, known):
                yield from self.regimes(_assuming(store, {node: value}, known), known, [*limits, *added])

    def slope(self, line: Expr) -> int | None:
        parts = index.linear(line, self.x)
        return parts[0].attr if parts and parts[0].is_const and (self.may_read or not line.reads_memory) else None

    def straightened(self, gap: Expr) -> Expr | None:
        """A limit that holds exactly where the gap is not negative, looking through one division by a constant."""
        if self.slope(gap) is not None:
            return gap
        for monomial, weight in index.terms(gap).items():
            if len(monomial) == 1 and monomial[0].op == "floordiv" and monomial[0].uses(self.x) and abs(weight) == 1:
                (a, b), rest = monomial[0].args, gap - weight * monomial[0]
                if b.is_const and b.attr > 0:
                    return self.straightened(a + b * rest if weight > 0 else b * rest + b - 1 - a)
        return None

    def sides(self, node: Expr) -> list[tuple[list[Expr], Expr]]:
        """What the node can be, each with the limits within which it is."""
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
        limits = [(self.straightened(gap), value) for gap, value in options]
        sides = [([limit], value) for limit, value in limits if limit is not None]
        if len(sides) < 2:
            return []
        sides.sort(key=lambda side: typical(side[0][0]) < 0)
        if node.uses_any(self.reduced):
            return [([limit], value) for (gap,), value in sides[:1] if (limit := self.for_every_term(gap))]
        if node.op in ("min", "max") and a.uses(self.x) != b.uses(self.x):
            # The flat side of a clamp is mostly a guard that never acts.
            return [side for side in sides if side[1].uses(self.x) or self.is_typically_wide(side[0][0])]
        return sides

    def for_every_term(self, limit: Expr) -> Expr | None:
        """A limit that holds where this one does all along the reduced axes."""
        for axis, extent in self.reduced.items():
            line = index.linear(limit, axis)
            if line is None or not line[0].is_const or (limit.uses(axis) and extent.uses_any([self.x, *self.reduced])):
                return None
            limit = line[1] + (line[0] * (extent - 1) if line[0].attr < 0 else 0)
        return limit

    def is_typically_wide(self, limit: Expr) -> bool:
        return any(typical(limit, {self.x: x}) >= 0 for x in (2 * NARROW, TYPICAL_SIZE - 2 * NARROW))

    def is_narrow(self, limits: list[Expr], added: list[Expr], facts: Facts) -> bool:
        """Whether a new limit and one that faces it leave only a few positions between them."""
        slopes = {limit: self.slope(limit) or 0 for limit in (*limits, *self.ends)}
        facing = [(a, b) for a in added for b in (*limits, *self.ends) if slopes[a] * slopes[b] < 0]
        widths = (a * abs(slopes[b]) + b * abs(slopes[a]) for a, b in facing)
        return any(facts.at_most(width, NARROW) for width in widths)
