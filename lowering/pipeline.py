"""The passes, in order."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from tdsl.lowering import progress
from tdsl.lowering.contract.batches import take_batches_in_turn
from tdsl.lowering.contract.lower import lower_contractions
from tdsl.lowering.contract.prefetch import prefetch_panels
from tdsl.lowering.contract.prefetch_rows import prefetch_rows
from tdsl.lowering.cpu.build_loops import build_loops
from tdsl.lowering.cpu.drop_copies import drop_copies
from tdsl.lowering.cpu.join_steps import join_steps, share_steps
from tdsl.lowering.cpu.make_planar import make_planar
from tdsl.lowering.cpu.place import place
from tdsl.lowering.cpu.reductions import express_reductions, factor_reductions, merge_reductions
from tdsl.lowering.cpu.runs import split_runs
from tdsl.lowering.cpu.scans import crossing_tasks, recurrence_tasks
from tdsl.lowering.cpu.scatters import scatter_tasks
from tdsl.lowering.cpu.sliding import slide_windows
from tdsl.lowering.cpu.sum_exactly import sum_exactly
from tdsl.lowering.errors import CompilerBug, Error
from tdsl.lowering.graph.constants import precompute
from tdsl.lowering.graph.layouts import choose_layouts
from tdsl.lowering.graph.share_kernels import share_kernels
from tdsl.lowering.graph.share_pieces import share_pieces
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.labels import Label, recording
from tdsl.lowering.ir.loops import LoopProgram
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.attach import attach_sequences
from tdsl.lowering.sequences.detach import detach_sequences
from tdsl.lowering.sequences.fuse import fuse_epilogues, place_sequences
from tdsl.lowering.sequences.merge_scans import merge_scans
from tdsl.lowering.sequences.nest_scans import nest_scans
from tdsl.lowering.sequences.pieces import in_pieces
from tdsl.lowering.sequences.steps import Forms
from tdsl.lowering.tensor.check_schedule import check_schedule
from tdsl.lowering.tensor.compare_codes import compare_codes
from tdsl.lowering.tensor.in_place import skip_unchanged
from tdsl.lowering.tensor.inline import inline
from tdsl.lowering.tensor.page_tables import page_tables
from tdsl.lowering.tensor.recover_indices import recover_indices
from tdsl.lowering.tensor.simplify import simplify
from tdsl.lowering.tensor.tabulate import tabulate
from tdsl.lowering.tensor.unroll_reductions import unroll_fused_reductions, unroll_reductions
from tdsl.lowering.vector.carry import carry_totals
from tdsl.lowering.vector.lift import lift
from tdsl.lowering.vector.prefixes import vectorize_totals
from tdsl.lowering.vector.registers import carry_states
from tdsl.lowering.vector.vectorize import vectorize

IR = Program | LoopProgram


class Pass(NamedTuple):
    name: str
    run: Callable[[Any, Machine], IR]
    on: str = "both"  # or "cpu", or "gpu"
    takes: type[IR] = Program


def _imported(module: str, name: str) -> Callable[..., Any]:
    """A GPU's function is imported when it first runs, so that compiling for a CPU does not wait for it."""
    return lambda *arguments: getattr(import_module(f"tdsl.lowering.gpu.{module}"), name)(*arguments)


def _grid_pass(module: str, name: str, takes: type[IR] = Program) -> Pass:
    return Pass(name, in_pieces(_imported(module, name)) if takes is Program else _imported(module, name), "gpu", takes)


_GRID_FORMS = Forms(
    _imported("distribute", "distribute"),
    _imported("scans", "recurrence_launches"),
    _imported("scatters", "scatter_launches"),
)

