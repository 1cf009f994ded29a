"""The elementwise work that follows a contraction, which is best done while its totals are still in the cache.

stage total: dot ...
stage biased: total + bias            All three are the epilogue of `total`, since nothing else reads the first two.
stage gate: sigmoid(biased)
stage active: biased * gate
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.program import Program, Stage


def find_epilogues(program: Program) -> dict[str, str]:
    """The contraction that each such stage follows. Where two meet, the later one has what follows both."""
    readers: dict[str, set[int]] = defaultdict(set)
    for position, stage in enumerate(program.stages):
        for node in stage.reads:
            readers[node.attr].add(position)
    found: dict[str, str] = {}
    for contraction in reversed([stage for stage in program.stages if stage.contracts]):
        choices = list(_closed_runs(contraction, program, readers, found))
        # The last stage is the one that is stored, so it should be narrow. Raw totals are never the best.
        run = min(reversed(choices), key=lambda run: run[-1].dtype.bits, default=[])
        found |= dict.fromkeys((stage.name for stage in (contraction, *run)), contraction.name)
    return found


def _closed_runs(
    contraction: Stage, program: Program, readers: Mapping[str, set[int]], taken: Mapping[str, str]
) -> Iterator[list[Stage]]:
    """Ever longer runs of elementwise stages, of which only the last is read by any other stage."""
    run, waiting, results = {contraction.name: contraction}, set(readers[contraction.name]), program.result_names
    while waiting and results.isdisjoint(run):
        stage = program.stages[position := min(waiting)]
        nodes = [node for node in stage.reads if node.attr in run]
        if stage.reduces or stage.name in taken or not all(_is_elementwise(n, stage, run[n.attr]) for n in nodes):
            return
        run[stage.name] = stage
        waiting.remove(position)
        if not waiting:
            yield list(run.values())[1:]
        waiting |= readers[stage.name]


def _is_elementwise(node: Expr, reader: Stage, source: Stage) -> bool:
    """Whether the read takes each element once, with its axes in any order."""
    taken = [(position, extent) for position, extent in zip(node.args, source.shape) if not extent.equals(1)]
    own = {(axis, extent) for axis, extent in reader.extents.items() if not extent.equals(1)}
    return len(taken) == len(own) and set(taken) == own
