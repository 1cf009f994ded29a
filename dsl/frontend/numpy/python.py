"""Python's own functions as NumPy code uses them: on sizes, on single elements and on several values at once."""

import math
from collections.abc import Callable
from functools import partial, reduce

from tdsl.dtypes import storage
from tdsl.frontend import builtins, statics
from tdsl.frontend.arithmetic import on_host
from tdsl.frontend.captured import Package
from tdsl.frontend.graph import Graph
from tdsl.frontend.interface import MATH_FUNCTIONS, ListValue
from tdsl.frontend.numpy import functions, promotion
from tdsl.frontend.statics import exact, static
from tdsl.frontend.subscripts import elements
from tdsl.frontend.suggestions import suggest
from tdsl.frontend.values import HOST_NUMBERS, Builtin, Selection, Tensor, Value, describe, example, shape_of
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import const
from tdsl.lowering.ir.types import F64

_LONGEST_LOOP = 7  # over a size


def _operator(op: str, graph: Graph, /, *operands: Value, **keywords: Value) -> Value:
    """The library's function of this name, with NumPy's promotion where that refuses."""
    own = partial(graph.call, graph.library(op))
    if keywords or len(operands) != (1 if op in ("abs", "round") else 2):
        return own(*operands, **keywords)
    return promotion.operate(graph, op, *operands, own=own)


def _extreme(op: str, graph: Graph, /, *values: Value, **keywords: Value) -> Value:
    if len(values) == 1 and not keywords:
        if len(shape_of(values[0])) == 1:
            return functions.call(op, graph, *values)
        values = values[0] if isinstance(values[0], tuple) and values[0] else values
        if len(values) == 1 and not shape_of(values[0]):
            return values[0]
    if len(values) > 2 and not keywords:
        return reduce(partial(_operator, op, graph), values)
    return _operator(op, graph, *values, **keywords)


def _sum(graph: Graph, values: Value, start: Value = 0) -> Value:
    if isinstance(values, Tensor) and values.shape:
        values = (functions.call("sum", graph, values, axis=0, dtype=promotion.result_type(graph, [values, 0])),)
    graph.budget.spend(len(terms := elements(graph, values)))
    return reduce(partial(statics.binary, graph, "+", apply=promotion.operate), terms, start)


def _number(name: str, graph: Graph, value: Value) -> Value:
    """`int` or `float`."""
    if name == "int" or not isinstance(value, Tensor) or value in graph.exact:
        value = static(graph, exact(graph, value)) if isinstance(value, Tensor) else value
    if not isinstance(value, Tensor) or value.shape:
        return builtins.conversion(name, graph, value)
    number = promotion.whole(graph, value) if name == "int" else promotion.cast(graph, value, F64)
    return promotion.python_number(graph, number)


def _len(graph: Graph, value: Value) -> Value:
    if isinstance(value, Selection) and not value.leading:
        return _number("int", graph, functions.call("sum", graph, value.test))
    return graph.call(builtins.BUILTINS["len"], value.values if isinstance(value, Selection) else value)


def _range(graph: Graph, *bounds: Value) -> Value:
    """A loop over a few channels or taps compiles again for each number of them. As a subscript it is a list."""
    for bound in bounds:
        if isinstance(bound, Tensor) and bound.is_index and not bound.shape:
            count = graph.sizes.example(bound.body)
            if count is not None and 0 <= count <= _LONGEST_LOOP:
                bounds = tuple(count if each is bound else each for each in bounds)
                graph.sizes.unify(bound.body, const(count), "a loop has another length")
    return ListValue(graph.call(builtins.BUILTINS["range"], *(exact(graph, bound) for bound in bounds)))


def _sorted(graph: Graph, sequence: Value, *, reverse: Value = False) -> Value:
    return ListValue(graph.call(builtins.BUILTINS["sorted"], sequence, reverse=reverse))


def _isinstance(graph: Graph, value: Value, classes: Value) -> Value:
    if isinstance(classes, tuple):
        return any(_isinstance(graph, value, each) for each in classes)
    if isinstance(classes, Package) and classes.path == "numpy.ndarray":
        return bool(shape_of(value))
    if isinstance(value, Tensor) and promotion.is_python_number(graph, value):
        value = promotion.result_type(graph, [value]).numpy.type().item()
    if isinstance(classes, str):
        return isinstance(value, Tensor) and not value.shape and storage(value.dtype).numpy.kind in classes
    own = {"int": int, "float": float, "bool": bool, "str": str, "tuple": tuple, "list": ListValue}
    if (name := getattr(classes, "name", None)) not in own:
        raise Error(f"isinstance cannot test for {describe(classes)}")
    return isinstance(example(value), own[name]) and not (name == "tuple" and isinstance(value, ListValue))


def _divmod(graph: Graph, a: Value, b: Value) -> Value:
    return tuple(promotion.operate(graph, op, a, b) for op in ("floordiv", "mod"))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{op: partial(_operator, op) for op in ("abs", "round", "pow")},
    **{op: partial(_extreme, op) for op in ("min", "max")},
    **{name: partial(_number, name) for name in ("int", "float")},
    **{"sum": _sum, "len": _len, "range": _range, "sorted": _sorted, "isinstance": _isinstance, "divmod": _divmod},
}
BUILTINS = {name: Builtin(name, run) for name, run in _FUNCTIONS.items()}


def math_member(name: str) -> Value:
    if name in ("pi", "e", "tau", "inf", "nan"):
        return getattr(math, name)
    if name not in MATH_FUNCTIONS:
        raise Error(f"a kernel cannot use math.{name}", hint=None if name in vars(math) else suggest(name, vars(math)))
    return Builtin(f"math.{name}", partial(_math, name))


def _math(name: str, graph: Graph, /, *numbers: Value) -> Value:
    if all(isinstance(x, HOST_NUMBERS) for x in numbers):
        return on_host(graph, f"math.{name}", *numbers)
    if any(map(shape_of, numbers)):
        raise Error(f"math.{name} takes numbers, not arrays", hint=f"use np.{name}")
    result = functions.call(name, graph, *(promotion.cast(graph, x, F64) for x in numbers))
    return _number("int" if name in ("floor", "ceil", "trunc") else "float", graph, result)
