"""NEON, as in ARMv8.0."""

import re
from collections.abc import Callable, Iterator, Sequence
from types import MappingProxyType

from tdsl.backends.arm.machines import ROUNDINGS, is_one_register
from tdsl.backends.arm.neon_moves import HELPERS, MOVES
from tdsl.backends.emit.code import code
from tdsl.backends.emit.isa import Isa, Locate
from tdsl.backends.emit.rows import Row
from tdsl.backends.emit.scalar import FLOATS, INTEGERS, SCALAR, SIGNED, ctype
from tdsl.backends.emit.table import Table
from tdsl.lowering.analysis.ranges import fits
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import F16, S32, U8, U16, U32, DType, resized

NARROW, WIDE = "u8 s8 u16 s16 u32 s32", "u16 s16 u32 s32 u64 s64"
NUMBERS = f"{INTEGERS} {FLOATS}"
SINGLES_AS_DOUBLES = "vcvt_f64_f32(vget_low_f32({a}))", "vcvt_high_f64_f32({a})"


def _spellings(dtype: DType) -> dict[str, str]:
    stored = U16 if dtype is F16 else dtype
    return {"t": stored.name, "r": _register_type(dtype), "k": f"uint{dtype.bits}x{128 // dtype.bits}_t"}


def _register_type(dtype: DType, count: str = "") -> str:
    kind = "float" if dtype.is_float and dtype is not F16 else "int" if dtype.is_signed else "uint"
    return f"{kind}{dtype.bits}x{128 // dtype.bits}{count}_t"


def _high(name: str) -> str:
    """The twin of an instruction that works on upper halves: `vmull_high`, `vshll_high_n`."""
    return re.sub(r"^[^_]+", r"\g<0>_high", name)


def _long(name: str, *narrow: str, first: str = "", last: str = "") -> tuple[str, str]:
    """An instruction on the lower halves of its narrow operands, and its twin on the upper ones."""
    lower = [f"vget_low_$t({operand})" for operand in narrow]
    low, high = (", ".join(filter(None, [first, *halves, last])) for halves in (lower, narrow))
    return f"{name}_$t({low})", f"{_high(name)}_$t({high})"


def _narrowing(name: str, last: str = "") -> str:
    return f"{_high(name)}_$t({name}_$t({{a0}}{last}), {{a1}}{last})"


def _wrapping(op: str) -> str:
    """The signed intrinsics for `+`, `-` and `*` are C's own operators, which gcc takes never to overflow."""
    return f"vreinterpretq_$t_$u(v{op}q_$u(vreinterpretq_$u_$t({{a}}), vreinterpretq_$u_$t({{b}})))"


def _shift(node: Expr, a: Expr, n: Expr, **others: Expr) -> bool:
    return bool(0 < n.attr < a.dtype.bits)


