"""Values that are needed at compile time: tests, counts, sequences and text."""

from collections.abc import Callable, Iterable

from tdsl.dtypes import storage
from tdsl.frontend import limits
from tdsl.frontend.arithmetic import BINARY, adopt, apply, as_index, on_host
from tdsl.frontend.constants import apply_with_lists, known
from tdsl.frontend.graph import Graph
from tdsl.frontend.interface import ListValue
from tdsl.frontend.values import (
    LITERALS,
    TYPES,
    Builtin,
    Complex,
    Number,
    Selection,
    Tensor,
    Untyped,
    Value,
    describe,
    is_constant_size,
    kind_of,
    shape_of,
)
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import BOOL, INDEX, DType

_SIMPLE = {str, int, float, bool, type(None), *TYPES}

Apply = Callable[..., Value]  # takes the graph, an operation and its operands


def exact(graph: Graph, value: Value) -> Value:
    """A number that NumPy code has made of sizes, as Python would have it. Anything else is left as it is."""
    return graph.exact[value]() if isinstance(value, Tensor) and value in graph.exact else value


def static(graph: Graph, value: Value) -> Value:
    """The Python value of a number, a constant size or an element of a constant. Anything else is left as it is."""
    if is_constant_size(value):
        return value.body.attr
    if isinstance(value, Tensor) and not (value.shape or value.is_index) and value.dtype is storage(value.dtype):
        return value if (element := known(graph, exact(graph, value))) is None else element.item()
    return graph.bake(value)


def integer(graph: Graph, value: Value, what: str) -> int:
    if not isinstance(number := static(graph, value), int) or isinstance(number, bool):
        raise Error(f"{what} must be a compile-time integer, not {describe(value)}", hint=_whole(number))
    return number


def _whole(number: Value) -> str | None:
    return "make it one with int(...), or divide with //" if isinstance(number, float) else None


def size_expression(graph: Graph, value: Value, what: str) -> Expr:
    """An integer that is the same throughout a call and known before it starts."""
    if isinstance(value, Untyped) and value.default.is_integer:
        value = adopt(graph, value, INDEX)
    value = exact(graph, value)
    number = static(graph, value) if isinstance(value, Tensor) and value.body.reads_memory else graph.bake(value)
    if isinstance(number, int) and not isinstance(number, bool):
        return const(max(-4 * limits.ELEMENTS, min(number, 4 * limits.ELEMENTS)))
    if (
        not isinstance(value, Tensor)
        or value.shape
        or value.dtype is not storage(value.dtype)
        or not value.body.dtype.is_integer
    ):
        raise Error(f"{what} must be an integer or a size, not {describe(value)}", hint=_whole(number))
    if value.body.reads_memory:
        raise Error(f"{what} cannot depend on a run-time value", hint="use a size, or a parameter annotated `int`")
    if graph.positions_in(value.body):
        raise Error(f"{what} cannot depend on an index of compute()", hint="for a window, write x[i:i + 3]")
    return graph.sizes.resolve(as_index(graph, value).body)


def is_size_test(value: Value) -> bool:
    """Whether this is a test on sizes or positions, on which `and`, `or` and `not` also work."""
    return isinstance(value, Tensor) and value.dtype is BOOL and not value.shape and not value.body.reads_memory


def truth(graph: Graph, value: Value) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, Number):
        return bool(graph.bake(on_host(graph, "bool", value)))
    if not isinstance(value, Tensor | Untyped):
        return bool(value)
    if isinstance(value, Tensor) and not value.shape and not value.body.reads_memory:
        if value.body.is_const:
            return bool(value.body.attr)
        hint = "choose between values with select(test, a, b), or check sizes with assert"
        raise Error("a size or index is not known at compile time, so it cannot decide a branch", hint=hint)
    if not isinstance(element := static(graph, value), Tensor | Untyped):
        return bool(element)
    hint = "choose with select(test, a, b), and combine tests with & | ~"
    raise Error("a tensor's values are not known at compile time, so they cannot decide a branch", hint=hint)


def negate(graph: Graph, test: Value) -> Value:
    return apply(graph, "not", test) if is_size_test(test) and not test.body.is_const else not truth(graph, test)


def join(graph: Graph, op: str, tests: Iterable[Value]) -> Value:
    """Python's `and` or `or` of the tests, which are evaluated only as far as needed."""
    undecided = None
    for test in tests:
        if is_size_test(test) and not test.body.is_const:
            undecided = test if undecided is None else apply(graph, op, undecided, test)
        elif truth(graph, test) == (op == "or"):
            return op == "or"
    return op == "and" if undecided is None else undecided


