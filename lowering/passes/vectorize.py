"""Gives each innermost loop vector steps."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from math import gcd, lcm

from tdsl.lowering.errors import Error
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE, TRUE, all_of, apply, eq, le, lt, ne, select
from tdsl.lowering.ir.cost import byte_cost
from tdsl.lowering.ir.expr import Expr, load, var, walk
from tdsl.lowering.ir.loops import (
    IN_PLACE,
    Case,
    For,
    Kernel,
    Node,
    Runs,
    Step,
    Store,
    Sweep,
    Write,
    descendants,
    expressions,
    transform,
)
from tdsl.lowering.ir.ops import REDUCING_OPS
from tdsl.lowering.ir.rewrite import Rewriter, substitute, substitution
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.machine import Machine
from tdsl.lowering.passes.lanes import Lanes, NotVectorizable, period_of
from tdsl.lowering.passes.runs import row_store

MAX_LANES = 1024
STEP_INSTRUCTIONS = 128  # unrolling stops short of this


class CarriesAValue(NotVectorizable):
    """Each step needs the one before, as when the partial sums of a reduction are combined."""


def vectorize(kernel: Kernel, machine: Machine) -> Kernel:
    """Turns innermost loops into sweeps. Positions that no whole vector covers are left to a general, scalar body."""
    schedule = kernel.schedule
    if not machine.vector_bytes:
        if schedule.vector or schedule.unroll:
            raise Error("the c target leaves vector width and unrolling to the C compiler", schedule.at)
        return replace(kernel, stage="vector")
    in_runs = {case.body[0] for case in descendants(kernel) if isinstance(case, Case)}

    def swept(case: Case, at: Expr) -> Case:
        loop = case.body[0]
        with suppress(NotVectorizable):
            if isinstance(loop, For):
                return sweep(loop, at, case.test, kernel, machine)
        return case

    def visit(node: Node) -> Node:
        if isinstance(node, Runs):
            return replace(node, cases=tuple(swept(case, node.variable) for case in node.cases))
        if isinstance(node, For) and node not in in_runs and (store := row_store(node)):
            at = var(f"{node.variable.attr}.at")
            case = Case(TRUE, node.stop, (node,))
            if (vector := swept(case, at)) is not case:
                general = transform(store, expr=substitution({node.variable: at}))
                return Runs(at, node.start, node.stop, (vector,), (general,))
        return node

    trees = Rewriter(_join_neighbours)
    kernel = transform(kernel, node=visit)
    return replace(transform(kernel, expr=lambda root: _with_horizontals(root, trees, machine)), stage="vector")


def sweep(loop: For, at: Expr, test: Expr, kernel: Kernel, machine: Machine) -> Case:
    """The case that covers the loop from `at` onwards with vectors."""
    x, store = loop.variable, row_store(loop)
    assert store
    accumulates = _accumulates(store, x)
    period = period_of(expressions(store), x)
    if period > MAX_LANES:
        raise NotVectorizable("its indices repeat with too long a period")
    phases = period
    if any(node.op == "when" and node.args[0].uses(x) for node in walk(*expressions(store))) and period > 1:
        # Each phase becomes a channel of its own, in which the test is decided.
        copies = [transform(store, expr=substitution({x: x * period + phase})) for phase in range(period)]
        store, phases = Store(tuple(write for copy in copies for write in copy.writes)), 1

    bundles = _bundles(store, x, Lanes(x, phases, 1))
    sizes = [
        n.dtype.itemsize
        for n in walk(*(w.value for w in store.writes))
        if (n.uses(x) and n.dtype not in (BOOL, INDEX)) or (n.op == "load" and n.uses(x))
    ]
    sizes += [write.value.dtype.itemsize for write in store.writes]
    if any(node.op == "cast" and node.args[0].dtype is INDEX and node.uses(x) for node in walk(*expressions(store))):
        sizes.append(4)
    native = machine.vector_bytes // min(sizes)
    count = lcm(*(native // gcd(native, phases * len(bundle)) for bundle in bundles))
    if wanted := kernel.schedule.vector:
        if wanted % (machine.vector_bytes // max(sizes)):
            reason = f"{machine.name} holds {machine.vector_bytes // max(sizes)} of these elements in a register"
            raise Error(f"cannot make vectors of {wanted}: {reason}", kernel.schedule.at)
        count = lcm(count, wanted // gcd(wanted, period))
    if count * phases * max(map(len, bundles)) > MAX_LANES:
        raise NotVectorizable("its indices repeat with too long a period")
    if (length := loop.stop - loop.start).is_const and length.attr < count * period:
        raise NotVectorizable("the row is shorter than a vector")

    registers = count * phases * len(store.writes) * max(sizes) / machine.vector_bytes
    instructions = count * phases * byte_cost(*(write.value for write in store.writes)) / machine.vector_bytes
    reduces = not any(write.offset.uses(x) for write in store.writes)
    room = min(
        (machine.registers if reduces else machine.registers // 4) / registers, STEP_INSTRUCTIONS / max(instructions, 1)
    )
    unroll = kernel.schedule.unroll or 1 << max(int(room).bit_length() - 1, 0)
    steps, small = [], []
    for periods in dict.fromkeys((count * unroll, count)):
        lanes = Lanes(x, phases, periods)
        steps.append(Step(periods, Store(tuple(_vector_write(bundle, lanes) for bundle in bundles))))
        small += lanes.assumed_small

    results = {result.name for result in kernel.results}
    overwrites = any(write.memory in results for write in store.writes)
    exact = TRUE if accumulates else ne(var(IN_PLACE), 0) if overwrites else FALSE
    first, last = at // period, loop.stop // period
    end = select(exact, first + (last - first) // count * count, last)
    fit = [substitute(lt(-(1 << 30), i) & lt(i, 1 << 30), {x: edge}) for i in small for edge in (first, last)]
    test = all_of([test, eq(at % period, 0), le(first + count, last), *fit])
    return Case(test, end * period, (Sweep(x, first, end, tuple(steps), exact),))


def _accumulates(store: Store, x: Expr) -> bool:
    """Whether the store reads what it writes, so that no step may be repeated."""
    found = False
    for node in walk(*(write.value for write in store.writes)):
        distances = [node.args[0] - w.offset for w in store.writes if node.op == "load" and node.attr[0] == w.memory]
        found = found or bool(distances)
        if (
            distances
            and not any(d.equals(0) for d in distances)
            and any(d.is_const and abs(d.attr) < MAX_LANES for d in distances)
        ):
            raise CarriesAValue
    return found


def _bundles(store: Store, x: Expr, probe: Lanes) -> list[tuple[Write, ...]]:
    """Neighbouring channels that are computed alike share their vectors, and need no shuffle to be stored."""
    families: dict[tuple[str, Expr], list[Write]] = defaultdict(list)
    for write in store.writes:
        families[write.memory, write.offset - index.constant_term(write.offset)].append(write)
    bundles: list[tuple[Write, ...]] = []
    for family in families.values():
        family.sort(key=lambda write: index.constant_term(write.offset))
        line = probe.affine(tuple(write.offset for write in family))
        step = index.linear(family[0].offset, x)
        if line and step and step[0].equals(len(family)) and line[1] == tuple(range(len(line[1]))):
            with suppress(NotVectorizable):
                # One value in every channel is cheaper to compute once.
                if (
                    len({write.value for write in family}) > 1
                    or byte_cost(family[0].value) <= 2 * family[0].value.dtype.itemsize
                ):
                    probe.vector(tuple(write.value for write in family))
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
        term = first.value.args[first.value.args[0] is total]
        part = Expr("horizontal", term.dtype, (lanes.vector((term,)),), first.value.op)
        return replace(first, value=apply(first.value.op, total, part))
    line = lanes.affine(tuple(write.offset for write in bundle))
    if line is None:
        raise NotVectorizable("the elements of the result's rows are not evenly spaced at a constant distance")
    return Write(first.memory, line[0], lanes.vector(tuple(write.value for write in bundle)), line[1])


def _join_neighbours(node: Expr) -> Expr | None:
    """Two trees over equally many consecutive elements, one right after the other, are one tree."""
    if node.op not in REDUCING_OPS or node.lanes > 1 or not node.dtype.is_float:
        return None
    a, b = (arg.args[0] if arg.op == "horizontal" and arg.attr == node.op else arg for arg in node.args)
    is_run = a.op == b.op == "load" and a.attr == b.attr and a.attr[1] == tuple(range(a.lanes))
    if is_run and (b.args[0] - a.args[0]).equals(a.lanes):
        return Expr(
            "horizontal", node.dtype, (load(a.attr[0], a.dtype, a.args[0], tuple(range(2 * a.lanes))),), node.op
        )
    return None


def _with_horizontals(root: Expr, trees: Rewriter, machine: Machine) -> Expr:
    if root.lanes > 1 or not root.dtype.is_float:
        return root
    tree = trees(root)
    return (
        tree if tree.op == "horizontal" and tree.args[0].lanes * tree.dtype.itemsize >= machine.vector_bytes else root
    )
