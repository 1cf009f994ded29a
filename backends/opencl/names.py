"""What variables and memories are called in OpenCL C."""

import re
from collections import Counter
from typing import NamedTuple


class Names:
    """Identifiers that keep the user's spelling. A final underscore keeps them from all that OpenCL reserves."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint.removeprefix("grid.")).lstrip("_0123456789").rstrip("_") or "t"
        name = stem
        while self._uses[name]:
            self._uses[stem] += 1
            name = f"{stem}{self._uses[stem]}"
        self._uses[name] += 1
        return f"{name}_"


class Place(NamedTuple):
    """A memory. A buffer's first element lies `origin` elements into it."""

    name: str
    space: str
    origin: str = ""

    def element(self, offset: str) -> str:
        return f"{self.name}[{self.origin} + {offset}]" if self.origin else f"{self.name}[{offset}]"

    def looked_up(self, offset: str) -> str:
        """Offsets from data have nothing in common but the origin, so that is added once for all."""
        return f"({self.name} + {self.origin})[{offset}]" if self.origin else self.element(offset)
