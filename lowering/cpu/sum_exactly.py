"""A float sum of small integers that never rounds is an integer sum, which has no order to keep.

reduce(cast(x[r]):f32, r, 4096; add)      ->      cast(reduce(cast(x[r]):s32, r, 4096; add)):f32
"""

import numpy as np

from tdsl.lowering.analysis.cost import longest
from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir.build import apply, cast, lt, select
from tdsl.lowering.ir.expr import Expr, const, reduction
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import F32, F64, S32, S64
from tdsl.lowering.machine import Machine

USUAL_TERMS = 1 << 16  # a row is seldom longer


def sum_exactly(program: Program, machine: Machine) -> Program:
    """Where only the call knows the length, the float sum stays for rows that are too long."""
    exactly = Rewriter(_as_integers)
    return program.map_stages(lambda stage: stage.with_body(exactly(stage.body)))


def _as_integers(node: Expr) -> Expr | None:
    if node.op != "reduce" or node.attr != "add" or node.dtype not in (F32, F64):
        return None
    term, axis, extent = node.args
    if term.op != "cast" or term.args[0].dtype.is_float or term.args[0].dtype.bits > 32:
        return None
    most_terms = 2 ** (np.finfo(node.dtype.numpy).nmant + 1) // max(*map(abs, range_of(term.args[0])), 1)
    total = cast(reduction("add", cast(term.args[0], S32 if node.dtype is F32 else S64), axis, extent), node.dtype)
    total = select(lt(extent, 1), const(-0.0, node.dtype), total)
    if (bound := longest(extent)).is_const:
        return total if bound.attr <= most_terms else None
    return apply("rarely", lt(most_terms, extent), node, total) if most_terms >= USUAL_TERMS else None
