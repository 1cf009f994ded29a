"""Numbers on their way into a kernel. Subnormals survive, even if another library has the CPU flush them to zero."""

from math import copysign
from typing import Any

import numpy as np

from tdsl.lowering.ir.types import F32, DType

PYTHON_NUMBERS = frozenset({bool, int, float})
NUMBERS = PYTHON_NUMBERS | {np.dtype(code).type for code in "?bBhHiIlLqQefd"}

_LEAST_NORMAL, _LEAST_SUBNORMAL, _SIGN_BIT = 2.0**-126, 2.0**-149, 1 << 31  # of f32


def as_python(number: Any) -> Any:
    """The value of a NumPy scalar. Anything else is left as it is."""
    if not isinstance(number, np.generic):
        return number
    value = number.item()
    if value == 0 and type(number) is np.float32:
        return copysign(int(number.view(np.uint32)) % _SIGN_BIT * _LEAST_SUBNORMAL, value)
    return value


def scalar_array(number: float, dtype: DType) -> Any:
    """An array of rank 0, for a Python number that fits the type."""
    if dtype is F32 and 0 < abs(number) < _LEAST_NORMAL:
        bits = round(abs(number) / _LEAST_SUBNORMAL) + _SIGN_BIT * (number < 0)
        return np.array(bits, np.uint32).view(np.float32)
    return np.array(number, dtype.numpy)
