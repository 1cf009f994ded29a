"""What a Python function takes from around it, as data that pickles and whose `repr` changes with its meaning.

Numbers, strings, None, types and tuples stand for themselves.
"""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import numpy as np

from tdsl.dtypes import Type, as_type, storage
from tdsl.frontend.interface import Source


@dataclass(frozen=True)
class Constant:
    """A copy of an array."""

    dtype: Type
    shape: tuple[int, ...]
    digest: str
    values: bytes = field(repr=False, compare=False)

    @staticmethod
    def of(array: Any, dtype: Type | None = None) -> "Constant":
        dtype = dtype or as_type(array.dtype.newbyteorder("="))
        values = np.asarray(array, storage(dtype).numpy).tobytes()
        return Constant(dtype, array.shape, sha256(values).hexdigest(), values)


@dataclass(frozen=True)
class Package:
    """`numpy`, `math` or `tdsl`, or a dotted name within one."""

    path: str


@dataclass(frozen=True)
class Imported:
    """A function of another source, with the text of each file that it imports."""

    name: str
    digest: str
    source: Source = field(repr=False, compare=False)
    files: tuple[tuple[str, str], ...] = field(repr=False, compare=False)

    @staticmethod
    def of(source: Source, name: str, files: dict[str, str]) -> "Imported":
        return Imported(name, sha256(repr((source, files)).encode()).hexdigest(), source, tuple(files.items()))


@dataclass(frozen=True)
class Record:
    """An object's attributes that the function uses, or a dictionary's items."""

    members: tuple[tuple[Any, Any], ...]


@dataclass(frozen=True)
class Unusable:
    """Reading it is an error."""

    reason: str
    hint: str | None = None
