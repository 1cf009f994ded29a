"""A contraction's operands as tensors of their own."""

from collections.abc import Mapping
from itertools import count
from math import gcd, inf
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.analysis.ranges import small_bytes
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.contract.axes import Extents, Positions, split_by_periods
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import lt, select
from tdsl.lowering.ir.expr import Expr, const, read, var, walk
from tdsl.lowering.ir.program import Buffer, Program, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import buffers_of, flat_offset
from tdsl.lowering.machine import NEAR_BYTES
from tdsl.lowering.tensor.simplify import ALGEBRA, program_facts


class Contraction(NamedTuple):
    """The sum of `a * b`. No axis has just one element."""

    name: str
    kept: Extents
    summed: Extents
    a: Expr
    b: Expr
    is_in_pairs: bool = False  # the order of `reduce_sum`, in which each product is rounded

    @property
    def extents(self) -> Extents:
        return self.kept | self.summed


class Footprint(NamedTuple):
    """The distinct values of an operand, and where each term finds its own. Windows that overlap share them."""

    extents: Extents
    body: Expr
    positions: Positions

    def reordered(self, order: list[Expr]) -> "Footprint":
        return self._replace(extents={axis: self.extents[axis] for axis in order})


def footprint(operand: Expr, contraction: Contraction) -> Footprint:
    """`f(2 * y + r)` for y in H and r in 3 is `f(r)` for r in `2 * H + 1`, read at `2 * y + r`."""
    operand, contraction, longer_taps = _with_shifts_in_taps(operand, contraction)
    extents = {axis: extent for axis, extent in contraction.extents.items() if operand.uses(axis)}
    positions = {axis: axis for axis in extents}
    for tap in (axis for axis in contraction.summed if axis in extents):
        for axis in (axis for axis in contraction.kept if axis in extents):
            if not (steps := _sliding_steps(operand, axis, tap)):
                continue
            stride, dilation = steps
            are_apart = extents[tap].is_const and (extents[tap].attr - 1) * abs(dilation) < stride
            if are_apart or positions[axis] is not axis or positions[tap] is not tap:
                continue
            # One value of each that moves the window on by a single element.
            forward = pow(stride, -1, abs(dilation)) if abs(dilation) > 1 else 0
            taps = (1 - forward * stride) // dilation
            lowest = (extents[tap] - 1) * min(dilation, 0)
            operand = substitute(operand, {axis: (axis + lowest) * forward, tap: (axis + lowest) * taps})
            span = (extents[axis] - 1) * stride + (extents[tap] - 1) * abs(dilation) + 1
            extents[axis] = select(lt(0, extents[axis]) & lt(0, extents.pop(tap)), span, const(0))
            positions[axis] = axis * stride + positions.pop(tap) * dilation - lowest
            break
    return Footprint(extents, operand, {axis: substitute(at, longer_taps) for axis, at in positions.items()})


def _with_shifts_in_taps(operand: Expr, contraction: Contraction) -> tuple[Expr, Contraction, Positions]:
    """`f(y + (p + 1) // 2 - r)` for p in 2 and r in 2 is `f(y + 1 - r)` for r in 3, read at `r + 1 - (p + 1) // 2`."""
    positions = Positions()
    for shift in [node for node in walk(operand) if node.op == "floordiv" and node.args[1].is_const]:
        phase = next((axis for axis in contraction.kept if (shift.args[0] - axis).is_const), None)
        if phase is None or not (most := substitute(shift, {phase: contraction.kept[phase] - 1})).is_const:
            continue
        furthest, least = substitute(operand, {shift: most}), substitute(shift, {phase: const(0)})
        for tap, taps in contraction.summed.items():
            if tap not in positions and substitute(furthest, {tap: tap + most - shift}) is operand:
                operand, positions[tap] = furthest, tap + most - shift
                contraction = contraction._replace(summed=contraction.summed | {tap: taps + most - least})
                break
    return operand, contraction, positions


