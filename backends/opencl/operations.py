"""Each operation as an OpenCL C expression, on a scalar or a vector."""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from tdsl.lowering.analysis.ranges import cannot_wrap, fits, range_of
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.types import BOOL, F16, F32, F64, INDEX, U32, DType

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_FUNCTIONS = {
    **{name: name for name in ("fma", "sqrt", "floor", "ceil", "trunc", "min", "max", "popcount")},
    **{"round": "rint", "abs": "fabs", "sat_add": "add_sat", "sat_sub": "sub_sat"},
}
INTEGER_OPS = frozenset({*_INFIX, *_COMPARISONS, *_FUNCTIONS, "neg", "not", "floordiv", "mod"})


class Value(NamedTuple):
    """C text that needs no brackets, and its type."""

    text: str
    scalar: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_name(self.scalar, self.lanes)

    def lane(self, k: int) -> str:
        return f"{self.text}.s{k:x}" if self.lanes > 1 else self.text

    def to(self, scalar: str) -> "Value":
        """Converted as C does."""
        if scalar == self.scalar:
            return self
        if self.lanes == 1:
            return Value(f"({scalar}){self.text}", scalar)
        if (self.scalar, scalar) in (("uint", "long"), ("int", "ulong")):
            # NVIDIA's assembler can extend by the wrong sign if a conversion changes both the width and the sign.
            return self.to("ulong" if scalar == "long" else "long").bits_as(scalar)
        name = (
            f"JOIN(convert_, {type_name(scalar, self.lanes)})" if scalar == "INDEX" else f"convert_{scalar}{self.lanes}"
        )
        return Value(f"{name}({self.text})", scalar, self.lanes)

    def bits_as(self, scalar: str) -> "Value":
        name = type_name(scalar, self.lanes)
        return self if scalar == self.scalar else Value(f"as_{name}({self.text})", scalar, self.lanes)


