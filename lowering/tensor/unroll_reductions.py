"""Short reductions become plain expressions, so that they fuse like any other."""

from dataclasses import replace

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.ir.build import in_pairs
from tdsl.lowering.ir.expr import const
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.ops import identity
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine

MAX_UNROLLED_COST = 256


def unroll_reductions(program: Program, machine: Machine) -> Program:
    """Leaves no cheap reduction over a short constant extent."""
    return program.map_stages(_unrolled)


def _unrolled(stage: Stage) -> Stage:
    reduction = stage.reduction
    if reduction is None or not reduction.extent.is_const:
        return stage
    count = reduction.extent.attr
    if count > SHORT_AXIS or count * cost(stage.body) > MAX_UNROLLED_COST:
        return stage
    values = [substitute(stage.body, {reduction.axis: const(k)}) for k in range(count)]
    body = in_pairs(reduction.op, values or [const(identity(reduction.op, stage.dtype), stage.dtype)])
    return replace(stage, body=body, reduction=None)
