"""Scalar C, for row ends, borders and the whole of the `c` target. Nothing here overflows a signed type or traps."""

from math import isinf, isnan

import numpy as np

from tdsl.backends.emit.code import code
from tdsl.backends.emit.rows import Row
from tdsl.backends.emit.table import Table
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.index import evidently_nonnegative
from tdsl.lowering.ir.types import BOOL, F16, F32, F64, DType, integer

SIGNED, UNSIGNED, FLOATS = "s8 s16 s32 s64", "u8 u16 u32 u64", "f32 f64"
INTEGERS = f"{SIGNED} {UNSIGNED}"
NUMBERS = f"{INTEGERS} index {FLOATS}"

_LOAD = """static inline uint$b_t tdsl_load$b(const void *from) {
    uint$b_t bits;
    memcpy(&bits, from, sizeof bits);
    return bits;
}"""
_STORE = "static inline void tdsl_store$b(void *to, uint$b_t bits) { memcpy(to, &bits, sizeof bits); }"

# Only those that a kernel uses are written out. Each may use those before it.
HELPERS = {
    "tdsl_min": "static inline int64_t tdsl_min(int64_t a, int64_t b) { return a < b ? a : b; }",
    "tdsl_max": "static inline int64_t tdsl_max(int64_t a, int64_t b) { return a > b ? a : b; }",
    "tdsl_floordiv": """static inline int64_t tdsl_floordiv(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return b ? (int64_t)(0 - (uint64_t)a) : 0;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "tdsl_mod": """static inline int64_t tdsl_mod(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return 0;
    return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}""",
    **{f"tdsl_load{bits}": _LOAD.replace("$b", str(bits)) for bits in (8, 16, 32, 64)},
    **{f"tdsl_store{bits}": _STORE.replace("$b", str(bits)) for bits in (8, 16, 32, 64)},
    "tdsl_load_up_to_7": """/* So many bytes as a number, by reads that may overlap. */
static inline uint64_t tdsl_load_up_to_7(const void *start, int64_t count) {
    const uint8_t *at = (const uint8_t *)start;
    if (count >= 4) return tdsl_load32(at) | (uint64_t)tdsl_load32(at + count - 4) << 8 * (count - 4);
    if (count >= 2) return tdsl_load16(at) | (uint64_t)at[count - 1] << 8 * (count - 1);
    return count == 1 ? *at : 0;
}""",
    "tdsl_store_up_to_7": """static inline void tdsl_store_up_to_7(void *start, uint64_t bytes, int64_t count) {
    uint8_t *at = (uint8_t *)start;
    if (count & 4) tdsl_store32(at, (uint32_t)bytes), bytes >>= 32, at += 4;
    if (count & 2) tdsl_store16(at, (uint16_t)bytes), bytes >>= 16, at += 2;
    if (count & 1) *at = (uint8_t)bytes;
}""",
    "tdsl_popcount": """static inline int64_t tdsl_popcount(int64_t a) {
    int64_t count = 0;
    for (uint64_t bits = (uint64_t)a; bits; bits &= bits - 1) count++;
    return count;
}""",
}


def ctype(dtype: DType) -> str:
    """f16 is only ever stored, as its bits."""
    special = {BOOL: "uint8_t", F16: "uint16_t", F32: "float", F64: "double"}
    return special.get(dtype) or f"{'' if dtype.is_signed else 'u'}int{dtype.bits}_t"


def literal(value: float, dtype: DType) -> str:
    if dtype is F16:
        return hex(np.float16(value).view(np.uint16))
    if dtype.is_float:
        if isnan(value) or isinf(value):
            return "NAN" if isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return f"{np.float32(value)!s}f" if dtype is F32 else repr(value)
    if dtype.bits >= 32 and dtype.is_signed and value == dtype.min:
        return f"INT{dtype.bits}_MIN"
    return f"{int(value)}{'u' if dtype.bits >= 32 and not dtype.is_signed else ''}"


def constant(value: float, dtype: DType) -> Expr:
    text = literal(value, dtype)
    return code(f"(double){text}" if dtype is F64 and text[-1].isalpha() else text, dtype, ctype(dtype))


def _spellings(dtype: DType) -> dict[str, str]:
    # $a is unsigned and at least as wide as int, so that arithmetic in it wraps.
    limit = f"{'' if dtype.is_signed else 'U'}INT{dtype.bits}"
    return {
        "c": ctype(dtype),
        "a": ctype(integer(max(dtype.bits, 32), False)),
        "f": "f" if dtype is F32 else "",
        "l": f"{limit}_MIN" if dtype.is_signed else "0",
        "h": f"{limit}_MAX",
        "x": f"0x1p{dtype.bits - dtype.is_signed}f",
    }


def shift_in_range(node: Expr, a: Expr, n: Expr) -> bool:
    return bool(0 <= n.attr < a.dtype.bits)


def _power_of_two(node: Expr, a: Expr, c: Expr) -> bool:
    return bool(c.attr > 0 and c.attr.bit_count() == 1)


def _plain_division(node: Expr, a: Expr, c: Expr) -> bool:
    return bool(c.attr > 0 and evidently_nonnegative(a))


def _truncation(magnitude: str) -> str:
    """C's own cast is kept from what becomes 0. gcc makes `(float)(int)x` into `trunc(x)`, which can be -0."""
    return f"{{a}} >= $x ? $h : {{a}} <= $l ? $l : {magnitude}({{a}}) >= 1 ? ($c){{a}} : 0"


def _pun(source: str, target: str) -> str:
    return f"((union {{{{ {source} from; {target} to; }}}}){{{{{{a}}}}}}).to"


ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
BITWISE = {"and": "&", "or": "|", "xor": "^"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}

SCALAR = Table(
    [
        *(Row(f"{op}(a, b)", f"index {FLOATS}", f"{{a}} {c} {{b}}") for op, c in ARITHMETIC.items()),
        # These cannot overflow the int that C computes them in.
        *(Row(f"{op}(a, b)", "s8 u8 s16", f"($c)({{a}} {c} {{b}})") for op, c in ARITHMETIC.items()),
        *(Row(f"{op}(a, b)", "u16", f"($c)({{a}} {ARITHMETIC[op]} {{b}})") for op in ("add", "sub")),
        Row("mul(a, b)", "u16", "($c)(($a){a} * {b})"),
        *(Row(f"{op}(a, b)", "s32 u32 s64 u64", f"($c)(($a){{a}} {c} ($a){{b}})") for op, c in ARITHMETIC.items()),
        *(Row(f"{op}(a, b)", f"{INTEGERS} index", f"{{a}} {c} {{b}}") for op, c in BITWISE.items()),
        *(Row(f"{op}.bool(a, b)", NUMBERS, f"{{a}} {c} {{b}}") for op, c in COMPARISONS.items()),
        *(Row(f"{op}(a, b)", "bool", f"{{a}} {c} {{b}}") for op, c in (("and", "&&"), ("or", "||"), ("xor", "!="))),
        Row("not(a)", "bool", "!{a}"),
        Row("select(t.bool, a, b)", f"{NUMBERS} bool f16", "{t} ? {a} : {b}"),
        Row("min(a, b)", "index", "tdsl_min({a}, {b})"),
        Row("max(a, b)", "index", "tdsl_max({a}, {b})"),
        Row("popcount(a)", "index", "tdsl_popcount({a})"),
        Row("div(a, b)", FLOATS, "{a} / {b}"),
        Row("neg(a)", FLOATS, "-{a}"),
        Row("abs(a)", FLOATS, "fabs$f({a})"),
        Row("fma(a, b, e)", FLOATS, "fma$f({a}, {b}, {e})"),
        Row("sqrt(a)", FLOATS, "sqrt$f({a})"),
        Row("round(a)", FLOATS, "rint$f({a})"),
        *(Row(f"{op}(a)", FLOATS, f"{op}$f({{a}})") for op in ("floor", "ceil", "trunc")),
        Row("mod(a, c)", "index", "{a} & ({c} - 1)", _power_of_two),
        Row("floordiv(a, c)", "index", "({a} & -{c}) / {c}", _power_of_two),
        Row("floordiv(a, c)", "index", "{a} / {c}", _plain_division),
        *(Row(f"{op}(a, b)", "index s64", f"tdsl_{op}({{a}}, {{b}})") for op in ("floordiv", "mod")),
        *(Row(f"{op}(a, b)", "s8 s16 s32", f"($c)tdsl_{op}({{a}}, {{b}})") for op in ("floordiv", "mod")),
        Row("floordiv(a, b)", UNSIGNED, "{b} != 0 ? {a} / ({b} + !{b}) : 0"),
        Row("mod(a, b)", UNSIGNED, "{a} % ({b} + !{b})"),
        Row("shl(a, n)", f"{INTEGERS} index", "($c)(($a){a} << {n})", shift_in_range),
        Row("shr(a, n)", f"{INTEGERS} index", "($c){a} >> {n}", shift_in_range),
        Row("shl(a, b)", f"{INTEGERS} index", "($a){b} < $b ? ($c)(($a){a} << {b}) : 0"),
        Row("shr(a, b)", UNSIGNED, "{b} < $b ? ($c){a} >> {b} : 0"),
        Row("shr(a, b)", f"{SIGNED} index", "($c){a} >> (($a){b} < $b ? {b} : $b - 1)"),
        *(Row(f"cast(a.{source})", NUMBERS, "($c){a}") for source in f"{INTEGERS} index bool".split()),
        Row("cast(a.W)", "f32", "(float){a}"),
        Row("cast(a.N)", "f64", "(double){a}"),
        Row("cast(a.f32)", f"{INTEGERS} index", _truncation("fabsf")),
        Row("cast(a.f64)", f"{INTEGERS} index", _truncation("fabs")),
        *(Row(f"bitcast(a.{source})", f"{INTEGERS} f16", "($c){a}") for source in "US"),
        Row("bitcast(a.f16)", "u16 s16", "($c){a}"),
        *(
            Row(f"bitcast(a.{source})", FLOATS, _pun("uint$b_t", "$c").replace("{a}", "(uint$b_t){a}"))
            for source in "US"
        ),
        Row("bitcast(a.f32)", "u32 s32", _pun("float", "$c")),
        Row("bitcast(a.f64)", "u64 s64", _pun("double", "$c")),
    ],
    _spellings,
)
