"""Vector loads and stores: whole registers where lanes are neighbours, and shuffles where they follow a pattern.

Nothing is read outside the span between the first and last elements that a store's values use.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

from tdsl.backends.cgen.code import element
from tdsl.backends.cpu.masks import as_bytes
from tdsl.backends.cpu.scalar import ctype
from tdsl.backends.cpu.select import Plan, Registers, Selector, same_as
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, bitcast, cast, splat
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.loops import Store, Write
from tdsl.lowering.ir.types import BOOL, INDEX, S32, U8, U32, DType, integer
from tdsl.lowering.machine import BLOCK_BYTES

MAX_WINDOWS = 6  # blocks shuffled together to make one


class Statement(NamedTuple):
    """C with `@0`... for the operands, the last of which is the element that it starts writing at."""

    text: str
    operands: tuple[Expr, ...]
    streaming: str = ""  # the same past the cache
    starts_a_row: bool = True  # otherwise it is aligned if the statement before is


def _split(offset: Expr) -> tuple[Expr, int]:
    first = index.constant_term(offset)
    return offset - first, first


def _as_stored(vector: Expr) -> Expr:
    return as_bytes(vector) if vector.dtype is BOOL else vector


def _row_of(gather: Expr) -> tuple[Expr, Expr]:
    """A gather's offsets as a scalar plus a vector."""
    scalar, vector = const(0), gather.args[0]
    while vector.op == "add" and (steady := [arg for arg in vector.args if arg.op in ("splat", "const")]):
        scalar += steady[0].args[0] if steady[0].args else steady[0].attr
        vector = vector.args[vector.args[0] is steady[0]]
    return scalar, vector


