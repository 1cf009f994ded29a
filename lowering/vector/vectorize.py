"""Gives vector steps to the loops that are marked for them.

for x from 0 to N           sweep x from 0 to N: step 32 ...; step 8: y@(x)[0..7] = a@(x)[0..7] + 1
  y@(x) = a@(x) + 1    ->   if N < 8: y@(0)[0..7] count=N = a@(0, N)[0..7] + 1
"""

from contextlib import suppress
from dataclasses import replace
from math import gcd, lcm

from tdsl.lowering.analysis.cost import longest
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import FALSE, TRUE, all_of, ceil_div, le, lt, maximum, minimum, ne, select
from tdsl.lowering.ir.expr import Expr, var, walk
from tdsl.lowering.ir.loops import (
    IN_PLACE,
    Block,
    For,
    If,
    LoopProgram,
    Node,
    Step,
    Store,
    Sweep,
    expressions,
    transform,
)
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import Machine
from tdsl.lowering.vector.lanes import SMALL_INDEX, NotVectorizable
from tdsl.lowering.vector.reroll import rerolled
from tdsl.lowering.vector.steps import MAX_LANES, Stepper, in_one_step, neighbouring_writes, packed, with_count

MOST_PARTIAL_ACCESSES = 6
MOST_SCHEDULED_INSTRUCTIONS = 4096
MAX_PERIOD = 32  # division by a constant up to this is a pattern across lanes, not a run


def vectorize(program: LoopProgram, machine: Machine) -> LoopProgram:
    """A loop that cannot have vectors keeps its mark, so that `explain` can say why."""
    if not machine.vector_bytes:
        if program.schedule.vector or program.schedule.unroll:
            raise Error("the c target leaves vector width and unrolling to the C compiler", program.schedule.at)
        return replace(program, stage="vector")

    def visit(node: Node) -> Node | Block:
        if isinstance(node, For) and node.is_one_step and isinstance(store := node.body[0], Store):
            x, length = node.variable, longest(node.stop).attr
            step = in_one_step(store, x, length)
            counted = step if node.stop.is_const else with_count(step, x, length, node.stop)
            assert counted, "only neighbouring elements can stop short"
            return _at(counted, x, node.start)
        if isinstance(node, For) and node.to_vectorize:
            with suppress(NotVectorizable):
                return Vectorized(rerolled(node), program, machine).block()
            return transform(node, node=_with_neighbours_together)
        if isinstance(node, If) and node.then and isinstance(border := node.then[0], Store) and border.is_border:
            return replace(node, then=(replace(packed(border, var(""), machine), is_border=True),))
        return node

    return replace(transform(program, node=visit), stage="vector")


