"""The instructions that move bytes, as an instruction set describes them to the router.

Their code is C in the notation of rows, with `@0` and `@1` for operands.
"""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tdsl.lowering.ir.types import DType
from tdsl.lowering.machine import BLOCK_BYTES


class Shuffle(NamedTuple):
    """An instruction in which unit k of the result takes one of `choices(k)`, among its operands laid end to end.

    The code says how it is told which: by `{indices}`, a register of each unit's place among its choices; by `{bits}`,
    a number with those packed in it; or by `{mask}`, a register with all ones where a unit takes its last choice.
    """

    code: str
    unit: int  # in bytes
    choices: Callable[[int], Sequence[int]]
    cost: float = 1
    zeroes: bool = False  # whether an index of all ones, a mask of none, or a clear bit of `{kept}` gives 0
    period: int = 0  # if the bits choose for only so many units, and the rest do likewise
    dtype: DType | None = None  # of its operands, unless they are unsigned units


class Moves(NamedTuple):
    """A piece is a power of two of bytes. A register is a row of slots for pieces, and `{slot}` numbers one."""

    vector_bytes: int
    shuffles: Sequence[Shuffle]  # among them a blend of bytes, and a shuffle of each block's bytes that zeroes
    union: str  # the bits of @0 or @1
    broadcast: Mapping[int, str]  # by size: the piece at @0, in every slot
    load_low: Mapping[int, str]  # the same in the first slot alone, where that is cheaper
    insert: Mapping[int, str]  # @1 with the piece at @0 in a slot. Less than a block goes only into the first block.
    store: Mapping[int, str]  # a slot of @0 to @1
    # By the least size of element. Counting this register's bytes from `{start}`, those before byte @1.
    load_first: Mapping[int, str]  # from @0, leaving the rest 0
    store_first: Mapping[int, str]  # of @0 to @2
    channels: Sequence[int] = ()  # how many interleaved registers one instruction can load or store
    masked_load: str = ""  # the bytes at @0 whose `{bits}` are set
    masked_store: Mapping[int, str] = MappingProxyType({})  # those bytes of @0 to @1, by the size that they lie within


def own_block(k: int, unit: int) -> range:
    """The units in the same block as unit k."""
    count = BLOCK_BYTES // unit
    return range(k - k % count, k - k % count + count)


def zipped(k: int, unit: int, upper: bool, vector_bytes: int) -> int:
    """Which unit comes k-th, when the lower or upper halves of each block of two registers are interleaved."""
    block = own_block(k, unit)
    return block[(k - block[0] + upper * len(block)) // 2] + k % 2 * vector_bytes // unit


def zip_shuffle(code: str, unit: int, upper: bool, vector_bytes: int) -> Shuffle:
    return Shuffle(code, unit, lambda k: [zipped(k, unit, upper, vector_bytes)])


def slide_shuffle(code: str, distance: int, vector_bytes: int) -> Shuffle:
    """In each block, the first operand's bytes from `distance` on, and then the second's."""

    def choices(k: int) -> list[int]:
        passes_the_end = k % BLOCK_BYTES + distance >= BLOCK_BYTES
        return [k + distance + passes_the_end * (vector_bytes - BLOCK_BYTES)]

    return Shuffle(code, 1, choices)
