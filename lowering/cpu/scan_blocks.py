"""A recurrence's steps in blocks. What needs no state is done before each block, and what no state needs after it.

                                                      for t in the block: input@(t) = exp(x@(t))
for t: s = s * exp(x@(t)); y@(t) = log(s)     ->      for t in the block: s = s * input@(t); output@(t) = s
                                                      for t in the block: y@(t) = log(output@(t))

For a strip, those two loops go along each row, and their blocks are transposed so that each step is a vector of rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tdsl.lowering.analysis.cost import certain_operands, cost
from tdsl.lowering.cpu.ordered import WORTH_VECTORS, Builder, is_worth_vectors, known_beforehand
from tdsl.lowering.ir.build import minimum
from tdsl.lowering.ir.expr import Expr, const, load, var, walk
from tdsl.lowering.ir.loops import Block, For, Store, Write
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import BLOCK_BYTES
from tdsl.lowering.sequences.recurrence import Recurrence

BLOCK_STEPS = 64
STEP, ROW = var("block.step"), var("block.row")  # within the block, and within the strip


class Strip(NamedTuple):
    """Rows that advance together: `height` of them, in vectors of `width` lanes."""

    row: Expr
    width: int
    height: Expr

    def within(self, lane: Expr) -> Expr:
        """The lanes beyond the last row repeat it."""
        return lane if self.height.equals(self.width) else minimum(lane, self.height - 1)


class Blocks:
    """A strip moves all its inputs and outputs. A lone sequence moves only those that gain by vectors."""

    def __init__(self, recurrence: Recurrence, builder: Builder, strip: Strip | None = None) -> None:
        self.whole, self.builder, self.strip = recurrence, builder, strip
        self.first = var(f"{recurrence.step.attr}.block")
        self.count = minimum(recurrence.length - self.first, BLOCK_STEPS)
        self.once: list[Write] = []
        self.inputs: list[Write] = []
        self.outputs: list[Write] = []
        self.before: Block = ()
        self.after: Block = ()
        self.core = self._without_inputs(self._without_outputs(recurrence))

    def loops(self, update: Callable[[Recurrence], Block]) -> Block:
        step, length, strip = self.whole.step, self.whole.length, self.strip
        if not (strip or self.inputs or self.outputs):
            return (For(step, const(0), length, update(self.whole)),)
        core = self.core.map(substitution({step: self.first + STEP}))
        if strip:
            core = core.map(substitution({strip.row: strip.within(strip.row), ROW: strip.row}))
            core = replace(core, batch={strip.row: const(strip.width)})
        steps = For(STEP, const(0), self.count, update(core))
        block = *self._in_rows(self.inputs), *self.before, steps, *self.after, *self._in_rows(self.outputs)
        return *self._in_rows(self.once), For(self.first, const(0), length, block, BLOCK_STEPS)

    def _in_rows(self, writes: list[Write]) -> Block:
        strip, is_input = self.strip, writes is not self.outputs
        names = {self.whole.step: self.first + STEP} | (
            {strip.row: strip.within(ROW) if is_input else ROW} if strip else {}
        )
        moved = Nest({}, tuple(writes)).map(substitution(names)).writes
        row = self.builder.nest({} if writes is self.once else {STEP: self.count}, moved, is_minor=True)
        return (For(ROW, const(0), const(strip.width) if is_input else strip.height, row),) if strip and row else row

    def _held(self, value: Expr, is_input: bool) -> tuple[Write, Expr]:
        """What keeps a value in the block, and what reads it on the other side."""
        scratch, role = self.builder.scratch, "input" if is_input else "output"
        if not self.strip:
            return scratch(role, value, BLOCK_STEPS, STEP)
        width = self.strip.width
        along, along_read = scratch(role, value, BLOCK_STEPS * width, ROW * BLOCK_STEPS + STEP)
        across, across_read = scratch("steps", value, BLOCK_STEPS * width, STEP * width + ROW)
        if is_input:
            self.before += _transposed(along, across, (STEP, self.count), (ROW, const(width)), width)
            return along, across_read
        self.after += _transposed(across, along, (ROW, self.strip.height), (STEP, self.count), width)
        return across, along_read

    def _without_outputs(self, recurrence: Recurrence) -> Recurrence:
        """The steps keep only what each output needs of the states."""
        needed, waiting = set(walk(*recurrence.followers.values())), _waiting(recurrence)
        own, kept = [], dict[Expr, Expr]()
        for write in recurrence.outputs:
            core = write.value
            while core not in needed and len(late := waiting.intersection(core.args)) == 1:
                if (below := late.pop()).dtype is INDEX or below not in certain_operands(core):
                    break
                core = below
            if not self.strip and cost(write.value) - cost(core) < WORTH_VECTORS:
                own.append(write)
                continue
            if core in waiting and core not in kept:
                keeping, kept[core] = self._held(core, is_input=False)
                own.append(keeping)
            self.outputs.append(replace(write, value=substitute(write.value, kept)))
        return replace(recurrence, outputs=tuple(own))

    def _without_inputs(self, recurrence: Recurrence) -> Recurrence:
        roots, strip, held = recurrence.step_values, self.strip, dict[Expr, Expr]()
        values = known_beforehand(roots, waiting := _waiting(recurrence))
        if strip:  # the loads themselves may be fewer
            arithmetic = {node for node in walk(*values) if node.op in OPS and node.op != "when" and node.reads_memory}
            choices = values, known_beforehand(roots, waiting | arithmetic)
            values = min(([value for value in each if value.uses(strip.row)] for each in choices), key=len)
        for value in values:
            if value.uses(recurrence.step) and (strip or is_worth_vectors(value)):
                write, held[value] = self._held(value, is_input=True)
                self.inputs.append(write)
            elif strip:
                write, held[value] = self.builder.scratch("input", value, strip.width, ROW)
                self.once.append(write)
        return recurrence.map(substitution(held))


def _waiting(recurrence: Recurrence) -> set[Expr]:
    """The states, and all that is made from them."""
    waiting = set(recurrence.followers)
    for node in walk(*recurrence.step_values):
        waiting |= set() if waiting.isdisjoint(node.args) else {node}
    return waiting


def _transposed(source: Write, target: Write, rows: tuple[Expr, Expr], columns: tuple[Expr, Expr], lanes: int) -> Block:
    """Copies a few whole rows of the target at a time, in whole vectors. Each is a variable and its extent."""
    (row, height), (column, width), dtype = rows, columns, source.value.dtype
    lane, together = var("block.lane"), min(BLOCK_BYTES // dtype.itemsize, lanes)
    copy = Nest({}, (replace(target, value=load(source.memory, dtype, source.offset)),))
    writes = (copy.map(substitution({row: row + k, column: column + lane})).writes[0] for k in range(together))
    square = For(lane, const(0), const(lanes), (Store(tuple(writes)),), to_vectorize=True, is_one_step=True)
    return (For(row, const(0), height, (For(column, const(0), width, (square,), lanes),), together),)
