"""Operators in NumPy code: where the language's own rules refuse two types, NumPy's rules apply.

Python keeps `h * 0.5` as an f64 that adapts to whatever array it meets, where the language makes it an f32. So a number
made of sizes has both forms: it is the language's tensor, and `graph.exact` gives Python's value when that is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tdsl.dtypes import QuantizedType, Type, as_type, fits, storage
from tdsl.frontend.arithmetic import adopt, apply, as_index, convert
from tdsl.frontend.constants import apply_with_lists, from_list
from tdsl.frontend.graph import Graph
from tdsl.frontend.namespaces import numpy_library
from tdsl.frontend.numpy import complexes, selections
from tdsl.frontend.statics import exact, static
from tdsl.frontend.values import HOST_NUMBERS, LITERALS, Complex, Selection, Tensor, Untyped, Value, describe, example
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.types import BOOL, F32, F64, INDEX, S8, S64, DType

_ON_BOOL = {"add": "or", "mul": "and"}


def operate(graph: Graph, op: str, *operands: Value, own: Callable[..., Value] | None = None) -> Value:
    """As `arithmetic.apply`. `own` is the language's meaning of the operation, if that is another function."""
    own = own or partial(apply_with_lists, graph, op)
    if any(isinstance(x, Complex) for x in operands):
        return complexes.operate(graph, op, *operands)
    if any(isinstance(x, Selection) for x in operands):
        return selections.elementwise(graph, partial(operate, graph, op, own=own), operands)
    if all(is_python_number(graph, x) for x in operands):
        return _on_numbers(graph, op, operands, own)
    if not any(isinstance(x, Tensor) and x.dtype is storage(x.dtype) for x in operands):
        return own(*operands)
    if not any(isinstance(x, Tensor) and storage(x.dtype).is_float for x in operands):
        operands = tuple(as_array(graph, x) if isinstance(x, tuple) else x for x in operands)
    if _are_positions(graph, operands):
        return _on_positions(graph, op, operands)
    try:
        return own(*operands)
    except Error:
        if not all(isinstance(x, (Tensor, tuple, *LITERALS)) and not _is_quantized(x) for x in operands):
            raise
    return _promoting(graph, op, [from_list(graph, x) for x in operands])


def _is_quantized(value: Value) -> bool:
    return isinstance(value, Tensor) and isinstance(value.dtype, QuantizedType)


def _promoting(graph: Graph, op: str, operands: Sequence[Value]) -> Value:
    graph.uses_numpy = True
    dtype = result_type(graph, operands)
    if op == "div" and not dtype.is_float:
        dtype = F64
    is_comparison = op in OPS and OPS[op].form == "compare"
    if is_comparison and not all(fits(example(x), dtype) for x in operands if isinstance(x, HOST_NUMBERS)):
        dtype = F64 if dtype.is_float else S64
    if op == "pow":
        base, power = operands
        if isinstance(base, Tensor) and base.dtype is BOOL and isinstance(power, int) and power == 2:
            dtype = S8  # NumPy's `**` takes this for `np.square`
        numbers = [x.body.attr if isinstance(x, Tensor) and x.body.is_const and not x.shape else x for x in operands]
        if dtype is F64 and all(isinstance(x, int | float) for x in numbers) and numbers[0] > 0:
            return adopt(graph, apply(graph, "pow", float(numbers[0]), numbers[1]), F64)  # far fewer steps
        power = power if isinstance(power, HOST_NUMBERS) else cast(graph, power, dtype)
        return graph.call(graph.library("_power", numpy_library), cast(graph, base, dtype), power)
    return apply(graph, _ON_BOOL.get(op, op) if dtype is BOOL else op, *(cast(graph, x, dtype) for x in operands))


def is_python_number(graph: Graph, value: Value) -> bool:
    """Whether NumPy would see a Python number here, which takes the type of the array that it meets."""
    if isinstance(value, Tensor):
        return not value.shape and (value.is_index or value in graph.exact)
    return isinstance(value, HOST_NUMBERS)


