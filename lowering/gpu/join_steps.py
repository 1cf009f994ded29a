"""A scan whose steps launch few groups runs in one group, which spares each step its launches.

call a, scan t in T                    launch, if the host finds that cheaper
call b, scan t in T          ->          for t from 0 to T:
                                           the body of each group of a; barrier
                                           the body of each group of b; barrier
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from tdsl.lowering.analysis.cost import cost, typical
from tdsl.lowering.gpu.grid import GROUP, ITEM, group_size_for, only_if, repeat
from tdsl.lowering.ir.build import all_of, apply, eq, lt, minimum, select
from tdsl.lowering.ir.expr import Expr, const, var, walk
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
SMALL_SIZES = 2, 32, 512, 4096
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
        joinable: list[Launch] = []
        for launch in filter(_is_for_small_calls, launches):
            joinable += [launch] if launch.group_shape[0] <= self.size and self.has_room([*joinable, launch]) else []
        excess = const(0)
        for launch in joinable:
            groups, each = launch.group_counts[0], GROUP_COST + round(_work(launch.body))
            excess += groups * each - minimum(groups, 1) * (each + LAUNCH_COST)
        is_joined = lt(excess, 0) & all_of(eq(each.group_counts[0], 0) for each in launches if each not in joinable)
        steps = For(scan.step, const(0), scan.length, tuple(node for launch in joinable for node in self.turns(launch)))
        joined = Launch(launches[-1].name, (GROUP,), (select(is_joined, 1, 0),), (ITEM,), (self.size,), (steps,))
        return [joined, *(replace(k, group_counts=(select(is_joined, 0, k.group_counts[0]),)) for k in launches)]

    def has_room(self, launches: Sequence[Launch]) -> bool:
        used = [self.memories.get(name) for name in set[str]().union(*map(memories_in, launches))]
        tensors = sum(memory is None or memory.scope == "call" for memory in used)
        local_bytes = sum(each.size.attr * each.dtype.itemsize for each in used if each and each.scope == "group")
        barriers = len(launches) + sum(isinstance(node, Barrier) for node in descendants(*launches))
        return (
            tensors <= self.machine.max_tensors
            and local_bytes <= self.machine.local_bytes
            and barriers <= self.machine.joined_barriers
        )

    def turns(self, launch: Launch) -> Block:
        body = transform(launch, expr=substitution({GROUP: TURN})).body
        if launch.group_shape[0] < self.size:
            is_needed = lt(ITEM, launch.group_shape[0])
            body = _only_for(is_needed, body) if _has_barrier(launch) else only_if(is_needed, *body)
        if _has_barrier(launch):  # the next turn uses the same local memory
            return repeat(TURN, launch.group_counts[0], *body, Barrier(is_global=True))
        return *repeat(TURN, launch.group_counts[0], *body), Barrier(is_global=True)


def _is_for_small_calls(launch: Launch) -> bool:
    """Those that only long reductions need would make the joined launch slow to build, and seldom run in it."""
    groups = launch.group_counts[0]
    sizes = [node for node in walk(groups) if node.op == "size"]
    return any(typical(groups, dict.fromkeys(sizes, value)) for value in SMALL_SIZES)


def _has_barrier(root: Node) -> bool:
    return any(isinstance(node, Barrier) for node in descendants(root))


def _only_for(test: Expr, block: Block) -> Block:
    """The other items still come to each barrier, and declare each variable."""
    guarded: list[Node] = []
    for is_shared, run in groupby(block, lambda node: isinstance(node, Let) or _has_barrier(node)):
        for node in run if is_shared else only_if(test, *run):
            if is_shared and isinstance(node, For):
                node = replace(node, body=_only_for(test, node.body))
            elif is_shared and isinstance(node, If):
                node = If(node.test, _only_for(test, node.then), _only_for(test, node.otherwise))
            elif is_shared and isinstance(node, Let):
                node = replace(node, values=tuple(apply("when", test, v, const(0, v.dtype)) for v in node.values))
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
