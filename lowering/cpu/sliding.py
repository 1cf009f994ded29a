"""Windows that slide share their work, and the subtrees of their reductions, so it grows with their length's logarithm.

stage s[i, k] in [N, 17]: yield f(x[i + k])           stage s[i] in [N + 16]: yield f(x[i])
stage y[i]: reduce add over r in 17           ->      stage fours[i] in [N + 13]: yield (s[i] + s[i + 1]) + (...)
  yield s[i, r]                                       stage y[i]: yield ((fours[i] + fours[i + 4]) + (...)) + s[i + 16]
"""

from collections.abc import Iterator
from dataclasses import replace

from tdsl.lowering.analysis.cost import usual_stages
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir.build import in_pairs, minimum
from tdsl.lowering.ir.expr import Expr, const, read
from tdsl.lowering.ir.ops import SEQUENTIAL_OPS
from tdsl.lowering.ir.program import Program, Schedule, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import program_facts

SHORTEST_WINDOW = 6  # shorter ones share their work in registers
RADIX, MOST_LAST_TERMS = 4, 7
# Up to so many terms, those that blocks save cost less than their rows. Integers mostly have narrower lanes.
MOST_UNSHARED_FLOATS, MOST_UNSHARED_INTEGERS = 10, 16


def slide_windows(program: Program, machine: Machine) -> Program:
    """Leaves alone what a schedule may refer to, what a contraction reads, and what is seldom needed."""
    if program.schedule != Schedule() or all(stage.contracts or not stage.reduction for stage in program.stages):
        return program
    usual = usual_stages(program)
    fixed = program.result_names | {node.attr for stage in program.stages if stage.contracts for node in stage.reads}
    facts, stages, folds = program_facts(program), list[Stage](), dict[str, list[tuple[int, int]]]()

    def folded_read(node: Expr) -> Expr | None:
        if node.op != "read" or node.attr not in folds:
            return None
        position = list(node.args)
        for along, tap in folds[node.attr]:
            position[along] += position[tap]
            del position[tap]
        return read(node.attr, node.dtype, position)

    for stage in program.stages:
        if any(node.attr in folds for node in stage.reads):
            stage = stage.with_body(Rewriter(folded_read)(stage.body))
        is_free = stage.name in usual and not stage.contracts
        while is_free and stage.name not in fixed and (fold := _window_axes(stage)):
            stage = _folded(stage, *fold, facts)
            folds.setdefault(stage.name, []).append(fold)
        stages += _in_blocks(stage, facts) if is_free else [stage]
    return replace(program, stages=tuple(stages))


def _sliding_axis(stage: Stage, tap: Expr) -> int | None:
    """The long axis that the body uses only as its sum with `tap`."""
    places = [i for node in stage.reads for i in node.args if i.uses(tap)]
    for k, axis in enumerate(stage.axes):
        is_candidate = axis is not tap and not is_short(stage.shape[k]) and any(i.uses(axis) for i in places)
        if is_candidate and substitute(stage.body, {axis: axis + tap, tap: const(0)}) is stage.body:
            return k
    return None


def _window_axes(stage: Stage) -> tuple[int, int] | None:
    for tap, extent in reversed(list(enumerate(stage.shape))):
        is_window = extent.is_const and extent.attr >= SHORTEST_WINDOW
        if is_window and (along := _sliding_axis(stage, stage.axes[tap])) is not None:
            return along, tap
    return None


def _longer(stage: Stage, axis: int, more: Expr, facts: Facts) -> tuple[Expr, ...]:
    """An empty axis stays empty, since nothing says that its windows could be read."""
    n = stage.shape[axis]
    longer = n + more if facts.at_most(const(1), n) else n + minimum(n, 1) * more
    return *stage.shape[:axis], longer, *stage.shape[axis + 1 :]


def _folded(stage: Stage, along: int, tap: int, facts: Facts) -> Stage:
    shape = _longer(stage, along, stage.shape[tap] - 1, facts)
    axes, shape = (each[:tap] + each[tap + 1 :] for each in (stage.axes, shape))
    return replace(stage, axes=axes, shape=shape, body=substitute(stage.body, {stage.axes[tap]: const(0)}))


def _in_blocks(stage: Stage, facts: Facts) -> Iterator[Stage]:
    """The totals of ever larger blocks at each position, and then the stage."""
    total, most = stage.reduction, MOST_UNSHARED_FLOATS if stage.dtype.is_float else MOST_UNSHARED_INTEGERS
    is_long = total and total.extent.is_const and total.extent.attr > most and total.op not in SEQUENTIAL_OPS
    if not (total and is_long) or (along := _sliding_axis(stage, total.axis)) is None:
        yield stage
        return
    axis, block = stage.axes[along], substitute(stage.body, {total.axis: const(0)})
    size, count, tail = 1, total.extent.attr, list[Expr]()

    def run(first: int, stop: int) -> list[Expr]:
        return [substitute(block, {axis: axis + k * size}) for k in range(first, stop)]

    while count > MOST_LAST_TERMS:
        rest = [*run(count - count % RADIX, count), *tail]
        tail, body = [in_pairs(total.op, rest)] if rest else [], in_pairs(total.op, run(0, RADIX))
        size, count = RADIX * size, count // RADIX
        name, shape = f"{stage.name}.blocks{size}", _longer(stage, along, total.extent - size, facts)
        yield Stage(name, stage.axes, shape, body, line=stage.line, place="store")
        block = read(name, stage.dtype, stage.axes)
    yield replace(stage, body=in_pairs(total.op, [*run(0, count), *tail]), reduction=None)
