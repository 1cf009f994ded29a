"""Elementwise launches without vectors. Neighbouring items take neighbouring elements, which suits any indexing.

An item takes several positions of one or two outer loops, so that it has several loads under way and does their common
work once. For a count of 2:

    for y in H: for x in W:                 item (y, x) of (H / 2, W):
        out[y, x] = f(y, x)         ->          out[2 * y, x] = f(2 * y, x); out[2 * y + 1, x] = f(2 * y + 1, x)
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tdsl.lowering.analysis.cost import node_cost, typical, usual_operands
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.gpu.grid import GROUP, ITEM, MAX_ITEM_COST, USUAL_GROUP, Grid, get, unravel
from tdsl.lowering.gpu.nests import shared_planes, split_channels
from tdsl.lowering.ir.build import TRUE, all_of, ceil_div, le, lt, maximum, product
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.loops import Block, If, Store, Write
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import unroll

MAX_CHANNELS = 4
MAX_COUNT, SQUARE = 8, 4  # positions along one loop, and along each of two
BYTES_UNDER_WAY = 16  # for each item, to keep memory busy
LOAD_COST = 6  # with its address
INDEX_COSTS = {"floordiv": 4, "mod": 5, "add": 0, "sub": 0}  # a sum goes with a product or an address
NEIGHBOURS = 24  # the fewest items that should take their elements from one place
FEWEST_RARE_CASES = 8
HEAVY_WORK = 100  # for one position
SHARES_SOME, SHARES_MOST = 0.65, 0.3  # of an item's work, that one more position adds


@dataclass(frozen=True)
class Jam:
    """An item takes `count` positions of a loop: next to each other, or else `spread` evenly over its extent."""

    variable: Expr
    extent: Expr
    count: int
    spread: bool

    @property
    def blocks(self) -> Expr:
        return ceil_div(self.extent, self.count)

    def copies(self) -> Iterator[tuple[Expr, Expr]]:
        """Each position, and whether it is the item's to write. What would pass the end is moved back over others."""
        block, is_exact = self.variable, (self.extent % self.count).equals(0)
        for k in range(self.count):
            if self.spread:
                start, length, within = self.blocks * k, self.blocks, block
            else:
                start, length, within = block * self.count, const(self.count), const(k)
            excess = const(0) if is_exact or start.equals(0) else maximum(start + length - self.extent, 0)
            yield start + within - excess, TRUE if excess.equals(0) else le(excess, within)


def launch_scalars(name: str, nest: Nest, grid: Grid, when: Expr, may_jam: bool = True) -> None:
    nest = unroll(nest, *shared_planes(nest))
    channels = split_channels(nest.loops, MAX_CHANNELS)[1]
    if any(node.op == "when" and node.args[0].uses_any(channels) for node in walk(*nest.values)):
        nest = unroll(nest, *channels)  # or neighbours would take different sides, and wait for each other
    for jams, suits in _choices(nest) if may_jam else ():
        _launch(name, nest, jams, grid, when & suits)
        when &= ~suits
    _launch(name, nest, [], grid, when)


def _choices(nest: Nest) -> Iterator[tuple[list[Jam], Expr]]:
    """Best first, each with its test of sizes. The outermost loop is often a batch too small to share out."""

    def fit(jams: list[Jam]) -> Expr:
        return all_of(le(jam.count, jam.extent) for jam in jams)

    best = _choose_jams(nest, list(_candidates(nest)))
    batch = next((jam for jam in best if jam.variable is next(iter(nest.loops)) and not jam.extent.is_const), None)
    others = batch and _choose_jams(nest, [jam for jam in _candidates(nest) if jam.variable is not batch.variable])
    if batch and others and _work(nest) > HEAVY_WORK:
        yield best, fit(best) & le(4 * batch.blocks * batch.count, 5 * batch.extent)  # so that few are done twice
        yield others, fit(others)
    elif best:
        yield best, fit(best)


def _launch(name: str, nest: Nest, jams: Sequence[Jam], grid: Grid, when: Expr) -> None:
    blocks = {**nest.loops, **{jam.variable: jam.blocks for jam in jams}}
    size, items = grid.group_size, product(blocks.values())
    if jams and _work(nest) > HEAVY_WORK and not grid.program.schedule.work_group:  # registers limit its groups
        size = min(size, 2 * grid.machine.wave)
    number = GROUP * size + ITEM
    placed = substitution(unravel(number, blocks))
    guarded = [(placed(is_own), write) for is_own, copy in _copies(nest, jams) for write in copy.map(placed).writes]
    grid.launch(name, ceil_div(items, size), size, (If(lt(number, items), _stores(guarded, grid)),), when)


