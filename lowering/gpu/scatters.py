"""The launch of a scatter: each item goes through the updates of one position of the free loops."""

from tdsl.lowering.gpu.grid import GROUP, ITEM, Grid, unravel
from tdsl.lowering.ir.build import ceil_div, lt, product
from tdsl.lowering.ir.expr import const
from tdsl.lowering.ir.loops import Block, For, If, Store
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import Machine
from tdsl.lowering.sequences.steps import Passes
from tdsl.lowering.sequences.updates import Updates


def scatter_launches(updates: Updates, program: Program, machine: Machine) -> Passes:
    grid, updates = Grid(program, machine, {}), updates.merged()
    items, size = product(updates.free.values()), min(grid.group_size, machine.wave)
    number = GROUP * size + ITEM
    own = updates.map(substitution(unravel(number, updates.free)))
    body: Block = (If(own.is_inside, (Store((own.write,)),)),)
    for axis, extent in reversed(updates.ordered.items()):
        body = (For(axis, const(0), extent, body),)
    grid.launch(updates.target.name, ceil_div(items, size), size, (If(lt(number, items), body),))
    return grid.launches, list(grid.memories.values())
