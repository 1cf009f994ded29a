"""Turns scalar expressions in a row's variable into one vector expression."""

from collections.abc import Sequence
from math import lcm

from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import cast, select, splat
from tdsl.lowering.ir.expr import Expr, const, load, walk
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import BOOL, INDEX, S32, DType

MAX_PERIOD = 32  # division by a constant up to this is a pattern across lanes, not a run
SMALL_INDEX = 1 << 30  # the sum of two below this fits 32 bits

# Expressions that alternate from lane to lane, as the channels of a pixel do. Mostly there is just one.
Bundle = tuple[Expr, ...]


class NotVectorizable(Exception):
    """With the reason, in the user's terms."""


def constants(values: Sequence[float], dtype: DType) -> Expr:
    nodes = [const(value, dtype) for value in values]
    if len(set(nodes)) == 1:
        return splat(nodes[0], len(nodes))
    return Expr("vector", dtype, (), tuple(node.attr for node in nodes), len(nodes))


def period_of(roots: Sequence[Expr], x: Expr) -> int:
    """After how many steps of x the divisions of it by constants come round again."""
    periods: dict[Expr, int] = {}
    for node in walk(*roots):
        period = lcm(*(periods[arg] for arg in node.args))
        divides = node.op in ("floordiv", "mod") and node.dtype is INDEX and node.args[1].is_const and node.uses(x)
        repeats = divides and 0 < node.args[1].attr <= MAX_PERIOD and not node.args[0].reads_memory
        periods[node] = period * node.args[1].attr if repeats else period
    return lcm(*(periods[root] for root in roots))


class Lanes:
    """Lanes for `count` periods of x. In the results x counts periods: lane k is at `x * period + k`."""

    def __init__(self, x: Expr, period: int, count: int) -> None:
        self.x, self.period, self.count = x, period, count
        self.phases = [substitution({x: x * period + phase}) for phase in range(period)]
        self.assumed_small: list[Expr] = []  # indices that are computed in 32 bits
        self._vectors: dict[Bundle, Expr] = {}

    def affine(self, bundle: Bundle) -> tuple[Expr, tuple[int, ...]] | None:
        """A scalar and a constant for each lane to add to it, if the indices are that simple."""
        firsts = [phase(each) for phase in self.phases for each in bundle]
        line, steps = index.linear(firsts[0], self.x), [first - firsts[0] for first in firsts]
        if line is None or not line[0].is_const or not all(step.is_const for step in steps):
            return None
        return firsts[0], tuple(k * line[0].attr + step.attr for k in range(self.count) for step in steps)

    def vector(self, root: Bundle) -> Expr:
        vectors = self._vectors

        def operands(bundle: Bundle) -> list[Bundle]:
            if bundle not in vectors and (whole := self._at_once(bundle)) is not None:
                vectors[bundle] = whole
            return [] if bundle in vectors else self._operands(bundle)

        for bundle in walk(root, operands=operands):
            if bundle not in vectors:
                first, args = bundle[0], tuple(vectors[each] for each in self._operands(bundle))
                op, attr = ("gather", first.attr[0]) if first.op == "load" else (first.op, None)
                vectors[bundle] = inherit(Expr(op, first.dtype, args, attr, args[0].lanes), first)
        return vectors[root]

    def _operands(self, bundle: Bundle) -> list[Bundle]:
        first = bundle[0]
        if not _alike(bundle) or (first.op == "load" and len(bundle) > 1):
            raise NotVectorizable("its channels are computed in different ways")
        if first.op == "when" and (first.args[0].uses(self.x) or len({each.args[0] for each in bundle}) > 1):
            raise NotVectorizable("it chooses between tensors by a test that does not split the row into runs")
        return list(zip(*(each.args for each in bundle)))

    def _at_once(self, bundle: Bundle) -> Expr | None:
        """The vector, where it does not come from the vectors of the operands."""
        first, repeats = bundle[0], self.period * self.count
        lanes = repeats * len(bundle)
        steady = not any(each.uses(self.x) for each in bundle)
        if steady and len(set(bundle)) == 1:
            return splat(first, lanes)
        if all(each.is_const for each in bundle):
            return constants([each.attr for each in bundle] * repeats, first.dtype)
        if first.dtype is BOOL and not any(each.reads_memory for each in bundle):
            tests = [phase(each) for phase in self.phases for each in bundle]
            if all(test.is_const for test in tests):
                return constants([test.attr for test in tests] * self.count, BOOL)
        if first.dtype is INDEX and (line := self.affine(bundle)):
            return splat(line[0], lanes) + constants(line[1], INDEX)
        takes_an_index = first.op == "load" or (first.op == "cast" and first.args[0].dtype is INDEX)
        if takes_an_index and _alike(bundle) and (line := self.affine(tuple(each.args[0] for each in bundle))):
            base, offsets = line
            # Steps are sized for the values that move, and a flag for each channel may not fill a register.
            is_flag = steady and first.dtype is BOOL
            if first.op == "load" and not is_flag and max(offsets) - min(offsets) < SHORT_AXIS * lanes:
                return inherit(load(first.attr[0], first.dtype, base, offsets), first)
            if first.op == "cast" and first.dtype.bits < 64 and max(map(abs, offsets)) < SMALL_INDEX:
                self.assumed_small += [] if first.dtype.is_integer else [base]
                return cast(splat(cast(base, S32), lanes) + constants(offsets, S32), first.dtype)
        if steady:
            vector = splat(first, lanes)
            for k, each in enumerate(bundle[1:], 1):
                here = constants([lane % len(bundle) == k for lane in range(lanes)], BOOL)
                vector = select(here, splat(each, lanes), vector)
            return vector
        return None


def _alike(bundle: Bundle) -> bool:
    forms = {(each.op, each.dtype, each.attr, *(arg.dtype for arg in each.args)) for each in bundle}
    return len(forms) == 1 and (bundle[0].op in OPS or bundle[0].op == "load")
