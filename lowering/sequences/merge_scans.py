"""Recurrences over the same steps become one, so that their arithmetic overlaps and nothing is stored between them.

scan t in T: y[t] = f(a, x[t])
scan u in T: z[u] = g(b, y[u])        ->      scan t in T: z[t] = g(b, f(a, x[t]))
"""

from dataclasses import replace
from itertools import combinations

from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.program import Program, Scan
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.attach import in_order
from tdsl.lowering.sequences.fuse import downstream, fuse_epilogues, in_this_step, step_in


def merge_scans(program: Program, machine: Machine) -> Program:
    for first, second in combinations(program.scans, 2):
        are_alike = (first.length, first.reverse) == (second.length, second.reverse)
        if are_alike and (merged := _merged(program, first, second)):
            return merge_scans(fuse_epilogues(merged, machine), machine)
    return program


def _merged(program: Program, first: Scan, second: Scan) -> Program | None:
    earlier, later = ({s.name: s for s in program.stages if s.scans[-1:] == (scan,)} for scan in (first, second))
    around = {stage.scans[:-1] for stage in (*earlier.values(), *later.values())}
    if not earlier or not later or len(around) > 1:
        return None
    scans = (*around.pop(), first)
    stacks = {name: stage for name, stage in earlier.items() if stage.is_stack}
    waiting = downstream(program.stages, first) - later.keys()

    def is_in_time(node: Expr) -> bool:
        return node.attr in stacks and node.args[stacks[node.attr].axes.index(first.step)] is second.step

    if not all(is_in_time(node) for stage in later.values() for node in stage.reads if node.attr in waiting):
        return None
    steps = step_in(program, first), step_in(program, second)
    if len(batches := {step and tuple(step.batch.values()) for step in steps}) > 1 or None in batches:
        return None
    moved = Rewriter(lambda node: in_this_step(node, stacks), {second.step: first.step})
    stages = [
        replace(stage.map(moved), axes=tuple(map(moved, stage.axes)), scans=scans) if stage.name in later else stage
        for stage in program.stages
    ]
    merged = replace(program, stages=tuple(in_order(stages))).without_unread_stages()
    return merged if (step := step_in(merged, first)) and tuple(step.batch.values()) in batches else None
