"""Element types."""

from __future__ import annotations

from typing import Any

import numpy as np


class DType:
    """An element type. There is one object for each, so they compare by identity."""

    __slots__ = ("bits", "is_float", "is_integer", "is_signed", "itemsize", "max", "min", "name", "numpy")

    def __init__(self, name: str, numpy: str) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.itemsize: int = self.numpy.itemsize
        self.bits = 8 * self.itemsize
        self.is_float = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"
        self.is_signed = self.numpy.kind == "i"
        # The limits of an integer type or bool.
        self.min: int = -(1 << (self.bits - 1)) if self.is_signed else 0
        self.max: int = 1 if name == "bool" else self.min + (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        return (value - self.min) % (1 << self.bits) + self.min

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return named, (self.name,)


BOOL = DType("bool", "?")
U8, U16, U32, U64 = (DType(f"u{8 * size}", f"u{size}") for size in (1, 2, 4, 8))
S8, S16, S32, S64 = (DType(f"s{8 * size}", f"i{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (DType(f"f{8 * size}", f"f{size}") for size in (2, 4, 8))
# Sizes and positions. Stored like s64, but taken never to wrap, which is what lets them be reasoned about.
INDEX = DType("index", "i8")

ELEMENT_TYPES = (BOOL, U8, S8, U16, S16, U32, S32, U64, S64, F16, F32, F64)
BY_NAME = {dtype.name: dtype for dtype in (*ELEMENT_TYPES, INDEX)}

# By a float's bits, the least magnitude that rounds to infinity.
OVERFLOWS = {16: 2**16 - 2**4, 32: 2**128 - 2**103, 64: 2**1024 - 2**970}


def named(name: str) -> DType:
    return BY_NAME[name]


def integer(bits: int, signed: bool) -> DType:
    return BY_NAME[f"{'s' if signed else 'u'}{bits}"]


def resized(dtype: DType, bits: int) -> DType:
    """The type of the same kind with another width."""
    return BY_NAME[f"f{bits}"] if dtype.is_float else integer(bits, dtype.is_signed)
