"""Cuts each row into runs on which every index is a straight line, so borders and tiles cost once a run.

for x from 0 to W                          y@(0) = a@(0)
  y@(x) = a@(max(x - 1, 0))        ->      for x from 1 to W: y@(x) = a@(x - 1)
"""

from dataclasses import replace
from functools import reduce
from itertools import islice

from tdsl.lowering.analysis.cost import cost, typical
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.cpu.regimes import NARROW, Regime, Regimes, assuming, reduced_axes
from tdsl.lowering.ir.build import FALSE, TRUE, all_of, ceil_div, eq, le, lt, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.layout import SHORT_ROW
from tdsl.lowering.ir.loops import Block, Case, For, If, LoopProgram, Node, Runs, Store, Task, expressions, transform
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import program_facts
from tdsl.lowering.vector.registers import is_state

MAX_CASES = 12
MAX_BORDER, MAX_BORDER_COST = 32, 400  # of the positions that are written out at one end of a row
MAX_ROW_TESTS = 4  # nested around one row, each with a copy of it for either outcome
LOOP_COST, UNDECIDED_COST = 4, 1000  # added to a copy's cost; the second if a test is still left in it
SPARE_COST = 40  # the copies together may cost this much more than two would

Middle = dict[Expr, int]  # a typical value of each variable