def _copies(nest: Nest, jams: Sequence[Jam]) -> Iterator[tuple[Expr, Nest]]:
    """They lose the tests that another's position decides, so that they can share their loads at a border."""
    runs = [(list(jam.copies()), jam.extent) for jam in jams if not jam.spread]
    facts = Facts(tuple(gap for copies, extent in runs for gap in (copies[0][0], extent - 1 - copies[-1][0])))
    decided = Rewriter(lambda node: facts.decide(node) if node.op in ("lt", "le") else None)
    for copy in itertools.product(*(jam.copies() for jam in jams)):
        moved = substitution({jam.variable: position for jam, (position, _) in zip(jams, copy)})
        yield all_of(is_own for _, is_own in copy), nest.map(moved).map(decided)


def _stores(guarded: list[tuple[Expr, Write]], grid: Grid) -> Block:
    """All the values are computed together, and then each is written if its test holds."""
    computing, writing = [], []
    for test, write in guarded:
        if test is TRUE:
            computing.append(write)
        else:
            held = grid.memory(f"{write.memory}.held", write.value.dtype, 1, "item")
            computing.append(Write(held.name, const(0), write.value))
            writing.append(If(test, (Store((Write(write.memory, write.offset, get(held)),)),)))
    return _past_rare_cases(Store(tuple(computing))), *writing


def _past_rare_cases(store: Store) -> Store | If:
    """One test for them all. A device would sooner work out each brief one and drop it than branch around it."""
    nodes = list(walk(*(write.value for write in store.writes), operands=usual_operands))
    rare = [node for node in nodes if node.op == "rarely"]
    if len(rare) < FEWEST_RARE_CASES or any(node.op == "when" for node in nodes):
        return store
    usual = Rewriter(lambda node: node.args[2] if node.op == "rarely" else None)
    is_usual = all_of(~usual(node.args[0]) for node in rare)
    return If(is_usual, (Store(tuple(replace(write, value=usual(write.value)) for write in store.writes)),), (store,))


def _choose_jams(nest: Nest, candidates: Sequence[Jam]) -> list[Jam]:
    """The loop along which most work is shared. A second serves a window of two axes, or makes up for a short first."""
    work = _work(nest)
    if 2 * work > MAX_ITEM_COST:
        return []
    # The part of an item's work that one more position adds. Of equals, the first candidate wins.
    growth = {jam: _work(nest, _next_position(nest, jam)) / work - 1 for jam in candidates}
    ranked = sorted(growth, key=lambda jam: round(growth[jam], 1))
    best = ranked[:1] + [jam for jam in ranked if jam.variable is not ranked[0].variable][:1]
    if len(best) == 2 and all(growth[jam] < SHARES_MOST for jam in best):
        copies, each_loop = SQUARE * SQUARE, SQUARE
    elif best and growth[best[0]] < SHARES_SOME:
        copies = each_loop = MAX_COUNT
    else:
        copies = each_loop = min(BYTES_UNDER_WAY // sum(value.dtype.itemsize for value in nest.values), MAX_COUNT)
    jams = []
    for jam in best:
        added = work * max(growth[jam], 0.1)
        if (most := min(copies, each_loop, 1 + int((MAX_ITEM_COST - work) / added))) > 1:
            count = _fitting(most, jam.extent)
            jams.append(replace(jam, count=count))
            copies, work = copies // count, work + added * (count - 1)
    return jams


def _candidates(nest: Nest) -> Iterator[Jam]:
    """Jams of two that leave neighbouring items on neighbouring elements. Inner loops are the more surely long."""
    inside = 1
    for depth, (variable, extent) in reversed(list(enumerate(nest.loops.items()))):
        # A row of unknown length may well be too short to cut up.
        is_unknown_row = depth == len(nest.loops) - 1 > 0 and not extent.is_const
        if inside * typical(extent) >= USUAL_GROUP * MAX_COUNT and not is_unknown_row:
            yield Jam(variable, extent, 2, spread=True)
        if inside >= NEIGHBOURS:
            yield Jam(variable, extent, 2, spread=False)
        inside *= typical(extent)


def _next_position(nest: Nest, jam: Jam) -> Nest:
    return nest.map(substitution({jam.variable: jam.variable + (jam.blocks if jam.spread else 1)}))


def _fitting(most: int, extent: Expr) -> int:
    """A count near the limit, and one that divides a constant extent if any does."""
    if not extent.is_const or extent.attr < 1:
        return most
    most = min(most, extent.attr)
    return next((count for count in range(most, most // 2, -1) if extent.attr % count == 0), most)


def _work(*nests: Nest) -> float:
    """Instructions for one position of each nest. Unlike a vector, each item does its own index arithmetic."""

    def own_cost(node: Expr) -> float:
        if node.op == "load":
            return LOAD_COST
        is_index = node.args and node.args[-1].dtype is INDEX and node.uses_any(nests[0].loops)
        return INDEX_COSTS.get(node.op, 1) if is_index else node_cost(node)

    roots = [root for nest in nests for root in nest.roots]
    return sum(map(own_cost, walk(*roots, operands=usual_operands))) + LOAD_COST * len(nests)
