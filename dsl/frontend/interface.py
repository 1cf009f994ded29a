"""The plain data that goes into and comes out of the front end. It pickles, and loads neither lark nor the IR.

    source = sources.from_path(path)       # or from_text(text), from_function(python_function); also light
    namespace = namespaces.load(source)    # or namespaces.library(), the public standard library
    namespace.names                        # its functions, in order
    namespace.files                        # the text of each imported file, by path
    entry.signature(namespace, name)       # a Signature
    program, calling = entry.elaborate(namespace, name, arguments, target)

`arguments` maps parameter names to examples: a `TensorArgument`, a `NumberArgument`, a compile-time value (None, bool,
int, float, str, a type), or a tuple of tensors and compile-time values. One left out takes its default; a tensor
parameter of known rank may be left out too, which is how a fully typed function is checked before any call.
With `FIXED_SIZES` among them, the library makes no variant for the examples' sizes, but only for the ones given there.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tdsl.backends.sizes import Formulas
from tdsl.dtypes import Type, fits
from tdsl.frontend.limits import INTEGER_BITS
from tdsl.frozen import Frozen
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import DType

FIXED_SIZES = "#sizes"  # no parameter can have this name


class Source(NamedTuple):
    text: str
    file: str  # as errors show it
    folder: str  # where its imports are
    first_line: int = 1  # of the text within that file
    captured: tuple[tuple[str, Any], ...] | None = None  # for a Python function, the names from around it
    bound: tuple[tuple[str, str, Any], ...] = ()  # the function, parameter and value of each that `bind` has fixed


class SizesNeeded(Error):
    """The program depends on the value of a size, so it cannot be made before a call."""


class ListValue(tuple[Any, ...]):
    """A tuple that was written as a list. As a subscript it picks elements."""

    def __repr__(self) -> str:
        return repr(list(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ListValue) and super().__eq__(other)

    __hash__ = tuple.__hash__


class Parameter(NamedTuple):
    """`kind` is "tensor" (a run-time scalar has rank 0), "any", or one of `STATIC_KINDS`."""

    name: str
    kind: str
    dtype: Type | None = None
    rank: int | None = None  # None for any rank
    annotation: str = ""  # as written
    has_default: bool = False
    default: Any = None
    keyword_only: bool = False


STATIC_KINDS = ("int", "float", "str", "bool", "tuple", "dtype")


class Signature(NamedTuple):
    name: str
    doc: str
    parameters: tuple[Parameter, ...]
    returns: str = ""  # as written

    @property
    def is_typed(self) -> bool:
        """Every parameter is annotated, so quantized results are plain arrays."""
        return all(parameter.kind != "any" for parameter in self.parameters)

    @property
    def needs_examples(self) -> bool:
        """It cannot be elaborated from its source alone."""
        return any(p.rank is None and (p.kind == "tensor" or not p.has_default) for p in self.parameters)


# An unnamed last axis up to this size is taken for channels, and becomes a constant.
MOST_CHANNELS = 4


class TensorArgument(Frozen):
    dtype: Type
    shape: tuple[int, ...]


class NumberArgument(Frozen):
    """A Python number for an untyped parameter. Its class selects a variant; its value does only through guards."""

    value: bool | int | float


def _to_whole(function: Callable[[float], int]) -> Callable[[float], float]:
    """Keeps a float a float, with its sign, as the operation on tensors does."""
    return lambda x: math.copysign(function(x), x) if isinstance(x, float) and math.isfinite(x) else x


def _extreme(choose: Callable[..., float]) -> Callable[[float, float], float]:
    return lambda a, b: choose(a, b, key=lambda x: (x, x == 0 and math.copysign(1, x))) if a == a and b == b else a + b


def _bounded(function: Callable[[Any, Any], Any], bits: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    def checked(a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int) and bits(a, b) > INTEGER_BITS:
            raise OverflowError(f"the result has more than {INTEGER_BITS} bits")
        if isinstance(result := function(a, b), complex):
            raise ValueError("the result is not a real number")
        return result

    return checked


MATH_FUNCTIONS = (
    *("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "pow", "hypot", "fabs", "floor", "ceil", "trunc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "radians", "degrees"),
)
# What operations mean on compile-time numbers.
HOST_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "floordiv", "mod", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")},
    **{name: _to_whole(getattr(math, name)) for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys(("select", "when", "rarely"), lambda test, a, b: a if test else b),
    "mul": _bounded(operator.mul, lambda a, b: a.bit_length() + b.bit_length()),
    "pow": _bounded(operator.pow, lambda a, b: (a.bit_length() - 1) * b),
    "shl": _bounded(operator.lshift, lambda a, b: a.bit_length() + b),
    "shr": operator.rshift,
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda x: not x if isinstance(x, bool) else ~x,
    "min": _extreme(min),
    "max": _extreme(max),
    "round": _to_whole(round),
    "sqrt": math.sqrt,
    "fma": lambda a, b, c: a * b + c,
    **{f"math.{name}": getattr(math, name) for name in MATH_FUNCTIONS},
    "int": int,
    "float": float,
    "bool": bool,
}


class Formula(Frozen):
    """Python arithmetic on a call's numbers. `op` is one of `HOST_OPS`, or "argument" with the parameter's name."""

    op: str
    operands: tuple[Any, ...]

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)  # which tells 1 from 1.0, and 0.0 from -0.0

    __hash__ = Frozen.__hash__

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        if self.op == "argument":
            return arguments[self.operands[0]]
        return HOST_OPS[self.op](*(x(arguments) if isinstance(x, Formula) else x for x in self.operands))


class TensorFeed(NamedTuple):
    """The program's parameter is this argument or, within nested tuples, the element at `path`."""

    argument: str
    path: tuple[int, ...] = ()


class NumberFeed(NamedTuple):
    """The program's parameter, of rank 0, is the formula's value as this type."""

    formula: Formula
    dtype: DType


Feed = TensorFeed | NumberFeed


class Calling(NamedTuple):
    """How a Python call maps onto one program."""

    feeds: tuple[Feed, ...]  # one for each of the program's inputs
    results: tuple[Type, ...]
    returns_tuple: bool
    guards: tuple[tuple[Formula, str], ...] = ()  # what was baked in: each formula, and the repr of its value
    outgrown: Formulas = Formulas((), ())  # tests on sizes: if one holds, elaborating again gives a faster program

    def numbers(self, arguments: Mapping[str, Any]) -> list[Any] | None:
        """The value of each `NumberFeed`, given the call's Python numbers by name.

        None if this program does not suit them: elaborating again then gives another program, or the error.
        """
        values = []
        try:
            for formula, text in self.guards:
                if repr(formula(arguments)) != text:
                    return None
            for feed in self.feeds:
                if isinstance(feed, NumberFeed):
                    values.append(feed.formula(arguments))
                    if not fits(values[-1], feed.dtype):
                        return None
        except (ArithmeticError, TypeError, ValueError):
            return None
        return values
