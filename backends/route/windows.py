"""One register from memory: windows of one size are loaded, and then shuffled.

    wanted  x[0] x[3] x[6] x[9]     ->     shuffle(x[0:4], x[4:8], x[8:12])

The windows may be whole registers, blocks, or smaller pieces down to single elements.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tdsl.backends.route.permute import Permuter
from tdsl.backends.route.steps import (
    INSERT_COST,
    ROOM,
    ZERO,
    Contest,
    Step,
    Wanted,
    addresses,
    cost_of,
    element,
    load_cost,
    register,
    unit_of,
)
from tdsl.lowering.machine import BLOCK_BYTES

JOIN_COST = 0.6  # about the least that it takes to put a piece beside another
MOST_WAYS = 5  # the likeliest are worked out in full

Slots = list[int | None]  # where each slot of a register is read from


class Layout(NamedTuple):
    """Registers of windows, and where among them each wanted byte is. Any other comes from a source held whole."""

    size: int
    layers: list[Slots]
    homes: dict[int, int]

    @property
    def starts(self) -> set[int | None]:
        return {start for layer in self.layers for start in layer} - {None}


Arrange = Callable[[Wanted, int], Layout | None]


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

    def enter(self, registers: Sequence[Wanted], contest: Contest) -> None:
        """Enters the ways that might win. Each makes all the registers alike, so that they can share their windows."""
        first = registers[0]
        itemsize = max((self.itemsizes[address // ROOM] for address in addresses(first)), default=0)
        for count in self.moves.channels if itemsize else ():
            contest.enter(self._channel(wanted, count, itemsize) for wanted in registers)
        layouts = self._layouts(first, self.width, itemsize)
        ways = [(self._least_cost(first, layout, len(registers)), arrange, layout) for arrange, layout in layouts]
        for least, arrange, layout in sorted(ways, key=lambda way: way[0])[:MOST_WAYS]:
            if least < contest.cost:
                alike = (layout if wanted is first else arrange(wanted, layout.size) for wanted in registers)
                contest.enter(each and self._shuffled(wanted, each) for wanted, each in zip(registers, alike))

    def _least_cost(self, wanted: Wanted, layout: Layout, count: int) -> float:
        """Roughly, of so many registers like this one, if they share all their windows."""
        windows = sum(len(set(layer) - {None}) for layer in layout.layers)
        held = {address // ROOM for address in addresses(a for k, a in enumerate(wanted) if k not in layout.homes)}
        loading = (windows - 1) * load_cost(layout.size) + (windows - len(layout.layers)) * JOIN_COST
        return loading + count * (len(layout.layers) + len(held) - 1) * self.permute.blend_cost(unit_of(wanted))

    def _layouts(self, wanted: Wanted, longest: int, itemsize: int) -> Iterator[tuple[Arrange, Layout]]:
        """Pieces are not worth a shuffle where one block holds it all, and may serve other registers too."""
        is_in_one_block = False
        for size in (self.width, *sorted(self.moves.broadcast, reverse=True)) if itemsize else (self.width,):
            if itemsize <= size <= longest and (layout := self._in_place(wanted, size)):
                yield self._in_place, layout
            if itemsize <= size <= longest and not is_in_one_block:
                layout = self._covered(wanted, size)
                if layout.layers or size == self.width:  # with no windows, all sizes are one way
                    yield self._covered, layout
                is_in_one_block = size == BLOCK_BYTES and len(layout.starts) == 1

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

    def _in_place(self, wanted: Wanted, size: int) -> Layout | None:
        """Windows that put each byte straight where it is wanted, so that at most blends are left to do."""
        layers: dict[int, Slots] = defaultdict(lambda: [None] * len(starts))
        starts: list[dict[int, int]] = [{} for _ in range(self.width // size)]
        homes = {}
        for k, address in enumerate(wanted):
            if address is not None and address != ZERO and self.in_memory(address):
                slot, start = k // size, address - k % size
                layer = starts[slot].setdefault(start, len(starts[slot]))
                is_inside = 0 <= address % ROOM - k % size <= self.lengths[address // ROOM] - size
                if not is_inside or (layer and size < BLOCK_BYTES):
                    return None
                layers[layer][slot], homes[k] = start, layer * self.width + k
        return Layout(size, list(layers.values()), homes) if layers else None

    def _covered(self, wanted: Wanted, size: int) -> Layout:
        """As few windows as will do. Those that are smaller than a register go to the block that wants them."""
        reach = max(size, BLOCK_BYTES)
        layers: dict[int, Slots] = defaultdict(lambda: [None] * (self.width // size))
        homes: dict[int, int] = {}
        loaded = {a for a in addresses(wanted) if self.in_memory(a) and self.lengths[a // ROOM] >= size}
        fits_one = bool(loaded) and max(loaded) - min(loaded) < size
        for first in range(0, self.width, reach):
            part = wanted[first : first + reach]
            starts, positions = self._cover(loaded if fits_one else loaded.intersection(part), size), {}
            for number, start in enumerate(dict.fromkeys(starts.values())):
                layer, slot = divmod(number, reach // size)
                layers[layer][first // size + slot] = start
                positions[start] = layer * self.width + first + slot * size
            homes |= {k: positions[starts[a]] + a - starts[a] for k, a in enumerate(part, first) if a in starts}
        return Layout(size, list(layers.values()), homes)

    def _cover(self, needed: set[int], size: int) -> dict[int, int]:
        """The start of each address's window."""
        by_source: dict[int, list[int]] = defaultdict(list)
        for address in sorted(needed):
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

    def _shuffled(self, wanted: Wanted, layout: Layout) -> Step:
        held: dict[int, int] = {}
        picks: list[int | None] = []
        for k, address in enumerate(wanted):
            if address is None or address == ZERO or k in layout.homes:
                picks.append(layout.homes.get(k, address))
            else:
                number = held.setdefault(address // ROOM, len(layout.layers) + len(held))
                picks.append(number * self.width + address % ROOM)
        windows = [self._assembled(layer, layout.size) for layer in layout.layers]
        return self.permute([*windows, *map(self._whole, held)], picks)

    def _whole(self, source: int) -> Step:
        """A register, or a span of memory that is shorter than one."""
        length, itemsize, start = self.lengths[source], self.itemsizes[source], source * ROOM
        if not itemsize:
            return register(source)
        if source not in self._held:
            wanted = tuple(start + k if k < length else None for k in range(self.width))
            ways = [self._shuffled(wanted, layout) for _, layout in self._layouts(wanted, length, itemsize)]
            if masked := self.moves.masked_load.replace("{bits}", hex((1 << length) - 1)):
                ways.append(Step(masked, (element(start),), INSERT_COST, data=length))
            self._held[source] = min(ways, key=cost_of)
        return self._held[source]

    def whole_window(self, start: int) -> Step:
        return Step("load", (element(start),), load_cost(self.width))

    def _assembled(self, slots: Slots, size: int) -> Step:
        """A register with a piece of memory in each slot."""
        width, starts = self.width, [start for start in dict.fromkeys(slots) if start is not None]
        if size == width:
            return self.whole_window(starts[0])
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
        is_first_alone = count == 1 and slots[0] == common and size in self.moves.load_low
        code = (self.moves.load_low if is_first_alone else self.moves.broadcast)[size]
        step = Step(code, (element(common),), load_cost(size), data=size)
        for slot, start in enumerate(slots):
            if start is not None and start != common:
                code = self.moves.insert[size].replace("{slot}", str(slot))
                step = Step(code, (element(start), step), INSERT_COST, data=size)
        return step
