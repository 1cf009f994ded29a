"""What a result already holds is read from it, where that saves a later launch from working it out again.

stage mix[i] in [N]: a[i] + b[i] + ...
stage peak[] in []: max over r of abs(a[r] + b[r] + ...)      ->      stage peak[] in []: max over r of abs(mix[r])
"""

from dataclasses import replace

from tdsl.lowering.analysis.cost import certain_operands, cost
from tdsl.lowering.ir.expr import Expr, read, walk
from tdsl.lowering.ir.program import Program, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.machine import Machine

READ_COST = 20  # instructions that take as long as reading an element


def read_results(program: Program, machine: Machine) -> Program:
    for name in (result.name for result in program.results):
        # In place, a result is the slabs that change, of which there may be none.
        result = next((stage for stage in program.stages if stage.name == name), None)
        if result and not result.reduction and not result.origin and (source := _source(result, program)):
            program = _reading(result, source, program)
    return program


def _source(result: Stage, program: Program) -> Expr | None:
    """A read that runs along whole axes of a tensor just as the result does. It tells where other stages repeat it."""
    buffers = buffers_of(program)
    for node in walk(result.body, operands=certain_operands):
        if node.op == "read" and set(result.extents.items()) <= set(zip(node.args, buffers[node.attr].shape)):
            return node
    return None


def _reading(result: Stage, source: Expr, program: Program) -> Program:
    """Totals that only the result reads are never stored, so it pays for any stage to leave them to it."""
    reads_totals = any(stage.reduction and stage.name == source.attr for stage in program.stages)
    is_costly = cost(result.body) > READ_COST
    stages: dict[int, Stage] = {}  # by their places in the program
    place = program.stages.index(result)
    for number, stage in enumerate(program.stages):
        would_gain = stage is not result and (reads_totals or (is_costly and stage.reduction))
        if would_gain and (repeats := _repeats(result, source, stage)):
            stages.setdefault(place, result)
            stage = stage.with_body(substitute(stage.body, repeats))
        stages.setdefault(number, stage)
    return replace(program, stages=tuple(stages.values()))


def _repeats(result: Stage, source: Expr, stage: Stage) -> dict[Expr, Expr]:
    """The parts of the stage that are elements of the result, each with a read of that."""
    found, nodes = {}, set(walk(stage.body))
    for node in (each for each in stage.reads if each.attr == source.attr):
        indices = [node.args[source.args.index(axis)] for axis in result.axes]
        element = substitute(result.body, dict(zip(result.axes, indices)))
        # Then the stage comes after all that the result reads, and the result can go before it.
        if element in nodes and {each.attr for each in reads_in(element)} == {each.attr for each in result.reads}:
            found[element] = read(result.name, result.dtype, indices)
    return found
