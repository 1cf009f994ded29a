"""The words of a command line as a function's arguments."""

import ast
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tdsl.api.arguments import Quantized
from tdsl.command.files import SUFFIXES, load_array
from tdsl.command.samples import random_array
from tdsl.dtypes import PLAIN_TYPES, QUANTIZED_TYPES, QuantizedType, Type, fits, storage
from tdsl.frontend.interface import Parameter, Signature
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.ops import Array

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan"), **PLAIN_TYPES}
_TYPED = re.compile(rf"((?:{'|'.join(QUANTIZED_TYPES)})\(.*?\)):(.+)")


class Random(NamedTuple):
    """An input that is given only by its type and shape."""

    dtype: Type
    shape: tuple[int, ...]

    def draw(self, style: str, rng: np.random.Generator) -> Array | Quantized:
        array = random_array(storage(self.dtype), self.shape, style, rng)
        return Quantized(array, self.dtype) if isinstance(self.dtype, QuantizedType) else array


def read_inputs(signature: Signature, words: Sequence[str]) -> tuple[dict[str, Any], dict[str, int]]:
    """The arguments by name, and the sizes that are given."""
    parameters = {parameter.name: parameter for parameter in signature.parameters}
    takes = f"{signature.name} takes {', '.join(parameters) or 'nothing'}"
    named, unnamed = {}, []
    for word in words:
        name, equals, text = word.partition("=")
        if not (equals and name.isidentifier()) or (name not in parameters and os.path.exists(word)):
            unnamed.append(word)
        elif name in named:
            raise Error(f"{name} is given twice")
        else:
            named[name] = text
    sizes = {name: named.pop(name) for name in list(named) if name not in parameters}
    for name, text in sizes.items():
        if not re.fullmatch("[0-9]{1,12}", text):
            raise Error(f"there is no parameter {name}", hint=takes)
    free = [name for name, parameter in parameters.items() if name not in named and not parameter.keyword_only]
    if len(unnamed) > len(free):
        raise Error(f"there is no parameter left for {unnamed[len(free)]}", hint=takes)
    named |= zip(free, unnamed)
    arguments = {name: _argument(parameters[name], text) for name, text in named.items()}
    return arguments, {name: int(text) for name, text in sizes.items()}


def _argument(parameter: Parameter, text: str) -> Any:
    if parameter.kind == "str":
        return text
    if typed := _TYPED.fullmatch(text):
        return Quantized(_argument(parameter, typed[2]), _literal(parameter, typed[1]))
    if text.lower().endswith(SUFFIXES) or (os.path.isfile(text) and "." in text):
        return _from_file(parameter, os.path.expanduser(text))
    value = _literal(parameter, text)
    if parameter.dtype is None or value is None or isinstance(value, Random):
        return value
    numbers = np.array([value] if parameter.rank == 1 and not isinstance(value, tuple) else value, object)
    stored = storage(parameter.dtype)
    for number in numbers.flat:
        if not (isinstance(number, int | float) and fits(number, stored)):
            hint = "give a .npy, .png or .jpg file, or numbers of that type"
            raise Error(f"{parameter.name} must be {parameter.annotation}, which cannot hold {number!r}", hint=hint)
    return numbers.astype(stored.numpy)


def drawn(value: Any, style: str, rng: np.random.Generator) -> Any:
    """The argument, with values for each `Random` in it."""
    if isinstance(value, Random):
        return value.draw(style, rng)
    return tuple(drawn(item, style, rng) for item in value) if isinstance(value, tuple) else value


def _from_file(parameter: Parameter, path: str) -> Array:
    last = re.search(r",\s*([1-4])[\s,]*\]$", parameter.annotation)
    channels = 1 if parameter.rank == 2 else int(last[1]) if last and parameter.rank == 3 else None
    array = load_array(path, channels, bool(parameter.dtype and storage(parameter.dtype).bits == 16))
    if parameter.rank == 3 and array.ndim == 2 and not path.lower().endswith(".npy"):
        array = array[..., None]
    if parameter.dtype and array.dtype != storage(parameter.dtype).numpy:
        hint = "save it as that type, or take it as it is and cast() in the function"
        raise Error(f"{parameter.name} must be {parameter.annotation}, but {path} holds {array.dtype}", hint=hint)
    return array


def _literal(parameter: Parameter, text: str) -> Any:
    try:
        return _evaluate(ast.parse(re.sub(r"\b\[\]", "[()]", text.strip()), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError):
        hint = "give a .npy, .png or .jpg file, numbers such as 1,2.5,3, or a type and shape such as u8[480,640]"
        raise Error(f"cannot make sense of {text!r} for {parameter.name}", hint=hint) from None


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() | str() | None as value):
            return value
        case ast.Name(name):
            return _WORDS.get(name, name)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -_evaluate(operand) if isinstance(sign, ast.USub) else +_evaluate(operand)
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_evaluate, items))
        case ast.Call(ast.Name(name), args, []) if name in QUANTIZED_TYPES:
            return QUANTIZED_TYPES[name](*map(_evaluate, args))
        case ast.Subscript(element, shape) if isinstance(dtype := _evaluate(element), Type):
            return Random(dtype, np.broadcast_to(0, _evaluate(shape)).shape)
    raise ValueError
