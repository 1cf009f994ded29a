"""The loops of a reduction.

Integer reductions and min and max may go in any order. Float sums and products keep the fixed pairwise order: aligned
blocks are summed as trees, and the blocks are combined on a stack, as carries are in a binary counter.
"""

from collections.abc import Callable
from dataclasses import replace

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, ceil_div, in_pairs, le, lt, minimum
from tdsl.lowering.ir.expr import Expr, const, hole, load, var
from tdsl.lowering.ir.loops import Block, For, If, Memory, Node, Store, Write
from tdsl.lowering.ir.ops import identity
from tdsl.lowering.ir.program import Reduction
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.sheets import Sheet

ROW_BLOCK, SHORT_BLOCK = 128, 16  # elements of a row summed as one tree, and of a short row or end
ROWS_AT_ONCE = 4  # at most 4, up to which the pairwise order of a partial block is also the plain one
MAX_COPIED_COST = 24  # a costlier term is reduced a row at a time
TILE_BYTES = 8192  # of the accumulators of a reduction across rows, to stay in the first cache
THREAD_BLOCK = 1 << 15
STACK_DEPTH = 48


def is_ordered(sheet: Sheet) -> bool:
    return sheet.reduction is not None and sheet.reduction.op in ("add", "mul") and sheet.values[0].dtype.is_float


def split_for_threads(sheet: Sheet, memories: list[Memory]) -> list[Sheet]:
    """One long reduction as one per block, then one over those. Blocks are subtrees, so the order is the same."""
    reduction = sheet.reduction
    if reduction is None or sheet.outer or not sheet.reduces_along_the_row:
        return [sheet]
    if reduction.extent.is_const and reduction.extent.attr <= THREAD_BLOCK:
        return [sheet]
    (write,), axis = sheet.writes, reduction.axis
    name, block, count = f"{write.memory}.blocks", var(f"{axis.attr}.block"), ceil_div(reduction.extent, THREAD_BLOCK)
    row, size = const(0), count
    for channel in sheet.channels:
        row, size = row + channel * size, size * sheet.extents[channel]
    memories.append(Memory(name, write.value.dtype, size, "call"))
    length = minimum(reduction.extent - block * THREAD_BLOCK, THREAD_BLOCK)
    partial = Write(name, row + block, substitute(write.value, {axis: block * THREAD_BLOCK + axis}))
    total = replace(write, value=load(name, write.value.dtype, row + axis))
    extents = {**sheet.extents, block: count, axis: length}
    blocks = Sheet(extents, (block,), axis, sheet.channels, (partial,), replace(reduction, extent=length))
    totals = replace(sheet, extents={**sheet.extents, axis: count}, writes=(total,))
    return [blocks, replace(totals, reduction=replace(reduction, extent=count))]


class _Accumulators:
    """A stack of levels, each with an accumulator for every write at every position of a tile."""

    def __init__(self, sheet: Sheet, memories: list[Memory], tile: int) -> None:
        assert sheet.reduction
        self.reduction: Reduction = sheet.reduction
        self.writes, self.dtype, self.ordered = sheet.writes, sheet.values[0].dtype, is_ordered(sheet)
        self.name, self.level_size = f"{self.writes[0].memory}.partial", tile * len(self.writes)
        self.identity = const(identity(self.reduction.op, self.dtype), self.dtype)
        self.epilogue, self.position = sheet.epilogue or hole(self.dtype), const(0)
        self.over_tile: Callable[[Store], Node] = lambda store: store
        size = self.level_size * (STACK_DEPTH if self.ordered else 1)
        memories.append(Memory(self.name, self.dtype, const(size), "thread"))

    def at(self, level: Expr | int) -> list[Expr]:
        first = self.position * len(self.writes) + level * self.level_size
        return [load(self.name, self.dtype, first + k) for k in range(len(self.writes))]

    def set(self, level: Expr | int, values: list[Expr]) -> Node:
        return self.over_tile(Store(tuple(Write(self.name, at.args[0], v) for at, v in zip(self.at(level), values))))

    def clear(self, level: Expr | int) -> Node:
        return self.set(level, [self.identity] * len(self.writes))

    def add(self, level: Expr | int, values: list[Expr]) -> Node:
        return self.set(level, [apply(self.reduction.op, a, b) for a, b in zip(self.at(level), values)])

    def values(self, position: Expr) -> list[Expr]:
        return [substitute(write.value, {self.reduction.axis: position}) for write in self.writes]

    def finish(self) -> Node:
        epilogues = (substitute(self.epilogue, {hole(self.dtype): total}) for total in self.at(0))
        return self.over_tile(Store(tuple(replace(write, value=value) for write, value in zip(self.writes, epilogues))))

    def counter(self, block_size: int, push: Callable[[Expr, Expr], Block]) -> Block:
        """Runs `push(level, start)` for each block, and combines the blocks in pairs into level 0."""
        block, k = var(f"{self.name}.block"), var(f"{self.name}.carry")
        count = ceil_div(self.reduction.extent, block_size)

        def collapse(top: Expr, levels: Expr) -> Node:
            return For(k, const(0), levels, (self.add(top - k - 1, self.at(top - k)),))

        level, top = apply("popcount", block), apply("popcount", count) - 1
        body = (*push(level, block * block_size), collapse(level, level + 1 - apply("popcount", block + 1)))
        return If(lt(count, 1), (self.clear(0),)), For(block, const(0), count, body), collapse(top, top)


