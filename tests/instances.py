"""Expressions that match a pattern, inputs for them, and their values by the table of operations."""

import random
from functools import cache

import numpy as np
from elementwise import assert_same_bits

from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir.expr import Expr, const, load, var, walk
from tdsl.lowering.ir.ops import OPS, evaluate
from tdsl.lowering.ir.pattern import CONSTANTS
from tdsl.lowering.ir.types import BOOL, BY_NAME, ELEMENT_TYPES, INDEX, integer

AT = var("at")
TYPES = (*ELEMENT_TYPES, INDEX)
SIDE = 64  # the first two inputs of a type hold every pair of this many values
SAMPLES, EVERY_BYTE_PAIR = SIDE * SIDE, 1 << 16
STYLES = ("whole", "whole", "widened", "widened", "shifted", "clamped", "weighted", "constant")


class IllTyped(Exception):
    pass


def edges(dtype):
    if dtype is BOOL:
        return [False, True]
    if dtype.is_float:
        limits = np.finfo(dtype.numpy)
        sizes = [0, limits.smallest_subnormal, limits.tiny, 2.0**-25, 6e-5, 0.49999997, 0.5, 1, 1.5, 2, 2.5, 127.5]
        sizes += [255.5, 32767.5, 65519, 65520, 65536, 2**31 - 128, 2**31, 2**32, 2**63, 2**64, limits.max, np.inf]
        return [sign * float(size) for size in sizes for sign in (1, -1)] + [np.nan, 1 + 2**-11 + 2**-40]
    sizes = {0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, dtype.max // 2, dtype.max - 1, dtype.max}
    sizes |= {(1 << bits) - less for bits in (7, 8, 15, 16, 31, 32, 63) for less in (0, 1)} | {(1 << 24) + 1}
    # Indices are taken never to wrap.
    low, high = (-(1 << 16), 1 << 16) if dtype is INDEX else (dtype.min, dtype.max)
    return sorted({sign * size for size in sizes for sign in (1, -1) if low <= sign * size <= high})


@cache
def samples(name, count):
    """The input that is named by its type and a number from 0 to 2."""
    dtype, number = BY_NAME[name[:-2]], int(name[-1])
    if count == EVERY_BYTE_PAIR:
        values = np.arange(256, dtype=np.uint8).astype(dtype.numpy)
    else:
        noise = np.random.default_rng(number)
        scaled = noise.standard_normal(SIDE) * 2.0 ** noise.integers(
            0, min(dtype.bits, 16 if dtype is INDEX else 60), SIDE
        )
        with np.errstate(over="ignore"):
            extra = (scaled if dtype.is_float else scaled.astype(np.int64)).astype(dtype.numpy)
            values = np.append(np.array(edges(dtype), dtype.numpy), extra)[:SIDE]
    first, second = np.repeat(values, len(values)), np.tile(values, len(values))
    return (first, second, np.random.default_rng(0).permutation(first))[number]


def operand(dtype, number, lanes=1):
    return load(f"{dtype.name}_{number}", dtype, AT, tuple(range(lanes)))


def node_of(op, dtype, *args):
    """Exactly this node, if its types are those of the operation."""
    if op in OPS:
        entry, source = OPS[op], args[-1].dtype
        by_kind = source.numpy.kind in entry.kinds and (op != "sat_cast" or dtype.is_integer)
        by_form = {"compare": dtype is BOOL, "convert": dtype is not source}.get(entry.form, dtype is source)
        by_width = op != "bitcast" or (dtype.bits == source.bits and not {dtype, source} & {BOOL, INDEX})
        by_count = op != "rounding_shr" or (args[1].is_const and 0 < args[1].attr < dtype.bits)
        by_use = not (op.endswith("mul_high") and dtype.bits == 64 and dtype.is_signed) and (
            op != "popcount" or range_of(args[0])[0] >= 0
        )
        if not (by_kind and by_form and by_width and by_count and by_use):
            raise IllTyped
    elif op == "mask" and not dtype.is_signed:
        raise IllTyped
    return Expr(op, dtype, args, None, args[0].lanes)


def _declared(pattern):
    """The type that a pattern asks for, if any."""
    if pattern.dtype:
        return BY_NAME[pattern.dtype]
    form = OPS[pattern.head].form if pattern.args and pattern.head in OPS else None
    return next(filter(None, map(_declared, pattern.args)), None) if form == "same" else None


class Instance:
    """One random expression. Its operands mostly share a style, because guards tend to ask the same of each."""

    def __init__(self, choices, lanes):
        self.choices, self.lanes, self.style = choices, lanes, choices.choice(STYLES)
        self.bound, self.constants = {}, []

    def of(self, pattern, dtype):
        head, args = pattern.head, pattern.args
        if _declared(pattern) not in (None, dtype):
            raise IllTyped
        if not args and not head[0].isalpha():
            return const(int(head) * (self.choices.choice((1.0, -1.0)) if head == "0" else 1), dtype, self.lanes)
        if not args:
            if head not in self.bound:
                self.bound[head] = self.constant(dtype, head) if head in CONSTANTS else self.leaf(dtype, head)
            if self.bound[head].dtype is not dtype:
                raise IllTyped
            return self.bound[head]
        form = OPS[head].form if head in OPS else head
        if form in ("compare", "convert"):
            types = [next(filter(None, map(_declared, args)), None) or self.other_type(dtype)] * len(args)
        else:
            first = {"choice": BOOL, "mask": BOOL, "blend": integer(dtype.bits, True)}.get(form, dtype)
            types = [first, *[dtype] * (len(args) - 1)]
        return node_of(head, dtype, *map(self.of, args, types))

    def other_type(self, dtype):
        near = [t for t in ELEMENT_TYPES if t.bits == 2 * dtype.bits and t.numpy.kind == dtype.numpy.kind]
        return self.choices.choice(self.choices.choice((near or TYPES, TYPES)))

    def constant(self, dtype, name="c"):
        pick, bits = self.choices.choice, dtype.bits
        counts = [1, 2, bits // 2 - 1, bits // 2, bits - 1, self.choices.randrange(bits)]
        factors = [1 << self.choices.randrange(bits), self.choices.randrange(-300, 300), self.choices.randrange(256)]
        # A shift often goes with the constant before it, which is half of its unit.
        counts += [earlier.attr.bit_length() for earlier in self.constants if earlier.dtype.is_integer]
        pools = [counts] * 3 * (name == "n") + [counts, factors, edges(dtype), edges(pick(ELEMENT_TYPES[1:5]))]
        self.constants.append(const(pick(pick(pools)), dtype, self.lanes))
        return self.constants[-1]

    def leaf(self, dtype, name):
        number, pick = len([x for x in self.bound.values() if not x.is_const]) % 3, self.choices.choice
        whole, style = operand(dtype, number, self.lanes), pick((self.style, self.style, self.style, pick(STYLES)))
        if name == "m":
            return node_of("mask", dtype, node_of("lt", BOOL, operand(dtype, 2, self.lanes), whole))
        if dtype is BOOL and name == "t":
            compared = pick(ELEMENT_TYPES)
            test = node_of(pick(("eq", "ne", "lt", "le")), BOOL, *(operand(compared, k, self.lanes) for k in (0, 1)))
            return pick((whole, test, test, node_of("not", BOOL, test), node_of("and", BOOL, test, whole)))
        if style == "constant" and number:
            return self.constant(dtype)
        if dtype.is_float and style == "weighted":
            return node_of("cast", dtype, operand(BY_NAME["s8"], number, self.lanes)) * pick((0.08, 0.7, 3.0)) - 1.5
        if not dtype.is_integer or style in ("whole", "constant"):
            return whole
        if style == "shifted":
            count = self.choices.randrange(1, dtype.bits)
            return (whole >> count) + (1 << 62) if dtype.bits == 64 and 2 < count < 20 else whole >> count
        if style == "clamped":
            low, high = sorted((self.constant(dtype), self.constant(dtype)), key=lambda limit: limit.attr)
            return node_of("min", dtype, node_of("max", dtype, whole, low), high)
        if dtype.bits == 8:
            return whole
        if style == "weighted":
            terms = [node_of("cast", dtype, operand(integer(8, pick((0, 1))), k, self.lanes)) for k in (0, 1)]
            return terms[0] * self.choices.randrange(-600, 600) + terms[1] * self.choices.randrange(600) + pick((0, 77))
        narrow = integer(pick((8, dtype.bits // 2, dtype.bits // 2)), dtype.is_signed and pick((0, 1, 1)))
        return node_of("cast", dtype, operand(narrow, number, self.lanes))


def instances(pattern, types, lanes, attempts):
    """Distinct expressions that match the pattern, the same ones on every run."""
    choices, seen = random.Random(str(pattern)), set()
    for attempt in range(attempts):
        try:
            node = Instance(choices, choices.choice(lanes)).of(pattern, types[attempt % len(types)])
        except IllTyped:
            continue
        if node not in seen:
            seen.add(node)
            yield node


def inputs_of(*roots):
    return {node.attr[0]: node.dtype for node in walk(*roots) if node.op == "load"}


def value(root, count=SAMPLES):
    values = {}
    for node in walk(root, operands=lambda node: () if node.op == "load" else node.args):
        if node.op == "load":
            values[node] = samples(node.attr[0], count).view(node.dtype.numpy)
            continue
        args = [values[arg] for arg in node.args]
        if node.is_const:
            values[node] = np.full(1, node.attr, node.dtype.numpy)
        elif node.op == "mask":
            values[node] = -args[0].astype(node.dtype.numpy)
        else:
            values[node] = evaluate("select" if node.op == "blend" else node.op, node.dtype, *args)
    return np.broadcast_to(values[root], count)


def assert_same_value(before, after):
    """On every pair of inputs if they are 8 bits wide, and otherwise on every pair of edge values."""
    types = inputs_of(before).values()
    count = EVERY_BYTE_PAIR if all(dtype.bits == 8 for dtype in types) else SAMPLES
    assert (after.dtype, after.lanes) == (before.dtype, before.lanes), f"{before} became {after}"
    assert_same_bits(value(after, count), value(before, count), f"{before} became {after}")
