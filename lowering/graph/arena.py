"""Places for scratch memories. Those that are never in use at the same time share a slot of one arena."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.graph.chained_lines import hosts_of_lines
from tdsl.lowering.ir.build import ceil_div, maximum
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.loops import LoopProgram, Memory, memories_in
from tdsl.lowering.ir.program import Scan
from tdsl.lowering.machine import CACHE_LINE


class Slot(NamedTuple):
    size: Expr  # in bytes: a whole number of cache lines
    names: tuple[str, ...]


def plan_arena(program: LoopProgram, scope: str = "call") -> list[Slot]:
    """The largest memories choose first, and take the first slot that is free for all their life."""
    lives = _lives(program, scope)
    sizes = {memory.name: bytes_of(memory) for memory in program.memories if memory.scope == scope}
    hosts = hosts_of_lines(program) if scope == "thread" else {}
    typical_sizes = {size: typical(size) for size in set(sizes.values())}
    slots: list[list[str]] = []
    busy: list[int] = []
    for name in sorted((name for name in sizes if name not in hosts), key=lambda name: -typical_sizes[sizes[name]]):
        life = lives.get(name, -1)
        k = next((k for k, taken in enumerate(busy) if not taken & life), len(slots))
        if k == len(slots):
            slots.append([])
            busy.append(0)
        slots[k] += name, *(guest for guest, host in hosts.items() if host == name)
        busy[k] |= life
    return [Slot(reduce(maximum, dict.fromkeys(sizes[name] for name in names)), tuple(names)) for names in slots]


def offsets_in(slots: Sequence[Slot]) -> tuple[dict[str, Expr], Expr]:
    """Where each memory starts, and the arena's size."""
    offsets, end = dict[str, Expr](), const(0)
    for slot in slots:
        offsets |= dict.fromkeys(slot.names, end)
        end += slot.size
    return offsets, end


def bytes_of(memory: Memory) -> Expr:
    return ceil_div(maximum(memory.size, 0) * memory.dtype.itemsize, CACHE_LINE) * CACHE_LINE


def _lives(program: LoopProgram, scope: str) -> dict[str, int]:
    """A bit for each place in the sequence at which the memory holds something. A thread's outlasts no pass."""
    used = list(map(memories_in, program.passes))
    uses: dict[str, int] = {}
    for time, call in enumerate(program.sequence):
        for name in map(call.memory_for, used[call.kernel]):
            uses[name] = uses.get(name, 0) | 1 << time
    if scope != "call":
        return uses
    lives = {name: (1 << bits.bit_length()) - (bits & -bits) for name, bits in uses.items()}
    steps: dict[Scan, int] = {}
    for time, call in enumerate(program.sequence):
        steps |= {scan: steps.get(scan, 0) | 1 << time for scan in call.scans}
    for step in steps.values():  # what comes into a scan, or out of it, must last through every step
        lives = {name: life | step if life & step and life & ~step else life for name, life in lives.items()}
    return lives