def equal(graph: Graph, a: Value, b: Value) -> Value:
    if isinstance(a, DType) != isinstance(b, DType):
        return _spells(a, b) if isinstance(b, DType) else _spells(b, a)
    if type(a) in _SIMPLE and type(b) in _SIMPLE:
        return a == b
    graph.budget.spend(2)
    if isinstance(a, tuple) and isinstance(b, tuple):
        graph.budget.spend(len(a) // 4)
        return len(a) == len(b) and join(graph, "and", (equal(graph, x, y) for x, y in zip(a, b)))
    if all(isinstance(x, (Tensor, *LITERALS)) for x in (a, b)):
        return _folded(apply(graph, "eq", a, b), a, b)
    return bool(a == b)


def _spells(value: Value, dtype: DType) -> bool:
    """Whether this is one of NumPy's other spellings of the type, as "float64" and `float` are of f64."""
    try:
        return isinstance(value, Builtin | str) and dtype.numpy == getattr(value, "name", value)
    except (TypeError, ValueError, SyntaxError):
        return False


def _folded(test: Value, *operands: Value) -> Value:
    return test.body.attr if isinstance(test, Tensor) and all(map(is_static, operands)) else test


def compare(graph: Graph, symbol: str, a: Value, b: Value, apply: Apply = apply_with_lists) -> Value:
    if symbol == "==" and type(a) in _SIMPLE and type(b) in _SIMPLE:
        return equal(graph, a, b)
    if symbol in ("is", "is not"):
        if a is not None and b is not None:
            raise Error("`is` compares only with None", hint="use ==")
        return (a is b) == (symbol == "is")
    if symbol in ("in", "not in"):
        if isinstance(a, str) and isinstance(b, str):
            return (a in b) == (symbol == "in")
        if not isinstance(b, tuple):
            raise Error(f"`in` needs a tuple on its right, not {describe(b)}")
        graph.budget.spend(len(b) // 4)
        found = join(graph, "or", (equal(graph, a, item) for item in b))
        return found if symbol == "in" else negate(graph, found)
    are_numeric = all(isinstance(x, (Tensor, Selection, Complex, *LITERALS)) for x in (a, b))
    if symbol in ("==", "!=") and not (are_numeric or _list_meets_tensor(a, b)):
        return equal(graph, a, b) if symbol == "==" else negate(graph, equal(graph, a, b))
    if symbol in (">", ">="):
        symbol, a, b = symbol.replace(">", "<"), b, a
    return _folded(apply(graph, BINARY[symbol], a, b), a, b)


def is_static(value: Value) -> bool:
    return is_constant_size(value) or not isinstance(value, Tensor | Untyped | Number | Selection | Complex)


def _list_meets_tensor(*operands: Value) -> bool:
    return any(isinstance(x, tuple) for x in operands) and any(map(shape_of, operands))


def binary(graph: Graph, symbol: str, a: Value, b: Value, apply: Apply = apply_with_lists) -> Value:
    if not (isinstance(a, tuple | str) or isinstance(b, tuple | str)):
        return apply(graph, BINARY[symbol], a, b)
    if symbol == "+" and isinstance(a, tuple | str) and kind_of(a) == kind_of(b):
        return charged(graph, like(a, a + b))
    sequence, count = (b, a) if isinstance(b, tuple | str) else (a, b)
    is_data = shape_of(count) or kind_of(count) == "tensor" or isinstance(count, Selection | Complex)
    if symbol != "*" or is_data:
        return apply(graph, BINARY[symbol], a, b)
    count = max(integer(graph, count, "the number of repeats"), 0) if sequence else 0
    limits.check(len(sequence) * count, limits.LENGTH, "the length")
    return charged(graph, like(sequence, sequence * count))


def like(original: Value, items: Value) -> Value:
    """What is made of a list is a list."""
    return ListValue(items) if isinstance(original, ListValue) else items


def charged(graph: Graph, sequence: Value) -> Value:
    """A new tuple or string, once it is known to be within the limits."""
    limits.check(len(sequence), limits.LENGTH, "the length")
    graph.budget.spend(len(sequence) // 16)
    return sequence


def text(graph: Graph, value: Value, nested: bool = False) -> str:
    """A value as an f-string shows it."""
    graph.budget.spend(1)
    if isinstance(value, tuple):
        return str(charged(graph, f"({', '.join(text(graph, x, True) for x in value)}{',' * (len(value) == 1)})"))
    if isinstance(value, Tensor):
        is_size = value.is_index and not value.shape and not graph.positions_in(value.body)
        shape = tuple(fixed if (fixed := graph.sizes.resolve(n)).is_const else n for n in value.shape)
        return graph.sizes.show(value.body) if is_size else f"{value.dtype}{graph.sizes.show_shape(shape)}"
    if isinstance(value, str):
        return repr(value) if nested else value
    return describe(value).removeprefix("the type ")
