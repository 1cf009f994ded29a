"""From stages to launches."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from tdsl.lowering.errors import Error
from tdsl.lowering.gpu.domain import Grid
from tdsl.lowering.gpu.elementwise import launch_elementwise
from tdsl.lowering.gpu.reductions import launch_reduction, runs_along
from tdsl.lowering.gpu.rows import launch_rows
from tdsl.lowering.ir.build import TRUE, product, select
from tdsl.lowering.ir.expr import walk
from tdsl.lowering.ir.loops import Launch, LoopProgram, Write, descendants, expressions
from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.epilogues import is_epilogue

MAX_LANES, MAX_ROWS = 64, 16


def place_on_grid(program: Program, machine: Machine) -> Program:
    """Stores every stage but the reductions of rows that one later stage goes on to use, row for row."""
    results = program.result_names
    roots: dict[str, set[str]] = defaultdict(set)
    readers: dict[str, list[Stage]] = defaultdict(list)
    placed = []
    for stage in reversed(program.stages):
        stays = stage.name not in (*results, *program.schedule.store) and len(roots[stage.name]) == 1
        users = readers[stage.name]
        is_ended = len(users) == 1 and is_epilogue(users[0], stage)
        stays = stays and (is_ended or all(_shares_rows(stage, reader, program) for reader in users))
        for name in {node.attr for node in stage.reads}:
            readers[name].append(stage)
            roots[name] |= roots[stage.name] if stays and not is_ended else {stage.name}
        keys = tuple(range(len(stage.shape))) if stays else ()
        placed.append(replace(stage, place="rows" if stays else "store", keys=keys))
    return replace(program, stages=tuple(reversed(placed)))


def _shares_rows(stage: Stage, reader: Stage, program: Program) -> bool:
    if not stage.reduction or not stage.shape or reader.origin:
        return False
    along = all(each.reduction is None or runs_along(each, program) for each in (stage, reader))
    same_shape = list(reader.extents.values()) == list(stage.extents.values())
    row = tuple(reader.extents)[:-1]
    return along and same_shape and all(node.args == row for node in reader.reads if node.attr == stage.name)


def distribute(program: Program, machine: Machine) -> LoopProgram:
    """Needs every stage placed. Leaves scalar launches, in which each loop over lanes is ready to become vectors."""
    _check_schedule(program, machine)
    public = {buffer.name: buffer for buffer in (*program.parameters, *program.results)}
    scratch = {stage.name: Buffer(stage.name, stage.dtype, stage.shape) for stage in program.stages}
    grid = Grid(program, machine, scratch | public)
    for stages in _passes(program):
        _launch(stages, grid, public)
    used = {name for launch in grid.launches for name in memories_in(launch)}
    memories = tuple(memory for name, memory in grid.memories.items() if name in used)
    signature = (program.parameters, program.results, program.requirements)
    return LoopProgram(program.name, "loop", *signature, memories, tuple(grid.launches), program.schedule)


def _launch(stages: list[Stage], grid: Grid, public: Collection[str]) -> None:
    epilogue = stages[-1] if len(stages) > 1 and is_epilogue(stages[-1], stages[-2]) else None
    fused = stages[:-1] if epilogue else stages
    # A row that is too long for one team goes through memory after all, a stage at a time.
    when = ~launch_rows(fused, epilogue, grid) if len(fused) > 1 and fused[0].place == "rows" else TRUE
    for stage in stages:
        if stage.name not in public:
            size = select(when if stage.place == "rows" else TRUE, product(stage.shape), 0)
            grid.memory(stage.name, stage.dtype, size, "call")
    for stage in fused:
        if stage.reduction:
            launch_reduction(stage, grid, when, epilogue if stage is fused[-1] else None)
    if elementwise := [stage for stage in fused if not stage.reduction]:
        launch_elementwise(elementwise, grid, when)


def memories_in(launch: Launch) -> set[str]:
    """The names of all that it reads or writes."""
    nodes = walk(*expressions(launch))
    read = {node.attr[0] if node.op == "load" else node.attr for node in nodes if node.op in ("load", "gather")}
    return read | {node.memory for node in descendants(launch) if isinstance(node, Write)}


def _passes(program: Program) -> list[list[Stage]]:
    """The stages that share each launch, in an order in which they can run."""
    passes: list[list[Stage]] = []
    waiting: list[Stage] = []
    for stage in program.stages:
        if stage.place == "rows":
            waiting.append(stage)
            continue
        together = [stage]
        for earlier in waiting[::-1]:
            if any(node.attr == earlier.name for each in together for node in each.reads):
                together.insert(0, earlier)
                waiting.remove(earlier)
        if len(together) == 1 and passes and all(_are_siblings(earlier, stage) for earlier in passes[-1]):
            passes[-1].append(stage)
        else:
            passes.append(together)
    return passes


def _are_siblings(earlier: Stage, stage: Stage) -> bool:
    if any(each.reduction or each.origin for each in (earlier, stage)):
        return False
    same_domain = (earlier.axes, earlier.shape) == (stage.axes, stage.shape)
    return same_domain and all(node.attr != earlier.name for node in stage.reads)


def _check_schedule(program: Program, machine: Machine) -> None:
    schedule = program.schedule
    limits = {"work_group": machine.max_work_group, "vector": 16, "unroll": MAX_LANES // (schedule.vector or 16)}
    for name, limit in limits.items():
        value = getattr(schedule, name)
        if value is not None and not (1 <= value <= limit and value.bit_count() == 1):
            raise Error(f"on this OpenCL device {name} must be a power of two up to {limit}, not {value}", schedule.at)
    if not 1 <= (schedule.rows or 1) <= MAX_ROWS:
        raise Error(f"on OpenCL a work-item computes at most {MAX_ROWS} rows, not {schedule.rows}", schedule.at)
