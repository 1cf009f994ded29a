"""What a vector instruction set provides besides its table: registers, and ways to move data between lanes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from tdsl.backends.description import Feature
from tdsl.backends.emit.code import code
from tdsl.backends.emit.masks import MASKS, mask
from tdsl.backends.emit.scalar import SCALAR, literal
from tdsl.backends.emit.table import Table
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import U8, DType, integer

Locate = Callable[[int], Expr]  # the element at a constant distance from some start


class Isa(ABC):
    """The capitals are C in the notation of rows, with `@0` and `@1` for operands."""

    header: str
    vector_bytes: int
    table: Table
    helpers: Mapping[str, str] = MappingProxyType({})  # C functions, by name
    scalar_table = SCALAR
    masks, test_mask = MASKS, staticmethod(mask)  # how bools are held, and what `ANY` takes
    LOAD: str
    STORE: str  # of @0 at the element @1
    LOAD_PART: Mapping[int, str]  # so many bytes into the low end of a register
    STORE_PART: Mapping[int, str]
    STREAM = ""  # the same past the cache, at an aligned element
    FENCE = ""
    SPLAT: str
    CONSTANTS: str
    FIRST_LANE: str
    ANY: str  # whether a mask of bytes has a lane set
    WIDENING_SUMS: tuple[str, ...] = ()  # of neighbouring lanes of @0; and the same added to @1
    ZIP: tuple[str, str]  # the lower and upper halves of each block of two registers, interleaved
    SHUFFLE: str  # each block's bytes of @0 by the positions in @1; 255 gives 0
    MERGE_SHUFFLE: str  # @2 with those bytes put in
    GATHER = ""  # 32-bit elements at 32-bit distances @1 from the element @0

    def __init__(self, features: Sequence[Feature] = ()) -> None:
        self.features = {feature.name for feature in features}
        added = [row for feature in reversed(features) for row in feature.rows]
        self.table = Table([*added, *self.table.rows], self.table.spellings)

    @abstractmethod
    def register_type(self, dtype: DType) -> str: ...

    @abstractmethod
    def reinterpret(self, register: Expr, dtype: DType) -> Expr: ...

    @abstractmethod
    def load_blocks(self, starts: Sequence[Expr]) -> Expr:
        """Bytes, each block from its own element."""

    @abstractmethod
    def join_blocks(self, registers: Sequence[Expr]) -> list[Expr]:
        """Registers that hold all the first blocks in order, then all the second ones."""

    @abstractmethod
    def join_words(self, words: Sequence[Expr]) -> Expr:
        """A register of u32 scalars."""

    @abstractmethod
    def shift_down(self, register: Expr, distance: int) -> Expr:
        """Bytes, with the lane at each multiple of twice this distance replaced by the one that far above it."""

    @abstractmethod
    def in_pairs(self, op: str, a: Expr, b: Expr) -> Expr:
        """The sum or product of each pair of neighbouring lanes of two registers of floats."""

    @abstractmethod
    def look_up(self, table: Locate, positions: Expr) -> Expr:
        """Bytes from a table of 256."""

    def across(self, op: str, register: Expr) -> Expr | None:
        """All its lanes combined into a scalar, where an instruction does that."""
        return None

    def load_four(self, start: Expr, which: int) -> Expr | None:
        """One of four consecutive registers, where an instruction reads them all."""
        return None

    def load_widening(self, start: Expr, dtype: DType) -> Expr | None:
        return None

    def load_strided(self, start: Expr, stride: int, channel: int) -> Expr | None:
        """One of `stride` interleaved channels, where an instruction reads them all."""
        return None

    def store_interleaved(self, registers: Sequence[Expr]) -> str | None:
        """C that stores the registers `@0`... interleaved at the element after them, where an instruction does."""
        return None

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def count(self, vector: Expr) -> int:
        """Its registers. A vector that is shorter than one fills the low end."""
        return -(-vector.lanes // self.lanes(vector.dtype))

    def op(self, text: str, dtype: DType, *args: Expr) -> Expr:
        return code(self.table.spell(text, dtype), dtype, self.register_type(dtype), *args, lanes=self.lanes(dtype))

    def constants(self, values: Sequence[float], dtype: DType) -> Expr:
        return self.op(self.CONSTANTS.replace("@0", ", ".join(self.spell_lane(v, dtype) for v in values)), dtype)

    def spell_lane(self, value: float, dtype: DType) -> str:
        return literal(value, dtype)

    def zip(self, registers: list[Expr], dtype: DType) -> list[Expr]:
        """Interleaves a power of two of registers, within each block."""
        bits, half = integer(dtype.bits, False), len(registers) // 2
        registers = [self.reinterpret(register, bits) for register in registers]
        for _ in range(half.bit_length()):
            pairs = zip(registers[:half], registers[half:])
            registers = [self.op(text, bits, a, b) for a, b in pairs for text in self.ZIP]
        return registers

    def pick_bytes(self, sources: Sequence[tuple[Expr, Sequence[int | None]]]) -> Expr:
        """From each register, the bytes at the given positions within their blocks. The rest are 0."""
        result = None
        for register, positions in sources:
            args = self.reinterpret(register, U8), self.constants([255 if p is None else p for p in positions], U8)
            result = self.op(self.MERGE_SHUFFLE, U8, *args, result) if result else self.op(self.SHUFFLE, U8, *args)
        assert result
        return result
