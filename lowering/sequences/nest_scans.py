"""A running total along the rows goes into the step of its neighbour down the columns, and stays in the cache.

scan x in W: rows[y, x] = total[y] + a[y, x]            scan y in H
scan y in H: sums[y, x] = above[x] + rows[y, x]   ->      scan x in W: sums[y, x] = above[x] + total + a[y, x]
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from math import prod

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.ir.expr import Expr, read, var, walk
from tdsl.lowering.ir.program import Program, Scan, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.attach import in_order
from tdsl.lowering.sequences.fuse import downstream, fuse_epilogues, in_this_step, read_after, step_in
from tdsl.lowering.sequences.running import running_totals

SHORTEST_ROW = 128  # steps; with fewer, starting each row's tasks costs more than the cache saves

Dimensions = dict[str, int]  # of each tensor, the axis that follows the outer scan's step


def nest_scans(program: Program, machine: Machine) -> Program:
    for outer, inner in permutations(program.scans, 2) if machine.vector_bytes else ():
        if _is_worth_nesting(program, outer, inner) and (nested := _nested(program, outer, inner)):
            return nest_scans(fuse_epilogues(nested, machine), machine)
    return program


def _is_worth_nesting(program: Program, outer: Scan, inner: Scan) -> bool:
    stacks = [stage for stage in program.stages if stage.is_stack and stage.scans[-1] == inner]
    if not stacks or typical_extent(inner.length) < SHORTEST_ROW or not step_in(program, outer):
        return False
    after = [extent for stage in stacks for extent in stage.shape[stage.axes.index(inner.step) + 1 :]]
    if not all(map(is_short, after)) or prod(map(typical_extent, after)) > SHORTEST_ROW:
        return False
    step = step_in(program, inner)
    return bool(step and running_totals({each.state: each.value for each in step.elements if each.state}))


def _nested(program: Program, outer: Scan, inner: Scan) -> Program | None:
    stages = {stage.name: stage for stage in program.stages}
    own = [stage for stage in program.stages if inner in stage.scans]
    scans = next(stage.scans for stage in program.stages if outer in stage.scans)
    if own[0].scans[:-1] != scans[:-1]:
        return None
    needed = walk(*(stage.name for stage in own), operands=lambda name: _sources(stages, name))
    between = downstream(program.stages, outer).intersection(needed)
    moved = {stage.name for stage in own} | {stage.body.attr for stage in own if stage.following} | between
    group = [stage for stage in program.stages if stage.name in moved and outer not in stage.scans]
    stacks = {s.name: s.axes.index(outer.step) for s in program.stages if s.is_stack and s.scans == scans}
    dimensions = _dimensions(group, stacks, _read_by_step(program, outer, moved), outer.length)
    if dimensions is None or any(stage.scans not in (scans[:-1], own[0].scans) or stage.scatter for stage in group):
        return None
    others = [stage for stage in program.stages if stage not in group]
    wanted = moved & (read_after(others, outer) | program.result_names) - stacks.keys()
    later = downstream(program.stages, inner) - moved - {stage.name for stage in others if outer in stage.scans}
    waits = any(node.attr in later for stage in others if outer in stage.scans for node in stage.reads)
    if waits or any(stages[name].following for name in wanted):
        return None

    def in_the_step(node: Expr) -> Expr | None:
        if node.op != "read" or node.attr not in dimensions:
            return None
        if node.attr in stacks:
            return in_this_step(node, stages)
        return read(f"{node.attr}.row", node.dtype, _without(node.args, dimensions[node.attr]))

    result = [stage.map(Rewriter(in_the_step)) if outer in stage.scans else stage for stage in others]
    for stage in group:
        k, name = dimensions[stage.name], f"{stage.name}.row"
        axes, shape = _without(stage.axes, k), _without(stage.shape, k)
        row = stage.map(Rewriter(in_the_step, {stage.axes[k]: outer.step}))
        result.append(replace(row, name=name, axes=axes, shape=shape, scans=scans + stage.scans[len(scans) - 1 :]))
        if stage.name in wanted:
            own_axes = tuple(var(f"{name}.i{j}") for j in range(len(axes)))
            stacked, body = (*own_axes[:k], outer.step, *own_axes[k:]), read(name, stage.dtype, own_axes)
            result.append(replace(stage, axes=stacked, body=body, scans=scans))
    return replace(program, stages=tuple(in_order(result))).without_unread_stages()


def _sources(stages: Mapping[str, Stage], name: str) -> list[str]:
    return [node.attr for node in stages[name].reads if node.attr in stages]


def _without(items: tuple[Expr, ...], k: int) -> tuple[Expr, ...]:
    return items[:k] + items[k + 1 :]


def _read_by_step(program: Program, scan: Scan, names: set[str]) -> list[tuple[str, int]]:
    """Each of these tensors that the scan reads, with an axis on which it reads it at its step, or else -1."""
    stages = {stage.name: stage for stage in program.stages}
    nodes = (node for stage in program.stages if scan in stage.scans for node in stage.reads if node.attr in names)
    outside = (node for node in nodes if scan not in stages[node.attr].scans)
    return [(node.attr, node.args.index(scan.step) if scan.step in node.args else -1) for node in outside]


def _dimensions(
    group: Sequence[Stage], stacks: Dimensions, taken: list[tuple[str, int]], length: Expr
) -> Dimensions | None:
    """None unless each stage of the group has an axis on which it reads the others, and the stacks, only in place."""
    found, names = stacks | dict(taken), {stage.name for stage in group} | stacks.keys()
    reads = [(stage, node) for stage in group for node in stage.reads if node.attr in names]
    for stage, node in reads * len(group):
        if node.attr in found and node.args and node.args[found[node.attr]] in stage.axes:
            found.setdefault(stage.name, stage.axes.index(node.args[found[node.attr]]))
        if found.get(stage.name, -1) >= 0 and stage.axes[found[stage.name]] in node.args:
            found.setdefault(node.attr, node.args.index(stage.axes[found[stage.name]]))
    if any(found.get(name, -1) < 0 for name in names) or any(found[name] != k for name, k in taken):
        return None
    steps = {scan.step for stage in group for scan in stage.scans}
    are_whole = all(s.shape[found[s.name]] is length and s.axes[found[s.name]] not in steps for s in group)
    are_in_place = all(node.args[found[node.attr]] is stage.axes[found[stage.name]] for stage, node in reads)
    return found if are_whole and are_in_place else None
