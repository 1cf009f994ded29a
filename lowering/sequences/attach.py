"""Puts the detached stages back. Each other stage lies in the scans that it depends on, and in no more.

stage panels[...]: yield w[...]                       stage panels[...]: yield w[...]
stage h.next[j]: yield f(h, panels)           ->      stage h[j] following=h.next[j]; scan t in T
detached h[j] following=h.next[j]                     stage h.next[j]: yield f(h, panels); scan t in T
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tdsl.lowering.ir.expr import walk
from tdsl.lowering.ir.program import Program, Scan, Stage, reads_in
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.detach import LAST, renamed
from tdsl.lowering.tensor.simplify import program_facts

Scans = tuple[Scan, ...]


def attach_sequences(program: Program, machine: Machine) -> Program:
    if not program.detached:
        return program
    detached = [stage.map(program_facts(program).simplify) for stage in program.detached]
    names = {stage.name + LAST: stage.name for stage in detached if stage.following}
    names |= {stage.body.attr: stage.name for stage in detached if not stage.accumulates}
    stages = [*_within_scans(program.stages, detached), *(stage for stage in detached if stage.accumulates)]
    own = {*names, *(stage.name for stage in detached), *(node.attr for stage in detached for node in stage.reads)}
    return replace(
        program,
        parameters=tuple(buffer for buffer in program.parameters if buffer.name not in own),
        results=tuple(buffer for buffer in program.results if buffer.name not in own),
        stages=tuple(in_order([renamed(stage, names) for stage in stages])),
        detached=(),
    ).without_unread_stages()


def _within_scans(stages: Sequence[Stage], detached: Sequence[Stage]) -> list[Stage]:
    known: dict[str, Scans] = {}  # where each step and each tensor has its value
    for stage in detached:
        known |= {scan.step.attr: stage.scans[: k + 1] for k, scan in enumerate(stage.scans)}
        known |= {node.attr: stage.scans for node in stage.reads}
        known[stage.name] = stage.scans[:-1] if stage.is_stack else stage.scans
        if stage.following:
            known[stage.name + LAST] = known[stage.body.attr] = stage.scans[:-1]
    for stage in stages:
        sources = (*stage.body.free, *(node.attr for node in stage.reads))
        known.setdefault(stage.name, max((known.get(name, ()) for name in sources), key=len, default=()))
    in_tiles = {stage.name for stage in stages if stage.tile}  # which are computed in their reader's loops
    known |= {node.attr: known[stage.name] for stage in stages for node in stage.reads if node.attr in in_tiles}
    return [replace(stage, scans=known[stage.name]) for stage in stages]


def in_order(stages: Sequence[Stage], depth: int = 0) -> Iterator[Stage]:
    """With the stages of each scan together, and otherwise moved only to come after what they read."""
    members: dict[Scan | str, list[Stage]] = defaultdict(list)
    for stage in stages:
        members[stage.scans[depth] if len(stage.scans) > depth else stage.name].append(stage)
    home = {stage.name: unit for unit in members for stage in members[unit]}

    in_tiles = {stage.name for stage in stages if stage.tile}  # nothing may come between them and their readers

    def sources(unit: Scan | str) -> list[Scan | str]:
        is_carry = isinstance(unit, str) and members[unit][0].following
        nodes = (node for stage in members[unit] for node in (reads_in(stage.body) if is_carry else stage.reads))
        return sorted((home[node.attr] for node in nodes if node.attr in home), key=in_tiles.__contains__)

    carries = (unit for unit in members if isinstance(unit, str) and members[unit][0].following)
    for unit in walk(*carries, *(unit for unit in members if unit not in in_tiles), operands=sources):
        yield from in_order(members[unit], depth + 1) if isinstance(unit, Scan) else members[unit]
