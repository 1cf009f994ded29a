"""Gives each innermost loop vector steps."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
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
    Nest,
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
from tdsl.lowering.ir.types import BOOL, F32, F64, INDEX
from tdsl.lowering.machine import BLOCK_BYTES, CACHE_LINE, Machine
from tdsl.lowering.passes.lanes import Lanes, NotVectorizable, period_of
from tdsl.lowering.passes.runs import row_store

MAX_LANES = 1024
PART_LANES = 8  # the shortest vector
STEP_INSTRUCTIONS = 128  # unrolling stops short of this
REDUCED_AT_ONCE = 16  # vectors
LONG_CHAIN, LONG_CHAINS_AT_ONCE = 8, 4  # past so many instructions for a vector, their constants need registers too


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
        return Runs(
            at, node.start, node.stop, tuple(cases), (transform(store, expr=substitution({node.variable: at})),)
        )

    trees = Rewriter(_join_neighbours)
    nests = [nest for nest in kernel.passes if isinstance(nest, Nest)]
    passes = (transform(nest, node=partial(visit, once=nest.work.is_const and not nest.shares)) for nest in nests)
    kernel = replace(kernel, passes=tuple(passes))
    return replace(transform(kernel, expr=lambda root: _with_horizontals(root, trees, machine)), stage="vector")


def sweep(loop: For, at: Expr, test: Expr, kernel: Kernel, machine: Machine, once: bool = False) -> list[Case]:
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
            raise NotVectorizable("its indices repeat with too long a period")
        lanes = Lanes(x, phases, periods)
        vectors = Store(tuple(_vector_write(bundle, lanes) for bundle in bundles))
        small.extend(lanes.assumed_small)
        return Step(periods, vectors)

    def case(*steps: Step) -> Case:
        first, last, least = at // period, loop.stop // period, steps[-1].length
        end = select(exact, first + (last - first) // least * least, last)
        fit = [substitute(lt(-(1 << 30), i) & lt(i, 1 << 30), {x: edge}) for i in small for edge in (first, last)]
        tests = all_of([test, eq(at % period, 0), le(first + least, last), *fit])
        return Case(tests, end * period, (Sweep(x, first, end, tuple(dict.fromkeys(steps)), exact),))

    sizes = _element_sizes(store, x)
    native, fewest = machine.vector_bytes // min(sizes), machine.vector_bytes // max(sizes)
    whole = step(lcm(*(native // gcd(native, phases * len(bundle)) for bundle in bundles)))
    if _reads_under_a_block(whole.store, x):
        whole = step(whole.length * 2)
    if wanted := kernel.schedule.vector:
        if wanted % fewest:
            reason = f"{machine.name} holds {fewest} of these elements in a register"
            raise Error(f"cannot make vectors of {wanted}: {reason}", kernel.schedule.at)
        whole = step(lcm(whole.length, wanted // gcd(wanted, period)))
    main = step(whole.length * (1 if once else kernel.schedule.unroll or _unrolling(store, whole, x, phases, machine)))
    # Where lanes are plain neighbours, the narrower types may fill just part of a register.
    in_parts = phases == 1 and len(bundles) == len(store.writes) and _is_contiguous(whole.store)
    last = step(min(max(fewest, PART_LANES), whole.length)) if in_parts else whole
    cases = [case(last) if once else case(main, last)]
    if in_parts and last.length > PART_LANES and any(write.value.uses(x) for write in store.writes):
        cases.append(case(step(PART_LANES)))
    if (length := loop.stop - loop.start).is_const:
        cases = [each for each in cases if not substitute(each.test, {at: loop.stop - length}).equals(False)][:1]
    if not cases:
        raise NotVectorizable("the row is shorter than a vector")
    return cases


def _element_sizes(store: Store, x: Expr) -> list[int]:
    moving = [node for node in walk(*expressions(store)) if node.uses(x)]
    sizes = [node.dtype.itemsize for node in moving if node.dtype not in (BOOL, INDEX) or node.op == "load"]
    counts_in_32_bits = any(node.op == "cast" and node.args[0].dtype is INDEX for node in moving)
    return [*sizes, *(write.value.dtype.itemsize for write in store.writes), *[4] * counts_in_32_bits]


def _is_contiguous(store: Store) -> bool:
    nodes = list(walk(*expressions(store)))
    patterns = [*(write.lane_offsets for write in store.writes), *(n.attr[1] for n in nodes if n.op == "load")]
    is_plain = not any(node.op in ("gather", "horizontal") for node in nodes)
    return is_plain and all(offsets == tuple(range(len(offsets))) for offsets in patterns)


def _reads_under_a_block(store: Store, x: Expr) -> bool:
    """Shuffles take their bytes from whole blocks, and may not read beyond what is used."""
    loads = [node for node in walk(*expressions(store)) if node.op == "load" and node.lanes > 1 and node.uses(x)]
    spans: dict[tuple[str, Expr], list[int]] = defaultdict(list)
    for node in loads:
        first = index.constant_term(node.args[0])
        ends = first + min(node.attr[1]), first + max(node.attr[1]) + 1
        spans[node.attr[0], node.args[0] - first] += [end * node.dtype.itemsize for end in ends]
    return any(max(span) - min(span) < BLOCK_BYTES for span in spans.values())


def _unrolling(store: Store, whole: Step, x: Expr, phases: int, machine: Machine) -> int:
    """Enough vectors to hide latency and to fill a cache line, while they fit the registers."""
    positions = whole.length * phases / machine.vector_bytes
    values = [write.value for write in store.writes]
    registers = positions * len(set(values)) * max(_element_sizes(store, x))
    instructions = max(positions * byte_cost(*values), 1)
    reduces = not any(write.offset.uses(x) for write in store.writes)
    room = min((REDUCED_AT_ONCE if reduces else machine.registers // 4) / registers, STEP_INSTRUCTIONS / instructions)
    if not reduces and instructions > LONG_CHAIN * registers:
        room = min(room, LONG_CHAINS_AT_ONCE / registers)
    slope = index.divide(whole.store.writes[0].offset, x)[0]
    line = CACHE_LINE // gcd(CACHE_LINE, index.content(slope) * whole.length * values[0].dtype.itemsize)
    fills_a_line = line if not reduces and line * instructions <= 2 * STEP_INSTRUCTIONS else 1
    return max(1 << max(int(room).bit_length() - 1, 0), fills_a_line)


def _must_be_exact(store: Store, kernel: Kernel) -> Expr:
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
    if node.op not in REDUCING_OPS or node.lanes > 1 or node.dtype not in (F32, F64):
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
