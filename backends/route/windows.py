"""One register from memory: windows of one size are loaded, and then shuffled.

    wanted  x[0] x[3] x[6] x[9]     ->     shuffle(x[0:4], x[4:8], x[8:12])

The windows may be whole registers, blocks, or smaller pieces down to single elements.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tdsl.backends.route.permute import Permuter
from tdsl.backends.route.steps import (
    INSERT_COST,
    LOAD_COST,
    ROOM,
    ZERO,
    Contest,
    Step,
    Wanted,
    addresses,
    element,
    register,
)
from tdsl.lowering.machine import BLOCK_BYTES

Slots = list[int | None]  # where each slot of a register is read from


class Sources:
    """What the bytes of a store may come from."""

    def __init__(self, permute: Permuter) -> None:
        self.permute, self.moves, self.width = permute, permute.moves, permute.width
        self.lengths: list[int] = []  # in bytes
        self.itemsizes: list[int] = []  # 0 for a register
        self._held: dict[int, Step] = {}

    def add_memory(self, length: int, itemsize: int) -> int:
        """Gives the address of its first byte."""
        self.lengths.append(length)
        self.itemsizes.append(itemsize)
        return (len(self.lengths) - 1) * ROOM

    def add_register(self) -> int:
        return self.add_memory(self.width, 0)

    def in_memory(self, address: int) -> bool:
        return self.itemsizes[address // ROOM] > 0

    def ways(self, registers: Sequence[Wanted], contest: Contest) -> Iterator[Iterator[Step | None]]:
        """Each way makes all the registers alike, so that they can share their windows."""
        itemsize = max((self.itemsizes[address // ROOM] for address in addresses(registers[0])), default=0)
        if not itemsize:
            yield (self._shuffled(wanted, [], {}) for wanted in registers)
            return
        for count in self.moves.channels:
            yield (self._channel(wanted, count, itemsize) for wanted in registers)
        for size in self._sizes(self.width, itemsize):
            most = contest.cost / len(registers) / LOAD_COST + 1
            yield (self._in_place(wanted, size, most) for wanted in registers)
            yield (self._covered(wanted, size, most) for wanted in registers)

    def _sizes(self, longest: int, itemsize: int) -> list[int]:
        return [
            size for size in (self.width, *sorted(self.moves.broadcast, reverse=True)) if itemsize <= size <= longest
        ]

    def _channel(self, wanted: Wanted, count: int, itemsize: int) -> Step | None:
        """One of several interleaved channels, where an instruction reads them all."""
        stride = count * itemsize
        firsts = {a - k // itemsize * stride - k % itemsize for k, a in enumerate(wanted) if a is not None}
        if len(firsts) > 1 or ZERO in wanted:
            return None
        source, position = divmod(min(firsts), ROOM)
        start = min(position - position % stride, self.lengths[source] - count * self.width)
        if start < 0 or position - start >= stride:
            return None
        channels = Step("channels", (element(source * ROOM + start),), count, data=count)
        return Step("channel", (channels,), data=(position - start) // itemsize)

    def _in_place(self, wanted: Wanted, size: int, most: float) -> Step | None:
        """Windows that put each byte straight where it is wanted, so that at most blends are left to do."""
        layers: list[Slots] = []
        homes: dict[tuple[int, int], int] = {}
        starts: list[dict[int, int]] = [{} for _ in range(self.width // size)]
        for k, address in enumerate(wanted):
            if address is None or address == ZERO or not self.in_memory(address):
                continue
            if not 0 <= address % ROOM - k % size <= self.lengths[address // ROOM] - size:
                return None
            slot, start = k // size, address - k % size
            layer = starts[slot].setdefault(start, len(starts[slot]))
            layers += [[None] * len(starts)] if layer == len(layers) else []
            layers[layer][slot], homes[k, address] = start, layer * self.width + k
        if sum(len(set(layer) - {None}) for layer in layers) > most or (len(layers) > 1 and size < BLOCK_BYTES):
            return None
        return self._shuffled(wanted, [self._assembled(layer, size) for layer in layers], homes)

    def _covered(self, wanted: Wanted, size: int, most: float) -> Step | None:
        """As few windows as will do. Those that are smaller than a register go to the block that wants them."""
        reach = max(size, BLOCK_BYTES)
        layers: list[Slots] = []
        homes: dict[tuple[int, int], int] = {}
        for first in range(0, self.width, reach):
            part = wanted[first : first + reach]
            loaded = [a for a in addresses(part) if self.in_memory(a) and self.lengths[a // ROOM] >= size]
            starts = self._cover(loaded, size)
            numbers = {start: number for number, start in enumerate(dict.fromkeys(starts.values()))}
            for start, number in numbers.items():
                layer, slot = divmod(number, reach // size)
                layers += [[None] * (self.width // size)] if layer == len(layers) else []
                layers[layer][first // size + slot] = start
            for k, address in enumerate(part, first):
                if address in starts:
                    layer, slot = divmod(numbers[starts[address]], reach // size)
                    homes[k, address] = layer * self.width + first + slot * size + address - starts[address]
        held = {address // ROOM for k, address in enumerate(wanted) if address and (k, address) not in homes}
        if len(held) - 1 + sum(len(set(layer) - {None}) for layer in layers) > most:
            return None
        return self._shuffled(wanted, [self._assembled(layer, size) for layer in layers], homes)

    def _cover(self, needed: Sequence[int], size: int) -> dict[int, int]:
        """The start of each address's window."""
        by_source: dict[int, list[int]] = defaultdict(list)
        for address in sorted(set(needed)):
            by_source[address // ROOM].append(address)
        starts: dict[int, int] = {}
        for source, own in by_source.items():
            last = source * ROOM + self.lengths[source] - size
            fewest, start = {}, own[0] - size
            for address in own:
                fewest[address] = start = start if address < start + size else min(address, last)
            # Other channels of the same pixels come to the same grid of windows.
            stride = next((b - own[0] for a, b in pairwise(own) if b > a + 1), size)
            origin = own[0] - own[0] % ROOM % stride
            grid = {address: min(address - (address - origin) % size, last) for address in own}
            starts |= min(grid, fewest, key=lambda cover: len(set(cover.values())))
        return starts

    def _shuffled(self, wanted: Wanted, windows: list[Step], homes: dict[tuple[int, int], int]) -> Step:
        """`homes` says where among the windows a byte is. Any other comes from a source that is held whole."""
        held: dict[int, int] = {}
        picks: list[int | None] = []
        for k, address in enumerate(wanted):
            if address is None or address == ZERO:
                picks.append(address)
            elif (k, address) in homes:
                picks.append(homes[k, address])
            else:
                picks.append(held.setdefault(address // ROOM, len(windows) + len(held)) * self.width + address % ROOM)
        return self.permute([*windows, *map(self._whole, held)], picks)

    def _whole(self, source: int) -> Step:
        """A register, or a span of memory that is shorter than one."""
        length, itemsize, start = self.lengths[source], self.itemsizes[source], source * ROOM
        if not itemsize:
            return register(source)
        if source not in self._held:
            wanted = tuple(start + k if k < length else None for k in range(self.width))
            contest = Contest(set())
            for size in self._sizes(length, itemsize):
                contest.enter([self._in_place(wanted, size, self.width)])
                contest.enter([self._covered(wanted, size, self.width)])
            if masked := self.moves.masked_load.replace("{bits}", hex((1 << length) - 1)):
                contest.enter([Step(masked, (element(start),), INSERT_COST, data=length)])
            assert contest.winner
            self._held[source] = contest.winner[0]
        return self._held[source]

    def _assembled(self, slots: Slots, size: int) -> Step:
        """A register with a piece of memory in each slot."""
        width, starts = self.width, [start for start in dict.fromkeys(slots) if start is not None]
        if size == width:
            return Step("load", (element(starts[0]),), LOAD_COST)
        if len(starts) == 1 or (size in self.moves.insert and (size >= BLOCK_BYTES or width == BLOCK_BYTES)):
            return self._inserted(slots, size)
        if size not in self.moves.insert:
            pieces = [self._inserted([None, start], size) for start in starts]
            chosen = [slots[k // size] for k in range(width)]
            return self.permute(
                pieces, [None if s is None else starts.index(s) * width + k for k, s in enumerate(chosen)]
            )
        blocks: list[Step] = []
        picks: list[int | None] = [None] * width
        for first in range(0, width, BLOCK_BYTES):
            own = slots[first // size : (first + BLOCK_BYTES) // size]
            if set(own) != {None}:
                picks[first : first + BLOCK_BYTES] = range(len(blocks) * width, len(blocks) * width + BLOCK_BYTES)
                blocks.append(self._inserted(own, size))
        return self.permute(blocks, picks)

    def _inserted(self, slots: Slots, size: int) -> Step:
        """The commonest piece goes everywhere, and the others over it."""
        ((common, count),) = Counter(start for start in slots if start is not None).most_common(1)
        is_first_alone = count == 1 and slots[0] == common and size in self.moves.load_first_slot
        code = (self.moves.load_first_slot if is_first_alone else self.moves.broadcast)[size]
        step = Step(code, (element(common),), LOAD_COST, data=size)
        for slot, start in enumerate(slots):
            if start is not None and start != common:
                code = self.moves.insert[size].replace("{slot}", str(slot))
                step = Step(code, (element(start), step), INSERT_COST, data=size)
        return step
