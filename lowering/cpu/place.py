"""Decides, for each stage that was not inlined, whether a part of it at a time will do.

stage rows[y, x] in [H, W]       ->      stage rows[y, x] in [H, W] place=rows keys=[0]
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tdsl.lowering.analysis.cost import TYPICAL_SIZE
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.cpu.line_buffers import lead_of
from tdsl.lowering.cpu.tiles import Reach, reach_of, row_extent
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.layout import SHORT_ROW
from tdsl.lowering.ir.program import Buffer, Program, Schedule, Stage, is_short, reads_in, reductions_in
from tdsl.lowering.loops.flatten import buffers_of, flat_offset, locator, nest_of
from tdsl.lowering.loops.rows import row_axis
from tdsl.lowering.machine import Machine

MAX_ROWS = 64  # a row that needs more rows of another stage than this, or rows farther apart, reads it from memory
SMALL_BYTES = 1 << 18  # of a tensor that stays in the second-level cache whole

Readers = list[tuple[Stage, Expr]]


def place(program: Program, machine: Machine) -> Program:
    """A stage is kept in rows or tiles if its readers all sit in one pass, and read it a row or a tile at a time."""
    placer = _Placer(program)
    return replace(program, stages=tuple(reversed([placer.placed(stage) for stage in reversed(program.stages)])))


def outer_axes(stage: Stage, program: Program, buffers: Mapping[str, Buffer]) -> list[Expr]:
    """The axes that stay put for a whole row of the stage's work, outermost first."""
    if stage.name == program.results[0].name and program.schedule.order:
        return [stage.axes[k] for k in program.schedule.order[:-1]]
    loops = nest_of(stage.with_body(stage.axes[0]), locator(buffers)).loops if stage.axes else {}
    k = _row_axis(list(loops.values()), program)
    if k is None:
        return []
    axes = list(loops)
    return axes[: k + 1] if _reduces_rows(stage, axes[k], buffers) else axes[:k]


def _row_axis(shape: Sequence[Expr], program: Program) -> int | None:
    """A schedule may ask to keep any row that has one axis which is not short."""
    if program.schedule == Schedule():
        return row_axis(shape)
    return max((axis for axis, extent in enumerate(shape) if not is_short(extent)), default=None)


def _reduces_rows(stage: Stage, axis: Expr, buffers: Mapping[str, Buffer]) -> bool:
    """Whether the terms of each total lie closer together than those of its neighbours along this axis."""
    for total in (node for node in walk(*reductions_in(stage.body)) if node.op == "reduce"):
        for node in reads_in(total.args[0]):
            offset = flat_offset(buffers[node.attr], node.args)
            along, across = (abs(step_of(offset, each, TYPICAL_SIZE) or 0) for each in (total.args[1], axis))
            if 0 < along <= SHORT_ROW < across:
                return True
    return False


