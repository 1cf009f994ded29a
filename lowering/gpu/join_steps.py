"""A scan whose steps launch few groups runs in one group, which spares each step its launches.

call a, scan t in T                    launch, if the host finds that cheaper
call b, scan t in T          ->          for t from 0 to T:
                                           for each group of a: its body; barrier
                                           for each group of b: its body; barrier
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby

from tdsl.lowering.analysis.cost import cost, typical
from tdsl.lowering.gpu.grid import GROUP, ITEM, group_size_for
from tdsl.lowering.ir.build import all_of, eq, lt, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const, var
from tdsl.lowering.ir.loops import (
    Barrier,
    Block,
    Call,
    For,
    If,
    Launch,
    Let,
    LoopProgram,
    Node,
    descendants,
    expressions,
    memories_in,
    transform,
)
from tdsl.lowering.ir.program import Scan, by_scan
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine

# The time of a launch, and of a group's wait for memory, both counted in one item's instructions.
LAUNCH_COST, GROUP_COST = 2000, 300
TURN = var("grid.turn")


def join_steps(program: LoopProgram, machine: Machine) -> LoopProgram:
    if not any(call.scans for call in program.calls):
        return program
    launches = [each for each in program.passes if isinstance(each, Launch)]
    pairs = list(_Joiner(program, machine).calls(program.calls, launches, 0))
    pairs = [(call, launch) for call, launch in pairs if not launch.group_counts[0].equals(0)]
    calls = tuple(replace(call, kernel=k) for k, (call, _) in enumerate(pairs))
    return replace(program, passes=tuple(launch for _, launch in pairs), calls=calls)


class _Joiner:
    def __init__(self, program: LoopProgram, machine: Machine) -> None:
        self.memories, self.machine = {memory.name: memory for memory in program.memories}, machine
        self.size = group_size_for(program.schedule, machine)

    def calls(self, calls: Sequence[Call], launches: list[Launch], depth: int) -> Iterator[tuple[Call, Launch]]:
        """Only an innermost scan is joined."""
        for scan, run in by_scan(calls, depth):
            own = [launches[call.kernel] for call in run]
            if scan and any(len(call.scans) > depth + 1 for call in run):
                yield from self.calls(run, launches, depth + 1)
                continue
            if scan:
                joined, *own = self.alternatives(scan, own)
                yield Call(joined.name, 0, scans=run[0].scans[:-1]), joined
            yield from zip(run, own)

    def alternatives(self, scan: Scan, launches: Sequence[Launch]) -> list[Launch]:
        """The joined launch, and then the separate ones. A call's sizes give groups only to the cheaper choice."""
        members: list[Launch] = []
        for launch in launches:
            members += [launch] if self.can_run(launch) and self.has_room([*members, launch]) else []
        excess = const(0)
        for launch in members:
            groups, each = launch.group_counts[0], GROUP_COST + round(_work(launch.body))
            excess += groups * each - minimum(groups, 1) * (each + LAUNCH_COST)
        is_joined = lt(excess, 0) & all_of(eq(each.group_counts[0], 0) for each in launches if each not in members)
        steps = For(scan.step, const(0), scan.length, self.turns(members))
        joined = Launch(launches[-1].name, (GROUP,), (select(is_joined, 1, 0),), (ITEM,), (self.size,), (steps,))
        return [joined, *(replace(k, group_counts=(select(is_joined, 0, k.group_counts[0]),)) for k in launches)]

    def can_run(self, launch: Launch) -> bool:
        """A variable could not outlast the branch that keeps the spare items out."""
        carries_over_barriers = _holds(Barrier, launch) and _holds(Let, launch)
        return launch.group_shape[0] == self.size or (launch.group_shape[0] < self.size and not carries_over_barriers)

    def has_room(self, launches: Sequence[Launch]) -> bool:
        used = [self.memories.get(name) for name in set[str]().union(*map(memories_in, launches))]
        tensors = sum(memory is None or memory.scope == "call" for memory in used)
        local_bytes = sum(each.size.attr * each.dtype.itemsize for each in used if each and each.scope == "group")
        return tensors <= self.machine.max_tensors and local_bytes <= self.machine.local_bytes

    def turns(self, launches: Sequence[Launch]) -> Block:
        """One loop for all. With a loop for each, which might be skipped, PoCL would copy the rest for either case."""
        starts = list(accumulate((launch.group_counts[0] for launch in launches), initial=const(0)))
        choice = Block()
        for launch, start, stop in reversed(list(zip(launches, starts, starts[1:]))):
            body = transform(launch, expr=substitution({GROUP: maximum(TURN - start, 0)})).body
            if launch.group_shape[0] < self.size:
                body = _only_for(lt(ITEM, launch.group_shape[0]), body)
            choice = (If(lt(TURN, stop), body, choice),) if choice else body
        return (For(TURN, const(0), starts[-1], (*choice, Barrier(is_global=True))),)


def _holds(kind: type[Node], *nodes: Node) -> bool:
    return any(isinstance(node, kind) for node in descendants(*nodes))


def _only_for(test: Expr, block: Block) -> Block:
    """The other items still come to each barrier."""
    guarded: list[Node] = []
    for has_barrier, run in groupby(block, partial(_holds, Barrier)):
        for node in run if has_barrier else [If(test, tuple(run))]:
            if has_barrier and isinstance(node, For):
                node = replace(node, body=_only_for(test, node.body))
            elif has_barrier and isinstance(node, If):
                node = If(node.test, _only_for(test, node.then), _only_for(test, node.otherwise))
            guarded.append(node)
    return tuple(guarded)


def _work(block: Block) -> float:
    """The instructions of one item, if it takes every branch."""
    total = 0.0
    for node in block:
        if isinstance(node, For):
            total += max(typical(node.stop - node.start), 1) / node.step * _work(node.body)
        else:
            total += _work(node.then + node.otherwise) if isinstance(node, If) else cost(*expressions(node))
    return total
