"""How AVX-512 moves bytes."""

from collections.abc import Iterator

from tdsl.backends.emit.isa import strided_loads
from tdsl.backends.route.moves import Moves, Shuffle, own_block, zip_shuffle
from tdsl.backends.x86.avx2_moves import ACROSS_BLOCKS, BLEND, BLOCK

WIDTH = 64


def _hidden(block_in_register: str) -> str:
    """gcc 12 and 13 take any blend with it for an insert, and crash unless the mask is an insert's."""
    return f"tdsl_opaque({block_in_register})"


def _blend(unit: int) -> Shuffle:
    return Shuffle(f"_mm512_mask_blend_epi{8 * unit}({{bits}}, @0, @1)", unit, lambda k: (k, k + WIDTH // unit), BLEND)


def _permutes(unit: int) -> Iterator[Shuffle]:
    """Of one register or two, and the same with zeros. Intel's cores take two turns to pick small units from two."""
    units = WIDTH // unit
    for name, operands, count in (("permutexvar", "{indices}, @0", 1), ("permutex2var", "@0, {indices}, @1", 2)):
        cost, choices = ACROSS_BLOCKS if count == 1 or unit >= 4 else 1.9, [range(count * units)] * units
        yield Shuffle(f"_mm512_{name}_epi{8 * unit}({operands})", unit, choices.__getitem__, cost)
        yield Shuffle(f"_mm512_maskz_{name}_epi{8 * unit}({{kept}}, {operands})", unit, choices.__getitem__, cost, True)


SHUFFLES = [
    *map(_blend, (8, 4, 2, 1)),
    Shuffle("_mm512_and_si512(@0, {mask})", 1, lambda k: [k], BLEND, zeroes=True),
    Shuffle("_mm512_shuffle_epi32(@0, (_MM_PERM_ENUM){bits})", 4, lambda k: own_block(k, 4), period=4),
    *(
        zip_shuffle(f"_mm512_unpack{half}_epi{8 * unit}(@0, @1)", unit, half == "hi", WIDTH)
        for unit in (8, 4, 2, 1)
        for half in ("lo", "hi")
    ),
    Shuffle("_mm512_shuffle_epi8(@0, {indices})", 1, lambda k: own_block(k, 1), zeroes=True),
    Shuffle("_mm512_shuffle_i32x4(@0, @1, {bits})", 16, lambda k: range(k // 2 * 4, k // 2 * 4 + 4), ACROSS_BLOCKS),
    *(shuffle for unit in (4, 2) for shuffle in _permutes(unit)),
]

HALF = "_mm256_loadu_si256((const __m256i *)&@0)"
MOVES = Moves(
    WIDTH,
    SHUFFLES,
    load_first={1: "_mm512_maskz_loadu_epi8(tdsl_first_bits(@1 - {start}), &@0)"},
    store_first={1: "_mm512_mask_storeu_epi8(&@2, tdsl_first_bits(@1 - {start}), @0)"},
    union="_mm512_or_si512(@0, @1)",
    broadcast={
        32: f"_mm512_broadcast_i64x4({HALF})",
        16: _hidden(f"_mm512_broadcast_i32x4({BLOCK})"),
        **{size: f"_mm512_set1_epi{8 * size}((int{8 * size}_t)tdsl_load{8 * size}(&@0))" for size in (8, 4, 2, 1)},
    },
    load_low={32: f"_mm512_castsi256_si512({HALF})", 16: f"_mm512_castsi128_si512({BLOCK})"},
    insert={
        32: f"_mm512_inserti64x4(@1, {HALF}, {{slot}})",
        16: _hidden(f"_mm512_inserti32x4(@1, {BLOCK}, {{slot}})"),
        **{
            size: f"_mm512_castsi128_si512(_mm_insert_epi{8 * size}("
            f"_mm512_castsi512_si128(@1), (int{8 * size}_t)tdsl_load{8 * size}(&@0), {{slot}}))"
            for size in (2, 1)
        },
    },
    store={
        32: "_mm256_storeu_si256((__m256i *)&@1, _mm512_extracti64x4_epi64(@0, {slot}))",
        16: "_mm_storeu_si128((__m128i *)&@1, _mm512_extracti32x4_epi32(@0, {slot}))",
        **{
            size: f"tdsl_store{8 * size}(&@1, (uint{8 * size}_t)_mm_extract_epi{8 * size}("
            f"_mm512_extracti32x4_epi32(@0, {{slot}} / {16 // size}), {{slot}} % {16 // size}))"
            for size in (8, 4, 2, 1)
        },
    },
    masked_load="_mm512_maskz_loadu_epi8({bits}, &@0)",
    # A store that spans two cache lines is slow, though its mask leaves one of them out.
    masked_store={
        16: "_mm_mask_storeu_epi8(&@1, {bits}, _mm512_castsi512_si128(@0))",
        32: "_mm256_mask_storeu_epi8(&@1, {bits}, _mm512_castsi512_si256(@0))",
        64: "_mm512_mask_storeu_epi8(&@1, {bits}, @0)",
    },
)
MOVES_WITH_VBMI = MOVES._replace(shuffles=[*SHUFFLES, *_permutes(1)])

_HALVES = [f"_mm256_set_m128i((__m128i)blocks[{k + 1}], (__m128i)blocks[{k}])" for k in (0, 2)]
HELPERS = {
    **strided_loads("__m512i", 4, "_mm512_inserti64x4(_mm512_castsi256_si512({}), {}, 1)".format(*_HALVES)),
    "tdsl_first_bits": """static inline uint64_t tdsl_first_bits(int64_t count) {
    return _bzhi_u64(UINT64_MAX, (unsigned)tdsl_min(tdsl_max(count, 0), 64));
}""",
}
