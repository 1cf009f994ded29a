"""Each operation in MLIR's `arith` and `math` dialects, spelled out wherever theirs is undefined or means less."""

from collections.abc import Callable
from itertools import count
from math import isfinite
from typing import NamedTuple

import numpy as np

from tdsl.lowering.ir.types import BOOL, DType


class Value(NamedTuple):
    """MLIR's integers have no sign, so `kind` (i, u or f) travels beside the name."""

    name: str
    kind: str
    bits: int

    @property
    def type(self) -> str:
        return f"{'f' if self.kind == 'f' else 'i'}{self.bits}"


def of_type(dtype: DType, name: str = "") -> Value:
    return Value(name, "u", 1) if dtype is BOOL else Value(name, dtype.numpy.kind, dtype.bits)


_SAME_MEANING = {
    **{(op, kind): f"arith.{op}i" for op in ("add", "sub", "mul", "and", "or", "xor") for kind in "iu"},
    **{(op, "f"): f"arith.{op}f" for op in ("add", "sub", "mul", "div", "neg")},
    **{(op, "f"): f"math.{op}" for op in ("sqrt", "floor", "ceil", "trunc", "fma")},
    **{(op, kind): f"arith.{op}{sign}i" for op in ("min", "max") for kind, sign in ("is", "uu")},
    **{("popcount", kind): "math.ctpop" for kind in "iu"},
    ("abs", "f"): "math.absf",
    ("round", "f"): "math.roundeven",
}


