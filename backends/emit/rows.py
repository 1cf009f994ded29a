"""An instruction is a row: a pattern, which is also its meaning, the types it takes, and the C that does it.

A pattern's types are written relative to `T`, which stands for each of the row's types in turn, and is the type of the
root and of the names unless they say otherwise: `W` is twice as wide, `N` half as wide and `Q` a quarter, `U` and `S`
are the unsigned and signed types of its width, `M` is the unsigned one of half its width, and `P` a predicate for its
lanes (see `masks.py`).

In the code, `{a}` is an operand. One that is wider than the result takes several registers, `{a0}`, `{a1}`. Where one
is narrower, the row has a piece of code for each part of its register. `{n}` is a constant's value. `$t`, `$w` and
so on spell the types, and `$b` is T's width.

One operation has fewer lanes than its operands. `dot(e, a, b)` multiplies the 8-bit or s16 lanes of `a` and `b`, and
adds to each s32 lane of `e` the four or two products that lie within it, wrapping. If the signs differ, `a` is u8.
"""

from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    pattern: str
    types: str
    code: str | tuple[str, ...]
    guard: Callable[..., bool] | None = None  # takes the node and the pattern's names