class Memory:
    def __init__(self, selector: Selector, sizes: Mapping[str, Expr]) -> None:
        self.selector, self.sizes = selector, sizes
        self.spans: dict[tuple[str, Expr], tuple[int, int]] = {}
        self.columns: dict[tuple[str, Expr, Expr], set[int]] = {}
        selector.plan_memory = self.plan

    def statements(self, store: Store) -> list[Statement]:
        values = [write.value for write in store.writes]
        self.spans, self.columns = {}, defaultdict(set)
        self.selector.selected.clear()  # how a load is done depends on its neighbours in this store
        for node in walk(
            *values, operands=lambda n: n.args[:1] if n.op == "when" else n.args[::2] if n.op == "rarely" else n.args
        ):
            if node.op == "load" and node.lanes > 1:
                self.spans[node.attr[0], _split(node.args[0])[0]] = self.span(node)
            elif node.op == "gather":
                scalar, vector = _row_of(node)
                self.columns[node.attr, _split(scalar)[0], vector].add(_split(scalar)[1])
        families: dict[tuple[str, Expr, tuple[int, ...]], list[Write]] = defaultdict(list)
        for write in store.writes:
            families[write.memory, _split(write.offset)[0], write.lane_offsets].append(write)
        return [statement for family in families.values() for statement in self.write(family)]

    def span(self, node: Expr) -> tuple[int, int]:
        base, first = _split(node.args[0])
        own = first + min(node.attr[1]), first + max(node.attr[1])
        low, high = self.spans.get((node.attr[0], base), own)
        return min(low, own[0]), max(high, own[1])

    def element(self, memory: str, dtype: DType, offset: Expr) -> Expr:
        base, first = _split(offset)
        # With the constant added last, neighbouring elements share the rest of their address.
        whole = Expr("add", INDEX, (base, const(first))) if first and not base.is_const else offset
        return element(memory, dtype, self.selector.scalar(whole))

    def plan(self, node: Expr) -> Plan | None:
        source = node.args[0] if node.op == "cast" else node
        if source.op == "load" and (
            source is node
            or (source.dtype.is_integer and node.dtype.is_integer and node.dtype.bits > source.dtype.bits)
        ):
            lanes, offsets = self.selector.isa.lanes(node.dtype), source.attr[1]
            loaded = [self.load(source, offsets[k : k + lanes], node.dtype) for k in range(0, node.lanes, lanes)]
            if all(loaded):
                return Plan((), lambda: loaded)
            return self.selector.each_lane(node, lambda operand: False) if source is node else None
        if source.op == "gather" and source.dtype is U8 and node.dtype in (S32, U32):
            return self.plan_word(source, node.dtype)
        if node.op == "word":
            (word,) = node.args
            inside = set(walk(word, operands=lambda below: () if below.op == "gather" else below.args))
            return self.selector.each_lane(word, lambda below: below not in inside and below.dtype is not INDEX)
        return self.plan_gather(node) if node.op == "gather" else None

    def plan_word(self, node: Expr, dtype: DType) -> Plan | None:
        """Neighbouring bytes, such as a pixel's channels, are gathered as one word and taken apart as vectors."""
        scalar, vector = _row_of(node)
        base, column = _split(scalar)
        columns = self.columns.get((node.attr, base, vector), {column})
        first = column - (column - min(columns)) % 4
        present = sorted(columns.intersection(range(first, first + 4)))
        if len(present) < 2 or column not in present or not vector.reads_memory:
            return None
        gathers = [Expr("gather", U8, (splat(base + k, node.lanes) + vector,), node.attr, node.lanes) for k in present]
        parts = [cast(gather, U32) << 8 * (k - first) for k, gather in zip(present, gathers)]
        word = Expr("word", U32, (reduce(or_, parts),), None, node.lanes)
        shifted = word >> 8 * (column - first) if column > first else word
        return same_as(bitcast(shifted if column == present[-1] else shifted & 0xFF, dtype))

    def load(self, node: Expr, offsets: Sequence[int], dtype: DType) -> Expr | None:
        """One register of a load, widened to `dtype`."""
        isa, (base, first), size = self.selector.isa, _split(node.args[0]), node.dtype.itemsize
        (low, high), wanted = self.span(node), [first + offset for offset in offsets]
        stride, widens = wanted[1] - wanted[0], dtype is not node.dtype

        def at(distance: int) -> Expr:
            return self.element(node.attr[0], node.dtype, base + distance)

        if len(wanted) < isa.lanes(dtype):
            return (
                None if widens else isa.reinterpret(isa.op(isa.LOAD_PART[len(wanted) * size], U8, at(wanted[0])), dtype)
            )
        if stride > 0 and wanted == list(range(wanted[0], wanted[-1] + 1, stride)):
            if stride == 1:
                return isa.load_widening(at(wanted[0]), dtype) if widens else isa.op(isa.LOAD, dtype, at(wanted[0]))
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

    def plan_gather(self, node: Expr) -> Plan:
        isa, dtype, (scalar, vector) = self.selector.isa, node.dtype, _row_of(node)
        positions, size = vector.args[0] if vector.op == "cast" else None, self.sizes[node.attr]

        def at(distance: Expr | int) -> Expr:
            return self.element(node.attr, dtype, scalar + distance)

        if (
            positions
            and positions.dtype is U8
            and dtype.bits == 8
            and size.is_const
            and (size.attr % 256 == index.content(scalar) % 256 == 0 < size.attr)
        ):
            return Plan(
                [positions], lambda registers: [isa.reinterpret(isa.look_up(at, each), dtype) for each in registers]
            )
        if (
            positions
            and positions.dtype.is_integer
            and S32.min <= positions.dtype.min < positions.dtype.max <= S32.max
            and dtype.bits == 32
            and isa.GATHER
        ):
            wide = Expr("cast", S32, (positions,), None, node.lanes) if positions.dtype is not S32 else positions
            return Plan(
                [wide],
                lambda registers: [isa.reinterpret(isa.op(isa.GATHER, S32, at(0), each), dtype) for each in registers],
            )
        if (transposed := self.transposed(node)) is not None:
            return Plan((), lambda: transposed)
        return self.selector.each_lane(node, lambda operand: operand is not node and operand.dtype is not INDEX)

    def transposed(self, node: Expr) -> Registers | None:
        """A gather at even distances is one column of a block, if its neighbours are gathered too."""
        isa, dtype, (scalar, vector) = self.selector.isa, node.dtype, _row_of(node)
        (base, column), side = _split(scalar), BLOCK_BYTES // dtype.itemsize
        columns = self.columns.get((node.attr, base, vector), {column})
        first = column - (column - min(columns)) % side
        if not columns.issuperset(range(first, first + side)) or (rows := _lane_values(vector)) is None:
            return None
        registers = []
        for k in range(0, node.lanes, isa.lanes(dtype)):
            starts = [self.element(node.attr, dtype, base + first + row) for row in rows[k : k + isa.lanes(dtype)]]
            block = self.zip([isa.load_blocks(starts[row::side]) for row in range(side)], dtype)
            registers.append(isa.reinterpret(block[column - first], dtype))
        return registers

    def zip(self, registers: Registers, dtype: DType) -> Registers:
        """Interleaves a power of two of registers, within each block."""
        isa, bits, half = self.selector.isa, integer(dtype.bits, False), len(registers) // 2
        registers = [isa.reinterpret(register, bits) for register in registers]
        for _ in range(half.bit_length()):
            registers = [
                isa.op(text, bits, a, b) for a, b in zip(registers[:half], registers[half:]) for text in isa.ZIP
            ]
        return registers

    def interleave(self, registers: Registers, dtype: DType) -> Registers:
        isa, count, size = self.selector.isa, len(registers), dtype.itemsize
        if count.bit_count() == 1:
            blocks = self.zip(registers, dtype)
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
        family = sorted(family, key=lambda write: _split(write.offset)[1])
        first, dtype = family[0], U8 if family[0].value.dtype is BOOL else family[0].value.dtype
        if first.value.lanes == 1:
            for write in family:
                yield Statement(
                    "@1 = @0", (self.selector.scalar(write.value), self.element(write.memory, dtype, write.offset))
                )
            return
        isa, offsets = self.selector.isa, first.lane_offsets
        stride, lanes = offsets[1] - offsets[0], isa.lanes(dtype)
        if len(offsets) < lanes:
            for write in family:
                (register,) = self.selector.registers(_as_stored(write.value))
                operands = isa.reinterpret(register, U8), self.element(write.memory, dtype, write.offset + offsets[0])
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
                        (array, self.element(first.memory, dtype, group[0].offset + offset)),
                    )
                continue
            for k, channels in enumerate(zip(*vectors)):
                start = group[0].offset + offsets[0] + k * lanes * count
                if count > 1 and (text := isa.store_interleaved(channels)):
                    yield Statement(text, (*channels, self.element(first.memory, dtype, start)))
                    continue
                for part, register in enumerate(self.interleave(list(channels), dtype) if count > 1 else channels):
                    plain, streaming = (isa.table.spell(text, dtype) for text in (isa.STORE, isa.STREAM))
                    yield Statement(
                        plain,
                        (register, self.element(first.memory, dtype, start + part * lanes)),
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


def _lane_values(vector: Expr) -> list[Expr] | None:
    """Each lane of a vector of indices that is made of scalars and constants alone."""
    lanes: dict[Expr, list[Expr]] = {}
    for node in walk(vector, operands=lambda node: () if node.op == "splat" else node.args):
        if node.op in ("splat", "const"):
            lanes[node] = [node.args[0] if node.args else const(node.attr)] * node.lanes
        elif node.op == "vector":
            lanes[node] = [const(value) for value in node.attr]
        elif node.op in ("add", "sub", "mul") and node.dtype is INDEX:
            lanes[node] = [apply(node.op, *args) for args in zip(*(lanes[arg] for arg in node.args))]
        else:
            return None
    return lanes[vector]
