"""What follows a dot: the attributes of tensors, types and tuples, and NumPy's methods."""

from functools import lru_cache, partial

import numpy as np

from tdsl.dtypes import QuantizedType, Type, storage
from tdsl.frontend import statics
from tdsl.frontend.builtins import sizes_of
from tdsl.frontend.captured import Record
from tdsl.frontend.graph import Graph
from tdsl.frontend.namespaces import library
from tdsl.frontend.numpy import functions
from tdsl.frontend.suggestions import FOREIGN_NAMES, suggest
from tdsl.frontend.values import (
    LITERALS,
    TYPES,
    Builtin,
    Complex,
    Selection,
    Tensor,
    Value,
    default_type,
    describe,
    shape_of,
)
from tdsl.lowering.errors import Error


def attribute(graph: Graph, value: Value, name: str) -> Value:
    known: dict[str, Value] = {}
    if isinstance(value, (Tensor, Selection, *LITERALS)):
        return _of_tensor(graph, value, name)
    if isinstance(value, TYPES):
        known = _type_attributes(value)
    elif isinstance(value, tuple):
        known = {"index": Builtin("index", partial(_position_in, value))}
    elif isinstance(value, Builtin):
        known = functions.ufunc_methods(value)
    elif isinstance(value, Complex):
        known = {key: _of_tensor(graph, value.real, key) for key in ("shape", "ndim", "size")} | vars(value)
        known |= {key: functions.method(key, value) for key in ("conj", "conjugate")}
    elif isinstance(value, Record):
        known = value.members
    if name not in known:
        raise Error(f"{describe(value)} has no attribute {name}", hint=suggest(str(name), map(str, known)))
    return known[name]


def _of_tensor(graph: Graph, value: Value, name: str) -> Value:
    if name == "dtype":
        typed = value.values if isinstance(value, Selection) else value
        return typed.dtype if isinstance(typed, Tensor) else default_type(typed)
    if name in ("shape", "ndim") and not isinstance(value, Selection):
        return sizes_of(graph, value) if name == "shape" else len(shape_of(value))
    if name in functions.PROPERTIES:
        return functions.call(functions.PROPERTIES[name], graph, value)
    if name in functions.METHODS:
        return functions.method(name, value)
    hint = suggest(name, ["shape", "ndim", "dtype", *functions.PROPERTIES, *functions.METHODS])
    if (function := FOREIGN_NAMES.get(name, name)) in library().names:
        hint = f"it is a function: write {function}(x, ...)"
    raise Error(f"{describe(value)} has no attribute {name}", hint=hint)


def _position_in(sequence: tuple[Value, ...], graph: Graph, item: Value) -> int:
    graph.budget.spend(len(sequence) // 4)
    for position, candidate in enumerate(sequence):
        if statics.truth(graph, statics.equal(graph, candidate, item)):
            return position
    raise Error(f"{describe(item)} is not in the tuple")


@lru_cache(maxsize=64)
def _type_attributes(dtype: Type) -> dict[str, Value]:
    plain = storage(dtype)
    largest = float(np.finfo(plain.numpy).max) if plain.is_float else plain.max
    floats = np.finfo(plain.numpy if plain.is_float else np.float32)
    return ({"eps": float(floats.eps), "tiny": float(floats.tiny)} if plain.is_float else {}) | {
        "kind": plain.numpy.kind,
        "itemsize": plain.itemsize,
        "type": dtype,
        "name": dtype.name,
        "bits": plain.bits,
        "is_float": plain.is_float,
        "is_integer": plain.is_integer and plain is dtype,
        "is_signed": plain.is_signed,
        "is_quantized": plain is not dtype,
        "min": -largest if plain.is_float else plain.min,
        "max": largest,
        "storage": plain,
        "scale": dtype.scale if isinstance(dtype, QuantizedType) else 1.0,
        "offset": dtype.offset if isinstance(dtype, QuantizedType) else 0,
    }
