"""A Python call's arguments: matched to parameters, checked, and sorted into arrays, numbers and fixed values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tdsl.api.scalars import as_python, scalar_array
from tdsl.backends.interface import Array, Backend
from tdsl.dtypes import QuantizedType, Type, as_type, fits, storage
from tdsl.frontend.interface import MOST_CHANNELS, ListValue, NumberArgument, Parameter, Signature, TensorArgument
from tdsl.frontend.suggestions import suggest
from tdsl.lowering.errors import Error, user_facing
from tdsl.lowering.ir.types import DType

MAX_NESTING = 8

Place = tuple[str, tuple[int, ...]]  # a parameter, and a position within its nested tuples


class Quantized:
    """An array of stored values together with their quantized type, for a parameter that does not state one."""

    __slots__ = ("array", "dtype")

    @user_facing
    def __init__(self, array: Any, dtype: QuantizedType) -> None:
        if not isinstance(dtype, QuantizedType):
            raise Error(f"{dtype!r} is not a quantized type", hint="use one such as tdsl.qasymm8(0.5, 10)")
        if not isinstance(getattr(array, "dtype", None), np.dtype):
            array = as_numpy(array, "the array")
        if array.dtype != dtype.storage.numpy:
            raise Error(f"{dtype} is stored as {dtype.storage.numpy}, but the array holds {array.dtype}")
        self.array, self.dtype = array, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Quantized({self.array!r}, {self.dtype})"


def as_numpy(value: Any, name: str, writable: bool = False) -> Any:
    """The same memory as a NumPy array."""
    _refuse_masks(value, name)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "resolve_neg") and value.is_neg():
        # PyTorch negates such a tensor as it reads it, and DLPack cannot say so.
        if writable:
            raise Error(f"{name} has PyTorch's negative bit set", hint=f"pass {name}.resolve_neg()")
        value = value.resolve_neg()
    if type(value).__module__.startswith("pyopencl"):
        raise Error(f"{name} is on an OpenCL device", hint='use target="opencl", or fetch it with .get()')
    try:
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        # These two may copy, and then a result would be lost.
        if not writable and (hasattr(value, "__array__") or hasattr(value, "__array_interface__")):
            return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{name} cannot be used as an array in this machine's memory: {error}") from None
    try:
        return np.asarray(memoryview(value))
    except (TypeError, ValueError):
        hint = "make one with numpy.array(values, dtype)"
        raise Error(f"{name} must be an array, not {type(value).__name__}", hint=hint) from None


def _refuse_masks(value: Any, name: str) -> None:
    """Whether in a NumPy array or in the chunks of a Dask array."""
    sample = getattr(value, "_meta", value)
    if type(sample) is not np.ndarray and isinstance(sample, np.ndarray) and np.ma.isMaskedArray(sample):
        hint = "choose a value for the masked elements with numpy.ma.filled or dask.array.ma.filled"
        raise Error(f"{name} is a masked array, and a kernel would ignore its mask", hint=hint)


def unwrapped(value: Any) -> Any:
    """The stored values of a `Quantized`. Anything else is left as it is."""
    return value.array if isinstance(value, Quantized) else value


def with_arrays(values: Mapping[str, Any], arrays: Mapping[Place, Array]) -> dict[str, Any]:
    """Keywords for a call, from the `values` or `examples` of `Arguments` and an array for each tensor in them."""

    def argument(value: Any, name: str, path: tuple[int, ...]) -> Any:
        if isinstance(value, _Tensor | TensorArgument):
            array = arrays[name, path]
            return Quantized(array, value.dtype) if isinstance(value.dtype, QuantizedType) else array
        if isinstance(value, tuple):
            items = (argument(item, name, (*path, k)) for k, item in enumerate(value))
            return list(items) if isinstance(value, ListValue) else tuple(items)
        return value.value if isinstance(value, NumberArgument) else value

    return {name: argument(value, name, ()) for name, value in values.items()}


class Arguments:
    """`kind` is all that selects a program, sizes apart."""

    __slots__ = ("_backend", "arrays", "given", "is_lazy", "kind", "numbers", "on_device", "values")

    def __init__(self, signature: Signature, backend: Backend, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._backend = backend
        self.arrays: dict[Place, Array] = {}
        self.numbers: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        self.on_device: list[Array] = []
        self.is_lazy = False
        named = {parameter.name: parameter for parameter in signature.parameters}
        # Each value that the call spells out, in its order, with its parameter.
        self.given = [*zip(signature.parameters, args), *((named[k], v) for k, v in kwargs.items() if k in named)]
        kind = []
        for parameter, value in _match(signature, args, kwargs):
            name = parameter.name
            if parameter.kind == "tensor" and value is not None:
                self.values[name] = value = self._typed(parameter, value)
                if parameter.rank is not None:
                    continue
            elif parameter.kind == "any" and type(value) in (bool, int, float):
                self.numbers[name] = value
                self.values[name] = value = NumberArgument(value)
            else:
                self.values[name] = value = self._untyped(parameter, value, ())
            kind.append((name, _kind_of(value)))
        self.kind = tuple(kind)

    @property
    def examples(self) -> dict[str, Any]:
        """The arguments as the front end takes them."""
        return {name: _example(value) for name, value in self.values.items()}

    def _typed(self, parameter: Parameter, value: Any) -> "_Tensor":
        name, dtype = parameter.name, parameter.dtype
        assert dtype is not None
        stored = storage(dtype)
        if isinstance(value, Quantized):
            if value.dtype != dtype:
                raise Error(f"{name} must be {dtype}, not {value.dtype}", hint=f"{name}.array is its stored values")
            value = value.array
        elif not parameter.rank and isinstance(value, int | float | np.number | np.bool_):
            number = as_python(value)
            if isinstance(number, complex) or not fits(number, stored):
                raise Error(f"{name} must be {dtype}, which cannot hold {number!r}")
            value = scalar_array(number, stored)
        array = self._array(value, name, ())
        if array.dtype != stored.numpy:
            hint = f"convert it with {name}.astype(numpy.{stored.numpy})"
            raise Error(f"{name} must be {dtype}, not {_type_of(array, name)}", hint=hint)
        if parameter.rank not in (None, len(array.shape)):
            expected = f"{parameter.annotation}, of rank {parameter.rank}"
            raise Error(f"{name} must be {expected}, but its shape is {array.shape}")
        return _Tensor(dtype, array.shape)

    def _untyped(self, parameter: Parameter, value: Any, path: tuple[int, ...]) -> Any:
        name = parameter.name
        if parameter.kind != "any" and not path and type(value) is np.ndarray:
            value = value.tolist()
        if isinstance(value, np.generic) and (path or parameter.kind != "any" or isinstance(value, str)):
            value = as_python(value)
        if value is None or isinstance(value, DType | QuantizedType):
            return value
        if not isinstance(value, np.generic) and isinstance(value, int | float | str):
            # Subclasses, such as enumerations, count as their plain values.
            plain = next(kind for kind in (bool, int, float, str) if isinstance(value, kind))
            return plain(getattr(value, "value", value))
        if isinstance(value, np.dtype | type):
            return as_type(value)
        if isinstance(value, tuple | list):
            if len(path) >= MAX_NESTING:
                raise Error(f"{name} has tuples nested more than {MAX_NESTING} deep")
            items = (self._untyped(parameter, item, (*path, k)) for k, item in enumerate(value))
            return ListValue(items) if isinstance(value, list) else tuple(items)
        if parameter.kind != "any" and not path:
            raise Error(f"{name} must be a compile-time {parameter.kind}, not {type(value).__name__}")
        if isinstance(value, Quantized):
            return _Tensor(value.dtype, self._array(value.array, name, path).shape)
        array = self._array(value, name, path)
        return _Tensor(_type_of(array, name), array.shape)

    def _array(self, value: Any, name: str, path: tuple[int, ...]) -> Array:
        if type(value) is not np.ndarray and self._backend.owns(value):
            self.on_device.append(value)
        elif type(value) is not np.ndarray and hasattr(value, "__dask_graph__") and hasattr(value, "chunks"):
            _refuse_masks(value, name)
            self.is_lazy = True
        else:
            value = as_numpy(value, name)
            if not value.flags.aligned:
                value = np.array(value, order="C")
        self.arrays[name, path] = value
        return value


class _Tensor:
    __slots__ = ("dtype", "shape")

    def __init__(self, dtype: Type, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = dtype, shape


def _match(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[tuple[Parameter, Any]]:
    """Each parameter with its value. Compile-time defaults are left to the front end."""
    parameters = signature.parameters
    if len(args) > len(parameters) or (args and parameters[len(args) - 1].keyword_only):
        names = [parameter.name for parameter in parameters if not parameter.keyword_only]
        takes = f"{len(names)} positional argument{'s' * (len(names) != 1)} ({', '.join(names)})"
        raise Error(f"{signature.name}() takes {takes}, but got {len(args)}")
    matched, rest = list(zip(parameters, args)), parameters[len(args) :]
    for name in kwargs:
        if any(name == parameter.name for parameter, _ in matched):
            raise Error(f"{signature.name}() got two values for {name}")
        if all(name != parameter.name for parameter in rest):
            names = [*(parameter.name for parameter in parameters), "out"]
            hint = suggest(name, names) or f"it takes {', '.join(names)}"
            raise Error(f"{signature.name}() has no parameter {name}", hint=hint)
    for parameter in rest:
        if parameter.name in kwargs:
            matched.append((parameter, kwargs[parameter.name]))
        elif not parameter.has_default:
            raise Error(f"{signature.name}() is missing its argument {parameter.name}")
        elif parameter.kind == "tensor":
            matched.append((parameter, parameter.default))
    for parameter, value in matched:
        if value is None and parameter.kind == "tensor" and not (parameter.has_default and parameter.default is None):
            raise Error(f"{parameter.name} must be {parameter.annotation}, not None")
    return matched


def _type_of(array: Array, name: str) -> Type:
    try:
        return as_type(array.dtype)
    except Error as error:
        raise Error(f"{name}: {error.message}", hint=error.hint) from None


def _kind_of(value: Any) -> Any:
    if isinstance(value, _Tensor):
        shape = value.shape
        return value.dtype, len(shape), shape[-1] if len(shape) > 1 and shape[-1] <= MOST_CHANNELS else None
    if isinstance(value, tuple):
        return type(value)(map(_kind_of, value))
    # By its text, because 1 == 1.0 == True and 0.0 == -0.0.
    return type(value.value).__name__ if isinstance(value, NumberArgument) else repr(value)


def _example(value: Any) -> Any:
    if isinstance(value, _Tensor):
        return TensorArgument(value.dtype, tuple(map(int, value.shape)))
    return type(value)(map(_example, value)) if isinstance(value, tuple) else value
