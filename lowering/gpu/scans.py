"""The launch of a recurrence: each item takes one position of the batch through all the steps."""

from tdsl.lowering.gpu.grid import GROUP, ITEM, Grid, unravel
from tdsl.lowering.ir.build import ceil_div, lt, product
from tdsl.lowering.ir.expr import carried, const
from tdsl.lowering.ir.loops import Assign, Block, For, If, Let, storing
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.recurrence import Recurrence
from tdsl.lowering.sequences.steps import Passes


def recurrence_launches(recurrence: Recurrence, program: Program, machine: Machine) -> Passes:
    grid, recurrence = Grid(program, machine, {}), recurrence.in_memory_order()
    items, size = product(recurrence.batch.values()), min(grid.group_size, machine.wave)
    number = GROUP * size + ITEM
    body = _steps(recurrence.map(substitution(unravel(number, recurrence.batch))))
    grid.launch(recurrence.name, ceil_div(items, size), size, (If(lt(number, items), body),))
    return grid.launches, list(grid.memories.values())


def _steps(recurrence: Recurrence) -> Block:
    states = tuple(recurrence.followers)
    named = {value: carried(f"next{k}", value.dtype) for k, value in enumerate(recurrence.step_values)}
    now = recurrence.map(substitution(named))
    step = (
        Let(tuple(named.values()), tuple(named)),
        *storing(now.outputs),
        Assign(states, tuple(now.followers.values())),
    )
    firsts = Let(states, tuple(state.first for state in recurrence.states))
    return firsts, For(recurrence.step, const(0), recurrence.length, step), *storing(recurrence.lasts)
