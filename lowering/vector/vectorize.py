"""Gives each innermost loop vector steps."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import gcd, lcm

from tdsl.lowering.analysis.cost import byte_cost
from tdsl.lowering.cpu.runs import row_store
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE, TRUE, all_of, apply, eq, le, lt, ne, select
from tdsl.lowering.ir.expr import Expr, load, var, walk
from tdsl.lowering.ir.loops import (
    IN_PLACE,
    Case,
    For,
    LoopProgram,
    Node,
    Runs,
    Step,
    Store,
    Sweep,
    Task,
    Write,
    descendants,
    expressions,
    transform,
)
from tdsl.lowering.ir.ops import REDUCING_OPS
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.machine import Machine
from tdsl.lowering.vector.lanes import SMALL_INDEX, Lanes, NotVectorizable, period_of
from tdsl.lowering.vector.step_sizes import element_sizes, is_contiguous, reads_under_a_block, unrolling

MAX_LANES = 1024
PART_LANES = 8  # the shortest vector


class CarriesAValue(NotVectorizable):
    """Each step needs the one before, as when the partial sums of a reduction are combined."""


def vectorize(kernel: LoopProgram, machine: Machine) -> LoopProgram:
    """Turns innermost loops into sweeps. Positions that no whole vector covers are left to a general, scalar body."""
    schedule = kernel.schedule
    if not machine.vector_bytes:
        if schedule.vector or schedule.unroll:
            raise Error("the c target leaves vector width and unrolling to the C compiler", schedule.at)
        return replace(kernel, stage="vector")
    in_runs = {case.body[0] for case in descendants(kernel) if isinstance(case, Case)}

    def swept(case: Case, at: Expr, once: bool) -> list[Case]:
        loop = case.body[0]
        with suppress(NotVectorizable):
            if isinstance(loop, For):
                return sweep(loop, at, case.test, kernel, machine, once)
        return [case]

    def visit(node: Node, once: bool) -> Node:
        if isinstance(node, Runs):
            return replace(node, cases=tuple(swept(case, node.variable, once)[0] for case in node.cases))
        if not isinstance(node, For) or node in in_runs or not (store := row_store(node)):
            return node
        at, case = var(f"{node.variable.attr}.at"), Case(TRUE, node.stop, (node,))
        cases = swept(case, at, once)
        if cases == [case]:
            return node
        from_the_start = transform(cases[0], expr=substitution({at: node.start}))
        if from_the_start.test is TRUE and from_the_start.stop is node.stop:
            return from_the_start.body[0]
        general = transform(store, expr=substitution({node.variable: at}))
        return Runs(at, node.start, node.stop, tuple(cases), (general,))

    nests = [nest for nest in kernel.passes if isinstance(nest, Task)]
    passes = (transform(nest, node=partial(visit, once=nest.work.is_const and not nest.shares)) for nest in nests)
    return replace(kernel, passes=tuple(passes), stage="vector")


def sweep(loop: For, at: Expr, test: Expr, kernel: LoopProgram, machine: Machine, once: bool = False) -> list[Case]:
    """The case that covers the loop from `at` onwards with vectors, and perhaps one for rows too short for that.

    A loop that does a little work `once` a call gets the least code.
    """
    x, store = loop.variable, row_store(loop)
    assert store
    exact = _must_be_exact(store, kernel)
    period = phases = period_of(expressions(store), x)
    if period > MAX_LANES:
        raise NotVectorizable("its indices repeat with too long a period")
    if period > 1 and any(node.op == "when" and node.args[0].uses(x) for node in walk(*expressions(store))):
        # Each phase becomes a channel of its own, in which the test is decided.
        copies = [transform(store, expr=substitution({x: x * period + phase})) for phase in range(period)]
        store, phases = Store(tuple(write for copy in copies for write in copy.writes)), 1
    bundles = _bundles(store, x, Lanes(x, phases, 1))
    small: list[Expr] = []

    def step(periods: int) -> Step:
        if periods * phases * max(map(len, bundles)) > MAX_LANES:
            if kernel.schedule.vector or kernel.schedule.unroll:
                raise Error(f"cannot make steps of more than {MAX_LANES} elements", kernel.schedule.at)
            raise NotVectorizable("its indices repeat with too long a period")
        lanes = Lanes(x, phases, periods)
        vectors = Store(tuple(_vector_write(bundle, lanes) for bundle in bundles))
        small.extend(lanes.assumed_small)
        return Step(periods, vectors)

    def case(*steps: Step) -> Case:
        first, last, least = at // period, loop.stop // period, steps[-1].length
        end = select(exact, first + (last - first) // least * least, last)
        are_small = [lt(-SMALL_INDEX, i) & lt(i, SMALL_INDEX) for i in small]
        fit = [substitute(is_small, {x: edge}) for is_small in are_small for edge in (first, last)]
        tests = all_of([test, eq(at % period, 0), le(first + least, last), *fit])
        return Case(tests, end * period, (Sweep(x, first, end, tuple(dict.fromkeys(steps)), exact),))

    sizes = element_sizes(store, x)
    native, fewest = machine.vector_bytes // min(sizes), machine.vector_bytes // max(sizes)
    whole = step(lcm(*(native // gcd(native, phases * len(bundle)) for bundle in bundles)))
    if reads_under_a_block(whole.store, x):
        whole = step(whole.length * 2)
    if wanted := kernel.schedule.vector:
        if wanted % ((machine.narrowest_vector_bytes or machine.vector_bytes) // max(sizes)):
            reason = f"{machine.name} holds {fewest} of these elements in a register"
            raise Error(f"cannot make vectors of {wanted}: {reason}", kernel.schedule.at)
        whole = step(lcm(whole.length, wanted // gcd(wanted, period)))
    main = step(whole.length * (1 if once else kernel.schedule.unroll or unrolling(store, whole, x, phases, machine)))
    # Where lanes are plain neighbours, the narrower types may fill just part of a register.
    in_parts = phases == 1 and len(bundles) == len(store.writes) and is_contiguous(whole.store)
    last = step(min(max(fewest, PART_LANES), whole.length)) if in_parts else whole
    cases = [case(last) if once else case(main, last)]
    if in_parts and last.length > PART_LANES and any(write.value.uses(x) for write in store.writes):
        cases.append(case(step(PART_LANES)))
    if (length := loop.stop - loop.start).is_const:
        cases = [each for each in cases if not substitute(each.test, {at: loop.stop - length}).equals(False)][:1]
    if not cases:
        raise NotVectorizable("the row is shorter than a vector")
    return cases


def _must_be_exact(store: Store, kernel: LoopProgram) -> Expr:
    """Whether repeating a step would change the result, because it reads what it writes."""
    accumulates = False
    for node in walk(*(write.value for write in store.writes)):
        distances = [node.args[0] - w.offset for w in store.writes if node.op == "load" and node.attr[0] == w.memory]
        accumulates = accumulates or bool(distances)
        near = [distance.attr for distance in distances if distance.is_const and abs(distance.attr) < MAX_LANES]
        if near and 0 not in near:
            raise CarriesAValue
    if accumulates and not all(write.value.op in ("min", "max") for write in store.writes):
        return TRUE
    kinds = {(parameter.dtype, parameter.shape) for parameter in kernel.parameters}
    results = {result.name for result in kernel.results if (result.dtype, result.shape) in kinds}
    return ne(var(IN_PLACE), 0) if any(write.memory in results for write in store.writes) else FALSE


def _bundles(store: Store, x: Expr, probe: Lanes) -> list[tuple[Write, ...]]:
    """Neighbouring channels that are computed alike share their vectors, and need no shuffle to be stored."""
    families: dict[tuple[str, Expr], list[Write]] = defaultdict(list)
    for write in store.writes:
        families[write.memory, index.split_constant(write.offset)[0]].append(write)
    bundles: list[tuple[Write, ...]] = []
    for family in families.values():
        family.sort(key=lambda write: index.constant_term(write.offset))
        line = probe.affine(tuple(write.offset for write in family))
        step = index.linear(family[0].offset, x)
        values = tuple(write.value for write in family)
        # One value in every channel is cheaper to compute once.
        is_repeated = len(set(values)) == 1 and byte_cost(values[0]) > 2 * values[0].dtype.itemsize
        is_gapless = line and step and step[0].equals(len(family)) and line[1] == tuple(range(len(line[1])))
        if is_gapless and not is_repeated:
            with suppress(NotVectorizable):
                probe.vector(values)
                bundles.append(tuple(family))
                continue
        bundles += [(write,) for write in family]
    return bundles


def _vector_write(bundle: tuple[Write, ...], lanes: Lanes) -> Write:
    first = bundle[0]
    if not first.offset.uses(lanes.x):
        total = load(first.memory, first.value.dtype, first.offset)
        if first.value is total:
            return first
        if first.value.op not in REDUCING_OPS or total not in first.value.args:
            raise NotVectorizable("every step writes the same element")
        a, b = first.value.args
        term = b if a is total else a
        part = Expr("horizontal", term.dtype, (lanes.vector((term,)),), first.value.op)
        return replace(first, value=apply(first.value.op, total, part))
    line = lanes.affine(tuple(write.offset for write in bundle))
    if line is None:
        raise NotVectorizable("the elements of the result's rows are not evenly spaced at a constant distance")
    return Write(first.memory, line[0], lanes.vector(tuple(write.value for write in bundle)), line[1])
