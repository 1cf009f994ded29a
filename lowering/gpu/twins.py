"""A seldom needed reduction of the same elements as another goes along with that one, which saves it a launch.

total[i] = add over r of x[i, r]                                    total[i] = add over r of x[i, r]
...                                                         ->      again[i] = add over r of x[i, r] * 0.5
again[i] = add over r of rarely(bad[i], x[i, r] * 0.5, -0.0)        ...
"""

from dataclasses import replace

from tdsl.lowering.gpu.fusions import Fusion, find_fusions
from tdsl.lowering.gpu.teams import are_alike, unguarded
from tdsl.lowering.ir.program import Program, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine


def pair_twins(program: Program, machine: Machine) -> Program:
    """Needs the guards of `guard_rare_reductions`. A normalization has one launch anyway, and keeps its guards."""
    fusions = (each for each in find_fusions(program) if isinstance(each, Fusion) and each.normalizes)
    fused = {stage.name for fusion in fusions for stage in fusion.stages}
    twins: dict[str, str] = {}
    stages: list[Stage] = []
    for stage in program.stages:
        place = len(stages)
        if stage.name not in fused and (term := unguarded(stage)) is not stage.body:
            bare = stage.with_body(term)
            if twin := next((each for each in stages if _reads_no_more(bare, each, twins)), None):
                twins[stage.name], stage, place = twin.name, bare, stages.index(twin) + 1
        stages.insert(place, stage)
    return replace(program, stages=tuple(stages))


def _reads_no_more(stage: Stage, other: Stage, twins: dict[str, str]) -> bool:
    if not are_alike(stage, other):
        return False
    reads = reads_in(substitute(stage.body, dict(zip(stage.extents, other.extents))))
    return {(twins.get(node.attr, node.attr), node.args) for node in reads} <= {(n.attr, n.args) for n in other.reads}
