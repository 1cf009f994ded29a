"""A panel that a thread packs just before its tiles need it, in memory that stays in the cache."""

from collections.abc import Mapping
from typing import NamedTuple

from tdsl.lowering.contract.axes import Extents
from tdsl.lowering.contract.chains import chain_count
from tdsl.lowering.contract.variables import CHAIN_NUMBER
from tdsl.lowering.ir.build import minimum
from tdsl.lowering.ir.expr import Expr, const, read
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.program import Buffer, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import flat_offset, flattener, locator
from tdsl.lowering.loops.nest import Nest


class Panel(NamedTuple):
    memory: Buffer
    extents: Extents
    value: Expr
    term: Expr  # of the contraction, reading this memory
    is_for_a_chain: bool  # or else for all the terms

    def nest(self, buffers: Mapping[str, Buffer]) -> Nest:
        offset = flat_offset(self.memory, list(self.extents))
        return Nest(self.extents, (Write(self.memory.name, offset, flattener(locator(buffers))(self.value)),))


def one_panel(stage: Stage, term: Expr, steps: Extents, by_chains: bool) -> Panel:
    """The stage's last axes are the steps, the columns of a tile and the members of a group."""
    (node,) = (node for node in reads_in(term) if node.attr == stage.name)
    outer = len(stage.axes) - len(steps) - 2
    extents, subscripts = dict(zip(stage.axes[outer:], stage.shape[outer:])), list(node.args[outer:])
    value, shape = substitute(stage.body, dict(zip(stage.axes[:outer], node.args))), list(extents.values())
    is_for_a_chain = by_chains and len(steps) == 1 and not chain_count(steps).equals(1)
    if is_for_a_chain:
        axis, start = stage.axes[outer], CHAIN_NUMBER * CHAIN
        value, subscripts[0], shape[0] = substitute(value, {axis: start + axis}), subscripts[0] - start, const(CHAIN)
        extents[axis] = minimum(extents[axis] - start, CHAIN)
    term = substitute(term, {node: read(stage.name, stage.dtype, subscripts)})
    return Panel(Buffer(stage.name, stage.dtype, tuple(shape)), extents, value, term, is_for_a_chain)
