"""Between the IR and the router: registers and spans of memory as addresses, and the router's steps as code."""

from collections.abc import Iterable
from typing import NamedTuple

from tdsl.backends.emit.select import Selector
from tdsl.backends.route.steps import ROOM, Step, below
from tdsl.backends.route.windows import Sources
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.types import DType


class Span(NamedTuple):
    """The elements from `base + low` to `base + high`, any of which may be read."""

    memory: str
    dtype: DType
    base: Expr
    low: int
    high: int


class Part(NamedTuple):
    """One of a vector's registers."""

    vector: Expr
    number: int


class Routed:
    def __init__(self, selector: Selector) -> None:
        self.selector, self.isa = selector, selector.isa
        self.sources = Sources(self.isa.permute)
        self._starts: dict[Span | Part, int] = {}
        self._origins: list[Span | Part] = []
        self._code: dict[Step, Expr] = {}

    def in_memory(self, span: Span, position: int) -> int:
        """The address of the element at `base + position`."""
        size = span.dtype.itemsize
        if span not in self._starts:
            self._starts[span] = self.sources.add_memory((span.high + 1 - span.low) * size, size)
            self._origins.append(span)
        return self._starts[span] + (position - span.low) * size

    def in_registers(self, vector: Expr, lane: int) -> int:
        number, position = divmod(lane * vector.dtype.itemsize, self.isa.vector_bytes)
        part = Part(vector, number)
        if part not in self._starts:
            self._starts[part] = self.sources.add_register()
            self._origins.append(part)
        return self._starts[part] + position

    def vectors(self, steps: Iterable[Step]) -> list[Expr]:
        """Those whose registers the steps take."""
        origins = (self._origins[step.data] for step in below(*steps) if step.code == "register")
        return list(dict.fromkeys(origin.vector for origin in origins if isinstance(origin, Part)))

    def code(self, root: Step, dtype: DType) -> Expr:
        done = self._code
        for step in walk(root, operands=lambda step: () if step in done else step.operands):
            if step not in done:
                done[step] = self._selected(step, [done[operand] for operand in step.operands])
        return self.isa.reinterpret(done[root], dtype)

    def _selected(self, step: Step, operands: list[Expr]) -> Expr:
        isa = self.isa
        match step.code:
            case "register":
                part = self._origins[step.data]
                assert isinstance(part, Part)
                return self.selector.registers(part.vector)[part.number]
            case "element":
                source, byte = divmod(step.data, ROOM)
                span = self._origins[source]
                assert isinstance(span, Span)
                offset = span.base + (span.low + byte // span.dtype.itemsize)
                return self.selector.element(span.memory, span.dtype, offset)
            case "constants":
                return isa.constants(step.data, step.dtype)
            case "load":
                return isa.op(isa.LOAD, operands[0].dtype, operands[0])
            case "channels":
                return isa.load_channels(operands[0], step.data)
            case "channel":
                return isa.op(f"@0.val[{step.data}]", operands[0].dtype, operands[0])
        typed = [each if each.op == "element" else isa.reinterpret(each, step.dtype) for each in operands]
        return isa.op(step.code, step.dtype, *typed)
