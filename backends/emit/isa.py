"""What a vector instruction set provides besides its table: registers, and ways to move data between lanes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

from tdsl.backends.description import Feature
from tdsl.backends.emit.code import code
from tdsl.backends.emit.masks import MASKS, mask
from tdsl.backends.emit.scalar import SCALAR, ctype, literal
from tdsl.backends.emit.table import Table
from tdsl.backends.route.moves import Moves
from tdsl.backends.route.permute import Permuter
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import BOOL, INDEX, S64, U8, DType
from tdsl.lowering.machine import BLOCK_BYTES

Locate = Callable[[int], Expr]  # the element at a constant distance from some start
STRIDED_SIZES = 1, 2  # of the elements that `strided_loads` are for


def stored_type(dtype: DType) -> DType:
    """The type of the registers that hold it, on the way to or from memory."""
    return {BOOL: U8, INDEX: S64}.get(dtype, dtype)


def strided_loads(register: str, blocks: int, joined: str) -> dict[str, str]:
    """Helpers that load `count` lanes `step` bytes apart. `joined` makes the register of `blocks[0]` and so on."""
    text = f"""static inline {register} tdsl_strided$b(const void *start, int64_t step, int count) {{
    typedef uint$b_t block __attribute__((vector_size(16)));
    block blocks[{blocks}];
    uintptr_t at = (uintptr_t)start;
    _Pragma("GCC unroll 4") for (int j = 0; j < {blocks}; j++) {{
        block lanes = {{0}};
        _Pragma("GCC unroll 16") for (int k = 0; k < $l; k++, at += (uintptr_t)step) {{
            if (j * $l + k >= count) break;
            __asm__("" : "+r"(at)); /* Or gcc would keep each multiple of the step in a variable. */
            lanes[k] = tdsl_load$b((const void *)at);
        }}
        blocks[j] = lanes;
    }}
    return {joined};
}}"""
    return {
        f"tdsl_strided{8 * size}": text.replace("$b", str(8 * size)).replace("$l", str(BLOCK_BYTES // size))
        for size in STRIDED_SIZES
    }


class Isa(ABC):
    """The capitals are C in the notation of rows, with `@0` and `@1` for operands."""

    vector_bytes: int
    table: Table
    moves: Moves
    helpers: Mapping[str, str] = MappingProxyType({})  # C functions, by name
    scalar_table = SCALAR
    masks, test_mask = MASKS, staticmethod(mask)  # how bools are held, and what `ANY` takes
    LOAD: str
    STORE: str  # of @0 at the element @1
    KEEP_STORED = ""  # follows it where loading each lane again is quicker than taking it from the register
    STREAM = ""  # a store past the cache, at an aligned element
    FENCE = ""  # ends a task that has made such stores
    STORE_ALIGNMENT = 1  # a whole register is stored more slowly at an address that is not a multiple of this
    WRITES_AHEAD = False  # whether it pays to ask for a line before storing to it
    REGISTERS: tuple[str, ...]  # as inline assembly names those for vectors
    SPLAT: str
    CONSTANTS: str
    FIRST_LANE: str
    ANY: str  # whether a mask of bytes has a lane set
    WIDENING_SUMS: tuple[str, ...] = ()  # of neighbouring lanes of @0; and the same added to @1
    PAIRWISE_SUM = ""  # of the neighbouring lanes of @0, and then of @1
    GATHER = ""  # 32-bit elements at 32-bit distances @1 from the element @0
    # The same where they may well be near each other, and @0 is element @2 of the @3 that may be read.
    GATHER_NEAR = ""
    PICKS_FROM_TWO = False  # registers at once, which makes that quicker than loading each lane's neighbours together
    GATHER_WORDS_NEAR = ""  # as GATHER_NEAR, counting in bytes

    def __init__(self, features: Sequence[Feature] = ()) -> None:
        self.features = {feature.name for feature in features}
        added = [row for feature in reversed(features) for row in feature.rows]
        self.table = Table([*added, *self.table.rows], self.table.spellings)

    @abstractmethod
    def register_type(self, dtype: DType) -> str: ...

    @abstractmethod
    def bit_cast(self, source: DType, target: DType) -> str:
        """Code that takes the register @0 as one of another type."""

    @abstractmethod
    def look_up(self, table: Locate, positions: Expr) -> Expr:
        """Bytes from a table of 256."""

    def variable_type(self, dtype: DType) -> str:
        """That of a register which a loop carries."""
        return self.register_type(dtype)

    def across(self, op: str, register: Expr) -> Expr | None:
        """All its lanes combined into a scalar, where an instruction does that."""
        return None

    def load_four(self, start: Expr, which: int) -> Expr | None:
        """One of four consecutive registers, where an instruction reads them all."""
        return None

    def load_widening(self, start: Expr, dtype: DType) -> Expr | None:
        return None

    def load_channels(self, start: Expr, count: int) -> Expr:
        """Interleaved registers, as `val[0]` and so on. The count is one of `moves.channels`."""
        raise NotImplementedError

    def store_channels(self, registers: Sequence[Expr]) -> str:
        """C that stores the registers `@0`... interleaved at the element after them."""
        raise NotImplementedError

    @cached_property
    def permute(self) -> Permuter:
        return Permuter(self.moves)

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def count(self, vector: Expr) -> int:
        """Its registers. The last may have spare lanes at its high end, which hold anything."""
        return -(-vector.lanes // self.lanes(vector.dtype))

    def op(self, text: str, dtype: DType, *args: Expr) -> Expr:
        return code(self.table.spell(text, dtype), dtype, self.register_type(dtype), *args, lanes=self.lanes(dtype))

    def reinterpret(self, register: Expr, dtype: DType) -> Expr:
        if register.op == "code" and len(register.args) == 1 and register.attr[1] != self.register_type(dtype):
            (inner,) = register.args
            is_cast = inner.lanes > 1 and register.attr[0] == self.bit_cast(inner.dtype, register.dtype)
            register = inner if is_cast else register
        if register.attr[1] == self.register_type(dtype):
            return register
        return self.op(self.bit_cast(register.dtype, dtype), dtype, register)

    def first_lane(self, register: Expr, dtype: DType) -> Expr:
        text = self.table.spell(self.FIRST_LANE, stored_type(dtype))
        return code(f"({ctype(dtype)}){text}", dtype, ctype(dtype), self.reinterpret(register, stored_type(dtype)))

    def counted(self, forms: Mapping[int, str], dtype: DType, lane: int) -> str:
        """The best of `moves.load_first` or `moves.store_first`, for the register that starts at this lane."""
        code = forms[max(size for size in forms if size <= dtype.itemsize)]
        return code.replace("{start}", str(lane * dtype.itemsize))

    def constants(self, values: Sequence[float], dtype: DType) -> Expr:
        return self.op(self.CONSTANTS.replace("@0", ", ".join(self.spell_lane(v, dtype) for v in values)), dtype)

    def spell_lane(self, value: float, dtype: DType) -> str:
        return literal(value, dtype)
