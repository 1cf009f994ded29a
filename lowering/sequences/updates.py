"""The updates of a scatter, over flat memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir.build import apply, in_bounds, product
from tdsl.lowering.ir.expr import Expr, const, load
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import Buffer, Stage
from tdsl.lowering.loops.flatten import flat_offset, flattener, locator
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import merge_all, without_single_turns
from tdsl.lowering.tensor.simplify import ALGEBRA


@dataclass(frozen=True)
class Updates:
    """For each position of the loops in turn at which `is_inside` holds, `value` goes to the target by `op`."""

    target: Buffer
    op: str
    loops: Mapping[Expr, Expr]
    position: tuple[Expr, ...]
    value: Expr
    is_inside: Expr

    @property
    def free(self) -> dict[Expr, Expr]:
        """The loops whose positions have parts of the target to themselves, and so need no order."""
        return {axis: extent for axis, extent in self.loops.items() if axis in self.position}

    @property
    def ordered(self) -> dict[Expr, Expr]:
        return {axis: extent for axis, extent in self.loops.items() if axis not in self.position}

    @property
    def count(self) -> Expr:
        return product(self.loops.values())

    @property
    def write(self) -> Write:
        return combining(self.op, self.target.name, flat_offset(self.target, self.position), self.value)

    def map(self, change: Callable[[Expr], Expr]) -> "Updates":
        position = tuple(map(change, self.position))
        return replace(self, position=position, value=change(self.value), is_inside=change(self.is_inside))

    def merged(self) -> "Updates":
        """With as few loops as will do."""
        roots = (Write("", const(0), root) for root in (self.value, self.is_inside, *self.position))
        nest = merge_all(without_single_turns(Nest(self.loops, tuple(roots))))
        value, is_inside, *position = nest.values
        return Updates(self.target, self.op, nest.loops, tuple(position), value, is_inside)


def combining(op: str, memory: str, offset: Expr, value: Expr) -> Write:
    return Write(memory, offset, value if op == "set" else apply(op, load(memory, value.dtype, offset), value))


def updates_of(stage: Stage, buffers: Mapping[str, Buffer]) -> Updates:
    assert stage.scatter
    scatter = stage.scatter.map(flattener(locator(buffers)))
    is_inside = ALGEBRA.rewriter(Facts().within(scatter.extents).decide)(in_bounds(scatter.position, stage.shape))
    return Updates(buffers[stage.name], scatter.op, scatter.extents, scatter.position, scatter.update, is_inside)
