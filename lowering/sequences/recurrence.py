"""A *recurrence* is a scan whose step works on each position of a *batch* by itself, so that it needs no other pass.

Each position has some scalar *states*: one for each carry, or several for a carry with short axes of its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.analysis.strides import magnitude
from tdsl.lowering.ir.build import cast, rebuild
from tdsl.lowering.ir.expr import Expr, carried, const, var, walk
from tdsl.lowering.ir.labels import Label, attach, inherit
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import Buffer, Stage, is_short
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import BOOL, U8
from tdsl.lowering.loops.flatten import flat_offset, flattener, locator
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import merge_all, reorder, without_single_turns
from tdsl.lowering.tensor.simplify import ALGEBRA

MAX_SCALARS = 64  # of the states, and of the outputs
MAX_ELEMENTS, MAX_COST = 2000, 4000  # of a step that is written out


class Element(NamedTuple):
    """One that a carry or a stack has for each position of the batch."""

    stage: Stage
    position: tuple[Expr, ...]
    value: Expr  # of a stack in this step, or of a carry in the next
    state: Expr | None = None
    first: Expr | None = None


class Step(NamedTuple):
    batch: dict[Expr, Expr]
    elements: list[Element]


class State(NamedTuple):
    variable: Expr
    first: Expr
    following: Expr


@dataclass(frozen=True)
class Recurrence:
    """Over flat memory. `step` counts up, whichever way the scan goes."""

    name: str
    step: Expr
    length: Expr
    batch: Mapping[Expr, Expr]
    states: tuple[State, ...]
    outputs: tuple[Write, ...]  # of each step
    lasts: tuple[Write, ...]  # after the last one

    @property
    def nest(self) -> Nest:
        """All its expressions under the batch's loops, to be transformed together and given back to `with_nest`."""
        own = (Write("", const(0), root) for state in self.states for root in (state.first, state.following))
        return Nest(self.batch, (*own, *self.outputs, *self.lasts))

    @property
    def step_values(self) -> list[Expr]:
        return [*(state.following for state in self.states), *(write.value for write in self.outputs)]

    @property
    def followers(self) -> dict[Expr, Expr]:
        return {state.variable: state.following for state in self.states}

    @property
    def leading_offset(self) -> Expr:
        """That of the access which the order of the loops should suit."""
        loads = (n.args[0] for n in walk(*self.step_values) if n.op == "load" and not n.args[0].reads_memory)
        offsets = (*(write.offset for write in self.outputs), *loads, *(write.offset for write in self.lasts))
        return max(offsets, key=lambda offset: (offset.uses(self.step), sum(map(offset.uses, self.batch))))

    def in_memory_order(self) -> "Recurrence":
        """With as few loops as will do."""
        nest, offset = without_single_turns(self.nest), self.leading_offset
        order = sorted(nest.loops, key=lambda axis: magnitude(offset, axis), reverse=True)
        return self.with_nest(merge_all(reorder(nest, order)))

    def with_nest(self, nest: Nest) -> "Recurrence":
        count, values = 2 * len(self.states), nest.values
        states = tuple(map(State, (state.variable for state in self.states), values[0:count:2], values[1:count:2]))
        outputs, lasts = nest.writes[count:][: len(self.outputs)], nest.writes[count + len(self.outputs) :]
        return replace(self, batch=nest.loops, states=states, outputs=outputs, lasts=lasts)

    def map(self, change: Callable[[Expr], Expr]) -> "Recurrence":
        return self.with_nest(self.nest.map(change))

    def written_out(self, first: Expr, count: int) -> tuple[list[Write], list[Expr]]:
        """The outputs of some steps, and the states after them, in terms of the states before."""
        writes, values = list[Write](), list(self.followers)
        for k in range(count):
            now = self.map(substitution({**dict(zip(self.followers, values)), self.step: first + k}))
            writes, values = [*writes, *now.outputs], list(now.followers.values())
        return writes, values

    def unrolled(self, axis: Expr) -> "Recurrence":
        """A short axis of the batch becomes more states."""
        return Recurrence.side_by_side([self.at(axis, const(k), k) for k in range(self.batch[axis].attr)])

    def at(self, axis: Expr, position: Expr, serial: int) -> "Recurrence":
        """One position of an axis of the batch, with states of its own."""
        names = {s.variable: carried(f"{s.variable.attr}.{serial}", s.variable.dtype) for s in self.states}
        copy = self.map(substitution({axis: position, **names}))
        states = tuple(state._replace(variable=names[state.variable]) for state in copy.states)
        return replace(copy, states=states, batch={each: n for each, n in self.batch.items() if each is not axis})

    @staticmethod
    def side_by_side(parts: Sequence["Recurrence"]) -> "Recurrence":
        return replace(
            parts[0],
            states=tuple(state for part in parts for state in part.states),
            outputs=tuple(write for part in parts for write in part.outputs),
            lasts=tuple(write for part in parts for write in part.lasts),
        )


