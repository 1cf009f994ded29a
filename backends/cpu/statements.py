"""The loop tree as C statements."""

import os
import re
from collections.abc import Mapping, Sequence
from math import gcd

from tdsl.backends.cgen.code import Writer
from tdsl.backends.cpu.memory import Memory, Statement
from tdsl.lowering.errors import CompilerBug
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import Block, Fetch, For, If, Kernel, RowCache, Runs, Step, Store, Sweep, expressions
from tdsl.lowering.machine import CACHE_LINE

# A shorter row is not worth the extra step that brings its stores into line.
ALIGNED_FROM_BYTES = 512

PREFETCH_BYTES = int(os.environ.get("PF", 1024))
MAX_PREFETCHES = 12


class Statements:
    def __init__(
        self, writer: Writer, memory: Memory, caches: Mapping[str, tuple[RowCache, str]], kernel: Kernel
    ) -> None:
        """`caches` has the function that fills a row of each."""
        self.writer, self.memory, self.caches = writer, memory, caches
        self.inputs, self.streamed = ({buffer.name for buffer in each} for each in (kernel.parameters, kernel.results))
        self.selector = memory.selector

    def text(self, *scalars: Expr) -> list[str]:
        return self.writer.values(*map(self.selector.scalar, scalars))

    def block(self, block: Block) -> None:
        writer = self.writer
        for node in block:
            if isinstance(node, Store):
                self.store(self.memory.statements(node))
            elif isinstance(node, For):
                name, (start, stop) = writer.names.of(node.variable.attr), self.bounds(node.start, node.stop)
                advance = f"{name}++" if node.step == 1 else f"{name} += {node.step}"
                with writer.block(f"for (int64_t {name} = {start}; {name} < {stop}; {advance})"):
                    self.block(node.body)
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
            elif isinstance(node, Fetch):
                self.fetch(node)
            else:
                raise CompilerBug(f"a CPU has no {type(node).__name__}")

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
                    is_edge = isinstance(case.body[0], Store)
                    writer.line("/* A narrow border. */" if is_edge else "/* A run: every index is a straight line. */")
                    (end,) = self.bounds(case.stop)
                    self.block(case.body)
                    writer.line(f"{at} = {end};")
                writer.forget(runs.variable)
            with writer.block(f"if ({at} == {before})"):
                writer.line("/* One position of a border or a tail. */")
                self.block(runs.general)
                writer.line(f"{at}++;")

    def sweep(self, sweep: Sweep) -> None:
        writer, x = self.writer, self.writer.names.of(sweep.variable.attr)
        steps = [(step.length, self.memory.statements(step.store)) for step in sweep.steps]
        written = {write.memory for write in sweep.steps[0].store.writes}
        writer.hoist([o for _, statements in steps for s in statements for o in s.operands], sweep.variable, written)
        (start, stop), (shortest, last) = self.bounds(sweep.start, sweep.stop), steps[-1]

        def last_steps(end: str) -> None:
            with writer.block(f"for (; {x} < {end}; {x} += {shortest})"):
                writer.line(f"{x} = tdsl_min({x}, {end} - {shortest}); /* The last step overlaps the one before. */")
                self.store(last)

        with writer.block(""):
            writer.line(f"int64_t {x} = {start};")
            head = self.head(sweep, steps[0][1], stop) if len(steps) > 1 else None
            if head is None:
                for length, statements in steps[:-1]:
                    with writer.block(f"for (; {x} <= {stop} - {length}; {x} += {length})"):
                        self.store(statements)
                last_steps(stop)
                return
            (length, statements), limit = steps[0], writer.names.fresh("limit")
            with writer.block("for (;;)"):
                last_steps(head)
                writer.line(f"if ({x} >= {stop}) break;")
                streams = self.may_stream(statements)
                writer.forget(sweep.variable)
                # The tail must not overlap a line that was streamed.
                spare = f" - ({streams} && ({stop} - {x}) % {length} ? {shortest} : 0)" if streams else ""
                writer.line(f"const int64_t {limit} = {stop} - {length}{spare};")
                with writer.block(f"for (; {x} <= {limit}; {x} += {length})"):
                    self.prefetch(sweep.steps[0], sweep.variable)
                    self.store(statements, streams)
                writer.line(f"{head} = {stop};")

    def head(self, sweep: Sweep, statements: Sequence[Statement], stop: str) -> str | None:
        """Declares how far short steps go, so that the long ones store whole cache lines."""
        writer, write, x = self.writer, sweep.steps[0].store.writes[0], self.writer.names.of(sweep.variable.attr)
        slope, shortest = index.divide(write.offset, sweep.variable)[0], sweep.steps[-1].length
        pitch = slope.attr * write.value.dtype.itemsize if slope.is_const else 0
        if (
            sweep.exact.equals(True)
            or not statements[0].streaming
            or pitch <= 0
            or pitch * sweep.steps[0].length % CACHE_LINE
        ):
            return None
        even = gcd(pitch, CACHE_LINE)
        head, turn = writer.names.fresh("head"), CACHE_LINE // even
        writer.line(f"int64_t {head} = {x};")
        least = max(ALIGNED_FROM_BYTES // pitch, 2 * (turn + shortest))
        with writer.block(f"if ({stop} - {x} >= {least} && !({self.text(sweep.exact)[0]}))"):
            (first,) = writer.values(statements[0].operands[-1])
            skew, inverse = writer.names.fresh("skew"), pow(pitch // even, -1, turn)
            writer.line(f"int64_t {skew} = (int64_t)((0 - (uintptr_t)&{first}) / {even} * {inverse} % {turn});")
            writer.line(f"{head} += {skew} && {skew} < {shortest} ? {skew} + {-(-shortest // turn) * turn} : {skew};")
        return head

    def may_stream(self, statements: Sequence[Statement]) -> str | None:
        """Declares whether the stores from here on go past the cache, which pays only for whole lines."""
        if not all(s.streaming and s.operands[-1].attr in self.streamed for s in statements):
            return None
        starts = self.writer.values(*(s.operands[-1] for s in statements if s.starts_a_row))
        name, addresses = self.writer.names.fresh("streams"), " | ".join(f"(uintptr_t)&{start}" for start in starts)
        self.writer.line(f"const int {name} = stream && ({addresses}) % {CACHE_LINE} == 0;")
        return name

    def prefetch(self, step: Step, x: Expr) -> None:
        """Asks early for what a step will read further on, when the data comes from main memory."""
        lines: dict[tuple[str, Expr], list[tuple[Expr, int]]] = {}
        for node in walk(*expressions(step), operands=lambda node: () if node.op == "when" else node.args):
            if (
                node.op == "load"
                and node.attr[0] in self.inputs
                and (slope := index.divide(node.args[0], x)[0]).is_const
            ):
                reach = range(0, slope.attr * step.length * node.dtype.itemsize, CACHE_LINE)
                key = node.attr[0], node.args[0] - index.constant_term(node.args[0])
                lines.setdefault(key, [(self.memory.element(node.attr[0], node.dtype, node.args[0]), k) for k in reach])
        wanted = [line for row in lines.values() for line in row]
        if 0 < len(wanted) <= MAX_PREFETCHES and PREFETCH_BYTES:
            with self.writer.block("if (stream)"):
                for element, distance in wanted:
                    address = f"(uintptr_t)&{self.writer.values(element)[0]} + {PREFETCH_BYTES + distance}"
                    self.writer.line(_filled(self.selector.isa.PREFETCH, [address]))

    def store(self, statements: Sequence[Statement], streams: str | None = None) -> None:
        writer = self.writer
        operands = [operand for statement in statements for operand in statement.operands]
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

    def fetch(self, fetch: Fetch) -> None:
        writer, (cache, fill) = self.writer, self.caches[fetch.cache]
        row, tags = writer.names.of(fetch.variable.attr), writer.names.of(f"{cache.name}.tags")
        size, *keys = self.bounds(cache.row_size, *fetch.keys)
        listed = ", ".join(keys)
        writer.line(f"int64_t {row};")
        with writer.block(
            f"if (!tdsl_find({tags}, {cache.slots}, {len(keys)}, (const int64_t[]){{{listed}}}, {size}, &{row}))"
        ):
            writer.line(f"{fill}(frame, shared, local, {row}, {listed});")


def _filled(template: str, operands: Sequence[str]) -> str:
    return re.sub(r"@(\d+)", lambda found: operands[int(found[1])], template) + ";"
