"""Idioms, as users write them, become the instruction that is made for them."""

import pytest

import tdsl
from tdsl.backends.emit.generate import generate
from tdsl.backends.machines import CPUS, MACHINES
from tdsl.lowering.pipeline import lower

NEON, AVX2 = MACHINES["neon"], MACHINES["avx2"]
BYTES, SHORTS, SINGLES, HALVES = (f"a: {dtype}[N], b: {dtype}[N]" for dtype in ("u8", "s16", "f32", "f16"))
WIDE_SUM = "cast(a, u16) + cast(b, u16)"
# Parameters and result, then what NEON's code and AVX2's must hold.
IDIOMS = [
    (BYTES, 'sub(a, b, policy="saturate")', "vqsubq_u8", "_mm256_subs_epu8"),
    (BYTES, "cast(clamp(cast(a, s16) - cast(b, s16), 0, 255), u8)", "vqsubq_u8", "_mm256_subs_epu8"),
    (SHORTS, 'add(a, b, policy="saturate")', "vqaddq_s16", "_mm256_adds_epi16"),
    (BYTES, f"cast(({WIDE_SUM} + 1) >> 1, u8)", "vrhaddq_u8", "_mm256_avg_epu8"),
    (BYTES, f"cast(({WIDE_SUM}) >> 1, u8)", "vhaddq_u8", ""),
    (BYTES, "cast(abs(cast(a, s16) - cast(b, s16)), u8)", "vabdq_u8", "_mm256_max_epu8"),
    (BYTES, WIDE_SUM, "vaddl_high_u8", "_mm256_add_epi16"),
    (BYTES, "cast(a, s16) * 5 - cast(b, s16) * 3", "vmlsl_high_u8", ""),
    (BYTES, "cast(a, s16) << 7", "vshll_high_n_u8", ""),
    (BYTES, "cast((cast(a, u16) * 77 + cast(b, u16) * 179 + 128) >> 8, u8)", "vmlal_u8 vrshrn_n_u16", ""),
    (SHORTS, "cast((cast(a, s32) * cast(b, s32) + 16384) >> 15, s16)", "vqrdmulhq_s16", ""),
    (SHORTS, "cast(a, u8)", "vqmovun_s16", "_mm256_packus_epi16"),
    (SINGLES, "cast(a, u8)", "vcvtq_n_u32_f32", "_mm256_packus_epi16"),
    (SINGLES, "cast(round(a), s32)", "vcvtnq_s32_f32", "_mm256_cvtps_epi32"),
    (SINGLES, "cast(a, f16)", "vcvt_high_f16_f32", "_mm256_cvtps_ph"),
    (SINGLES, "exp(a)", "vfmaq_f32 vld1q_f32_x4", "_mm256_fmadd_ps"),
    (SINGLES, "select(a < 1, a, b)", "vcltq_f32 vbslq_f32", "_mm256_blendv_ps"),
    (SINGLES, "reduce_sum(a)", "vpaddq_f32 vaddvq_f32", "_mm256_add_ps"),
    (BYTES, "reduce_sum(cast(a, u32))", "vpadalq_u8", ""),
    ("a: s32[N], b: s32[N]", "a // b", "vdivq_f64 vqmovn_high_s64", "_mm256_div_pd"),
    (BYTES, "reduce_max(a)", "vmaxvq_u8", "_mm256_max_epu8"),
    (HALVES, "a * b", "vcvt_high_f32_f16", "_mm256_cvtph_ps"),
    ("img: u8[H, W, 3]", "transpose(img, (2, 0, 1))", "vld3q_u8", "_mm256_shuffle_epi8"),
    ("img: u8[3, H, W]", "transpose(img, (1, 2, 0))", "vst3q_u8", "_mm256_shuffle_epi8"),
    ("img: u8[H, W, 4]", "transpose(img, (2, 0, 1))", "vld4q_u8", "_mm256_shuffle_epi8"),
    ("img: u8[2, H, W]", "transpose(img, (1, 2, 0))", "vst2q_u8", "_mm256_unpacklo_epi8"),
    ("a: u8[H, W]", "transpose(a, (1, 0))", "vzip1q_u8", "_mm256_unpacklo_epi8"),
    ("a: u8[N]", "a[::-1]", "vqtbl1q_u8", "_mm256_shuffle_epi8"),
    ("a: u8[N], table: u8[256]", "gather(table, a)", "vqtbl4q_u8", ""),
]


def generated(parameters, result, machine):
    """On any host, since nothing is run."""
    kernel = tdsl.compile(f"def f({parameters}):\n    return {result}\n", target="c").f
    lowered = lower(kernel._lowered().at("tensor"), machine)
    return generate(lowered.kernel, lowered.labels, machine)


@pytest.mark.parametrize(("parameters", "result", "neon", "avx2"), IDIOMS, ids=[idiom[1] for idiom in IDIOMS])
def test_an_idiom_becomes_its_instruction(parameters, result, neon, avx2):
    for machine, wanted in ((NEON, neon), (AVX2, avx2)):
        source = generated(parameters, result, machine) if wanted else ""
        assert not [name for name in wanted.split() if f"{name}(" not in source]


@pytest.mark.parametrize(
    ("target", "feature", "parameters", "result", "wanted"),
    [
        ("neon", "fp16", HALVES, "a * b", "vmulq_f16"),
        ("neon", "dotprod", BYTES, "reduce_sum(cast(a, u32))", "vdotq_u32"),
        ("avx512", "vnni", BYTES, "reduce_sum(cast(a, u32))", "_mm512_dpbusd_epi32"),
        ("avx512", "vbmi", "a: u8[N], table: u8[256]", "gather(table, a)", "_mm512_permutex2var_epi8"),
    ],
)
def test_a_feature_is_used_only_where_it_is_present(target, feature, parameters, result, wanted):
    assert wanted in generated(parameters, result, CPUS[target].having(feature))
    assert wanted not in generated(parameters, result, MACHINES[target])


def test_an_average_that_can_wrap_is_left_alone():
    assert "vrhaddq" not in generated(BYTES, "(a + b + 1) >> 1", NEON)
