"""Decides, for each stage that was not inlined, whether a few of its rows will do."""

from collections import defaultdict
from dataclasses import replace

from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.program import Program, Stage, is_short, reads_in
from tdsl.lowering.loops.geometry import geometry
from tdsl.lowering.machine import Machine

# A row that needs more rows of another stage than this reads it from memory.
MAX_ROWS = 32


def place(program: Program, machine: Machine) -> Program:
    """Leaves every stage placed. A stage is kept in rows if its readers all sit in one pass and read it by rows."""
    results = program.result_names
    readers: dict[str, list[tuple[Stage, Expr]]] = defaultdict(list)
    roots: dict[str, dict[str, Stage]] = defaultdict(dict)  # the stored stages whose loops compute each stage
    downstream: dict[str, set[str]] = defaultdict(set)
    placed = []
    for stage in reversed(program.stages):
        name = stage.name
        keys: tuple[int, ...] = ()
        if name in results or name in program.schedule.store:
            reason = "it is a result" if name in results else "the schedule stores it"
        elif not _share_a_pass(list(roots[name].values()), downstream, program):
            reason = "separate passes read it"
        else:
            reason, keys = "it is not read a few rows at a time", _keys(stage, readers[name], program)
        if not keys and name in program.schedule.keep:
            raise Error(f"cannot keep rows of {name}: {reason}", program.schedule.at)
        stage = replace(stage, place="rows" if keys else "store", keys=keys)
        for node in stage.reads:
            readers[node.attr].append((stage, node))
            roots[node.attr] |= roots[name] if keys else {name: stage}
            downstream[node.attr] |= downstream[name] | {name}
        placed.append(stage)
    return replace(program, stages=tuple(reversed(placed)))


def outer_extents(stage: Stage, program: Program) -> list[Expr]:
    return [stage.extents[axis] for axis in geometry(stage, program).outer]


def _share_a_pass(roots: list[Stage], downstream: dict[str, set[str]], program: Program) -> bool:
    names = {root.name for root in roots}
    return len(roots) == 1 or all(
        outer_extents(root, program) == outer_extents(roots[0], program) and not downstream[root.name] & names
        for root in roots
    )


def _keys(stage: Stage, readers: list[tuple[Stage, Expr]], program: Program) -> tuple[int, ...]:
    """The axes on which every reader stays put for a whole row of its own."""
    candidates = [k for k, extent in enumerate(stage.shape) if not is_short(extent)]
    for reader in {reader.name: reader for reader, _ in readers}.values():
        steady = [reader.axes[k] for k in reader.keys] if reader.keys else geometry(reader, program).outer
        moving = [axis for axis in reader.extents if axis not in steady]
        nodes = [node for holder, node in readers if holder is reader]
        candidates = [k for k in candidates if not any(node.args[k].uses_any(moving) for node in nodes)]
        # A row that the reader needs again on every turn of an outer loop is better computed once.
        turns = [any(node.uses(axis) for node in nodes) for axis in steady if not is_short(reader.extents[axis])]
        is_needed_again = turns != sorted(turns, reverse=True)
        if is_needed_again or any(_reads_rows(node.args[k], program) for node in nodes for k in candidates):
            return ()
    # Rows are reused along the first axis that is read at several places, so they span all the axes after it.
    sliding = [k for k in candidates if any(node.args[k].op != "var" for _, node in readers)]
    keys = tuple(k for k in candidates if not sliding or k <= sliding[0])
    rows = {(reader.name, *(node.args[k] for k in keys)) for reader, node in readers}
    spans_a_row = stage.reduction or any(not is_short(n) for k, n in enumerate(stage.shape) if k not in keys)
    return keys if spans_a_row and len(rows) <= MAX_ROWS else ()


def _reads_rows(key: Expr, program: Program) -> bool:
    """Whether a key comes from a stage that might itself be kept in rows, and so could not be known in time."""
    stages = {stage.name: stage for stage in program.stages}
    sources = [stages[node.attr] for node in reads_in(key) if node.attr in stages]
    return any(source.reduction or sum(not is_short(n) for n in source.shape) > 1 for source in sources)
