"""Elementwise launches in chunks: each item computes a few vectors and writes them to aligned addresses.

    for x in W:                             if the item lies in the interior:
        out[x] = a[min(x + 1, W - 1)]   ->      for lane in 16: out[16 * item + lane] = a[16 * item + lane + 1]
                                            else: a team of its neighbours takes its elements one by one

A *run* is an item's part of one row of one result. Where the runs cannot all start at aligned addresses, or are too
long for neighbours to write side by side, they are *staged* in local memory and written out from there.
"""

from collections import defaultdict
from collections.abc import Callable
from math import gcd

from tdsl.lowering.analysis.cost import power_of_two_below, typical
from tdsl.lowering.gpu.chunks import Chunk, has_period
from tdsl.lowering.gpu.grid import GROUP, ITEM, LANE, STEP, Grid, get, put, repeat, unravel
from tdsl.lowering.gpu.interior import SPARE_BYTES, Interior, all_hold
from tdsl.lowering.gpu.nests import count_of, positions
from tdsl.lowering.gpu.tallies import Tallier
from tdsl.lowering.ir.build import all_of, cast, ceil_div, clamp, eq, le, maximum, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, var
from tdsl.lowering.ir.loops import Barrier, Block, If, Node, Store, Write
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import U8
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import unroll

TEAM = 16  # neighbours that share out the elements of an item outside the interior, or twice as many
ROW, COLUMN, COPY, MEMBER = var("grid.row"), var("grid.column"), var("grid.copy"), var("grid.member")


def launch_vectors(
    name: str, nest: Nest, chunk: Chunk, grid: Grid, when: Expr, tallier: Tallier | None = None
) -> Expr | None:
    """The number of groups, or None with nothing launched if the lanes cannot be computed together."""
    return _Chunked(name, nest, chunk, grid, tallier).launch(when)


