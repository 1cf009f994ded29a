"""From placed stages to loop nests for a CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import ceil

from tdsl.lowering.analysis.cost import byte_cost
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.cpu.group import group_stages
from tdsl.lowering.cpu.line_buffers import fetch_rows, row_size, with_slots
from tdsl.lowering.cpu.reductions import is_ordered, reduce_across, reduce_along, split_for_threads
from tdsl.lowering.cpu.row_blocks import best_rows, in_blocks, transposed_axis
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import ceil_div, in_bounds, lt, minimum, product
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import Block, For, If, LineBuffer, LoopProgram, Memory, Share, Store, Task
from tdsl.lowering.ir.program import Program, Schedule, Stage, is_short
from tdsl.lowering.loops.sheets import Sheet, fold_periods, merge_axes, sheet_of, unroll_channels
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.epilogues import absorb_epilogues
from tdsl.lowering.tensor.simplify import ALGEBRA, program_facts

ROW_GRAIN = 1024  # threads cut a row at multiples of this, so that they seldom share a cache line
TRANSPOSE_TILE = 64
SMALL_WORK = 1 << 16  # a nest with less is not for threads to divide, so its bounds stay constants
Bounds = Mapping[Expr, tuple[Expr, Expr]]


def build_loops(program: Program, machine: Machine) -> LoopProgram:
    """One nest for each group of stored stages, whose innermost loops are plain `For`s around one `Store`."""
    dtypes = {stage.name: stage.dtype for stage in program.stages}
    program, epilogues = absorb_epilogues(program)
    builder = _Builder(program, machine, epilogues)
    nests = [nest for group in group_stages(program) for nest in builder.nests(group)]
    stored = [s for s in program.stages if s.place == "store" and s.name not in program.result_names]
    memories = [*(Memory(s.name, dtypes[s.name], product(s.shape), "call") for s in stored), *builder.memories]
    # Several nests may ask for memory of one name. The largest sorts last, and is the one kept.
    memories.sort(key=lambda memory: memory.size.attr if memory.size.is_const else 0)
    caches = sorted((cache for nest in nests for cache in nest.caches), key=lambda cache: cache.slots)
    memories += [Memory(cache.name, dtypes[cache.name], cache.row_size * cache.slots, "thread") for cache in caches]
    largest = tuple({memory.name: memory for memory in memories}.values())
    signature = program.parameters, program.results, program.requirements
    return LoopProgram(program.name, "loop", *signature, largest, tuple(nests), program.schedule)


class _Builder:
    def __init__(self, program: Program, machine: Machine, epilogues: Mapping[str, Expr]) -> None:
        self.program, self.machine, self.epilogues = program, machine, epilogues
        self.facts = program_facts(program)
        self.memories: list[Memory] = []
        self.serials = count()

    def nests(self, group: list[Stage]) -> list[Task]:
        first = self.program.results[0].name
        group = sorted(group, key=lambda stage: stage.name != first)
        schedule = self.program.schedule if group[0].name == first else Schedule()
        sheets: list[Sheet] = []
        for stage in group:
            sheet = replace(sheet_of(stage, self.program, self.facts), epilogue=self.epilogues.get(stage.name))
            twin = next((k for k, other in enumerate(sheets) if replace(sheet, writes=other.writes) == other), None)
            if twin is None or sheet.reduction:
                sheets.append(sheet)
            else:
                sheets[twin] = replace(sheet, writes=sheets[twin].writes + sheet.writes)
        if len(sheets) > 1 or schedule.tile or schedule.order or schedule.rows or schedule.parallel is not None:
            return [self.nest(group, sheets, schedule)]
        parts = split_for_threads(merge_axes(fold_periods(sheets[0])), self.memories)
        return [self.nest(group, [part], schedule) for part in parts]

    def nest(self, group: list[Stage], sheets: list[Sheet], schedule: Schedule) -> Task:
        sheet, name, axes = sheets[0], group[0].name, group[0].axes
        alone, kept = len(sheets) == 1, self.kept_stages(group)
        work = [(s.extents, s.values) for s in sheets] + [(stage.extents, [stage.body]) for stage in kept]
        total = sum((self.work(extents, values) for extents, values in work), const(0))
        if (schedule.rows or 1) > 1 and not (alone and sheet.outer):
            raise Error(f"cannot compute rows of {name} together: it has no loop of its own over rows", schedule.at)
        sheet, rows, default_tiles = self.blocking(sheet, schedule) if alone else (sheet, 1, {})
        tiles = dict(zip(reversed(axes), reversed(schedule.tile))) or default_tiles

        row = [sheet.vector] if alone and sheet.vector and not sheet.reduces_along_the_row else []
        divided = [*sheet.outer, *row]
        if total.is_const and total.attr < SMALL_WORK and alone and rows == 1 and not tiles and schedule == Schedule():
            divided = []
        chosen = divided if schedule.parallel is None else [axes[schedule.parallel]]
        for axis in (*chosen, *(axis for axis, size in tiles.items() if axis not in sheet.channels)):
            if axis not in divided:
                reason = "it is unrolled, or shared with another result's loop"
                raise Error(f"cannot divide axis {axes.index(axis)} of {name}: {reason}", schedule.at)
        steps = {axis: rows if axis in sheet.outer[-1:] else 1 for axis in divided}
        grains = {axis: ROW_GRAIN if axis in row else 1 for axis in chosen}
        shares = {
            axis: Share(
                var(f"{axis.attr}.start"),
                var(f"{axis.attr}.stop"),
                ceil_div(sheet.extents[axis], steps[axis]),
                grains.get(axis, 0),
            )
            for axis in divided
        }
        sizes = {axis: ceil(tiles[axis] / steps[axis]) for axis in divided if axis in tiles}
        bounds = {axis: (share.start, share.stop) for axis, share in shares.items()}
        for axis, size in sizes.items():
            bounds[axis] = var(f"{axis.attr}.tile"), minimum(var(f"{axis.attr}.tile") + size, shares[axis].stop)

        if not alone:
            renamed = [_with_outer(other, sheet.outer) for other in sheets]
            body = _loops(sheet.outer, bounds, tuple(n for other in renamed for n in self.rows(other, (), {})))
        elif rows > 1:
            body = self.row_blocks(sheet, rows, bounds)
        else:
            body = self.rows(sheet, sheet.outer, bounds)
        for axis, size in reversed(sizes.items()):
            body = (For(bounds[axis][0], shares[axis].start, shares[axis].stop, body, size),)

        return Task(name, tuple(shares.values()), total, with_slots([self.cache(s) for s in kept], body), body)

    def blocking(self, sheet: Sheet, schedule: Schedule) -> tuple[Sheet, int, dict[Expr, int]]:
        """The sheet with its loops in the best order, how many rows to compute together, and the tiles that suit it."""
        has_vectors = bool(self.machine.vector_bytes)
        if sheet.reduction or schedule.order or not (transposed := transposed_axis(sheet)):
            return sheet, schedule.rows or (best_rows(sheet, self.facts) if has_vectors else 1), {}
        across, side = transposed
        sheet = replace(sheet, outer=(*(axis for axis in sheet.outer if axis is not across), across))
        tiles = {axis: TRANSPOSE_TILE for axis in (across, sheet.vector) if axis}
        return sheet, schedule.rows or (side if has_vectors else 1), tiles

    def work(self, extents: Mapping[Expr, Expr], values: list[Expr]) -> Expr:
        instructions = byte_cost(*values) + sum(value.dtype.itemsize for value in values)
        # The blocks of a long reduction have a length that depends on the block, and a constant limit.
        largest = [n.args[1] if n.uses_any(extents) else n for n in extents.values()]
        return product(largest) * ceil(8 * instructions / (self.machine.vector_bytes or 16))

    def kept_stages(self, group: list[Stage]) -> list[Stage]:
        wanted = {node.attr for stage in group for node in stage.reads}
        kept: list[Stage] = []
        for stage in reversed(self.program.stages):
            if stage.keys and stage.name in wanted:
                kept.insert(0, stage)
                wanted.update(node.attr for node in stage.reads)
        return kept

    def cache(self, stage: Stage) -> LineBuffer:
        sheet, row = merge_axes(sheet_of(stage, self.program, self.facts)), var(f"{stage.name}.row")
        sheet = replace(sheet, writes=tuple(replace(write, offset=row + write.offset) for write in sheet.writes))
        keys = tuple(stage.axes[k] for k in stage.keys)
        exists = in_bounds(keys, (stage.shape[k] for k in stage.keys))
        return LineBuffer(stage.name, keys, row, row_size(stage), 1, (If(exists, self.rows(sheet, sheet.outer, {})),))

    def row_blocks(self, sheet: Sheet, rows: int, bounds: Bounds) -> Block:
        y = sheet.outer[-1]
        (start, stop), extent = bounds[y], sheet.extents[y]
        if is_ordered(sheet) and sheet.reduces_along_the_row:
            raise Error("cannot sum several rows of floats together", self.program.schedule.at)
        blocks, facts = in_blocks(sheet, rows, self.facts)
        whole = self.rows(blocks, (y,), {**bounds, y: (start, minimum(stop, extent // rows))}, facts)
        rest = self.rows(sheet, (y,), {**bounds, y: (extent // rows * rows, extent)})
        return _loops(sheet.outer[:-1], bounds, (*whole, If(lt(extent, stop * rows), rest)))

    def rows(self, sheet: Sheet, loops: Sequence[Expr], bounds: Bounds, facts: Facts | None = None) -> Block:
        """The given outer loops, the rows they need fetched, and the sheet's own row."""
        bounds = {**{axis: (const(0), extent) for axis, extent in sheet.extents.items()}, **bounds}
        if sheet.reduces_along_the_row and (is_ordered(sheet) or not _channels_share_loads(sheet)):
            loops, sheet = (*loops, *sheet.channels), replace(sheet, channels=())
        sheet = unroll_channels(sheet)
        facts = (facts or self.facts).within(sheet.extents)
        simplify = ALGEBRA.rewriter(facts.decide)
        sheet, fetches = fetch_rows(sheet.map(simplify), self.program, facts, self.serials)
        if sheet.reduces_along_the_row:
            body = reduce_along(sheet, self.memories)
        elif sheet.vector and sheet.reduction:
            body = reduce_across(sheet, self.memories, *bounds[sheet.vector])
        else:
            body = _loops([sheet.vector] if sheet.vector else [], bounds, (Store(sheet.writes),))
        keys = [key for fetch in fetches for key in fetch.keys]
        level = max((k + 1 for k, axis in enumerate(loops) if any(key.uses(axis) for key in keys)), default=0)
        return _loops(loops[:level], bounds, (*fetches, *_loops(loops[level:], bounds, body)))


