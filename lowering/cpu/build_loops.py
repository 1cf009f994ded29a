"""From placed stages to the tasks of a CPU.

stage y[i, j] in [H, W]       ->      task y, shared by j.start to j.stop of H * W
  yield x[i, j] + 1                     for j from j.start to j.stop: y@(j) = x@(j) + 1
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import count, zip_longest
from math import ceil

from tdsl.lowering.analysis.cost import byte_cost, longest
from tdsl.lowering.contract.blocks import Blocks
from tdsl.lowering.contract.streams import Streams
from tdsl.lowering.cpu.arrange import Part, Request, arrange
from tdsl.lowering.cpu.group import group_stages
from tdsl.lowering.cpu.line_buffers import Storage, keyed_loops, with_slots
from tdsl.lowering.cpu.place import outer_axes
from tdsl.lowering.cpu.tiles import TILE, windows
from tdsl.lowering.errors import Error
from tdsl.lowering.graph.borders import find_borders, moved_inside
from tdsl.lowering.ir.build import in_bounds, lt, minimum, product
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import (
    Block,
    Fetch,
    For,
    If,
    LineBuffer,
    LoopProgram,
    Memory,
    Share,
    Store,
    Task,
    Write,
    descendants,
)
from tdsl.lowering.ir.program import Buffer, Program, Schedule, Stage, reductions_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.rows import row_axis
from tdsl.lowering.loops.transform import outer_of, rename, reorder, split
from tdsl.lowering.machine import BLOCK_BYTES, Machine
from tdsl.lowering.tensor.simplify import ALGEBRA, program_facts

ROW_GRAIN = 1024  # threads cut a row at multiples of this, so that they seldom share a cache line
SMALL_WORK = 1 << 16  # a task with less is not for threads to divide, so its bounds stay constants
Bounds = Mapping[Expr, tuple[Expr, Expr]]


def build_loops(program: Program, machine: Machine) -> LoopProgram:
    """Tasks for each group of stored stages, whose innermost loops are plain `For`s around one `Store`."""
    borders = find_borders(program)
    inside, slabs = {each.inside.name: each.inside for each in borders}, {each.name: each.slabs for each in borders}
    buffers = buffers_of(program) | inside
    groups = [_Group(group, program, buffers, machine) for group in group_stages(program, alone=slabs)]
    tasks = [moved_inside(task, borders) for group in groups for task in group.tasks(slabs.get(group.first.name))]
    stored = [s for s in program.stages if s.place == "store" and s.name not in (*program.result_names, *inside)]
    memories = {stage.name: Memory(stage.name, stage.dtype, product(stage.shape), "call") for stage in stored}
    memories |= {memory.name: memory for group in groups if group.blocks for memory in group.blocks.memories()}
    dtypes = {stage.name: stage.dtype for stage in program.stages}
    # Several tasks may keep the same stage. The largest buffer sorts last, and is the one that stays.
    for lines in sorted((lines for task in tasks for lines in task.line_buffers), key=lambda lines: lines.slots):
        memories[lines.name] = Memory(lines.name, dtypes[lines.name], lines.line_size * lines.slots, "thread")
    signature = program.parameters, program.results, program.requirements
    return LoopProgram(program.name, "loop", *signature, tuple(memories.values()), tuple(tasks), program.schedule)


class _Group:
    """Stored stages that share a pass over memory, and the stages that are kept for them."""

    def __init__(self, stages: list[Stage], program: Program, buffers: Mapping[str, Buffer], machine: Machine) -> None:
        self.program, self.machine, self.facts = program, machine, program_facts(program)
        self.stages = sorted(stages, key=lambda stage: stage.name != program.results[0].name)
        self.first, self.kept = self.stages[0], _kept_for(stages, program)
        self.schedule = program.schedule if self.first.name == program.results[0].name else Schedule()
        self.buffers, self.serials = buffers, count()
        has_tiles = any(stage.place == "tiles" for stage in self.kept)
        self.tile_length, tiles = windows(self.stages, self.kept) if has_tiles else (0, {})
        contraction = next((stage for stage in self.kept if stage.contracts), None)
        kind = Streams if contraction and len(contraction.tile) > 2 else Blocks
        self.blocks = contraction and kind(self.kept, self.first, self.buffers, self.facts, machine)
        self.storage = Storage(self.buffers, [] if contraction else self.kept, tiles, self.facts)

    def tasks(self, slabs: list[Stage] | None) -> list[Task]:
        """With `slabs`, those are all that is left to do."""
        if slabs is not None:
            body = tuple(node for slab in slabs for node in self.arranged(self.storage.nest(slab), {}, is_minor=True))
            return [Task(self.first.name, (), const(0), (), body)]
        if self.blocks:
            return [self.blocks.task(self.arranged)]
        nests = self.nests()
        outer = outer_axes(self.first, self.program, self.buffers)
        if (self.schedule.rows or 1) > 1 and (len(nests) > 1 or len(nests[0].loops) < 2):
            raise Error(
                f"cannot compute rows of {self.first.name} together: it has no loop of its own over rows",
                self.schedule.at,
            )
        if len(nests) > 1:
            return [self.shared_task(nests, outer)]
        (nest,) = nests
        if self.tile_length:
            row = self.first.axes[row_axis(self.first.shape) or 0]
            nest = rename(split(nest, row, const(self.tile_length)), {outer_of(row, nest): TILE})
            keyed = keyed_loops(nest)
            nest = reorder(nest, sorted(nest.loops, key=lambda variable: variable not in keyed))
        parts = arrange(nest, self.facts, self.machine, self.request())
        rests = [part if part.is_rest else None for part in parts[1:]]
        return [self.task(part, rest) for part, rest in zip_longest(parts, rests) if not part.is_rest]

    def nests(self) -> list[Nest]:
        """Stages with the same loops have one nest."""
        nests: list[Nest] = []
        for stage in self.stages:
            nest = self.storage.nest(stage)
            if stage is self.first and self.schedule.order:
                nest = reorder(nest, (stage.axes[k] for k in self.schedule.order))
            twin = next(
                (k for k, other in enumerate(nests) if list(other.loops.values()) == list(nest.loops.values())), None
            )
            if twin is None:
                nests.append(nest)
            else:
                writes = rename(nest, dict(zip(nest.loops, nests[twin].loops))).writes
                nests[twin] = Nest(nests[twin].loops, nests[twin].writes + writes)
        return nests

    def request(self) -> Request | None:
        schedule, axes = self.schedule, self.first.axes
        if not (schedule.tile or schedule.order or schedule.rows or schedule.parallel is not None):
            return None
        vector = axes[schedule.order[-1]] if schedule.order else None
        tiles = dict(zip(reversed(axes), reversed(schedule.tile)))
        divided = axes[schedule.parallel : schedule.parallel + 1] if schedule.parallel is not None else ()
        return Request(vector, tiles, schedule.rows, divided)

    def task(self, part: Part, rest: Part | None) -> Task:
        nest = part.nest
        work = self.work([nest])
        is_small = work.is_const and work.attr < SMALL_WORK and self.schedule == Schedule()
        grains = {} if is_small else {v: 1 for v, extent in nest.loops.items() if not extent.uses_any(nest.loops)}
        if part.has_vectors and (vector := list(nest.loops)[-1]) in grains:
            grains[vector] = ROW_GRAIN
            if nest.loops[vector].is_const and nest.loops[vector].attr <= ROW_GRAIN and self.schedule.parallel is None:
                del grains[vector]
        if rest is None:
            return self.finished(
                nest.loops,
                grains,
                work,
                lambda bounds: self.loops(part._replace(is_minor=is_small or part.is_minor), bounds),
            )
        # The rest counts as one more block, so that it finds the lines that the last one fetched.
        row = list(nest.loops)[-2 if part.has_vectors else -1]
        blocks = nest.loops[row]
        loops = {**nest.loops, row: blocks + minimum(rest.nest.loops[row], 1)}

        def body(bounds: Bounds) -> Block:
            start, stop = bounds.get(row, (const(0), loops[row]))
            others = {variable: limits for variable, limits in bounds.items() if variable is not row}
            last = If(lt(blocks, stop), self.loops(rest, others))
            return *self.loops(part, others | {row: (start, minimum(stop, blocks))}), last

        return self.finished(loops, grains, work, body)

    def shared_task(self, nests: list[Nest], outer: list[Expr]) -> Task:
        """Nests that have only their outer loops in common."""
        loops = dict(list(nests[0].loops.items())[: len(outer)])
        rows: Block = ()
        for nest in nests:
            nest = rename(nest, {own: var(f"{own.attr}.own") for own in nest.loops})
            nest = rename(nest, dict(zip(nest.loops, loops)))
            row = Nest(
                {variable: extent for variable, extent in nest.loops.items() if variable not in loops}, nest.writes
            )
            rows += self.arranged(row, loops)
        return self.finished(loops, dict.fromkeys(loops, 1), self.work(nests), lambda b: _around(loops, b, rows))

    def arranged(self, nest: Nest, outside: Mapping[Expr, Expr], is_minor: bool = False) -> Block:
        """The loops of a nest that lies within others, and that threads do not divide."""
        parts = arrange(nest, self.facts.within(outside), self.machine)
        parts = [part._replace(is_minor=is_minor or part.is_minor) for part in parts]
        return tuple(node for part in parts for node in self.loops(part, {}, outside))

    def finished(
        self, loops: Mapping[Expr, Expr], grains: dict[Expr, int], work: Expr, body_within: Callable[[Bounds], Block]
    ) -> Task:
        if self.schedule.parallel is not None:
            axis = self.first.axes[self.schedule.parallel]
            chosen = next((each for each in (var(f"{axis.attr}.outer"), axis) if each in grains), None)
            if chosen is None:
                reason = "it is unrolled, or shared with another result's loop"
                raise Error(
                    f"cannot divide axis {self.schedule.parallel} of {self.first.name}: {reason}", self.schedule.at
                )
            grains = {each: grain if each is chosen else 0 for each, grain in grains.items()}
        shares = {
            v: Share(var(f"{v.attr}.start"), var(f"{v.attr}.stop"), loops[v], grain) for v, grain in grains.items()
        }
        body = body_within({variable: (share.start, share.stop) for variable, share in shares.items()})
        return Task(self.first.name, tuple(shares.values()), work, with_slots(self.line_buffers(body), body), body)

    def work(self, nests: Sequence[Nest]) -> Expr:
        kept = [Nest(stage.extents, (Write(stage.name, const(0), stage.body),)) for stage in self.kept]
        return sum((work_of(nest, self.machine.vector_bytes or BLOCK_BYTES) for nest in (*nests, *kept)), const(0))

    def line_buffers(self, body: Block) -> list[LineBuffer]:
        """Those that the body fetches from, however indirectly."""
        found: list[LineBuffer] = []
        for stage in reversed(self.kept):
            if any(isinstance(node, Fetch) and node.buffer == stage.name for node in descendants(*body, *found)):
                found.insert(0, self.line_buffer(stage))
        return found

    def line_buffer(self, stage: Stage) -> LineBuffer:
        keys = {stage.axes[k]: stage.shape[k] for k in stage.keys}
        body = self.arranged(self.storage.nest(stage), keys)
        body = (If(in_bounds(keys, keys.values()), body),) if keys else body
        line, size = var(f"{stage.name}.line"), self.storage.line_size(stage)
        return LineBuffer(stage.name, self.storage.keys(stage, stage.axes), line, size, 1, body)

    def loops(self, part: Part, bounds: Bounds, outside: Mapping[Expr, Expr] | None = None) -> Block:
        """With each line fetched as far out as its keys allow."""
        facts = self.facts.within({**(outside or {}), **part.nest.loops})
        nest, fetches = self.storage.fetched(part.nest.map(ALGEBRA.rewriter(facts.decide)), self.serials)
        keys = [key for fetch in fetches for key in fetch.keys]
        loops = list(nest.loops.items())
        level = max(
            (k + 1 for k, (variable, _) in enumerate(loops) if any(key.uses(variable) for key in keys)), default=0
        )
        body: Block = (Store(nest.writes),)
        if part.has_vectors:
            vector, extent = loops.pop()
            limits = bounds.get(vector, (const(0), extent))
            body = (For(vector, *limits, body, to_vectorize=True, is_minor=part.is_minor),)
        body = _around(dict(loops[level:]), bounds, body)
        return _around(dict(loops[:level]), bounds, (*fetches, *body))


def _around(loops: Mapping[Expr, Expr], bounds: Bounds, body: Block) -> Block:
    for variable, extent in reversed(list(loops.items())):
        body = (For(variable, *bounds.get(variable, (const(0), extent)), body),)
    return body


def _kept_for(group: Sequence[Stage], program: Program) -> list[Stage]:
    wanted = {node.attr for stage in group for node in stage.reads}
    kept: list[Stage] = []
    for stage in reversed(program.stages):
        if stage.place != "store" and stage.name in wanted:
            kept.insert(0, stage)
            wanted.update(node.attr for node in stage.reads)
    return kept


def _turns(extent: Expr) -> Expr:
    """As a function of sizes alone."""
    extent = longest(extent)
    return substitute(extent, {node: const(0) for node in walk(extent) if node.op == "var"})


def work_of(nest: Nest, vector_bytes: int) -> Expr:
    """In sixteenths of a cycle."""

    def of_one(values: Sequence[Expr]) -> Expr:
        instructions = byte_cost(*values) + sum(value.dtype.itemsize for value in values)
        terms = (_turns(node.args[2]) * of_one(node.args[:1]) for node in reductions_in(*values))
        return sum(terms, const(ceil(8 * instructions / vector_bytes)))

    return product(map(longest, nest.loops.values())) * of_one(nest.values)
