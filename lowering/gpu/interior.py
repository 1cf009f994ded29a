"""The interior: where all the lanes of a work-item can be computed alike, and the test for being there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.analysis.facts import gaps
from tdsl.lowering.gpu.grid import ITEM, LANE
from tdsl.lowering.gpu.nests import slope
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import all_of, le, maximum, minimum, rebuild, select
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.program import Buffer
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import INDEX

# Elements narrower than a word are fetched in aligned words, which may reach this far to either side of them.
WORD_BYTES, SPARE_BYTES = 4, 8
# An interior is not worth more tests than the first. Up to the second, each is compared with every other.
MAX_NEEDS, FEW_NEEDS = 128, 48

# What stands for a node, and the indices that must not be negative for that to be right.
Assumption = tuple[Expr, Sequence[Expr]]
Found = tuple[list[Expr], list[Expr]]  # the same for several nodes


class Interior:
    """`middle` gives the variables their values for a work-item that is far from every edge.

    With `in_rows` the interior also lies away from the top and bottom, so that rows can share their loads.
    """

    def __init__(
        self, lanes: int, middle: Mapping[Expr, int], buffers: Mapping[str, Buffer], in_rows: bool = False
    ) -> None:
        self.in_rows = in_rows
        self.lanes, self.middle, self.buffers = lanes, {**middle, LANE: 0}, buffers

    def of(self, roots: Sequence[Expr]) -> Found | None:
        """The roots without clamps and seams, and the gaps that allow it. None if lanes would take different sides."""
        simple, needs = _assuming(roots, self.assume)
        if any(node.op == "when" and node.reads_memory and node.args[0].uses(LANE) for node in walk(*simple)):
            return None
        all_needs = _tightest([*needs, *_assuming(simple, self.room_for_words)[1]])
        return (simple, all_needs) if len(all_needs) <= MAX_NEEDS else None

    def over(self, roots: Sequence[Expr], variable: Expr, ends: Sequence[Expr]) -> Found | None:
        """The same for every value of a variable. A gap that changes steadily need only be tested at its ends."""
        found = self.of(roots)
        if found is None or not all(slope(gap, variable) for gap in found[1]):
            return None
        return found[0], [substitute(gap, {variable: end}) for gap in found[1] for end in ends]

    def assume(self, node: Expr, original: Expr) -> Assumption | None:
        if node.op == "when" and node.args[1].reads_memory and not node.args[2].reads_memory:
            # A constant border. Taking its test to hold leaves no branch between neighbouring loads.
            parts = [part for part in walk(original.args[0], operands=_conjuncts) if part.op != "and"]
            inside = [self.least(gap) for part in parts if part.op in ("lt", "le") for gap in gaps(part)]
            if len(inside) == len(parts) and all(gap and self.usually_holds(gap) for gap in inside):
                return node.args[1], [gap for gap in inside if gap]
        if len(node.args) != 2 or node.args[0].dtype is not INDEX or node.reads_memory:
            return None
        if not node.uses(LANE) and not (self.in_rows and node.op in ("min", "max") and node.uses(ITEM)):
            return None
        a, b = node.args
        if node.op in ("min", "max"):
            low, high = (a, b) if self.usually_holds(b - a) else (b, a)
            gap = self.least(high - low)
            return (low if node.op == "min" else high, [gap]) if gap else None
        if node.op in ("lt", "le") and (gap := self.least(gaps(node)[0])):
            first = substitute(node, {LANE: const(0)})
            return first, [select(first, gap, self.least(gaps(node, False)[0]) or const(-1))]
        if node.op in ("floordiv", "mod") and not b.uses(LANE) and lane_pattern(node, self.lanes) is None:
            step = slope(a, LANE)
            if step and step.is_const and not (b.is_const and b.attr < 4 * self.lanes * abs(step.attr)):
                start = a - step * LANE
                rest = start % b + step * LANE
                room = [gap for gap in (self.least(rest), self.least(b - 1 - rest)) if gap]
                return (rest if node.op == "mod" else start // b), room
        return None

    def usually_holds(self, gap: Expr) -> bool:
        return typical(gap, self.middle) >= 0

    def least(self, gap: Expr) -> Expr | None:
        """The least value over the lanes, if it drifts along the row. One that keeps coming round has no interior."""
        pattern = None if gap.reads_memory else lane_pattern(gap, self.lanes)
        if pattern is None or (pattern[0].is_const and gap.uses(LANE)):
            return None
        base, steps = pattern
        return base + min(steps) if sorted(steps) in (list(steps), list(steps)[::-1]) else None

    def room_for_words(self, node: Expr, original: Expr) -> Assumption | None:
        if node.op != "load" or not node.uses(LANE) or node.dtype.itemsize >= WORD_BYTES:
            return None
        pattern = lane_pattern(node.args[0], self.lanes)
        if pattern is None or pattern[0].is_const or pattern[0].reads_memory:
            return None
        buffer, spare = self.buffers[node.attr[0]], SPARE_BYTES // node.dtype.itemsize
        reaches = [(extent - 1) * stride for extent, stride in zip(buffer.shape, buffer.strides)]
        lowest, highest = const(0), sum(reaches, const(0))
        if not buffer.is_dense:
            lowest, highest = (sum((end(reach, 0) for reach in reaches), const(0)) for end in (minimum, maximum))
        base, offsets = pattern
        return node, [base + min(offsets) - spare - lowest, highest - spare - base - max(offsets)]


def all_hold(needs: Iterable[Expr]) -> Expr:
    """The test that none of these is negative. Of a few, it leaves out any that is plainly no less than another."""
    needed = _tightest(needs)
    if len(needed) <= FEW_NEEDS:
        for gap in needed[::-1]:
            if any(other is not gap and index.evidently_nonnegative(gap - other) for other in needed):
                needed.remove(gap)
    return all_of(le(-constant, rest) for rest, constant in map(index.split_constant, needed))


def _tightest(needs: Iterable[Expr]) -> list[Expr]:
    """Of those that differ by a constant, the least."""
    least: dict[Expr, int] = {}
    for rest, constant in map(index.split_constant, set(needs)):
        least[rest] = min(least.get(rest, constant), constant)
    return sorted((rest + constant for rest, constant in least.items()), key=index.rank)


@lru_cache(maxsize=1 << 12)
def lane_pattern(offset: Expr, lanes: int) -> tuple[Expr, tuple[int, ...]] | None:
    """The index as a part that all lanes share plus a constant for each, if it is that."""
    own = index.from_terms({m: c for m, c in index.terms(offset).items() if any(f.uses(LANE) for f in m)})
    if own.free - {LANE.attr} or own.reads_memory:
        return None
    return offset - own, lane_values(own, lanes)


@lru_cache(maxsize=1 << 12)
def lane_values(value: Expr, lanes: int) -> tuple[int, ...]:
    """Of an expression with no variable but the lane."""
    return tuple(substitute(value, {LANE: const(lane)}).attr for lane in range(lanes))


def _conjuncts(test: Expr) -> Sequence[Expr]:
    return test.args if test.op == "and" else ()


def _assuming(roots: Sequence[Expr], step: Callable[[Expr, Expr], Assumption | None]) -> tuple[list[Expr], set[Expr]]:
    """Rewrites the roots, operands first. What one side of a `when` needs is needed only where it is chosen."""
    done: dict[Expr, Expr] = {}
    needs: dict[Expr, frozenset[Expr]] = {}
    for node in walk(*roots):
        args = tuple(done[arg] for arg in node.args)
        fresh = rebuild(node, args)
        below = [needs[arg] for arg in node.args]
        is_folded = fresh.op != node.op or set(fresh.args) != set(args)
        result, own = (not is_folded and step(fresh, node)) or (fresh, ())
        if node.op == "when" and result is fresh and not (test := done[node.args[0]]).uses(LANE):
            below[1] = frozenset(select(test, gap, 0) for gap in below[1])
            below[2] = frozenset(select(test, 0, gap) for gap in below[2])
        elif node.op == "when" and result is not fresh:
            below = below[1:2]
        done[node], needs[node] = inherit(result, node), frozenset(own).union(*below)
    return [done[root] for root in roots], {gap for root in roots for gap in needs[root]}
