"""From stages to launches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tdsl.lowering.errors import Error
from tdsl.lowering.gpu.contractions.launches import launch_contraction
from tdsl.lowering.gpu.contractions.nest import epilogues_of
from tdsl.lowering.gpu.elementwise import launch_elementwise, launch_tallying
from tdsl.lowering.gpu.fused import launch_fused
from tdsl.lowering.gpu.fusions import Fusion, links_of
from tdsl.lowering.gpu.grid import Grid
from tdsl.lowering.gpu.reductions import is_epilogue, launch_reductions
from tdsl.lowering.gpu.row_runs import RowRun, find_launches
from tdsl.lowering.gpu.rows import launch_rows
from tdsl.lowering.gpu.tallies import with_tallies
from tdsl.lowering.gpu.teams import are_alike
from tdsl.lowering.ir.build import TRUE, product
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.loops import LoopProgram, memories_in
from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine

MAX_LANES, MAX_ROWS = 64, 16
MAX_TOGETHER = 3  # reductions in one launch


def place_on_grid(program: Program, machine: Machine) -> Program:
    """Stores every stage but those that are read only within their launch."""
    readers, wanted = _readers(program), _wanted(program)
    places = dict.fromkeys((contraction.name for contraction in epilogues_of(program).values()), "team")
    for each in find_launches(program, machine):
        if not isinstance(each, Stage):
            names = {stage.name for stage in each.stages}
            place, held = "rows", names
            if isinstance(each, Fusion):
                place, held = "team", names - {fused.stage.name for fused in each.operations if not fused.is_total}
            places |= {name: place for name in held - wanted if readers[name] <= names}
    return program.map_stages(lambda stage: replace(stage, place=places.get(stage.name, "store")))


def distribute(program: Program, machine: Machine) -> LoopProgram:
    """Needs every stage placed. Leaves scalar launches, in which each loop over lanes is ready to become vectors."""
    _check_schedule(program, machine)
    public = {buffer.name: buffer for buffer in (*program.parameters, *program.results)}
    scratch = {stage.name: Buffer(stage.name, stage.dtype, stage.shape) for stage in program.stages}
    grid, waiting = Grid(program, machine, scratch | public), list[Stage]()
    epilogues = epilogues_of(program)
    for each in find_launches(program, machine):
        if isinstance(each, Stage) and (each.contracts or each.name in epilogues):
            if each.place == "store":  # or else it waits for its epilogue
                _launch_apart(waiting, grid)
                grid.memory(each.name, each.dtype, product(each.shape), "call")
                launch_contraction(epilogues.get(each.name, each), None if each.contracts else each, grid)
                waiting = []
        elif isinstance(each, RowRun):
            _launch_apart(waiting, grid)
            for stage in each.stages:
                grid.memory(stage.name, stage.dtype, product(stage.shape), "call")
            launch_rows(each, grid)
            waiting = []
        elif isinstance(each, Fusion) and each.holds_terms:
            _launch_apart(waiting, grid)
            # Terms too many for one team are read once for each stage after all.
            _launch_apart(each.stages, grid, ~launch_fused(each, grid))
            waiting = []
        else:
            waiting += each.stages if isinstance(each, Fusion) else [each]
    _launch_apart(waiting, grid)
    used = {name for launch in grid.launches for name in memories_in(launch)}
    memories = tuple(memory for name, memory in grid.memories.items() if name in used and name not in public)
    signature = (program.parameters, program.results, program.requirements)
    return LoopProgram(program.name, "loop", *signature, memories, tuple(grid.launches), program.schedule)


def _launch_apart(stages: Sequence[Stage], grid: Grid, when: Expr = TRUE) -> None:
    """A launch for each run of like reductions with their epilogue, and of elementwise stages of one shape."""
    readers, wanted, left = _readers(grid.program), _wanted(grid.program), list(stages)
    for stage in stages:
        grid.scratch(stage.name, stage.dtype, product(stage.shape), TRUE if stage.place == "store" else when)
    left, tallies = with_tallies(left, links_of(grid.program)) if when is TRUE else (left, {})
    while left:
        stage = left.pop(0)
        if (tally := tallies.get(stage.name)) and (rest := launch_tallying(stage, tally, grid)):
            left[: len(tally.stages)] = [rest]
        elif stage.reduction:
            together = [stage]
            while left and len(together) < MAX_TOGETHER and all(_go_together(each, left[0]) for each in together):
                together.append(left.pop(0))
            is_passed_on = left and all(readers[s.name] == {left[0].name} and s.name not in wanted for s in together)
            launch_reductions(
                together, left.pop(0) if is_passed_on and is_epilogue(left[0], together) else None, grid, when
            )
        else:
            siblings = [stage]
            while left and left[0].name not in tallies and all(_are_siblings(earlier, left[0]) for earlier in siblings):
                siblings.append(left.pop(0))
            launch_elementwise(siblings, grid, when)


def _wanted(program: Program) -> set[str]:
    return {*program.result_names, *program.schedule.store}


def _go_together(earlier: Stage, stage: Stage) -> bool:
    """Reductions of one kind, which go over their operands in the same way."""
    if not are_alike(earlier, stage) or any(node.attr == earlier.name for node in stage.reads):
        return False
    renamed = substitution(dict(zip(stage.extents, earlier.extents)))
    return not {node.args for node in earlier.reads}.isdisjoint(renamed(node).args for node in stage.reads)


def _readers(program: Program) -> dict[str, set[str]]:
    readers: dict[str, set[str]] = defaultdict(set)
    for stage in program.stages:
        for node in stage.reads:
            readers[node.attr].add(stage.name)
    return readers


def _are_siblings(earlier: Stage, stage: Stage) -> bool:
    if stage.reduction or stage.origin or earlier.origin:
        return False
    return earlier.shape == stage.shape and all(node.attr != earlier.name for node in stage.reads)


def _check_schedule(program: Program, machine: Machine) -> None:
    schedule = program.schedule
    limits = {"work_group": machine.max_work_group, "vector": 16, "unroll": MAX_LANES // (schedule.vector or 16)}
    for name, limit in limits.items():
        value = getattr(schedule, name)
        if value is not None and not (1 <= value <= limit and value.bit_count() == 1):
            raise Error(f"on this OpenCL device {name} must be a power of two up to {limit}, not {value}", schedule.at)
    if not 1 <= (schedule.rows or 1) <= MAX_ROWS:
        raise Error(f"on OpenCL a work-item computes at most {MAX_ROWS} rows, not {schedule.rows}", schedule.at)
