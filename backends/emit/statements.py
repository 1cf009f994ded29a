"""The loop tree as C statements."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from itertools import zip_longest
from math import gcd

from tdsl.backends.emit.code import Writer
from tdsl.backends.emit.prefetches import READ, WRITE, WRITE_BESIDE_STREAMS, Lines, lines_read, lines_written
from tdsl.backends.emit.select import Selector
from tdsl.backends.emit.stores import Statement, select_store, select_values
from tdsl.lowering.analysis.cost import certain_operands, cost
from tdsl.lowering.errors import CompilerBug
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import (
    Assign,
    Block,
    Fetch,
    For,
    If,
    Let,
    LineBuffer,
    Prefetch,
    Runs,
    Step,
    Store,
    Sweep,
    expressions,
    transform,
)
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import U8
from tdsl.lowering.machine import CACHE_LINE

# A shorter row is not worth the extra step that brings its stores into line.
ALIGNED_FROM_BYTES = 512
COPIED_COST = 8  # a short step with less is written twice, so that a short row passes by all the rest
HELD_AT_ONCE = 12  # values of a store, beyond which the registers run out
WRITTEN_AT_ONCE = 4  # of those, so that neighbours can still be stored as pairs

Fills = Mapping[str, tuple[LineBuffer, str]]  # each cache, with the function that computes a row of it


class Statements:
    def __init__(
        self,
        writer: Writer,
        selector: Selector,
        sizes: Mapping[str, Expr],
        fills: Fills,
        streamed: set[str],
        in_place: set[str],
        far: set[str],
    ) -> None:
        """`sizes` is as for `select_store`. Stores to the `streamed` memories may bypass the CPU's cache, and those
        `in_place` may be a parameter's memory too. The `far` ones are seldom in the first-level cache."""
        self.in_place, self.far = in_place, far
        self.row: Expr | None = None  # the variable of the innermost `For`
        self.writer, self.selector, self.sizes, self.fills, self.streamed = writer, selector, sizes, fills, streamed

    def select(self, store: Store) -> list[Statement]:
        return select_store(store, self.selector, self.sizes)

    def text(self, *scalars: Expr) -> list[str]:
        return self.writer.values(*map(self.selector.scalar, scalars))

    def block(self, block: Block) -> None:
        writer = self.writer
        for node, following in zip_longest(block, block[1:]):
            if isinstance(node, Store):
                if node.is_border:
                    writer.line("/* A narrow border. */")
                self.store(self.select(node))
            elif isinstance(node, Let | Assign):
                self.assign(node)
                if isinstance(node, Assign) and isinstance(following, Assign) and self.fills_registers(node):
                    writer.line('__asm__(""); /* There are no registers for the next term to start early. */')
            elif isinstance(node, For):
                name, (start, stop) = writer.names.of(node.variable.attr), self.bounds(node.start, node.stop)
                advance = f"{name}++" if node.step == 1 else f"{name} += {node.step}"
                outer, self.row = self.row, node.variable
                with writer.block(f"for (int64_t {name} = {start}; {name} < {stop}; {advance})"):
                    if _is_one_vector_store(node.body):
                        self.prefetch(self.written(Step(node.step, node.body), node.variable), WRITE)
                    self.block(node.body)
                self.row = outer
            elif isinstance(node, If):
                with writer.block(f"if ({self.text(node.test)[0]})"):
                    self.block(node.then)
                if node.otherwise:
                    with writer.block("else"):
                        self.block(node.otherwise)
            elif isinstance(node, Runs):
                self.runs(node)
            elif isinstance(node, Sweep):
                self.sweep(node)
            elif isinstance(node, Prefetch):
                (element,) = writer.values(self.selector.element(node.memory, U8, node.offset))
                writer.line(f"__builtin_prefetch(&{element}, 0, {3 if node.is_near else 2});")
            elif isinstance(node, Fetch):
                self.fetch(node)
            else:
                raise CompilerBug(f"a CPU has no {type(node).__name__}")

    def assign(self, node: Let | Assign) -> None:
        selected = select_values(node.values, self.selector, self.sizes)
        pairs = [
            (variable, self.selector.isa.reinterpret(register, value.dtype) if value.lanes > 1 else register)
            for carried, value, registers in zip(node.variables, node.values, selected)
            for variable, register in zip(self.selector.variables(carried), registers)
        ]
        for (variable, value), text in zip(pairs, self.writer.values(*(value for _, value in pairs))):
            name, kind = variable.attr
            if value.lanes > 1 and kind != self.selector.isa.register_type(variable.dtype):
                text = f"({kind}){text}"
            self.writer.line(f"{f'{kind} ' if isinstance(node, Let) else ''}{self.writer.names.of(name)} = {text};")

    def fills_registers(self, node: Assign) -> bool:
        return sum(len(self.selector.variables(each)) for each in node.variables) > HELD_AT_ONCE

    def bounds(self, *limits: Expr) -> list[str]:
        """Each as a name or a number, so that it is evaluated once."""
        texts = self.text(*limits)
        for k, text in enumerate(texts):
            if not re.fullmatch(r"\w+", text):
                texts[k] = self.writer.names.fresh("bound")
                self.writer.line(f"const int64_t {texts[k]} = {text};")
        return texts

    def runs(self, runs: Runs) -> None:
        writer = self.writer
        at, (start, stop) = writer.names.of(runs.variable.attr), self.bounds(runs.start, runs.stop)
        with writer.block(f"for (int64_t {at} = {start}; {at} < {stop};)"):
            before = writer.names.fresh("from")
            writer.line(f"const int64_t {before} = {at};")
            for number, case in enumerate(runs.cases):
                (test,) = self.text(case.test)
                with writer.block(f"if ({at} < {stop} && ({test}))" if number else f"if ({test})"):
                    writer.line("/* A run: every index is a straight line. */")
                    (end,) = self.bounds(case.stop)
                    self.block(case.body)
                    writer.line(f"{at} = {end};")
                writer.forget(runs.variable)
            with writer.block(f"if ({at} == {before})"):
                writer.line("/* One position of a border. */")
                self.block(runs.general)
                writer.line(f"{at}++;")

    def sweep(self, sweep: Sweep) -> None:
        writer, x = self.writer, self.writer.names.of(sweep.variable.attr)
        main, shortest = sweep.steps[0], sweep.steps[-1].length
        last = self.select(sweep.steps[-1].store)
        usual, rare = _without_rare_cases(main.store) if len(sweep.steps) > 1 else (None, [])
        statements = self.select(usual) if usual else []
        leave = [self.selector.any_lane(rare)] if rare else []
        roots = [*leave, *(operand for statement in (*statements, *last) for operand in statement.operands)]
        writer.hoist(roots, sweep.variable, {write.memory for write in main.store.writes})
        start, stop = self.bounds(sweep.start, sweep.stop)
        aligns = bool(statements) and self.may_align(sweep, statements)

        def short_steps(end: str) -> None:
            overlap = f"{x} = tdsl_min({x}, {end} - {shortest}); /* The last step overlaps the one before. */"
            with ExitStack() as loops:
                if statements:
                    loops.enter_context(writer.block(f"for (; {x} < {end}; {x} += {shortest})"))
                    writer.line(overlap)
                else:
                    # These are all the steps, so the C compiler must see them advance evenly.
                    loops.enter_context(writer.block(f"while ({x} < {end})"))
                    writer.line(overlap)
                    loops.enter_context(writer.block(f"for (; {x} <= {end} - {shortest}; {x} += {shortest})"))
                self.block(sweep.steps[-1].body[:-1])
                self.prefetch(self.written(sweep.steps[-1], sweep.variable), WRITE_BESIDE_STREAMS if aligns else WRITE)
                self.store(last)

        def pairs_of_short_steps() -> None:
            """Each pair fills a line."""
            with writer.block(f"while ({x} <= {stop} - {2 * shortest})"):
                self.prefetch(self.written(sweep.steps[-1], sweep.variable), WRITE_BESIDE_STREAMS)
                for _ in range(2):
                    with writer.block(""):
                        self.block(sweep.steps[-1].body[:-1])
                        self.store(last)
                    writer.line(f"{x} += {shortest};")
                    writer.forget(sweep.variable)

        def long_steps() -> str:
            streams = self.may_stream(statements) if aligns else None
            writer.forget(sweep.variable)
            # The tail must not overlap a line that was streamed.
            spare = f" - ({streams} && ({stop} - {x}) % {main.length} ? {shortest} : 0)" if streams else ""
            limit = writer.names.fresh("limit")
            is_whole, read = lines_read(sweep, self.row, self.far) if streams else (FALSE, [])
            reads_ahead = f"stream && {self.text(is_whole)[0]}".removesuffix(" && 1")
            # An end that the steps meet exactly lets the C compiler count on a pointer.
            writer.line(f"const int64_t {limit} = {x} + ({stop} - {x}{spare}) / {main.length} * {main.length};")
            with writer.block(f"for (; {x} < {limit}; {x} += {main.length})"):
                self.block(main.body[:-1])
                for test in writer.keep(*leave):
                    writer.line(f"if ({test}) break; /* The short steps have the code for rare values. */")
                self.prefetch(self.written(main, sweep.variable), WRITE, streams and f"!{streams}")
                self.prefetch(read, READ, reads_ahead)
                self.store(statements, streams)
            return limit

        def head() -> str:
            """Where the first short steps end."""
            until = writer.names.fresh("until")
            writer.line(f"int64_t {until} = {x};")
            if aligns:
                self.align(sweep, statements, until, stop)
            return until

        with writer.block(""):
            writer.line(f"int64_t {x} = {start};")
            if not (aligns or leave):
                if statements:
                    long_steps()
                short_steps(stop)
            elif not leave and cost(*expressions(sweep.steps[-1].store)) <= COPIED_COST:
                with writer.block(f"if ({stop} - {x} >= {max(main.length, ALIGNED_FROM_BYTES // _pitch(sweep))})"):
                    short_steps(head())
                    long_steps()
                if 2 * shortest * _pitch(sweep) == CACHE_LINE:
                    pairs_of_short_steps()
                short_steps(stop)
            else:
                until = head()
                with writer.block("for (;;)"):
                    short_steps(until)
                    writer.line(f"if ({x} >= {stop}) break;")
                    limit = long_steps()
                    following = f"{x} < {limit} ? {x} + {main.length} : {stop}" if leave else stop
                    writer.line(f"{until} = {following};")

    def written(self, step: Step, x: Expr) -> list[Lines]:
        return lines_written(step, x, self.far) if self.selector.isa.WRITES_AHEAD else []

    def prefetch(self, every: Sequence[Lines], code: str, test: str | None = None) -> None:
        with self.writer.block(f"if ({test})") if test and every else nullcontext():
            if test and every:
                self.writer.line('__asm__ volatile("" :); /* Or gcc would prefetch before the test. */')
            for lines in every:
                (element,) = self.writer.values(self.selector.element(lines.memory, lines.dtype, lines.offset))
                self.writer.line(code.format(element=element, number=lines.number))

    def may_align(self, sweep: Sweep, statements: Sequence[Statement]) -> bool:
        pitch = _pitch(sweep)
        fills_lines = pitch > 0 and pitch * sweep.steps[0].length % CACHE_LINE == 0
        is_result = statements[0].operands[-1].attr in self.streamed
        return fills_lines and is_result and bool(statements[0].streaming) and not sweep.exact.equals(True)

    def align(self, sweep: Sweep, statements: Sequence[Statement], until: str, stop: str) -> None:
        """Moves `until` on, so that after short steps up to there the long ones store whole cache lines."""
        writer, pitch, shortest = self.writer, _pitch(sweep), sweep.steps[-1].length
        even = gcd(pitch, CACHE_LINE)
        turn = CACHE_LINE // even
        least = max(ALIGNED_FROM_BYTES // pitch, 2 * (turn + shortest))
        with writer.block(f"if ({stop} - {until} >= {least} && !({self.text(sweep.exact)[0]}))"):
            (first,) = writer.values(statements[0].operands[-1])
            skew, inverse = writer.names.fresh("skew"), pow(pitch // even, -1, turn)
            writer.line(f"const int64_t {skew} = (int64_t)((0 - (uintptr_t)&{first}) / {even} * {inverse} % {turn});")
            writer.line(f"{until} += {skew} && {skew} < {shortest} ? {skew} + {-(-shortest // turn) * turn} : {skew};")

    def may_stream(self, statements: Sequence[Statement]) -> str | None:
        """Declares whether the stores from here on go past the cache, which pays only for whole lines."""
        if not all(s.streaming and s.operands[-1].attr in self.streamed for s in statements):
            return None
        starts = self.writer.values(*(s.operands[-1] for s in statements if s.starts_a_row))
        name, addresses = self.writer.names.fresh("streams"), " | ".join(f"(uintptr_t)&{start}" for start in starts)
        self.writer.line(f"const int {name} = stream && ({addresses}) % {CACHE_LINE} == 0;")
        return name

    def store(self, statements: Sequence[Statement], streams: str | None = None) -> None:
        writer = self.writer
        operands = [operand for statement in statements for operand in statement.operands]
        values = {statement.operands[:-1] for statement in statements}
        if streams is None and len(values) > HELD_AT_ONCE and self.reads_nothing_it_writes(statements):
            with writer.block(""):
                for start in range(0, len(statements), WRITTEN_AT_ONCE):
                    few = statements[start : start + WRITTEN_AT_ONCE]
                    for each, filling in [(each, writer.keep(*each.operands)) for each in few]:
                        writer.line(_filled(each.text, filling))
            return
        texts = dict(zip(operands, writer.values(*operands)))

        def write(streaming: bool) -> None:
            for each in statements:
                writer.line(_filled(each.streaming if streaming else each.text, [texts[o] for o in each.operands]))

        if streams is None:
            write(streaming=False)
            return
        with writer.block(f"if ({streams})"):
            write(streaming=True)
        with writer.block("else"):
            write(streaming=False)

    def reads_nothing_it_writes(self, statements: Sequence[Statement]) -> bool:
        """Then each value can be written as soon as it is known. Those that share a branch are best kept together."""
        written = {statement.operands[-1].attr for statement in statements}
        nodes = walk(*(operand for statement in statements for operand in statement.operands[:-1]))
        is_tied = any(node.op == "branch" or (node.op == "element" and node.attr in written) for node in nodes)
        return not is_tied and written.isdisjoint(self.in_place)

    def fetch(self, fetch: Fetch) -> None:
        writer, (lines, fill) = self.writer, self.fills[fetch.buffer]
        row, tags = writer.names.of(fetch.variable.attr), writer.names.of(f"{lines.name}.tags")
        size, *keys = self.bounds(lines.line_size, *fetch.keys)
        listed = ", ".join(keys)
        writer.line(f"int64_t {row};")
        is_held = f"tdsl_find({tags}, {lines.slots}, {len(keys)}, (const int64_t[]){{{listed}}}, {size}, &{row})"
        with writer.block(f"if (!{is_held})"):
            writer.line(f"{fill}(frame, shared, local, {row}, {listed});")


def _is_one_vector_store(block: Block) -> bool:
    return len(block) == 1 and isinstance(block[0], Store) and any(write.value.lanes > 1 for write in block[0].writes)


def _pitch(sweep: Sweep) -> int:
    """How many bytes the first write moves on for each value of the sweep's variable."""
    write = sweep.steps[0].store.writes[0]
    slope = index.divide(write.offset, sweep.variable)[0]
    return int(slope.attr) * write.value.dtype.itemsize if slope.is_const else 0


def _without_rare_cases(store: Store) -> tuple[Store, list[Expr]]:
    """The store for when none of the tests holds in any lane. Slow code would take the registers of the usual case."""
    nodes = walk(*expressions(store), operands=certain_operands)
    rare = [node for node in nodes if node.op == "rarely" and node.lanes > 1 and node.args[0].op != "splat"]
    usual = substitution({})
    for node in rare:
        usual.done[node] = usual(node.args[2])
    return transform(store, expr=usual), [usual(node.args[0]) for node in rare]


def _filled(template: str, operands: Sequence[str]) -> str:
    return re.sub(r"@(\d+)", lambda found: operands[int(found[1])], template) + ";"
