"""A call's results: how they are returned, whether `out=` suits them, and where a kernel may write them directly."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tdsl.api.arguments import Quantized, as_numpy
from tdsl.api.elaboration import Elaboration, Shape
from tdsl.backends.interface import Array, Backend, Operand
from tdsl.dtypes import QuantizedType, as_type
from tdsl.lowering.errors import Error

MAX_RESULT_ELEMENTS = 1 << 40


class Packing(NamedTuple):
    """How results come back to Python."""

    is_tuple: bool
    wrapped: Mapping[int, QuantizedType]  # by position, those that become a `Quantized`

    def returned(self, results: Sequence[Any], out: Any = None) -> Any:
        """What was given as `out` comes back itself."""
        if not (self.wrapped or self.is_tuple or isinstance(out, tuple)):
            return results[0] if out is None else out
        packed = list(results if out is None else each_of(out))
        for k, dtype in self.wrapped.items():
            if type(packed[k]) is not Quantized:
                packed[k] = Quantized(packed[k], dtype)
        return tuple(packed) if self.is_tuple else packed[0]


class Overlap(NamedTuple):
    """A result and an operand before it, by their positions among the parameters and results."""

    result: int
    other: int
    start_together: bool


class OverlapFinder:
    """Finds which of some operands, given by position, share memory with a result in one call."""

    def __init__(self, operands: Mapping[int, Operand], first_result: int, backend: Backend) -> None:
        self._locate: Callable[[Array], tuple[int, int]] = backend.locate
        spans = {k: operand.span for k, operand in sorted(operands.items()) if 0 not in operand.shape}
        self._positions = list(spans)
        # Two operands overlap if the distance from the later one's start to the other's lies between these bounds.
        self._pairs = [
            (k, j, spans[k][0] - spans[j][1], spans[k][1] - spans[j][0])
            for j, k in combinations(spans, 2)
            if k >= first_result
        ]

    def __call__(self, arrays: Sequence[Array]) -> list[Overlap]:
        locate, places, found = self._locate, {}, []
        for k in self._positions:
            places[k] = locate(arrays[k])
        for k, j, least, most in self._pairs:
            (allocation, address), (other_allocation, other) = places[k], places[j]
            if least < other - address < most and allocation == other_allocation:
                found.append(Overlap(k, j, address == other))
        return found


def each_of(out: Any) -> tuple[Any, ...]:
    """The arrays of an `out=`, or of what a call returned."""
    return () if out is None else out if isinstance(out, tuple) else (out,)


def plain_outputs(out: Any, backend: Backend) -> tuple[Any, ...]:
    """The same memory as NumPy's arrays or the device's. A `Quantized` stays one."""
    if isinstance(out, tuple) and not out:
        raise Error("out is an empty tuple")
    if isinstance(out, list):
        raise Error("out must be an array, or a tuple of them for several results, not a list")

    def plain(value: Any) -> Any:
        if isinstance(value, Quantized):
            return Quantized(plain(value.array), value.dtype)
        if backend.owns(value):
            return value
        array = as_numpy(value, "out", writable=True)
        if not array.flags.writeable:
            raise Error("out is read-only")
        return array

    return tuple(map(plain, each_of(out)))


def check_outputs(elaboration: Elaboration, shapes: list[Shape], outputs: Sequence[Any]) -> None:
    """`shapes` are the results'."""
    if outputs and len(outputs) != len(shapes):
        expected = f"a tuple of {len(shapes)} arrays" if len(shapes) > 1 else "one array"
        raise Error(f"out must be {expected}, but it has {len(outputs)}")
    for shape in shapes:
        if not 0 <= min(shape, default=0) <= prod(filter(None, shape)) <= MAX_RESULT_ELEMENTS:
            raise Error(f"a result of shape {shape} is outside the limit of 2^40 elements")
    for k, (output, shape) in enumerate(zip(outputs, shapes)):
        name = f"out[{k}]" if len(shapes) > 1 else "out"
        dtype = elaboration.calling.results[k] if isinstance(output, Quantized) else elaboration.results[k].dtype
        if as_type(output.dtype) != dtype:
            raise Error(f"{name} must be {dtype}, not {as_type(output.dtype)}")
        if output.shape != shape:
            raise Error(f"{name} must have shape {shape}, not {output.shape}")


def is_directly_writable(array: Array, operand: Operand) -> bool:
    """Aligned, and certain not to hold one cell twice."""
    if 0 in operand.shape:
        return True
    reach = 0
    for stride, extent in sorted((abs(s), extent) for s, extent in zip(operand.strides, operand.shape) if extent > 1):
        if stride == 0:
            raise Error("out is a broadcast view, so several results would land in one place")
        if stride <= reach:
            return False
        reach += stride * (extent - 1)
    return not isinstance(array, np.ndarray) or array.flags.aligned


def have_same_cells(a: Operand, b: Operand) -> bool:
    """If they start together."""
    same_steps = all(extent == 1 or s == t for extent, s, t in zip(a.shape, a.strides, b.strides))
    return a.dtype.itemsize == b.dtype.itemsize and a.shape == b.shape and same_steps
