"""Passes that differ only in the memories that they work on become calls of one kernel, which is compiled once.

task a: a@(i) = t@(i) * w@(i)              task a: a@(i) = t@(i) * w@(i)
task b: b@(i) = a@(i) * v@(i)      ->      call a to 0
                                           call b to 0 own=[a, t, w] given=[b, a, v]
"""

from collections.abc import Hashable
from dataclasses import fields, replace
from typing import Any

from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import (
    IN_PLACE,
    Call,
    Launch,
    LineBuffer,
    LoopProgram,
    Node,
    Task,
    memories_in,
)
from tdsl.lowering.machine import Machine


def share_kernels(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Only constants and scratch memory can stand for each other, since a caller's arrays have strides of their own."""
    if len(program.sequence) > len(program.passes) or len(program.passes) < 2:
        return program
    kinds, from_the_call = memory_kinds(program), names_from_the_call(program)
    private = {each.name for each in program.memories if each.scope != "call"}
    kernels: dict[Hashable, tuple[int, tuple[str, ...]]] = {}
    passes: list[Task | Launch] = []
    calls: list[Call] = []
    for each, call in zip(program.passes, program.sequence):
        outline = Outline(kinds, from_the_call.union(scan.step.attr for scan in call.scans))
        key = outline.of(replace(each, name="")), call.scans
        given = tuple(name for name in outline.memories if name not in private)
        position, own = kernels.setdefault((key, tuple(outline.nodes)), (len(passes), given))
        if position == len(passes):
            passes.append(each)
        changed = {mine: other for mine, other in zip(own, given) if mine != other}
        calls.append(Call(each.name, position, tuple(changed), tuple(changed.values()), call.scans))
    if len(passes) == len(calls):
        return program
    unused = private.difference(*map(memories_in, passes))
    memories = tuple(memory for memory in program.memories if memory.name not in unused)
    return replace(program, memories=memories, passes=tuple(passes), calls=tuple(calls))


def memory_kinds(program: LoopProgram) -> dict[str, Hashable]:
    kinds: dict[str, Hashable] = {each.name: (each.dtype, each.size, each.scope) for each in program.memories}
    return kinds | {each.name: (each.dtype, each.shape) for each in program.constants}


def names_from_the_call(program: LoopProgram) -> set[str]:
    return {IN_PLACE}.union(*(s.free for b in (*program.inputs, *program.results) for s in b.layout))


class Outline:
    """Spells a pass as plain data, with its memories and its own variables numbered in the order that they appear."""

    def __init__(self, kinds: dict[str, Hashable], from_the_call: set[str]) -> None:
        self.kinds, self.from_the_call = kinds, from_the_call
        self.memories: dict[str, int] = {}
        self.nodes: list[Hashable] = []
        self.numbers: dict[Expr, int] = {}

    def of(self, part: Any) -> Hashable:
        if isinstance(part, Expr):
            return self.expression(part)
        if isinstance(part, Node):
            return type(part), *(self.field(part, field.name) for field in fields(part))
        return tuple(map(self.of, part)) if isinstance(part, tuple) else part

    def field(self, node: Node, name: str) -> Hashable:
        value = getattr(node, name)
        is_memory = name in ("memory", "buffer") or (name == "name" and isinstance(node, LineBuffer))
        return self.memory(value) if is_memory else self.of(value)

    def memory(self, name: str) -> Hashable:
        return (self.memories.setdefault(name, len(self.memories)), self.kinds[name]) if name in self.kinds else name

    def expression(self, root: Expr) -> int:
        numbers = self.numbers
        for node in walk(root, operands=lambda node: () if node in numbers else node.args):
            if node not in numbers:
                numbers[node] = len(numbers)
                self.nodes.append((node.op, node.dtype, node.lanes, self.attr(node), *map(numbers.get, node.args)))
        return numbers[root]

    def attr(self, node: Expr) -> Hashable:
        if node.op == "load":
            return self.memory(node.attr[0]), node.attr[1]
        if node.op == "gather":
            return self.memory(node.attr)
        is_own = node.op in ("var", "carried") and node.attr not in self.from_the_call
        return None if is_own else repr(node.attr)  # by its text, because 0.0 == -0.0
