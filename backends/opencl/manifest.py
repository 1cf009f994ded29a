"""A generated program and how to launch it, as plain data that the cache can keep."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tdsl.backends.sizes import Formulas

Range = tuple[int, int]
INT_MAX = 2**31 - 1
_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "floordiv": int.__floordiv__,
    "min": min,
    "max": max,
}


class IndexRanges(NamedTuple):
    """Every index that a kernel computes, as steps in order: (op, constants or a formula's position, earlier steps)."""

    steps: tuple[tuple[str, Any, tuple[int, ...]], ...]

    def fit_32_bits(self, given: Sequence[int]) -> bool:
        """Whether no index can overflow an `int`, and every divisor is positive."""
        ranges: list[Range] = []
        for op, attr, operands in self.steps:
            args = [ranges[k] for k in operands]
            if op in ("floordiv", "mod") and args[1][0] <= 0:
                return False
            if op == "given":
                values = [given[attr]]
            elif op == "within":
                values = [*attr, *(end for arg in args for end in arg)]
            elif op == "mod":
                values = [0, args[1][1] - 1]
            elif op == "neg":
                values = [-end for end in args[0]]
            else:
                values = [_MONOTONE[op](a, b) for a in args[0] for b in args[1]]
            ranges.append((min(values), max(values)))
            if max(map(abs, values)) > INT_MAX:
                return False
        return True


class Entrance(NamedTuple):
    """One kernel. It takes a pointer and an offset for each buffer, its numbers, and a reciprocal for each divisor.

    Where those are more than the device allows, it takes the pointers and then one table of all the rest.
    """

    name: str
    group_size: int
    buffers: tuple[int, ...]  # positions among the inputs, the results, the constants and the scratch memories
    number_count: int
    formulas: Formulas  # how many groups, the numbers, then the divisors
    indices: IndexRanges
    takes_table: bool
    steps: tuple[str, ...]  # of the scans that it lies in. They are its first numbers, whose formulas give the lengths


class Manifest(NamedTuple):
    source: str
    sizes: tuple[tuple[str, int, int], ...]  # the name, and the operand and axis that give it
    strides: tuple[tuple[str, int, int], ...]
    arena: Formulas  # the bytes in each slot
    slots: tuple[int, ...]  # that of each scratch memory
    entrances: tuple[Entrance, ...]
    constants: tuple[Range, ...]  # where each lies in their block
    program: str = ""  # its dump after `precompute`, to lower again if the driver allows only smaller groups


def reciprocal(divisor: int) -> tuple[int, int]:
    """`(m, s)` such that `a // divisor == (2 * a * m) >> (32 + s)` for every `a` below 2^31."""
    shift = (divisor - 1).bit_length()
    return -(-(1 << (31 + shift)) // divisor), shift
