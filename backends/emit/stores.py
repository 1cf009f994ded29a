"""A store as C statements. Writes at constant distances from each other are arranged in registers together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from tdsl.backends.emit.isa import stored_type
from tdsl.backends.emit.loads import Loads
from tdsl.backends.emit.masks import as_bytes
from tdsl.backends.emit.routed import Routed
from tdsl.backends.emit.select import Registers, Selector
from tdsl.backends.route.pieces import plan_stores
from tdsl.lowering.ir.build import clamp
from tdsl.lowering.ir.expr import Expr, shuffle
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.loops import Store, Write
from tdsl.lowering.ir.types import BOOL, U8


class Statement(NamedTuple):
    """C with `@0`... for the operands, the last of which is the element that it starts writing at."""

    text: str
    operands: tuple[Expr, ...]
    streaming: str = ""  # the same past the cache
    starts_a_row: bool = True  # otherwise it is aligned if the statement before is


def select_values(values: Sequence[Expr], selector: Selector, sizes: Mapping[str, Expr]) -> list[Registers]:
    selector.start_over(Loads(selector, sizes, values).plan)
    return [selector.registers(value) for value in values]


def select_store(store: Store, selector: Selector, sizes: Mapping[str, Expr]) -> list[Statement]:
    """`sizes` says how many elements of each memory may be read, from its first on."""
    parts = [part for write in store.writes for part in _channels(write)]
    if parts and parts[0].value.lanes > 1:
        parts = _joined_copies(parts, selector.isa.STORE_ALIGNMENT)
    selector.start_over(Loads(selector, sizes, [write.value for write in parts]).plan)
    families: dict[object, list[Write]] = defaultdict(list)
    for write in parts:
        is_alone = write.count or write.value.lanes == 1
        families[write if is_alone else (write.memory, split_constant(write.offset)[0])].append(write)
    return [statement for writes in families.values() for statement in _statements(writes, selector)]


def _channels(write: Write) -> list[Write]:
    """Vectors that are interleaved only to be stored are stored one by one, which leaves more ways to do it."""
    value = write.value
    if write.count or value.op != "shuffle" or sorted(value.attr) != list(range(sum(x.lanes for x in value.args))):
        return [write]
    lanes = value.args[0].lanes
    is_moved = any(x.op == "shuffle" or (x.op == "load" and x.attr[1] != tuple(range(lanes))) for x in value.args)
    if is_moved or lanes == 1 or any(x.lanes != lanes for x in value.args):
        return [write]
    offsets = tuple(offset for _, offset in sorted(zip(value.attr, write.lane_offsets)))
    return [Write(write.memory, write.offset, x, offsets[k * lanes :][:lanes]) for k, x in enumerate(value.args)]


def _joined_copies(writes: list[Write], alignment: int) -> list[Write]:
    """Copies of a load that lie end to end become one vector, if only that keeps the stores aligned."""
    first, value = writes[0], writes[0].value
    lanes, size = tuple(range(value.lanes)), value.lanes * value.dtype.itemsize
    if value.op != "load" or value.dtype is BOOL or size % alignment == 0 or len(writes) * size % alignment:
        return writes
    if writes != [Write(first.memory, first.offset + k * value.lanes, value, lanes) for k in range(len(writes))]:
        return writes
    joined = inherit(shuffle([value], lanes * len(writes)), value)
    return [Write(first.memory, first.offset, joined, tuple(range(joined.lanes)))]


def _statements(writes: list[Write], selector: Selector) -> Iterator[Statement]:
    first = writes[0]
    if first.value.lanes == 1:
        return iter([Statement("@1 = @0", (selector.scalar(first.value), _element(first, first.offset, selector)))])
    return _counted(first, first.count, selector) if first.count else _routed(writes, selector)


def _element(write: Write, offset: Expr, selector: Selector) -> Expr:
    return selector.element(write.memory, stored_type(write.value.dtype), offset)


def _stored(write: Write) -> Expr:
    return as_bytes(write.value) if write.value.dtype is BOOL else write.value


def _counted(write: Write, count: Expr, selector: Selector) -> Iterator[Statement]:
    isa, dtype = selector.isa, write.value.dtype
    end = selector.scalar(clamp(count, 0, write.value.lanes) * dtype.itemsize)
    for k, register in enumerate(selector.registers(_stored(write))):
        lane = k * isa.lanes(dtype)
        start = _element(write, write.offset + write.lane_offsets[lane], selector)
        yield Statement(isa.counted(isa.moves.store_first, dtype, lane), (isa.reinterpret(register, U8), end, start))


def _placed(writes: list[Write], routed: Routed) -> dict[int, int]:
    """For each byte that is written, counting from the writes' common base, the address of its value."""
    size, values = writes[0].value.dtype.itemsize, list(map(_stored, writes))
    # The registers are numbered in the order that is best to compute them in: the first of each value, and so on.
    for lane, value in product(range(0, values[0].lanes, routed.isa.vector_bytes // size), values):
        routed.in_registers(value, lane)
    placed: dict[int, int] = {}
    for write, value in zip(writes, values):
        first = split_constant(write.offset)[1]
        for lane, offset in enumerate(write.lane_offsets):
            place, address = (first + offset) * size, routed.in_registers(value, lane)
            placed.update(zip(range(place, place + size), range(address, address + size)))
    return placed


def _by_lanes(write: Write) -> Expr:
    """Stands for the write, among what is done a lane at a time."""
    value = write.value
    return inherit(Expr("write", value.dtype, (value,), write.memory, value.lanes), value)


def _routed(writes: list[Write], selector: Selector) -> Iterator[Statement]:
    isa, routed, dtype = selector.isa, Routed(selector), stored_type(writes[0].value.dtype)
    size, width, base = dtype.itemsize, isa.vector_bytes, split_constant(writes[0].offset)[0]
    puts = plan_stores(_placed(writes, routed), size, routed.sources)
    if 2 * sum(put.size == size for put in puts) > sum(write.value.lanes for write in writes):
        selector.by_lanes += map(_by_lanes, writes)
    plain, streaming = (isa.table.spell(text, dtype) for text in (isa.STORE, isa.STREAM))
    following = None
    for put in puts:
        is_whole = put.size >= width and not put.mask
        registers = [routed.code(step, dtype if is_whole else U8) for step in put.registers]
        operands = *registers, _element(writes[0], base + put.place // size, selector)
        if len(registers) > 1:
            yield Statement(isa.store_channels(registers), operands)
        elif is_whole:
            yield Statement(plain, operands, streaming, put.place != following)
        elif put.mask:
            least = min(span for span in isa.moves.masked_store if span >= put.mask.bit_length())
            yield Statement(isa.moves.masked_store[least].replace("{bits}", hex(put.mask)), operands)
        else:
            yield Statement(isa.moves.store[put.size].replace("{slot}", str(put.slot)), operands)
        following = put.place + put.size
