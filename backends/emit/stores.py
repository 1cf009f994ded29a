"""A store as C statements. Channels that lie side by side in memory are interleaved in registers first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tdsl.backends.emit.isa import Isa
from tdsl.backends.emit.loads import Loads
from tdsl.backends.emit.masks import as_bytes
from tdsl.backends.emit.select import Registers, Selector
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.loops import Store, Write
from tdsl.lowering.ir.types import BOOL, U8, DType
from tdsl.lowering.machine import BLOCK_BYTES


class Statement(NamedTuple):
    """C with `@0`... for the operands, the last of which is the element that it starts writing at."""

    text: str
    operands: tuple[Expr, ...]
    streaming: str = ""  # the same past the cache
    starts_a_row: bool = True  # otherwise it is aligned if the statement before is


def select_store(store: Store, selector: Selector, sizes: Mapping[str, Expr]) -> list[Statement]:
    """`sizes` has each memory's count of elements, or 0 if it has gaps."""
    selector.start_over(Loads(selector, sizes, [write.value for write in store.writes]).plan)
    families: dict[tuple[str, Expr, tuple[int, ...]], list[Write]] = defaultdict(list)
    for write in store.writes:
        families[write.memory, split_constant(write.offset)[0], write.lane_offsets].append(write)
    return [statement for family in families.values() for statement in _Family(family, selector).statements()]


class _Family:
    """Writes to one memory that differ only by constant distances."""

    def __init__(self, writes: list[Write], selector: Selector) -> None:
        self.writes, self.selector = sorted(writes, key=lambda write: split_constant(write.offset)[1]), selector
        self.offsets = writes[0].lane_offsets
        self.dtype = U8 if writes[0].value.dtype is BOOL else writes[0].value.dtype

    def at(self, write: Write, distance: int) -> Expr:
        return self.selector.element(write.memory, self.dtype, write.offset + distance)

    def registers(self, write: Write) -> Registers:
        stored = as_bytes(write.value) if write.value.dtype is BOOL else write.value
        return [self.selector.isa.reinterpret(register, self.dtype) for register in self.selector.registers(stored)]

    def statements(self) -> Iterator[Statement]:
        writes, offsets = self.writes, self.offsets
        if len(offsets) == 1:
            for write in writes:
                yield Statement("@1 = @0", (self.selector.scalar(write.value), self.at(write, 0)))
            return
        stride = offsets[1] - offsets[0]
        is_even = stride > 0 and offsets == tuple(range(offsets[0], offsets[-1] + 1, stride))
        while writes:
            if is_even and len(writes) >= stride and (writes[stride - 1].offset - writes[0].offset).equals(stride - 1):
                yield from self.side_by_side(writes[:stride])
                writes = writes[stride:]
            else:
                array = self.selector.spilled(self.registers(writes[0]), self.dtype)
                yield from (Statement(f"@1 = @0[{k}]", (array, self.at(writes[0], d))) for k, d in enumerate(offsets))
                writes = writes[1:]

    def side_by_side(self, writes: list[Write]) -> Iterator[Statement]:
        isa, dtype, count = self.selector.isa, self.dtype, len(writes)
        plain, streaming = (isa.table.spell(text, dtype) for text in (isa.STORE, isa.STREAM))
        for k, channels in enumerate(zip(*map(self.registers, writes))):
            start = self.offsets[0] + k * count * isa.lanes(dtype)
            if len(self.offsets) < isa.lanes(dtype):
                operands = isa.reinterpret(channels[0], U8), self.at(writes[0], start)
                yield Statement(isa.STORE_PART[len(self.offsets) * dtype.itemsize], operands)
            elif count > 1 and (text := isa.store_interleaved(channels)):
                yield Statement(text, (*channels, self.at(writes[0], start)))
            else:
                for part, register in enumerate(_interleaved(list(channels), dtype, isa) if count > 1 else channels):
                    operands = register, self.at(writes[0], start + part * isa.lanes(dtype))
                    yield Statement(plain, operands, streaming, k == part == 0)


def _interleaved(registers: Registers, dtype: DType, isa: Isa) -> Registers:
    count, size, per_register = len(registers), dtype.itemsize, isa.vector_bytes // BLOCK_BYTES

    def block(start: int) -> Expr:
        places = [(divmod(byte // size, count), byte % size) for byte in range(start, start + BLOCK_BYTES)]
        picks = [[lane * size + byte if c == k else None for (lane, c), byte in places] for k in range(count)]
        return isa.pick_bytes([(r, p * per_register) for r, p in zip(registers, picks) if set(p) != {None}])

    is_power_of_two = count.bit_count() == 1
    blocks = isa.zip(registers, dtype) if is_power_of_two else [block(k * BLOCK_BYTES) for k in range(count)]
    return [isa.reinterpret(register, dtype) for register in isa.join_blocks(blocks)]
