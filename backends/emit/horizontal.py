"""Combining the lanes of a vector into a scalar."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, repeat
from typing import TYPE_CHECKING

from tdsl.backends.emit.code import padded, ready
from tdsl.backends.emit.isa import Isa
from tdsl.backends.emit.masks import mask, natural_mask
from tdsl.backends.route.steps import power_of_two_above
from tdsl.lowering.analysis.ranges import cannot_wrap, contains, fits, range_of
from tdsl.lowering.ir.build import apply, cast, in_pairs, nothing, splat
from tdsl.lowering.ir.expr import Expr, const, shuffle, walk
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.types import BOOL, F16, INDEX, S8, S32, S64, U8, DType, integer
from tdsl.lowering.machine import BLOCK_BYTES

if TYPE_CHECKING:
    from tdsl.backends.emit.select import Selector

RUNNING_SUMS = 4


def horizontal(node: Expr, selector: Selector) -> Expr:
    isa, (vector,), op, dtype = selector.isa, node.args, node.attr, node.dtype
    source = vector.args[0] if vector.op == "cast" and dtype is not BOOL else vector
    if op == "max" and dtype is U8 and source.dtype is BOOL and source.lanes % isa.lanes(U8) == 0:
        return selector.scalar(cast(Expr("any", BOOL, (source,)), dtype))
    if op == "add" and dtype.is_integer and (count := _count_by_masks(vector, selector)):
        return selector.scalar(cast(count, dtype))
    if op == "add" and source.dtype in (U8, S8) and dtype.is_integer and dtype.bits > 8 and _sums_by_dot(source, isa):
        return selector.scalar(cast(Expr("horizontal", S32, (_byte_sums(source, selector),), op), dtype))
    if op == "add" and dtype is S32 and (factors := _narrow_factors(vector)) and _sums_by_dot(factors[0], isa):
        return selector.scalar(Expr("horizontal", S32, (_byte_sums(factors[0], selector, factors[1]),), op))
    if narrower := _accumulator_types(node):
        return selector.scalar(cast(Expr("horizontal", narrower[0], (cast(source, narrower[0]),), op), dtype))
    if dtype.is_float and op in ("add", "mul"):
        return _in_order(op, vector, selector)

    doubles = op == "add" and dtype.is_integer and source.dtype.is_integer and 2 * source.dtype.bits == dtype.bits
    lanes = min(power_of_two_above(vector.lanes), isa.lanes(dtype))
    if doubles and isa.WIDENING_SUMS and source.lanes >= isa.lanes(source.dtype):
        whole = padded(source, isa.lanes(source.dtype), const(0, source.dtype))
        registers = _widening_sums(selector.registers(whole), source.dtype, dtype, isa)
    else:
        registers = selector.registers(padded(vector, lanes, nothing(op, dtype)))
    total = selector.combine(op, registers, dtype)
    if lanes == isa.lanes(dtype) and (scalar := isa.across(op, total)):
        return scalar
    rest = ready(total, dtype, isa.lanes(dtype))
    while lanes := lanes // 2:
        rest = apply(op, rest, shuffle([rest], [*range(lanes, 2 * lanes), *[None] * (rest.lanes - lanes)]))
    return selector.scalar(shuffle([rest], [0]))


def _count_by_masks(vector: Expr, selector: Selector) -> Expr | None:
    """How many tests hold, if they fill several registers. A mask is -1, so whole masks are summed before widening."""
    test = _unwidened(vector)
    if test.op != "cast" or test.args[0].dtype is not BOOL:
        return None
    masks = natural_mask(test.args[0], mask)
    dtype, lanes = masks.dtype, selector.isa.lanes(masks.dtype)
    if masks.lanes % lanes or not 1 < masks.lanes // lanes <= dtype.max:
        return None
    counts = -ready(selector.combine("add", selector.registers(masks), dtype), dtype, lanes)
    return Expr("horizontal", S32, (cast(counts, S32),), "add")


def _in_order(op: str, vector: Expr, selector: Selector) -> Expr:
    """Neighbours in pairs, then pairs of pairs."""
    isa, dtype, whole = selector.isa, vector.dtype, power_of_two_above(vector.lanes)
    native = isa.lanes(dtype)
    if native < vector.lanes <= whole * 3 // 4:
        parts = [shuffle([vector], lanes) for lanes in (range(whole // 2), range(whole // 2, vector.lanes))]
        totals = [Expr("horizontal", dtype, (part,), op) if part.lanes > 1 else part for part in parts]
        return selector.scalar(apply(op, *totals))
    vector = padded(vector, whole, nothing(op, dtype))
    registers = _within_words(op, vector, selector) or selector.registers(vector)
    terms = list(range(min(whole, native)))  # which of its register's terms each lane holds
    levels = cycle(_levels(native, BLOCK_BYTES // dtype.itemsize))
    while len(registers) > 1:
        evens, distance = next(levels)
        terms = [(terms[pick % native] + pick - pick % native) // 2 for pick in evens]
        pairs = zip(registers[::2], registers[1::2])
        registers = [_in_pairs(op, pair, evens, distance, dtype, selector) for pair in pairs]
    if terms == list(range(native)) and (scalar := isa.across(op, registers[0])):
        return scalar
    rest, distance = ready(registers[0], dtype, native), 1
    while distance < len(terms):
        partners = [None if term % (2 * distance) else terms.index(term + distance) for term in terms]
        rest, distance = apply(op, rest, shuffle([rest], [*partners, *[None] * (native - len(terms))])), 2 * distance
    return selector.scalar(shuffle([rest], [0]))


def _within_words(op: str, vector: Expr, selector: Selector) -> list[Expr]:
    """The first levels of the tree, if the terms are widened integers: those that share a lane need no shuffles."""
    isa, bits, native = selector.isa, vector.dtype.bits, selector.isa.lanes(vector.dtype)

    def is_widened(node: Expr) -> bool:
        return node.op == "cast" and node.args[0].dtype.is_integer and node.args[0].dtype.bits < bits

    nodes = list(walk(vector, operands=lambda node: () if is_widened(node) or node.op == "splat" else node.args))
    widths = {node.args[0].dtype.bits for node in nodes if is_widened(node)}
    is_lanewise = all(node.op in (*OPS, "splat", "const") for node in nodes)
    if isa.PAIRWISE_SUM or not is_lanewise or len(widths) != 1 or vector.lanes * min(widths) < 8 * isa.vector_bytes:
        return []
    if not isa.PICKS_FROM_TWO and any(node.op == "load" and node.attr[1][1:2] > (1,) for node in walk(vector)):
        return []  # the shuffles that pick the terms out widen them too
    count = bits // min(widths)

    def terms(register: int, place: int) -> Expr:
        done: dict[Expr, Expr] = {}
        for node in nodes:
            if is_widened(node):
                narrow = ready(selector.registers(node.args[0])[register], node.args[0].dtype, native * count)
                done[node] = cast(_widened(narrow, place, count, selector), node.dtype)
            elif node.op in ("splat", "const"):
                done[node] = splat(node.args[0] if node.args else const(node.attr, node.dtype), native)
            else:
                done[node] = Expr(node.op, node.dtype, tuple(map(done.__getitem__, node.args)), node.attr, native)
        return done[vector]

    trees = (in_pairs(op, [terms(k, place) for place in range(count)]) for k in range(vector.lanes // count // native))
    return [selector.registers(tree)[0] for tree in trees]


def _widened(narrow: Expr, place: int, count: int, selector: Selector) -> Expr:
    """Every `count`-th lane of a register from a place on, as signed numbers that fill it."""
    dtype, lanes = narrow.dtype, narrow.lanes
    wide, to = integer(dtype.bits * count, True), count - 1 if dtype.is_signed else 0
    picks = [k - to + place if k % count == to else lanes for k in range(lanes)]
    (moved,) = selector.registers(shuffle([narrow, const(0, dtype)], picks))
    words = ready(selector.isa.reinterpret(moved, wide), wide, lanes // count)
    return words >> to * dtype.bits if to else words


def _levels(lanes: int, per_block: int) -> list[tuple[list[int], int]]:
    """For each level of the tree: the first terms of the pairs in two registers, and the distance to the second.

    Results stay in their blocks until each is a whole block's. After all the levels they are in order again.
    """
    starts = [k - k % per_block for k in range(lanes)]
    within = [start + 2 * k % per_block + 2 * k // per_block % 2 * lanes for k, start in enumerate(starts)]
    across = [start + k for k, start in enumerate(starts)]
    return [(within, 1) if 1 << level < per_block else (across, per_block) for level in range(lanes.bit_length() - 1)]


def _in_pairs(op: str, two: Sequence[Expr], evens: list[int], distance: int, dtype: DType, selector: Selector) -> Expr:
    if op == "add" and selector.isa.PAIRWISE_SUM and dtype is not F16:
        return selector.isa.op(selector.isa.PAIRWISE_SUM, dtype, *two)
    operands = [ready(register, dtype, len(evens)) for register in two]
    odds = [pick + distance for pick in evens]
    return selector.registers(apply(op, shuffle(operands, evens), shuffle(operands, odds)))[0]


def _sums_by_dot(vector: Expr, isa: Isa) -> bool:
    return 2 * vector.lanes > isa.vector_bytes and ("dotprod" in isa.features or not isa.WIDENING_SUMS)


def _narrow_factors(vector: Expr) -> list[Expr]:
    """The two vectors of bytes, the unsigned one first, of which this is the exact product."""
    product = _unwidened(vector)
    if product.op != "mul" or not cannot_wrap(product):
        return []
    factors = sorted(map(_unwidened, product.args), key=lambda factor: factor.dtype is S8)
    return factors if all(factor.dtype in (U8, S8) for factor in factors) else []


def _unwidened(vector: Expr) -> Expr:
    while vector.op == "cast" and vector.args[0].dtype.is_integer and fits(vector.args[0], vector.dtype):
        vector = vector.args[0]
    return vector


def _byte_sums(vector: Expr, selector: Selector, factor: Expr | None = None) -> Expr:
    """Dot products with a factor, or with ones. Each waits for the last in its running sum, so there are several."""
    lanes = selector.isa.lanes(S32)

    def registers(whole: Expr) -> list[Expr]:
        filled = padded(whole, selector.isa.vector_bytes, const(0, whole.dtype))
        return [ready(register, whole.dtype, 4 * lanes) for register in selector.registers(filled)]

    pairs = list(zip(registers(vector), registers(factor) if factor else repeat(const(1, vector.dtype, 4 * lanes))))
    sums = [const(0, S32, lanes)] * min(RUNNING_SUMS, len(pairs))
    for k, pair in zip(cycle(range(len(sums))), pairs):
        sums[k] = Expr("dot", S32, (sums[k], *pair), None, lanes)
    return in_pairs("add", sums)


def _widening_sums(registers: list[Expr], narrow: DType, wide: DType, isa: Isa) -> list[Expr]:
    """Two running sums, as each step of one waits for the last."""
    start, add = (isa.table.spell(text, narrow) for text in isa.WIDENING_SUMS)
    own = integer(wide.bits, narrow.is_signed)
    sums = [isa.op(start, own, register) for register in registers[:2]]
    for k, register in enumerate(registers[2:]):
        sums[k % 2] = isa.op(add, own, register, sums[k % 2])
    return [isa.reinterpret(each, wide) for each in sums]


def _accumulator_types(node: Expr) -> list[DType]:
    """Types narrower than its own in which a horizontal reduction of widened integers gives the same answer."""
    (vector,), op = node.args, node.attr
    if node.dtype is BOOL:
        return [U8]
    as_data = [S64] if node.dtype is INDEX else []
    if vector.op != "cast" or not (node.dtype.is_integer and vector.args[0].dtype.is_integer) or op == "mul":
        return as_data
    low, high = (end * (vector.lanes if op == "add" else 1) for end in range_of(vector))
    types = [integer(bits, low < 0) for bits in (8, 16, 32) if vector.args[0].dtype.bits <= bits < node.dtype.bits]
    return [dtype for dtype in types if contains(dtype, (low, high))] or as_data
