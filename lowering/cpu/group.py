"""Which stored stages are computed in the same pass over memory."""

from collections.abc import Container
from graphlib import CycleError, TopologicalSorter

from tdsl.lowering.cpu.place import outer_axes
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.loops.flatten import buffers_of


def group_stages(program: Program, alone: Container[str] = ()) -> list[list[Stage]]:
    """Groups in an order they can run in. Stages join if they read the same data under the same outer loops."""
    stored = [stage for stage in program.stages if stage.place == "store"]
    buffers = buffers_of(program)
    tiles, blocks = ({stage.name for stage in program.stages if stage.place == place} for place in ("tiles", "block"))
    sources: dict[str, set[str]] = {}
    inputs: list[set[str]] = []  # of each stored stage, looking through the stages that are kept
    for stage in program.stages:
        names = {name for node in stage.reads for name in (node.attr, *sources.get(node.attr, ()))}
        if stage.place == "store":
            inputs.append(names)
        else:
            sources[stage.name] = names
    loops = [[stage.extents[axis] for axis in outer_axes(stage, program, buffers)] or stage.shape for stage in stored]
    needs = [[j for j in range(k) if stored[j].name in inputs[k]] for k in range(len(stored))]

    def ordered(leaders: list[int]) -> list[int]:
        graph: TopologicalSorter[int] = TopologicalSorter()
        for k, leader in enumerate(leaders):
            graph.add(leader, *(leaders[j] for j in needs[k]))
        return list(graph.static_order())

    leaders = list(range(len(stored)))
    for k in range(len(stored)):
        for j in (j for j in range(k) if not inputs[j].isdisjoint(inputs[k])):
            # Tiles and blocks are cut for the stages that read them.
            has_cuts = (tiles | blocks) & (inputs[j] | inputs[k])
            apart = stored[j].name in inputs[k] or (has_cuts and not tiles & inputs[j] & inputs[k])
            if not apart and loops[j] == loops[k] and stored[j].name not in alone and stored[k].name not in alone:
                trial = [*leaders[:k], leaders[j], *leaders[k + 1 :]]
                try:
                    ordered(trial)
                except CycleError:
                    continue
                leaders = trial
                break
    return [[stage for stage, own in zip(stored, leaders) if own == leader] for leader in ordered(leaders)]