class Vectorized:
    """One loop, whose variable comes to count periods."""

    def __init__(self, loop: For, program: LoopProgram, machine: Machine) -> None:
        (store,), x = loop.body, loop.variable
        assert isinstance(store, Store)
        self.loop, self.x, self.machine, self.schedule = loop, x, machine, program.schedule
        self.period, self.exact = period_of(store, x), _may_be_in_place(store, program)
        if self.period * len(store.writes) > MAX_LANES // 4 and self.period > 1:
            raise NotVectorizable("its indices repeat with too long a period")
        phases = [_at(store, x, x * self.period + phase) for phase in range(self.period)]
        self.stepper = Stepper(Store(tuple(w for phase in phases for w in phase.writes)), x, machine, self.period)
        self.shortest = self.stepper.shortest_length()
        whole = self.shortest if loop.is_minor else self.stepper.whole_length()
        self.longest = self.scheduled(whole) or whole * self.unrolling(whole)
        self.stepper.step(self.shortest)
        self.one_position = packed(store, x, machine)

    def unrolling(self, whole: int) -> int:
        return 1 if self.loop.is_minor else self.stepper.unrolling(whole)

    def scheduled(self, whole: int) -> int | None:
        """The length of the step that the schedule asks for, unless a C compiler would take minutes over it."""
        wanted, unroll = self.schedule.vector, self.schedule.unroll
        if not (wanted or unroll):
            return None
        if wanted:
            fewest = (self.machine.narrowest_vector_bytes or self.machine.vector_bytes) // max(self.stepper.sizes)
            if wanted % fewest:
                reason = f"{self.machine.name} holds {fewest} of these elements in a register"
                raise Error(f"cannot make vectors of {wanted}: {reason}", self.schedule.at)
            whole = lcm(self.stepper.whole_length(), wanted // gcd(wanted, self.period))
        length = whole * (unroll or self.unrolling(whole))
        if length * self.period > MAX_LANES:
            raise Error(f"cannot make steps of more than {MAX_LANES} elements", self.schedule.at)
        return length if length * self.stepper.instructions <= MOST_SCHEDULED_INSTRUCTIONS else None

    def block(self) -> Block:
        loop, period = self.loop, self.period
        first, last = ceil_div(loop.start, period), loop.stop // period
        length = max((last - first).attr, 0) if (last - first).is_const else MAX_LANES + 1
        is_brief = length <= 2 * self.longest and length * max(map(len, self.stepper.bundles)) <= MAX_LANES
        if is_brief and not self.stepper.assumed_small:
            vectors = (_at(self.stepper.step(length), self.x, first),) if length else ()
            head = minimum(first * period, loop.stop) if period > 1 else loop.start
            return *self.scalars(loop.start, head), *vectors, *self.scalars(maximum(last * period, head), loop.stop)
        return self.swept(first, last)

    def swept(self, first: Expr, last: Expr) -> Block:
        loop, x, period, least = self.loop, self.x, self.period, self.shortest
        steps = tuple(Step(n, (self.stepper.step(n),)) for n in dict.fromkeys((self.longest, least)))
        are_small = [lt(-SMALL_INDEX, i) & lt(i, SMALL_INDEX) for i in self.stepper.assumed_small]
        has_steps = all_of(
            [le(first + least, last), *(substitute(t, {x: e}) for t in are_small for e in (first, last))]
        )
        has_steps = FALSE if Facts().at_most(last - first, least - 1) else has_steps
        end = select(self.exact, first + (last - first) // least * least, last)
        sweep = (Sweep(x, first, end, steps, self.exact),)
        head = minimum(first * period, loop.stop) if period > 1 else loop.start
        leaves_nothing = end * period is loop.stop
        rest = head if leaves_nothing and has_steps is not TRUE else select(has_steps, end * period, head)
        has_partial_step = period == 1 and not are_small and not lt(rest, last).equals(False)
        # Without masks each partial access is a call with branches, and many of them are more code than a loop.
        has_partial_step &= self.machine.has_masks or _accesses(steps[-1].store, x) <= MOST_PARTIAL_ACCESSES
        partial = has_partial_step and with_count(steps[-1].store, x, least, last - x)
        tail = (If(lt(rest, last), (_at(partial, x, rest),)),) if partial else self.scalars(rest, loop.stop)
        if has_steps.is_const:
            body = (*sweep, *tail) if has_steps.attr else tail
        else:
            body = (If(has_steps, sweep, tail),) if leaves_nothing else (If(has_steps, sweep), *tail)
        return *self.scalars(loop.start, head), *body

    def scalars(self, start: Expr, stop: Expr) -> Block:
        is_empty = le(stop, start).equals(True) or (start.equals(0) and stop.op == "min" and start in stop.args)
        return () if is_empty else (For(self.x, start, stop, (self.one_position,)),)


def period_of(store: Store, x: Expr) -> int:
    """After how many steps of x the divisions of it by constants come round again."""
    periods: dict[Expr, int] = {}
    for node in walk(*expressions(store)):
        period = lcm(*(periods[arg] for arg in node.args))
        divides = node.op in ("floordiv", "mod") and node.dtype is INDEX and node.args[1].is_const and node.uses(x)
        repeats = divides and 0 < node.args[1].attr <= MAX_PERIOD and not node.args[0].reads_memory
        periods[node] = period * node.args[1].attr if repeats else period
    return lcm(*periods.values())


def _with_neighbours_together(node: Node) -> Node:
    """A CPU stores twice as fast while it stays in one cache line."""
    if not isinstance(node, Store):
        return node
    return replace(node, writes=tuple(write for run in neighbouring_writes(node.writes) for write in run))


def _accesses(store: Store, x: Expr) -> int:
    return len(store.writes) + sum(node.op == "load" and node.uses(x) for node in walk(*expressions(store)))


def _at(store: Store, x: Expr, position: Expr) -> Store:
    return store if position is x else transform(store, expr=substitution({x: position}))


def _may_be_in_place(store: Store, program: LoopProgram) -> Expr:
    """Whether the store may read what it has changed, so that no position can be done twice."""
    nest = Nest({}, store.writes)
    if nest.is_update:
        return TRUE
    written, read = {write.memory for write in store.writes}, {node.attr[0] for node in nest.loads}
    # A call in place reads no element that it changes, except to compute that very one. So a copy may be repeated.
    if len(written) == 1 and all(value.op == "load" and not value.args[0].reads_memory for value in nest.values):
        return FALSE
    kinds = {(parameter.dtype, parameter.shape) for parameter in program.inputs if parameter.name in read}
    may_overlap = any((result.dtype, result.shape) in kinds for result in program.results if result.name in written)
    return ne(var(IN_PLACE), 0) if may_overlap else FALSE