class _Chunked:
    """The item's *copies* are its planes and rows."""

    def __init__(self, name: str, nest: Nest, chunk: Chunk, grid: Grid, tallier: Tallier | None) -> None:
        self.name, self.chunk, self.grid, self.tallier = name, chunk, grid, tallier
        terms = Nest(nest.loops, (tallier.terms,) if tallier else ())
        self.width, self.length = nest.loops[chunk.axis], chunk.lanes * count_of(chunk.channels)
        inner = (chunk.axis, *chunk.channels, *chunk.planes)
        self.outer = {axis: extent for axis, extent in nest.loops.items() if axis not in inner}
        self.copies = dict(chunk.planes)
        self.height = None
        if chunk.row_axis and chunk.rows > 1:
            self.height, self.copies[ROW] = self.outer[chunk.row_axis], const(chunk.rows)
            self.outer[chunk.row_axis] = ceil_div(self.height, chunk.rows)
            in_rows = substitution({chunk.row_axis: chunk.row_axis * chunk.rows + ROW})
            nest, terms = nest.map(in_rows), terms.map(in_rows)
        self.nest = Nest({**self.copies, **chunk.channels}, nest.writes)  # of one item and lane
        self.terms = Nest(self.nest.loops, terms.writes)
        self.runs = [(write, copy) for write in nest.writes for copy in positions(self.copies)]

        starts = {self.row_start(write, copy) for write, copy in self.runs}
        is_aligned = all((self.row_start(write, copy) % self.unit(write)).equals(0) for write, copy in self.runs)
        is_brief = all(self.unit(write) == self.length for write in nest.writes)
        can_skew = is_brief and len(starts) == 1 and not chunk.channels and not has_period(nest, chunk.axis)
        # A lone run can simply start early, at the aligned address before its place.
        self.skew = starts.pop() % chunk.lanes if can_skew else const(0)
        self.is_staged = not (can_skew or (is_brief and is_aligned))
        # If runs are unaligned, an item writes the end of its neighbour's, so a group's first item is a repeat.
        self.overlap = int(self.is_staged and not is_aligned)
        early = 0 if is_aligned else max(map(self.unit, nest.writes)) - 1
        self.chunks = self.outer | {chunk.axis: ceil_div(self.width * count_of(chunk.channels) + early, self.length)}
        self.total = product(self.chunks.values())

        # A group keeps its registers until its edges are done too, which costs less if it is small.
        self.size = grid.group_size
        if chunk.rows > 1 and not grid.program.schedule.work_group:
            self.size = min(self.size, grid.machine.wave * (2 if chunk.rows == 2 else 1))
        run_bytes = sum(self.length * write.value.dtype.itemsize for write, _ in self.runs) * self.is_staged
        while (run_bytes + 2 + (tallier.local_bytes if tallier else 0)) * (self.size + 2) > grid.machine.local_bytes:
            self.size = grid.smaller_group(self.size, name)
        has_teams = self.is_staged or (self.outer and self.length > 4)
        members = 2 * TEAM if self.length > TEAM else self.length
        self.team = power_of_two_below(min(members, self.size)) if has_teams else 1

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

    def launch(self, when: Expr) -> Expr | None:
        chunk, (position, exists) = self.chunk, self.place(ITEM)
        first = position[chunk.axis] * chunk.lanes - substitute(self.skew, position)
        at = position | {chunk.axis: first + LANE}
        unrolled, results = unroll(self.nest, *self.nest.loops).map(substitution(at)).writes, len(self.nest.writes)
        writes = [write for result in range(results) for write in unrolled[result::results]]
        analysis = Interior(chunk.lanes, self.middle(), self.grid.buffers, in_rows=chunk.rows > 1)
        terms = unroll(self.terms, *self.terms.loops).map(substitution(at)).writes
        found = analysis.of([write.value for write in (*writes, *terms)])
        if found is None or self.size <= self.overlap:
            return None
        inside = [first if not self.skew.equals(0) else const(0), self.width - first - chunk.lanes]
        interior = all_hold([*exists, *inside, *self.rows_left(position, chunk.rows - 1), *found[1]])
        simple = [Write(write.memory, write.offset, value) for write, value in zip((*writes, *terms), found[0])]
        writes, terms = simple[: len(writes)], tuple(simple[len(writes) :])

        def by_lanes(writes: list[Write]) -> Block:
            if not self.tallier:
                return repeat(LANE, chunk.lanes, Store(tuple(writes)))
            holding, adding = self.tallier.add_lanes(terms, chunk.lanes, self.is_own(ITEM))
            return *repeat(LANE, chunk.lanes, Store((*writes, *holding))), adding

        body: Block
        if self.team == 1 and not self.is_staged:
            body = (If(interior, by_lanes(writes), self.general(ITEM) + self.tallied(ITEM)),)
        else:
            body = self.in_teams(interior, writes, by_lanes)
        if self.tallier:
            body = self.tallier.start(), *body, *self.tallier.finish(self.size)
        groups = ceil_div(self.total, self.size - self.overlap)
        self.grid.launch(self.name, groups, self.size, body, when)
        return select(when, groups, 0)

    def is_own(self, item: Expr) -> Expr:
        return all_of([le(1, item)] * self.overlap)

    def middle(self) -> dict[Expr, int]:
        number = 0
        for extent in map(typical, self.chunks.values()):
            number = number * extent + extent // 2
        group, item = divmod(number, max(self.size - self.overlap, 1))
        return {GROUP: group, ITEM: item + self.overlap}

    def in_teams(self, interior: Expr, writes: list[Write], by_lanes: Callable[[list[Write]], Block]) -> Block:
        done = self.grid.memory(f"{self.name}.done", U8, self.size, "group")
        has_work = self.grid.memory(f"{self.name}.has_work", U8, self.size + 1, "group")

        def is_covered(item: Expr) -> Expr:
            before = get(done, maximum(item - self.overlap, 0))
            return eq(get(done, item) & before if self.overlap else before, 1) & self.is_own(item)

        writing_out: list[Node] = []
        if self.is_staged:
            writes, writing_out = self.stage(writes, is_covered)
        member = ITEM // self.team * self.team + MEMBER
        tallying = (If(eq(get(done, member), 0), self.tallied(member)),) if self.tallier else ()
        general = If(~is_covered(member) & self.is_own(member), self.general(member) + tallying)
        calls = tuple(put(has_work, (ITEM + k) // self.team, const(1, U8)) for k in range(self.overlap + 1))
        return (
            put(has_work, ITEM, const(0, U8)),
            put(done, ITEM, cast(interior, U8)),
            Barrier(),
            If(interior, by_lanes(writes), calls),
            Barrier(),
            *writing_out,
            If(eq(get(has_work, ITEM // self.team), 1), repeat(MEMBER, self.team, general)),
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
        for write in self.nest.writes:
            early = self.row_start(write, {}) % self.unit(write) if self.is_staged else self.skew
            element = position[chunk.axis] * self.length - substitute(early, near) + within
            placed = substitution(near | unravel(clamp(element, 0, last), row_shape))
            value, test = placed(write.value), all_hold([element, last - element, self.length - 1 - within, *rows_left])
            if copies > 1:
                held = self.grid.memory(f"{write.memory}.edge", value.dtype, copies, "item")
                computing.append(put(held, COPY, value))
                value = get(held, COPY)
            writing.append(If(test, (Store((Write(write.memory, placed(write.offset), value),)),)))
        step = (*(repeat(COPY, copies, *computing) if computing else ()), *repeat(COPY, copies, *writing))
        return (If(all_hold(exists), repeat(STEP, steps, *step)),)

    def tallied(self, owner: Expr) -> Block:
        """The terms of an item outside the interior, shared out among the team."""
        if not self.tallier:
            return ()
        chunk, (position, exists) = self.chunk, self.place(owner)
        pixels, number = {**self.copies, COLUMN: const(chunk.lanes)}, STEP * self.team + ITEM % self.team
        pixel = unravel(number, pixels)
        column = position[chunk.axis] * chunk.lanes - substitute(self.skew, position) + pixel[COLUMN]
        rows_left = self.rows_left(position, pixel.get(ROW, 0))
        test = all_hold([*exists, count_of(pixels) - 1 - number, column, self.width - 1 - column, *rows_left])
        terms = unroll(self.terms, *chunk.channels).map(substitution(position | pixel | {chunk.axis: column}))
        return repeat(STEP, -(-count_of(pixels) // self.team), If(test, (self.tallier.add(terms.writes),)))