def type_name(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"JOIN(INDEX, {lanes})" if scalar == "INDEX" else f"{scalar}{lanes}"


def register_type(dtype: DType) -> str:
    """The C type that a value is computed in."""
    if dtype is INDEX:
        return "INDEX"
    if dtype in (F32, F64):
        return "float" if dtype is F32 else "double"
    return "u" * (dtype.bits >= 32 and not dtype.is_signed) + ("long" if dtype.bits == 64 else "int")


def memory_type(dtype: DType) -> str:
    if dtype.bits >= 32:
        return "long" if dtype is INDEX else register_type(dtype)
    return "u" * (not dtype.is_signed) + ("char" if dtype.bits == 8 else "short")


def literal(value: float, dtype: DType, lanes: int = 1) -> str:
    if dtype is BOOL:
        return str(int(value) * (-1 if lanes > 1 else 1))
    if dtype is F16:
        return hex(np.float16(value).view(np.uint16))
    if dtype.is_float:
        if not isfinite(value):
            return f"({register_type(dtype)})({'NAN' if value != value else '-' * (value < 0) + 'INFINITY'})"
        text = f"{np.float32(value)!s}f" if dtype is F32 else repr(value)
    elif dtype is INDEX and abs(value) < 2**31:
        text = str(value)
    else:
        suffix = "u" * (dtype.bits >= 32 and not dtype.is_signed) + "L" * (dtype.bits == 64)
        # C reads the most negative number as the negation of one that is too large.
        text = f"{value + 1}{suffix} - 1" if value == dtype.min < -(2**30) else f"{value}{suffix}"
    return f"({text})" if text[0] == "-" else text


def operation(node: Expr, args: Sequence[Value], scalar: str) -> str:
    """The text for a legal node, whose C type is made of `scalar`."""
    op, dtype, lanes = node.op, node.dtype, node.lanes
    if OPS[op].form == "choice":
        return choice(args[0], args[1].to(scalar), args[2].to(scalar))
    if op == "cast":
        return _conversion(node, args[0], scalar)
    if op == "bitcast":
        return _wrapped(args[0].bits_as("uint"), dtype) if dtype.bits < 32 else args[0].bits_as(scalar).text
    if op in _COMPARISONS:
        a, b = (arg.to("long") if args[0].scalar != args[1].scalar else arg for arg in args)
        test = f"{a.text} {_COMPARISONS[op]} {b.text}"
        return test if lanes == 1 or a.scalar in ("int", "uint", "float") else f"convert_int{lanes}({test})"

    args = [arg.to(scalar) for arg in args]
    if op in ("floordiv", "mod"):
        function = f"JOIN({op}_, INDEX)" if scalar == "INDEX" else f"{op}_{scalar}"
        exact = Value(by_lane(function, args, scalar), scalar, lanes)
        return _wrapped(exact.bits_as("uint"), dtype) if dtype.is_signed and dtype.bits < 32 else exact.text
    if op == "not":
        return (
            f"{args[0].text} ^ {dtype.max}"
            if dtype.is_integer and dtype.max == (1 << dtype.bits) - 1 < 2**31
            else "!~"[dtype.is_integer] + args[0].text
        )
    if op in ("div", "sqrt") and dtype is F32:
        return f"{'DIVIDE' if op == 'div' else 'ROOT'}({args[0].type}, {', '.join(arg.text for arg in args)})"
    if op in _FUNCTIONS and not (op == "abs" and dtype.is_integer):
        typed = [f"({scalar}){arg.text}" if scalar == "INDEX" and lanes == 1 else arg.text for arg in args]
        return f"{_FUNCTIONS[op]}({', '.join(typed)})"
    return _arithmetic(node, args, scalar)


def _arithmetic(node: Expr, args: list[Value], scalar: str) -> str:
    """What may overflow is done on unsigned integers, where C defines it."""
    op, dtype, lanes = node.op, node.dtype, node.lanes
    unsigned = "u" + scalar.removeprefix("u")
    is_exact = not dtype.is_integer or scalar == "INDEX" or op in ("and", "or", "xor", "shr") or cannot_wrap(node)
    if op == "abs" and not is_exact and dtype.bits >= 32:  # PoCL's `abs` takes it that the least value never comes
        negated = Value(f"(-{args[0].bits_as(unsigned).text})", unsigned, lanes)
        return f"max({args[0].text}, {negated.bits_as(scalar).text})"
    if op == "abs":
        magnitude = Value(f"abs({args[0].text})", unsigned, lanes)
        return magnitude.to(scalar).text if is_exact else _wrapped(magnitude, dtype)
    a, b = (
        arg if (is_exact and op != "shl") or scalar == "INDEX" else arg.bits_as(unsigned) for arg in (args[0], args[-1])
    )
    text = f"-{a.text}" if op == "neg" else f"{a.text} {_INFIX[op]} {b.text}"
    if a.scalar != scalar:
        result = Value(f"({text})", unsigned, lanes)
        text = result.bits_as(scalar).text if is_exact else _wrapped(result, dtype)
    if op in ("shl", "shr") and not 0 <= range_of(node.args[1])[0] <= range_of(node.args[1])[1] < dtype.bits:
        emptied = f"{a.text} >> {dtype.bits - 1}" if op == "shr" and dtype.is_signed else f"({args[0].type})(0)"
        return f"{args[1].bits_as(unsigned).text} < ({type_name(unsigned, lanes)})({dtype.bits}) ? {text} : {emptied}"
    return text


def _wrapped(value: Value, dtype: DType) -> str:
    """The low bits of an unsigned register, as this type."""
    if dtype.bits >= 32:
        return value.bits_as("long" if dtype is INDEX else register_type(dtype)).text
    signed, spare = type_name("int", value.lanes), 32 - dtype.bits
    if dtype.is_signed:
        return f"(as_{signed}({value.text} << {spare}) >> {spare})"
    return f"as_{signed}({value.text} & {(1 << dtype.bits) - 1}u)"


def _conversion(node: Expr, x: Value, scalar: str) -> str:
    source, target = node.args[0].dtype, node.dtype
    if F16 in (source, target):
        return by_lane("to_f16" if target is F16 else "from_f16", [x], scalar)
    if source.is_float and target.is_integer:
        converted = f"convert_{type_name(scalar, x.lanes)}_sat" + "_rte" * is_rounding(node)
        guard = "SINGLE_OR_ZERO" if source.bits == target.bits == 32 else "NUMBER_OR_ZERO"
        return f"{converted}({guard}({x.type}, {x.text}))"
    if target.is_float or fits(node.args[0], target):
        return x.to(scalar).text
    return _wrapped(x.to("ulong" if target.bits == 64 else register_type(U32)), target)


def is_rounding(node: Expr) -> bool:
    """A conversion of a rounded float, which takes the float as it was before."""
    return node.op == "cast" and node.args[0].op == "round" and node.dtype.is_integer


def choice(test: Value, a: Value, b: Value) -> str:
    """A vector's mask must be as wide as its elements."""
    if test.lanes > 1:
        test = test.to({"ulong": "long", "double": "long", "uint": "int", "float": "int"}.get(a.scalar, a.scalar))
    return f"{test.text} ? {a.text} : {b.text}"


def by_lane(function: str, args: Sequence[Value], scalar: str, more: str = "") -> str:
    calls = [f"{function}({', '.join(arg.lane(k) for arg in args)}{more})" for k in range(args[0].lanes)]
    return gathered(calls, scalar)


def gathered(lanes: Sequence[str], scalar: str) -> str:
    return lanes[0] if len(lanes) == 1 else f"(({type_name(scalar, len(lanes))})({', '.join(lanes)}))"
