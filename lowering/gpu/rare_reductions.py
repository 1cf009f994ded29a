"""A reduction that is seldom needed still gets its launch, but reads no memory unless it is needed.

again[i] = add over r of x[i, r] * 0.5          ->      again[i] = add over r of rarely(bad[i], x[i, r] * 0.5, -0.0)
mean[i] = rarely(bad[i], again[i], total[i])
"""

from collections import Counter
from dataclasses import replace

from tdsl.lowering.analysis.cost import usual_nodes
from tdsl.lowering.ir.build import apply, nothing
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.program import Program, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine


def guard_rare_reductions(program: Program, machine: Machine) -> Program:
    """Readers go first, so that a guard passes on to the inner reductions of a sum over several axes."""
    stages = {stage.name: stage for stage in program.stages}
    places = {name: place for place, name in enumerate(stages)}
    readings = Counter([*program.result_names, *(node.attr for stage in program.stages for node in stage.reads)])
    for name in reversed(places):
        reader = stages[name]
        for node in reader.reads:
            source = stages.get(node.attr)
            test = _only_when(node, reader) if source and source.reduction and readings[source.name] == 1 else None
            if source and test and all(places.get(each.attr, -1) < places[source.name] for each in reads_in(test)):
                stages[source.name] = _guarded(source, node, test, reader)
    return replace(program, stages=tuple(stages.values()))


def _only_when(node: Expr, reader: Stage) -> Expr | None:
    """The test of the one `rarely` whose rare side holds this read, if nothing else does."""
    usual = usual_nodes(reader.body)
    tests = {each.args[0] for each in usual if each.op == "rarely" and node in reads_in(each.args[1])}
    has_guards = any(each.op == "when" for each in walk(reader.body))  # the test itself may need one
    return tests.pop() if node not in usual and len(tests) == 1 and not has_guards else None


def _guarded(source: Stage, node: Expr, test: Expr, reader: Stage) -> Stage:
    """The source as it is, unless it is a reduction each of whose totals has one test."""
    own = dict(zip(node.args, source.axes))
    is_whole = [reader.extents.get(index) for index in node.args] == list(source.shape) and len(own) == len(node.args)
    varies = test.uses_any([axis for axis in reader.extents if axis not in own])
    if not source.reduction or source.contracts or not is_whole or varies:
        return source
    skipped = nothing(source.reduction.op, source.dtype)
    return source.with_body(apply("rarely", substitute(test, own), source.body, skipped))