def split_runs(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Moves tests that hold for a whole row out of it, and cuts rows that have clamps, tests or divisions."""
    required = program_facts(program)

    def split(task: Task) -> Task:
        facts = required.given(*(le(0, s.start) & le(s.stop, s.extent) for s in task.shares))
        middle = {s.start: 0 for s in task.shares} | {s.stop: typical(s.extent) for s in task.shares}
        buffers = tuple(replace(each, body=_visit(each.body, required, {})) for each in task.line_buffers)
        return replace(task, line_buffers=buffers, body=_visit(task.body, facts, middle))

    return replace(program, passes=tuple(split(each) for each in program.passes if isinstance(each, Task)))


def _visit(block: Block, facts: Facts, middle: Middle) -> Block:
    def visit(node: Node) -> Block:
        if isinstance(node, If):
            then, otherwise = facts.given(node.test), facts.given(~node.test)
            for key, extent in _bounded_by(node.test):
                middle.setdefault(key, typical(extent) // 2)
            return (If(node.test, _visit(node.then, then, middle), _visit(node.otherwise, otherwise, middle)),)
        if not isinstance(node, For) or node.is_one_step:
            return (node,)
        inside = facts.given(le(node.start, node.variable), le(node.variable + 1, node.stop))
        within = middle | {node.variable: typical(node.start + node.stop, middle) // 2}
        if (node.to_vectorize or _steps_states(node)) and isinstance(store := node.body[0], Store):
            return _unswitch(node, store, inside, within)
        return (replace(node, body=_visit(node.body, inside, within)),)

    return tuple(each for node in block for each in visit(node))


def _steps_states(loop: For) -> bool:
    """Whether it is the loop of a recurrence, in which no index or guard depends on data, which a state could move."""
    writes = loop.body[0].writes if len(loop.body) == 1 and isinstance(loop.body[0], Store) else ()
    if loop.step != 1 or not any(is_state(write.memory) and write.offset.is_const for write in writes):
        return False
    nodes = list(walk(*expressions(loop)))
    deciding = (*(node for node in nodes if node.dtype is INDEX), *(n.args[0] for n in nodes if n.op == "when"))
    return not any(node.reads_memory for node in deciding)


def _bounded_by(test: Expr) -> list[tuple[Expr, Expr]]:
    """The keys of a line buffer and their extents, from the test that its line exists."""
    return [(node.args[0], node.args[1]) for node in walk(test) if node.op == "lt" and node.args[0].op == "var"]


def _row_tests(store: Store, x: Expr) -> list[Expr]:
    """Tests that choose between values and do not change along the row."""
    tests = [node.args[0] for node in walk(*expressions(store)) if node.op in ("select", "when") and node.uses(x)]
    moving = (x, *reduced_axes(store))
    parts = walk(*tests, operands=lambda n: n.args if n.op in ("and", "or", "not") and n.uses_any(moving) else ())
    steady = [part for part in parts if not part.uses_any(moving) and not part.reads_memory]
    # The one guard that reads memory is a flag for the whole call.
    flags = [node.args[0] for node in walk(*expressions(store)) if node.op == "when" and not node.args[0].free]
    return [*steady, *(flag for flag in flags if flag.op == "cast")]


def _unswitch(loop: For, store: Store, facts: Facts, middle: Middle) -> Block:
    x = loop.variable
    room = 2 * cost(*expressions(store)) + SPARE_COST

    def tree(store: Store, facts: Facts, depth: int) -> Node | None:
        """Every outcome of the tests, if there is room for that much code. The rows in it are still to be split."""
        nonlocal room
        tests = _row_tests(store, x)
        if not tests or not depth:
            room -= cost(*expressions(store)) + (UNDECIDED_COST if tests else LOOP_COST)
            return replace(loop, body=(store,)) if room >= 0 else None
        arms = []
        for outcome, known in ((TRUE, facts.given(tests[0])), (FALSE, facts.given(~tests[0]))):
            if not (arm := tree(assuming(store, {tests[0]: outcome}, known), known, depth - 1)):
                return None
            arms.append((arm,))
        return If(tests[0], *arms)

    tests = _row_tests(store, x)
    if not tests:
        return _runs(loop, store, facts, middle)
    if every_outcome := tree(store, facts, MAX_ROW_TESTS):
        return _visit((every_outcome,), facts, middle)
    usual = {test: const(typical(test, middle), BOOL) for test in tests}
    test = all_of(test if outcome.attr else ~test for test, outcome in usual.items())
    known = facts.given(test)
    return (If(test, _runs(loop, assuming(store, usual, known), known, middle), _runs(loop, store, facts, middle)),)


def _runs(loop: For, store: Store, facts: Facts, middle: Middle) -> Block:
    x, at = loop.variable, var(f"{loop.variable.attr}.at")
    is_fixed = loop.start.is_const and loop.stop.is_const
    regimes: list[Regime] = []
    for regime in islice(Regimes(loop, at, store, middle, 0 if is_fixed else NARROW).of(store, facts), MAX_CASES):
        if not regime.limits:
            return (replace(loop, body=(store,)),)
        is_interior = not regimes and not any(rest.uses(at) for _, rest in regime.limits)
        if is_interior and is_fixed and (whole := _if_whole(loop, store, regime, facts, middle)):
            return whole
        has_borders = is_interior and loop.to_vectorize and not (is_fixed and loop.is_minor)
        if has_borders and (block := _with_borders(loop, store, regime, facts)):
            return block
        regimes.append(regime)
    here, cases = facts.given(le(loop.start, at), le(at + 1, loop.stop)), []
    for limits, straight in regimes:
        stop = here.simplify(reduce(minimum, (rest // -slope + 1 for slope, rest in limits if slope < 0), loop.stop))
        test = here.simplify(all_of(le(0, slope * at + rest) for slope, rest in limits))
        cases.append(Case(test, stop, (replace(loop, start=at, stop=stop, body=(straight,)),)))
    runs = Runs(at, loop.start, loop.stop, tuple(cases), (transform(store, expr=substitution({x: at})),))
    return (is_fixed and _written_out(runs)) or (runs,)


def _if_whole(loop: For, store: Store, interior: Regime, facts: Facts, middle: Middle) -> Block | None:
    """A short row that is mostly one run, as all tiles are but the last, is then a loop of constant length."""
    ends = (loop.start, loop.stop - 1)
    test = facts.simplify(all_of(le(0, slope * end + rest) for slope, rest in interior.limits for end in ends))
    if loop.is_minor or loop.stop.attr - loop.start.attr > SHORT_ROW or test.reads_memory or not typical(test, middle):
        return None
    others = _runs(replace(loop, is_minor=True), store, facts, middle)
    return (If(test, (replace(loop, body=(interior.store,)),), others),)


def _written_out(runs: Runs) -> Block | None:
    """One run after another, if they are few and the same in every row."""
    block: Block = ()
    at = runs.start
    while at.attr < runs.stop.attr and len(block) <= MAX_CASES:
        tests = [substitute(case.test, {runs.variable: at}) for case in runs.cases]
        case = next((case for case, test in zip(runs.cases, tests) if test is TRUE), None)
        if case is None or not (stop := substitute(case.stop, {runs.variable: at})).is_const:
            return None
        block, at = block + tuple(transform(node, expr=substitution({runs.variable: at})) for node in case.body), stop
    return block if at is runs.stop else None


def _with_borders(loop: For, store: Store, interior: Regime, facts: Facts) -> Block | None:
    """The interior, and the few positions either side of it written out, each simplified for its place."""
    x, start, stop = loop.variable, loop.start, loop.stop
    first = reduce(maximum, (ceil_div(-rest, slope) for slope, rest in interior.limits if slope > 0), const(0))
    ends = [rest // -slope + 1 for slope, rest in interior.limits if slope < 0]
    end = reduce(minimum, ends) if ends else stop
    if not first.is_const or end.reads_memory or any(slope == 0 for slope, _ in interior.limits):
        return None
    after = next((n for n in range(MAX_BORDER + 1) if facts.at_most(stop, end + n)), MAX_BORDER + 1)
    if (widest := max(first.attr, after)) > MAX_BORDER or widest * cost(*expressions(store)) > MAX_BORDER_COST:
        return None
    outside = Facts(tuple(gap for gap in facts.known if not gap.uses(x)))
    known, low, high = outside.given(lt(first, end)), maximum(start, first), minimum(stop, end)

    def border(test: Expr, origin: Expr, count: int) -> Block:
        stores = [assuming(store, {x: origin + k}, known) for k in range(count)]
        return (If(test, (Store(tuple(w for each in stores for w in each.writes), is_border=True),)),) if count else ()

    fits, is_whole = lt(low, high) & (eq(start, 0) | le(first, start)), eq(stop, end + after)
    row = replace(loop, start=low, stop=high, body=(interior.store,))
    body = *border(lt(start, first), const(0), first.attr), row, *border(is_whole, end, after)
    # A row that is all border, or a thread's part of one that starts or stops within a border.
    rest = For(x, outside.simplify(select(fits, select(is_whole, stop, high), start)), stop, (store,))
    fits = outside.simplify(fits)
    return None if fits is FALSE else body if fits is TRUE and rest.start is stop else (If(fits, body), rest)