def reduce_along(sheet: Sheet, memories: list[Memory]) -> Block:
    """One row down to one value for each write."""
    totals = _Accumulators(sheet, memories, 1)
    axis, extent, op = totals.reduction.axis, totals.reduction.extent, totals.reduction.op
    if not totals.ordered:
        return totals.clear(0), For(axis, const(0), extent, (totals.add(0, sheet.values),)), totals.finish()
    (value,), staging = sheet.values, f"{totals.name}.terms"
    memories.append(Memory(staging, value.dtype, const(ROW_BLOCK), "thread"))
    line = index.linear(value.args[0], axis) if value.op == "load" else None

    def tree(level: Expr | int, memory: str, first: Expr, size: int) -> Node:
        return totals.set(level, [in_pairs(op, [load(memory, value.dtype, first + k) for k in range(size)])])

    def fill(count: Expr, term: Expr) -> Node:
        return For(axis, const(0), count, (Store((Write(staging, axis, term),)),))

    def push(level: Expr, start: Expr) -> Block:
        length, whole = minimum(extent - start, ROW_BLOCK), le(start + ROW_BLOCK, extent)
        is_short = le(length, SHORT_BLOCK)
        pad_short, pad_long = (fill(const(size), totals.identity) for size in (SHORT_BLOCK, ROW_BLOCK))
        padded = (
            If(is_short, (pad_short,), (If(~whole, (pad_long,)),)),
            fill(length, totals.values(start + axis)[0]),
            If(is_short, *((tree(level, staging, const(0), size),) for size in (SHORT_BLOCK, ROW_BLOCK))),
        )
        if line and line[0].equals(1):
            return (If(whole, (tree(level, value.attr[0], line[1] + start, ROW_BLOCK),), padded),)
        return padded

    return *totals.counter(ROW_BLOCK, push), totals.finish()


def reduce_across(sheet: Sheet, memories: list[Memory], start: Expr, stop: Expr) -> Block:
    """Many rows down to one, between `start` and `stop`, a tile at a time."""
    x = sheet.vector
    assert x is not None
    width = TILE_BYTES // (sheet.values[0].dtype.itemsize << (len(sheet.writes) - 1).bit_length())
    totals, tile = _Accumulators(sheet, memories, width), var(f"{x.attr}.block")
    totals.position = x - tile
    totals.over_tile = lambda store: For(x, tile, minimum(tile + width, stop), (store,))
    axis, extent, op = totals.reduction.axis, totals.reduction.extent, totals.reduction.op
    rows = ROWS_AT_ONCE if cost(*sheet.values) <= MAX_COPIED_COST else 1

    def trees(first: Expr) -> list[Expr]:
        return [in_pairs(op, terms) for terms in zip(*(totals.values(first + k) for k in range(rows)))]

    def one_by_one(level: Expr | int, first: Expr) -> Block:
        return (For(axis, first, extent, (totals.add(level, sheet.values),)),) if rows > 1 else ()

    def push(level: Expr, first: Expr) -> Block:
        whole = (totals.set(level, trees(first)),)
        partial = totals.clear(level), *one_by_one(level, first)
        return (If(le(first + rows, extent), whole, partial),) if rows > 1 else whole

    if totals.ordered:
        body = totals.counter(rows, push)
    else:
        blocks = For(axis, const(0), extent // rows, (totals.add(0, trees(axis * rows)),))
        body = totals.clear(0), blocks, *one_by_one(0, extent // rows * rows)
    return (For(tile, start, stop, (*body, totals.finish()), width),)
