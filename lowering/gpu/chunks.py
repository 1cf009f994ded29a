"""Elementwise stages in chunks: each work-item computes a few vectors and writes them to aligned addresses.

An item in the interior does so in straight code. Any other leaves its elements to the general path. Where the
item's pieces of the result cannot all start at aligned addresses, or are too long for neighbours to write side by
side, they are *staged* in local memory and written out from there.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import product as combinations
from math import gcd
from typing import NamedTuple

from tdsl.lowering.analysis.cost import TYPICAL_SIZE, cost, typical
from tdsl.lowering.gpu.domain import (
    GROUP,
    ITEM,
    LANE,
    MAX_ITEM_COST,
    MEMBER,
    STEP,
    Domain,
    Grid,
    count_of,
    get,
    loads_in,
    positions,
    power_of_two_below,
    put,
    repeat,
    rewritten,
    slope,
    split_channels,
    unravel,
)
from tdsl.lowering.gpu.interior import SPARE_BYTES, Interior, all_hold
from tdsl.lowering.ir.build import all_of, cast, ceil_div, clamp, eq, le, maximum, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import Barrier, Block, If, Node, Store, Write
from tdsl.lowering.ir.program import is_short
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import BOOL, INDEX, U8

MAX_CHANNELS, MAX_COPIES, STENCIL_ROWS = 16, 4, 7
MAX_GATHERS = 2  # with more, a long vector only means fewer items to hide their delays
# So many neighbours share out the elements of an item that is not in the interior.
TEAM = 16
ROW, COPY = var("grid.row"), var("grid.copy")


class Chunk(NamedTuple):
    """The part of a domain that one item computes: `lanes` positions along `axis`, for all the unrolled ones."""

    axis: Expr
    lanes: int
    channels: dict[Expr, Expr]  # the short axes after `axis`
    copies: dict[Expr, Expr]  # those before it, which share loads
    row_axis: Expr | None
    rows: int


def choose_chunk(domain: Domain, grid: Grid) -> Chunk | None:
    """None if the results do not lie in rows, or if one element is work enough."""
    (outer, channels), schedule = split_channels(domain.extents, MAX_CHANNELS), grid.program.schedule
    if not outer or is_short(list(outer.values())[-1]):
        return None
    axis, _ = outer.popitem()
    packed = [axis, *channels]
    for write, (k, each) in combinations(domain.writes, enumerate(packed)):
        if slope(write.offset, each) is not product(channels[faster] for faster in packed[k + 1 :]):
            return None

    offsets = [node.args[0] for node in domain.loads]
    copies: dict[Expr, Expr] = {}
    for each, extent in reversed(outer.items()):
        stays_near = all(step is None or step.is_const for step in (slope(offset, each) for offset in offsets))
        if is_short(extent) and stays_near and count_of(copies) * extent.attr <= MAX_COPIES:
            copies[each] = extent
    row_axis = next((each for each in reversed(outer) if each not in copies), None)
    rows = (schedule.rows or _useful_rows(domain, row_axis, axis)) if row_axis else 1

    pixel = count_of(channels) * min(write.value.dtype.itemsize for write in domain.writes)
    lanes = max(grid.machine.vector_bytes // gcd(pixel, grid.machine.vector_bytes), 4)
    unrolled = [root for at in positions(copies | channels) for root in map(substitution(at), domain.roots)]
    if sum(map(_is_gather, loads_in(*unrolled))) > MAX_GATHERS:
        lanes = 4
    work = cost(*unrolled)
    fewer = 2 if rows > 2 and not schedule.rows else 0
    # Rows share about half their work.
    while work * (rows + 1) / 2 * lanes > MAX_ITEM_COST and lanes > 1:
        lanes, rows = (lanes, rows - fewer) if fewer and rows > 3 else (lanes // 2, rows)
    lanes = (schedule.vector or lanes) * (schedule.unroll or 1)
    return Chunk(axis, lanes, channels, copies, row_axis, rows) if lanes > 1 else None


def _useful_rows(domain: Domain, row_axis: Expr, axis: Expr) -> int:
    """Several, if the next row reads some of what this one does."""
    loads = [node for node in domain.loads if node.uses(axis) and not _is_gather(node)]
    this, following = (
        {(node.attr, typical(node.args[0], {row_axis: row})): node for node in loads if node.uses(row_axis)}
        for row in (TYPICAL_SIZE // 2, TYPICAL_SIZE // 2 + 1)
    )
    if any(following.get(place, node) is not node for place, node in this.items()):
        # Anything more than a weighted sum takes more registers for each row.
        chooses = any(n.op in ("abs", "min", "max", "select") and n.reads_memory for n in walk(*domain.roots))
        return STENCIL_ROWS - 2 * chooses - _has_period(domain, row_axis)
    return 2 if _has_period(domain, row_axis) else 1


def _is_gather(load: Expr) -> bool:
    return any(node.dtype is not INDEX and node.dtype is not BOOL for node in walk(load.args[0]))


def _has_period(domain: Domain, axis: Expr) -> bool:
    """Whether it pays to know the position's remainder by a small power of two."""
    divisions = (node for node in walk(*domain.roots) if node.op in ("floordiv", "mod") and not node.reads_memory)
    return any(node.uses(axis) and node.args[1].is_const and node.args[1].attr in (2, 4, 8, 16) for node in divisions)


