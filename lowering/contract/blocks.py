"""The task of a contraction in tiles. Totals stay in the cache until their epilogue has taken them.

for each block of rows, for each panel of columns, for each chain, for each tile of the block
  totals@(row, column) += reduce(product(a, b); chain)
  after the last chain:   y@(...) = epilogue(totals@(row, column))

So the stores of one tile drain while the next is worked out. The epilogue waits for the whole block instead
if tiles are narrow, or if it takes its vectors across rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import ceil, inf

from tdsl.lowering.analysis.cost import byte_cost, typical_extent
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.contract.chains import chain, chain_count, nested, with_long_runs
from tdsl.lowering.contract.costs import lanes_of
from tdsl.lowering.contract.lower import epilogue_positions
from tdsl.lowering.contract.panels import one_panel
from tdsl.lowering.contract.prefetch import for_the_epilogue, for_the_next_panel
from tdsl.lowering.contract.variables import CHAIN_NUMBER, COLUMN, FIRST, PANEL, ROW, TILE
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import cast, ceil_div, eq, le, lt, minimum, nothing, product, select
from tdsl.lowering.ir.expr import Expr, const, load, reduction, var, walk
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.loops import Block, For, If, Memory, Share, Store, Task, Write
from tdsl.lowering.ir.program import Buffer, Stage, reads_in
from tdsl.lowering.ir.rewrite import Rewriter, substitute, substitution
from tdsl.lowering.ir.types import BOOL, INDEX, S64
from tdsl.lowering.loops.flatten import flat_offset, flattener, locator
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import unroll
from tdsl.lowering.machine import BLOCK_BYTES, CACHE_LINE, CACHED_BYTES, Machine

FEWEST_ROWS, MOST_ROWS = 48, 192  # of a block
WASTED_SHARE = 1 / 32  # of the work, below which an edge gets no tile of its own

Arranger = Callable[[Nest, Mapping[Expr, Expr], bool], Block]  # the loops of a nest within others, and if it is minor


class Blocks:
    def __init__(
        self, kept: Sequence[Stage], epilogue: Stage, buffers: Mapping[str, Buffer], facts: Facts, machine: Machine
    ) -> None:
        """`kept` is the stage of tiles, after that of its panels if each is to be packed just before it is used."""
        *packed, tiles = kept
        assert tiles.reduction
        self.tiles, self.epilogue, self.buffers, self.facts, self.machine = tiles, epilogue, buffers, facts, machine
        *batch, (self.row, self.height), (self.column, self.width) = zip(tiles.axes, tiles.shape)
        self.batch, (self.rows, self.columns) = dict(batch), tiles.tile[:2]
        self.panels, self.lanes = ceil_div(self.width, self.columns), lanes_of(tiles.dtype, machine)
        member, group, steps = tiles.reduction.axis, tiles.reduction.extent, dict(tiles.reduction.outer)
        term = substitute(tiles.body, {member: const(0)}) if group.equals(1) else tiles.body
        self.is_in_pairs = tiles.reduction.op == "add"
        if self.is_in_pairs:
            group, steps = const(1), {member: group}
        in_panels = facts.within({COLUMN: const(self.columns), PANEL: self.panels})
        within = COLUMN if self.columns > 1 else 0  # or it would be left in the number of the panel
        term = in_panels.simplify(substitute(term, {self.column: PANEL * self.columns + within}))
        subscripts = (pair for node in reads_in(term) for pair in zip(node.args, buffers[node.attr].shape))
        # Whether `b` has elements for all the columns of the last panel, as it does once it is packed.
        # Terms that come in groups always are.
        self.is_filled = (
            not group.equals(1)
            or (self.width % self.columns).equals(0)
            or all(in_panels.at_most(each + 1, extent) for each, extent in subscripts if each.uses(COLUMN))
        )
        self.panel = None
        if packed:
            self.panel = one_panel(packed[0], term, steps, by_chains=not self.is_in_pairs)
            term, buffers = self.panel.term, {**buffers, self.panel.memory.name: self.panel.memory}
        term, self.steps = with_long_runs(term, steps, buffers)
        term = flattener(locator(buffers))(term)
        self.term = term if group.equals(1) else reduction("chain", term, member, group)
        self.chains = const(1) if self.is_in_pairs else chain_count(self.steps)
        self.table = f"{tiles.name}.rows"
        self.row_offset = self._row_offset()
        self.write = self._epilogue_write()
        is_along = self._step_in_result(COLUMN) == 1 and typical_extent(self.width) >= self.lanes
        is_wide = self.columns * tiles.dtype.itemsize >= 2 * CACHE_LINE
        self.ends_each_tile = is_along and is_wide and len(tiles.tile) == 2
        self.block_rows = self._block_rows()
        # Rows that are the result's channels are never divided, so that the epilogue can write whole pixels.
        self.are_channels = self._is_transposed and self.height.is_const and 0 < self.height.attr <= SHORT_AXIS
        self.count = self.height if self.are_channels else minimum(var(f"{FIRST.attr}.stop") - FIRST, self.block_rows)

    def memories(self) -> list[Memory]:
        totals = Memory(self.tiles.name, self.tiles.dtype, const(self.block_rows * self.columns), "thread")
        table = [Memory(self.table, S64, const(self.block_rows), "thread")] if self.row_offset else []
        panels = [self.panel.memory] if self.panel else []
        return [totals, *table, *(Memory(each.name, each.dtype, product(each.shape), "thread") for each in panels)]

    def task(self, arranged: Arranger) -> Task:
        shares = {axis: _share(axis, extent) for axis, extent in self.batch.items()}
        grain = self.block_rows if self.are_channels else self.rows
        inner = {FIRST: _share(FIRST, self.height, grain), PANEL: _share(PANEL, self.panels)}
        # Each part of the rows would pack or fetch all the panels, unless they stay in the cache.
        shares |= inner if self._are_panels_cached else dict(reversed(inner.items()))
        body: Block = (_over(PANEL, shares[PANEL], self.one_panel(arranged)),)
        # Groups that lie side by side in the result take turns on a block of rows, and so fill its cache lines.
        groups = [axis for axis in self.batch if self._step_in_result(axis) < self._step_in_result(FIRST)]
        for axis in reversed(groups):
            body = (_over(axis, shares[axis], body),)
        body = (replace(_over(FIRST, shares[FIRST], (*self._row_table(), *body)), step=self.block_rows),)
        for axis in reversed([axis for axis in self.batch if axis not in groups]):
            body = (_over(axis, shares[axis], body),)
        width = self.machine.vector_bytes or BLOCK_BYTES
        each = product(self.steps.values()) * ceil(8 / self.lanes) + ceil(8 * byte_cost(self.epilogue.body) / width)
        return Task(self.epilogue.name, tuple(shares.values()), product(self.tiles.shape) * each, (), body)

    def _row_offset(self) -> Expr | None:
        """The part of a's offset that depends on the row, if that takes divisions."""
        offsets = [node.args[0] for node in walk(self.term) if node.op == "load" and node.uses(self.row)]
        if len(offsets) != 1 or index.linear(offsets[0], self.row):
            return None
        terms = {m: c for m, c in index.terms(offsets[0]).items() if any(factor.uses(self.row) for factor in m)}
        offset = index.from_terms(terms)
        return None if offset.uses_any(self.batch) else offset

    @property
    def _are_panels_cached(self) -> bool:
        size = product(self.steps.values()) * self.width * self.tiles.dtype.itemsize
        return not self.panel and size.is_const and size.attr <= CACHED_BYTES

    @property
    def _is_transposed(self) -> bool:
        return self._step_in_result(FIRST) < self._step_in_result(COLUMN)

    def _block_rows(self) -> int:
        """Blocks are tall where each one reads or packs the panels anew, or gives short pieces of many planes."""
        is_short = self._are_panels_cached and not self._is_transposed
        rows = min(FEWEST_ROWS if is_short else MOST_ROWS * (2 if self.panel else 1), typical_extent(self.height))
        if self.height.is_const:
            rows = ceil(self.height.attr / max(round(self.height.attr / rows), 1))
        return ceil(rows / self.rows) * self.rows

    def _row_table(self) -> Block:
        if self.row_offset is None:
            return ()
        offset = substitute(self.row_offset, {self.row: minimum(FIRST + ROW, self.height - 1)})
        write = Write(self.table, ROW, cast(offset, S64))
        return (For(ROW, const(0), ceil_div(self.count, self.rows) * self.rows, (Store((write,)),), to_vectorize=True),)

    def one_panel(self, arranged: Arranger) -> Block:
        tile: Block = self._tiles()
        if not self.chains.equals(1):
            zero = nothing("add", self.tiles.dtype)
            cleared = [Write(self.tiles.name, self._place(TILE + k), zero) for k in range(self.rows)]
            tile = If(eq(CHAIN_NUMBER, 0), (self.in_registers(cleared, const(self.columns)),)), *tile
        if self.ends_each_tile:
            rows = const(self.rows) if (self.height % self.rows).equals(0) else minimum(self.count - TILE, self.rows)
            tile += self._in_last_chain(self.epilogue_loops(arranged, TILE, rows))
        tiles: Block = (For(TILE, const(0), self.count, (*self._prefetches(), *tile), self.rows),)
        before: Block = ()
        if self.panel:
            outside = self.batch | {PANEL: self.panels, CHAIN_NUMBER: self.chains}
            packing = arranged(self.panel.nest(self.buffers), outside, False)
            before, tiles = ((), packing + tiles) if self.panel.is_for_a_chain else (packing, tiles)
        tiles = tiles if self.chains.equals(1) else (For(CHAIN_NUMBER, const(0), self.chains, tiles),)
        return *before, *tiles, *(() if self.ends_each_tile else self.epilogue_loops(arranged, const(0), self.count))

    def _place(self, row: Expr) -> Expr:
        """Of a total, by its row in the block. Tiles that need no second visit all use the same memory."""
        is_reused = eq(self.chains, 1) & const(self.ends_each_tile, BOOL)
        return (row - TILE + select(is_reused, const(0), TILE)) * self.columns + COLUMN

    def _in_last_chain(self, block: Block) -> Block:
        return (If(eq(CHAIN_NUMBER + 1, self.chains), block),) if block and not self.chains.equals(1) else block

    def _tiles(self) -> Block:
        """Where few rows or columns are left, a smaller tile takes them."""
        rows, columns, left = self.rows, const(self.columns), self.width - PANEL * self.columns
        tiles: Block = (self._tile(TILE, rows, columns),)
        if few_rows := _edge(self.height, 1, rows, 1):
            if self.height.is_const:
                tiles = (If(le(TILE + rows, self.count), tiles, (self._tile(TILE, few_rows, columns),)),)
            else:  # single rows lose to a whole tile if they are many
                singly = For(ROW, const(0), self.count - TILE, (self._tile(TILE + ROW, 1, columns),))
                tiles = (If(lt(rows, (self.count - TILE) * 3), tiles, (singly,)),)
        if self.is_filled:
            vectors = self.columns // self.lanes
            few_columns = const(_edge(self.width, self.lanes, vectors, vectors // 2) * self.lanes)
            is_narrow = le(left, few_columns)
        else:
            few_columns = self.width % columns if self.width.is_const else minimum(left, columns)
            is_narrow = lt(left, columns)
        if few_columns.equals(0):
            return tiles
        narrow = (self._tile(TILE, rows, few_columns, may_overhang=True),)
        return narrow if self.panels.equals(1) else (If(is_narrow, narrow, tiles),)

    def _prefetches(self) -> Block:
        if not self.machine.vector_bytes:
            return ()
        ahead = self._in_last_chain(
            for_the_epilogue(self.write, self.rows, self.columns, self.buffers, self.tiles.name)
        )
        if self.panel and len(self.panel.extents) == 3 and not self.is_in_pairs:
            ahead += for_the_next_panel(self.panel.nest(self.buffers), self.chains, self.rows)
        return ahead

    def _tile(self, first: Expr, rows: int, columns: Expr, may_overhang: bool = False) -> For | Store:
        """Rows beyond the last repeat it."""
        is_exact = self.height.is_const and _edge(self.height, 1, self.rows, 1) and not may_overhang
        is_exact = is_exact or (self.height % rows).equals(0)
        writes = []
        for row in (first + k for k in range(rows)):
            at = FIRST + row if is_exact or row is first else minimum(FIRST + row, self.height - 1)
            term = self._term_at(at, row)
            total = nested("add", term, self.steps) if self.is_in_pairs else chain(term, self.steps, CHAIN_NUMBER)
            place = self._place(row)
            if not self.chains.equals(1):
                total = load(self.tiles.name, total.dtype, place) + total
            writes.append(Write(self.tiles.name, place, total))
        return self.in_registers(writes, columns)

    def in_registers(self, writes: Sequence[Write], columns: Expr) -> For | Store:
        if self.machine.vector_bytes:
            return For(COLUMN, const(0), columns, (Store(tuple(writes)),), to_vectorize=True, is_one_step=True)
        return Store(unroll(Nest({COLUMN: columns}, tuple(writes)), COLUMN).writes)

    def _term_at(self, row: Expr, row_in_block: Expr) -> Expr:
        if (offset := self.row_offset) is None:
            return substitute(self.term, {self.row: row})

        def from_table(node: Expr) -> Expr | None:
            if node.op != "load" or not node.uses(self.row):
                return None
            return load(
                node.attr[0], node.dtype, node.args[0] - offset + cast(load(self.table, S64, row_in_block), INDEX)
            )

        return Rewriter(from_table)(self.term)

    def _step_in_result(self, axis: Expr) -> float:
        return abs(step_of(self.write.offset, axis, self.lanes) or inf)

    def _epilogue_write(self) -> Write:
        stage, name = self.epilogue, self.tiles.name
        positions = epilogue_positions(self.tiles, stage, self.facts)
        assert positions is not None

        def locate(memory: str, subscripts: Sequence[Expr]) -> Expr:
            return ROW * self.columns + COLUMN if memory == name else flat_offset(self.buffers[memory], subscripts)

        simplify = self.facts.within(dict(zip(self.tiles.axes, self.tiles.shape))).simplify
        in_block = substitution({self.row: FIRST + ROW, self.column: PANEL * self.columns + COLUMN})
        in_tiles = substitution(positions)
        offset = locate(stage.name, [simplify(in_tiles(axis)) for axis in stage.axes])
        return Write(stage.name, in_block(offset), in_block(flattener(locate)(simplify(in_tiles(stage.body)))))

    def epilogue_loops(self, arranged: Arranger, first: Expr, rows: Expr) -> Block:
        """For some rows of the block."""
        outside, name, dtype = self.batch | {FIRST: self.height, PANEL: self.panels}, self.tiles.name, self.tiles.dtype
        total = load(name, dtype, ROW * self.columns + COLUMN)
        moved = substitution({ROW: first + ROW, total: load(name, dtype, self._place(first + ROW))})
        write = replace(self.write, offset=moved(self.write.offset), value=moved(self.write.value))

        def loops(columns: Expr, is_minor: bool) -> Block:
            extents = {ROW: rows, COLUMN: columns}
            order = sorted(extents, key=lambda axis: -self._step_in_result(axis))
            return arranged(Nest({axis: extents[axis] for axis in order}, (write,)), outside, is_minor)

        rest = self.width % self.columns
        if rest.equals(0) or self.panels.equals(1):
            return loops(minimum(self.width, self.columns), False)
        is_whole = lt(PANEL, self.width // self.columns)
        return (If(is_whole, loops(const(self.columns), False), loops(rest, True)),)


def _edge(extent: Expr, unit: int, length: int, guess: int) -> int:
    """The length of a smaller tile for the end of an axis, in units of rows or vectors. 0 if none is worth its code."""
    if not extent.is_const:
        return guess if guess < length else 0
    units = ceil(extent.attr / unit)
    return units % length if -units % length > WASTED_SHARE * units else 0


def _share(variable: Expr, extent: Expr, grain: int = 1) -> Share:
    return Share(var(f"{variable.attr}.start"), var(f"{variable.attr}.stop"), extent, grain)


def _over(variable: Expr, share: Share, body: Block) -> For:
    return For(variable, share.start, share.stop, body)
