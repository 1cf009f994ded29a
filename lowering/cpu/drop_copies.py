"""A result that only copies a stored stage takes its place, and the stage's other readers read the result.

stage t[i] in [N] place=store: yield f(x[i])
stage y[i] in [N]: yield t[i]                    ->      stage y[i] in [N]: yield f(x[i])
stage z[]: yield reduce(t[r], r, N; max)                 stage z[]: yield reduce(y[r], r, N; max)
"""

from dataclasses import replace

from tdsl.lowering.ir.program import Program, Schedule
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.detach import renamed


def drop_copies(program: Program, machine: Machine) -> Program:
    """Leaves alone what a schedule may refer to, and a result with another layout than the stage's."""
    if program.schedule != Schedule():
        return program
    dense = {result.name for result in program.results if result.is_dense}
    stored = {s.name: s.shape for s in program.stages if s.place == "store" and s.name not in program.result_names}
    names: dict[str, str] = {}
    for stage in program.stages:
        is_copy = stage.body.op == "read" and stage.body.args == stage.axes and not stage.origin
        if is_copy and stage.name in dense and stored.get(stage.body.attr) == stage.shape:
            names.setdefault(stage.body.attr, stage.name)
    stages = (renamed(stage, names) for stage in program.stages if stage.name not in names.values())
    return replace(program, stages=tuple(stages))