PASSES = [
    Pass("check_schedule", check_schedule),
    Pass("take_batches_in_turn", take_batches_in_turn, "cpu"),
    Pass("detach_sequences", detach_sequences),
    Pass("choose_layouts", choose_layouts, "cpu"),
    Pass("recover_indices", recover_indices, "cpu"),
    Pass("slide_windows", slide_windows, "cpu"),
    Pass("unroll_reductions", unroll_reductions),
    Pass("express_reductions", express_reductions, "cpu"),
    _grid_pass("rare_reductions", "guard_rare_reductions"),
    Pass("inline", inline),
    Pass("simplify", simplify),
    Pass("lower_contractions", lower_contractions, "cpu"),
    _grid_pass("contractions.pairwise", "tile_sums"),
    Pass("compare_codes", compare_codes),
    Pass("precompute", precompute),
    Pass("merge_reductions", merge_reductions, "cpu"),
    Pass("unroll_fused_reductions", unroll_fused_reductions, "cpu"),
    Pass("factor_reductions", factor_reductions, "cpu"),
    Pass("sum_exactly", sum_exactly, "cpu"),
    Pass("skip_unchanged", skip_unchanged),
    Pass("tabulate", tabulate, "cpu"),
    Pass("page_tables", page_tables, "cpu"),
    Pass("make_planar", make_planar, "cpu"),
    Pass("attach_sequences", attach_sequences),
    Pass("fuse_epilogues", fuse_epilogues),
    Pass("merge_scans", merge_scans),
    Pass("nest_scans", nest_scans, "cpu"),
    Pass("place_sequences", place_sequences),
    Pass("place", in_pieces(place), "cpu"),
    Pass("drop_copies", in_pieces(drop_copies), "cpu"),
    Pass("build_loops", Forms(build_loops, recurrence_tasks, scatter_tasks, crossing_tasks).lowered, "cpu"),
    Pass("share_steps", share_steps, "cpu", LoopProgram),
    Pass("share_kernels", share_kernels, "cpu", LoopProgram),
    Pass("share_pieces", share_pieces, "cpu", LoopProgram),
    Pass("split_runs", split_runs, "cpu", LoopProgram),
    Pass("lift", lift, "cpu", LoopProgram),
    Pass("vectorize_totals", vectorize_totals, "cpu", LoopProgram),
    Pass("vectorize", vectorize, "cpu", LoopProgram),
    Pass("carry_totals", carry_totals, "cpu", LoopProgram),
    Pass("carry_states", carry_states, "cpu", LoopProgram),
    Pass("join_steps", join_steps, "cpu", LoopProgram),
    Pass("prefetch_panels", prefetch_panels, "cpu", LoopProgram),
    Pass("prefetch_rows", prefetch_rows, "cpu", LoopProgram),
    _grid_pass("results", "read_results"),
    _grid_pass("twins", "pair_twins"),
    _grid_pass("nested", "merge_nested"),
    _grid_pass("tables", "tabulate_positions"),
    _grid_pass("distribute", "place_on_grid"),
    Pass("distribute", _GRID_FORMS.lowered, "gpu"),
    _grid_pass("lookups", "copy_tables", LoopProgram),
    _grid_pass("join_steps", "join_steps", LoopProgram),
    Pass("share_kernels", share_kernels, "gpu", LoopProgram),
    _grid_pass("widen", "widen_lanes", LoopProgram),
]


def passes_for(machine: Machine) -> list[Pass]:
    return [each for each in PASSES if each.on != ("cpu" if machine.is_gpu else "gpu")]


def stage_of(ir: IR) -> str:
    return "tensor" if isinstance(ir, Program) else ir.stage


@dataclass(frozen=True)
class Lowered:
    """The IR as it came in, and after each pass."""

    machine: Machine
    steps: list[tuple[str, IR]]
    labels: dict[Expr, Label]

    def at(self, stage: str) -> IR:
        """The tensor stage as the source gave it, which suits every target; the others as their passes leave them."""
        found = [ir for _, ir in self.steps if stage_of(ir) == stage]
        return found[0 if stage == "tensor" else -1]

    @property
    def plan(self) -> Program:
        """The last tensor stage, which says where every value lives."""
        return [ir for _, ir in self.steps if isinstance(ir, Program)][-1]

    @property
    def kernel(self) -> LoopProgram:
        last = self.steps[-1][1]
        assert isinstance(last, LoopProgram)
        return last


def lower(program: Program, machine: Machine, after: str = "") -> Lowered:
    """Runs the machine's passes, verifying the last IR of each stage, or every IR when `TDSL_DUMP` is set.

    `after` names the last pass that the program has been through already.
    """
    passes = passes_for(machine)
    done = [each.name for each in passes].index(after) + 1 if after else 0
    lowered = Lowered(machine, [("source", program)], {})
    folder = os.environ.get("TDSL_DUMP")
    with recording(lowered.labels):
        try:
            for number, each in enumerate(passes[done:], 1 + done):
                progress.report(f"pass {number} of {len(passes)}, {each.name}")
                lowered.steps.append((each.name, each.run(lowered.steps[-1][1], machine)))
        finally:
            if folder:
                _write_dumps(lowered, Path(folder))
    last_of_each_stage = {stage_of(ir): (name, ir) for name, ir in lowered.steps}
    for name, ir in lowered.steps if folder else last_of_each_stage.values():
        try:
            verify(ir)
        except Error as error:
            raise CompilerBug(f"invalid IR after {name}: {error}; set TDSL_DUMP to a folder to see it") from error
    return lowered


def _write_dumps(lowered: Lowered, folder: Path) -> None:
    from tdsl.lowering.text.printer import dump  # only debugging pays for the import

    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number, (name, ir) in enumerate(lowered.steps):
            stem = "".join(c if c.isalnum() else "_" for c in ir.name)
            (folder / f"{stem}.{lowered.machine.name}.{number:02}.{name}.ir").write_text(dump(ir), encoding="utf-8")
    except OSError as error:
        raise Error(f"cannot write to TDSL_DUMP: {error}") from error
