"""What expressions evaluate to, besides Python's own numbers, strings and tuples, and types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tdsl.dtypes import QuantizedType, Type
from tdsl.frontend.captured import Package, Record
from tdsl.frontend.interface import Formula, ListValue
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import BOOL, F32, S32, S64, DType

Value = Any
Shape = tuple[Expr, ...]


@dataclass(eq=False, repr=False)
class Tensor:
    """A typed value. Its body is a function of `graph.axes(rank)`, and of the positions of enclosing lambdas.

    `is_index` marks sizes, positions and what is made of them alone. They are s64 to the user; the body has the
    type INDEX for as long as it cannot wrap.
    """

    shape: Shape
    body: Expr
    dtype: Type
    is_index: bool = False


def index_value(body: Expr, shape: Shape = ()) -> Tensor:
    return Tensor(shape, body, S64, is_index=True)


@dataclass(eq=False, repr=False)
class Number:
    """A Python number that may differ at each call, and its value in the example."""

    formula: Formula
    value: Any
    terms: int = 1


@dataclass(eq=False, repr=False)
class Untyped:
    """A tensor made of literals alone: `make` applied to the operands, once they have adopted some type."""

    shape: Shape
    default: DType
    operands: tuple[Value, ...]
    make: Callable[..., Tensor]
    made: dict[DType, Tensor] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Builtin:
    name: str
    run: Callable[..., Value]  # takes the graph, then the call's arguments
    accepted: set[tuple[int, tuple[str, ...]]] = field(default_factory=set)  # counts and keywords that it has taken


@dataclass(eq=False, repr=False)
class Selection:
    """`x[mask]`, whose length only the data decides: all the `values`, and the `test` that picks among them."""

    values: Tensor
    test: Tensor
    leading: int  # how many axes come before those of the mask
    trailing: int  # and how many after


@dataclass(eq=False, repr=False)
class Complex:
    """An array of complex numbers, which only NumPy code has."""

    real: Tensor
    imag: Tensor


@dataclass
class Aliases:
    """How NumPy code shares memory and changes it. `numpy.assignment` keeps this."""

    views: dict[Tensor, tuple[Tensor, Value]] = field(default_factory=dict)  # what each views, and by which subscript
    sources: dict[Tensor, list[Tensor]] = field(default_factory=dict)  # what it may share with in any other way
    latest: dict[Tensor, Tensor] = field(default_factory=dict)  # what an assignment has turned a tensor into
    written: set[Tensor] = field(default_factory=set)  # on any side of a branch
    lost: set[Tensor] = field(default_factory=set)  # changed in a way that is not followed

    def under(self, tensor: Tensor) -> list[Tensor]:
        return [*self.views.get(tensor, ())[:1], *self.sources.get(tensor, ())]


HOST_NUMBERS = (bool, int, float, Number)
LITERALS = (*HOST_NUMBERS, Untyped)
TYPES = (DType, QuantizedType)


def example(number: Value) -> Value:
    return number.value if isinstance(number, Number) else number


def shape_of(value: Value) -> Shape:
    return value.shape if isinstance(value, Tensor | Untyped) else ()


def default_type(*literals: Value) -> DType:
    """The type that literals take when nothing gives them one."""
    own = {
        x.default if isinstance(x, Untyped) else {bool: BOOL, int: S32, float: F32}[type(example(x))] for x in literals
    }
    return F32 if F32 in own else S32 if S32 in own else BOOL


def is_constant_size(value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_index and not value.shape and value.body.is_const


def kind_of(value: Value) -> str:
    if isinstance(value, Tensor):
        return "index" if value.is_index else "tensor"
    kinds = {
        "literal": LITERALS,
        "tuple": tuple,
        "dtype": TYPES,
        "str": str,
        "complex": Complex,
        "none": type(None),
        "slice": (slice, type(...)),
    }
    return next((kind for kind, classes in kinds.items() if isinstance(value, classes)), "function")  # type: ignore[arg-type]


def describe(value: Value) -> str:
    """A value as an error names it."""
    if isinstance(value, Tensor):
        if value.is_index and not value.shape:
            return "a size or index"
        return f"a tensor of {value.dtype}" if value.shape else f"a run-time {value.dtype}"
    if isinstance(value, tuple):
        return f"a {'list' if isinstance(value, ListValue) else 'tuple'} of {len(value)}"
    if isinstance(value, Selection):
        return "the elements that a mask picks"
    if isinstance(value, Complex):
        return "a complex array"
    if isinstance(value, Package | Record):
        return value.path if isinstance(value, Package) else "a Python object"
    if isinstance(value, Untyped):
        return "a tensor of literals"
    if isinstance(value, Builtin):
        return f"the function {value.name}"
    if (kind := kind_of(value)) in ("function", "slice"):
        return "`...`" if value is ... else f"a {kind}"
    return f"the type {value}" if kind == "dtype" else f"{example(value)!r:.60}"
