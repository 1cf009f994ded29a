"""Which statements one call runs, and how often, going by the middle turn of each loop."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.ir.expr import Expr, var
from tdsl.lowering.ir.loops import (
    IN_PLACE,
    Assign,
    Block,
    For,
    If,
    Let,
    LoopProgram,
    Node,
    Runs,
    Store,
    Sweep,
    Task,
    transform,
)
from tdsl.lowering.loops.reductions import STACK

MOST_RUNS = 256  # of one row; the rest are taken to be like these

Values = Mapping[Expr, int]


class Visit(NamedTuple):
    """A statement, in the context that it ran in."""

    statement: Store | Assign
    loop: For | Runs | Sweep | None  # the innermost
    length: int  # of that loop
    owner: str  # the stage that it works for


def trace(program: LoopProgram, values: Values) -> Counter[Visit]:
    """Sizes and strides that are not among the values count as large."""
    tracer = _Tracer()
    for position, task in enumerate(program.passes):
        if not isinstance(task, Task):
            continue
        known = {var(IN_PLACE): 0, **values}
        given = next((call.values for call in program.calls if call.kernel == position), ())
        known |= {argument: typical(value, known) for argument, value in zip(task.arguments, given)}
        extents = {share.stop: typical(share.extent, known) for share in task.shares}
        if min(extents.values(), default=1) > 0:
            known |= extents | {share.start: 0 for share in task.shares}
            tracer.block(task.body, known, 1, Visit(Store(()), None, 1, task.name))
            for lines in task.line_buffers:
                tracer.block(lines.body, known | dict.fromkeys(lines.keys, 0), 1, Visit(Store(()), None, 1, lines.name))
    return tracer.visits


def only_visited(program: LoopProgram, visits: Counter[Visit]) -> LoopProgram:
    """Without the stores and the assignments that never ran."""
    ran = {visit.statement for visit in visits}

    def emptied(node: Node) -> Node | Block:
        if isinstance(node, Store | Assign) and node not in ran:
            return Store(())
        if isinstance(node, Sweep):
            steps = tuple(step for step in node.steps if step.store.writes)
            return replace(node, steps=steps) if steps else ()
        return node

    return transform(program, node=emptied)


class _Tracer:
    def __init__(self) -> None:
        self.visits: Counter[Visit] = Counter()

    def block(self, block: Block, known: Values, times: int, within: Visit) -> None:
        for node in block if times > 0 else ():
            if (
                isinstance(node, Let)
                and isinstance(block[-1], Store)
                and not block[-1].writes[0].memory.startswith(STACK)
            ):
                # What follows, up to a store, works out a total for it.
                within = within._replace(owner=block[-1].writes[0].memory)
            if isinstance(node, Store | Assign):
                self.visits[within._replace(statement=node)] += times
            elif isinstance(node, If):
                is_taken = not node.test.reads_memory and typical(node.test, known)  # a test of data guards a rare case
                self.block(node.then if is_taken else node.otherwise, known, times, within)
            elif isinstance(node, For | Runs | Sweep):
                positions = range(typical(node.start, known), typical(node.stop, known))
                self.loop(node, positions, known, times, within._replace(loop=node, length=len(positions)))

    def loop(self, loop: For | Runs | Sweep, positions: range, known: Values, times: int, within: Visit) -> None:
        if isinstance(loop, Runs):
            self.runs(loop, positions, known, times, within)
        elif isinstance(loop, Sweep):
            left = len(positions)
            for step in loop.steps:
                turns = -(-left // step.length) if step is loop.steps[-1] else left // step.length
                self.block(step.body, {**known, loop.variable: positions.start}, times * turns, within)
                left -= turns * step.length
        elif visited := positions[:: loop.step]:
            self.block(loop.body, {**known, loop.variable: visited[len(visited) // 2]}, times * len(visited), within)

    def runs(self, runs: Runs, positions: range, known: Values, times: int, within: Visit) -> None:
        at = positions.start
        for _ in range(MOST_RUNS):
            if at < positions.stop:
                here = {**known, runs.variable: at}
                case = next((case for case in runs.cases if typical(case.test, here)), None)
                self.block(case.body if case else runs.general, here, times, within)
                at = max(typical(case.stop, here), at + 1) if case else at + 1
