"""A group that looks much up in a small table copies it to local memory first.

A lookup in global memory takes a turn for each line of the cache that neighbouring items ask for.

write y@(item) = table@(x@(item))        ->      write table.copy@(item) = table@(item); barrier
                                                 write y@(item) = table.copy@(x@(item))
"""

from dataclasses import replace

from tdsl.lowering.gpu.grid import ITEM, LANE, STEP, only_if, put, repeat
from tdsl.lowering.ir.build import TRUE, lt, product
from tdsl.lowering.ir.expr import Expr, load, walk
from tdsl.lowering.ir.loops import (
    Barrier,
    Block,
    For,
    If,
    Launch,
    LoopProgram,
    Memory,
    expressions,
    memories_in,
    transform,
)
from tdsl.lowering.ir.program import Buffer
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.machine import Machine

FEWEST_BYTES, MOST_BYTES = 512, 4096  # fewer lie in a few lines, and more leave room for few groups
LOOKUPS_FOR_AN_ELEMENT = 2  # in a group, to pay for the copy


def copy_tables(program: LoopProgram, machine: Machine) -> LoopProgram:
    memories, launches = {memory.name: memory for memory in program.memories}, []
    tables = [each for each in program.parameters if _is_small(each)]
    for launch in program.passes:
        assert isinstance(launch, Launch)
        for table in (each for each in tables if each.name in memories_in(launch)):
            copy = Memory(f"{table.name}.looked_up", table.dtype, product(table.shape), "group")
            local = [copy, *(m for name in memories_in(launch) if (m := memories.get(name)) and m.scope == "group")]
            has_room = sum(memory.size.attr * memory.dtype.itemsize for memory in local) <= machine.local_bytes // 2
            lookups = _lookups(launch.body, table.name) * launch.group_shape[0]
            if has_room and lookups >= LOOKUPS_FOR_AN_ELEMENT * copy.size.attr:
                launch, memories[copy.name] = _with_copy(launch, table, copy, machine), copy
        launches.append(launch)
    return replace(program, memories=tuple(memories.values()), passes=tuple(launches))


def _is_small(buffer: Buffer) -> bool:
    size = product(buffer.shape)
    return buffer.is_dense and size.is_const and FEWEST_BYTES <= size.attr * buffer.dtype.itemsize <= MOST_BYTES


def _lookups(block: Block, table: str) -> int:
    """Those of one item, on the side of each branch that has more."""
    count = 0
    for node in block:
        if isinstance(node, For):
            count += _lookups(node.body, table) * (node.stop.attr if node.stop.is_const else 1)
        elif isinstance(node, If):
            count += max(_lookups(node.then, table), _lookups(node.otherwise, table))
        else:
            loads = (each for each in walk(*expressions(node)) if each.op == "load" and each.attr[0] == table)
            count += sum(each.args[0].reads_memory for each in loads)
    return count


def _with_copy(launch: Launch, table: Buffer, copy: Memory, machine: Machine) -> Launch:
    def redirected(node: Expr) -> Expr | None:
        return load(copy.name, node.dtype, node.args[0]) if node.op == "load" and node.attr[0] == table.name else None

    (size,), lanes = launch.group_shape, machine.vector_bytes // table.dtype.itemsize
    lanes = 1 if copy.size.attr % lanes else lanes
    vectors, number = copy.size.attr // lanes, STEP * size + ITEM
    vector = repeat(LANE, lanes, put(copy, at := number * lanes + LANE, load(table.name, table.dtype, at)))
    copying = repeat(STEP, -(-vectors // size), *only_if(lt(number, vectors) if vectors % size else TRUE, *vector))
    return replace(launch, body=(*copying, Barrier(), *transform(launch, expr=Rewriter(redirected)).body))
