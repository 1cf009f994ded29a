"""Finds the ordinary sums that are matrix products, so that they get a contraction's tiles and keep their own order.

stage y[i, j]                                       stage y.sum[i, j]
  yield max(reduce(a[i, k] * b[k, j], k, K), 0) ->    dot over k in K: a[i, k] * b[k, j]
                                                    stage y[i, j]: max(y.sum[i, j], 0)
"""

from collections.abc import Iterator
from dataclasses import replace

from tdsl.lowering.analysis.cost import certain_operands
from tdsl.lowering.contract.operands import Tensors, contraction_of
from tdsl.lowering.contract.shapes import best_tiling
from tdsl.lowering.ir.expr import Expr, product_term, read, walk
from tdsl.lowering.ir.program import Program, Reduction, Schedule, Stage, is_outer_product, reductions_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine


def with_sums_as_stages(program: Program, machine: Machine) -> Program:
    """Integers may be added in any order, so those become true contractions."""
    if program.schedule != Schedule() or not any(any(_sums_of_products(stage)) for stage in program.stages):
        return program
    tensors = Tensors(program)
    for stage in program.stages:
        for node in _sums_of_products(stage):
            term, axis, extent = node.args
            kept = {each: length for each, length in zip(stage.axes, stage.shape) if node.uses(each)}
            body = term if term.dtype.is_float else product_term(*term.args)
            reduction = Reduction("add" if term.dtype.is_float else "dot", axis, extent)
            own = Stage(tensors.fresh(f"{stage.name}.sum"), tuple(kept), tuple(kept.values()), body, reduction)
            if best_tiling(contraction_of(own, tensors)[0], tensors, machine):
                tensors.append(replace(own, line=stage.line))
                stage = replace(stage, body=substitute(stage.body, {node: read(own.name, own.dtype, kept)}))
        tensors.append(stage)
    return replace(program, stages=tuple(tensors.stages))


def _sums_of_products(stage: Stage) -> Iterator[Expr]:
    if stage.reduction or stage.is_sequential or stage.origin is not None:
        return
    for node in walk(stage.body, operands=lambda node: () if node.op == "reduce" else certain_operands(node)):
        if node.op == "reduce" and node.attr == "add" and is_outer_product(node.args[0], stage.axes):
            term, axis, extent = node.args
            if not reductions_in(term) and not extent.uses_any(stage.axes) and all(x.uses(axis) for x in term.args):
                yield node
