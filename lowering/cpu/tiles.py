"""Stages kept in tiles: the part of each that one tile of the stored stage needs, along the axis of their rows."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tdsl.lowering.analysis.facts import positive_part
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import clamp, maximum, minimum
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.program import Stage, is_short
from tdsl.lowering.loops.rows import row_axis
from tdsl.lowering.machine import CACHE_LINE

TILE = var("tile.number")
TILE_BYTES = 8192  # of the largest stage, so that a chain of them stays in the first cache
MAX_HALO = 1024
HALOS_IN_A_TILE = 16  # at least, since neighbouring tiles both compute a halo


class Reach(NamedTuple):
    """Position i of the stored stage needs those from `i * step + low` to `i * step + high`."""

    step: int
    low: int
    high: int


class Window(NamedTuple):
    """The positions along a stage's row that the tile numbered `TILE` needs, and the most that they can be."""

    start: Expr
    length: Expr
    room: int


def reach_of(stage: Stage, readers: Sequence[tuple[Stage, Expr]]) -> Reach | None:
    """What its readers need of a stage, if they move through it in step and look only a little to either side."""
    reaches = [reach for reader, node in readers if (reach := _reach(stage, reader, node))]
    if len(reaches) < len(readers) or len({reach.step for reach in reaches}) > 1:
        return None
    reach = Reach(reaches[0].step, min(each.low for each in reaches), max(each.high for each in reaches))
    return reach if reach.high - reach.low - reach.step < MAX_HALO else None


def row_extent(stage: Stage) -> Expr:
    return stage.shape[row_axis(stage.shape) or 0]


def windows(roots: Sequence[Stage], kept: Sequence[Stage]) -> tuple[int, dict[str, Window]]:
    """The length of the roots' tiles, and the window of each stage in tiles. All readers of one have the same tile."""
    root = roots[0]  # they have one shape
    tiled = [stage for stage in reversed(kept) if stage.place == "tiles"]
    links: dict[str, tuple[str, Reach]] = {}
    from_root = {each.name: Reach(1, 0, 0) for each in roots}
    for stage in tiled:
        readers = [(reader, node) for reader in (*roots, *tiled) for node in reader.reads if node.attr == stage.name]
        reader, reach = readers[0][0].name, reach_of(stage, readers)
        assert reach
        links[stage.name], from_root[stage.name] = (reader, reach), _then(from_root[reader], reach)
    length = _best_length([(stage, from_root[stage.name]) for stage in tiled])

    ends = dict.fromkeys(from_root, (TILE * length, minimum(TILE * length + length, row_extent(root)) - 1))
    found = {}
    for stage in tiled:
        (reader, reach), whole = links[stage.name], from_root[stage.name]
        low, high = ends[reader][0] * reach.step + reach.low, ends[reader][1] * reach.step + reach.high
        if whole != Reach(1, 0, 0) or row_extent(stage) is not row_extent(root):
            last = row_extent(stage) - 1
            low, high = maximum(minimum(low, last), 0), clamp(high, 0, last)
        ends[stage.name] = low, high
        room = (length - 1) * whole.step + whole.high - whole.low + 1
        found[stage.name] = Window(low, minimum(high - low + 1, room), room)
    return length, found


def _then(first: Reach, second: Reach) -> Reach:
    return Reach(first.step * second.step, first.low * second.step + second.low, first.high * second.step + second.high)


def _best_length(reaches: Sequence[tuple[Stage, Reach]]) -> int:
    position_bytes = max(reach.step * stage.dtype.itemsize * _channels(stage) for stage, reach in reaches)
    halo = max((reach.high - reach.low) // reach.step for _, reach in reaches)
    length = max(TILE_BYTES // position_bytes, HALOS_IN_A_TILE * halo, 1)
    return length if position_bytes > TILE_BYTES // 4 else -(-length // CACHE_LINE) * CACHE_LINE


def _channels(stage: Stage) -> int:
    row = row_axis(stage.shape)
    return prod(extent.attr for axis, extent in enumerate(stage.shape) if axis != row and axis not in stage.keys)


def _reach(stage: Stage, reader: Stage, node: Expr) -> Reach | None:
    own, theirs = row_axis(stage.shape), row_axis(reader.shape)
    if own is None or theirs is None:
        return None
    lengths = {n.args[1]: n.args[2] for n in walk(reader.body) if n.op == "reduce"}
    lengths |= dict(zip(reader.axes[theirs + 1 :], reader.shape[theirs + 1 :]))
    lengths |= {axis: extent for axis, extent in reader.extents.items() if is_short(extent)}
    line = index.linear(_unclamped(node.args[own], stage.shape[own]), reader.axes[theirs])
    if line is None or not line[0].is_const or line[0].attr < 1:
        return None
    low = high = index.constant_term(line[1])
    for monomial, weight in index.terms(line[1] - low).items():
        length = lengths.get(monomial[0]) if len(monomial) == 1 else None
        length = length.args[1] if length and length.op == "min" else length  # the last block of a factored reduction
        if length is None or not length.is_const:
            return None
        low, high = low + min(weight * (length.attr - 1), 0), high + max(weight * (length.attr - 1), 0)
    return Reach(line[0].attr, low, high)


def _unclamped(position: Expr, extent: Expr) -> Expr:
    limits = {"max": (const(0),), "min": (extent - 1, positive_part(extent) - 1)}
    while position.op in limits and position.args[1] in limits[position.op]:
        position = position.args[0]
    return position
