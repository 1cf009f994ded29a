"""The normal form of index arithmetic: a polynomial whose factors are sizes, variables and non-linear terms."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from math import gcd

from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import INDEX

Monomial = tuple[Expr, ...]
Terms = Mapping[Monomial, int]

# Multiplying out grows exponentially; past this many terms a product stays one factor.
MAX_TERMS = 64


def rank(factor: Expr) -> tuple[int, bool, str, int]:
    """A fixed order for factors: variables, then sizes, then the rest by depth."""
    return factor.depth, factor.op == "size", "" if factor.args else str(factor.attr), factor.digest


@lru_cache(maxsize=1 << 15)
def terms(index: Expr) -> Terms:
    """The coefficient of each product of factors. The constant term is under `()`."""
    total: dict[Monomial, int] = {}
    pending = [(index, 1)]
    while pending:
        node, sign = pending.pop()
        if node.op in ("add", "sub"):
            pending += [(node.args[0], sign), (node.args[1], sign if node.op == "add" else -sign)]
        elif node.op == "neg":
            pending.append((node.args[0], -sign))
        else:
            for monomial, coefficient in _product_terms(node).items():
                total[monomial] = total.get(monomial, 0) + sign * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


@lru_cache(maxsize=1 << 12)
def _product_terms(node: Expr) -> Terms:
    if node.is_const:
        return {(): node.attr}
    if node.op == "mul":
        left, right = map(terms, node.args)
        if min(len(left), len(right)) <= 1 or len(left) * len(right) <= MAX_TERMS:
            return _multiply(left, right)
    return {(node,): 1}


def _multiply(left: Terms, right: Terms) -> Terms:
    total: dict[Monomial, int] = {}
    for a, x in left.items():
        for b, y in right.items():
            monomial = tuple(sorted(a + b, key=rank)) if a and b else a + b
            total[monomial] = total.get(monomial, 0) + x * y
    return total


def from_terms(polynomial: Terms) -> Expr:
    """Terms that are added come first, and the constant last among its kind."""
    total = None
    ordered = sorted(polynomial, key=_place)
    for monomial in [m for m in ordered if polynomial[m] > 0] + [m for m in ordered if polynomial[m] < 0]:
        total = _with_term(total, monomial, polynomial[monomial])
    return const(0) if total is None else total


@lru_cache(maxsize=1 << 15)  # long sums mostly start alike
def _with_term(total: Expr | None, monomial: Monomial, coefficient: int) -> Expr:
    if total is None:
        return _term(monomial, coefficient)
    return Expr("add" if coefficient > 0 else "sub", INDEX, (total, _term(monomial, abs(coefficient))))


@lru_cache(maxsize=1 << 12)
def _place(monomial: Monomial) -> tuple[int | str, ...]:
    return not monomial, *(part for factor in monomial for part in rank(factor))


@lru_cache(maxsize=1 << 12)
def _term(monomial: Monomial, scale: int) -> Expr:
    factors = monomial if monomial and scale == 1 else (*monomial, const(scale))
    return reduce(lambda a, b: Expr("mul", INDEX, (a, b)), factors)


def weighted_sum(summands: Iterable[tuple[Expr, int]]) -> Expr:
    return from_terms(_weighted_terms(summands))


def _weighted_terms(summands: Iterable[tuple[Expr, int]]) -> dict[Monomial, int]:
    total: dict[Monomial, int] = {}
    for summand, weight in summands:
        if weight == 1 and not total:
            total.update(terms(summand))
            continue
        for monomial, coefficient in terms(summand).items():
            total[monomial] = total.get(monomial, 0) + weight * coefficient
    return total


def constant_term(index: Expr) -> int:
    return terms(index).get((), 0)


def split_constant(index: Expr) -> tuple[Expr, int]:
    """Neighbouring elements have offsets with the same first part."""
    return index - constant_term(index), constant_term(index)


@lru_cache(maxsize=1 << 12)
def divide(index: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`(q, r)` with `index = q * divisor + r`, where q takes every term that the divisor goes into."""
    if len(terms(divisor)) != 1:
        return const(0), index
    ((factors, scale),) = terms(divisor).items()
    quotient: dict[Monomial, int] = {}
    remainder: dict[Monomial, int] = {}
    for monomial, coefficient in terms(index).items():
        if not monomial and not factors:
            quotient[()], remainder[()] = divmod(coefficient, scale)
        elif coefficient % scale == 0 and all(monomial.count(f) >= factors.count(f) for f in factors):
            others = list(monomial)
            for factor in factors:
                others.remove(factor)
            quotient[tuple(others)] = coefficient // scale
        else:
            remainder[monomial] = coefficient
    return from_terms(quotient), from_terms(remainder)


def linear(index: Expr, variable: Expr) -> tuple[Expr, Expr] | None:
    """`(slope, intercept)` if the index is a straight line in the variable."""
    slope, intercept = divide(index, variable)
    return None if slope.uses(variable) or intercept.uses(variable) else (slope, intercept)


def content(index: Expr) -> int:
    """The largest number that divides every coefficient."""
    return gcd(*terms(index).values())


@lru_cache(maxsize=1 << 12)
def evidently_nonnegative(index: Expr) -> bool:
    """True for sums of products of sizes and the like. `facts.Facts` proves more, and takes longer."""
    return _are_nonnegative(terms(index))


def evidently_at_most(a: Expr, b: Expr, margin: int = 0) -> bool:
    """The same for `b - a - margin`, without the cost of making that."""
    gap = _weighted_terms(((b, 1), (a, -1)))
    gap[()] = gap.get((), 0) - margin
    return _are_nonnegative(gap)


def _are_nonnegative(polynomial: Terms) -> bool:
    def factor_is(node: Expr) -> bool:
        if node.depth > 12 or node.op not in ("min", "max", "floordiv", "mod"):
            return node.op == "size"
        operands = node.args[1:] if node.op == "mod" else node.args
        return (any if node.op == "max" else all)(map(evidently_nonnegative, operands))

    return all(c == 0 or (c > 0 and all(map(factor_is, monomial))) for monomial, c in polynomial.items())