class Scalars:
    """Appends instructions to `lines`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 1
        self._numbers = count()

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def fresh(self) -> str:
        return f"%{next(self._numbers)}"

    def let(self, text: str) -> str:
        self.line(f"{(name := self.fresh())} = {text}")
        return name

    def instruction(self, name: str, *args: Value) -> Value:
        return args[-1]._replace(name=self.let(f"{name} {', '.join(x.name for x in args)} : {args[-1].type}"))

    def constant(self, value: float, like: Value) -> Value:
        if like.kind != "f":
            text = str(int(value))
        elif isfinite(value):
            text = np.format_float_scientific(float(value), trim="0")
        else:
            text = f"0x{np.array(value, f'>f{like.bits // 8}').tobytes().hex()}"
        return like._replace(name=self.let(f"arith.constant {text} : {like.type}"))

    def apply(self, op: str, first: Value, *others: Value | float) -> Value:
        args = [first, *(x if isinstance(x, Value) else self.constant(x, first) for x in others)]
        if op == "fma" and first.bits == 16:
            return self.cast(self.apply(op, *(self.cast(x, Value("", "f", 32)) for x in args)), first)
        if op in ("select", "when", "rarely"):
            return self.instruction("arith.select", *args)
        if (op, first.kind) in _SAME_MEANING:
            return self.instruction(_SAME_MEANING[op, first.kind], *args)
        match op:
            case "eq" | "ne" | "lt" | "le":
                return self.compare(op, *args)
            case "neg":
                return self.apply("sub", self.constant(0, first), first)
            case "not":
                return self.apply("xor", first, -1)
            case "abs":
                return self.apply("max", first, self.apply("neg", first)) if first.kind == "i" else first
            case "min" | "max":
                return self.float_extreme(op, *args)
            case "floordiv" | "mod":
                return self.divide(op, *args)
            case "shl" | "shr":
                return self.shift(op, *args)
        return self.fixed_point(op, *args)

    def compare(self, op: str, a: Value, b: Value) -> Value:
        if a.kind == "f":
            test = f"cmpf {'u' if op == 'ne' else 'o'}{op}"
        else:
            test = f"cmpi {'' if op in ('eq', 'ne') else 's' if a.kind == 'i' else 'u'}{op}"
        return of_type(BOOL, self.let(f"arith.{test}, {a.name}, {b.name} : {a.type}"))

    def float_extreme(self, op: str, a: Value, b: Value) -> Value:
        """NaN wins, and -0 is below +0."""
        wins = self.apply("or", self.apply("lt", *((a, b) if op == "min" else (b, a))), self.apply("ne", a, a))
        bits = [self.bitcast(x, x._replace(kind="u")) for x in (a, b)]
        merged = self.bitcast(self.apply("or" if op == "min" else "and", *bits), a)
        return self.apply("select", self.apply("eq", a, b), merged, self.apply("select", wins, a, b))

    def divide(self, op: str, a: Value, b: Value) -> Value:
        """One more bit keeps the lowest number over -1 from trapping."""
        wide = Value("", "i", a.bits + 1)
        x, y, zero = self.cast(a, wide), self.cast(b, wide), self.constant(0, wide)
        by_zero = self.apply("eq", y, zero)
        y = self.apply("select", by_zero, self.constant(1, wide), y)
        quotient = self.instruction("arith.divsi", x, y)
        rest = self.apply("sub", x, self.apply("mul", quotient, y))
        too_high = self.apply("and", self.apply("ne", rest, zero), self.apply("lt", self.apply("xor", rest, y), zero))
        if op == "mod":
            return self.cast(self.apply("select", too_high, self.apply("add", rest, y), rest), a)
        floor = self.apply("sub", quotient, self.cast(too_high, wide))
        return self.cast(self.apply("select", by_zero, zero, floor), a)

    def shift(self, op: str, x: Value, by: Value) -> Value:
        by = by._replace(kind="u")
        if op == "shr" and x.kind == "i":
            return self.instruction("arith.shrsi", x, self.apply("min", by, x.bits - 1)._replace(kind="i"))
        shifted = self.instruction("arith.shli" if op == "shl" else "arith.shrui", x, by)
        return self.apply("select", self.apply("lt", by, x.bits), shifted, self.constant(0, x))

    def fixed_point(self, op: str, left: Value, right: Value) -> Value:
        """Computed where nothing overflows, then saturated."""
        wide, do, bits = Value("", "i", 2 * left.bits + 2), self.apply, left.bits
        a, b = self.cast(left, wide), self.cast(right, wide)
        formulas: dict[str, Callable[[], Value]] = {
            "sat_add": lambda: do("add", a, b),
            "sat_sub": lambda: do("sub", a, b),
            "abs_diff": lambda: do("abs", do("sub", a, b)),
            "halving_add": lambda: do("shr", do("add", a, b), 1),
            "rounding_halving_add": lambda: do("shr", do("add", do("add", a, b), 1), 1),
            "rounding_shr": lambda: do("shr", do("add", do("shr", a, do("sub", b, 1)), 1), 1),
            "mul_high": lambda: do("shr", do("mul", a, b), bits),
            "rounding_mul_high": lambda: do("shr", do("add", do("mul", a, b), 1 << (bits - 2)), bits - 1),
        }
        return (self.cast if op == "abs_diff" else self.sat_cast)(formulas[op](), left)

    def convert(self, name: str, x: Value, to: Value) -> Value:
        return to._replace(name=self.let(f"arith.{name} {x.name} : {x.type} to {to.type}"))

    def bitcast(self, x: Value, to: Value) -> Value:
        return to._replace(name=x.name) if x.type == to.type else self.convert("bitcast", x, to)

    def sat_cast(self, x: Value, to: Value) -> Value:
        (low, high), (lowest, highest) = _limits(to), _limits(x)
        x = self.apply("max", x, low) if low > lowest else x
        return self.cast(self.apply("min", x, high) if high < highest else x, to)

    def cast(self, x: Value, to: Value) -> Value:
        if x.type == to.type:
            return to._replace(name=x.name)
        if to.bits == 1:
            return self.apply("ne", x, 0)
        widens, sign = to.bits > x.bits, "s" if x.kind == "i" else "u"
        if x.kind == "f":
            return self.convert("extf" if widens else "truncf", x, to) if to.kind == "f" else self.whole(x, to)
        return self.convert(f"{sign}itofp" if to.kind == "f" else f"ext{sign}i" if widens else "trunci", x, to)

    def whole(self, x: Value, to: Value) -> Value:
        """Truncates and saturates, and NaN gives 0."""
        (low, high), x = _limits(to), self.cast(x, Value("", "f", max(x.bits, 32)))
        result = self.convert("fptosi" if to.kind == "i" else "fptoui", x, to)
        above = self.apply("le", self.constant(high + 1, x), x)
        for test, value in ((self.apply("le", x, low), low), (above, high), (self.apply("ne", x, x), 0)):
            result = self.apply("select", test, self.constant(value, to), result)
        return result


def _limits(like: Value) -> tuple[int, int]:
    low = -(1 << (like.bits - 1)) if like.kind == "i" else 0
    return low, low + (1 << like.bits) - 1
