"""Skips the steps of a scan that change nothing, such as those past a sequence's length or after a search has ended.

scan t in T: h.next[j] = select(t < n[], f(h), h[j])      ->      task busy: busy = 2 if t < n@(0) else busy - 1
                                                                  task h.next: if busy > 0: ...

The first idle step still runs, and leaves both halves of each carry the same.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tdsl.lowering.analysis.cost import certain_operands
from tdsl.lowering.ir.build import FALSE, TRUE, apply, eq, ne
from tdsl.lowering.ir.expr import Expr, const, load, read, walk
from tdsl.lowering.ir.loops import If, Memory, Store, Task, Write
from tdsl.lowering.ir.program import Buffer, Program, Scan, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import S32
from tdsl.lowering.loops.flatten import flattener, locator
from tdsl.lowering.tensor.simplify import ALGEBRA

CHOICES = ("select", "when", "rarely")


class Countdown(NamedTuple):
    """Of the steps that are left to run. `task` comes first in each step."""

    memory: Memory
    task: Task

    def guarded(self, task: Task) -> Task:
        return replace(task, body=(If(ne(load(self.memory.name, S32, const(0)), 0), task.body),))


def countdown_of(scan: Scan, program: Program, buffers: Mapping[str, Buffer]) -> Countdown | None:
    """None unless one test, which is known when a step starts, can keep every carry as it is."""
    stages = {stage.name: stage for stage in program.stages if scan in stage.scans}
    carries = [each for each in stages.values() if each.accumulates and each.scans[-1] == scan and not each.scatter]
    if not carries or not all(carry.following and carry.place != "registers" for carry in carries):
        return None
    followers = {carry.name: stages[carry.following.attr] for carry in carries if carry.following}
    first = next(iter(followers.values()))
    for test in (node.args[0] for node in walk(first.body, operands=certain_operands) if node.op in CHOICES):
        sources = {node.attr for node in reads_in(test)} & stages.keys()
        is_known = sources <= followers.keys() and not (test.reduces or test.uses_any(first.axes))
        for idle in (FALSE, TRUE) if is_known else ():
            if all(_keeps(name, follower, {test: idle}) for name, follower in followers.items()):
                return _countdown(f"{carries[0].name}.busy", scan, flattener(locator(buffers))(ne(test, idle)))
    return None


def _keeps(carry: str, follower: Stage, known: Mapping[Expr, Expr]) -> bool:
    body, own = (substitute(each, known) for each in (follower.body, read(carry, follower.dtype, follower.axes)))
    return ALGEBRA.rewriter()(body) is own


def _countdown(name: str, scan: Scan, is_busy: Expr) -> Countdown:
    is_first = eq(scan.step, scan.length - 1 if scan.reverse else 0)
    fewer = apply("max", apply("sub", load(name, S32, const(0)), 1), 0)
    write = Write(name, const(0), apply("when", is_first | is_busy, const(2, S32), fewer))
    return Countdown(Memory(name, S32, const(1), "call"), Task(name, (), const(0), (), (Store((write,)),)))