def _half_shift(node: Expr, a: Expr, n: Expr) -> bool:
    return bool(0 < n.attr <= a.dtype.bits // 2)


def _by_lanes(negate: bool, held: str) -> str:
    """The instruction reads only a count's low byte, as a signed one, so hold the count to the width first."""
    count = f"vreinterpretq_$s_$u({held})"
    return f"vshlq_$t({{a}}, {f'vnegq_$s({count})' if negate else count})"


def _widening(types: str, wide: str, result: str = "%s", addend: str = "{e}") -> Iterator[Row]:
    """Arithmetic that widens as it goes. `result` and `addend` adapt it to a wide type of the other signedness."""

    def row(pattern: str, name: str, *narrow: str, guard: Callable[..., bool] | None = None, last: str = "") -> Row:
        halves = _long(name, *narrow, first=addend if "(e." in pattern else "", last=last)
        return Row(pattern.replace("W", wide), types, tuple(result % half for half in halves), guard)

    def is_narrow(node: Expr, a: Expr, n: Expr, **others: Expr) -> bool:
        return fits(n, a.dtype)

    def is_narrow_negated(node: Expr, a: Expr, n: Expr, e: Expr) -> bool:
        return bool(0 < -n.attr <= a.dtype.max)

    # Of three terms, the two plain ones go first: one instruction widens and adds them both.
    chained = zip(_long("vmlal", "{a}", "vdupq_n_$t({n})", first="%s"), _long("vaddl", "{b}", "{f}"))
    pattern = f"add.{wide}(add(cast(b), mul(cast(a), n.{wide})), cast(f))"
    yield Row(pattern, types, tuple(result % (outer % inner) for outer, inner in chained), is_narrow)
    for op, name in (("add", "vmlal"), ("sub", "vmlsl")):
        yield row(f"{op}.W(e.W, mul(cast(a), cast(b)))", name, "{a}", "{b}")
        yield row(f"{op}.W(e.W, mul(cast(a), n.W))", name, "{a}", "vdupq_n_$t({n})", guard=is_narrow)
        yield row(f"{op}.W(cast(a), cast(b))", f"v{op}l", "{a}", "{b}")
    if wide != "W":
        yield row("add.W(e.W, mul(cast(a), n.W))", "vmlsl", "{a}", "vdupq_n_$t(-({n}))", guard=is_narrow_negated)
    yield row("sub.W(cast(a), n.W)", "vsubl", "{a}", "vdupq_n_$t({n})", guard=is_narrow)
    yield from (row(f"{op}.W(e.W, cast(a))", f"v{op}w", "{a}") for op in ("add", "sub"))
    yield row("mul.W(cast(a), cast(b))", "vmull", "{a}", "{b}")
    yield row("mul.W(cast(a), n.W)", "vmull", "{a}", "vdupq_n_$t({n})", guard=is_narrow)
    yield row("shl.W(cast(a), n.W)", "vshll_n", "{a}", guard=_shift, last="{n}")


def _upper_halves(signed: str, first: int = 0) -> str:
    narrow = f"vreinterpretq_{signed}16_{signed}32"
    return f"vuzp2q_{signed}16({narrow}({{a{first}}}), {narrow}({{a{first + 1}}}))"


def _fit_halves(node: Expr, a: Expr, b: Expr) -> bool:
    half = resized(node.dtype, 32)
    return fits(a, half) and fits(b, half)


def _is_not_rounded(node: Expr, a: Expr) -> bool:
    return a.op not in ROUNDINGS


def _is_positive(node: Expr, a: Expr, c: Expr) -> bool:
    return bool(c.attr > 0)


def _top_bits(bits: int) -> str:
    """As a fixed-point number, a float saturates just where its whole part would."""
    parts = [f"vreinterpretq_u16_u32(vcvtq_n_u32_f32({{a{k}}}, {32 - bits}))" for k in range(32 // bits)]
    shorts = [f"vuzp2q_u16({low}, {high})" for low, high in zip(parts[::2], parts[1::2])]
    return shorts[0] if bits == 16 else "vuzp2q_u8(vreinterpretq_u8_u16({}), vreinterpretq_u8_u16({}))".format(*shorts)


def _dot_of_products(low: str, high: str) -> str:
    return f"vaddq_s32({{e}}, vpaddq_s32({low}, {high}))"


_MIXED_PRODUCTS = (
    "vmulq_s16(vreinterpretq_s16_u16(vmovl_u8(vget_low_u8({a}))), vmovl_s8(vget_low_s8({b})))",
    "vmulq_s16(vreinterpretq_s16_u16(vmovl_high_u8({a})), vmovl_high_s8({b}))",
)

ROWS = [
    # Multiplying by one lane of a register.
    *(
        Row(f"fma({factors}, e)", FLOATS, "vfmaq_laneq_$t({e}, {a}, {b}, {n})", is_one_register)
        for factors in ("a, repeat1(b, n.index)", "repeat1(b, n.index), a")
    ),
    Row(
        "add.W(e.W, mul(cast(a), cast(repeat1(b, n.index))))",
        "s16",
        _long("vmlal_laneq", "{a}", first="{e}", last="{b}, {n}"),
        is_one_register,
    ),
    *_widening(NARROW, "W"),
    *(
        row
        for narrow, wide in (("u8", "s16"), ("u16", "s32"))
        for row in _widening(narrow, wide, f"vreinterpretq_{wide}_$w(%s)", f"vreinterpretq_$w_{wide}({{e}})")
    ),
    Row("add(e, mul(a, b))", NARROW, "vmlaq_$t({e}, {a}, {b})"),
    Row("sub(e, mul(a, b))", NARROW, "vmlsq_$t({e}, {a}, {b})"),
    Row("add(e, shr(a, n))", INTEGERS, "vsraq_n_$t({e}, {a}, {n})", _shift),
    Row("add(e, rounding_shr(a, n))", INTEGERS, "vrsraq_n_$t({e}, {a}, {n})"),
    # Plain arithmetic.
    *(Row(f"{op}(a, b)", f"u8 u16 u32 u64 {FLOATS}", f"v{op}q_$t({{a}}, {{b}})") for op in ("add", "sub")),
    *(Row(f"{op}(a, b)", SIGNED, _wrapping(op)) for op in ("add", "sub")),
    Row("mul(a, b)", f"u8 u16 u32 {FLOATS}", "vmulq_$t({a}, {b})"),
    Row("mul(a, b)", "s8 s16 s32", _wrapping("mul")),
    *(Row(f"{op}(a, b)", f"{NARROW} {FLOATS}", f"v{op}q_$t({{a}}, {{b}})") for op in ("min", "max")),
    *(Row(f"sat_{op}(a, b)", INTEGERS, f"vq{op}q_$t({{a}}, {{b}})") for op in ("add", "sub")),
    Row("mul(a, b)", "u64", "vmull_u32(vmovn_u64({a}), vmovn_u64({b}))", _fit_halves),
    Row("mul(a, b)", "s64", "vmull_s32(vmovn_s64({a}), vmovn_s64({b}))", _fit_halves),
    Row("mul(a, b)", "u64 s64", "($r)tdsl_multiply64(($k){a}, ($k){b})"),
    Row("div(a, b)", FLOATS, "vdivq_$t({a}, {b})"),
    Row("fma(neg(a), b, e)", FLOATS, "vfmsq_$t({e}, {a}, {b})"),
    Row("fma(a, b, e)", FLOATS, "vfmaq_$t({e}, {a}, {b})"),
    Row("sqrt(a)", FLOATS, "vsqrtq_$t({a})"),
    *(Row(f"{op}(a)", FLOATS, f"vrnd{way}q_$t({{a}})") for op, way in ROUNDINGS.items()),
    *(Row(f"{op}(a)", FLOATS, f"v{op}q_$t({{a}})") for op in ("neg", "abs")),
    Row("abs(a)", SIGNED, "vabsq_$t({a})"),
    Row("abs_diff(a, b)", NARROW, "vabdq_$t({a}, {b})"),
    Row("halving_add(a, b)", NARROW, "vhaddq_$t({a}, {b})"),
    Row("rounding_halving_add(a, b)", NARROW, "vrhaddq_$t({a}, {b})"),
    Row("rounding_mul_high(a, b)", "s16 s32", "vqrdmulhq_$t({a}, {b})"),
    # Dot products, as sums of pairs.
    Row("dot(e, a.u8, 1.u8)", "s32", "vreinterpretq_s32_u32(vpadalq_u16(vreinterpretq_u32_s32({e}), vpaddlq_u8({a})))"),
    Row("dot(e, a.s8, 1.s8)", "s32", "vpadalq_s16({e}, vpaddlq_s8({a}))"),
    Row("dot.s32(e.s32, a, b)", "s16", _dot_of_products(*_long("vmull", "{a}", "{b}"))),
    Row(
        "dot.s32(e.s32, a, b)",
        "s8",
        _dot_of_products(*(f"vpaddlq_s16({half})" for half in _long("vmull", "{a}", "{b}"))),
    ),
    Row(
        "dot.s32(e.s32, a, b)",
        "u8",
        _dot_of_products(*(f"vreinterpretq_s32_u32(vpaddlq_u16({half}))" for half in _long("vmull", "{a}", "{b}"))),
    ),
    Row("dot(e, a.u8, b.s8)", "s32", _dot_of_products(*(f"vpaddlq_s16({half})" for half in _MIXED_PRODUCTS))),
    # Bits.
    Row("and(not(b), a)", INTEGERS, "vbicq_$t({a}, {b})"),
    *(
        Row(f"{op}(a, b)", INTEGERS, f"v{name}q_$t({{a}}, {{b}})")
        for op, name in (("and", "and"), ("or", "orr"), ("xor", "eor"))
    ),
    Row("not(a)", NARROW, "vmvnq_$t({a})"),
    Row("shl(a, n)", INTEGERS, "vshlq_n_$t({a}, {n})", _shift),
    Row("shr(a, n)", INTEGERS, "vshrq_n_$t({a}, {n})", _shift),
    Row("rounding_shr(a, n)", INTEGERS, "vrshrq_n_$t({a}, {n})"),
    *(
        Row(f"{op}(a, b)", types, _by_lanes(op == "shr", held))
        for op in ("shl", "shr")
        for types, held in (
            (NARROW, "vminq_$u(($k){b}, vdupq_n_$u($b))"),
            ("u64 s64", "vmovl_u32(vmin_u32(vqmovn_u64(($k){b}), vdup_n_u32(64)))"),
        )
    ),
    # Comparisons give masks, which `blend` chooses by.
    *(
        Row(f"mask.S({op}({sides}))", FLOATS, f"vreinterpretq_$s_$u(vca{op}q_$t({operands}))", _is_positive)
        for sides, operands in (("abs(a), c", "{a}, {c}"), ("c, abs(a)", "{c}, {a}"))
        for op in ("lt", "le")
    ),
    *(
        Row(f"mask.S({op}(a, b))", NUMBERS, f"vreinterpretq_$s_$u(vc{op}q_$t({{a}}, {{b}}))")
        for op in ("eq", "lt", "le")
    ),
    Row("blend(m.S, a, b)", f"{NUMBERS} f16", "vbslq_$t(vreinterpretq_$u_$s({m}), {a}, {b})"),
    # Widening and narrowing.
    Row("cast.W(a)", NARROW, _long("vmovl", "{a}")),
    *(
        Row(f"{convert}.{narrow}({shift}(a, n))", types, _narrowing(f"v{q}{r}shr{un}n_n", ", {n}"), _half_shift)
        for convert, q, narrow, un, types in (
            ("sat_cast", "q", "N", "", WIDE),
            ("sat_cast", "q", "M", "u", "s16 s32 s64"),
            ("cast", "", "N", "", WIDE),
        )
        for shift, r in (("shr", ""), ("rounding_shr", "r"))
    ),
    *(
        Row(
            f"sat_cast.{byte}(shr(a, n))",
            types,
            f"vqshr{un}n_high_n_{sign}16(vqshr{un}n_n_{sign}16({_upper_halves(sign)}, {{n}} - 16), "
            f"{_upper_halves(sign, 2)}, {{n}} - 16)",
            lambda node, a, n: 16 < n.attr <= 24,
        )
        for byte, types, sign, un in (("s8", "s32", "s", ""), ("u8", "s32", "s", "u"), ("u8", "u32", "u", ""))
    ),
    Row("sat_cast.N(a)", WIDE, _narrowing("vqmovn")),
    Row("sat_cast.M(a)", "s16 s32 s64", _narrowing("vqmovun")),
    Row("cast.N(a)", WIDE, "vuzp1q_$n(vreinterpretq_$n_$t({a0}), vreinterpretq_$n_$t({a1}))"),
    # To and from floats. The conversions saturate, and give 0 for NaN.
    *(Row(f"cast.u{bits}(a)", "f32", _top_bits(bits), _is_not_rounded) for bits in (8, 16)),
    *(Row(f"cast(a.{source})", FLOATS, f"vcvtq_$t_${source.lower()}({{a}})") for source in "SU"),
    *(
        Row(f"cast.{target}({operand})", FLOATS, f"vcvt{way}q_${target.lower()}_$t({{a}})")
        for operand, way in (("round(a)", "n"), ("floor(a)", "m"), ("ceil(a)", "p"), ("a", ""))
        for target in "SU"
    ),
    Row(
        "cast(a.f16)",
        "f32",
        ("vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16({a})))", "vcvt_high_f32_f16(vreinterpretq_f16_u16({a}))"),
    ),
    Row("cast(a.f32)", "f16", "vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32({a0}), {a1}))"),
    Row("cast(a.f32)", "f64", SINGLES_AS_DOUBLES),
    Row("cast(a.f64)", "f32", "vcvt_high_f32_f64(vcvt_f32_f64({a0}), {a1})"),
    Row("cast.f64(a)", "s32 u32", tuple(f"vcvtq_f64_$w({half})" for half in _long("vmovl", "{a}"))),
    Row("cast(a.f64)", "s32 u32", "vqmovn_high_$w(vqmovn_$w(vcvtq_$w_f64({a0})), vcvtq_$w_f64({a1}))"),
    Row("cast(a.f32)", "s64 u64", tuple(f"vcvtq_$t_f64({half})" for half in SINGLES_AS_DOUBLES)),
]

SCALAR_ROWS = [
    Row("popcount(a)", "index", "(int64_t)__builtin_popcountll((uint64_t){a})"),
    Row("cast(a.f16)", "f32", "vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16({a}))), 0)"),
    Row("cast(a.f32)", "f16", "vget_lane_u16(vreinterpret_u16_f16(vcvt_f16_f32(vdupq_n_f32({a}))), 0)"),
    *(
        Row(f"cast.{target}(a)", FLOATS, f"vgetq_lane_${letter}(vcvtq_${letter}_$t(vdupq_n_$t({{a}})), 0)")
        for target, letter in ("Ss", "Uu")
    ),
    *(
        Row(f"{op}(a, b)", FLOATS, f"vgetq_lane_$t(v{op}q_$t(vdupq_n_$t({{a}}), vdupq_n_$t({{b}})), 0)")
        for op in ("min", "max")
    ),
]

MULTIPLY = """/* The product of the low halves, plus those of a low and a high half. */
static inline uint64x2_t tdsl_multiply64(uint64x2_t a, uint64x2_t b) {
    const uint32x4_t crossed = vmulq_u32(vreinterpretq_u32_u64(a), vrev64q_u32(vreinterpretq_u32_u64(b)));
    return vmlal_u32(vshlq_n_u64(vpaddlq_u32(crossed), 32), vmovn_u64(a), vmovn_u64(b));
}"""


class Neon(Isa):
    vector_bytes = 16
    table = Table(ROWS, _spellings)
    moves = MOVES
    helpers = MappingProxyType({**HELPERS, "tdsl_multiply64": MULTIPLY})
    scalar_table = Table([*SCALAR_ROWS, *SCALAR.rows], SCALAR.spellings)
    LOAD = "vld1q_$t(&@0)"
    STORE = "vst1q_$t(&@1, @0)"
    REGISTERS = tuple(f"v{k}" for k in range(32))
    SPLAT = "vdupq_n_$t(@0)"
    CONSTANTS = "($r){@0}"
    FIRST_LANE = "vgetq_lane_$t(@0, 0)"
    ANY = "__builtin_expect(vgetq_lane_u64(vreinterpretq_u64_u8(vpmaxq_u8(@0, @0)), 0) != 0, 0)"
    WIDENING_SUMS = "vpaddlq_$t(@0)", "vpadalq_$t(@1, @0)"
    PAIRWISE_SUM = "vpaddq_$t(@0, @1)"

    def register_type(self, dtype: DType) -> str:
        return _register_type(dtype)

    def variable_type(self, dtype: DType) -> str:
        """Sums wrap as unsigned, and gcc would carry a total that is used with both signs twice."""
        return _register_type(U32 if dtype is S32 else dtype)

    def bit_cast(self, source: DType, target: DType) -> str:
        return f"vreinterpretq_{_spellings(target)['t']}_{_spellings(source)['t']}(@0)"

    def across(self, op: str, register: Expr) -> Expr | None:
        """Floats are added as neighbours and then as pairs, which is the fixed order."""
        dtype = register.dtype
        if op == "mul" or dtype is F16 or (op != "add" and dtype.is_integer and dtype.bits == 64):
            return None
        return code(self.table.spell(f"v{op}vq_$t(@0)", dtype), dtype, ctype(dtype), register)

    def look_up(self, table: Locate, positions: Expr) -> Expr:
        """A lookup in each quarter. A position outside the quarter leaves its lane as it was."""
        found = None
        for at in range(0, 256, 64):
            quarter = code("vld1q_u8_x4((const uint8_t *)&@0)", U8, _register_type(U8, "x4"), table(at), lanes=64)
            here = self.op(f"veorq_u8(@0, vdupq_n_u8({at}))", U8, positions) if at else positions
            if found is None:
                found = self.op("vqtbl4q_u8(@0, @1)", U8, quarter, here)
            else:
                found = self.op("vqtbx4q_u8(@0, @1, @2)", U8, found, quarter, here)
        assert found
        return found

    def load_four(self, start: Expr, which: int) -> Expr | None:
        return self.op(f"@0.val[{which}]", start.dtype, self._load_several("vld1q_$t_x4", start, 4))

    def load_channels(self, start: Expr, count: int) -> Expr:
        return self._load_several(f"vld{count}q_$t", start, count)

    def store_channels(self, registers: Sequence[Expr]) -> str:
        count, dtype = len(registers), registers[0].dtype
        channels = ", ".join(f"@{k}" for k in range(count))
        text = f"vst{count}q_$t(&@{count}, (({_register_type(dtype, f'x{count}')}){{{{{channels}}}}}))"
        return self.table.spell(text, dtype)

    def _load_several(self, name: str, start: Expr, count: int) -> Expr:
        dtype = start.dtype
        text, lanes = self.table.spell(f"{name}(&@0)", dtype), count * self.lanes(dtype)
        return code(text, dtype, _register_type(dtype, f"x{count}"), start, lanes=lanes)
