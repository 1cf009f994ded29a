"""Narrows integer arithmetic to the width its values need, and lifts it to the fixed-point operations."""

from collections.abc import Iterator
from functools import reduce

from tdsl.lowering.analysis.ranges import cannot_wrap, contains, fits, range_of
from tdsl.lowering.ir.build import apply, cast, minimum, sat_cast
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.loops import LoopProgram, transform
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.pattern import Rules
from tdsl.lowering.ir.types import INDEX, S16, S32, DType, integer
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import ALGEBRA, is_data

LIFT = Rules()
MAX_SUM_NODES = 64  # a sum is taken apart as a tree, which can be far larger than its graph


def lift(kernel: LoopProgram, machine: Machine) -> LoopProgram:
    """Applies the rules below. Scalar code gains nothing from them."""
    return transform(kernel, expr=LIFT.rewriter(ALGEBRA.first)) if machine.vector_bytes else kernel


def narrowed(x: Expr, dtype: DType) -> Expr | None:
    """The same value in a narrower type, if getting it there takes no narrowing instruction."""
    source = x.args[0] if x.op == "cast" and x.args[0].dtype.is_integer and cannot_wrap(x) else x
    is_free = source.is_const or source.dtype.bits <= dtype.bits
    return cast(source, dtype) if is_free and fits(source, dtype) else None


def in_narrower_types(*operands: Expr, narrowest: int = 8) -> Iterator[list[Expr]]:
    """The operands in each narrower type that holds them all, narrowest first."""
    wide = operands[0].dtype
    for bits in (8, 16, 32) if wide.is_integer else ():
        for signed in (False, True) if narrowest <= bits < wide.bits else ():
            found = [narrow for narrow in (narrowed(x, integer(bits, signed)) for x in operands) if narrow]
            if len(found) == len(operands):
                yield found


@LIFT.rule("sat_cast(add(a, b))", "sat_cast(sub(a, b))")
def saturating_arithmetic(node: Expr, a: Expr, b: Expr) -> Expr | None:
    x, y = narrowed(a, node.dtype), narrowed(b, node.dtype)
    return apply(f"sat_{node.args[0].op}", x, y) if x and y and cannot_wrap(node.args[0]) else None


@LIFT.rule("cast(min(x, c))", "sat_cast(min(x, c))", "cast(max(x, c))", "sat_cast(max(x, c))")
def saturating_cast(node: Expr, x: Expr, c: Expr) -> Expr | None:
    """A clamp to the limits of the type that comes next is what saturation does."""
    if not (is_data(x) and is_data(node)) or node.dtype.bits > x.dtype.bits:
        return None
    at_the_limit = c.attr == (node.dtype.max if node.args[0].op == "min" else node.dtype.min)
    return sat_cast(x, node.dtype) if at_the_limit and (node.op == "sat_cast" or cannot_wrap(node)) else None


@LIFT.rule("shr(add(x, c), n)")
def rounding_shift(node: Expr, x: Expr, c: Expr, n: Expr) -> Expr | None:
    if is_data(x) and 0 < n.attr < x.dtype.bits and c.attr == 1 << (n.attr - 1) and cannot_wrap(node.args[0]):
        return apply("rounding_shr", x, n)
    return None


