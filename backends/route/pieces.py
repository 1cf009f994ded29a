"""Storing bytes of registers at any constant places: the cheapest way to cut those places into pieces.

x[0] = a0, x[1] = b0, x[2] = a1, x[3] = b1     ->     x[0:4] = zip(a, b)
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

from tdsl.backends.route.permute import Permuter
from tdsl.backends.route.router import route
from tdsl.backends.route.steps import ROOM, STORE_COST, Step, Wanted, below, cost_of, power_of_two_above, register
from tdsl.backends.route.windows import Sources
from tdsl.lowering.machine import BLOCK_BYTES

EXTRACT_COST = 0.5  # of storing any slot but the first
MANY_STORES = 16  # more than these go in the order of their sources, so that few need be held at once


class Put(NamedTuple):
    """One store instruction: a slot of a register, or several whole registers interleaved."""

    place: int  # in bytes
    registers: tuple[Step, ...]
    size: int
    slot: int = 0
    mask: int = 0  # if only some of the bytes are stored


def plan_stores(placed: Mapping[int, int], itemsize: int, sources: Sources) -> list[Put]:
    """The stores, in order, that write each place with the byte at its address, and write nothing else.

    The sources are all registers.
    """
    return list(_planned(tuple(placed.items()), itemsize, sources.permute, len(sources.lengths)))


@lru_cache(maxsize=16)  # the passes of a sort or a transform store in the same few ways
def _planned(placed: tuple[tuple[int, int], ...], itemsize: int, permute: Permuter, registers: int) -> list[Put]:
    sources = Sources(permute)
    for _ in range(registers):
        sources.add_register()
    puts, rest = _interleaving_stores(dict(placed), itemsize, sources)
    return puts + _Cutter(rest, itemsize, sources).cheapest() if rest else puts


def _interleaving_stores(
    placed: Mapping[int, int], itemsize: int, sources: Sources
) -> tuple[list[Put], dict[int, int]]:
    """Those that one instruction does, and the places that are left."""
    width, rest, puts = sources.width, dict(placed), []
    for place in [place for place in sorted(placed) if placed[place] % ROOM == 0]:
        for count in sources.moves.channels:
            firsts = [rest.get(place + k * itemsize, 1) for k in range(count)]
            wanted = (
                first + k + byte for k in range(0, width, itemsize) for first in firsts for byte in range(itemsize)
            )
            if all(first % ROOM == 0 for first in firsts) and all(
                rest.get(k) == a for k, a in enumerate(wanted, place)
            ):
                puts.append(Put(place, tuple(register(first // ROOM) for first in firsts), count * width))
                for k in range(place, place + count * width):
                    del rest[k]
    return puts, rest


class _Cutter:
    def __init__(self, placed: Mapping[int, int], itemsize: int, sources: Sources) -> None:
        self.placed, self.itemsize, self.sources, self.width = placed, itemsize, sources, sources.width

    def cheapest(self) -> list[Put]:
        best: list[Put] = []
        limit, tried = inf, []
        for pieces in self.cuts():
            if pieces not in tried and (puts := self.stores(pieces, limit)):
                cost = cost_of(*(step for put in puts for step in put.registers))
                cost += sum(STORE_COST + EXTRACT_COST * bool(put.slot) for put in puts)
                best, limit = (puts, cost) if cost < limit else (best, limit)
            tried.append(pieces)
            if limit <= STORE_COST * -(-len(self.placed) // self.width):
                break
        return best

    def cuts(self) -> Iterator[list[range]]:
        """Pieces of each register's own bytes; of each row, which is a lane of several registers; or of all alike."""
        width, itemsize = self.width, self.itemsize
        yield _cut(self.runs(lambda a, b: a // ROOM == b // ROOM), width)
        rows = self.runs(lambda a, b: a % ROOM // itemsize == b % ROOM // itemsize)
        if len(rows[0]) > itemsize:
            yield _cut(_joined(rows, power_of_two_above(BLOCK_BYTES // len(rows[0]) + 1) // 2), BLOCK_BYTES)
        runs = self.runs(lambda a, b: True)
        yield _cut(runs, BLOCK_BYTES)
        yield _cut(runs, width)
        if self.sources.moves.masked_store:
            spans: list[range] = []
            for place in sorted(self.placed):
                spans += [] if spans and place in spans[-1] else [range(place, place + width)]
            yield spans

    def runs(self, belong_together: Callable[[int, int], bool]) -> list[range]:
        """Neighbouring places whose addresses belong together."""
        placed, places = self.placed, sorted(self.placed)
        starts = [k for k in places if k - 1 not in placed or not belong_together(placed[k - 1], placed[k])]
        stops = [k + 1 for k in places if k + 1 not in placed or not belong_together(placed[k], placed[k + 1])]
        return list(map(range, starts, stops))

    def stores(self, pieces: list[range], limit: float) -> list[Put] | None:
        """None if they would cost more than the limit."""
        limit -= STORE_COST * len(pieces) * BLOCK_BYTES / self.width
        homes = self.packed(pieces)
        steps = route([wanted for wanted, _ in homes.values()], self.sources, limit) if limit > 0 else None
        if steps is None:
            return None
        puts = [put for piece in pieces for put in self.puts(piece, steps[homes[piece][0]], homes[piece][1])]
        puts = list(self.in_whole_registers(puts))
        may_be_reordered = all(len(piece).bit_count() == 1 for piece in pieces) and not any(put.mask for put in puts)
        if len(puts) > MANY_STORES and may_be_reordered:
            puts.sort(key=lambda put: max(step.data for step in below(*put.registers) if step.code == "register"))
        return puts

    def packed(self, pieces: list[range]) -> dict[range, tuple[Wanted, int]]:
        """A register for each piece, and its position there. It stays in its block, or even in its own register."""
        width, homes = self.width, dict[range, tuple[Wanted, int]]()
        queues: dict[int, list[list[range]]] = defaultdict(lambda: [[] for _ in range(width // BLOCK_BYTES)])
        for piece in pieces:
            first, size = self.placed[piece.start], power_of_two_above(len(piece))
            position = first % ROOM
            if position % size == 0 and all(self.placed.get(k, a) == a for a, k in enumerate(piece, first)):
                homes[piece] = tuple(range(first - position, first - position + width)), position
            else:
                queues[size][position // max(size, BLOCK_BYTES)].append(piece)
        for size, by_block in queues.items():
            count = max(BLOCK_BYTES // size, 1)  # of pieces to a block
            for first in range(0, max(map(len, by_block)), count):
                blocks = [queue[first : first + count] for queue in by_block]
                slots = {piece: b * count + k for b, own in enumerate(blocks) for k, piece in enumerate(own)}
                wanted: list[int | None] = [None] * width
                for piece, slot in slots.items():
                    wanted[slot * size : slot * size + len(piece)] = map(self.placed.get, piece)
                homes |= {piece: (tuple(wanted), slot * size) for piece, slot in slots.items()}
        return homes

    def puts(self, piece: range, step: Step, position: int) -> Iterator[Put]:
        """A piece may be rounded up over places that a later store writes."""
        place, size = piece.start, power_of_two_above(len(piece))
        if all(k in self.placed for k in range(place, place + size)):
            yield Put(place, (step,), size, position // size)
        elif self.sources.moves.masked_store and not position:
            yield Put(place, (step,), self.width, mask=sum(1 << k - place for k in piece if k in self.placed))
        else:
            for part in (1 << bit for bit in reversed(range(size.bit_length())) if len(piece) >> bit & 1):
                yield Put(place, (step,), part, position // part)
                place, position = place + part, position + part

    def in_whole_registers(self, puts: list[Put]) -> Iterator[Put]:
        """Neighbouring blocks are joined, as a shuffle costs less than a store."""
        width, count, k = self.width, self.width // BLOCK_BYTES, 0
        while k < len(puts):
            place, blocks = puts[k].place, puts[k : k + count]
            if [(put.place, put.size) for put in blocks] != [
                (place + at, BLOCK_BYTES) for at in range(0, width, BLOCK_BYTES)
            ]:
                yield puts[k]
                k += 1
                continue
            starts = [number * width + put.slot * BLOCK_BYTES for number, put in enumerate(blocks)]
            picks = [start + byte for start in starts for byte in range(BLOCK_BYTES)]
            yield Put(place, (self.sources.permute([put.registers[0] for put in blocks], picks),), width)
            k += count


def _joined(rows: Sequence[range], count: int) -> list[range]:
    """Up to so many neighbouring rows as one."""
    joined: list[range] = []
    for row in rows:
        if joined and joined[-1].stop == row.start and len(joined[-1]) < count * len(row):
            joined[-1] = range(joined[-1].start, row.stop)
        else:
            joined.append(row)
    return joined


def _cut(runs: Sequence[range], size: int) -> list[range]:
    """Pieces of at most this size. The last of a run reaches back over the one before, to be a power of two."""
    pieces = []
    for run in runs:
        pieces += [run[k : k + size] for k in range(0, len(run), size)]
        pieces[-1] = run[-power_of_two_above(len(pieces[-1])) :]
    return pieces