def _channels_share_loads(sheet: Sheet) -> bool:
    """Whether they lie side by side in what is read, and are few enough to unroll."""
    along = sheet.vector
    assert along
    reads = [node for node in walk(*sheet.values) if node.op in ("load", "read") and node.uses(along)]
    steps = [index.divide(node.args[-1], axis)[0] for node in reads for axis in sheet.channels]
    return is_short(product(sheet.extents[axis] for axis in sheet.channels)) and any(map(is_short, steps))


def _loops(axes: Sequence[Expr], bounds: Bounds, body: Block) -> Block:
    for axis in reversed(axes):
        body = (For(axis, *bounds[axis], body),)
    return body


def _with_outer(sheet: Sheet, outer: tuple[Expr, ...]) -> Sheet:
    """The sheet under another's outer loops, its own axes renamed out of their way."""
    names = {axis: var(f"{axis.attr}.own") if axis in outer else axis for axis in sheet.extents}
    names |= dict(zip(sheet.outer, outer))
    return Sheet(
        {names[axis]: extent for axis, extent in sheet.extents.items()},
        outer,
        sheet.vector and names[sheet.vector],
        tuple(names[axis] for axis in sheet.channels),
        sheet.copies([names]).writes,
        sheet.reduction and replace(sheet.reduction, axis=names[sheet.reduction.axis]),
        sheet.epilogue,
    )
