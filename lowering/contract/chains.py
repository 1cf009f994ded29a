"""A contraction's terms as `reduce` expressions, in the order of `ops.contract`.

dot over r in 512       ->      reduce(
product(a[r], b[r])               reduce(product(a[256 * c + r], b[256 * c + r]), r, 256; chain), c, 2; in_turn)
"""

from collections.abc import Mapping

from tdsl.lowering.contract.axes import Extents, unraveled
from tdsl.lowering.ir.build import ceil_div, maximum, minimum, product
from tdsl.lowering.ir.expr import Expr, const, reduction, var
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.program import Buffer
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.tensor.nested_reductions import divides


def with_long_runs(term: Expr, summed: Extents, buffers: Mapping[str, Buffer]) -> tuple[Expr, Extents]:
    """Makes one axis of neighbouring ones wherever memory has no gap between them."""
    merged: list[tuple[Expr, Expr]] = []
    for axis, extent in reversed(summed.items()):
        if merged:
            inner, length = merged[0]
            as_one = substitute(term, {axis: inner // length, inner: inner % length})
            if not divides(as_one, inner, buffers):
                term, merged[0] = as_one, (inner, extent * length)
                continue
        merged.insert(0, (axis, extent))
    return term, dict(merged)


def nested(op: str, term: Expr, summed: Extents) -> Expr:
    for axis, extent in reversed(summed.items()):
        term = reduction(op, term, axis, extent)
    return term


def chain_count(summed: Extents) -> Expr:
    """An empty sum has one chain too, which gives it +0."""
    return maximum(ceil_div(product(summed.values()), CHAIN), 1)


def chain(term: Expr, summed: Extents, number: Expr) -> Expr:
    """One of the chains. Over several axes it is a few rows of the last one, and may start or stop within a row."""
    if chain_count(summed).equals(1):
        return nested("chain", term, summed)
    *outer, (axis, length) = summed.items()
    start, total = number * CHAIN, product(summed.values())
    count = const(CHAIN) if total.is_const and total.attr % CHAIN == 0 else minimum(total - start, CHAIN)

    def run(row: Expr, first: Expr, terms: Expr) -> Expr:
        return reduction("chain", substitute(term, {**unraveled(row, dict(outer)), axis: first + axis}), axis, terms)

    if not outer:
        return run(const(0), start, count)
    if length.is_const and length.attr % CHAIN == 0:
        return run(start // length, start % length, count)
    turn = var(f"{axis.attr}.row")
    row = start // length + turn
    if length.is_const and CHAIN % length.attr == 0:
        rows = CHAIN // length.attr
        return reduction("chain", run(row, const(0), length), turn, minimum(total // length - number * rows, rows))
    first = maximum(start - row * length, 0)
    terms = minimum(start + count - row * length, length) - first
    return reduction("chain", run(row, first, terms), turn, ceil_div(start + count, length) - start // length)


def all_chains(term: Expr, summed: Extents) -> Expr:
    number, count = var(f"{list(summed)[-1].attr}.chain"), chain_count(summed)
    return (
        chain(term, summed, number)
        if count.equals(1)
        else reduction("in_turn", chain(term, summed, number), number, count)
    )
