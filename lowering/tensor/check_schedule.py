"""Refuses a schedule that does not suit the function, whatever the target."""

from tdsl.lowering.errors import Error
from tdsl.lowering.ir.program import Program
from tdsl.lowering.machine import Machine

MAX_COPIES = 64  # of a loop's body, from unrolling and rows together


def check_schedule(program: Program, machine: Machine) -> Program:
    """Changes nothing. What depends on how the program is lowered is checked by the pass that decides it."""
    schedule, rank = program.schedule, len(program.results[0].shape)
    has = f"the first result has {rank} {'axis' if rank == 1 else 'axes'}"
    problems = {
        f"order must list each axis once, and {has}": schedule.order and sorted(schedule.order) != list(range(rank)),
        f"tile gives {len(schedule.tile)} sizes, but {has}": len(schedule.tile) > rank,
        f"there is no axis {schedule.parallel} to divide: {has}": schedule.parallel not in (None, *range(rank)),
        f"unroll times rows may be at most {MAX_COPIES}": (schedule.unroll or 1) * (schedule.rows or 1) > MAX_COPIES,
    }
    for message, applies in problems.items():
        if applies:
            raise Error(message, schedule.at)
    return program
