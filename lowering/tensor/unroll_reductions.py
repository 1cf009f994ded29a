"""Short reductions become plain expressions, which fuse and vectorize like any other.

stage total[i] in [N]
  reduce add over r in 3       ->     stage total[i] in [N]
  yield x[i, r]                         yield x[i, 0] + x[i, 1] + x[i, 2]
"""

from dataclasses import replace

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.ir.build import in_pairs
from tdsl.lowering.ir.expr import Expr, const, reduction
from tdsl.lowering.ir.layout import SHORT_AXIS, SHORT_ROW
from tdsl.lowering.ir.ops import identity, is_ordered
from tdsl.lowering.ir.program import Program, Stage, reductions_in
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.machine import Machine

# The most code, in simple instructions. The first is for a stage whose producers are still to be inlined into it.
MAX_STAGE_COST, MAX_FUSED_COST = 256, 600


def unroll_reductions(program: Program, machine: Machine) -> Program:
    """Runs before inlining, so that the copies can share their producers' work with the reduction's readers."""
    continued = set() if machine.is_gpu else _continued(program)

    def unrolled(stage: Stage) -> Stage:
        if stage.reduction is None or stage.name in continued:
            return stage
        whole = reduction(stage.reduction.op, stage.body, stage.reduction.axis, stage.reduction.extent)
        body = _written_out(whole, SHORT_AXIS, MAX_STAGE_COST)
        return replace(stage, body=body, reduction=None) if body else stage

    return program.map_stages(unrolled)


def unroll_fused_reductions(program: Program, machine: Machine) -> Program:
    """The same for `reduce` expressions, inner ones first, now that their whole cost is known."""
    unroll = Rewriter(lambda node: _written_out(node, SHORT_ROW, MAX_FUSED_COST) if node.op == "reduce" else None)
    return program.map_stages(lambda stage: stage.with_body(unroll(stage.body)))


def _continued(program: Program) -> set[str]:
    """The reductions that another goes on with, in any order. The two may merge into one long one."""
    ops = {stage.name: stage.reduction.op for stage in program.stages if stage.reduction}
    outer = (stage for stage in program.stages if stage.reduction and not is_ordered(ops[stage.name], stage.dtype))
    return {
        stage.body.attr for stage in outer if stage.body.op == "read" and ops.get(stage.body.attr) == ops[stage.name]
    }


def _written_out(node: Expr, most_terms: int, most_cost: int) -> Expr | None:
    term, axis, extent = node.args
    if not extent.is_const or extent.attr > most_terms or extent.attr * cost(term) > most_cost:
        return None
    if extent.attr > 1 and reductions_in(term):
        return None
    terms = [substitute(term, {axis: const(k)}) for k in range(extent.attr)]
    return in_pairs(node.attr, terms or [const(identity(node.attr, node.dtype), node.dtype)])