class _Placer:
    """Takes the stages last first, so that each one's readers are placed already."""

    def __init__(self, program: Program) -> None:
        self.program, self.buffers = program, buffers_of(program)
        self.stages = {stage.name: stage for stage in program.stages}
        self.in_blocks = {stage.name for stage in program.stages if stage.contracts}
        self.readers: dict[str, Readers] = defaultdict(list)
        self.roots: dict[str, dict[str, Stage]] = defaultdict(dict)  # the stored stages whose loops compute each
        self.downstream: dict[str, set[str]] = defaultdict(set)
        self.aligned: set[str] = set()  # the stages whose tiles are just those of their root

    def placed(self, stage: Stage) -> Stage:
        name, schedule, wants_storing = stage.name, self.program.schedule, stage.place == "store"
        is_panel = stage.place == "block" and len(self.readers[name]) == 1 and name not in schedule.store
        stage, reason = replace(stage, place="store"), "it is not read a few rows at a time"
        if name in self.program.result_names:
            reason = "it is a result"
        elif stage.contracts or is_panel:
            stage, reason = replace(stage, place="block"), "it is kept in blocks"
        elif self.meets_blocks(stage):
            reason = "a contraction reads or writes it"
        elif wants_storing and self.is_small(stage):
            reason = "it is small"
        elif name in schedule.store:
            reason = "the schedule stores it"
        elif not self.share_a_pass(list(self.roots[name].values())):
            reason = "separate passes read it"
        else:
            stage = self.in_rows(stage) or self.in_tiles(stage) or stage
        if stage.place == "store" and name in schedule.keep:
            raise Error(f"cannot keep rows of {name}: {reason}", schedule.at)
        for node in stage.reads:
            self.readers[node.attr].append((stage, node))
            self.roots[node.attr] |= {name: stage} if stage.place == "store" else self.roots[name]
            self.downstream[node.attr] |= self.downstream[name] | {name}
        return stage

    def is_small(self, stage: Stage) -> bool:
        size = product(stage.shape) * stage.dtype.itemsize
        return size.is_const and size.attr <= SMALL_BYTES and stage.name not in self.program.schedule.keep

    def meets_blocks(self, stage: Stage) -> bool:
        """The task of a contraction and its epilogue has no room for other stages."""
        near = (stage, *(reader for reader, _ in self.readers[stage.name]))
        return any(each.place == "block" or not self.in_blocks.isdisjoint(n.attr for n in each.reads) for each in near)

    def outer_axes(self, stage: Stage) -> list[Expr]:
        is_kept = stage.place != "store"
        return [stage.axes[k] for k in stage.keys] if is_kept else outer_axes(stage, self.program, self.buffers)

    def share_a_pass(self, roots: list[Stage]) -> bool:
        if len(roots) == 1:
            return True
        loops = {tuple(root.extents[axis] for axis in self.outer_axes(root)) for root in roots}
        names = {root.name for root in roots}
        return len(loops) == 1 and not any(self.downstream[name] & names for name in names)

    def in_rows(self, stage: Stage) -> Stage | None:
        keys, readers = self.steady_axes(stage), self.readers[stage.name]
        if not keys or not any(node.args[k].free for _, node in readers for k in keys):
            return None
        # Rows are reused along the first axis that is read at several places, so they span all the axes after it.
        sliding = [k for k in keys if any(node.args[k].op != "var" for _, node in readers)]
        keys = [k for k in keys if not sliding or k <= sliding[0]]
        rows = {(reader.name, tuple(node.args[k] for k in keys)) for reader, node in readers}
        leads = [lead_of(row[-1]) for _, row in rows]
        is_near = len(rows) <= MAX_ROWS and (
            max(leads) - min(leads) <= MAX_ROWS or stage.name in self.program.schedule.keep
        )
        row = [extent for k, extent in enumerate(stage.shape) if k not in keys]
        # A function of totals stays with them, or else they would need a pass of their own.
        sources = [self.stages[node.attr] for node in stage.reads if node.attr in self.stages]
        is_long = any(each.reduces for each in (stage, *sources)) or _row_axis(row, self.program) is not None
        return replace(stage, place="rows", keys=tuple(keys)) if is_long and is_near else None

    def in_tiles(self, stage: Stage) -> Stage | None:
        keys, readers, k = self.steady_axes(stage), self.readers[stage.name], row_axis(stage.shape)
        roots = self.roots[stage.name]
        root = next(iter(roots.values()))
        are_alike = all(
            s.shape == root.shape and not s.origin and self.buffers[s.name].is_dense for s in roots.values()
        )
        if keys is None or k is None or not are_alike or self.is_small(stage) or self.program.schedule != Schedule():
            return None
        spans_one_row = all(axis in keys or is_short(stage.shape[axis]) for axis in range(k))
        are_plain = all(node.args[axis].op == "var" for _, node in readers for axis in keys)
        if not (spans_one_row and are_plain and k not in keys):
            return None
        names, reach = {reader.name for reader, _ in readers}, reach_of(stage, readers)
        readers_are_aligned = names <= {*roots, *self.aligned}
        if (
            not reach
            or any(reader.place == "rows" for reader, _ in readers)
            or not (readers_are_aligned or len(names) == 1)
        ):
            return None
        if readers_are_aligned and reach == Reach(1, 0, 0) and row_extent(stage) is row_extent(root):
            self.aligned.add(stage.name)
        return replace(stage, place="tiles", keys=tuple(keys))

    def steady_axes(self, stage: Stage) -> list[int] | None:
        """Those on which every reader stays put for a whole row of its own. None if that would repeat work."""
        steady = [k for k, extent in enumerate(stage.shape) if not is_short(extent)]
        by_reader: dict[str, Readers] = defaultdict(list)
        for reader, node in self.readers[stage.name]:
            by_reader[reader.name].append((reader, node))
        for pairs in by_reader.values():
            reader, nodes = pairs[0][0], [node for _, node in pairs]
            outer = self.outer_axes(reader)
            moving = {n for n in walk(*nodes) if n.op == "var" and n not in outer}
            steady = [k for k in steady if not any(node.args[k].uses_any(moving) for node in nodes)]
            # A row that the reader needs again on every turn of an outer loop is better computed once.
            positions = [i for node in nodes for i, extent in zip(node.args, stage.shape) if not is_short(extent)]
            turns = [any(i.uses(axis) for i in positions) for axis in outer if not is_short(reader.extents[axis])]
            is_needed_again = turns != sorted(turns, reverse=True) or (not steady and not all(turns))
            if is_needed_again or any(self.reads_rows(node.args[k]) for node in nodes for k in steady):
                return None
        return steady

    def reads_rows(self, key: Expr) -> bool:
        """Whether a key comes from a stage that might itself be kept, and so could not be known in time."""
        sources = [self.stages[node.attr] for node in reads_in(key) if node.attr in self.stages]
        return any(source.reduces or sum(not is_short(n) for n in source.shape) > 1 for source in sources)
