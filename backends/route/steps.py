"""What the router is asked for, and what it answers.

Every byte that it may take has an address: the number of its source times `ROOM`, plus its position there. A source is
a register, or a span of memory in which any byte may be read. A wanted register lists an address for each of its bytes.
The answer is a graph of steps, in which equal steps are done once.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import gcd, inf
from operator import attrgetter
from typing import Any, NamedTuple

from tdsl.lowering.ir.expr import walk
from tdsl.lowering.ir.types import U8, DType
from tdsl.lowering.machine import BLOCK_BYTES

ROOM = 1 << 80
ZERO = -1  # in place of an address. None stands where any byte will do.
Wanted = tuple[int | None, ...]

# Costs count shuffles within a block. A core has room for only so many constants.
INSERT_COST, STORE_COST, CONSTANT_COST = 1.2, 1.5, 0.2
TIE = 1e-6  # goes to the way that was tried first


def load_cost(size: int) -> float:
    """Cores load two or three pieces at once, but one longer than a block often straddles two cache lines."""
    return 0.55 + max(size - BLOCK_BYTES, 0) / 96


class Step(NamedTuple):
    """One instruction. `code` is its C, or one of these words:

    | code | operands | data |
    |---|---|---|
    | `register` | | the number of a source |
    | `element` | | an address in memory |
    | `constants` | | a value for each lane |
    | `load` | element | |
    | `channels` | element | how many interleaved registers are read there |
    | `channel` | channels | which of them |

    A step that reads a piece has the piece's size as its data.
    """

    code: str
    operands: tuple["Step", ...] = ()
    cost: float = 0
    dtype: DType = U8
    data: Any = None


def register(source: int) -> Step:
    return Step("register", data=source)


def element(address: int) -> Step:
    return Step("element", data=address)


def constants(values: Iterable[int], dtype: DType) -> Step:
    return Step("constants", (), CONSTANT_COST, dtype, tuple(values))


def below(*roots: Step) -> Iterator[Step]:
    """Every step once, after its operands."""
    return walk(*roots, operands=attrgetter("operands"))


def cost_of(*roots: Step) -> float:
    return sum(step.cost for step in below(*roots))


def addresses(wanted: Iterable[int | None]) -> list[int]:
    return [address for address in wanted if address is not None and address != ZERO]


def unit_of(wanted: Wanted) -> int:
    """The largest size of slot, up to a block, in each of which the bytes are neighbours."""
    pairs = enumerate(pairwise(wanted), 1)
    return gcd(BLOCK_BYTES, *(k for k, (before, address) in pairs if address is not None and before != address - 1))


def power_of_two_above(count: int) -> int:
    """The least that is not below it."""
    return 1 << (count - 1).bit_length()


class Contest:
    """Keeps the cheapest of several ways to make the same registers. Steps that are `paid` for already are free."""

    def __init__(self, paid: set[Step], limit: float = inf) -> None:
        self.paid, self.cost = paid, limit
        self.winner: list[Step] | None = None

    def enter(self, way: Iterable[Step | None]) -> None:
        """A way gives up by yielding None. It is followed only as long as it may still win."""
        steps, cost = [], 0.0
        counted: set[Step] = set()
        for step in way:
            if step is None:
                return
            steps.append(step)
            pending = [step]
            while pending:
                if (each := pending.pop()) not in counted and each not in self.paid:
                    counted.add(each)
                    cost += each.cost
                    pending += each.operands
            if cost > self.cost - TIE:
                return
        self.winner, self.cost = steps, cost
