"""An intermediate whose channels are computed or read one at a time holds them as separate rows, not interleaved."""

from dataclasses import replace
from typing import TypeVar

from tdsl.lowering.ir.expr import Expr, read, walk
from tdsl.lowering.ir.program import Program, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.loops.pieces import chooses_by
from tdsl.lowering.machine import Machine

T = TypeVar("T")


def make_planar(program: Program, machine: Machine) -> Program:
    """Swaps the last two axes of such stages, and of the reads of them."""
    results = program.result_names
    planar = {stage.name for stage in program.stages if stage.name not in results and _suits_planes(stage, program)}
    if not planar:
        return program

    def swap_read(node: Expr) -> Expr | None:
        is_planar = node.op == "read" and node.attr in planar
        return read(node.attr, node.dtype, _swapped(node.args)) if is_planar else None

    def swap(stage: Stage) -> Stage:
        stage = stage.with_body(Rewriter(swap_read)(stage.body))
        return replace(stage, axes=_swapped(stage.axes), shape=_swapped(stage.shape)) if stage.name in planar else stage

    return program.map_stages(swap)


def _swapped(items: tuple[T, ...]) -> tuple[T, ...]:
    return (*items[:-2], items[-1], items[-2])


def _suits_planes(stage: Stage, program: Program) -> bool:
    if stage.place != "auto" or len(stage.shape) < 2 or not is_short(stage.shape[-1]) or is_short(stage.shape[-2]):
        return False
    readers = [(reader, node) for reader in program.stages for node in reader.reads if node.attr == stage.name]
    if stage.contracts or any(reader.contracts for reader, _ in readers):
        return False
    if any(part.op == "mod" for _, node in readers for part in walk(node.args[-1])):
        return False  # it is read as one long row
    gathers = any(node.uses(stage.axes[-1]) and any(i.reads_memory for i in node.args) for node in stage.reads)
    read_apart = all(not node.args[-1].uses_any(reader.axes[-1:]) for reader, node in readers)
    return gathers or read_apart or chooses_by(stage.body, stage.axes[-1])
