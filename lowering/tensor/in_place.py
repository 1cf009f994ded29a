"""When a result may be written over a parameter, and how to skip the part that would not change."""

from collections.abc import Iterator
from dataclasses import replace

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.analysis.facts import Facts, gaps
from tdsl.lowering.analysis.inner_loops import fused
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import clamp, maximum, minimum
from tdsl.lowering.ir.expr import Expr, const, read, walk
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import program_facts

Box = list[tuple[Expr, Expr]]  # where it starts and stops on each axis


def aliasing(program: Program) -> dict[tuple[str, str], str]:
    """For each result that may be the very same memory as a parameter: `safe` as it is, or as a `variant`."""
    pairs = [(r, p) for r in program.results for p in program.inputs if (r.dtype, r.shape) == (p.dtype, p.shape)]
    if not pairs or program.is_sequential:
        return {}
    stages = fused(program).stages
    is_one_pass = len(stages) == 1 and not (program.schedule.store or program.schedule.keep)
    verdicts = {}
    for result, parameter in pairs:
        if is_one_pass and _unchanged_box(stages[0], parameter.name, program_facts(program)):
            verdicts[result.name, parameter.name] = "variant"
        elif _is_pointwise(program, result.name, parameter.name):
            verdicts[result.name, parameter.name] = "safe"
    return verdicts


def _is_pointwise(program: Program, result: str, parameter: str) -> bool:
    """Whether each element of the parameter affects only the same element of this one result."""
    shape = next(buffer.shape for buffer in program.results if buffer.name == result)
    affected = {parameter}
    for stage in program.stages:
        if nodes := [node for node in stage.reads if node.attr in affected]:
            if stage.reduction or stage.shape != shape or any(node.args != stage.axes for node in nodes):
                return False
            affected.add(stage.name)
    return not any(other.name in affected for other in program.results if other.name != result)


def skip_unchanged(program: Program, machine: Machine) -> Program:
    """Replaces a result that is computed in place by the slabs around the box where it equals its parameter."""
    sources = dict(program.in_place)
    stages: list[Stage] = []
    for stage in program.stages:
        box = _unchanged_box(stage, sources[stage.name], program_facts(program)) if stage.name in sources else None
        slabs = slabs_around(stage, box) if box and stage.origin is None else [stage]
        stages += [slab.map(program_facts(program).simplify) for slab in slabs]
    return replace(program, stages=tuple(stages))


def _unchanged_box(stage: Stage, parameter: str, required: Facts) -> Box | None:
    """Where the stage copies the parameter, provided that it reads no other element that it changes."""
    if stage.reduces:
        return None
    facts = required.within(stage.extents)
    for node in stage.reads:
        if node.attr == parameter and node.args != stage.axes:
            there = substitute(stage.body, dict(zip(stage.axes, node.args)))
            if facts.simplify(there) is not node:
                return None
    box = {axis: (const(0), extent) for axis, extent in stage.extents.items()}
    for gap in _interior_gaps(stage):
        for axis, (start, stop) in box.items():
            if (line := index.linear(gap, axis)) and not line[1].uses_any(stage.axes):
                if line[0].equals(1):
                    box[axis] = maximum(start, -line[1]), stop
                elif line[0].equals(-1):
                    box[axis] = start, minimum(stop, line[1] + 1)
    interior = within_box(stage, list(box.values()), facts).simplify(stage.body)
    return list(box.values()) if interior is read(parameter, stage.dtype, stage.axes) else None


def _interior_gaps(stage: Stage) -> Iterator[Expr]:
    """How each clamp and test of an index comes out in the middle of the tensor."""
    middle = {axis: typical(extent) // 2 for axis, extent in stage.extents.items()}
    for node in walk(stage.body):
        if node.op in ("min", "max", "lt", "le") and node.args[0].dtype is INDEX and not node.reads_memory:
            # The inner half of a clamp passes its operand through.
            a, b = (side.args[0] if side.op == "max" else side for side in node.args)
            sides = [a - b, b - a] if node.dtype is INDEX else [*gaps(node), *gaps(node, False)]
            yield max(sides, key=lambda side: typical(side, middle))


def within_box(stage: Stage, box: Box, facts: Facts) -> Facts:
    known = (gap for axis, (start, stop) in zip(stage.axes, box) for gap in (axis - start, stop - 1 - axis))
    return Facts((*known, *facts.known))


def slabs_around(stage: Stage, box: Box) -> Iterator[Stage]:
    """The rest of the stage, as boxes that do not overlap."""
    inner: Box = []
    for k, ((start, stop), extent) in enumerate(zip(box, stage.shape)):
        start = minimum(start, extent)
        stop = clamp(stop, start, extent)
        for side in ((const(0), start), (stop, extent)):
            if side[0] is not side[1]:
                origin, end = zip(*inner, side, *((const(0), n) for n in stage.shape[k + 1 :]))
                body = substitute(stage.body, {axis: axis + at for axis, at in zip(stage.axes, origin)})
                yield replace(stage, shape=tuple(b - a for a, b in zip(origin, end)), body=body, origin=origin)
        inner.append((start, stop))
