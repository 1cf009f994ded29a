"""Finds the runs of stages that read each other only within a short row, as the passes of an FFT do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.gpu.contractions.nest import epilogues_of
from tdsl.lowering.gpu.fusions import Fusion, find_fusions
from tdsl.lowering.gpu.grid import MAX_ITEM_COST, USUAL_GROUP
from tdsl.lowering.gpu.interior import WORD_BYTES
from tdsl.lowering.gpu.nests import Loops, count_of
from tdsl.lowering.gpu.teams import Fold, Team
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.types import DType
from tdsl.lowering.machine import Machine

BANKS = 32  # of local memory. A spare element after every so many keeps strided accesses in different ones.

Slot = tuple[DType, int]  # local memory that stages use in turn


@dataclass(frozen=True)
class RowRun:
    """The first `depth` axes of each stage pick its row."""

    stages: tuple[Stage, ...]
    depth: int

    def row_of(self, stage: Stage) -> Loops:
        return dict(zip(stage.axes[self.depth :], stage.shape[self.depth :]))

    @property
    def mixes_positions(self) -> bool:
        """If not, launches with vectors are as fast."""
        return any(node.attr in self.slots and node.args != stage.axes for stage in self.stages for node in stage.reads)

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """Where each stage that a later one reads is held."""
        slots: dict[str, Slot] = {}
        last_read = {node.attr: k for k, stage in enumerate(self.stages) for node in stage.reads}
        for k, stage in enumerate(self.stages):
            taken = {slot for name, slot in slots.items() if last_read[name] >= k}
            if stage.name in last_read:
                slots[stage.name] = next((stage.dtype, n) for n in range(k + 1) if (stage.dtype, n) not in taken)
        return slots

    def slot_sizes(self, rows: int) -> dict[Slot, int]:
        sizes: dict[Slot, int] = {}
        for stage in self.stages:
            if slot := self.slots.get(stage.name):
                sizes[slot] = max(sizes.get(slot, 0), rows * count_of(self.row_of(stage)) * (BANKS + 1) // BANKS)
        return sizes

    def fits(self, rows: int, group_size: int, machine: Machine) -> bool:
        held = sum(count * dtype.itemsize for (dtype, _), count in self.slot_sizes(rows).items())
        totals = sum(dtype.itemsize for dtype in {stage.dtype for stage in self.stages if stage.reduction})
        tensors = {name for stage in self.stages for name in (stage.name, *(node.attr for node in stage.reads))}
        return held + totals * Team.CELLS * group_size <= machine.local_bytes and len(tensors) <= machine.max_tensors

    def admits(self, stage: Stage) -> bool:
        """Narrow elements are left to launches with vectors, and a reduction must suit a team in any order."""
        depth, names = self.depth, {each.name for each in self.stages}
        work = dict(list(stage.extents.items())[depth:])
        if stage.origin or stage.contracts or stage.dtype.itemsize < WORD_BYTES or len(stage.shape) < depth:
            return False
        if not all(extent.is_const and extent.attr > 0 for extent in work.values()):
            return False
        if count_of(work) * (cost(stage.body) + 1) > MAX_ITEM_COST * USUAL_GROUP:
            return False
        if not self.stages:
            return not stage.reduction
        if stage.reduction and (Fold.of(stage).is_ordered or count_of(self.row_of(stage)) > 1):
            return False
        rows = {node.args[:depth] for node in stage.reads if node.attr in names}
        return rows == {stage.axes[:depth]} and stage.shape[:depth] == self.stages[0].shape[:depth]


def find_launches(program: Program, machine: Machine) -> Iterator[Fusion | RowRun | Stage]:
    """Every stage, in an order that can run."""
    epilogues, left = epilogues_of(program), find_fusions(program)

    def longest(parts: Sequence[Fusion | Stage], depth: int) -> tuple[int, RowRun]:
        """The run that starts here, and the number of parts that it stands for."""
        run = longer = RowRun((), depth)
        for count, part in enumerate(parts):
            for stage in part.stages if isinstance(part, Fusion) else [part]:
                if stage.name in epilogues or not longer.admits(stage):
                    return count, run
                longer = RowRun((*longer.stages, stage), depth)
            if not longer.fits(1, program.schedule.work_group or USUAL_GROUP, machine):
                return count, run
            run = longer
        return len(parts), run

    while left:
        depths = range(len(left[0].shape) if isinstance(left[0], Stage) else 0, -1, -1)
        count, run = max((longest(left, depth) for depth in depths), key=lambda found: found[0])
        is_worth_joining = count > 1 and run.mixes_positions
        yield run if is_worth_joining else left[0]
        left = left[count if is_worth_joining else 1 :]
