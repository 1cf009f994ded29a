"""A reduction over several axes comes as a stage for each. If it can be one stage, it takes fewer launches.

stage a[i] in [H]: max over r in W of x[i, r]
stage b[] in []: max over r in H of a[r]        ->      stage b[] in []: max over r in H * W of x[r // W, r % W]
"""

from dataclasses import replace

from tdsl.lowering.gpu.fusions import Fusion, find_fusions, links_of
from tdsl.lowering.ir.expr import reduction, var
from tdsl.lowering.ir.program import Program, Reduction, Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.nested_reductions import merged


def merge_nested(program: Program, machine: Machine) -> Program:
    """Leaves alone a stage that shares its terms with another."""
    fusions = (each for each in find_fusions(program) if isinstance(each, Fusion) and each.holds_terms)
    links = links_of(program) - {stage.name for fusion in fusions for stage in fusion.stages}
    inner: dict[str, Stage] = {}
    stages = []
    for stage in program.stages:
        if stage.body.op == "read" and stage.body.attr in inner:
            stage = _as_one(stage, inner[stage.body.attr], program) or stage
        inner |= {stage.name: stage} if stage.name in links else {}
        stages.append(stage)
    return replace(program, stages=tuple(stages)).without_unread_stages()


def _as_one(outer: Stage, inner: Stage, program: Program) -> Stage | None:
    assert inner.reduction and outer.reduction
    op, axis = outer.reduction.op, var(f"{inner.name}.r")
    term = substitute(inner.body, {**dict(zip(inner.axes, outer.body.args)), inner.reduction.axis: axis})
    nested = reduction(
        op, reduction(op, term, axis, inner.reduction.extent), outer.reduction.axis, outer.reduction.extent
    )
    term, axis, extent = (merged(nested, buffers_of(program)) or nested).args
    if term.op == "reduce":
        return None
    return replace(
        outer, body=term, reduction=Reduction(op, axis, extent), fused=(*inner.fused, inner.name, *outer.fused)
    )
