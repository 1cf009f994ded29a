"""A reduction's epilogue only transforms each total, as a mean divides it. The totals then need no memory."""

from dataclasses import replace

from tdsl.lowering.ir.expr import Expr, hole, read
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine


def read_epilogues(program: Program, machine: Machine) -> Program:
    """If all that read a reduction begin as one result does, they read that result instead."""
    for stage in program.stages:
        program = _through_its_epilogue(stage, program) if stage.reduction else program
    return program


def _through_its_epilogue(stage: Stage, program: Program) -> Program:
    results = program.result_names
    epilogue = next((each for each in program.stages if each.name in results and is_epilogue(each, stage)), None)
    if epilogue is None or stage.name in results:
        return program
    stages = []
    for each in program.stages:
        if each is not epilogue:
            places = [node.args for node in each.reads if node.attr == stage.name]
            same = {
                substitute(epilogue.body, dict(zip(epilogue.axes, at))): read(epilogue.name, epilogue.dtype, at)
                for at in places
            }
            stages.append(each.with_body(substitute(each.body, same)) if same else each)
            if any(node.attr == stage.name for node in stages[-1].reads):
                return program
        if each.name == stage.name:
            stages.append(epilogue)
    return replace(program, stages=tuple(stages))


def is_epilogue(reader: Stage, stage: Stage) -> bool:
    """Whether the reader is a function of each of a reduction's totals, and of nothing else that varies."""
    if not stage.reduction or reader.reduction or reader.origin or reader.shape != stage.shape:
        return False
    reads_only_it = reader.reads == [read(stage.name, stage.dtype, reader.axes)]
    return reads_only_it and not _of_a_total(reader, stage).uses_any(reader.axes)


def _of_a_total(reader: Stage, stage: Stage) -> Expr:
    return substitute(reader.body, {read(stage.name, stage.dtype, reader.axes): hole(stage.dtype)})
