"""A contraction as an ordinary expression, for the passes that follow to fuse and vectorize."""

from math import prod

from tdsl.lowering.analysis.cost import typical_count, typical_extent
from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.contract.chains import all_chains, chain, nested, with_long_runs
from tdsl.lowering.contract.codes import in_bytes
from tdsl.lowering.contract.operands import Contraction, Tensors, footprint
from tdsl.lowering.ir.build import cast, eq, lt, product, select
from tdsl.lowering.ir.expr import Expr, const, product_term, read, reduction, var
from tdsl.lowering.ir.layout import SHORT_AXIS, SHORT_ROW
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import F32, S16, S32
from tdsl.lowering.tensor.unroll_reductions import written_out_products

MOST_WIDE_TERMS = 4  # that are written out, if a loop over them would share its loads
MOST_CONVERSIONS = 10  # of one byte to a float


def untiled(stage: Stage, contraction: Contraction, tensors: Tensors) -> Expr:
    """The contraction's value in terms of its kept axes."""
    has_wide_weights = not contraction.is_in_pairs and _has_wide_weights(contraction)
    take = _in_floats if has_wide_weights and _is_exact_in_floats(contraction) else _operand
    a, b = (take(each, stage, contraction, tensors) for each in (contraction.a, contraction.b))
    return cast(_total(stage, contraction._replace(a=a, b=b), has_wide_weights, tensors), stage.dtype)


def _total(stage: Stage, contraction: Contraction, has_wide_weights: bool, tensors: Tensors) -> Expr:
    a, b, summed = contraction.a, contraction.b, contraction.summed
    if contraction.is_in_pairs:
        return nested("add", a * b, summed)
    is_loop = has_wide_weights and a.dtype.is_float and typical_extent(product(summed.values())) > MOST_WIDE_TERMS
    if not (is_loop or _sums_along_rows(contraction, tensors)) and (total := written_out_products(a, b, summed)):
        return total
    if not a.dtype.is_float:
        return nested("add", a * b, summed)
    term, summed = with_long_runs(product_term(a, b), summed, tensors.buffers)
    has_few_totals = typical_count(contraction.kept) <= SHORT_ROW and _has_few_rows(contraction)
    if has_few_totals and len(summed) == 1 and typical_extent(product(summed.values())) >= 2 * CHAIN:
        return _chains_side_by_side(stage, contraction._replace(summed=summed), term, tensors)
    return all_chains(term, summed)


def _has_few_rows(contraction: Contraction) -> bool:
    """Whether hardware can follow all the rows of both factors at once."""
    return sum(map(typical_extent, contraction.kept.values())) <= 2 * SHORT_AXIS


def _has_wide_weights(contraction: Contraction) -> bool:
    """Whether a factor fills vectors along the last axis and serves every position of the axis before.

    Neighbouring positions can then share its loads in a loop over the terms, as they do in a register tile.
    """
    if len(contraction.kept) < 2:
        return False
    *_, (row, _), (last, length) = contraction.kept.items()
    is_shared = any(factor.uses(last) and not factor.uses(row) for factor in (contraction.a, contraction.b))
    return is_shared and typical_extent(length) >= SHORT_AXIS


def _sums_along_rows(contraction: Contraction, tensors: Tensors) -> bool:
    """Whether each total has a row of terms to itself. A loop transposes those a block at a time, in far less code."""
    if len(contraction.summed) != 1 or not contraction.kept or not contraction.a.dtype.is_float:
        return False
    (term,), (*_, last) = contraction.summed.items(), contraction.kept.items()
    steps = ((tensors.distance(each, *term), tensors.distance(each, *last)) for each in (contraction.a, contraction.b))
    return any(along == 1 and across >= typical_extent(term[1]) >= SHORT_AXIS for along, across in steps)


def _is_exact_in_floats(contraction: Contraction) -> bool:
    """An integer sum that needs 32 bits, but not all of them. A fused multiply-add is its cheapest instruction."""
    count = product(contraction.summed.values())
    if not (contraction.a.dtype is S32 and count.is_const):
        return False
    largest = prod(max(map(abs, range_of(factor))) for factor in (contraction.a, contraction.b))
    return bool(S16.max < count.attr * largest <= 1 << 24)


def _in_floats(operand: Expr, stage: Stage, contraction: Contraction, tensors: Tensors) -> Expr:
    """Bytes that few terms share are converted by each term, which costs less than storing them as floats."""
    codes = in_bytes(operand, contraction)
    uses = typical_count(contraction.extents) / max(typical_count(footprint(operand, contraction).extents), 1)
    if not codes or uses > MOST_CONVERSIONS or tensors.is_constant(operand, contraction.extents):
        return _operand(cast(operand, F32), stage, contraction, tensors)
    return cast(cast(_operand(codes.values, stage, contraction, tensors), S32) - codes.offset, F32)


def _operand(operand: Expr, stage: Stage, contraction: Contraction, tensors: Tensors) -> Expr:
    """Whatever takes work is a stage again, so that `inline` can weigh how often the terms would repeat it."""
    values = footprint(operand, contraction)
    if operand.reads_memory and tensors.is_constant(operand, contraction.extents):
        in_order = values.reordered(sorted(values.extents, key=lambda axis: axis in contraction.kept))
        is_in_order = operand.op == "read" and list(tensors.in_memory_order(values).extents) == list(in_order.extents)
        return operand if is_in_order else tensors.holding("packed", in_order, stage, "store")
    if not operand.args or (operand.op == "read" and not any(each.reads_memory for each in operand.args)):
        return operand
    return tensors.holding("operand", tensors.in_memory_order(values), stage)


def _chains_side_by_side(stage: Stage, contraction: Contraction, term: Expr, tensors: Tensors) -> Expr:
    """The whole chains are a stage, which vectors and threads can share though the totals are few."""
    ((axis, length),) = contraction.summed.items()
    number, whole = var(f"{axis.attr}.chain"), length // CHAIN
    one = reduction("chain", substitute(term, {axis: number * CHAIN + axis}), axis, const(CHAIN))
    kept = dict(sorted(contraction.kept.items(), key=lambda item: -typical_extent(item[1])))
    name = tensors.add("chains", {number: whole, **kept}, one, stage, "store")
    total = reduction("in_turn", read(name, term.dtype, (number, *kept)), number, whole)
    is_whole = eq(length % CHAIN, 0) & lt(0, length)
    return total if is_whole.equals(True) else select(is_whole, total, total + chain(term, contraction.summed, whole))
