"""How NEON moves bytes."""

from collections.abc import Iterator

from tdsl.backends.emit.isa import strided_loads
from tdsl.backends.route.moves import Moves, Shuffle, slide_shuffle, zip_shuffle

WIDTH = 16
SIZES = 8, 4, 2, 1


def _fixed_patterns(unit: int, second: bool) -> Iterator[Shuffle]:
    operands = f"{1 + second}q_$t(@0, @1)"
    yield zip_shuffle(f"vzip{operands}", unit, second, WIDTH)
    if unit < 8:
        yield Shuffle(f"vuzp{operands}", unit, lambda k: [2 * k + second])
        yield Shuffle(f"vtrn{operands}", unit, lambda k: [k - k % 2 + second + k % 2 * WIDTH // unit])


def _reversal(unit: int, group: int) -> Shuffle:
    return Shuffle(f"vrev{8 * group}q_$t(@0)", unit, lambda k: [k ^ (group // unit - 1)])


def _duplicate(unit: int) -> Shuffle:
    return Shuffle("vdupq_laneq_$t(@0, {bits})", unit, lambda k: range(WIDTH // unit), period=1)


def _table(count: int) -> Shuffle:
    """Cores take a turn for each register of the table, or for each two."""
    operands = ", ".join(f"@{k}" for k in range(count))
    table = f"((uint8x16x{count}_t){{{{{operands}}}}})" if count > 1 else operands
    return Shuffle(f"vqtbl{count}q_u8({table}, {{indices}})", 1, lambda k: range(count * WIDTH), count, zeroes=True)


SHUFFLES = [
    *(shuffle for unit in SIZES for second in (False, True) for shuffle in _fixed_patterns(unit, second)),
    *(slide_shuffle(f"vextq_u8(@0, @1, {distance})", distance, WIDTH) for distance in range(1, WIDTH)),
    *map(_duplicate, SIZES),
    *(_reversal(unit, group) for unit in SIZES for group in SIZES if group > unit),
    Shuffle("vandq_u8(@0, {mask})", 1, lambda k: [k], zeroes=True),
    Shuffle("vbslq_u8({mask}, @1, @0)", 1, lambda k: (k, k + WIDTH)),
    *map(_table, (1, 2, 3, 4)),
    Shuffle("vqtbx1q_u8(@1, @0, {indices})", 1, lambda k: (*range(WIDTH), k + WIDTH), 1.25),
]


def _as_bytes(size: int, code: str) -> str:
    return f"vreinterpretq_u8_u{8 * size}({code})" if size > 1 else code


def _as_pieces(size: int, operand: str) -> str:
    return f"vreinterpretq_u{8 * size}_u8({operand})" if size > 1 else operand


MOVES = Moves(
    WIDTH,
    SHUFFLES,
    load_first={1: "tdsl_load_first(&@0, @1 - {start})"},
    store_first={1: "tdsl_store_first(&@2, @0, @1 - {start})"},
    union="vorrq_u8(@0, @1)",
    broadcast={n: _as_bytes(n, f"vdupq_n_u{8 * n}(tdsl_load{8 * n}(&@0))") for n in SIZES},
    load_low={8: "vcombine_u8(vld1_u8((const uint8_t *)&@0), vdup_n_u8(0))"},
    insert={
        n: _as_bytes(n, f"vsetq_lane_u{8 * n}(tdsl_load{8 * n}(&@0), {_as_pieces(n, '@1')}, {{slot}})") for n in SIZES
    },
    store={n: f"tdsl_store{8 * n}(&@1, vgetq_lane_u{8 * n}({_as_pieces(n, '@0')}, {{slot}}))" for n in SIZES},
    channels=(2, 3, 4),
)

HELPERS = {
    **strided_loads("uint$bx$l_t", 1, "(uint$bx$l_t)blocks[0]"),
    "tdsl_load_first": """static inline uint8x16_t tdsl_load_first(const void *start, int64_t count) {
    const uint8_t *from = (const uint8_t *)start;
    if (count >= 16) return vld1q_u8(from);
    if (count >= 8) return vcombine_u8(vld1_u8(from), vcreate_u8(tdsl_load_up_to_7(from + 8, count - 8)));
    return vcombine_u8(vcreate_u8(tdsl_load_up_to_7(from, count)), vdup_n_u8(0));
}""",
    "tdsl_store_first": """static inline void tdsl_store_first(void *start, uint8x16_t bytes, int64_t count) {
    uint8_t *to = (uint8_t *)start;
    if (count >= 16) {
        vst1q_u8(to, bytes);
    } else if (count > 0) {
        if (count & 8) vst1_u8(to, vget_low_u8(bytes)), bytes = vextq_u8(bytes, bytes, 8), to += 8;
        tdsl_store_up_to_7(to, vgetq_lane_u64(vreinterpretq_u64_u8(bytes), 0), count & 7);
    }
}""",
}