def _sliding_steps(operand: Expr, axis: Expr, tap: Expr) -> tuple[int, int] | None:
    """The stride and the dilation, if the operand knows the two only by `stride * axis + dilation * tap`."""
    sums = (index.terms(node) for node in walk(operand) if node.op in ("add", "sub") and node.dtype is tap.dtype)
    both = next((terms for terms in sums if (axis,) in terms and (tap,) in terms), None)
    if both is None:
        return None
    unit = gcd(both[axis,], both[tap,]) * (1 if both[axis,] > 0 else -1)
    stride, dilation = both[axis,] // unit, both[tap,] // unit
    is_the_same = substitute(operand, {axis: axis + dilation, tap: tap - stride}) is operand
    return (stride, dilation) if is_the_same else None


class Tensors:
    """A program's tensors, to which stages are added."""

    def __init__(self, program: Program) -> None:
        self.buffers, self.facts = buffers_of(program), program_facts(program)
        self.constants = {each.name for each in program.constants}
        self.small_bytes = small_bytes(program.constants)
        self.stages: list[Stage] = []
        self._made: dict[tuple[object, ...], str] = {}

    def append(self, stage: Stage) -> None:
        self.stages.append(stage)
        self.buffers.setdefault(stage.name, Buffer(stage.name, stage.dtype, stage.shape))
        if self.is_constant(stage.body, stage.extents):
            self.constants.add(stage.name)

    def add(self, stem: str, extents: Extents, body: Expr, like: Stage, place: str = "auto") -> str:
        """The name of a stage with these values. Contractions that need the same ones share it."""
        body = self.simplified(body, extents)
        axes, shape = tuple(var(f"i.{k}") for k in range(len(extents))), tuple(extents.values())
        body = substitute(body, dict(zip(extents, axes)))
        if (shape, body, place) not in self._made:
            self._made[shape, body, place] = name = self.fresh(f"{like.name}.{stem}")
            self.append(Stage(name, axes, shape, body, line=like.line, place=place))
        return self._made[shape, body, place]

    def holding(self, stem: str, values: Footprint, like: Stage, place: str = "auto") -> Expr:
        """A read of a stage that holds an operand."""
        name = self.add(stem, values.extents, values.body, like, place)
        return read(name, values.body.dtype, (values.positions[axis] for axis in values.extents))

    def fresh(self, stem: str) -> str:
        return next(name for k in count() if (name := f"{stem}{k or ''}") not in self.buffers)

    def simplified(self, root: Expr, extents: Extents) -> Expr:
        return ALGEBRA.rewriter(self.facts.within(extents).decide)(root)

    def is_constant(self, root: Expr, extents: Mapping[Expr, Expr]) -> bool:
        """Whether it can be worked out before any call."""
        own = {axis.attr for axis, extent in extents.items() if extent.is_const}
        return root.free <= own and all(node.attr in self.constants for node in reads_in(root))

    def distance(self, root: Expr, axis: Expr, extent: Expr) -> float:
        """The most elements by which a read moves with each step of the axis."""
        offsets = (flat_offset(self.buffers[node.attr], node.args) for node in reads_in(root) if node.uses(axis))
        steps = (step_of(offset, axis, typical_extent(extent)) for offset in offsets)
        return max((inf if step is None else abs(step) for step in steps), default=0)

    def are_near(self, root: Expr, axis: Expr, extent: Expr) -> bool:
        return self.distance(root, axis, extent) * root.dtype.itemsize <= NEAR_BYTES

    def in_memory_order(self, values: Footprint) -> Footprint:
        distances = {axis: self.distance(values.body, axis, extent) for axis, extent in values.extents.items()}
        return values.reordered(sorted(distances, key=lambda axis: -distances[axis]))


def contraction_of(stage: Stage, tensors: Tensors) -> tuple[Contraction, Positions]:
    """With an axis for the groups, if its outputs fall into groups. Also what the stage's own axes are in it."""
    assert stage.reduction
    names = {axis: var(f"{stage.name}.{axis.attr}") for axis in stage.reduction.extents}
    summed = {names[axis]: extent for axis, extent in stage.reduction.extents.items() if not extent.equals(1)}
    body = substitute(stage.body, {axis: name if name in summed else const(0) for axis, name in names.items()})
    kept, positions = split_by_periods([body], dict(zip(stage.axes, stage.shape)), tensors.facts.within(summed))
    a, b = (tensors.simplified(substitute(each, positions), kept | summed) for each in body.args)
    return Contraction(stage.name, kept, summed, a, b, stage.reduction.op == "add"), positions
