"""Turns scalar expressions in a loop's variable into one vector expression.

(x@(3 * i) * a, x@(3 * i + 1) * b)  for two values of i      ->      x@(3 * i)[0, 1, 3, 4] * shuffle(a, b; [0, 1, 0, 1])
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import cast, splat
from tdsl.lowering.ir.expr import Expr, const, load, reduction, shuffle, walk
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import BOOL, INDEX, S32, DType
from tdsl.lowering.machine import BLOCK_BYTES

SMALL_INDEX = 1 << 30  # the sum of two below this fits 32 bits
SHUFFLE_COST = 2

# Expressions that take turns from lane to lane, as the channels of a pixel do. Mostly there is just one.
Bundle = tuple[Expr, ...]


class NotVectorizable(Exception):
    """With the reason, in the user's terms."""


def constants(values: Sequence[float], dtype: DType) -> Expr:
    nodes = {value: const(value, dtype) for value in values} if not dtype.is_float else {}
    lanes = [nodes.get(value) or const(value, dtype) for value in values]
    if len(set(lanes)) == 1:
        return splat(lanes[0], len(lanes))
    return Expr("vector", dtype, (), tuple(node.attr for node in lanes), len(lanes))


class Lanes:
    """Vectors for `count` positions from x onwards. Of a bundle of n, lane k is member `k % n` at `x + k // n`."""

    def __init__(self, x: Expr, count: int) -> None:
        self.x, self.count = x, count
        self.assumed_small: list[Expr] = []  # indices that are computed in 32 bits
        self._vectors: dict[Bundle, Expr] = {}

    def affine(self, bundle: Bundle) -> tuple[Expr, tuple[int, ...]] | None:
        """A scalar and a constant for each lane to add to it, if the indices are that simple."""
        bases, steps = zip(*map(index.split_constant, bundle))
        slope = self.slope(bundle[0])
        if slope is None or len(set(bases)) > 1:
            return None
        return bundle[0], tuple(k * slope + step - steps[0] for k in range(self.count) for step in steps)

    def slope(self, offset: Expr) -> int | None:
        line = index.linear(offset, self.x) if self.count > 1 else (const(0), offset)
        return int(line[0].attr) if line and line[0].is_const else None

    def vector(self, root: Bundle) -> Expr:
        vectors, parts = self._vectors, dict[Bundle, list[Bundle]]()

        def operands(bundle: Bundle) -> list[Bundle]:
            if bundle not in vectors and (whole := self._at_once(bundle)) is not None:
                vectors[bundle] = whole
            if bundle in vectors:
                return []
            parts[bundle] = self._parts(bundle)
            return parts[bundle] or self._operands(bundle)

        for bundle in walk(root, operands=operands):
            if bundle in vectors:
                continue
            first = bundle[0]
            if parts[bundle]:
                vectors[bundle] = self._merged(bundle, parts[bundle])
            elif first.op == "reduce":
                vectors[bundle] = reduction(first.attr, vectors[self._operands(bundle)[0]], *first.args[1:])
            else:
                args = tuple(vectors[each] for each in self._operands(bundle))
                op, attr = ("gather", first.attr[0]) if first.op == "load" else (first.op, None)
                vectors[bundle] = inherit(Expr(op, first.dtype, args, attr, args[0].lanes), first)
        return vectors[root]

    def _moves(self, node: Expr) -> bool:
        return self.count > 1 and node.uses(self.x)

    def _operands(self, bundle: Bundle) -> list[Bundle]:
        first = bundle[0]
        if first.op == "when" and self._moves(first.args[0]):
            raise NotVectorizable("it chooses between tensors by a test that does not split the row into runs")
        if first.op == "reduce" and self._moves(first.args[2]):
            raise NotVectorizable("its reductions differ in length")
        return list(zip(*(each.args for each in bundle)))[: 1 if first.op == "reduce" else None]

    def _parts(self, bundle: Bundle) -> list[Bundle]:
        """Smaller bundles to shuffle it together from: of members that are computed alike, each member once."""
        kinds: dict[Hashable, dict[Expr, None]] = defaultdict(dict)
        for member in bundle:
            kinds[self._kind(member)][member] = None
        parts = [tuple(members) for members in kinds.values()]
        saved = (len(bundle) - len(parts[0])) * cost(bundle[0]) if len(parts[0]) < len(bundle) else 0
        return parts if len(parts) > 1 or saved > SHUFFLE_COST * len(bundle) else []

    def _kind(self, node: Expr) -> Hashable:
        """Members of one kind are one operation on vectors."""
        if node.is_const:
            return "const"
        if not node.args or (node.dtype is INDEX and not node.reads_memory and self.slope(node) is not None):
            return index.split_constant(node)[0] if node.dtype is INDEX else node
        if node.op == "load":
            # Gathers of neighbouring elements share their offsets, and are faster apart.
            base = index.split_constant(node.args[0])[0]
            return node if self.slope(base) is None else (node.attr, base)
        shared = node.args[1:] if node.op == "reduce" else node.args[:1] if node.op == "when" else ()
        return node.op, node.dtype, node.attr, shared, *(arg.dtype for arg in node.args)

    def _merged(self, bundle: Bundle, parts: list[Bundle]) -> Expr:
        args: list[Expr] = []
        places: dict[Expr, tuple[int, int]] = {}  # the lane of each member at x, and how far on it is at x + 1
        for part in parts:
            vector, first = self._vectors[part], sum(arg.lanes for arg in args)
            is_scalar = vector.op == "splat"
            places |= {member: (first + k, 0 if is_scalar else len(part)) for k, member in enumerate(part)}
            args.append(vector.args[0] if is_scalar else vector)
        return shuffle(
            args, (places[member][0] + k * places[member][1] for k in range(self.count) for member in bundle)
        )

    def _at_once(self, bundle: Bundle) -> Expr | None:
        """The vector, where it does not come from the vectors of the operands."""
        first, lanes = bundle[0], self.count * len(bundle)
        if not self._moves(first) and len(set(bundle)) == 1:
            return splat(first, lanes)
        if all(each.is_const for each in bundle):
            return constants([each.attr for each in bundle] * self.count, first.dtype)
        if first.dtype is INDEX and (line := self.affine(bundle)):
            return splat(line[0], lanes) + constants(line[1], INDEX)
        takes_an_index = first.op == "load" or (first.op == "cast" and first.args[0].dtype is INDEX)
        if not takes_an_index or any((each.op, each.attr) != (first.op, first.attr) for each in bundle):
            return None
        if first.op == "load" and (rows := self._rows(bundle)):
            return rows
        if any(each.args[0].dtype is not INDEX for each in bundle) or not (
            line := self.affine(tuple(each.args[0] for each in bundle))
        ):
            return None
        base, offsets = line
        if first.op == "load":
            return inherit(load(first.attr[0], first.dtype, base, offsets), first)
        if first.dtype.bits < 64 and first.dtype is not BOOL and max(map(abs, offsets)) < SMALL_INDEX:
            self.assumed_small += [] if first.dtype.is_integer else [base]
            return cast(splat(cast(base, S32), lanes) + constants(offsets, S32), first.dtype)
        return None

    def _rows(self, loads: Bundle) -> Expr | None:
        """Neighbours that fill a block, at each of some positions that lie a size apart."""
        first, (bases, steps) = loads[0], zip(*(index.split_constant(each.args[0]) for each in loads))
        line = index.linear(bases[0], self.x)
        fills_a_block = len(set(bases)) == 1 and len(loads) * first.dtype.itemsize >= BLOCK_BYTES
        if not (fills_a_block and self.count > 1 and line and not line[0].is_const and not bases[0].reads_memory):
            return None
        lanes = self.count * len(loads)
        rows = splat(line[0], lanes) * constants([k for k in range(self.count) for _ in loads], INDEX)
        offsets = splat(bases[0], lanes) + rows + constants(steps * self.count, INDEX)
        return inherit(Expr("gather", first.dtype, (offsets,), first.attr[0], lanes), first)


class FirstLanes(Lanes):
    """Vectors for the positions from 0 on, whose offsets are known even where they make no straight line."""

    def affine(self, bundle: Bundle) -> tuple[Expr, tuple[int, ...]] | None:
        if (line := super().affine(bundle)) or len(bundle) > 1:
            return line
        first = substitute(bundle[0], {self.x: const(0)})
        offsets = [substitute(bundle[0] - first, {self.x: const(k)}) for k in range(self.count)]
        return (first, tuple(each.attr for each in offsets)) if all(each.is_const for each in offsets) else None
