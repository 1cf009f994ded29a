"""Running totals in vectors: in each of a few rounds, the upper half of every block takes in the lower half's total.

for t from 0 to N                           for t from 0 to N step 16
  y@(t) = s@(0) + x@(t)             ->        let totals = splat(s) + rounds(x@(t)[0..15])
  s@(0) = s@(0) + x@(t)                       y@(t)[0..15] = totals; s = the last of totals
"""

import itertools
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from tdsl.lowering.analysis.ranges import contains, range_of
from tdsl.lowering.ir.build import all_of, apply, cast, eq, le, minimum, nothing, splat
from tdsl.lowering.ir.expr import Expr, carried, const, load, shuffle
from tdsl.lowering.ir.loops import (
    Assign,
    Block,
    For,
    If,
    Let,
    LoopProgram,
    Node,
    Prefetch,
    Store,
    Write,
    storing,
    transform,
)
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import S16, U16
from tdsl.lowering.machine import CACHE_LINE, Machine
from tdsl.lowering.sequences.running import Running, running_totals
from tdsl.lowering.vector.lanes import Lanes, NotVectorizable
from tdsl.lowering.vector.lift import narrowed
from tdsl.lowering.vector.registers import has_states, is_state
from tdsl.lowering.vector.steps import in_one_step

FEWEST_LANES = 16
AHEAD_BYTES = 2048


def vectorize_totals(program: LoopProgram, machine: Machine) -> LoopProgram:
    """For loops whose states are all running totals. The steps that are left over stay scalar."""
    serials = itertools.count()  # one block may have several loops over the same states

    def visit(node: Node) -> Node | Block:
        if isinstance(node, For) and not node.to_vectorize and node.step == 1 and len(node.body) == 1:
            with suppress(NotVectorizable):
                return _in_vectors(node, {result.name for result in program.results}, machine, next(serials))
        return node

    if not machine.vector_bytes or not has_states(program):
        return program
    return replace(transform(program, node=visit), stage="vector")


def _in_vectors(loop: For, results: set[str], machine: Machine, serial: int) -> Block:
    (store,), t = loop.body, loop.variable
    writes = store.writes if isinstance(store, Store) else ()
    states = {load(w.memory, w.value.dtype, w.offset): w for w in writes if is_state(w.memory) and w.offset.is_const}
    outputs = Store(tuple(write for write in writes if write not in states.values()))
    totals = running_totals({state: write.value for state, write in states.items()})
    if not totals:
        return (loop,)
    widest = machine.vector_bytes // 2
    count = max(widest if any(_narrow_term(total, widest) for total in totals) else 0, FEWEST_LANES)
    lanes, as_loads, vectors = Lanes(t, count), dict[Expr, Expr](), dict[Expr, Expr]()
    befores, afters, lets = [], [], []
    for total in totals:
        name, dtype = total.state.attr[0], total.state.dtype
        before, after = (carried(f"{name}.{role}{serial}", dtype, count) for role in ("before", "after"))
        term = substitution(as_loads)(_narrow_term(total, count) or total.term)
        rounds = _rounds(total.op, substitution(vectors)(lanes.vector((term,))))
        lets.append(Let((after,), (apply(total.op, before, cast(rounds, dtype)),)))
        # `Lanes` sees these as loads, which move with the step.
        earlier = shuffle([before, after], [0, *range(count, 2 * count - 1)])
        for node, vector, role in ((total.state, earlier, "before"), (total.following, after, "after")):
            as_loads[node] = load(f"{name}.{role}", dtype, t)
            vectors[lanes.vector((as_loads[node],))] = vector
        befores.append(before)
        afters.append(after)
    written = in_one_step(transform(outputs, expr=substitution(as_loads)), t, count)
    lasts = tuple(shuffle([after], [count - 1] * count) for after in afters)
    body = (
        *(each for w in written.writes if w.memory in results for each in _ahead(w)),
        *lets,
        *storing(transform(written, expr=substitution(vectors)).writes),
        Assign(tuple(befores), lasts),
    )
    if lanes.assumed_small:
        raise NotVectorizable("its terms hold positions")
    floats = [total for total in totals if total.state.dtype.is_float and total.op == "add"]
    steps = reduce(minimum, (const(total.exact_steps) for total in floats), loop.stop - loop.start)
    stop = loop.start + steps // count * count
    kept = (replace(states[total.state], value=shuffle([before], [0])) for total, before in zip(totals, befores))
    start = Let(tuple(befores), tuple(splat(total.state, count) for total in totals))
    block = start, For(t, loop.start, stop, body, count), Store(tuple(kept)), replace(loop, start=stop)
    return (If(all_of(map(_starts_exact, floats)), block, (loop,)),) if floats else block


def _starts_exact(total: Running) -> Expr:
    state = total.state
    return eq(apply("floor", state), state) & le(apply("abs", state), const(float(total.exact_limit), state.dtype))


def _ahead(write: Write) -> list[Prefetch]:
    """A store that misses the cache holds up those behind it, which the next steps wait for."""
    size, lanes = write.value.dtype.itemsize, write.value.lanes
    starts = range(AHEAD_BYTES // size, AHEAD_BYTES // size + lanes, CACHE_LINE // size)
    is_dense = write.lane_offsets == tuple(range(lanes))
    return [Prefetch(write.memory, write.offset + start, is_near=True) for start in starts if is_dense]


def _narrow_term(total: Running, count: int) -> Expr | None:
    """In 16 bits, if the sum of so many fits them."""
    if total.op != "add" or total.state.dtype.bits <= 16:
        return None
    low, high = range_of(total.term)
    fitting = (dtype for dtype in (U16, S16) if contains(dtype, (low * count, high * count)))
    return next(filter(None, (narrowed(total.term, dtype) for dtype in fitting)), None)


def _rounds(op: str, vector: Expr) -> Expr:
    count, half = vector.lanes, 1
    while half < count:
        lower = [k // half * half - 1 if k & half else count + k for k in range(count)]
        others = vector if op in ("min", "max", "and", "or") else nothing(op, vector.dtype, count)
        vector, half = apply(op, vector, shuffle([vector, others], lower)), 2 * half
    return vector
