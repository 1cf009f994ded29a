"""The x86-64 CPUs."""

from tdsl.backends.description import Cpu, Feature
from tdsl.backends.emit.rows import Row
from tdsl.lowering.machine import Machine

# gcc then runs long chains of instructions side by side, as it does on Arm.
_SCHEDULING = ("-fschedule-insns", "-fsched-pressure")
# This pass goes back over the block after each blend that it merges, which for a thousand takes minutes.
# Other functions need it: it folds loads into broadcasts, without which a tile is a quarter slower.
_WITHOUT_COMBINING = ("-fdisable-rtl-combine",)

AVX2 = Cpu(
    Machine("avx2", vector_bytes=32, has_short_dot=True, has_float_extremes=False),
    architecture="x86_64",
    isa="tdsl.backends.x86.avx2.Avx2",
    header="immintrin.h",
    base=Feature("avx2", ("avx2", "fma", "f16c", "bmi2", "popcnt")),
    gcc_flags=_SCHEDULING,
    gcc_flags_for_long_blocks=_WITHOUT_COMBINING,
)

VBMI = Feature(
    "vbmi",
    extensions=("avx512vbmi",),
    rows=[Row("cast.N(a)", "u16 s16", "tdsl_even_lanes8({a0}, {a1})")],
    changes=lambda machine: machine._replace(table_cost=4),
)

# The instruction multiplies unsigned bytes by signed ones. Flipping a byte's top bit makes it the other kind, 128 away.
_TOP_BITS = "_mm512_set1_epi8(-128)"
VNNI = Feature(
    "vnni",
    extensions=("avx512vnni",),
    rows=[
        Row("dot(e, a.u8, b.s8)", "s32", "_mm512_dpbusd_epi32({e}, {a}, {b})"),
        Row("dot(e, a.s16, b.s16)", "s32", "_mm512_dpwssd_epi32({e}, {a}, {b})"),
        Row("dot(e, a.u8, 1.u8)", "s32", "_mm512_dpbusd_epi32({e}, {a}, _mm512_set1_epi8(1))"),
        Row("dot(e, a.s8, 1.s8)", "s32", "_mm512_dpbusd_epi32({e}, _mm512_set1_epi8(1), {a})"),
        Row(
            "dot(e, a.s8, b.s8)",
            "s32",
            f"_mm512_sub_epi32(_mm512_dpbusd_epi32({{e}}, _mm512_xor_si512({{a}}, {_TOP_BITS}), {{b}}), "
            f"_mm512_dpbusd_epi32(_mm512_setzero_si512(), {_TOP_BITS}, {{b}}))",
        ),
        Row(
            "dot(e, a.u8, b.u8)",
            "s32",
            f"_mm512_sub_epi32(_mm512_dpbusd_epi32({{e}}, {{a}}, _mm512_xor_si512({{b}}, {_TOP_BITS})), "
            f"_mm512_dpbusd_epi32(_mm512_setzero_si512(), {{a}}, {_TOP_BITS}))",
        ),
    ],
    changes=lambda machine: machine._replace(byte_dots=(("u8", "s8"), ("s8", "u8"))),
)

AVX512 = Cpu(
    Machine(
        "avx512",
        vector_bytes=64,
        registers=32,
        table_cost=18,
        narrowest_vector_bytes=32,
        has_masks=True,
        has_short_dot=True,
    ),
    architecture="x86_64",
    isa="tdsl.backends.x86.avx512.Avx512",
    header="immintrin.h",
    base=Feature("avx512", (*AVX2.base.extensions, "avx512f", "avx512bw", "avx512dq", "avx512vl")),
    optional=(VBMI, VNNI),
    stands_in_for="avx2",
    zig_cpu="x86_64_v4",  # some versions of zig need a further feature for 512 bits, and this has it
    gcc_flags=_SCHEDULING,
    gcc_flags_for_long_blocks=_WITHOUT_COMBINING,
)
