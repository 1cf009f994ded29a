"""Many registers at once. Those that are one pattern at small distances may be cheaper together, as a transposition.

wanted  a0 b0 c0 d0    a1 b1 c1 d1    ...     ->     two rounds of zips on a[0:4], b[0:4], c[0:4] and d[0:4]
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import gcd, inf

from tdsl.backends.route.butterfly import butterfly
from tdsl.backends.route.moves import zipped
from tdsl.backends.route.permute import first_fit
from tdsl.backends.route.steps import (
    ROOM,
    ZERO,
    Contest,
    Step,
    Wanted,
    addresses,
    below,
    power_of_two_above,
    register,
    unit_of,
)
from tdsl.backends.route.windows import Sources
from tdsl.lowering.machine import BLOCK_BYTES


def route(registers: Sequence[Wanted], sources: Sources, limit: float = inf) -> dict[Wanted, Step] | None:
    """The steps for each register, unless they would cost `limit` or more."""
    families = list(_families(registers))
    listed = [wanted for family in families for wanted in family]
    contest = Contest(set(), limit)
    if len(listed) > 1 and sources.permute.picks_freely(min(map(unit_of, listed))):
        contest.enter(butterfly(listed, sources))
    contest.enter(_Router(sources).by_families(families, contest.cost))
    if len(listed) > 1 and not any(sources.in_memory(address) for wanted in listed for address in addresses(wanted)):
        contest.enter(_spread(listed, sources))
    return None if contest.winner is None else dict(zip(listed, contest.winner))


def _first(wanted: Wanted) -> int:
    return next((address for address in wanted if address is not None and address != ZERO), 0)


def _families(registers: Sequence[Wanted]) -> Iterator[list[Wanted]]:
    """Registers that differ only by a distance of less than a block, the lowest first."""
    alike: dict[tuple[object, ...], list[Wanted]] = defaultdict(list)
    for wanted in dict.fromkeys(registers):
        first = _first(wanted)
        alike[first // ROOM, *(str(a) if a is None or a == ZERO else a - first for a in wanted)].append(wanted)
    for group in alike.values():
        family: list[Wanted] = []
        for wanted in sorted(group, key=_first):
            if family and _first(wanted) - _first(family[0]) >= BLOCK_BYTES:
                yield family
                family = []
            family.append(wanted)
        yield family


def _spread(registers: Sequence[Wanted], sources: Sources) -> Iterator[Step]:
    """Each source is shuffled as few times as will put its bytes at their positions. The rest is blends."""
    width, permute = sources.width, sources.permute
    copies: dict[int, list[dict[int, int]]] = defaultdict(list)
    homes = []
    for wanted in registers:
        picks: dict[int, dict[int, int]] = defaultdict(dict)
        for k, address in enumerate(wanted):
            if address is not None and address != ZERO:
                picks[address // ROOM][k] = address % ROOM
        homes.append({source: first_fit(copies[source], own) for source, own in picks.items()})
    for wanted, home in zip(registers, homes):
        moved = [permute([register(s)], [copies[s][copy].get(k) for k in range(width)]) for s, copy in home.items()]
        starts = {source: number * width for number, source in enumerate(home)}
        yield permute(moved, [a if a is None or a == ZERO else starts[a // ROOM] + k for k, a in enumerate(wanted)])


class _Router:
    def __init__(self, sources: Sources) -> None:
        self.sources, self.width = sources, sources.width
        self.paid: set[Step] = set()

    def by_families(self, families: list[list[Wanted]], limit: float) -> Iterator[Step | None]:
        for family in families:
            contest = Contest(self.paid, limit)
            for way in self.transpositions(family):
                contest.enter(way)
            self.sources.enter(family, contest)
            self.paid.update(below(*contest.winner or ()))
            limit -= contest.cost
            yield from (None,) if contest.winner is None else contest.winner

    def transpositions(self, family: list[Wanted]) -> Iterator[Iterator[Step | None]]:
        pattern = family[0]
        blocks = [pattern[k : k + BLOCK_BYTES] for k in range(0, self.width, BLOCK_BYTES)]
        most_sources = max(len({address // BLOCK_BYTES for address in addresses(block)}) for block in blocks)
        if len(family) == 1 or most_sources <= 2 or ZERO in pattern:
            return
        shifts = [_first(wanted) - _first(pattern) for wanted in family]
        unit, count = gcd(unit_of(pattern), *shifts), power_of_two_above(len(family))
        # A square of single units takes its rows just as they lie. At the end of a span it starts further back.
        positions = [(a % ROOM, self.sources.lengths[a // ROOM]) for a in pattern[::unit] if a is not None]
        excess = max(position + BLOCK_BYTES - length for position, length in positions)
        back = max(min(excess, min(positions)[0], BLOCK_BYTES - unit - shifts[-1]), 0) // unit
        yield self.transposed(family, [back + shift // unit for shift in shifts], BLOCK_BYTES // unit, unit)
        if count * unit < BLOCK_BYTES:
            yield self.transposed(family, range(len(family)), count, unit)
            yield self.transposed(family, range(len(family)), count, BLOCK_BYTES // count)
            yield self.transposed_then_shuffled(family, count)

    def transposed(self, family: list[Wanted], columns: Sequence[int], count: int, unit: int) -> Iterator[Step | None]:
        """The registers as some of the results of interleaving `count` rows, unit by unit within each block."""
        width, part = self.width, BLOCK_BYTES // count
        rows: list[list[int | None]] = [[None] * width for _ in range(count)]
        for wanted, column in zip(family, columns):
            for k in range(0, width, unit):
                turn, row = divmod(k % BLOCK_BYTES // unit, count)
                position = k - k % BLOCK_BYTES + column * part + turn * unit
                rows[row][position : position + unit] = wanted[k : k + unit]
        steps = [self.alone(tuple(row)) if addresses(tuple(row)) else None for row in rows]
        zips = [
            [zipped(k // unit, unit, upper, width) * unit + k % unit for k in range(width)] for upper in (False, True)
        ]
        for _ in range(count.bit_length() - 1):
            steps = [self.zip(a, b, picks) for a, b in zip(steps, steps[count // 2 :]) for picks in zips]
        yield from (steps[column] for column in columns)

    def transposed_then_shuffled(self, family: list[Wanted], count: int) -> Iterator[Step | None]:
        """The bytes of each source stay side by side until the end."""
        pattern, width = family[0], self.width
        order: list[int | None] = []
        for start in range(0, width, BLOCK_BYTES):
            block = {a: k for k, a in enumerate(pattern[start : start + BLOCK_BYTES], start) if a is not None}
            order += [*(block[address] for address in sorted(block)), *[None] * (BLOCK_BYTES - len(block))]
        places = {(k // BLOCK_BYTES, pattern[was]): k for k, was in enumerate(order) if was is not None}
        picks = [places.get((k // BLOCK_BYTES, address)) for k, address in enumerate(pattern)]
        in_order = [tuple(None if k is None else wanted[k] for k in order) for wanted in family]
        for step in self.transposed(in_order, range(len(family)), count, BLOCK_BYTES // count):
            yield step and self.sources.permute([step], picks)

    def alone(self, wanted: Wanted) -> Step:
        contest = Contest(self.paid)
        self.sources.enter([wanted], contest)
        assert contest.winner
        return contest.winner[0]

    def zip(self, a: Step | None, b: Step | None, picks: list[int]) -> Step | None:
        if a and b:
            return self.sources.permute([a, b], picks)
        only = a or b
        return only and self.sources.permute([only, only], [p if (p < self.width) == bool(a) else None for p in picks])
