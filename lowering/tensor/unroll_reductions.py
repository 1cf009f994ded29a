"""Short reductions become plain expressions, which fuse and vectorize like any other.

stage total[i] in [N]
  reduce add over r in 3       ->     stage total[i] in [N]
  yield x[i, r]                         yield x[i, 0] + x[i, 1] + x[i, 2]
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product as positions_of
from math import prod

from tdsl.lowering.analysis.cost import byte_cost, cost, usual_stages
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.ir.build import in_pairs, multiply_add, nothing
from tdsl.lowering.ir.expr import Expr, const, reduction, walk
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.ops import SEQUENTIAL_OPS, is_ordered
from tdsl.lowering.ir.program import Program, Stage, reads_in, reductions_in
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.ir.types import F32
from tdsl.lowering.loops.flatten import buffers_of, flat_offset
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.inline_policy import MAX_FUSED_COST, MAX_RARE_COST

MAX_STAGE_COST = 256  # below `MAX_FUSED_COST`, since the stage's producers are still to be inlined into it
MOST_TERMS, MOST_TERMS_OF_A_ROW = 64, 32


def unroll_reductions(program: Program, machine: Machine) -> Program:
    """Runs before inlining, so that the copies can share their producers' work with the reduction's readers."""
    left_alone = _too_many_for_an_item(program) if machine.is_gpu else _continued(program) | _rare_nests(program)

    def unrolled(stage: Stage) -> Stage:
        if stage.reduction is None or stage.name in left_alone or (stage.contracts and not machine.is_gpu):
            return stage
        if stage.contracts:
            a, b = stage.body.args
            body = written_out_products(a, b, stage.reduction.extents, _most_products(stage))
        else:
            whole = reduction(stage.reduction.op, stage.body, stage.reduction.axis, stage.reduction.extent)
            body = _written_out(whole, SHORT_AXIS, MAX_STAGE_COST)
        return replace(stage, body=body, reduction=None) if body else stage

    return program.map_stages(unrolled)


def unroll_fused_reductions(program: Program, machine: Machine) -> Program:
    """The same for `reduce` expressions, inner ones first, now that their whole cost is known."""
    buffers = buffers_of(program)

    def unrolled(node: Expr) -> Expr | None:
        if node.op != "reduce" or node.attr in SEQUENTIAL_OPS:
            return None
        offsets = [flat_offset(buffers[each.attr], each.args) for each in reads_in(node) if each.uses(node.args[1])]
        # Terms that lie side by side, and are no window that slides, soon fill vectors of their own.
        positions = [i for each in reads_in(node) for i in each.args if i.uses(node.args[1])]
        slides = any(sum(part.op == "var" for part in walk(i)) > 1 for i in positions)
        is_row = not slides and all(abs(step_of(offset, node.args[1], MOST_TERMS) or 0) == 1 for offset in offsets)
        return _written_out(node, MOST_TERMS_OF_A_ROW if is_row else MOST_TERMS, MAX_FUSED_COST)

    unroll = Rewriter(unrolled)
    return program.map_stages(lambda stage: stage.with_body(unroll(stage.body)))


def written_out_products(a: Expr, b: Expr, summed: Mapping[Expr, Expr], most_terms: int = MOST_TERMS) -> Expr | None:
    """A contraction as one chain of multiply-adds, if it is short."""
    count = prod(extent.attr if extent.is_const else most_terms + 1 for extent in summed.values())
    if count > most_terms or count * (cost(a, b) + 1) > MAX_FUSED_COST:
        return None
    total = const(0, a.dtype)
    for at in positions_of(*(map(const, range(extent.attr)) for extent in summed.values())) if count else ():
        x, y = (substitute(each, dict(zip(summed, at))) for each in (a, b))
        total = multiply_add(x, y, total)
    return total


def _most_products(stage: Stage) -> int:
    """On a GPU, tiles soon win if they can share both factors. They cannot in a depthwise convolution."""
    a, b = ({axis for axis in stage.axes if factor.uses(axis)} for factor in stage.body.args)
    return SHORT_AXIS if a - b and b - a else MOST_TERMS


def _too_many_for_an_item(program: Program) -> set[str]:
    """The reductions that, with those that they go on from, would have a GPU's work-item load too much at once.

    Terms with more axes than any parameter are those of a window, and neighbouring items share their loads.
    """
    rank = max((len(parameter.shape) for parameter in program.parameters), default=0)
    terms: dict[str, int] = {}
    for stage in program.stages:
        if stage.reduction and stage.reduction.extent.is_const and stage.body.op == "read":
            first = int(len(stage.extents) <= rank)
            terms[stage.name] = stage.reduction.extent.attr * terms.get(stage.body.attr, first)
    return {name for name, count in terms.items() if count > MOST_TERMS}


def _continued(program: Program) -> set[str]:
    """The reductions that another goes on with, in any order. The two may merge into one long one."""
    ops = {stage.name: stage.reduction.op for stage in program.stages if stage.reduction}
    outer = (stage for stage in program.stages if stage.reduction and not is_ordered(ops[stage.name], stage.dtype))
    return {
        stage.body.attr for stage in outer if stage.body.op == "read" and ops.get(stage.body.attr) == ops[stage.name]
    }


def _rare_nests(program: Program) -> set[str]:
    """Seldom needed reductions of reductions, if they are too much code to inline: as stages they would always run."""
    usual, found = usual_stages(program), set[str]()
    terms = {s.name: s.reduction.extent.attr for s in program.stages if s.reduction and s.reduction.extent.is_const}
    for stage in program.stages:
        if stage.name in terms and stage.name not in usual:
            inner = (node.attr for node in stage.reads if node.attr in terms and node.attr not in usual)
            found.update(*({stage.name, name} for name in inner if terms[stage.name] * terms[name] > MAX_RARE_COST))
    return found


def _written_out(node: Expr, most_terms: int, most_cost: int) -> Expr | None:
    term, axis, extent = node.args
    if (
        not extent.is_const
        or extent.attr > most_terms
        or extent.attr * max(cost(term), byte_cost(term) / F32.itemsize) > most_cost
    ):
        return None
    if extent.attr > 1 and reductions_in(term):
        return None
    terms = [substitute(term, {axis: const(k)}) for k in range(extent.attr)]
    return in_pairs(node.attr, terms or [nothing(node.attr, node.dtype)])
