"""Vector loads: whole registers where lanes are neighbours, and shuffles where they follow a pattern.

Nothing is read outside the span between the first and last elements that a store's values use.
"""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from tdsl.backends.emit.gathers import Gathers
from tdsl.backends.emit.select import Recipe, Selector
from tdsl.lowering.analysis.cost import certain_operands
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.types import U8, DType
from tdsl.lowering.machine import BLOCK_BYTES

MAX_WINDOWS = 6  # blocks shuffled together to make one


class Loads:
    """Plans the loads and gathers of one store, in which neighbours share what they read."""

    def __init__(self, selector: Selector, sizes: Mapping[str, Expr], values: Sequence[Expr]) -> None:
        certain = list(walk(*values, operands=certain_operands))
        self.selector, self.gathers = selector, Gathers(selector, sizes, certain)
        self.spans: dict[tuple[str, Expr], tuple[int, int]] = {}
        for node in certain:
            if node.op == "load" and node.lanes > 1:
                self.spans[node.attr[0], split_constant(node.args[0])[0]] = self.span(node)

    def span(self, node: Expr) -> tuple[int, int]:
        base, first = split_constant(node.args[0])
        own = first + min(node.attr[1]), first + max(node.attr[1])
        low, high = self.spans.get((node.attr[0], base), own)
        return min(low, own[0]), max(high, own[1])

    def plan(self, node: Expr) -> Recipe | None:
        source = node.args[0] if node.op == "cast" else node
        widens = source.dtype.is_integer and node.dtype.is_integer and node.dtype.bits > source.dtype.bits
        if source.op != "load" or not (source is node or widens):
            return self.gathers.plan(node)
        load, lanes = _Load(source, self.span(source), self.selector), self.selector.isa.lanes(node.dtype)
        registers = [load.register(load.wanted[k : k + lanes], node.dtype) for k in range(0, node.lanes, lanes)]
        if all(registers):
            return Recipe((), lambda: list(filter(None, registers)))
        return None if widens else self.selector.each_lane(node, lambda operand: False)


class _Load:
    """Positions count elements from the part of the offset that is not a constant."""

    def __init__(self, node: Expr, span: tuple[int, int], selector: Selector) -> None:
        self.node, self.selector, self.isa = node, selector, selector.isa
        self.low, self.high = span
        self.base, first = split_constant(node.args[0])
        self.wanted = [first + offset for offset in node.attr[1]]

    def at(self, position: int) -> Expr:
        return self.selector.element(self.node.attr[0], self.node.dtype, self.base + position)

    def register(self, wanted: list[int], dtype: DType) -> Expr | None:
        """These elements, widened to `dtype`."""
        isa, first, stride, widens = self.isa, wanted[0], wanted[1] - wanted[0], dtype is not self.node.dtype
        if len(wanted) < isa.lanes(dtype) and widens:
            return None
        if len(wanted) < isa.lanes(dtype):
            return isa.reinterpret(isa.op(isa.LOAD_PART[len(wanted) * dtype.itemsize], U8, self.at(first)), dtype)
        is_even = stride > 0 and wanted == list(range(first, wanted[-1] + 1, stride))
        if is_even and stride == 1:
            return isa.load_widening(self.at(first), dtype) if widens else self.contiguous(first)
        if is_even and (channel := self.channel(first, stride)):
            return None if widens else channel
        return self.shuffled(wanted, dtype)

    def contiguous(self, first: int) -> Expr:
        dtype, lanes = self.node.dtype, self.isa.lanes(self.node.dtype)
        which = (first - self.low) // lanes % 4
        in_fours = self.node.lanes % (4 * lanes) == 0 and self.wanted == list(range(self.low, self.high + 1))
        grouped = self.isa.load_four(self.at(first - which * lanes), which) if in_fours else None
        return grouped or self.isa.op(self.isa.LOAD, dtype, self.at(first))

    def channel(self, first: int, stride: int) -> Expr | None:
        start = min(first - (first - self.low) % stride, self.high + 1 - stride * self.isa.lanes(self.node.dtype))
        is_inside = start >= self.low and first - start < stride
        return self.isa.load_strided(self.at(start), stride, first - start) if is_inside else None

    def shuffled(self, wanted: list[int], dtype: DType) -> Expr | None:
        """Each block of the register from a few windows of memory. Bytes that are left 0 widen unsigned elements."""
        isa, own = self.isa, self.node.dtype
        window, per_block = BLOCK_BYTES // own.itemsize, BLOCK_BYTES // dtype.itemsize
        cannot_widen = own.is_signed or isa.vector_bytes == BLOCK_BYTES
        if self.high - self.low + 1 < window or (dtype is not own and cannot_widen):
            return None
        blocks = [wanted[k : k + per_block] for k in range(0, len(wanted), per_block)]
        advance = abs(self.wanted[per_block % len(self.wanted)] - self.wanted[0]) or window
        covers = [_cover(block, window, self.low, self.high, advance) for block in blocks]
        if max(map(len, covers)) > MAX_WINDOWS:
            return None

        def bytes_of(position: int, start: int | None) -> list[int | None]:
            if start is None or not 0 <= position - start < window:
                return [None] * dtype.itemsize
            return [(position - start) * own.itemsize + k if k < own.itemsize else None for k in range(dtype.itemsize)]

        sources = []
        for starts in zip_longest(*covers):
            picks = [byte for start, block in zip(starts, blocks) for each in block for byte in bytes_of(each, start)]
            spare = next(start for start in starts if start is not None)
            sources.append((isa.load_blocks([self.at(spare if start is None else start) for start in starts]), picks))
        return isa.reinterpret(isa.pick_bytes(sources), dtype)


def _cover(wanted: Sequence[int], window: int, low: int, high: int, advance: int) -> list[int]:
    """The starts of few windows that hold the wanted elements, where possible the same ones as for other channels."""

    def from_start(start: int) -> list[int]:
        starts: list[int] = []
        for position in sorted(wanted):
            if not starts or position >= starts[-1] + window:
                start += (position - start) // window * window
                starts.append(min(start, high + 1 - window))
        return starts

    return min(from_start(min(wanted) - (min(wanted) - low) % advance), from_start(min(wanted)), key=len)
