"""What one launch computes: writes to flat memory, for every position on as few axes as will do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import TRUE, product, select
from tdsl.lowering.ir.expr import Expr, const, load, var, walk
from tdsl.lowering.ir.facts import Facts, positive_part
from tdsl.lowering.ir.loops import Block, For, Launch, Memory, Node, Store, Write
from tdsl.lowering.ir.program import Buffer, Program, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.ir.types import DType
from tdsl.lowering.machine import Machine
from tdsl.lowering.passes.flatten import flat_offset, merged

# A loop over `LANE` has a constant length and one store, and becomes vector code.
GROUP, ITEM, LANE = var("grid.group"), var("grid.item"), var("grid.lane")
USUAL_GROUP = 256


@dataclass
class Grid:
    """A kernel in the making."""

    program: Program
    machine: Machine
    buffers: dict[str, Buffer]
    memories: dict[str, Memory] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)

    @property
    def group_size(self) -> int:
        return self.program.schedule.work_group or power_of_two_below(min(USUAL_GROUP, self.machine.max_work_group))

    def memory(self, name: str, dtype: DType, size: Expr | int, scope: str) -> Memory:
        while name in self.memories:
            name += "_"
        self.memories[name] = Memory(name, dtype, size if isinstance(size, Expr) else const(size), scope)
        return self.memories[name]

    def launch(self, name: str, groups: Expr, size: int, body: Block, when: Expr = TRUE) -> None:
        if not (groups := select(when, groups, 0)).equals(0):
            self.launches.append(Launch(name, (GROUP,), (groups,), (ITEM,), (size,), body))


class Domain(NamedTuple):
    extents: dict[Expr, Expr]  # of each axis, slowest first
    writes: tuple[Write, ...]
    count: Expr  # of positions. The extents take it not to be 0.

    @property
    def roots(self) -> list[Expr]:
        return [part for write in self.writes for part in (write.offset, write.value)]

    @property
    def loads(self) -> list[Expr]:
        return loads_in(*(write.value for write in self.writes))

    def changed(self, extents: dict[Expr, Expr], change: Rewriter) -> "Domain":
        return Domain(extents, rewritten(self.writes, change), self.count)


def domain_of(stages: Sequence[Stage], buffers: Mapping[str, Buffer]) -> Domain:
    """For stages with the same axes."""
    first, flat = stages[0], flattener(buffers)
    at = [axis + start for axis, start in zip(first.axes, first.origin)] if first.origin else first.axes
    writes = tuple(Write(stage.name, flat_offset(buffers[stage.name], at), flat(stage.body)) for stage in stages)
    pairs = list(zip(first.axes, map(positive_part, first.shape)))
    extents = dict(pairs[::-1] if buffers[first.name].layout == "columns" else pairs)
    domain = Domain(extents, writes, product(first.shape))
    single = substitution({axis: const(0) for axis, extent in pairs if extent.equals(1)})
    domain = domain.changed({axis: extent for axis, extent in extents.items() if not extent.equals(1)}, single)
    return _merge_axes(_split_repeats(domain))


def flattener(buffers: Mapping[str, Buffer]) -> Rewriter:
    return Rewriter(
        lambda node: (
            load(node.attr, node.dtype, flat_offset(buffers[node.attr], node.args)) if node.op == "read" else None
        )
    )


def _split_repeats(domain: Domain) -> Domain:
    """An axis that goes round a whole number of times becomes the turn, and the position within it."""
    for node in list(walk(*domain.roots)):
        if node.op != "mod" or node.args[0] not in domain.extents:
            continue
        axis, period = node.args
        turns, rest = index.divide(domain.extents[axis], period)
        if rest.equals(0) and turns.is_const and turns.attr > 1 and not is_short(domain.extents[axis]):
            turn = var(f"{axis.attr}.turn{len(domain.extents)}")
            extents: dict[Expr, Expr] = {}
            for each, extent in domain.extents.items():
                extents |= {turn: turns, axis: period} if each is axis else {each: extent}
            domain = domain.changed(extents, substitution({axis: turn * period + axis}))
            domain = domain.changed(extents, Facts().within(extents).simplify)
    return domain


def _merge_axes(domain: Domain) -> Domain:
    axes = list(domain.extents)
    for outer, inner in pairwise(axes):
        extents = dict(domain.extents)
        if replacements := merged(domain.roots, outer, inner, extents[inner]):
            extents[inner] *= extents.pop(outer)
            domain = domain.changed(extents, substitution(replacements))
    return domain


def rewritten(writes: Iterable[Write], change: Rewriter) -> tuple[Write, ...]:
    return tuple(Write(write.memory, change(write.offset), change(write.value)) for write in writes)


def loads_in(*roots: Expr) -> list[Expr]:
    nodes = walk(*roots, operands=lambda node: [arg for arg in node.args if arg.reads_memory])
    return [node for node in nodes if node.op == "load"]


def slope(offset: Expr, axis: Expr) -> Expr | None:
    line = index.linear(offset, axis)
    return line[0] if line else None


def unravel(flat: Expr, extents: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """The position with this number. Past the end, only the first axis goes out of range."""
    position = {}
    for axis, extent in list(extents.items())[:0:-1]:
        position[axis], flat = (const(0), flat) if extent.equals(1) else (flat % extent, flat // extent)
    return position | dict.fromkeys(list(extents)[:1], flat)


def power_of_two_below(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 0)


def get(memory: Memory, offset: Expr | int = 0) -> Expr:
    return load(memory.name, memory.dtype, offset if isinstance(offset, Expr) else const(offset))


def put(memory: Memory, offset: Expr | int, value: Expr) -> Store:
    return Store((Write(memory.name, offset if isinstance(offset, Expr) else const(offset), value),))


def repeat(variable: Expr, count: Expr | int, *body: Node) -> For:
    return For(variable, const(0), count if isinstance(count, Expr) else const(count), body)
