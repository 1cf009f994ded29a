"""The values and offsets of a fusion's stages, over flat memory: as scalars, or as vectors where those suit."""

from typing import NamedTuple

from tdsl.lowering.analysis.cost import node_cost, usual_nodes
from tdsl.lowering.gpu.fusions import Fusion
from tdsl.lowering.gpu.grid import Grid
from tdsl.lowering.gpu.interior import WORD_BYTES
from tdsl.lowering.gpu.nests import Loops, is_gather, slope
from tdsl.lowering.ir.build import TRUE, eq
from tdsl.lowering.ir.expr import Expr, const, load, read, walk
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.loops.flatten import flat_offset, flattener, locator
from tdsl.lowering.machine import Machine

MAX_LANES = 8


class Terms(NamedTuple):
    loops: Loops
    values: list[Expr]  # for each operation
    offsets: list[Expr]
    lanes: int = 1
    holds: Expr = TRUE  # a test of sizes that this form needs

    @classmethod
    def of(cls, fusion: Fusion, grid: Grid) -> "Terms":
        totals = substitution({read(s.name, s.dtype, fusion.loops): stand_in(s) for s in fusion.stages})
        values = map(flattener(locator(grid.buffers)), (totals(fused.value) for fused in fusion.operations))
        offsets = [flat_offset(grid.buffers[fused.stage.name], fused.indices) for fused in fusion.operations]
        return cls(fusion.terms, list(values), offsets)

    @property
    def work(self) -> float:
        """Instructions for each term."""
        return sum(node_cost(node) for node in usual_nodes(*self.values) if node.uses_any(self.loops))

    @property
    def in_a_word(self) -> int:
        """Elements of the narrowest type that is loaded."""
        loads = (node for node in walk(*self.values) if node.op == "load" and node.uses_any(self.loops))
        return max(WORD_BYTES // min((node.dtype.itemsize for node in loads), default=WORD_BYTES), 1)

    def in_vectors(self, machine: Machine) -> "Terms | None":
        """For the calls whose rows are whole vectors, if each access is then to an aligned one."""
        axis, length = list(self.loops.items())[-1]
        nodes = [node for node in walk(*self.values) if node.uses(axis)]
        loads = [node for node in nodes if node.op == "load" and not is_gather(node.args[0])]
        if not loads or any(node.op == "when" and node.reads_memory for node in nodes):
            return None
        lanes = min(machine.vector_bytes // min(node.dtype.itemsize for node in loads), MAX_LANES)
        whole = substitution({length: length // lanes * lanes} if length.op == "size" else {})
        places = [whole(at) for at in (*(node.args[0] for node in loads), *self.offsets) if at.uses(axis)]
        rests = [whole(length) % lanes, *(substitute(at, {axis: const(0)}) % lanes for at in places)]
        if not all(slope(at, axis) is const(1) for at in places) or not all(rest.equals(0) for rest in rests):
            return None
        values, offsets = ([whole(each) for each in part] for part in (self.values, self.offsets))
        return Terms(self.loops | {axis: whole(length)}, values, offsets, lanes, eq(length % lanes, 0))


def stand_in(stage: Stage) -> Expr:
    """For a total whose statements are still to come: a load that no position changes."""
    return load(stage.name, stage.dtype, const(0))
