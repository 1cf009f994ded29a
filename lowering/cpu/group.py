"""Which stored stages are computed in the same pass over memory."""

from graphlib import CycleError, TopologicalSorter

from tdsl.lowering.cpu.place import outer_extents
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.loops.geometry import geometry


def group_stages(program: Program) -> list[list[Stage]]:
    """Groups in an order they can run in. Stages join if they read the same data under the same outer loops."""
    stored = [stage for stage in program.stages if stage.place == "store"]
    sources: dict[str, set[str]] = {}
    inputs: list[set[str]] = []  # of each stored stage, looking through the stages kept in rows
    for stage in program.stages:
        names = {name for node in stage.reads for name in (node.attr, *sources.get(node.attr, ()))}
        if stage.keys:
            sources[stage.name] = names
        else:
            inputs.append(names)
    loops = [outer_extents(stage, program) or (stage.shape, geometry(stage, program)) for stage in stored]
    needs = [[j for j in range(k) if stored[j].name in inputs[k]] for k in range(len(stored))]

    def ordered(leaders: list[int]) -> list[int]:
        graph: TopologicalSorter[int] = TopologicalSorter()
        for k, leader in enumerate(leaders):
            graph.add(leader, *(leaders[j] for j in needs[k]))
        return list(graph.static_order())

    leaders = list(range(len(stored)))
    for k, stage in enumerate(stored):
        for j in range(k):
            apart = (stage.reduction or stored[j].reduction) and isinstance(loops[k], tuple)
            if not apart and loops[j] == loops[k] and inputs[j] & inputs[k] and stored[j].name not in inputs[k]:
                trial = [*leaders[:k], leaders[j], *leaders[k + 1 :]]
                try:
                    ordered(trial)
                except CycleError:
                    continue
                leaders = trial
                break
    return [[stage for stage, own in zip(stored, leaders) if own == leader] for leader in ordered(leaders)]
