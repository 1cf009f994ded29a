"""What a Python function takes from around it, as data that pickles and whose `repr` changes with its meaning.

Numbers, strings, None, types and tuples stand for themselves.
"""

from hashlib import sha256
from typing import Any

import numpy as np

from tdsl.dtypes import Type, as_type, storage
from tdsl.frontend.interface import Source


class Captured:
    """Equal if their keys are. These are not dataclasses, since making those would slow every first compile."""

    key: Any

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.key!r})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class Constant(Captured):
    """A copy of an array."""

    def __init__(self, array: Any, dtype: Type | None = None) -> None:
        self.dtype, self.shape = dtype or as_type(array.dtype.newbyteorder("=")), array.shape
        self.values = np.asarray(array, storage(self.dtype).numpy).tobytes()
        self.key = self.dtype, self.shape, sha256(self.values).hexdigest()


class Package(Captured):
    """`numpy`, `math` or `tdsl`, or a dotted name within one."""

    def __init__(self, path: str) -> None:
        self.key = self.path = path


class Imported(Captured):
    """A function of another source, with the contents of each file that the source depends on."""

    def __init__(self, source: Source, name: str, files: dict[str, str]) -> None:
        self.source, self.name, self.files = source, name, files
        self.key = name, sha256(repr((source, files)).encode()).hexdigest()


class Record(Captured):
    """An object's attributes that the function uses, or a dictionary's items."""

    def __init__(self, members: dict[Any, Any]) -> None:
        self.key = self.members = members


class Unusable(Captured):
    """Reading it is an error."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        self.key = self.reason = reason
        self.hint = hint
