"""What one launch computes: writes to flat memory, for every position on as few axes as will do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from itertools import product as combinations
from math import prod
from typing import NamedTuple

from tdsl.lowering.analysis.facts import Facts, gaps, positive_part
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import TRUE, le, product, select
from tdsl.lowering.ir.expr import Expr, const, load, var, walk
from tdsl.lowering.ir.loops import Block, For, Launch, Memory, Node, Store, Write, transform
from tdsl.lowering.ir.program import Buffer, Program, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.ir.types import DType
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.loops.transform import walks_as_one
from tdsl.lowering.machine import Machine

# A loop over `LANE` has a constant length and one store, and becomes vector code.
GROUP, ITEM, LANE = var("grid.group"), var("grid.item"), var("grid.lane")
STEP, MEMBER = var("grid.step"), var("grid.member")
USUAL_GROUP = 256
# Instructions in one item. Past this it waits on arithmetic, not memory, and more code only slows the build.
MAX_ITEM_COST = 3000

Extents = dict[Expr, Expr]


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

    def smaller_group(self, size: int, stage: str) -> int:
        """For a launch that would need too much local memory."""
        if self.program.schedule.work_group or size == 1:
            limit = f"the device's {self.machine.local_bytes} bytes of local memory"
            raise Error(f"with work_group={size}, {stage} needs more than {limit}", self.program.schedule.at)
        return size // 2

    def memory(self, name: str, dtype: DType, size: Expr | int, scope: str) -> Memory:
        while name in self.memories:
            name += "_"
        self.memories[name] = Memory(name, dtype, size if isinstance(size, Expr) else const(size), scope)
        return self.memories[name]

    def launch(self, name: str, groups: Expr, size: int, body: Block, when: Expr = TRUE) -> None:
        if not (groups := select(when, groups, 0)).equals(0):
            self.launches.append(Launch(name, (GROUP,), (groups,), (ITEM,), (size,), body))


class Domain(NamedTuple):
    extents: Extents  # of each axis, slowest first
    writes: tuple[Write, ...]
    volume: Expr  # the number of positions. The extents take it not to be 0.

    @property
    def roots(self) -> list[Expr]:
        return [part for write in self.writes for part in (write.offset, write.value)]

    @property
    def loads(self) -> list[Expr]:
        return loads_in(*(write.value for write in self.writes))

    def changed(self, extents: Extents, change: Rewriter) -> "Domain":
        return Domain(extents, rewritten(self.writes, change), self.volume)


def domain_of(stages: Sequence[Stage], buffers: Mapping[str, Buffer]) -> Domain:
    """For stages with the same axes."""
    first, flat = stages[0], flattener(buffers)
    at = [axis + start for axis, start in zip(first.axes, first.origin)] if first.origin else first.axes
    writes = tuple(Write(stage.name, flat_offset(buffers[stage.name], at), flat(stage.body)) for stage in stages)
    pairs = list(zip(first.axes, map(positive_part, first.shape)))
    extents = dict(pairs[::-1] if buffers[first.name].is_column_major else pairs)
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
            extents: Extents = {}
            for each, extent in domain.extents.items():
                extents |= {turn: turns, axis: period} if each is axis else {each: extent}
            domain = domain.changed(extents, substitution({axis: turn * period + axis}))
            domain = domain.changed(extents, Facts().within(extents).simplify)
    return domain


def _merge_axes(domain: Domain) -> Domain:
    for outer, inner in pairwise(list(domain.extents)):
        extents = dict(domain.extents)
        trial = domain.changed(extents, Rewriter(partial(_tested_flat, outer, inner, extents[inner])))
        if walks_as_one(trial.roots, outer, inner, extents[inner]):
            extents[inner] *= extents.pop(outer)
            domain = trial.changed(extents, substitution({outer: const(0)}))
    return domain


def _tested_flat(outer: Expr, inner: Expr, width: Expr, node: Expr) -> Expr | None:
    """A test of the row, as a test of the position among all the rows' elements."""
    if node.op not in ("lt", "le") or node.uses(inner) or node.reads_memory or not gaps(node):
        return None
    (gap,) = gaps(node)
    step = slope(gap, outer)
    if step is None or not (step.equals(1) or step.equals(-1)):
        return None
    return le(0, gap * width + (inner if step.equals(1) else width - 1 - inner))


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


def split_channels(extents: Extents, most: int, keep: int = 1) -> tuple[Extents, Extents]:
    """The other axes, at least `keep` of them, and the short ones at the end that have up to `most` positions."""
    outer, channels = dict(extents), Extents()
    while len(outer) > keep and is_short(extent := list(outer.values())[-1]):
        if count_of(channels) * extent.attr > most:
            break
        channels = {outer.popitem()[0]: extent, **channels}
    return outer, channels


def count_of(short: Extents) -> int:
    return prod(extent.attr for extent in short.values())


def positions(short: Extents) -> Iterator[dict[Expr, Expr]]:
    for values in combinations(*(range(extent.attr) for extent in short.values())):
        yield dict(zip(short, map(const, values)))


def power_of_two_below(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 0)


def get(memory: Memory, offset: Expr | int = 0) -> Expr:
    return load(memory.name, memory.dtype, offset if isinstance(offset, Expr) else const(offset))


def put(memory: Memory, offset: Expr | int, value: Expr) -> Store:
    return Store((Write(memory.name, offset if isinstance(offset, Expr) else const(offset), value),))


def repeat(variable: Expr, count: Expr | int, *body: Node) -> Block:
    count = count if isinstance(count, Expr) else const(count)
    if count.equals(1):
        return tuple(transform(node, expr=substitution({variable: const(0)})) for node in body)
    return (For(variable, const(0), count, body),)
