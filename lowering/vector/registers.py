"""Keeps a scan's states in registers, in each loop that reads and writes them at fixed places.

for t from 0 to N                           let s = state@(0)[0..7]
  state@(0)[0..7] += x@(8 * t)[0..7]  ->    for t from 0 to N: assign s = s + x@(8 * t)[0..7]
                                            state@(0)[0..7] = s
"""

from dataclasses import replace
from itertools import count

from tdsl.lowering.ir.build import cast
from tdsl.lowering.ir.expr import Expr, carried, load, walk
from tdsl.lowering.ir.loops import (
    Assign,
    Block,
    For,
    Let,
    LoopProgram,
    Node,
    Store,
    Write,
    descendants,
    expressions,
    storing,
    transform,
)
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import BOOL, U8
from tdsl.lowering.machine import Machine

STATE = "state"  # ends the name of a memory of states


def is_state(memory: str) -> bool:
    return memory.endswith(f".{STATE}")


def has_states(program: LoopProgram) -> bool:
    return any(is_state(memory.name) for memory in program.memories)


def carry_states(program: LoopProgram, machine: Machine) -> LoopProgram:
    serials = count()

    def visit(node: Node) -> Node | Block:
        if not isinstance(node, For) or not all(isinstance(each, Store) for each in node.body):
            return node
        registers = {state: carried(f"state{next(serials)}", state.dtype, state.lanes) for state in _fixed(node)}
        if not registers:
            return node
        body = tuple(each for store in node.body for each in in_registers(store, registers))
        saved = (Write(state.attr[0], state.args[0], value, state.attr[1]) for state, value in registers.items())
        return Let(tuple(registers.values()), tuple(registers)), replace(node, body=body), Store(tuple(saved))

    def in_registers(store: Node, registers: dict[Expr, Expr]) -> Block:
        """The values are named first, so that they are worked out once."""
        assert isinstance(store, Store)
        values = [cast(w.value, U8) if w.value.dtype is BOOL else w.value for w in store.writes]
        named = {value: carried(f"next{next(serials)}", value.dtype, value.lanes) for value in dict.fromkeys(values)}
        pairs = [(write, named[value]) for write, value in zip(store.writes, values)]
        states = {registers[_loaded(write)]: value for write, value in pairs if _loaded(write) in registers}
        others = (replace(w, value=cast(value, w.value.dtype)) for w, value in pairs if _loaded(w) not in registers)
        let = Let(tuple(named.values()), tuple(map(substitution(registers), named)))
        return let, *storing(others), Assign(tuple(states), tuple(states.values()))

    return transform(program, node=visit) if has_states(program) else program


def _loaded(write: Write) -> Expr:
    return load(write.memory, write.value.dtype, write.offset, write.lane_offsets, write.count)


def _fixed(loop: For) -> list[Expr]:
    """A load of each state that the loop writes, where all who use its memory take the same pieces of it."""
    written = dict.fromkeys(_loaded(n) for n in descendants(loop) if isinstance(n, Write) and is_state(n.memory))
    nodes = list(walk(*expressions(loop)))
    unsteady = {node.attr for node in nodes if node.op == "gather"}
    unsteady |= {node.attr[0] for node in nodes if node.op == "load" and node not in written}
    unsteady |= {node.attr[0] for node in written if len(node.args) > 1 or not node.args[0].is_const}
    return [node for node in written if node.attr[0] not in unsteady]
