"""Finds and calls the `np.` functions. `np.linalg.norm` is `np_linalg_norm` in this folder's tdsl files."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from tdsl.dtypes import PLAIN_TYPES, as_type
from tdsl.frontend.arithmetic import as_index
from tdsl.frontend.builtins import builtin
from tdsl.frontend.captured import Package
from tdsl.frontend.constants import known
from tdsl.frontend.functions import Function
from tdsl.frontend.graph import Graph
from tdsl.frontend.namespaces import numpy_library
from tdsl.frontend.numpy import assignment, complexes, promotion, selections
from tdsl.frontend.numpy.refusals import REFUSALS, refuse
from tdsl.frontend.statics import exact, static
from tdsl.frontend.subscripts import elements
from tdsl.frontend.suggestions import Rewrite, suggest
from tdsl.frontend.syntax import name_of
from tdsl.frontend.values import TYPES, Builtin, Complex, Selection, Tensor, Value, describe
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import BOOL, F16, F32, F64, S64

VALUES = {
    **{dtype.numpy.name: dtype for dtype in PLAIN_TYPES.values()},
    **{"bool_": BOOL, "int_": S64, "intp": S64, "half": F16, "single": F32, "double": F64},
    **{"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None},
    # Classes, as the kinds of type that belong to them.
    **{"floating": "f", "integer": "iu", "signedinteger": "i", "unsignedinteger": "u", "number": "iuf"},
}
PACKAGES = ("numpy.linalg", "numpy.lib", "numpy.lib.stride_tricks", "numpy.fft", "numpy.random")
_REDUCING = dict(add="sum", multiply="prod", minimum="min", maximum="max", logical_and="all", logical_or="any")
_COPY_STRIDED = ("ravel", "ascontiguousarray")  # these copy a view, unless it has no gaps
SUBSCRIPTED = ("np.ogrid", "np.mgrid", "np.c_", "np.r_")
PROPERTIES = {"T": "transpose", "mT": "matrix_transpose", "size": "size"}
# A method is the function of its name, unless the tdsl files have a `method_<name>`.
METHODS = (
    *("astype", "copy", "reshape", "transpose", "ravel", "flatten", "squeeze", "swapaxes", "repeat", "take", "view"),
    *("clip", "round", "sum", "prod", "min", "max", "mean", "var", "std", "all", "any", "argmin", "argmax"),
    *("dot", "item", "trace", "diagonal", "cumsum", "cumprod", "sort", "argsort", "nonzero"),
)


def member(graph: Graph, package: Package, name: str) -> Value:
    path = f"{package.path}.{name}"
    short = path.removeprefix("numpy.")
    if path in PACKAGES or path == "numpy.ndarray":
        return Package(path)
    if short in VALUES:
        return VALUES[short]
    if _key(short) in numpy_library().definitions:
        return function(short)
    if short in REFUSALS or package.path in ("numpy.fft", "numpy.random") or _is_in_numpy(short):
        return Builtin(f"np.{short}", partial(refuse, short))
    names = [key.removeprefix("np_") for key in numpy_library().definitions if key.startswith("np_")]
    raise Error(f"NumPy has no {short}", hint=suggest(name, [*names, *VALUES]))


def _is_in_numpy(name: str) -> bool:
    return name in vars(np) or name.removeprefix("linalg.") in vars(np.linalg)


def _key(name: str) -> str:
    return f"np_{name.removeprefix('lib.stride_tricks.').replace('.', '_')}"


def function(name: str) -> Builtin:
    return Builtin(f"np.{name}", partial(call, name))


def ufunc_methods(ufunc: Builtin) -> dict[str, Value]:
    def reduce(graph: Graph, array: Value, axis: Value = 0, *, keepdims: Value = False) -> Value:
        return call(_REDUCING[name], graph, array, axis, keepdims=keepdims)

    def accumulate(graph: Graph, array: Value, axis: Value = 0, dtype: Value = None) -> Value:
        graph.uses_numpy = True
        return graph.call(graph.library("_ufunc_accumulate", numpy_library), _REDUCING[name], array, axis, dtype)

    def outer(graph: Graph, a: Value, b: Value) -> Value:
        return graph.call(graph.library("_outer", numpy_library), ufunc, a, b)

    name = ufunc.name.removeprefix("np.")
    totals: dict[str, Value] = {"reduce": Builtin("reduce", reduce), "accumulate": Builtin("accumulate", accumulate)}
    methods = totals if name in _REDUCING else {}
    return methods | ({"outer": Builtin("outer", outer)} if getattr(vars(np).get(name), "nin", 0) == 2 else {})


def method(name: str, tensor: Value) -> Builtin:
    def run(graph: Graph, /, *arguments: Value, **keywords: Value) -> Value:
        keywords |= {"out": tensor} if name == "sort" else {}  # the one method that works in place
        return (refuse if name in REFUSALS else call)(key, graph, tensor, *arguments, **keywords)

    key = f".{name}" if f"method_{name}" in numpy_library().definitions else name
    return Builtin(f".{name}", run)


def call(name: str, graph: Graph, /, *arguments: Value, **keywords: Value) -> Value:
    """`name` is that of a function or, after a dot, of a method."""
    graph.uses_numpy = True
    if any(isinstance(x, Complex) for x in arguments) and not complexes.takes_either_kind(name):
        return complexes.operate(graph, f"{name} with keywords" if keywords else name, *arguments)
    own: Function = graph.library(f"method_{name[1:]}" if name[0] == "." else _key(name), numpy_library)
    family = own.scope.definition.source.file.removeprefix("numpy/").removesuffix(".tdsl")
    is_elementwise = family in ("elementwise", "mathematics")
    out, where = keywords.pop("out", None), keywords.pop("where", True) if is_elementwise else True
    if not any(isinstance(x, Selection) for x in arguments):
        result = _call(graph, own, name, arguments, keywords)
    elif out is not None or where is not True:
        raise selections.refusal()
    elif is_elementwise:
        return selections.elementwise(graph, lambda *xs: _call(graph, own, name, xs, keywords), arguments)
    elif f"selected_{name}" in numpy_library().definitions and len(arguments) == 1 and not keywords:
        return graph.call(graph.library(f"selected_{name}", numpy_library), arguments[0].values, arguments[0].test)
    else:
        raise selections.refusal()
    first = arguments[0] if arguments else keywords.get(own.formals[0].name)
    if (family == "views" or keywords.get("copy") is False) and isinstance(first, Tensor):
        result = _as_views(graph, result, first, may_copy=name in _COPY_STRIDED and bool(graph.aliases.under(first)))
    elif name == "diff" and isinstance(first, Tensor) and own.bind(arguments, keywords)["n"] == 0:
        result = first  # NumPy gives the array itself
    if out is None and where is not True:
        raise Error("without `out`, NumPy leaves what `where` skips undefined", hint="add out=np.zeros_like(...)")
    if out is None:
        return result
    if not isinstance(out, Tensor) or not out.shape:
        raise Error(f"out must be an array, not {describe(out)}")
    result = result if where is True else call("where", graph, where, result, out)
    if isinstance(result, Tensor):
        result = graph.call(graph.library("_fitted", numpy_library), result, out)
    return assignment.updated(graph, out, result, "")


def _call(graph: Graph, own: Function, name: str, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
    """Converts each argument as its annotation asks: to an array, to a type, or to sizes."""
    try:
        bound = replace(own, name=name if name[0] == "." else f"np.{name}").bind(arguments, keywords)
    except Error as error:
        hint = f"in a kernel it takes only {', '.join(formal.name for formal in own.formals)}"
        raise Error(error.message, hint=error.hint if "mean" in (error.hint or "") else hint) from None
    for formal in own.formals:
        hinted = name_of(formal.node.children[1]) if not formal.is_rest else None
        if hinted in _CONVERSIONS and bound[formal.name] is not None:
            bound[formal.name] = _CONVERSIONS[hinted](graph, bound[formal.name])
    return graph.call(replace(own, formals=[formal._replace(is_rest=False) for formal in own.formals]), **bound)


def _as_views(graph: Graph, result: Value, whole: Tensor, may_copy: bool) -> Value:
    """NumPy gives the array itself, or a view, for what only rearranges it."""
    for part in result if isinstance(result, tuple) else (result,):
        if isinstance(part, Tensor) and part.dtype == whole.dtype and part is not whole:
            is_same = part is result and part.shape == whole.shape and graph.body(part) is graph.body(whole)
            if is_same and not may_copy:
                return whole
            graph.aliases.sources[part] = [whole]
    return result


@builtin("_as_dtype")
def _as_dtype(graph: Graph, spelling: Value) -> Value:
    if isinstance(spelling, TYPES):
        return spelling
    if not isinstance(spelling, Builtin | str):
        raise Error(f"expected a type, not {describe(spelling)}")
    try:
        dtype = as_type(np.dtype(spelling.name if isinstance(spelling, Builtin) else spelling))
    except (TypeError, ValueError, SyntaxError):
        raise Error(f"{describe(spelling)} is not one of NumPy's types") from None
    graph.asks_for_f64 |= dtype is F64
    return dtype


@builtin("_as_sizes")
def _as_sizes(graph: Graph, value: Value) -> Value:
    """Integers in any of NumPy's forms, as the numbers, sizes and tuples that the library takes."""
    value = exact(graph, value)
    if isinstance(value, tuple) or (isinstance(value, Tensor) and value.shape and known(graph, value) is not None):
        return tuple(_as_sizes(graph, item) for item in elements(graph, value))
    if not isinstance(value := static(graph, value), Tensor) or value.body.reads_memory or value.shape:
        return value
    return as_index(graph, value) if value.body.dtype.is_integer else value


@builtin("_promoted")
def _promoted(graph: Graph, *values: Value) -> Value:
    """The values in the one type that NumPy gives their combination."""
    if not values:
        raise Error("this needs at least one array")
    values = tuple(promotion.as_array(graph, x) if isinstance(x, tuple) else x for x in values)
    dtype = promotion.result_type(graph, values)
    return tuple(promotion.cast(graph, x, dtype) for x in values)


@builtin("_refuse")
def _refuse(graph: Graph, message: str, hint: str) -> Value:
    raise Rewrite(message, hint=hint)


@builtin("_bounds")
def _bounds(graph: Graph, key: Value) -> Value:
    if not isinstance(key, slice):
        raise Error(f"a grid is made of slices, as in np.mgrid[:h, :w], not of {describe(key)}")
    return key.start, key.stop, key.step


builtin("_complex")(complexes.new)
builtin("_as_array")(promotion.as_array)
_CONVERSIONS = {"ArrayLike": promotion.as_array, "DTypeLike": _as_dtype, "Sequence": _as_sizes}