def result_type(graph: Graph, values: Sequence[Value]) -> DType:
    def stand_in(value: Value) -> Value:
        if not isinstance(value, (Tensor, *LITERALS)) or _is_quantized(value):
            raise Error(f"NumPy takes arrays and numbers, not {describe(value)}", hint=_for_quantized(value))
        if isinstance(value, HOST_NUMBERS):
            return type(example(value))()
        if isinstance(value, Untyped):
            return value.default.numpy.type().item()
        dtype = storage(adopt(graph, exact(graph, value)).dtype).numpy
        return dtype.type().item() if is_python_number(graph, value) else dtype

    return storage(as_type(np.result_type(*map(stand_in, values))))


def _for_quantized(value: Value) -> str | None:
    return "use dequantize(x), or cast(x, x.dtype.storage) for the stored values" if _is_quantized(value) else None


def cast(graph: Graph, value: Value, dtype: Type) -> Tensor:
    """To a type that promotion has chosen."""
    if not (isinstance(value, Tensor) and value.dtype is dtype):
        value = exact(graph, value)
    return convert(graph, "cast", value, dtype) if isinstance(value, Tensor) else adopt(graph, value, dtype)


def as_array(graph: Graph, value: Value) -> Tensor:
    """What `np.asarray` makes of it."""
    if isinstance(value, tuple):
        items = [x for x in _leaves(value) if not isinstance(x, bool | int | float)]
        if items:
            value = tuple(as_array(graph, item) for item in value)
            dtype = result_type(graph, value)
            value = tuple(cast(graph, item, dtype) for item in value)
        value = from_list(graph, value)
    if isinstance(value, Tensor) and not (value.is_index or value in graph.exact or _is_quantized(value)):
        return value
    if isinstance(value, Tensor) and value.is_index:
        return replace(value, is_index=False)
    return cast(graph, value, result_type(graph, [value]))


def _leaves(value: Value) -> list[Value]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]


def _are_positions(graph: Graph, operands: Sequence[Value]) -> bool:
    """Whether this is integer arithmetic on `np.arange`, which stays an index so that it makes a fast subscript."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not any(x.body.dtype is INDEX and not x.is_index for x in tensors):
        return False
    return all(x.body.dtype is INDEX if isinstance(x, Tensor) else type(example(x)) is int for x in operands)


def _on_positions(graph: Graph, op: str, operands: Sequence[Value]) -> Value:
    if op in ("div", "pow"):
        return _promoting(graph, op, operands)
    indices = (replace(x, is_index=True) if isinstance(x, Tensor) else graph.bake(x) for x in operands)
    return replace(apply(graph, op, *indices), is_index=False)


def _on_numbers(graph: Graph, op: str, operands: Sequence[Value], own: Callable[..., Value]) -> Value:
    if all(isinstance(x, HOST_NUMBERS) for x in operands):
        return own(*operands)
    as_python = cache(lambda: _as_python(graph, op, [graph.bake(exact(graph, x)) for x in operands]))
    try:
        value = own(*operands)
    except Error:
        return python_number(graph, as_python())
    if not isinstance(value, Tensor):
        return value
    has_two_forms = storage(value.dtype).is_float or any(isinstance(x, Tensor) and x in graph.exact for x in operands)
    if has_two_forms and not graph.positions_in(value.body):
        graph.exact[value := replace(value)] = as_python
    return value


def _as_python(graph: Graph, op: str, numbers: list[Value]) -> Value:
    if all(isinstance(static(graph, x), HOST_NUMBERS) for x in numbers):
        number = apply(graph, op, *(static(graph, x) for x in numbers))
        return int(number) if op == "round" else number
    if op == "round":
        return whole(graph, apply(graph, op, *numbers) if numbers[0].dtype is F64 else numbers[0])
    if op in ("div", "pow") or result_type(graph, numbers).is_float:
        return _promoting(graph, op, [cast(graph, numbers[0], F64), *numbers[1:]])
    return apply(graph, op, *numbers)


def whole(graph: Graph, number: Tensor) -> Tensor:
    """A truncated number. It is a size unless it depends on data."""
    integer = number if number.is_index else convert(graph, "cast", number, S64)
    return integer if integer.body.reads_memory else as_index(graph, integer)


def python_number(graph: Graph, number: Value) -> Value:
    """An f64, s64 or bool of rank 0, as a number that adapts to the array that it meets."""
    if not isinstance(number, Tensor) or number.is_index:
        return number
    if number.body.is_const:
        return number.body.attr
    value = convert(graph, "cast", number, F32 if number.dtype is F64 else number.dtype)
    graph.exact[value] = lambda: number
    return value
