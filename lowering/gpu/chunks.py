"""The part of an elementwise nest that one item computes as vectors, if vectors suit it."""

import itertools
from math import gcd
from typing import NamedTuple

from tdsl.lowering.analysis.cost import TYPICAL_SIZE, cost, typical
from tdsl.lowering.analysis.strides import is_piecewise, is_seam
from tdsl.lowering.gpu.grid import MAX_ITEM_COST, Grid
from tdsl.lowering.gpu.interior import WORD_BYTES
from tdsl.lowering.gpu.nests import Loops, count_of, is_gather, shared_planes, slope, split_channels
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.program import is_short
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import unroll

MAX_CHANNELS, MAX_PLANES, STENCIL_ROWS = 16, 4, 7
MAX_SEAMS = 96  # with more, the test for the interior costs more than it saves
FEWEST_LANES, MOST_UNALIGNED_LANES = 4, 8
MAX_GATHERS = 2  # with more, a long vector only means fewer items to hide their delays
FEWEST_CHUNKS = 16  # in a row that has edges, for most of them to lie in its interior


class Chunk(NamedTuple):
    """`lanes` positions along `axis`, for all the channels and planes, in `rows` positions of `row_axis`."""

    axis: Expr
    lanes: int
    channels: Loops  # the short loops inside `axis`
    planes: Loops  # the short loops outside it that share loads
    row_axis: Expr | None
    rows: int


def choose_chunk(nest: Nest, grid: Grid) -> Chunk | None:
    """None if the results do not lie in rows, if one element is work enough, or if scalars would be faster."""
    (outer, channels), schedule = split_channels(nest.loops, MAX_CHANNELS), grid.program.schedule
    if not outer or sum(map(is_seam, walk(*nest.values))) > MAX_SEAMS:
        return None
    axis, width = outer.popitem()
    if is_short(width) or not _is_packed(nest, axis, channels):
        return None
    planes = _planes(nest, outer)
    row_axis = next((each for each in reversed(outer) if each not in planes), None)
    rows = (schedule.rows or _useful_rows(nest, row_axis, axis)) if row_axis else 1

    pixel, vector_bytes = unroll(nest, *planes, *channels), grid.machine.vector_bytes
    pixel_bytes = count_of(channels) * min(value.dtype.itemsize for value in nest.values)
    lanes = max(vector_bytes // gcd(pixel_bytes, vector_bytes), FEWEST_LANES)
    if sum(is_gather(node.args[0]) for node in pixel.loads) > MAX_GATHERS:
        lanes = FEWEST_LANES
    work = cost(*pixel.roots)
    while _item_cost(work, lanes, rows) > MAX_ITEM_COST and lanes > 1:
        if rows > 3 and not schedule.rows:
            rows -= 2
        else:
            lanes //= 2
    chunk = Chunk(axis, (schedule.vector or lanes) * (schedule.unroll or 1), channels, planes, row_axis, rows)
    is_asked_for = schedule.vector or schedule.unroll or schedule.rows
    return chunk if chunk.lanes > 1 and (is_asked_for or not _suits_scalars(nest, chunk)) else None


def _is_packed(nest: Nest, axis: Expr, channels: Loops) -> bool:
    """Whether the axis and its channels walk every result without a gap."""
    loops = [axis, *channels]
    return all(
        slope(write.offset, variable) is product(channels[inner] for inner in loops[depth + 1 :])
        for write, (depth, variable) in itertools.product(nest.writes, enumerate(loops))
    )


def _planes(nest: Nest, outer: Loops) -> Loops:
    planes: Loops = {}
    for variable, extent in reversed(outer.items()):
        if is_short(extent) and count_of(planes) * extent.attr <= MAX_PLANES:
            steps = (slope(node.args[0], variable) for node in nest.loads)
            planes |= {variable: extent} if all(step is None or step.is_const for step in steps) else {}
    return planes


def _item_cost(work: float, lanes: int, rows: int) -> float:
    """Each further row shares about half its work with the one before."""
    return work * lanes * (rows + 1) / 2


def _suits_scalars(nest: Nest, chunk: Chunk) -> bool:
    """Vectors gain least on whole words, and lose where lanes part ways or many items lie at an edge."""
    if chunk.lanes * chunk.rows < FEWEST_LANES or not shared_planes(nest).keys() <= chunk.planes.keys():
        return True
    has_words = min(value.dtype.itemsize for value in nest.values) >= WORD_BYTES
    gathers = any(is_gather(node.args[0]) and slope(node.args[0], chunk.axis) is None for node in nest.loads)
    if has_words and gathers:
        return True
    if chunk.channels:
        return False
    if chunk.lanes <= MOST_UNALIGNED_LANES and _is_an_unaligned_window(nest, chunk):
        return True
    width, nodes = nest.loops[chunk.axis], list(walk(*nest.values))
    has_edges = any(is_piecewise(node, chunk.axis) for node in nodes)
    is_narrow = width.is_const and width.attr < FEWEST_CHUNKS * chunk.lanes
    if is_narrow and len(nest.loops) > 1 and (has_edges or width.attr % chunk.lanes):
        return True
    if chunk.rows == 1 and _reads_again(nest, chunk.axis, chunk.axis):  # the lanes of a filter share their loads
        return False
    is_small_gain = has_words or chunk.lanes <= FEWEST_LANES
    return is_small_gain and any(node.op == "when" and node.reads_memory for node in nodes)


def _is_an_unaligned_window(nest: Nest, chunk: Chunk) -> bool:
    """Over channels, say. Its lanes share no loads, and scalars can share them along two axes."""
    if chunk.row_axis is None or not _reads_again(nest, chunk.row_axis, chunk.axis):
        return False
    starts = (substitute(node.args[0], {chunk.axis: const(0)}) for node in nest.loads if node.uses(chunk.axis))
    is_aligned = all((start % chunk.lanes).equals(0) for start in starts)
    return not is_aligned and not _reads_again(nest, chunk.axis, chunk.axis)


def _useful_rows(nest: Nest, row_axis: Expr, axis: Expr) -> int:
    """Several, if the next row reads some of what this one does."""
    if _reads_again(nest, row_axis, axis):
        # Anything more than a weighted sum takes more registers for each row.
        chooses = any(n.op in ("abs", "min", "max", "select") and n.reads_memory for n in walk(*nest.roots))
        return STENCIL_ROWS - 2 * chooses - has_period(nest, row_axis)
    return 2 if has_period(nest, row_axis) else 1


def _reads_again(nest: Nest, moved: Expr, axis: Expr) -> bool:
    """Whether the next position of `moved` reads some of what this one does, among the loads that follow the axis."""
    loads = [node for node in nest.loads if node.uses(axis) and node.uses(moved) and not is_gather(node.args[0])]
    this, following = (
        {(node.attr, typical(node.args[0], {moved: position})): node for node in loads}
        for position in (TYPICAL_SIZE // 2, TYPICAL_SIZE // 2 + 1)
    )
    return any(following.get(place, node) is not node for place, node in this.items())


def has_period(nest: Nest, axis: Expr) -> bool:
    """Whether it pays to know the position's remainder by a small power of two."""
    divisions = (node for node in walk(*nest.roots) if node.op in ("floordiv", "mod") and not node.reads_memory)
    return any(node.uses(axis) and node.args[1].is_const and node.args[1].attr in (2, 4, 8, 16) for node in divisions)
