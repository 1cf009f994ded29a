"""A stored tensor that is only copied into a border is written there in the first place.

stage t[y, c] in [H, C]: f(y, c)                                 task t: p@((y + 1) * C + c) = f(y, c)
stage p[y, c] in [H + 1, C]: when(1 <= y, t[y - 1, c], 0)   ->   task p: p@(c) = 0
"""

from collections import Counter
from typing import NamedTuple

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.loops import Task
from tdsl.lowering.ir.program import Buffer, Program, Schedule, Stage
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.loops.homes import moved_home
from tdsl.lowering.tensor.in_place import slabs_around, within_box
from tdsl.lowering.tensor.simplify import program_facts


class Border(NamedTuple):
    name: str  # of the stage that has it
    slabs: list[Stage]  # all of that stage that is left to do
    inside: Buffer  # the tensor, with the strides that it has there
    start: Expr  # and its offset


def find_borders(program: Program) -> list[Border]:
    """A contraction has its own ideas of what it reads in place, so such a tensor stays dense."""
    dense = program.result_names | {node.attr for stage in program.stages if stage.contracts for node in stage.reads}
    stored = {stage.name: stage for stage in program.stages if stage.place == "store"}
    borders: dict[str, Border] = {}
    for stage in stored.values():
        node = stage.body.args[1] if stage.body.op == "when" else stage.body
        is_free = node.op == "read" and node.attr in stored and node.attr not in (*dense, *borders)
        if is_free and node is not stage.body and stage.name not in program.result_names:
            source, padded = stored[node.attr], Buffer(stage.name, stage.dtype, stage.shape)
            border = _has_whole_rows(stage, source) and border_of(stage, source, padded, program_facts(program))
            borders |= {node.attr: border} if border else {}
            dense.add(stage.name)
    return list(borders.values())


def _has_whole_rows(stage: Stage, source: Stage) -> bool:
    """The last axis must have no border, or else each short row would need a division to find its place."""
    own, last = [extent for extent in source.shape if not extent.equals(1)], stage.shape[-1]
    return own[-1:] == [last] and (not last.is_const or last.attr >= SHORT_AXIS)


def border_of(stage: Stage, source: Stage, padded: Buffer, facts: Facts) -> Border | None:
    """None unless the stage, which is `when(test, read, other)`, is all of the source within constants."""
    node = stage.body.args[1]
    own = [k for k, extent in enumerate(source.shape) if not extent.equals(1)]
    places = [k for k, axis in enumerate(stage.axes) if node.uses(axis)]
    if not own or len(own) != len(places):
        return None
    box, strides = [(const(0), const(1))] * len(stage.axes), [const(0)] * len(source.axes)
    for j, k in zip(own, places):
        start = stage.axes[k] - node.args[j]
        if not (start.is_const and start.attr >= 0 and facts.at_most(start + source.shape[j], stage.shape[k])):
            return None
        box[k], strides[j] = (start, start + source.shape[j]), padded.strides[k]
    inner = within_box(stage, box, facts)
    slabs = [slab.map(facts.simplify) for slab in slabs_around(stage, box)]
    slabs = [slab.with_body(facts.within(slab.extents).simplify(slab.body)) for slab in slabs]
    if not (inner.simplify(stage.body.args[0]).equals(True) and all(s.body.is_const for s in slabs)):
        return None
    inside = Buffer(source.name, source.dtype, source.shape, tuple(strides))
    return Border(stage.name, slabs, inside, flat_offset(padded, [start for start, _ in box]))


def borders_of_stacks(program: Program) -> list[Border]:
    """The results that only put a border round what a scan gives."""
    readers = Counter(node.attr for stage in program.stages for node in stage.reads)
    stacks = {s.name: s for s in program.stages if s.is_stack and len(s.scans) == 1 and readers[s.name] == 1}
    results, found = {result.name: result for result in program.results}, []
    for stage in program.stages if program.schedule == Schedule() else ():
        node = stage.body.args[1] if stage.body.op == "when" else None
        is_alone = stage.name in results and not (readers[stage.name] or stage.is_sequential)
        if is_alone and node and node.op == "read" and node.attr in stacks.keys() - results.keys():
            found.append(border_of(stage, stacks[node.attr], results[stage.name], program_facts(program)))
    return list(filter(None, found))


def moved_inside(task: Task, borders: list[Border]) -> Task:
    """Each access to a tensor goes to its border's memory."""
    return moved_home(task, {border.inside.name: (border.name, border.start) for border in borders})
