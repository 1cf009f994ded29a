"""Fuses scans and scatters with their neighbours, and marks the scans that are recurrences.

stage y[t, i]: yield y.slice[i]; scan t in T          stage z.slice[i]: yield y.slice[i] * g[t]; scan t in T
stage z[j, i]: yield y[j, i] * g[j]           ->      stage z[t, i] place=registers: yield z.slice[i]; scan t in T
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tdsl.lowering.ir.expr import Expr, read, walk
from tdsl.lowering.ir.program import Program, Scan, Schedule, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.attach import in_order
from tdsl.lowering.sequences.detach import renamed
from tdsl.lowering.sequences.recurrence import Step, batched_step

IN_REGISTERS = "registers"


def fuse_epilogues(program: Program, machine: Machine) -> Program:
    for scan in program.scans:
        program = _with_epilogues(program, scan) if step_in(program, scan) else program
    return program


def place_sequences(program: Program, machine: Machine) -> Program:
    """Marks the recurrences, which take in their first values as scatters do their operands, and drops copies."""
    if not program.is_sequential:
        return program
    whole = {scan for scan in program.scans if step_in(program, scan)}
    light = {stage.name: stage for stage in program.stages if _is_light(stage, program)}
    program = program.map_stages(lambda s: replace(s, place=IN_REGISTERS) if whole.intersection(s.scans) else s)
    return _without_copies(program.map_stages(lambda stage: _with_operands(stage, light)).without_unread_stages())


def read_after(stages: Sequence[Stage], scan: Scan) -> set[str]:
    return {node.attr for stage in stages if scan not in stage.scans for node in stage.reads}


def step_in(program: Program, scan: Scan) -> Step | None:
    """None unless the scan is a recurrence."""
    stages = [stage for stage in program.stages if scan in stage.scans]
    if not stages or stages[0].scans[-1] != scan:
        return None
    return batched_step(stages, read_after(program.stages, scan) | program.result_names)


def _is_light(stage: Stage, program: Program) -> bool:
    """Whether any loop can work out its elements."""
    if stage.accumulates or stage.reduces:
        return False
    sources = {node.attr for node in stage.reads}
    return not any(other.tile and other.name in sources for other in program.stages)


def _with_operands(stage: Stage, light: dict[str, Stage]) -> Stage:
    def taken_in(root: Expr) -> Expr:
        nodes = (node for node in walk(root) if node.op == "read" and node.attr in light)
        bodies = {n: substitute(light[n.attr].body, dict(zip(light[n.attr].axes, n.args))) for n in nodes}
        return substitute(root, bodies)

    if stage.scatter:
        return replace(stage, scatter=stage.scatter.map(taken_in))
    return stage.with_body(taken_in(stage.body)) if stage.following and stage.place == IN_REGISTERS else stage


def _with_epilogues(program: Program, scan: Scan) -> Program:
    """A stage that takes each slice of the stacks by itself becomes a stack too. One that is to be stored ends that."""
    stacks = {s.name for s in program.stages if s.is_stack and s.scans[-1] == scan and s.place != "store"}
    for stage in program.stages:
        if stacks.isdisjoint(node.attr for node in stage.reads) or not _may_move(stage, program):
            continue
        if (fused := _as_stack(stage, program, scan)) and _batch_of(fused, scan) == _batch_of(program, scan):
            return _with_epilogues(fused, scan)
    return program


def _batch_of(program: Program, scan: Scan) -> Counter[Expr] | None:
    """Its long axes. With one more, each position along that would repeat the states' work."""
    step = step_in(program, scan)
    return step and Counter(extent for extent in step.batch.values() if not is_short(extent))


def _may_move(stage: Stage, program: Program) -> bool:
    schedule = program.schedule
    has_loops = replace(schedule, store=(), keep=(), inline=()) != Schedule() and stage.name == program.results[0].name
    return _is_light(stage, program) and not has_loops and stage.name not in schedule.keep


def _as_stack(stage: Stage, program: Program, scan: Scan) -> Program | None:
    stacks = {each.name: each for each in program.stages if each.is_stack and each.scans[-1] == scan}
    scans = next(iter(stacks.values())).scans
    steps = {node.args[stacks[node.attr].axes.index(scan.step)] for node in stage.reads if node.attr in stacks}
    own = dict(zip(stage.axes, stage.shape))
    axis = steps.pop()
    if steps or stage.scans != scans[:-1] or own.pop(axis, None) is not scan.length:
        return None
    later = downstream(program.stages, scan)
    if any(node.attr in later and node.attr not in stacks for node in stage.reads):
        return None

    body = Rewriter(lambda node: in_this_step(node, stacks), {axis: scan.step})(stage.body)
    part = Stage(f"{stage.name}.slice", tuple(own), tuple(own.values()), body, line=stage.line, scans=scans)
    axes = tuple(scan.step if each is axis else each for each in stage.axes)
    stack = replace(stage, axes=axes, body=read(part.name, part.dtype, own), scans=scans)
    stages = (*(each for each in program.stages if each is not stage), part, stack)
    return replace(program, stages=tuple(in_order(stages))).without_unread_stages()


def in_this_step(node: Expr, stacks: Mapping[str, Stage]) -> Expr | None:
    """What a read of one of the stacks, at its step, finds there."""
    stack = stacks.get(node.attr) if node.op == "read" else None
    return substitute(stack.body, dict(zip(stack.axes, node.args))) if stack else None


def downstream(stages: Sequence[Stage], scan: Scan) -> set[str]:
    """The scan's stages, and all that must wait for them."""
    found, waiting = set[str](), set[Scan]()
    outside = next(stage.scans[:-1] for stage in stages if scan in stage.scans)
    for stage in stages:
        if scan in stage.scans or any(node.attr in found for node in stage.reads):
            found.add(stage.name)
            # A scan waits as a whole, and its carries come before the stage that has it wait.
            if joined := set(stage.scans).difference(outside, waiting):
                waiting |= joined
                found.update(each.name for each in stages if joined.intersection(each.scans))
    return found


def _without_copies(program: Program) -> Program:
    """A stack, a scatter or the end of a recurrence is written straight to the stage that copies it."""
    results, names = program.result_names, dict[str, str]()
    readers = Counter(node.attr for stage in program.stages for node in stage.reads)
    operands = {node.attr for stage in program.stages if stage.accumulates for node in stage.reads}
    sources = {
        stage.name: stage
        for stage in program.stages
        if stage.accumulates
        and stage.name not in results | operands
        and (not stage.following or stage.place == IN_REGISTERS)
    }
    for stage in program.stages:
        is_copy = stage.body.op == "read" and stage.body.args == stage.axes
        if is_copy and (source := sources.get(stage.body.attr)) and _may_move(stage, program):
            scans = source.scans if source.scatter else source.scans[:-1]
            if (source.shape, scans) == (stage.shape, stage.scans) and (
                readers[source.name] == 1 or stage.name in results
            ):
                names.setdefault(source.name, stage.name)
    stages = (renamed(stage, names) for stage in program.stages if stage.name not in names.values())
    return replace(program, stages=tuple(stages))