def recurrence_of(stages: Sequence[Stage], wanted: set[str], buffers: Mapping[str, Buffer]) -> Recurrence:
    """`wanted` names the carries whose last values are read."""
    step, scan, flat = batched_step(stages, wanted), stages[0].scans[-1], flattener(locator(buffers))
    assert step
    states, outputs, lasts = [], [], []
    for stage, position, value, state, first in step.elements:
        offset = flat_offset(buffers[stage.name], position)
        if state and first:
            states.append(State(state, flat(cast(first, state.dtype)), flat(cast(value, state.dtype))))
            lasts += [Write(stage.name, offset, cast(state, stage.dtype))] if stage.name in wanted else []
        else:
            outputs.append(Write(stage.name, offset, flat(value)))
    name = (*outputs, *lasts)[0].memory
    found = Recurrence(name, scan.step, scan.length, step.batch, tuple(states), tuple(outputs), tuple(lasts))
    return found.map(substitution({scan.step: scan.length - 1 - scan.step})) if scan.reverse else found


def batched_step(stages: Sequence[Stage], wanted: set[str]) -> Step | None:
    """The step of the scan that these stages make up, written out over the largest batch that will do."""
    if any(stage.scans != stages[0].scans or stage.scatter or stage.reduces for stage in stages):
        return None
    shapes = [tuple(_slice_of(stage).values()) for stage in stages if stage.accumulates]
    shapes += [part for shape in shapes for part in (shape[1:], shape[:-1], tuple(n for n in shape if not is_short(n)))]
    shapes.sort(key=len, reverse=True)
    return next(filter(None, (_Unroller(stages, wanted, shape).step() for shape in dict.fromkeys(shapes))), None)


def _slice_of(stage: Stage) -> dict[Expr, Expr]:
    return {axis: extent for axis, extent in zip(stage.axes, stage.shape) if axis is not stage.scans[-1].step}


class _Unroller:
    def __init__(self, stages: Sequence[Stage], wanted: set[str], shape: tuple[Expr, ...]) -> None:
        self.stages, self.wanted = {stage.name: stage for stage in stages}, wanted
        self.batch = {var(f"{stages[0].scans[-1].step.attr}.b{k}"): extent for k, extent in enumerate(shape)}
        self.states: dict[tuple[str, tuple[Expr, ...]], Expr] = {}

    def step(self) -> Step | None:
        elements: list[Element] = []
        for stage in (stage for stage in self.stages.values() if stage.accumulates):
            if not (positions := self.positions(stage)):
                return None
            elements += (self.element(stage, position) for position in positions)
        if max(len(self.states), len(elements) - len(self.states)) > MAX_SCALARS:
            return None
        values = self.written_out([element.value for element in elements])
        if values is None or cost(*values) > MAX_COST:
            return None
        return Step(self.batch, [element._replace(value=value) for element, value in zip(elements, values)])

    def positions(self, stage: Stage) -> list[tuple[Expr, ...]]:
        """With the batch's variables on the last axes that match. A carry that is not kept may lack some of them."""
        left, choices = list(self.batch), list[Sequence[Expr]]()
        for axis, extent in reversed(list(zip(stage.axes, stage.shape))):
            matching = [each for each in left if self.batch[each] is extent]
            if axis is stage.scans[-1].step:
                choices.append([axis])
            elif matching:
                choices.append([left.pop(left.index(matching[-1]))])
            elif is_short(extent):
                choices.append(list(map(const, range(extent.attr))))
            else:
                return []
        is_whole = all(self.batch[each].equals(1) for each in left) or (
            stage.following and stage.name not in self.wanted
        )
        return list(product(*reversed(choices))) if is_whole and prod(map(len, choices)) <= MAX_SCALARS else []

    def element(self, stage: Stage, position: tuple[Expr, ...]) -> Element:
        at = substitution(dict(zip(stage.axes, position)))
        if not stage.following:
            return Element(stage, position, at(stage.body))
        # A vector of bools has no width of its own.
        state = carried(f"{stage.name}.s{len(self.states)}", U8 if stage.dtype is BOOL else stage.dtype)
        self.states[stage.name, position] = state
        return Element(stage, position, at(stage.following), state, at(stage.body))

    def written_out(self, roots: list[Expr]) -> list[Expr] | None:
        """In terms of the states. None if a carry is read at another position of the batch."""
        bodies: dict[Expr, Expr] = {}
        done: dict[Expr, Expr] = {}

        def operands(node: Expr) -> Iterator[Expr]:
            stage = self.stages.get(node.attr) if node.op == "read" else None
            if stage and not stage.following and len(bodies) < MAX_ELEMENTS:
                body = substitute(stage.body, dict(zip(stage.axes, node.args)))
                yield bodies.setdefault(node, attach(body, Label(stage.name, stage.line)))
            elif node.reads_memory:
                yield from node.args

        for node in walk(*roots, operands=operands):
            if node in bodies:
                done[node] = done[bodies[node]]
            elif node.op == "read" and node.attr in self.stages:
                ones = (const(0) if n.equals(1) else i for i, n in zip(node.args, self.stages[node.attr].shape))
                state = self.states.get((node.attr, node.args)) or self.states.get((node.attr, tuple(ones)))
                if state is None:
                    return None
                done[node] = cast(state, node.dtype)
            else:
                done[node] = inherit(rebuild(node, [done.get(arg, arg) for arg in node.args]), node)
        return list(map(ALGEBRA.rewriter(), (done[root] for root in roots)))
