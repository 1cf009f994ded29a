"""The passes of a program with scans or scatters. A scan that is no recurrence calls some of them at every step.

stage h[j] in [N] following=h.next[j]                 task h.first: h@(j) = 0
stage h.next[j] in [N]: yield f(h)            ->      task h.next: h@((t + 1) % 2 * N + j) = f(h@(t % 2 * N + ...))
                                                      call h.first; call h.next, scan t in T

An operand has no memory of its own. It is written where its carry, its stack or its scatter needs it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tdsl.lowering.graph.borders import Border, borders_of_stacks
from tdsl.lowering.ir.build import ceil_div, product
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.loops import (
    Call,
    Launch,
    LoopProgram,
    Memory,
    Task,
    memories_in,
    transform,
)
from tdsl.lowering.ir.program import Buffer, Program, Scan, Stage
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.loops.homes import moved_home
from tdsl.lowering.machine import CACHE_LINE, Machine
from tdsl.lowering.sequences.crossing import Crossing, crossing_of
from tdsl.lowering.sequences.fuse import IN_REGISTERS
from tdsl.lowering.sequences.idle import Countdown, countdown_of
from tdsl.lowering.sequences.pieces import Pieces, is_pure, runs_of
from tdsl.lowering.sequences.recurrence import Recurrence, recurrence_of
from tdsl.lowering.sequences.updates import Updates, updates_of

Passes = tuple[Sequence[Task | Launch], Sequence[Memory]]
Part = tuple[tuple[Scan, ...], Passes]  # with the scans around them


class Forms(NamedTuple):
    """How a kind of machine does each part of such a program."""

    pure: Callable[[Program, Machine], LoopProgram]
    recurrence: Callable[[Recurrence, Program, Machine], Passes]
    scatter: Callable[[Updates, Program, Machine], Passes]
    crossing: Callable[[Crossing, Program, Machine], Passes] | None = None

    def lowered(self, program: Program, machine: Machine) -> LoopProgram:
        if not program.is_sequential:
            return self.pure(program, machine)
        borders = borders_of_stacks(program)
        homes = _Homes(program, borders)
        passes: list[Task | Launch] = []
        calls: list[Call] = []
        memories = {memory.name: memory for memory in homes.memories()}
        for scans, (own, scratch) in self._all_parts(program, borders, homes.buffers, machine):
            memories |= {memory.name: memory for memory in scratch}
            upwards = tuple(replace(scan, reverse=False) for scan in scans)
            calls += (Call(each.name, len(passes) + k, scans=upwards) for k, each in enumerate(own))
            passes += (homes.moved(each, scans) for each in own)
        used = set[str]().union(*map(memories_in, passes))
        signature = program.parameters, program.results, program.requirements
        needed = tuple(memory for name, memory in memories.items() if name in used)
        listed = tuple(calls) if any(call.scans for call in calls) else ()
        return LoopProgram(program.name, "loop", *signature, needed, tuple(passes), program.schedule, listed)

    def _all_parts(
        self, program: Program, borders: Sequence[Border], buffers: Mapping[str, Buffer], machine: Machine
    ) -> Iterator[Part]:
        for border in borders:
            inputs, slabs = (program.inputs, (buffers[border.name],)), tuple(border.slabs)
            piece = self.pure(Program(program.name, *inputs, slabs, program.requirements), machine)
            yield (), (piece.passes, piece.memories)
        countdowns = {scan: countdown_of(scan, program, buffers) for scan in program.scans if not machine.is_gpu}
        yield from _skipping(self._parts(_without(borders, program), buffers, machine), countdowns)

    def _parts(self, program: Program, buffers: Mapping[str, Buffer], machine: Machine) -> Iterator[Part]:
        pieces, runs = Pieces(program, buffers), deque(runs_of(program))

        def recurrence(run: list[Stage]) -> Recurrence:
            return recurrence_of(run, set(pieces.wanted(run)), buffers)

        while runs:
            first = (run := runs.popleft())[0]
            if is_pure(run):
                piece = self.pure(pieces.program_of(run), machine)
                yield first.scans, (piece.passes, piece.memories)
            elif first.place == IN_REGISTERS:
                own, outside = recurrence(run), first.scans[:-1]
                has_neighbour = runs and runs[0][0].place == IN_REGISTERS and runs[0][0].scans[:-1] == outside
                if (
                    self.crossing
                    and has_neighbour
                    and (pair := crossing_of(own, recurrence(runs[0]), set(pieces.wanted(run + runs[0]))))
                ):
                    runs.popleft()
                    yield outside, self.crossing(pair, program, machine)
                else:
                    yield outside, self.recurrence(own, program, machine)
            elif first.scatter:
                yield first.scans, self.scatter(updates_of(first, buffers), program, machine)


def _without(borders: Sequence[Border], program: Program) -> Program:
    """What lies inside each is a result instead."""
    inside = {border.name: border.inside for border in borders}
    results = tuple(inside.get(result.name, result) for result in program.results)
    return replace(program, results=results, stages=tuple(s for s in program.stages if s.name not in inside))


def _skipping(parts: Iterator[Part], countdowns: Mapping[Scan, Countdown | None]) -> Iterator[Part]:
    started = set[Scan]()
    for scans, (own, scratch) in parts:
        for depth, scan in enumerate(scans):
            if countdown := countdowns.get(scan):
                if scan not in started:
                    yield scans[: depth + 1], ([countdown.task], [countdown.memory])
                own = [countdown.guarded(each) for each in own if isinstance(each, Task)]
        started.update(scans)
        yield scans, (own, scratch)


class _Homes:
    """Where each tensor lies. A carry has two halves, of which each step reads one and writes the other."""

    def __init__(self, program: Program, borders: Sequence[Border]) -> None:
        self.program, self.buffers = program, buffers_of(program) | {each.inside.name: each.inside for each in borders}
        self.homes = {each.inside.name: (each.name, each.start) for each in borders}
        self.carries: dict[str, Stage] = {}
        for stage in program.stages:
            if stage.following and stage.place != IN_REGISTERS:
                self.carries[stage.name] = stage
                self.homes[stage.body.attr] = stage.name, const(0)
                self.homes[stage.following.attr] = stage.name, (_count(stage.scans[-1]) + 1) % 2 * _half(stage)
        for stage in reversed(program.stages):  # since an operand may itself be a stack or a scatter
            if stage.scatter:
                self.lodge(stage.body, stage, const(0))
            elif stage.is_stack and stage.place != IN_REGISTERS:
                step = stage.scans[-1].step
                self.lodge(stage.body, stage, step * self.buffers[stage.name].strides[stage.axes.index(step)])

    def lodge(self, operand: Expr, stage: Stage, offset: Expr) -> None:
        strides = dict(zip(stage.axes, self.buffers[stage.name].strides))
        dense, layout = replace(self.buffers[operand.attr], layout=()), tuple(strides[axis] for axis in operand.args)
        self.buffers[operand.attr] = dense if layout == dense.strides else replace(dense, layout=layout)
        memory, start = self.homes.get(stage.name, (stage.name, const(0)))
        self.homes[operand.attr] = memory, start + offset

    def memories(self) -> Iterator[Memory]:
        for stage in self.program.stages:
            if stage.name not in self.program.result_names:
                size = 2 * _half(stage) if stage.name in self.carries else product(stage.shape)
                yield Memory(stage.name, stage.dtype, size, "call")

    def moved(self, each: Task | Launch, scans: tuple[Scan, ...]) -> Task | Launch:
        """With the tensors at their homes, and with steps that count up."""
        homes = dict(self.homes)
        for name, carry in self.carries.items():
            scan = carry.scans[-1]
            homes[name] = name, (_count(scan) if scan in scans else scan.length) % 2 * _half(carry)

        counting_up = Rewriter(lambda _: None, {scan.step: _count(scan) for scan in scans})
        return transform(moved_home(each, homes), expr=counting_up)


def _count(scan: Scan) -> Expr:
    """The steps before this one."""
    return scan.length - 1 - scan.step if scan.reverse else scan.step


def _half(carry: Stage) -> Expr:
    return ceil_div(product(carry.shape), CACHE_LINE) * CACHE_LINE
