"""The tasks of a scatter. Its updates go one by one, or a row at a time, and threads divide the loops that are free.

Updates of a small target that need no order go to copies of it instead: some for each chunk that a thread takes,
used in turn so that no update waits for the one before. A second task combines the copies.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import groupby

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.analysis.strides import is_piecewise
from tdsl.lowering.cpu.build_loops import work_of
from tdsl.lowering.cpu.ordered import Builder, is_worth_vectors, known_beforehand, within
from tdsl.lowering.ir.build import ceil_div, clamp, in_pairs, minimum, nothing, product
from tdsl.lowering.ir.expr import Expr, const, load, reduction, var, walk
from tdsl.lowering.ir.loops import Block, For, If, Memory, Store, Write
from tdsl.lowering.ir.ops import is_ordered
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import BOOL
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import BLOCK_BYTES, CACHE_LINE, Machine
from tdsl.lowering.sequences.steps import Passes
from tdsl.lowering.sequences.updates import Updates, combining
from tdsl.lowering.tensor.simplify import program_facts

UPDATE_WORK = 32  # of one by itself, in sixteenths of a cycle
BLOCK = 256  # updates whose places and values are worked out together
UNROLL = 4
CACHED_BYTES = 1 << 14  # of the copies that are used in turn
LARGEST_COPIED = 1 << 16  # elements
CHUNK_UPDATES, MOST_CHUNKS = 1 << 16, 16
CHUNK = var("chunk")


def scatter_tasks(updates: Updates, program: Program, machine: Machine) -> Passes:
    updates, size = updates.merged(), product(updates.target.shape)
    builder = Builder(updates.target.name, program_facts(program), machine)
    needs_order = updates.op == "set" or is_ordered(updates.op, updates.value.dtype) or updates.value.dtype is BOOL
    if updates.loops and not (needs_order or updates.free) and size.is_const and 0 < size.attr <= LARGEST_COPIED:
        return _in_copies(updates, size.attr, builder)
    loops, row = dict(updates.loops), dict[Expr, Expr]()
    picks = [each for each in updates.position if each not in loops]
    while loops and (last := next(reversed(loops))) in updates.free:
        if any(each.uses(last) for each in (updates.is_inside, *picks)):
            break
        row = {last: loops.pop(last), **row}
    if row and not _is_tiny(product(row.values())):
        work = product(loops.values()) * work_of(Nest(row, (updates.write,)), machine.vector_bytes or BLOCK_BYTES)
        around = builder.shared({axis: extent for axis, extent in loops.items() if axis in updates.free})
        body = around(within(updates.ordered, _guarded(updates.is_inside, builder.nest(row, [updates.write]))))
        return [builder.task(work, body)], []
    loops = dict(updates.loops)  # a free loop stays inside where memory runs along it
    inner = _innermost(loops)
    around = builder.shared({axis: n for axis, n in loops.items() if axis in updates.free and axis not in inner})
    others = {axis: extent for axis, extent in loops.items() if axis not in (*updates.free, *inner)}
    body = around(within(others, _one_by_one(replace(updates, loops=inner), builder, lambda each, _: each.write)))
    return [builder.task(updates.count * UPDATE_WORK, body)], builder.memories


def _innermost(loops: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """The last loop, and if that is very short, the one before it too."""
    items = list(loops.items())
    return dict(items[-2:] if items and _is_tiny(items[-1][1]) else items[-1:])


def _is_tiny(extent: Expr) -> bool:
    return extent.is_const and 0 < extent.attr <= UNROLL


def _guarded(test: Expr, body: Block) -> Block:
    return body if test.equals(True) else (If(test, body),)


def _one_by_one(updates: Updates, builder: Builder, write_of: Callable[[Updates, int], Write]) -> Block:
    """For its `_innermost` loops. `write_of` takes an update, and its place among those of one turn."""
    if not updates.loops:
        return _guarded(updates.is_inside, (Store((write_of(updates, 0),)),))
    (axis, extent), *short = updates.loops.items()
    channel, channels = (short[0][0], short[0][1].attr) if short else (var("channel"), 1)

    def turn(own: Updates, count: int) -> Block:
        places = ({axis: axis + k, channel: const(c)} for k in range(count) for c in range(channels))
        copies = (own.map(substitution(place)) for place in places)
        runs = groupby(enumerate(copies), lambda pair: pair[1].is_inside)
        return sum((_guarded(test, tuple(Store((write_of(copy, k),)) for k, copy in run)) for test, run in runs), ())

    def unrolled(own: Updates, count: Expr) -> Block:
        whole = count // UNROLL * UNROLL
        return For(axis, const(0), whole, turn(own, UNROLL), UNROLL), For(axis, whole, count, turn(own, 1))

    known = known_beforehand([*updates.position, updates.value], set())
    has_seams = {value for value in known if any(is_piecewise(node, axis) for node in walk(value))}
    costly = [value for value in known if value in has_seams or (value.uses(axis) and is_worth_vectors(value))]
    if not costly or not builder.machine.vector_bytes:
        return unrolled(updates, extent)
    first, place = var(f"{axis.attr}.block"), axis * channels + (channel if short else 0)
    in_block, count = substitution({axis: first + axis}), minimum(extent - first, BLOCK)
    packed = {value: builder.scratch("packed", value, BLOCK * channels, place) for value in map(in_block, costly)}
    held = updates.map(in_block).map(substitution({value: kept for value, (_, kept) in packed.items()}))
    packing = builder.nest({**updates.loops, axis: count}, (write for write, _ in packed.values()))
    return (For(first, const(0), extent, (*packing, *unrolled(held, count)), BLOCK),)


def _in_copies(updates: Updates, size: int, builder: Builder) -> Passes:
    target, op, dtype = updates.target, updates.op, updates.value.dtype
    pitch = -(-size // CACHE_LINE) * CACHE_LINE + CACHE_LINE // dtype.itemsize  # so that they use other cache sets
    copies = UNROLL if UNROLL * size * dtype.itemsize <= CACHED_BYTES else 1
    chunks = clamp(updates.count // max(CHUNK_UPDATES, 16 * size), 1, MOST_CHUNKS)
    memory = Memory(f"{target.name}.copies", dtype, chunks * copies * pitch, "call")
    dense, start = Buffer(memory.name, dtype, target.shape), CHUNK * copies * pitch

    def write_of(each: Updates, k: int) -> Write:
        return combining(op, memory.name, start + k % copies * pitch + flat_offset(dense, each.position), each.value)

    axis = max(updates.loops, key=lambda each: min(typical_extent(updates.loops[each]), MOST_CHUNKS))
    length = ceil_div(updates.loops[axis], chunks)
    loops = {**updates.loops, axis: clamp(updates.loops[axis] - CHUNK * length, 0, length)}
    own = replace(updates.map(substitution({axis: CHUNK * length + axis})), loops=_innermost(loops))
    loops = {each: extent for each, extent in loops.items() if each not in own.loops}
    around = builder.shared({CHUNK: chunks})
    cleared = builder.nest({axis: const(copies * pitch)}, [Write(memory.name, start + axis, nothing(op, dtype))])
    first = builder.task(
        updates.count * UPDATE_WORK, around((*cleared, *within(loops, _one_by_one(own, builder, write_of))))
    )

    elements = {var(f"i{k}"): extent for k, extent in enumerate(target.shape)}
    terms = [load(memory.name, dtype, start + k * pitch + flat_offset(dense, list(elements))) for k in range(copies)]
    total = combining(
        op, target.name, flat_offset(target, list(elements)), reduction(op, in_pairs(op, terms), CHUNK, chunks)
    )
    finisher = Builder(target.name, builder.facts, builder.machine)
    return [first, finisher.task(memory.size, finisher.nest(elements, [total]))], [memory, *builder.memories]
