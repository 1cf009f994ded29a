"""The language's names, so that linters and editors know them: `from tdsl.language import H, W, cast, f32, u8`.

A kernel needs no import to use them. Here each capital letter but I and O is a size.
"""

import math as _math

from tdsl.api import operators as _operators
from tdsl.dtypes import PLAIN_TYPES as _PLAIN_TYPES
from tdsl.dtypes import QUANTIZED_TYPES as _QUANTIZED_TYPES

_NAMES = {
    **_PLAIN_TYPES,
    **_QUANTIZED_TYPES,
    **{name: getattr(_math, name) for name in ("pi", "inf", "nan")},
    **{name: name for name in (*"ABCDEFGHJKLMNPQRSTUVWXYZ", "dtype")},
}
_ONLY_IN_KERNELS = ("array", "compute", "load")


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name in _ONLY_IN_KERNELS:
        return _operators.Operator(name)
    return _NAMES[name] if name in _NAMES else _operators.operator(name)


def __dir__() -> list[str]:
    return [*_NAMES, *_ONLY_IN_KERNELS, *_operators.library().signatures]
