"""Vector loads and stores: whole registers where lanes are neighbours, and shuffles where they follow a pattern.

Nothing is read outside the span between the first and last elements that a store's values use.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tdsl.backends.cpu.gathers import Gathers
from tdsl.backends.cpu.masks import as_bytes
from tdsl.backends.cpu.scalar import ctype
from tdsl.backends.cpu.select import Plan, Registers, Selector
from tdsl.lowering.ir import index
from tdsl.lowering.ir.cost import usual_operands
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import Store, Write
from tdsl.lowering.ir.types import BOOL, U8, DType
from tdsl.lowering.machine import BLOCK_BYTES

MAX_WINDOWS = 6  # blocks shuffled together to make one


class Statement(NamedTuple):
    """C with `@0`... for the operands, the last of which is the element that it starts writing at."""

    text: str
    operands: tuple[Expr, ...]
    streaming: str = ""  # the same past the cache
    starts_a_row: bool = True  # otherwise it is aligned if the statement before is


def _as_stored(vector: Expr) -> Expr:
    return as_bytes(vector) if vector.dtype is BOOL else vector


class Memory:
    def __init__(self, selector: Selector, sizes: Mapping[str, Expr]) -> None:
        self.selector = selector
        self.spans: dict[tuple[str, Expr], tuple[int, int]] = {}
        self.gathers = Gathers(selector, sizes)
        selector.plan_memory = self.plan

    def statements(self, store: Store) -> list[Statement]:
        values = [write.value for write in store.writes]
        self.spans = {}
        self.selector.selected.clear()  # how a load is done depends on its neighbours in this store
        certain = list(
            walk(*values, operands=lambda node: node.args[:1] if node.op == "when" else usual_operands(node))
        )
        self.gathers.begin(certain)
        for node in certain:
            if node.op == "load" and node.lanes > 1:
                self.spans[node.attr[0], index.split_constant(node.args[0])[0]] = self.span(node)
        families: dict[tuple[str, Expr, tuple[int, ...]], list[Write]] = defaultdict(list)
        for write in store.writes:
            families[write.memory, index.split_constant(write.offset)[0], write.lane_offsets].append(write)
        return [statement for family in families.values() for statement in self.write(family)]

    def span(self, node: Expr) -> tuple[int, int]:
        base, first = index.split_constant(node.args[0])
        own = first + min(node.attr[1]), first + max(node.attr[1])
        low, high = self.spans.get((node.attr[0], base), own)
        return min(low, own[0]), max(high, own[1])

    def plan(self, node: Expr) -> Plan | None:
        source = node.args[0] if node.op == "cast" else node
        if source.op == "load" and (
            source is node
            or (source.dtype.is_integer and node.dtype.is_integer and node.dtype.bits > source.dtype.bits)
        ):
            lanes, offsets = self.selector.isa.lanes(node.dtype), source.attr[1]
            loaded = [self.load(source, offsets[k : k + lanes], node.dtype) for k in range(0, node.lanes, lanes)]
            if all(loaded):
                return Plan((), lambda: list(filter(None, loaded)))
            return self.selector.each_lane(node, lambda operand: False) if source is node else None
        return self.gathers.plan(node)

    def load(self, node: Expr, offsets: Sequence[int], dtype: DType) -> Expr | None:
        """One register of a load, widened to `dtype`."""
        isa, (base, first), size = self.selector.isa, index.split_constant(node.args[0]), node.dtype.itemsize
        (low, high), wanted = self.span(node), [first + offset for offset in offsets]
        stride, widens = wanted[1] - wanted[0], dtype is not node.dtype

        def at(distance: int) -> Expr:
            return self.selector.element(node.attr[0], node.dtype, base + distance)

        if len(wanted) < isa.lanes(dtype):
            return (
                None if widens else isa.reinterpret(isa.op(isa.LOAD_PART[len(wanted) * size], U8, at(wanted[0])), dtype)
            )
        if stride > 0 and wanted == list(range(wanted[0], wanted[-1] + 1, stride)):
            if stride == 1 and widens:
                return isa.load_widening(at(wanted[0]), dtype)
            if stride == 1:
                which = (wanted[0] - low) // len(wanted) % 4
                in_fours = (
                    high + 1 - low == node.lanes and node.lanes % (4 * len(wanted)) == 0 and _is_run(node.attr[1])
                )
                grouped = isa.load_four(at(wanted[0] - which * len(wanted)), which) if in_fours else None
                return grouped or isa.op(isa.LOAD, dtype, at(wanted[0]))
            whole = stride * isa.lanes(node.dtype)
            start = min(wanted[0] - (wanted[0] - low) % stride, high + 1 - whole)
            if (
                start >= low
                and wanted[0] - start < stride
                and (found := isa.load_strided(at(start), stride, wanted[0] - start))
            ):
                return None if widens else found
        window = BLOCK_BYTES // size
        if high - low + 1 < window or (widens and (node.dtype.is_signed or isa.vector_bytes == BLOCK_BYTES)):
            return None
        per_block = BLOCK_BYTES // dtype.itemsize
        blocks = [wanted[k : k + per_block] for k in range(0, len(wanted), per_block)]
        advance = abs(node.attr[1][per_block % node.lanes] - node.attr[1][0]) or window
        covers = [_cover(block, window, low, high, advance) for block in blocks]
        if max(map(len, covers)) > MAX_WINDOWS:
            return None
        sources = []
        for starts in zip_longest(*covers):
            positions = [
                (lane - start) * size + byte
                if start is not None and 0 <= lane - start < window and byte < size
                else None
                for start, block in zip(starts, blocks)
                for lane in block
                for byte in range(dtype.itemsize)
            ]
            present = [next(s for s in starts if s is not None) if start is None else start for start in starts]
            sources.append((isa.load_blocks([at(start) for start in present]), positions))
        return isa.reinterpret(isa.pick_bytes(sources), dtype)

    def interleave(self, registers: Registers, dtype: DType) -> Registers:
        isa, count, size = self.selector.isa, len(registers), dtype.itemsize
        if count.bit_count() == 1:
            blocks = isa.zip(registers, dtype)
        else:
            blocks = []
            for start in range(0, count * BLOCK_BYTES, BLOCK_BYTES):
                places = [(divmod(byte // size, count), byte % size) for byte in range(start, start + BLOCK_BYTES)]
                picks = [[lane * size + byte if c == k else None for (lane, c), byte in places] for k in range(count)]
                used = [
                    (r, p * (isa.vector_bytes // BLOCK_BYTES)) for r, p in zip(registers, picks) if set(p) != {None}
                ]
                blocks.append(isa.pick_bytes(used))
        return [isa.reinterpret(register, dtype) for register in isa.join_blocks(blocks)]

    def write(self, family: list[Write]) -> Iterator[Statement]:
        """Writes to one memory that differ only by constant distances."""
        family = sorted(family, key=lambda write: index.split_constant(write.offset)[1])
        first, dtype = family[0], U8 if family[0].value.dtype is BOOL else family[0].value.dtype
        if first.value.lanes == 1:
            for write in family:
                yield Statement(
                    "@1 = @0",
                    (self.selector.scalar(write.value), self.selector.element(write.memory, dtype, write.offset)),
                )
            return
        isa, offsets = self.selector.isa, first.lane_offsets
        stride, lanes = offsets[1] - offsets[0], isa.lanes(dtype)
        if len(offsets) < lanes:
            for write in family:
                (register,) = self.selector.registers(_as_stored(write.value))
                operands = (
                    isa.reinterpret(register, U8),
                    self.selector.element(write.memory, dtype, write.offset + offsets[0]),
                )
                yield Statement(isa.STORE_PART[len(offsets) * dtype.itemsize], operands)
            return
        is_even = stride > 0 and offsets == tuple(range(offsets[0], offsets[-1] + 1, stride))
        while family:
            count = (
                stride
                if is_even
                and len(family) >= stride
                and (family[stride - 1].offset - family[0].offset).equals(stride - 1)
                else 0
            )
            group, family = family[: count or 1], family[count or 1 :]
            vectors = [self.selector.registers(_as_stored(w.value)) for w in group]
            vectors = [[isa.reinterpret(register, dtype) for register in registers] for registers in vectors]
            if not count:
                array = self.selector.spilled(vectors[0], dtype)
                for lane, offset in enumerate(offsets):
                    yield Statement(
                        f"@1 = ({ctype(dtype)})@0[{lane}]",
                        (array, self.selector.element(first.memory, dtype, group[0].offset + offset)),
                    )
                continue
            for k, channels in enumerate(zip(*vectors)):
                start = group[0].offset + offsets[0] + k * lanes * count
                if count > 1 and (text := isa.store_interleaved(channels)):
                    yield Statement(text, (*channels, self.selector.element(first.memory, dtype, start)))
                    continue
                for part, register in enumerate(self.interleave(list(channels), dtype) if count > 1 else channels):
                    plain, streaming = (isa.table.spell(text, dtype) for text in (isa.STORE, isa.STREAM))
                    yield Statement(
                        plain,
                        (register, self.selector.element(first.memory, dtype, start + part * lanes)),
                        streaming,
                        k == part == 0,
                    )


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


def _is_run(offsets: Sequence[int]) -> bool:
    return tuple(offsets) == tuple(range(offsets[0], offsets[0] + len(offsets)))
