"""A scatter whose order matters, such as a sum of floats. Its updates are sorted by the row that they go to.

A *bucket* holds the updates of one row that lie in one chunk of all the updates, so that few are long.

    count each bucket's updates, and total the counts to give it a place in one list
    each update takes any free place in its bucket
    each update counts the earlier ones there, which gives its place in order
    each element of the target goes through the buckets of its row
"""

from typing import NamedTuple

from tdsl.lowering.gpu.grid import STEP, Grid, get, only_if, put, unravel
from tdsl.lowering.gpu.nests import Loops
from tdsl.lowering.gpu.scans import launch_recurrence
from tdsl.lowering.ir.build import apply, cast, ceil_div, clamp, lt, maximum, minimum, product, ravel
from tdsl.lowering.ir.expr import Expr, carried, const, load, var
from tdsl.lowering.ir.loops import Assign, Atomic, Block, For, Let, Memory, Store, Write
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import INDEX, S32
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.sequences.recurrence import Recurrence, State
from tdsl.lowering.sequences.updates import Updates

USUAL_BUCKET, SHORTEST_CHUNK = 16, 1024  # updates
BUCKET = var("grid.bucket")


class Rows(NamedTuple):
    """A scatter's target and updates, without the loops that only run along its rows."""

    axes: list[int]  # of the target
    loops: Loops

    @classmethod
    def of(cls, updates: Updates) -> "Rows":
        picks = [updates.is_inside, *(each for each in updates.position if each not in updates.loops)]
        along = [axis for axis in updates.free if not any(each.uses(axis) for each in picks)]
        axes = [k for k, index in enumerate(updates.position) if index not in along]
        return cls(axes, {axis: extent for axis, extent in updates.loops.items() if axis not in along})

    def total(self, updates: Updates) -> Expr:
        return product(updates.target.shape[k] for k in self.axes)

    def picked(self, updates: Updates) -> Expr:
        """The number of the row that an update goes to."""
        return ravel((updates.position[k], updates.target.shape[k]) for k in self.axes)


def launch_buckets(updates: Updates, grid: Grid, when: Expr) -> None:
    """There must be fewer than 2**31 updates."""
    name, rows, length = updates.target.name, Rows.of(updates), product(updates.ordered.values())
    choices = product(n for index, n in zip(updates.position, updates.target.shape) if index not in updates.free)
    chunk = maximum(USUAL_BUCKET * choices, SHORTEST_CHUNK)
    chunks, total = ceil_div(length, chunk), product(rows.loops.values())
    ends, number = rows.total(updates) * chunks + 1, ravel(updates.ordered.items())
    counts, starts = (grid.scratch(f"{name}.{role}", S32, ends, when) for role in ("counts", "starts"))
    unsorted, ordered = (grid.scratch(f"{name}.{role}", S32, total, when) for role in ("unsorted", "ordered"))
    bucket, own = rows.picked(updates) * chunks + number // chunk, cast(number, S32)

    def for_each_update(body: Block) -> None:
        grid.each(name, rows.loops, only_if(updates.is_inside, *body), when)

    def place(position: Expr) -> Expr:
        """The clamp changes no value. It shows that 32-bit indices will do."""
        return clamp(cast(position, INDEX), 0, total)

    grid.each(name, {BUCKET: ends}, (put(counts, BUCKET, const(0, S32)),), when)
    for_each_update((Atomic("add", counts.name, bucket, const(1, S32)),))
    launch_recurrence(_totals_before(counts, starts, ends), grid, when)
    start, free, rank = get(starts, bucket), carried("free", S32), carried("rank", S32)
    for_each_update(
        (Atomic("add", counts.name, bucket, const(-1, S32), free), put(unsorted, place(start + free - 1), own))
    )
    counting = Assign((rank,), (rank + cast(lt(get(unsorted, STEP), own), S32),))
    others = For(STEP, place(start), place(get(starts, bucket + 1)), (counting,))
    for_each_update((Let((rank,), (start,)), others, put(ordered, place(rank), own)))

    elements, at_element = elements_of(updates)
    first, stop = (place(get(starts, (rows.picked(at_element) + k) * chunks)) for k in (0, 1))
    grid.each(name, elements, combined(at_element, cast(get(ordered, STEP), INDEX), first, stop), when)


def combined(updates: Updates, number: Expr, first: Expr, stop: Expr) -> Block:
    """One element takes in the update with this number, for each `STEP` from `first` to `stop`."""
    target, element = updates.target, carried("element", updates.target.dtype)
    position = unravel(clamp(number, 0, product(updates.ordered.values())), updates.ordered)
    combining = Assign((element,), (apply(updates.op, element, substitute(updates.value, position)),))
    offset = flat_offset(target, updates.position)
    reading = Let((element,), (load(target.name, target.dtype, offset),))
    return reading, For(STEP, first, stop, (combining,)), Store((Write(target.name, offset, element),))


def _totals_before(counts: Memory, starts: Memory, length: Expr) -> Recurrence:
    total = carried("total", S32)
    state = State(total, const(0, S32), total + get(counts, BUCKET))
    return Recurrence(starts.name, BUCKET, length, {}, (state,), (Write(starts.name, BUCKET, total),), ())


def elements_of(updates: Updates) -> tuple[Loops, Updates]:
    """Loops over what the updates can reach, and the updates as if they went there."""
    axes = [index if index in updates.free else var(f"grid.axis{k}") for k, index in enumerate(updates.position)]
    loops = {axis: minimum(n, updates.free.get(axis, n)) for axis, n in zip(axes, updates.target.shape)}
    return loops, Updates(updates.target, updates.op, updates.loops, tuple(axes), updates.value, updates.is_inside)
