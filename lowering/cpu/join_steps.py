"""Passes that make one task of a scan: if threads can share its steps, or if they could do little for each.

call a, scan t in T                           task a
call b, scan t in T           ->                for t from 0 to T: (the body of a; the body of b)
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.ir.build import all_of, lt
from tdsl.lowering.ir.expr import const, var
from tdsl.lowering.ir.loops import (
    Call,
    Fetch,
    For,
    If,
    LineBuffer,
    LoopProgram,
    Node,
    Share,
    Task,
    memories_in,
    transform,
)
from tdsl.lowering.ir.program import Scan, by_scan
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine

MOST_SHARED = 4  # times the work that threads cannot share; up to that, they would gain little


def share_steps(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Each thread takes whole steps of an unordered scan, and has its own copy of what passes within one."""
    if not any(scan.is_unordered for call in program.calls for scan in call.scans):
        return program
    tasks = [each for each in program.passes if isinstance(each, Task)]
    used = list(map(memories_in, tasks))
    calls, private = list[Call](), set[str]()
    for scan, run in by_scan(program.calls, 0):
        own = [tasks[call.kernel] for call in run]
        names = [lines.name for task in own for lines in task.line_buffers]
        if not (scan and scan.is_unordered) or len(set(names)) < len(names) or any(call.scans[1:] for call in run):
            calls += run
            continue
        outside = [used[call.kernel] for call in program.calls if call not in run]
        private |= set[str]().union(*(used[call.kernel] for call in run)).difference(*outside)
        tasks.append(_by_steps(scan, own))
        calls.append(Call(own[-1].name, len(tasks) - 1))
    memories = tuple(replace(each, scope="thread") if each.name in private else each for each in program.memories)
    return _calling(replace(program, memories=memories), calls, tasks)


def _by_steps(scan: Scan, tasks: Sequence[Task]) -> Task:
    """The step becomes the first key of each line, so that no step finds the lines of the one before."""

    def keyed(node: Node) -> Node:
        return replace(node, keys=(scan.step, *node.keys)) if isinstance(node, Fetch | LineBuffer) else node

    share = Share(var(f"{scan.step.attr}.start"), var(f"{scan.step.attr}.stop"), scan.length, 1)
    steps = For(scan.step, share.start, share.stop, tuple(map(_whole, tasks)))
    work = scan.length * sum((task.work for task in tasks), const(0))
    lines = tuple(each for task in tasks for each in task.line_buffers)
    return transform(Task(tasks[-1].name, (share,), work, lines, (steps,)), node=keyed)


def join_steps(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Spares each step the start of several tasks."""
    if not any(call.scans for call in program.calls):
        return program
    tasks = [each for each in program.passes if isinstance(each, Task)]
    return _calling(program, list(_joined(program.calls, tasks, 0)), tasks)


def _calling(program: LoopProgram, calls: Sequence[Call], tasks: Sequence[Task]) -> LoopProgram:
    """With just the tasks that are called."""
    numbers = {old: new for new, old in enumerate(dict.fromkeys(call.kernel for call in calls))}
    renumbered = tuple(replace(call, kernel=numbers[call.kernel]) for call in calls)
    return replace(program, passes=tuple(tasks[k] for k in numbers), calls=renumbered)


def _joined(calls: Sequence[Call], tasks: list[Task], depth: int) -> Iterator[Call]:
    """New tasks are added to the list."""
    for scan, run in by_scan(calls, depth):
        run = list(_joined(run, tasks, depth + 1)) if scan else run
        own = [tasks[call.kernel] for call in run]
        if not scan or any(call.own or len(call.scans) > depth + 1 for call in run) or not _is_mostly_serial(own):
            yield from run
            continue
        steps = For(scan.step, const(0), scan.length, tuple(map(_whole, own)))
        tasks.append(Task(own[-1].name, (), scan.length * sum((task.work for task in own), const(0)), (), (steps,)))
        yield Call(own[-1].name, len(tasks) - 1, scans=run[0].scans[:-1])


def _is_mostly_serial(tasks: Sequence[Task]) -> bool:
    """A line buffer lasts for one task, so one with any stays as it is."""
    shared, serial = (sum(typical(task.work) for task in tasks if bool(task.shares) == kind) for kind in (True, False))
    return shared <= MOST_SHARED * serial and not any(task.line_buffers for task in tasks)


def _whole(task: Task) -> If:
    limits = {share.start: const(0) for share in task.shares} | {share.stop: share.extent for share in task.shares}
    return transform(If(all_of(lt(0, share.extent) for share in task.shares), task.body), expr=substitution(limits))
