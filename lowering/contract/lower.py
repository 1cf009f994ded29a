"""The pass that chooses a form for each contraction."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.contract.axes import Positions, inverse, unraveled
from tdsl.lowering.contract.operands import Tensors, contraction_of
from tdsl.lowering.contract.shapes import best_tiling
from tdsl.lowering.contract.sums import with_sums_as_stages
from tdsl.lowering.contract.tiled import tiled
from tdsl.lowering.contract.untiled import untiled
from tdsl.lowering.graph.epilogues import find_epilogues
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.index import divide
from tdsl.lowering.ir.program import Program, Schedule, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.inline import inline
from tdsl.lowering.tensor.simplify import simplify

FEW_TERMS = 4  # a contraction of no more, such as a change of colours, fuses as arithmetic does


def lower_contractions(program: Program, machine: Machine) -> Program:
    """Leaves only contractions in tiles. Each has one reader, its epilogue, which takes every total once."""
    program = with_sums_as_stages(program, machine)
    if not any(stage.reduction for stage in program.stages):
        return program
    tensors, readers = Tensors(program), defaultdict[str, list[Stage]](list)
    for stage in program.stages:
        for node in stage.reads:
            readers[node.attr].append(stage)
    # The loops of a result with a schedule are for the schedule to choose.
    scheduled = program.results[0].name if replace(program.schedule, store=(), keep=(), inline=()) != Schedule() else ""
    epilogues: dict[str, Stage] = {}
    for stage in _with_layers_stored(program):
        if not stage.reduction:
            tensors.append(epilogues.get(stage.name, stage))
            continue
        lowered, tiles = _lowered(stage, tensors, machine, may_tile=stage.name != scheduled)
        reader, *others = readers[stage.name] or [stage]
        is_free = stage.name not in (*program.result_names, *program.schedule.store) and not others
        is_free = is_free and reader.name not in (scheduled, *epilogues) and not reader.reduction
        if tiles and is_free and (fused := _fused(lowered, tiles, reader, tensors)):
            epilogues[reader.name] = fused
        else:
            tensors.append(lowered)
    return simplify(inline(replace(program, stages=tuple(tensors.stages)), machine), machine)


def _with_layers_stored(program: Program) -> Iterator[Stage]:
    """However a contraction is lowered, it is too much work to be fused into the next one."""
    earlier = [stage for stage in program.stages if stage.contracts][:-1]
    long = {stage.name for stage in earlier if typical_extent(_terms(stage)) > FEW_TERMS}
    follows = find_epilogues(program)
    ends = {follows[stage.name]: stage.name for stage in program.stages if follows.get(stage.name) in long}.values()
    return (replace(stage, place="store") if stage.name in ends else stage for stage in program.stages)


def _terms(stage: Stage) -> Expr:
    return product(extent for axis, extent in stage.extents.items() if axis not in stage.axes)


def epilogue_positions(tiles: Stage, reader: Stage, facts: Facts) -> Positions | None:
    """Where the reader is when it takes a total. None unless it takes each of them exactly once."""
    nodes = [node for node in reader.reads if node.attr == tiles.name]
    guarded = (node for node in walk(reader.body) if node.op in ("reduce", "when"))
    if len(nodes) != 1 or any(nodes[0] in reads_in(node) for node in guarded):
        return None
    return inverse(nodes[0].args, reader.extents, dict(zip(tiles.axes, tiles.shape)), facts)


def _lowered(stage: Stage, tensors: Tensors, machine: Machine, may_tile: bool) -> tuple[Stage, Stage | None]:
    """The stage as an expression, and the stage of tiles that it reads, if any."""
    contraction, positions = contraction_of(stage, tensors)
    own = dict(zip(stage.axes, stage.shape))
    back = Positions()
    for axis, position in positions.items():
        back |= unraveled(axis, {part: extent for part, extent in contraction.kept.items() if position.uses(part)})

    def with_value(value: Expr) -> Stage:
        return replace(stage, body=tensors.simplified(substitute(value, back), own), reduction=None)

    if may_tile and (tiling := best_tiling(contraction, tensors, machine)):
        view = with_value(tiled(stage, tiling, tensors))
        tiles = next(each for each in reversed(tensors.stages) if each.contracts)
        if epilogue_positions(tiles, view, tensors.facts) is not None:
            return replace(view, place="store", fused=()), tiles
    return with_value(untiled(stage, contraction, tensors)), None


def _fused(view: Stage, tiles: Stage, reader: Stage, tensors: Tensors) -> Stage | None:
    (node,) = (node for node in reader.reads if node.attr == view.name)
    body = substitute(reader.body, {node: substitute(view.body, dict(zip(view.axes, node.args)))})
    fused = replace(reader, body=tensors.simplified(body, reader.extents), place="store")
    fused = replace(fused, fused=(view.name, *reader.fused))
    positions = epilogue_positions(tiles, fused, tensors.facts)
    return None if positions is None or _interleaves(tiles, fused, positions) else fused


def _interleaves(tiles: Stage, reader: Stage, positions: Positions) -> bool:
    """Whether members of the batch take turns along the reader's rows, so that a tile fills no run of them."""
    last = positions[reader.axes[-1]] if reader.axes else const(0)
    return last.uses_any(tiles.axes[-2:]) and any(divide(last, axis)[0].equals(1) for axis in tiles.axes[:-2])
