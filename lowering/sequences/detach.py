"""Sets carries, stacks and scatters aside, so that the passes which follow see only pure stages, and fuse them freely.

                                                      parameter c: f32[N]
stage c[i] in [N] following=c[i] + x[t, i]            stage c.first[i] in [N]: yield 0
  scan t in T                                 ->      stage c.next[i] in [N]: yield c[i] + x[t, i]
  yield 0                                             detached c[i] in [N] following=c.next[i]: yield c.first[i]

What a detached stage gives is a parameter meanwhile, and each of its *operands* is a result. A step is a free variable.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.ir.build import cast
from tdsl.lowering.ir.expr import Expr, read
from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import INDEX, S64
from tdsl.lowering.machine import Machine

LAST = ".last"  # after a carry's name, for its value once the scan is over


def detach_sequences(program: Program, machine: Machine) -> Program:
    if not program.is_sequential:
        return program
    stages = list(_with_lasts(_with_pure_results(program)))
    boundary = _kept_out_of_steps(stages, program)
    plain: list[Stage] = []
    operands: list[Stage] = []
    detached: list[Stage] = []
    for stage in stages:
        if stage.accumulates or stage.name in boundary:
            stage, own = _taken_apart(stage)
            detached.append(stage)
            operands += own
            plain += own[:1] if stage.following else own
        else:
            plain.append(replace(stage, scans=()))
    # A carry comes before the stages that its next value needs.
    following = {stage.following.attr for stage in detached if stage.following}
    plain += (operand for operand in operands if operand.name in following)
    given = [buffer_of(stage) for stage in detached]
    given += [replace(buffer_of(stage), name=stage.name + LAST) for stage in detached if stage.following]
    return replace(
        program,
        parameters=(*program.inputs, *given, *program.constants),
        results=(*program.results, *map(buffer_of, operands)),
        stages=tuple(plain),
        detached=tuple(detached),
    )


def buffer_of(stage: Stage) -> Buffer:
    return Buffer(stage.name, stage.dtype, stage.shape)


def reading(names: Mapping[str, str]) -> Rewriter:
    """Has reads take other tensors."""
    return Rewriter(
        lambda node: read(names[node.attr], node.dtype, node.args) if node.op == "read" and node.attr in names else None
    )


def renamed(stage: Stage, names: Mapping[str, str]) -> Stage:
    if any(node.attr in names for node in stage.reads):
        stage = stage.map(reading(names))
    return replace(stage, name=names.get(stage.name, stage.name))


def _with_pure_results(program: Program) -> list[Stage]:
    """A result cannot be a parameter too, so it copies one."""
    ordered = [stage for stage in program.stages if stage.accumulates and stage.name in program.result_names]
    names = {stage.name: f"{stage.name}.whole" for stage in ordered}
    copies = (Stage(s.name, s.axes, s.shape, read(names[s.name], s.dtype, s.axes), line=s.line) for s in ordered)
    return [*(renamed(stage, names) for stage in program.stages), *copies]


def _with_lasts(stages: list[Stage]) -> Iterator[Stage]:
    carries = [stage for stage in stages if stage.following]
    for stage in stages:
        over = (carry.name for carry in carries if carry.scans[-1] not in stage.scans)
        yield renamed(stage, {name: name + LAST for name in over})


def _kept_out_of_steps(stages: list[Stage], program: Program) -> set[str]:
    """The stages that a step reads, but must not take in: it would repeat their work, or cut up their reductions."""
    work: dict[str, float] = {}
    by_name, found = {stage.name: stage for stage in stages}, set[str]()
    for stage in stages:
        below = max((work.get(node.attr, 0) for node in stage.reads), default=0)
        own = float("inf") if stage.reduction else max(cost(stage.body) - 1, 0)
        work[stage.name] = 0 if stage.accumulates else own + below
        for node in stage.reads:
            if work.get(node.attr) and (steps := stage.scans[len(by_name[node.attr].scans) :]):
                is_repeated = not all(node.uses(scan.step) for scan in steps)
                found |= {node.attr} if is_repeated or work[node.attr] == float("inf") else set()
    return found - program.result_names


def _taken_apart(stage: Stage) -> tuple[Stage, list[Stage]]:
    """The stage with nothing but reads of its operands, and those."""
    operands: list[Stage] = []

    def operand(role: str, body: Expr, extents: Mapping[Expr, Expr]) -> Expr:
        operands.append(Stage(f"{stage.name}.{role}", tuple(extents), tuple(extents.values()), body, line=stage.line))
        return read(operands[-1].name, body.dtype, extents)

    def of_updates(role: str, root: Expr, extents: Mapping[Expr, Expr]) -> Expr:
        if not root.reads_memory:
            return root
        value = root if root.dtype is not INDEX else root.args[0] if root.op == "cast" else cast(root, S64)
        return cast(operand(role, value, {axis: n for axis, n in extents.items() if root.uses(axis)}), root.dtype)

    own = dict(zip(stage.axes, stage.shape))
    if stage.following:
        first = operand("first", stage.body, own)
        return replace(stage, body=first, following=operand("next", stage.following, own)), operands
    if stage.is_stack:
        del own[stage.scans[-1].step]
        return stage.with_body(operand("slice", stage.body, own)), operands
    if scatter := stage.scatter:
        position = tuple(of_updates(f"place{k}", each, scatter.extents) for k, each in enumerate(scatter.position))
        scatter = replace(scatter, position=position, update=of_updates("update", scatter.update, scatter.extents))
        return replace(stage, body=operand("base", stage.body, own), scatter=scatter), operands
    whole = replace(stage, name=f"{stage.name}.whole", scans=())
    return replace(stage, body=read(whole.name, stage.dtype, stage.axes), reduction=None), [whole]
