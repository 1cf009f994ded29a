"""A recurrence along the rows and its neighbour down the columns, such as those of an integral image, take one pass.

for y: for x: s += a[y, x]; r[y, x] = s                   for y in steps of 2: for x:
for y: for x: c[x] += r[y, x]; b[y, x] = c[x]      ->       s += a[y, x]; b[y, x] = c[x] + s
                                                            t += a[y + 1, x]; b[y + 1, x] = c[x] + s + t; c[x] += s + t
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.analysis.strides import magnitude
from tdsl.lowering.ir.expr import Expr, load, walk
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import is_short
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.sequences.recurrence import Recurrence
from tdsl.lowering.sequences.running import running_totals

MOST_SCALAR_WORK = 8  # instructions in a step of both; more gain by vectors than they lose by a second pass


class Crossing(NamedTuple):
    """Both have the variables of `along`, so `down.step` is the row. One reads some of the other's outputs."""

    along: Recurrence
    down: Recurrence
    dropped: frozenset[str]  # the outputs that nothing else reads

    def rows(self, first: Expr, count: int, above: Mapping[Expr, Expr]) -> tuple[Recurrence, list[Expr]]:
        """Some rows as one recurrence, given the states of the columns above them; and the states below."""
        row, parts = self.down.step, []
        for k in range(count):
            along = self.along.at(row, first + k, k)
            down = self.down.map(substitution({row: first + k, **above}))
            along, down = along.map(substitution(_stored(down))), down.map(substitution(_stored(along)))
            outputs = (write for write in (*along.outputs, *down.outputs) if write.memory not in self.dropped)
            parts.append(replace(along, outputs=tuple(outputs)))
            above = down.followers
        return Recurrence.side_by_side(parts), list(above.values())


def crossing_of(first: Recurrence, second: Recurrence, wanted: set[str]) -> Crossing | None:
    """None unless the second reads the first's outputs just where they are written. `wanted` are needed later."""
    memories = {write.memory for write in (*first.outputs, *first.lasts)}
    if not first.outputs or is_short(first.length) or is_short(second.length):
        return None
    loops, others = ({**each.batch, each.step: each.length} for each in (first, second))
    offset = first.outputs[0].offset
    for order in permutations(loops) if len(loops) == len(others) <= 4 else ():
        if order[-1] is first.step or [loops[each] for each in order] != list(others.values()):
            continue
        renamed = second.map(substitution(dict(zip(others, order))))
        renamed = replace(renamed, step=order[-1], batch={each: loops[each] for each in order[:-1]})
        loads = _loads(renamed.nest.values, memories)
        along, down = sorted((first, renamed), key=lambda each: magnitude(offset, each.step))
        starts = [state.first for state in down.states]
        if not loads or not loads <= _stored(first).keys() or down.lasts or _loads(starts, memories):
            continue
        channels = (n for axis, n in along.batch.items() if magnitude(offset, axis) < magnitude(offset, along.step))
        work = cost(*along.followers.values(), *down.followers.values())
        if all(map(is_short, channels)) and work <= MOST_SCALAR_WORK and not running_totals(along.followers):
            return Crossing(along, down, frozenset(memories - wanted))
    return None


def _loads(roots: list[Expr] | tuple[Expr, ...], memories: set[str]) -> set[Expr]:
    return {node for node in walk(*roots) if node.op == "load" and node.attr[0] in memories}


def _stored(recurrence: Recurrence) -> dict[Expr, Expr]:
    """What a load of each output finds."""
    return {_loaded(write): write.value for write in recurrence.outputs}


def _loaded(write: Write) -> Expr:
    return load(write.memory, write.value.dtype, write.offset)