@LIFT.rule("shr(add(a, b), 1)", "rounding_shr(add(a, b), 1)")
def average(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if not is_data(a) or not cannot_wrap(node.args[0]):
        return None
    op = "halving_add" if node.op == "shr" else "rounding_halving_add"
    return next((cast(apply(op, *narrow), node.dtype) for narrow in in_narrower_types(a, b)), None)


@LIFT.rule("abs(sub(a, b))")
def absolute_difference(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if not a.dtype.is_signed or not cannot_wrap(node.args[0]):
        return None
    unsigned = (narrow for narrow in in_narrower_types(a, b) if not narrow[0].dtype.is_signed)
    return next((cast(apply("abs_diff", *narrow), node.dtype) for narrow in unsigned), None)


@LIFT.rule("shr(mul(a, b), n)", "rounding_shr(mul(a, b), n)")
def high_half_of_a_product(node: Expr, a: Expr, b: Expr, n: Expr) -> Expr | None:
    """A constant factor can be scaled up until the shift is the instruction's own."""
    op = "mul_high" if node.op == "shr" else "rounding_mul_high"
    for x, y in in_narrower_types(a, b, narrowest=16) if is_data(a) and cannot_wrap(node.args[0]) else ():
        spare = x.dtype.bits - (node.op != "shr") - n.attr
        if x.dtype.numpy.kind not in OPS[op].kinds or spare < 0 or not fits(node, x.dtype):
            continue
        if spare == 0:
            return cast(apply(op, x, y), node.dtype)
        if y.is_const and y.dtype.min < y.attr << spare <= y.dtype.max:
            return cast(apply(op, x, y.attr << spare), node.dtype)
    return None


@LIFT.rule("sat_cast(rounding_shr(mul(a, b), n))")
def saturating_fixed_point_product(node: Expr, a: Expr, b: Expr, n: Expr) -> Expr | None:
    if not node.dtype.is_signed or n.attr != node.dtype.bits - 1 or not cannot_wrap(node.args[0].args[0]):
        return None
    x, y = narrowed(a, node.dtype), narrowed(b, node.dtype)
    return apply("rounding_mul_high", x, y) if x and y else None


@LIFT.rule("shr.s32(x, n)", "rounding_shr.s32(x, n)")
def split_the_weights(node: Expr, x: Expr, n: Expr) -> Expr | None:
    """In a shifted weighted sum, each weight's multiple of 2^n passes the shift whole. The rest may fit 16 bits."""
    if not 0 < n.attr < 15 or not fits(node, S16):
        return None
    weights, offset = _weighted_sum(x)
    half = 1 << (n.attr - 1)
    offset += half if node.op == "rounding_shr" else 0
    terms = [(narrow, weight) for term, weight in weights.items() if (narrow := narrowed(term, S16))]
    if len(terms) != len(weights) or not terms:
        return None
    wholes = [(weight + half) >> n.attr for _, weight in terms]
    rests = [weight - (whole << n.attr) for (_, weight), whole in zip(terms, wholes)]
    reach = [sorted(rest * end for end in range_of(term)) for (term, _), rest in zip(terms, rests)]
    low, high = (sum(ends) + offset for ends in zip(*reach))
    centre = 0 if contains(S16, (low, high)) else (low + high) // 2 >> n.attr
    if not contains(S16, (low - (centre << n.attr), high - (centre << n.attr))):
        return None

    def total(factors: list[int], constant: int) -> Expr:
        products = [term * factor for (term, _), factor in zip(terms, factors) if factor]
        return reduce(lambda a, b: a + b, [*products[:1], const(constant, S16), *products[1:]])

    return cast(total(wholes, centre) + (total(rests, offset - (centre << n.attr)) >> n.attr), S32)


def _weighted_sum(root: Expr) -> tuple[dict[Expr, int], int]:
    weights: dict[Expr, int] = {}
    offset, pending, budget = 0, [(root, 1)], MAX_SUM_NODES
    while pending:
        node, weight = pending.pop()
        budget -= 1
        opens = budget > 0 and node.dtype.bits > 16 and node.op in ("add", "sub", "mul") and cannot_wrap(node)
        is_widened_product = node.op == "cast" and node.args[0].op == "mul"
        opens = opens or (is_widened_product and cannot_wrap(node) and cannot_wrap(node.args[0]))
        if node.is_const:
            offset += weight * node.attr
        elif opens and node.op in ("add", "sub"):
            pending += [(node.args[1], weight if node.op == "add" else -weight), (node.args[0], weight)]
        elif opens and (product := node.args[0] if node.op == "cast" else node).args[1].is_const:
            pending.append((product.args[0], weight * product.args[1].attr))
        else:
            weights[node] = weights.get(node, 0) + weight
    return weights, offset


@LIFT.rule(*(f"{op}(a, b)" for op in ("add", "sub", "mul", "min", "max", "and", "or", "xor", "floordiv", "mod")))
@LIFT.rule("shl(a, c)", "shr(a, c)", "rounding_shr(a, c)", "abs(a)", "neg(a)")
def narrow_arithmetic(node: Expr, **operands: Expr) -> Expr | None:
    if node.dtype is INDEX and (node.op not in ("min", "max") or not node.reads_memory):
        return None
    # Few machines multiply or shift bytes.
    narrowest = 16 if node.op in ("mul", "shl", "rounding_shr") else 8
    for narrow in in_narrower_types(*node.args, narrowest=narrowest):
        if "c" in operands and not 0 <= operands["c"].attr < narrow[0].dtype.bits:
            continue
        candidate = Expr(node.op, narrow[0].dtype, tuple(narrow), None, node.lanes)
        if node.op in ("and", "or", "xor") or cannot_wrap(candidate):
            return cast(candidate, node.dtype)
    return None


@LIFT.rule("lt(a, b)", "le(a, b)", "eq(a, b)", "ne(a, b)")
def narrow_comparison(node: Expr, a: Expr, b: Expr) -> Expr | None:
    return next((apply(node.op, *narrow) for narrow in in_narrower_types(a, b)), None)


@LIFT.rule("select(t, a, b)")
def narrow_choice(node: Expr, t: Expr, a: Expr, b: Expr) -> Expr | None:
    if (a.is_const and b.is_const) or not is_data(a):
        return None
    return next((cast(apply("select", t, *narrow), node.dtype) for narrow in in_narrower_types(a, b)), None)


@LIFT.rule("cast(select(t, c, d))")
def narrow_choice_of_constants(node: Expr, t: Expr, c: Expr, d: Expr) -> Expr | None:
    """As in a mask of 0 and 255."""
    is_narrowing = is_data(c) and is_data(node) and node.dtype.bits < c.dtype.bits
    return apply("select", t, cast(c, node.dtype), cast(d, node.dtype)) if is_narrowing else None


@LIFT.rule("min.index(cast(x), limit)")
def narrow_subscript_clamp(node: Expr, x: Expr, limit: Expr) -> Expr | None:
    """A size beyond the subscript's type limits nothing."""
    if not is_data(x) or x.dtype.bits == 64 or limit.reads_memory or range_of(limit)[0] < x.dtype.min:
        return None
    return cast(minimum(x, sat_cast(limit, x.dtype)), INDEX)
