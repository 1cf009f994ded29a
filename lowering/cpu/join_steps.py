"""A scan whose steps threads could do little for becomes one task, which spares each step the start of several.

call a, scan t in T                           task a
call b, scan t in T           ->                for t from 0 to T: (the body of a; the body of b)
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.ir.build import all_of, lt
from tdsl.lowering.ir.expr import const
from tdsl.lowering.ir.loops import Call, For, If, LoopProgram, Task, transform
from tdsl.lowering.ir.program import by_scan
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine

MOST_SHARED = 4  # times the work that threads cannot share; up to that, they would gain little


def join_steps(program: LoopProgram, machine: Machine) -> LoopProgram:
    if not any(call.scans for call in program.calls):
        return program
    tasks = [each for each in program.passes if isinstance(each, Task)]
    calls = list(_joined(program.calls, tasks, 0))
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
