"""Vectors whose lanes are only moved: loads, shuffles, and gathers whose offsets are known without vector arithmetic.

Each register is stated as the places that its bytes come from, and the router finds the instructions. Nothing is read
outside the span between the first and last elements that a store's values use at constant distances from each other.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from math import copysign
from typing import NamedTuple

from tdsl.backends.emit.gathers import Gathers
from tdsl.backends.emit.isa import STRIDED_SIZES, stored_type
from tdsl.backends.emit.offsets import even_offsets
from tdsl.backends.emit.routed import Routed, Span
from tdsl.backends.emit.select import Recipe, Selector
from tdsl.backends.route.router import route
from tdsl.backends.route.steps import ZERO, Step, Wanted, below
from tdsl.lowering.analysis.cost import certain_operands
from tdsl.lowering.ir.build import clamp, splat
from tdsl.lowering.ir.expr import Expr, memory_name, walk
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.types import BOOL, F16, F32, U8, DType, integer
from tdsl.lowering.machine import BLOCK_BYTES
from tdsl.lowering.vector.lanes import constants

FEWEST_STRIDED = 8  # lanes; fewer are not worth a call

Access = tuple[Expr, int]  # a lane's offset, as a base and a constant
Lane = int | Expr | None  # the address of its first byte, a scalar, or anything at all
Element = tuple[str, Expr]  # a memory and an offset


class _Strided(NamedTuple):
    memory: str
    start: Expr
    stride: Expr
    lanes: int


class Loads:
    """Plans the loads, shuffles and gathers of one store, in which neighbours share what they read."""

    def __init__(self, selector: Selector, sizes: Mapping[str, Expr], values: Sequence[Expr]) -> None:
        self.selector, self.values = selector, values
        self.certain = list(walk(*values, operands=certain_operands))
        self._accesses: dict[Expr, list[Access]] = {}
        self._lanes: dict[Expr, list[Lane]] = {}
        self._strides: dict[Expr, list[_Strided]] = {}
        irregular = (node for node in self.certain if node.op == "gather" and not self._accessed(node))
        self.gathers = Gathers(selector, sizes, irregular)

    def plan(self, node: Expr) -> Recipe | None:
        source = node.args[0] if node.op == "cast" else node
        if node.op == "load" and len(node.args) > 1:
            return self._plan_counted(node)
        if strided := self._strided(node):
            return self._plan_strided(node, strided)
        if self._is_whole_registers(source, node.dtype):
            return self._plan_whole(source, node.dtype)
        if not (self._is_moved(node) or self._widens_as_it_moves(node)):
            return self.gathers.plan(node)
        wanted = self._wanted(node)
        steps = self._together if all(each in self._together for each in wanted) else self._route(wanted)
        own = [steps[each] for each in wanted]
        if source.op != "rows" and 2 * _single_reads(own, source.dtype) > node.lanes:
            self.selector.by_lanes += [each for each in walk(source, operands=_shuffled) if self._accessed(each)]
        dtype = stored_type(node.dtype)
        return Recipe(self.routed.vectors(own), lambda *vectors: [self.routed.code(step, dtype) for step in own])

    @cached_property
    def routed(self) -> Routed:
        return Routed(self.selector)

    def _route(self, wanted: Sequence[Wanted]) -> dict[Wanted, Step]:
        return route(wanted, self.routed.sources) or {}

    @cached_property
    def _together(self) -> dict[Wanted, Step]:
        """All the registers that the store is sure to need."""

        def is_routed(node: Expr) -> bool:
            return (
                self._is_moved(node) and not self._is_whole_registers(node, node.dtype)
            ) or self._widens_as_it_moves(node)

        def operands(node: Expr) -> Iterable[Expr]:
            if self._widens_as_it_moves(node):
                node = node.args[0]
            if node.op != "shuffle":
                return certain_operands(node)
            below_it = walk(node, operands=_shuffled)
            return [each for each in below_it if not self._is_moved(each)]

        needed = [node for node in walk(*self.values, operands=operands) if node.lanes > 1 and is_routed(node)]
        return self._route([wanted for node in needed for wanted in self._wanted(node)])

    def _is_moved(self, node: Expr) -> bool:
        """Whether it is the router's work."""
        is_moved = (node.op == "shuffle" and node.dtype is not BOOL) or bool(self._accessed(node))
        return is_moved and not self._strided(node)

    def _strided(self, node: Expr) -> list[_Strided]:
        """Its registers, if each has many small lanes that lie a run-time distance apart."""
        if node.op not in ("gather", "shuffle") or node.dtype.itemsize not in STRIDED_SIZES:
            return []
        if node not in self._strides:
            lanes, count = self._lone_elements(node), self.selector.isa.lanes(node.dtype)
            found = [_evenly_spaced(lanes[first : first + count]) for first in range(0, len(lanes), count)]
            self._strides[node] = list(filter(None, found)) if all(found) and len(lanes) >= FEWEST_STRIDED else []
        return self._strides[node]

    def _lone_elements(self, root: Expr) -> list[Element]:
        """What each lane reads, if all read elements whose neighbours are not read. Otherwise none."""
        elements: dict[Expr, list[Element]] = {}
        if root.op == "shuffle" and root.dtype is BOOL:
            return []
        for node in walk(root, operands=_shuffled):
            if node.op == "shuffle" and None not in node.attr:
                offered = [element for arg in node.args for element in elements[arg]]
                elements[node] = [offered[pick] for pick in node.attr]
            elif self._accessed(node) and all(span.low == span.high for span in self._spans(node).values()):
                elements[node] = [(memory_name(node), base + position) for base, position in self._accessed(node)]
            else:
                return []
        return elements[root]

    def _is_whole_registers(self, node: Expr, dtype: DType) -> bool:
        """Whether it is a load of neighbours that fill registers of this type."""
        if node.op != "load" or len(node.args) > 1 or node.lanes % self.selector.isa.lanes(dtype):
            return False
        return all(offset == k for k, offset in enumerate(node.attr[1], node.attr[1][0]))

    def _widens_as_it_moves(self, node: Expr) -> bool:
        """Shuffles put zeros between unsigned lanes for free, which pays while few blocks go into each."""
        isa = self.selector.isa
        if node.op != "cast" or isa.vector_bytes == BLOCK_BYTES or not self._is_moved(source := node.args[0]):
            return False
        if source.dtype.numpy.kind != "u" or not node.dtype.is_integer or node.dtype.bits <= source.dtype.bits:
            return False
        if node.lanes == 1 or self._is_whole_registers(source, node.dtype):
            return False
        block = [lane for lane in self._lanes_of(source)[: BLOCK_BYTES // node.dtype.itemsize] if isinstance(lane, int)]
        return bool(block) and max(block) - min(block) < 2 * BLOCK_BYTES

    def _accessed(self, node: Expr) -> list[Access]:
        """What each lane reads, if the node reads memory at offsets that scalar code can tell."""
        if node not in self._accesses:
            found: list[Access] = []
            if node.op == "load" and len(node.args) == 1:
                base, first = split_constant(node.args[0])
                found = [(base, first + offset) for offset in node.attr[1]]
            self._accesses[node] = even_offsets(node) if node.op in ("gather", "rows") else found
        return self._accesses[node]

    def _bounds(self, nodes: Iterable[Expr]) -> dict[tuple[str, Expr], tuple[int, int]]:
        bounds: dict[tuple[str, Expr], tuple[int, int]] = {}
        for node in nodes:
            for base, position in self._accessed(node):
                low, high = bounds.get((memory_name(node), base), (position, position))
                bounds[memory_name(node), base] = min(low, position), max(high, position)
        return bounds

    @cached_property
    def _certain_bounds(self) -> dict[tuple[str, Expr], tuple[int, int]]:
        return self._bounds(self.certain)

    def _spans(self, node: Expr) -> dict[Expr, Span]:
        """By their bases."""
        spans = {}
        for (memory, base), own in self._bounds([node]).items():
            ends = *own, *self._certain_bounds.get((memory, base), ())
            spans[base] = Span(memory, stored_type(node.dtype), base, min(ends), max(ends))
        return spans

    def _lanes_of(self, root: Expr) -> list[Lane]:
        lanes, routed = self._lanes, self.routed
        for node in walk(root, operands=lambda node: node.args if node.op == "shuffle" and node not in lanes else ()):
            if node in lanes:
                continue
            if node.op == "shuffle":
                offered = [lane for arg in node.args for lane in lanes[arg]]
                lanes[node] = [None if pick is None else offered[pick] for pick in node.attr]
            elif self._accessed(node) and not self._strided(node):
                spans = self._spans(node)
                lanes[node] = [routed.in_memory(spans[base], position) for base, position in self._accessed(node)]
            elif node.op in ("const", "vector"):
                values = node.attr if node.op == "vector" else [node.attr] * node.lanes
                lanes[node] = [Expr("const", node.dtype, (), value) for value in values]
            elif node.op == "splat" or node.lanes == 1:
                lanes[node] = [node.args[0] if node.op == "splat" else node] * node.lanes
            else:
                lanes[node] = [routed.in_registers(node, lane) for lane in range(node.lanes)]
        return lanes[root]

    def _wanted(self, node: Expr) -> list[Wanted]:
        """The bytes of each register."""
        source = node.args[0] if node.op == "cast" else node
        isa, lanes, size = self.selector.isa, self._lanes_of(source), source.dtype.itemsize
        count, padding = isa.lanes(node.dtype), [ZERO] * (node.dtype.itemsize - size)
        registers = []
        for first in range(0, node.lanes, count):
            wanted: list[int | None] = []
            for address in self._addresses(lanes[first : first + count], source.dtype, node.dtype.itemsize // size):
                wanted += [address] * size if address is None or address == ZERO else range(address, address + size)
                wanted += padding
            registers.append((*wanted, *[None] * (isa.vector_bytes - len(wanted))))
        return registers

    def _addresses(self, lanes: list[Lane], dtype: DType, stride: int) -> list[int | None]:
        """A scalar is taken from a register that has it in the very lane that wants it. Constants share one."""
        count = self.selector.isa.lanes(dtype)
        values = {k * stride: lane.attr for k, lane in enumerate(lanes) if isinstance(lane, Expr) and lane.is_const}
        are_zero = all(value == 0 and copysign(1, value) > 0 for value in values.values())
        shared = None if are_zero else constants([values.get(k, values[min(values)]) for k in range(count)], dtype)

        def address(scalar: Expr, lane: int) -> int:
            vector = shared if scalar.is_const else splat(scalar, count)
            return self.routed.in_registers(vector, lane) if vector else ZERO

        return [address(lane, k * stride) if isinstance(lane, Expr) else lane for k, lane in enumerate(lanes)]

    def _plan_whole(self, node: Expr, dtype: DType) -> Recipe | None:
        isa, count = self.selector.isa, self.selector.isa.lanes(dtype)
        starts = [self._element(node, lane) for lane in range(0, node.lanes, count)]
        if dtype is not node.dtype:
            are_integers = node.dtype.is_integer and dtype.is_integer
            widens = dtype.bits > node.dtype.bits if are_integers else (node.dtype, dtype) == (F16, F32)
            widened = [register for start in starts if widens and (register := isa.load_widening(start, dtype))]
            return Recipe((), lambda: widened) if widened else None
        (span,) = self._spans(node).values()
        in_fours = len(starts) % 4 == 0 and span.high + 1 - span.low == node.lanes
        fours = [isa.load_four(starts[k - k % 4], k % 4) if in_fours else None for k in range(len(starts))]
        return Recipe((), lambda: [four or isa.op(isa.LOAD, start.dtype, start) for four, start in zip(fours, starts)])

    def _plan_strided(self, node: Expr, registers: Sequence[_Strided]) -> Recipe:
        """By a function. An address for each lane of each load would take a C compiler minutes in a long body."""
        selector, dtype = self.selector, stored_type(node.dtype)
        selector.by_lanes += [each for each in walk(node, operands=_shuffled) if each.op == "gather"]

        def loaded(register: _Strided) -> Expr:
            start = selector.element(register.memory, dtype, register.start)
            text, step = f"tdsl_strided$b(&@0, @1, {register.lanes})", selector.scalar(register.stride * dtype.itemsize)
            return selector.isa.reinterpret(selector.isa.op(text, integer(dtype.bits, False), start, step), dtype)

        return Recipe((), lambda: list(map(loaded, registers)))

    def _plan_counted(self, node: Expr) -> Recipe:
        isa, dtype = self.selector.isa, stored_type(node.dtype)

        def registers(end: list[Expr]) -> list[Expr]:
            loaded = []
            for lane in range(0, node.lanes, isa.lanes(dtype)):
                text = isa.counted(isa.moves.load_first, dtype, lane)
                loaded.append(isa.reinterpret(isa.op(text, U8, self._element(node, lane), end[0]), dtype))
            return loaded

        return Recipe([clamp(node.args[1], 0, node.lanes) * dtype.itemsize], registers)

    def _element(self, load: Expr, lane: int) -> Expr:
        return self.selector.element(load.attr[0], stored_type(load.dtype), load.args[0] + load.attr[1][lane])


def _evenly_spaced(elements: Sequence[Element]) -> _Strided | None:
    """None if the distance is a constant, for which the router has better ways."""
    memories, offsets = zip(*elements)
    if len(set(memories)) > 1 or len(offsets) == 1 or (stride := offsets[1] - offsets[0]).is_const:
        return None
    is_even = all(b - a is stride for a, b in pairwise(offsets))
    return _Strided(memories[0], offsets[0], stride, len(offsets)) if is_even else None


def _shuffled(node: Expr) -> Sequence[Expr]:
    return node.args if node.op == "shuffle" else ()


def _single_reads(steps: Sequence[Step], dtype: DType) -> int:
    reads = (step for step in below(*steps) if step.operands and step.operands[0].code == "element")
    return sum(step.code != "channels" and step.data == dtype.itemsize for step in reads)
