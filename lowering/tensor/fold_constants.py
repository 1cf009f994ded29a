"""Whatever depends only on constants is worked out now, once, and becomes a constant itself.

    y[i, c] = x[i, c] * (w[c] / sqrt(v[c])) + w[0]        w and v are constants
    y[i, c] = x[i, c] * y_table[c] + 0.25

The interpreter does the work, so the bits are those that any target would have computed.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from math import prod

import numpy as np

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.interp.tensors import run_stage
from tdsl.lowering.ir.build import apply, eq
from tdsl.lowering.ir.expr import Expr, const, read, walk
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.program import Buffer, Program, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import BOOL, INDEX, DType
from tdsl.lowering.ir.values import Values
from tdsl.lowering.loops.flatten import buffers_of

MAX_WRITTEN_OUT = 4  # so few values go into the code itself, where unrolled channels turn them into numbers
MAX_GROWN = 1 << 16  # elements of a table that is larger than the constants that it is made from
READ_COST = 8  # arithmetic on positions that is cheaper than this is not worth a table


def fold_constants(program: Program) -> Program:
    """New constants follow the parameters, and those that nothing reads any more are gone."""
    folder = _Folder(program)
    program = program.map_stages(folder.folded).without_unread_stages()
    read_names = {node.attr for stage in program.stages for node in stage.reads}
    kept = [p for p in (*program.parameters, *folder.tables) if p.values is None or p.name in read_names]
    return replace(program, parameters=tuple(kept))


def worked_out(stage: Stage, constants: Mapping[str, Buffer]) -> Buffer:
    """A stage that reads only these constants, as one more."""
    values = run_stage(stage, {}, {name: constants[name].array for name in {node.attr for node in stage.reads}})
    return Buffer(stage.name, stage.dtype, stage.shape, values=Values(values))


class _Folder:
    def __init__(self, program: Program) -> None:
        self.constants = {p.name: p for p in program.constants}
        self.known: dict[str, Buffer | Stage] = dict(self.constants)  # a stage is worked out only if it is needed
        self.tables: list[Buffer] = []
        self.widened = _widened_operands(program)
        self.taken = names_in(program)

    def folded(self, stage: Stage) -> Stage:
        if stage.accumulates:
            return stage
        extents = {axis: extent for axis, extent in stage.extents.items() if extent.is_const}
        names = {axis.attr for axis in extents}
        fixed: set[Expr] = set()
        for node in walk(stage.body):
            is_known = node.free <= names and (node.op != "read" or node.attr in self.known)
            is_wide = stage.name in self.widened and node.dtype is stage.dtype and _spans_axes(node, extents)
            if is_known and not is_wide and fixed.issuperset(node.args):
                fixed.add(node)

        if stage.body in fixed and len(extents) == len(stage.extents) and self._is_small(stage.body, extents):
            self.known[stage.name] = stage
            if stage.reduction or self._is_worth_it(stage.body, extents):
                whole = self.constants[stage.name] = self._worked_out(stage)
                return replace(stage, body=self._table(stage, whole, stage.axes), reduction=None)

        tables: dict[Expr, Expr] = {}

        def operands(node: Expr) -> tuple[Expr, ...]:
            own = {axis: extent for axis, extent in extents.items() if node.uses(axis)}
            if (
                node not in fixed
                or node.op == "product"
                or not self._is_worth_it(node, own)
                or not self._is_small(node, own)
            ):
                return node.args
            part = self._worked_out(Stage("", tuple(own), tuple(own.values()), node))
            tables[node] = self._table(stage, part, tuple(own))
            return ()

        list(walk(stage.body, operands=operands))
        return stage.with_body(substitute(stage.body, tables))

    def _worked_out(self, stage: Stage) -> Buffer:
        def missing(reader: Stage) -> list[Stage]:
            sources = (self.known[node.attr] for node in reader.reads if node.attr not in self.constants)
            return [source for source in sources if isinstance(source, Stage)]

        for source in walk(*missing(stage), operands=missing):
            self.constants[source.name] = worked_out(source, self.constants)
        return worked_out(stage, self.constants)

    def _is_small(self, node: Expr, extents: dict[Expr, Expr]) -> bool:
        sources = {each.attr for each in reads_in(node)}
        given = sum(prod(extent.attr for extent in self.known[name].shape) for name in sources)
        return bool(_elements(extents) <= max(MAX_GROWN, given))

    def _is_worth_it(self, node: Expr, extents: dict[Expr, Expr]) -> bool:
        """Positions and tests on them stay as they are, since proofs need them."""
        if node.dtype is INDEX or (node.dtype is BOOL and not node.reads_memory):
            return False
        if node.op == "read" and not any(index.reads_memory for index in node.args):
            return _elements(extents) <= MAX_WRITTEN_OUT
        return node.reads_memory or cost(node) > READ_COST

    def _table(self, stage: Stage, constant: Buffer, axes: tuple[Expr, ...]) -> Expr:
        values, dtype = constant.array, constant.dtype
        if values.size and dtype.is_integer and values.min() == values.max():
            return const(values.flat[0], dtype)
        if values.size <= MAX_WRITTEN_OUT:
            return _written_out(values, axes, dtype)
        name = next(name for k in count() if (name := f"{stage.name}_table{k or ''}") not in self.taken)
        self.taken.add(name)
        self.tables.append(replace(constant, name=name))
        return read(name, dtype, axes)


def names_in(program: Program) -> set[str]:
    """Those that a new tensor cannot have."""
    return {*buffers_of(program), *(name for stage in program.stages for name in stage.body.free)}


def _widened_operands(program: Program) -> set[str]:
    """Integer contractions, and the stages of their type that feed them. A table would hide their narrow values."""
    wanted: dict[str, DType] = {}
    found = set()
    for stage in reversed(program.stages):
        is_operand = wanted.get(stage.name) is stage.dtype and not stage.reduction
        if stage.dtype.is_integer and (stage.contracts or is_operand):
            found.add(stage.name)
            wanted |= {node.attr: stage.dtype for node in stage.reads}
    return found


def _spans_axes(node: Expr, extents: dict[Expr, Expr]) -> bool:
    """Whether it is more than a value for each channel."""
    return sum(node.uses(axis) and extent.attr > 1 for axis, extent in extents.items()) > 1


def _elements(extents: dict[Expr, Expr]) -> int:
    return int(prod(extent.attr for extent in extents.values()))


def _written_out(values: Array, axes: tuple[Expr, ...], dtype: DType) -> Expr:
    if not axes or not values.size:
        return const(values.item() if values.size else 0, dtype)
    *others, chosen = (_written_out(np.asarray(row), axes[1:], dtype) for row in values)
    for position, other in reversed(list(enumerate(others))):
        chosen = apply("when", eq(axes[0], position), other, chosen)
    return chosen
