"""Lines that compute element by element. Each function takes a draft and a value, and gives a new value."""

from functools import partial

from conformance.reference import ACTIVATIONS
from fuzz.drafts import COMMON_TYPES, FLOATS, INTEGERS, QUANTIZED, TYPES, Unfit
from fuzz.meaning import within, within_ulps

ONE_STEP = partial(within_ulps, 1)
POLICIES = ("'saturate'", "'wrap'")


def bits(type_name):
    return int(type_name[1:])


def require(condition):
    if not condition:
        raise Unfit


def symbol(draft, x):
    require(x.type not in QUANTIZED)
    signs = "+ - * / + - *" if x.type in FLOATS else "& | ^" if x.type == "bool" else "+ - * + - * // % & | ^ << >> >>"
    a, b = x, draft.beside(x)
    a, b = (b, a) if draft.chance(25) else (a, b)
    return draft.let(f"{a} {draft.pick(*signs.split())} {b}")


def float_remainder(draft, x):
    require(x.type in FLOATS)
    return draft.let(f"{x} {draft.pick('%', '//')} {draft.beside(x)}")


def divided_by_a_scalar(draft, x):
    require(x.type in INTEGERS + FLOATS)
    divisor = draft.parameter(x.type, [])
    return draft.let(draft.pick(f"{x} // {divisor}", f"{x} // {divisor}", f"{x} % {divisor}", f"div({x}, {divisor})"))


def unary(draft, x):
    require(x.type not in QUANTIZED)
    on_floats = ("-", "abs", "round", "floor", "ceil", "trunc", "sqrt")
    names = on_floats if x.type in FLOATS else ("~",) if x.type == "bool" else ("-", "abs", "~", "logical_not")
    return draft.let(f"{draft.pick(*names)}({x})")


def conversion(draft, x):
    return draft.let(f"cast({x}, {draft.pick(*COMMON_TYPES)}, {draft.pick(*POLICIES)})")


def reinterpretation(draft, x):
    require(x.type in INTEGERS + FLOATS)
    target = draft.pick(*(name for name in INTEGERS + FLOATS if bits(name) == bits(x.type)))
    # The bits of a NaN are not promised.
    return draft.let(f"bitcast({f'select({x} == {x}, {x}, 1)' if x.type in FLOATS else x}, {target})")


def comparison(draft, x):
    require(x.type not in QUANTIZED)
    return draft.let(f"{x} {draft.pick('<', '<=', '>', '>=', '==', '!=')} {draft.beside(x)}")


def choice(draft, x):
    require(x.type not in QUANTIZED)
    if x.type == "bool" and draft.chance(80):
        test, x = x, draft.tensor_beside(x, draft.pick(*COMMON_TYPES))
    else:
        test = comparison(draft, x) if draft.chance(60) else draft.tensor_beside(x, "bool")
    a, b = x, draft.beside(x)
    return draft.let(f"select({test}, {b}, {a})" if draft.chance(50) else f"select({test}, {a}, {b})")


def named(draft, x):
    require(x.type in INTEGERS + FLOATS)
    name = draft.pick("min", "max", "clamp", "add", "sub", "squared_diff", "prelu", "div")
    others = [draft.tensor_beside(x) if name == "div" else draft.beside(x) for _ in range(1 + (name == "clamp"))]
    return draft.let(f"{name}({x}, {', '.join(map(str, others))})")


def fused(draft, x):
    require(x.type in FLOATS)
    return draft.let(f"fma({x}, {draft.beside(x)}, {draft.beside(x)})")


def exact_then_converted(draft, x):
    require(x.type in INTEGERS)
    name, options = draft.pick("add", "sub", "mul", "mul"), f"policy={draft.pick(*POLICIES)}"
    if name == "mul":
        rounding = draft.pick("to_zero", "to_nearest_up", "to_nearest_even")
        options += f", scale=1 / {draft.pick(1, 2, 16, 255, 256, 32768)}, rounding='{rounding}'"
    if draft.chance(50):
        return draft.let(f"{name}({x}, {draft.beside(x)}, {options})")
    other = draft.tensor_beside(x, draft.pick(x.type, *INTEGERS[:6]))
    return draft.let(f"{name}({x}, {other}, {options}, dtype={draft.pick(*INTEGERS)})")


def fixed_point(draft, x):
    require(x.type in INTEGERS)
    if draft.chance(25):
        count = draft.random.randrange(bits(x.type))
        return draft.let(f"{draft.pick('rounding_shift_right', 'saturating_shift_left')}({x}, {count})")
    names = ["halving_add", "rounding_halving_add", "halving_sub", "abs_diff"]
    if bits(x.type) < 64:
        names += ["widening_add", "widening_sub", "widening_mul", "mul_high"]
        names += ["rounding_doubling_mul_high"] * (x.type[0] == "s")
    return draft.let(f"{draft.pick(*names)}({x}, {draft.beside(x)})")


