"""The language's types: the IR's element types, and the quantized types that are stored as them."""

from math import inf
from numbers import Integral
from typing import Any

import numpy as np

from tdsl.frozen import Frozen
from tdsl.lowering.errors import Error, user_facing
from tdsl.lowering.ir.types import ELEMENT_TYPES, OVERFLOWS, S8, S16, U8, U16, DType

PLAIN_TYPES = {dtype.name: dtype for dtype in ELEMENT_TYPES}


class QuantizedType(Frozen):
    """Stored integers that stand for `(code - offset) * scale`."""

    name: str
    storage: DType
    scale: float
    offset: int

    def __repr__(self) -> str:
        offset = "" if self.name.startswith("qsymm") else f", {self.offset}"
        return f"{self.name}({np.float32(self.scale)!s}{offset})"


Type = DType | QuantizedType


def _quantized(name: str, stored: DType, scale: Any, offset: Any) -> QuantizedType:
    is_real = isinstance(scale, int | float | np.integer | np.floating) and not isinstance(scale, bool)
    if not is_real or not 2.0**-150 < (scale if isinstance(scale, int) else float(scale)) < 3.4e38:
        raise Error(f"the scale of {name} must be a positive number that fits f32, not {scale!r}")
    if not isinstance(offset, Integral) or isinstance(offset, bool) or not stored.min <= int(offset) <= stored.max:
        raise Error(f"the offset of {name} must be an integer from {stored.min} to {stored.max}, not {offset!r}")
    return QuantizedType(name, stored, float(np.float32(float(scale))), int(offset))


@user_facing
def qasymm8(scale: float, offset: int) -> QuantizedType:
    """Quantized values stored as u8."""
    return _quantized("qasymm8", U8, scale, offset)


@user_facing
def qasymm8_signed(scale: float, offset: int) -> QuantizedType:
    """Quantized values stored as s8."""
    return _quantized("qasymm8_signed", S8, scale, offset)


@user_facing
def qasymm16(scale: float, offset: int) -> QuantizedType:
    """Quantized values stored as u16."""
    return _quantized("qasymm16", U16, scale, offset)


@user_facing
def qsymm8(scale: float) -> QuantizedType:
    """Quantized values stored as s8, with no offset."""
    return _quantized("qsymm8", S8, scale, 0)


@user_facing
def qsymm16(scale: float) -> QuantizedType:
    """Quantized values stored as s16, with no offset."""
    return _quantized("qsymm16", S16, scale, 0)


QUANTIZED_TYPES: dict[str, Any] = {make.__name__: make for make in (qasymm8, qasymm8_signed, qasymm16, qsymm8, qsymm16)}
_FROM_NUMPY = {dtype.numpy: dtype for dtype in ELEMENT_TYPES}


def storage(dtype: Type) -> DType:
    return dtype.storage if isinstance(dtype, QuantizedType) else dtype


def as_type(spelling: Any) -> Type:
    """A type of the language, from itself or from a NumPy dtype or scalar class."""
    if isinstance(spelling, DType | QuantizedType):
        return spelling
    if spelling is bool or (isinstance(spelling, type) and issubclass(spelling, np.generic)):
        spelling = np.dtype(spelling)
    if not isinstance(spelling, np.dtype):
        raise Error(f"{spelling!r} is not a type", hint="use a type such as tdsl.u8 or numpy.uint8")
    if not spelling.isnative:
        raise Error(f"{spelling} has the other byte order", hint="convert with x.astype(x.dtype.newbyteorder())")
    if spelling not in _FROM_NUMPY:
        raise Error(f"tdsl has no type for NumPy's {spelling}", hint=f"the types are {' '.join(PLAIN_TYPES)}")
    return _FROM_NUMPY[spelling]


def fits(number: float, dtype: DType) -> bool:
    """Whether a literal may take this type. A float type rounds it, but may not turn it into an infinity."""
    if dtype.is_float:
        return not OVERFLOWS[dtype.bits] <= abs(number) < inf
    return isinstance(number, int) and dtype.min <= number <= dtype.max