class Chunked:
    """Builds one launch. A *run* is an item's part of one row of one result."""

    def __init__(self, name: str, domain: Domain, chunk: Chunk, grid: Grid) -> None:
        self.name, self.chunk, self.grid = name, chunk, grid
        self.width, self.length = domain.extents[chunk.axis], chunk.lanes * count_of(chunk.channels)
        inner = (chunk.axis, *chunk.channels, *chunk.copies)
        self.outer = {axis: extent for axis, extent in domain.extents.items() if axis not in inner}
        self.copies = dict(chunk.copies)
        self.height = None
        if chunk.row_axis and chunk.rows > 1:
            self.height, self.copies[ROW] = self.outer[chunk.row_axis], const(chunk.rows)
            self.outer[chunk.row_axis] = ceil_div(self.height, chunk.rows)
            domain = domain.changed({}, substitution({chunk.row_axis: chunk.row_axis * chunk.rows + ROW}))
        self.domain = domain
        self.runs = [(write, copy) for write in domain.writes for copy in positions(self.copies)]

        starts = {self.row_start(write, copy) for write, copy in self.runs}
        is_aligned = all((self.row_start(write, copy) % self.unit(write)).equals(0) for write, copy in self.runs)
        is_brief = all(self.unit(write) == self.length for write in domain.writes)
        can_skew = is_brief and len(starts) == 1 and not chunk.channels and not _has_period(domain, chunk.axis)
        # A lone run can simply start early, at the aligned address before its place.
        self.skew = starts.pop() % chunk.lanes if can_skew else const(0)
        self.is_staged = not (can_skew or (is_brief and is_aligned))
        # Otherwise an item writes the end of its neighbour's run, so a group's first item only repeats another's work.
        self.overlap = int(self.is_staged and not is_aligned)
        early = 0 if is_aligned else max(map(self.unit, domain.writes)) - 1
        self.chunks = self.outer | {chunk.axis: ceil_div(self.width * count_of(chunk.channels) + early, self.length)}
        self.total = product(self.chunks.values())

        # A group keeps its registers until its edges are done too, which costs less if it is small.
        self.size = grid.group_size
        if chunk.rows > 1 and not grid.program.schedule.work_group:
            self.size = min(self.size, grid.machine.wave * (2 if chunk.rows == 2 else 1))
        run_bytes = sum(self.length * write.value.dtype.itemsize for write, _ in self.runs) * self.is_staged
        while (run_bytes + 2) * (self.size + 2) > grid.machine.local_bytes:
            self.size = grid.smaller_group(self.size, name)
        has_teams = self.is_staged or (self.outer and self.length > 4)
        self.team = power_of_two_below(min(TEAM, self.length, self.size)) if has_teams else 1

    def unit(self, write: Write) -> int:
        """The elements in one aligned store."""
        return gcd(self.length, self.grid.machine.vector_bytes // write.value.dtype.itemsize)

    def row_start(self, write: Write, position: dict[Expr, Expr]) -> Expr:
        return substitute(write.offset, position | dict.fromkeys((self.chunk.axis, *self.chunk.channels), const(0)))

    def place(self, item: Expr) -> tuple[dict[Expr, Expr], list[Expr]]:
        """An item's position among the chunks, and the gaps that show it to have one."""
        number = GROUP * (self.size - self.overlap) + item - self.overlap
        position = unravel(number, self.chunks)
        if self.height and (axis := self.chunk.row_axis):
            # The bottom edge is slow, so it starts first and is not left to finish alone.
            position[axis] = select(eq(position[axis], 0), self.chunks[axis], position[axis]) - 1
        return position, [self.total - 1 - number, number if self.overlap else const(0)]

    def rows_left(self, position: dict[Expr, Expr], row: Expr | int) -> list[Expr]:
        row_axis = self.chunk.row_axis
        return [self.height - 1 - position[row_axis] * self.chunk.rows - row] if self.height and row_axis else []

    def launch(self, when: Expr) -> bool:
        """False if the lanes cannot be computed together."""
        chunk, (position, exists) = self.chunk, self.place(ITEM)
        first = position[chunk.axis] * chunk.lanes - substitute(self.skew, position)
        at = position | {chunk.axis: first + LANE}
        unrolled = [
            rewritten(self.domain.writes, substitution(at | copy | channel))
            for copy in positions(self.copies)
            for channel in positions(chunk.channels)
        ]
        writes = [each[k] for k in range(len(self.domain.writes)) for each in unrolled]
        found = Interior(chunk.lanes, self.middle(), self.grid.buffers, chunk.rows > 1).of(
            [write.value for write in writes]
        )
        if found is None or self.size <= self.overlap:
            return False
        inside = [first if not self.skew.equals(0) else const(0), self.width - first - chunk.lanes]
        interior = all_hold([*exists, *inside, *self.rows_left(position, chunk.rows - 1), *found[1]])
        writes = [Write(write.memory, write.offset, value) for write, value in zip(writes, found[0])]

        body: Block
        if self.team == 1 and not self.is_staged:
            body = (If(interior, repeat(LANE, chunk.lanes, Store(tuple(writes))), self.general(ITEM)),)
        else:
            body = self.in_teams(interior, writes)
        groups = ceil_div(self.total, self.size - self.overlap)
        self.grid.launch(self.name, groups, self.size, body, when)
        return True

    def middle(self) -> dict[Expr, int]:
        number = 0
        for extent in map(typical, self.chunks.values()):
            number = number * extent + extent // 2
        group, item = divmod(number, max(self.size - self.overlap, 1))
        return {GROUP: group, ITEM: item + self.overlap}

    def in_teams(self, interior: Expr, writes: list[Write]) -> Block:
        done = self.grid.memory(f"{self.name}.done", U8, self.size, "group")
        has_work = self.grid.memory(f"{self.name}.has_work", U8, self.size + 1, "group")

        def is_own(item: Expr) -> Expr:
            return all_of([le(1, item)] * self.overlap)

        def is_covered(item: Expr) -> Expr:
            before = get(done, maximum(item - self.overlap, 0))
            return eq(get(done, item) & before if self.overlap else before, 1) & is_own(item)

        writing_out: list[Node] = []
        if self.is_staged:
            writes, writing_out = self.stage(writes, is_covered)
        member = ITEM // self.team * self.team + MEMBER
        left_over = repeat(MEMBER, self.team, If(~is_covered(member) & is_own(member), self.general(member)))
        calls = tuple(put(has_work, (ITEM + k) // self.team, const(1, U8)) for k in range(self.overlap + 1))
        return (
            put(has_work, ITEM, const(0, U8)),
            put(done, ITEM, cast(interior, U8)),
            Barrier(),
            If(interior, repeat(LANE, self.chunk.lanes, Store(tuple(writes))), calls),
            Barrier(),
            *writing_out,
            If(eq(get(has_work, ITEM // self.team), 1), left_over),
        )

    def stage(self, writes: list[Write], is_covered: Callable[[Expr], Expr]) -> tuple[list[Write], list[Node]]:
        """The writes sent to local memory, and the statements that bring them to the results."""
        channels = count_of(self.chunk.channels)
        staged: list[Write] = []
        outgoing: dict[int, list[Write]] = defaultdict(list)
        tiles = {}
        for k, (write, copy) in enumerate(self.runs):
            values, unit = tuple(each.value for each in writes[k * channels : (k + 1) * channels]), self.unit(write)
            if values not in tiles:
                size = self.size * self.length + SPARE_BYTES
                tile = tiles[values] = self.grid.memory(f"{write.memory}.staged", write.value.dtype, size, "group")
                start = ITEM * self.length + LANE * channels
                staged += [Write(tile.name, start + channel, value) for channel, value in enumerate(values)]
            piece, owner = self.piece(unit)
            position = self.place(owner)[0]
            row = self.row_start(write, position | copy)
            along = position[self.chunk.axis] * self.length + piece % (self.length // unit) * unit + LANE
            value = get(tiles[values], piece * unit - row % unit + LANE)
            outgoing[unit].append(Write(write.memory, row // unit * unit + along, value))
        writing_out: list[Node] = []
        for unit, each in outgoing.items():
            store = repeat(LANE, unit, Store(tuple(each)))
            writing_out += repeat(STEP, self.length // unit, If(is_covered(self.piece(unit)[1]), store))
        return staged, writing_out

    def piece(self, unit: int) -> tuple[Expr, Expr]:
        """Which aligned piece of the group's runs an item writes out at each step, and which item computed it."""
        piece = ITEM if unit == self.length else STEP * self.size + ITEM
        return piece, piece // (self.length // unit)

    def general(self, owner: Expr) -> Block:
        """An item's elements, each from its own position, shared out among the team.

        All are computed before any is written, at the nearest position that exists, so that their loads overlap.
        """
        chunk, (position, exists) = self.chunk, self.place(owner)
        copy, copies, steps = unravel(COPY, self.copies), count_of(self.copies), -(-self.length // self.team)
        within = STEP * self.team + (ITEM % self.team if self.team > 1 else 0)
        row_shape = {chunk.axis: self.width, **chunk.channels}
        last, rows_left = product(row_shape.values()) - 1, self.rows_left(position, copy.get(ROW, 0))
        near = position | copy | ({ROW: copy[ROW] + minimum(rows_left[0], 0)} if rows_left else {})
        computing, writing = [], []
        for write in self.domain.writes:
            early = self.row_start(write, {}) % self.unit(write) if self.is_staged else self.skew
            element = position[chunk.axis] * self.length - substitute(early, near) + within
            (placed,) = rewritten([write], substitution(near | unravel(clamp(element, 0, last), row_shape)))
            value, test = placed.value, all_hold([element, last - element, self.length - 1 - within, *rows_left])
            if copies > 1:
                held = self.grid.memory(f"{write.memory}.edge", value.dtype, copies, "item")
                computing.append(put(held, COPY, value))
                value = get(held, COPY)
            writing.append(If(test, (Store((Write(write.memory, placed.offset, value),)),)))
        step = (*(repeat(COPY, copies, *computing) if computing else ()), *repeat(COPY, copies, *writing))
        return (If(all_hold(exists), repeat(STEP, steps, *step)),)
