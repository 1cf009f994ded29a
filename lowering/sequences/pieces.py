"""A program with scans or scatters, as *pieces* that have none. A pass that places stages takes one at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from tdsl.lowering.ir.build import le, lt
from tdsl.lowering.ir.program import Buffer, Program, Requirement, Schedule, Stage
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.fuse import IN_REGISTERS


def runs_of(program: Program) -> Iterator[list[Stage]]:
    """Each recurrence, each run of pure stages within the same scans, and each other stage by itself."""

    def kind(stage: Stage) -> object:
        is_alone = stage.accumulates and stage.place != IN_REGISTERS
        return stage.name if is_alone else stage.scans

    return (list(run) for _, run in groupby(program.stages, kind))


def is_pure(run: list[Stage]) -> bool:
    return not any(stage.accumulates for stage in run)


class Pieces:
    def __init__(self, program: Program, buffers: Mapping[str, Buffer]) -> None:
        self.program, self.buffers = program, buffers
        self.readers: dict[str, set[str]] = defaultdict(set)
        for stage in program.stages:
            for node in stage.reads:
                self.readers[node.attr].add(stage.name)

    def wanted(self, run: list[Stage]) -> list[str]:
        """The stages that are needed after the run, starting with the program's results."""
        names = {stage.name for stage in run}
        results = [result.name for result in self.program.results if result.name in names]
        return list(dict.fromkeys([*results, *(stage.name for stage in run if self.readers[stage.name] - names)]))

    def program_of(self, run: list[Stage]) -> Program:
        program, scans = self.program, run[0].scans
        known = {stage.name for stage in run} | {buffer.name for buffer in program.parameters}
        given = dict.fromkeys(node.attr for stage in run for node in stage.reads if node.attr not in known)
        results = tuple(self.buffers[name] for name in self.wanted(run))
        schedule = program.schedule
        if results[0] != program.results[0]:
            schedule = Schedule(store=schedule.store, keep=schedule.keep, inline=schedule.inline, at=schedule.at)
        steps = (Requirement(le(0, scan.step) & lt(scan.step, scan.length), "") for scan in scans)
        parameters = (*program.inputs, *(self.buffers[name] for name in given), *program.constants)
        stages = tuple(replace(stage, scans=()) for stage in run)
        return Program(program.name, parameters, results, stages, (*program.requirements, *steps), schedule)


def in_pieces(run_pass: Callable[[Program, Machine], Program]) -> Callable[[Program, Machine], Program]:
    """The pass, for programs with scans and scatters too."""

    def on_each(program: Program, machine: Machine) -> Program:
        if not program.is_sequential:
            return run_pass(program, machine)
        pieces, stages = Pieces(program, buffers_of(program)), list[Stage]()
        for run in runs_of(program):
            if is_pure(run):
                run = [replace(s, scans=run[0].scans) for s in run_pass(pieces.program_of(run), machine).stages]
            stages += run
        return replace(program, stages=tuple(stages))

    return on_each
