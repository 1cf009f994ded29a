"""A model as plain data, with its functions expanded and its names resolved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.types import DType


@dataclass(eq=False, repr=False)
class Value:
    """An axis of `shape` is a number, a name, or None. A constant has an `array`."""

    name: str
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    array: Array | None = None
    is_sequence: bool = False
    maker: Node | None = None


@dataclass(eq=False, repr=False)
class Node:
    """An optional input or output that is left out is None."""

    op: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for output in filter(None, self.outputs):
            output.maker = self

    def input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def bodies(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]


@dataclass(eq=False, repr=False)
class Graph:
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def walk(self) -> Iterator[Graph]:
        """This graph, and those inside it."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.walk()

    def all_nodes(self) -> list[Node]:
        return [node for graph in self.walk() for node in graph.nodes]

    def drop_unused(self, used: set[Value] | None = None) -> None:
        used = set() if used is None else used
        used.update(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if used.intersection(node.outputs):
                kept.append(node)
                used.update(filter(None, node.inputs))
                for body in node.bodies:
                    body.drop_unused(used)
        self.nodes = kept[::-1]
