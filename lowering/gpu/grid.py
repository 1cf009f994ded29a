"""A kernel in the making, and the words that its launches are written in.

A launch runs work-*groups* of *items*. An item may compute several *lanes* as one vector.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tdsl.lowering.analysis.cost import power_of_two_below
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import TRUE, ceil_div, lt, product, select
from tdsl.lowering.ir.expr import Expr, const, load, var
from tdsl.lowering.ir.loops import Block, For, If, Launch, Memory, Node, Store, Write, transform
from tdsl.lowering.ir.program import Buffer, Program, Schedule
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.ir.types import DType
from tdsl.lowering.machine import Machine

GROUP, ITEM, STEP = var("grid.group"), var("grid.item"), var("grid.step")
# A loop over `LANE` has a constant length and one store, and becomes vector code.
LANE = var("grid.lane")
USUAL_GROUP = 256
# Instructions in one item. Past this it waits on arithmetic, not memory, and more code only slows the build.
MAX_ITEM_COST = 3000


@dataclass
class Grid:
    program: Program
    machine: Machine
    buffers: dict[str, Buffer]
    memories: dict[str, Memory] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)

    @property
    def group_size(self) -> int:
        return group_size_for(self.program.schedule, self.machine)

    def smaller_group(self, size: int, stage: str) -> int:
        """For a launch that would need too much local memory."""
        if self.program.schedule.work_group or size == 1:
            limit = f"the device's {self.machine.local_bytes} bytes of local memory"
            raise Error(f"with work_group={size}, {stage} needs more than {limit}", self.program.schedule.at)
        return size // 2

    def memory(self, name: str, dtype: DType, size: Expr | int, scope: str) -> Memory:
        unused, number = name, len(self.memories)
        while unused in self.memories:
            unused, number = f"{name}.{number}", number + 1
        self.memories[unused] = Memory(unused, dtype, _index(size), scope)
        return self.memories[unused]

    def scratch(self, name: str, dtype: DType, size: Expr, when: Expr) -> Memory:
        """Global memory, which a call has only if its sizes pass a test."""
        return self.memory(name, dtype, select(when, size, 0), "call")

    def local(self, role: str, dtype: DType, size: int) -> Memory:
        """Local memory that all who ask for the like share, so they must use it in turn."""
        name = f"grid.{role}.{dtype}.{size}"
        return self.memories.setdefault(name, Memory(name, dtype, const(size), "group"))

    def launch(self, name: str, groups: Expr, size: int, body: Block, when: Expr = TRUE) -> None:
        """The host skips a launch whose `when`, a test of sizes, fails."""
        if not (groups := select(when, groups, 0)).equals(0):
            self.launches.append(Launch(name, (GROUP,), (groups,), (ITEM,), (size,), body))

    def each(self, name: str, loops: Mapping[Expr, Expr], body: Block, when: Expr = TRUE, size: int = 0) -> None:
        """A launch with an item for each position of the loops, in groups of at most `size`."""
        size, items = min(size or self.group_size, self.group_size), product(loops.values())
        number = GROUP * size + ITEM
        guarded = transform(If(lt(number, items), body), expr=at(number, loops))
        self.launch(name, ceil_div(items, size), size, (guarded,), when)


def group_size_for(schedule: Schedule, machine: Machine) -> int:
    return schedule.work_group or power_of_two_below(min(USUAL_GROUP, machine.max_work_group))


def at(number: Expr, loops: Mapping[Expr, Expr]) -> Rewriter:
    """Puts expressions at the position with this number."""
    return substitution(unravel(number, loops))


def unravel(number: Expr, loops: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """The position with this number. Past the end, only the outermost variable goes out of range."""
    position = dict.fromkeys(loops, const(0))
    moving = [variable for variable, extent in loops.items() if not extent.equals(1)]
    for variable in reversed(moving[1:]):
        position[variable], number = number % loops[variable], number // loops[variable]
    return position | dict.fromkeys(moving[:1], number)


def get(memory: Memory, offset: Expr | int = 0) -> Expr:
    return load(memory.name, memory.dtype, _index(offset))


def put(memory: Memory, offset: Expr | int, value: Expr) -> Store:
    return Store((Write(memory.name, _index(offset), value),))


def repeat(variable: Expr, count: Expr | int, *body: Node) -> Block:
    if _index(count).equals(1) or not body:
        return tuple(transform(node, expr=substitution({variable: const(0)})) for node in body)
    return (For(variable, const(0), _index(count), body),)


def only_if(test: Expr, *body: Node) -> Block:
    return (body if test.attr else ()) if test.is_const else (If(test, body),)


def _index(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else const(value)
