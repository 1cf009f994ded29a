"""A target's rows, indexed so that those which match a node are found quickly."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tdsl.backends.emit.rows import Row
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.pattern import Bindings, Pattern, matches, parse_pattern
from tdsl.lowering.ir.types import BY_NAME, DType


class Instruction(NamedTuple):
    """A row at one type."""

    pattern: Pattern
    dtype: DType
    row: Row


def related(dtype: DType) -> dict[str, str]:
    kind, bits = dtype.name[0], dtype.bits
    names = [f"{kind}{2 * bits}", f"{kind}{bits // 2}", f"{kind}{bits // 4}", f"u{bits}", f"s{bits}", f"u{bits // 2}"]
    return {"T": dtype.name, "P": f"p{bits}", **dict(zip("WNQUSM", names))}


def _typed(pattern: Pattern, types: Mapping[str, str], default: str) -> Pattern:
    args = tuple(_typed(arg, types, "" if arg.args else "T") for arg in pattern.args)
    dtype = pattern.dtype or default
    return Pattern(pattern.head, types.get(dtype, dtype), args)


class Table:
    """Rows are tried in order, so put the larger pattern first. `spellings` adds `$` letters of the target's own."""

    def __init__(self, rows: Sequence[Row], spellings: Callable[[DType], Mapping[str, str]] = lambda dtype: {}) -> None:
        self.rows, self.spellings = rows, spellings
        self._by_op: dict[str, dict[str, list[Instruction]]] = {}
        self._letters: dict[DType, dict[str, str]] = {}

    def instructions(self, op: str) -> dict[str, list[Instruction]]:
        """By the type of the result."""
        if op not in self._by_op:
            found: dict[str, list[Instruction]] = {}
            for row in self.rows:
                if row.pattern.startswith((f"{op}(", f"{op}.")):
                    generic = parse_pattern(row.pattern)
                    for dtype in (BY_NAME[name] for name in row.types.split()):
                        pattern = _typed(generic, related(dtype), "T")
                        found.setdefault(pattern.dtype, []).append(Instruction(pattern, dtype, row))
            self._by_op[op] = found
        return self._by_op[op]

    def matching(self, node: Expr) -> Iterator[tuple[Instruction, Bindings]]:
        for instruction in self.instructions(node.op).get(node.dtype.name, ()):
            row = instruction.row
            for bindings in matches(instruction.pattern, node, {}):
                if row.guard is None or row.guard(node, **bindings):
                    yield instruction, bindings

    def spell(self, code: str, dtype: DType) -> str:
        if "$" not in code:
            return code
        if dtype not in self._letters:
            types = {letter.lower(): name for letter, name in related(dtype).items()}
            self._letters[dtype] = {**types, "b": str(dtype.bits), **self.spellings(dtype)}
        return re.sub(r"\$(\w)", lambda letter: self._letters[dtype][letter[1]], code)
