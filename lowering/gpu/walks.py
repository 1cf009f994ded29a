"""Recurrences whose steps must go in turn. An item *walks* one position of the batch through all of them.

Where neighbouring items would read far apart, or are too few to keep memory busy, their group goes a tile at a time:

    all fetch the tile's terms side by side, into local memory; barrier
    an item for each position walks through them; barrier
    all write the tile's outputs side by side
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tdsl.lowering.analysis.cost import cost, outermost, power_of_two_below, typical_count, typical_extent
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.gpu.grid import GROUP, ITEM, STEP, Grid, get, only_if, repeat, unravel
from tdsl.lowering.ir.build import FALSE, TRUE, ceil_div, le, lt, minimum, product
from tdsl.lowering.ir.expr import Expr, carried, const, var, walk
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.loops import Assign, Barrier, Block, For, Let, Memory, Write, storing
from tdsl.lowering.ir.program import is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.sequences.recurrence import Recurrence

MOST_STEPS, MOST_COST = 16, 200  # that an item takes at once
GROUP_SIZE, MOST_LOADS, FEWEST_LOADS = 64, 32, 4  # of an item, for each term of a tile
GROUPS_AT_ONCE = 2  # that local memory should hold
FEW_WALKERS = 8  # in a group, which leaves a long tile for each
FEW_ACROSS, FEW_ALONG = 32, 128  # positions for each compute unit, by the way that the steps run in memory
TILE = var("grid.tile")


def runs_along_memory(recurrence: Recurrence) -> bool:
    stride = step_of(recurrence.leading_offset, recurrence.step, typical_extent(recurrence.length))
    return abs(stride or 0) <= SHORT_AXIS


def launch_walks(recurrence: Recurrence, grid: Grid, when: Expr) -> None:
    when &= ~launch_few_walks(recurrence, grid, when)
    if recurrence.batch and runs_along_memory(recurrence) and not is_short(recurrence.length):
        walkers = GROUP_SIZE if le(recurrence.length, MOST_LOADS).equals(True) else GROUP_SIZE // 2
        if _Tiler(recurrence, grid).launch(walkers, when) is not FALSE:
            return
    body = _firsts(recurrence), *_steps(recurrence), *storing(recurrence.lasts)
    grid.each(recurrence.name, recurrence.batch, body, when, grid.machine.wave)


def launch_few_walks(recurrence: Recurrence, grid: Grid, when: Expr) -> Expr:
    """For a few positions with many steps. Returns the test of sizes for when it runs."""
    most = (FEW_ALONG if runs_along_memory(recurrence) else FEW_ACROSS) * grid.machine.compute_units
    suits = le(product(recurrence.batch.values()), most) & lt(GROUP_SIZE, recurrence.length)
    walkers = min(FEW_WALKERS, power_of_two_below(2 * typical_count(recurrence.batch) - 1))
    return _Tiler(recurrence, grid).launch(walkers, when & suits)


def _firsts(recurrence: Recurrence) -> Let:
    return Let(tuple(recurrence.followers), tuple(state.first for state in recurrence.states))


def _steps(recurrence: Recurrence) -> Block:
    """Several at a time, so that their loads overlap."""
    states, step, length = tuple(recurrence.followers), recurrence.step, recurrence.length

    def loop(start: Expr, stop: Expr, count: int) -> Block:
        writes, values = recurrence.written_out(step, count)
        named = {
            value: carried(f"next{k}", value.dtype)
            for k, value in enumerate(dict.fromkeys([*values, *(w.value for w in writes)]))
        }
        let, assign = Let(tuple(named.values()), tuple(named)), Assign(states, tuple(named[each] for each in values))
        body = let, *storing(replace(write, value=named[write.value]) for write in writes), assign
        return () if start is stop else (For(step, start, stop, body, count),)

    count = max(min(int(MOST_COST // (cost(*recurrence.step_values) + 1)), MOST_STEPS, typical_extent(length)), 1)
    whole = length // count * count
    return *loop(const(0), whole, count), *loop(whole, length, 1)


class _Tiler:
    """`terms` come into local memory and `kept` values go out through it, as few of each as will do."""

    def __init__(self, recurrence: Recurrence, grid: Grid) -> None:
        self.recurrence, self.grid = recurrence, grid
        followers, outputs = recurrence.followers, [write.value for write in recurrence.outputs]
        states = {*followers, *filter(self.needs_state, followers.values())}
        own_values = list(dict.fromkeys(filter(self.needs_state, outputs)))
        self.kept = min(outermost(outputs, states.__contains__, lambda node: node.args), own_values, key=len)
        walked = [*followers.values(), *self.kept]
        loads = outermost(walked, lambda node: node.op in ("load", "when") and self.is_term(node))
        self.terms = min(outermost(walked, self.is_term), loads, key=len)

    def needs_state(self, node: Expr) -> bool:
        return not self.recurrence.followers.keys().isdisjoint(walk(node))

    def is_term(self, node: Expr) -> bool:
        varies = node.uses(self.recurrence.step) and node.reads_memory
        return varies and node.dtype is not INDEX and not self.needs_state(node)

    def launch(self, walkers: int, when: Expr) -> Expr:
        """Returns the test of sizes for when it runs."""
        whole, grid, size = self.recurrence, self.grid, min(GROUP_SIZE, self.grid.group_size)
        walkers = min(walkers, size)
        # What all positions share takes one row.
        rows = {node: walkers if node.uses_any(whole.batch) else 1 for node in self.terms}
        rows |= dict.fromkeys(self.kept, walkers)
        step_bytes, depth = sum(node.dtype.itemsize * n for node, n in rows.items()), size * MOST_LOADS // walkers
        while depth and (depth + 1) * step_bytes * GROUPS_AT_ONCE > grid.machine.local_bytes:
            depth //= 2
        if not rows or depth * walkers < size * FEWEST_LOADS or when.equals(False):
            return FALSE
        cells = {
            node: grid.memory(f"{whole.name}.tile", node.dtype, n * (depth + 1), "group") for node, n in rows.items()
        }
        tile = _Tile(whole, size, walkers, depth, rows, cells)
        body = *tile.fetch(self.terms), Barrier(), *tile.walk(self.terms, self.kept), Barrier(), *tile.write(self.kept)
        own = whole.map(tile.placed(ITEM, whole.step))
        lasts = only_if(lt(ITEM, walkers) & tile.exists(ITEM), *storing(own.lasts)) if whole.lasts else ()
        tiling = For(TILE, const(0), whole.length, body, depth)
        grid.launch(whole.name, ceil_div(tile.positions, walkers), size, (_firsts(own), tiling, *lasts), when)
        return when


@dataclass(frozen=True)
class _Tile:
    """`depth` steps of so many `walkers`. Past the end of the batch or of the steps, the last is taken again."""

    whole: Recurrence
    group_size: int
    walkers: int
    depth: int
    rows: Mapping[Expr, int]
    cells: Mapping[Expr, Memory]

    @property
    def positions(self) -> Expr:
        return product(self.whole.batch.values())

    def exists(self, walker: Expr) -> Expr:
        return lt(GROUP * self.walkers + walker, self.positions)

    def placed(self, walker: Expr, step: Expr, held: Sequence[Expr] = ()) -> Rewriter:
        """The `held` nodes come from local memory."""
        position = unravel(minimum(GROUP * self.walkers + walker, self.positions - 1), self.whole.batch)
        cells = {node: get(self.cells[node], self.offset(node, walker, step - TILE)) for node in held}
        return substitution({**position, self.whole.step: step, **cells})

    def offset(self, node: Expr, walker: Expr, step: Expr) -> Expr:
        """An odd pitch puts the walkers' cells in different banks."""
        return (walker * (self.depth + 1) if self.rows[node] > 1 else 0) + step

    def each_cell(self, rows: int, body: Callable[[Expr, Expr], Block]) -> Block:
        """Neighbouring items take the walkers and steps that are neighbours in memory."""
        cell, count = STEP * self.group_size + ITEM, rows * self.depth
        is_along = runs_along_memory(self.whole)
        walker, step = (cell // self.depth, cell % self.depth) if is_along else (cell % rows, cell // rows)
        is_cell = lt(cell, count) if count % self.group_size else TRUE
        return repeat(STEP, -(-count // self.group_size), *only_if(is_cell, *body(walker, step)))

    def fetch(self, terms: Sequence[Expr]) -> Block:
        def fetching(rows: int, walker: Expr, step: Expr) -> Block:
            nearest = self.placed(walker, minimum(TILE + step, self.whole.length - 1))
            own = (node for node in terms if self.rows[node] == rows)
            return storing(Write(self.cells[node].name, self.offset(node, walker, step), nearest(node)) for node in own)

        counts = sorted({self.rows[node] for node in terms})
        return tuple(node for rows in counts for node in self.each_cell(rows, partial(fetching, rows)))

    def walk(self, terms: Sequence[Expr], kept: Sequence[Expr]) -> Block:
        whole, own = self.whole, self.placed(ITEM, TILE + self.whole.step, terms)
        states = tuple(state._replace(following=own(state.following)) for state in whole.states)
        outputs = tuple(Write(self.cells[node].name, self.offset(node, ITEM, whole.step), own(node)) for node in kept)
        part = Recurrence(whole.name, whole.step, minimum(whole.length - TILE, self.depth), {}, states, outputs, ())
        return only_if(lt(ITEM, self.walkers) if self.walkers < self.group_size else TRUE, *_steps(part))

    def write(self, kept: Sequence[Expr]) -> Block:
        def writing(walker: Expr, step: Expr) -> Block:
            outputs = self.whole.map(self.placed(walker, TILE + step, kept)).outputs
            return only_if(self.exists(walker) & lt(TILE + step, self.whole.length), *storing(outputs))

        return self.each_cell(self.walkers, writing) if self.whole.outputs else ()