def widened_idiom(draft, x):
    """Arithmetic as people write it to avoid overflow, which the compiler narrows again."""
    require(x.type in INTEGERS[:6])
    wide = draft.pick(*(name for name in INTEGERS if bits(x.type) < bits(name) <= 4 * bits(x.type)))
    a, b = f"cast({x}, {wide})", f"cast({draft.tensor_beside(x, draft.pick(x.type, x.type, 'u8', 's16'))}, {wide})"
    c, d, e = (draft.literal(draft.pick(wide, wide[0] + "8", wide[0] + "16")) for _ in range(3))
    body = draft.pick(
        f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"{a} * {c}", f"abs({a} - {b})", f"{a} * {c} + {b} * {d}",
        f"({a} - {e}) * {c} - {b} * {d}", f"{a} // {c}", f"{a} % {b}", f"-{a} ^ {b}", f"{a} << 3",
        f"max({a}, {b} + {c})", f"select({a} < {b}, {a} + {c}, {b})",
    )  # fmt: skip
    shift = draft.pick(1, 1, 2, 4, 7, 8, bits(x.type) - 1, bits(x.type), draft.random.randrange(1, bits(wide) - 1))
    shift = min(shift, bits(wide) - 2)
    body = draft.pick(body, f"({body}) >> {shift}", f"(({body}) + {1 << (shift - 1)}) >> {shift}")
    if draft.chance(25):
        body = f"clamp({body}, {draft.pick(0, c)}, {draft.pick(255, 127, 32767, d)})"
    return draft.let(f"cast({body}, {draft.pick(x.type, x.type, *INTEGERS, 'f32')}, {draft.pick(*POLICIES)})")


def through_floats(draft, x):
    """From a byte to a byte this may become a table, or a line in fixed point."""
    require(x.type in INTEGERS[:4])
    channels = x.axes[-1:] if x.rank and max(x.axes[-1]) <= 5 else ()
    a, b = (draft.parameter("f32", channels) if draft.chance(50) else draft.literal("f32") for _ in range(2))
    real = f"cast({x}, f32)"
    body = draft.pick(f"({real} - {a}) * {b}", f"{real} / {a} + {b}", f"sqrt({real} * {a}) * 9 - {b}")
    return draft.let(draft.pick(f"quantize({body}, {QUANTIZED[0]})", f"cast({body}, u8)", f"cast(round({body}), s8)"))


def transcendental(draft, x):
    require(x.type in ("f32", "f16"))
    name = draft.pick("exp", "log", "sin", "cos", "tanh", "sigmoid", "erf", "rsqrt", "pow")
    operands = f"{x}, {draft.tensor_beside(x)}" if name == "pow" else x
    return draft.let_approximately(f"{name}({operands})", partial(within_ulps, 4 if name in ("pow", "sigmoid") else 2))


def activation(draft, x):
    require(x.type in ("f32", *QUANTIZED))
    name = draft.pick(*ACTIVATIONS)
    require(name != "sqrt" or x.type == "f32")
    is_close = partial(within, 1e-6, 1e-6) if x.type == "f32" else ONE_STEP
    return draft.let_approximately(f"activation({x}, '{name}', a={draft.pick(1, 0.25, 6)}, b=0.125)", is_close)


def quantization(draft, x):
    require(x.type in ("f32", *QUANTIZED))
    if x.type == "f32":
        return draft.let(f"quantize({x}, {draft.pick(*QUANTIZED)})")
    if draft.chance(50):
        return draft.let(f"dequantize({x})")
    return draft.let_approximately(f"quantize({x}, {draft.pick(*QUANTIZED)})", ONE_STEP)


def on_quantized(draft, x):
    require(x.type in QUANTIZED)
    kin = [name for name in QUANTIZED if TYPES[name].storage().itemsize == TYPES[x.type].storage().itemsize]
    name = draft.pick("add", "sub", "mul", "add", "min", "max", "squared_diff", "prelu", "abs", "neg")
    operands = x if name in ("abs", "neg") else f"{x}, {draft.tensor_beside(x, draft.pick(*kin))}"
    return draft.let_approximately(f"{name}({operands}, dtype={draft.pick(*kin)})", ONE_STEP)


WEIGHTS = {
    symbol: 22, conversion: 12, unary: 6, named: 8, choice: 7, comparison: 3, widened_idiom: 16, fixed_point: 5,
    exact_then_converted: 5, reinterpretation: 2, fused: 2, transcendental: 4, activation: 2, quantization: 4,
    on_quantized: 14, through_floats: 6, float_remainder: 1, divided_by_a_scalar: 4,
}  # fmt: skip
