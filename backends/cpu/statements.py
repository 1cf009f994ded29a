"""The loop tree as C statements."""

import re
from collections.abc import Mapping, Sequence

from tdsl.backends.cgen.code import Writer
from tdsl.backends.cpu.memory import Memory, Statement
from tdsl.lowering.errors import CompilerBug
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.loops import Block, Fetch, For, If, RowCache, Runs, Store, Sweep

# A shorter row is not worth the extra step that brings its stores into line.
ALIGNED_FROM_BYTES = 512


class Statements:
    def __init__(
        self, writer: Writer, memory: Memory, caches: Mapping[str, tuple[RowCache, str]], streamed: set[str]
    ) -> None:
        """`caches` has the function that fills a row of each. `streamed` memories may bypass the CPU's cache."""
        self.writer, self.memory, self.caches, self.streamed = writer, memory, caches, streamed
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
            for case in runs.cases:
                with writer.block(f"if ({self.text(case.test)[0]})"):
                    writer.line("/* A run: every index is a straight line. */")
                    (end,) = self.bounds(case.stop)
                    self.block(case.body)
                    writer.line(f"{at} = {end};")
                    writer.line("continue;")
            writer.line("/* One position of a border or a tail. */")
            self.block(runs.general)
            writer.line(f"{at}++;")

    def sweep(self, sweep: Sweep) -> None:
        writer, x = self.writer, self.writer.names.of(sweep.variable.attr)
        steps = [(step.length, self.memory.statements(step.store)) for step in sweep.steps]
        written = {write.memory for write in sweep.steps[0].store.writes}
        writer.hoist([o for _, statements in steps for s in statements for o in s.operands], sweep.variable, written)
        (start, stop), (shortest, last) = self.bounds(sweep.start, sweep.stop), steps[-1]
        with writer.block(""):
            writer.line(f"int64_t {x} = {start};")
            head = self.head(sweep, last, f"{stop} - {x}")
            with writer.block("for (;;)"):
                for length, statements in steps[:-1]:
                    with writer.block(
                        f"{f'if (!{head}) ' if head else ''}for (; {x} <= {stop} - {length}; {x} += {length})"
                    ):
                        self.store(statements)
                writer.line(f"if ({x} >= {stop}) break;")
                writer.line(f"{x} = tdsl_min({x}, {stop} - {shortest}); /* The last step overlaps the one before. */")
                with writer.block(""):
                    self.store(last)
                writer.line(f"{x} += {head} ? {head} : {shortest}, {head} = 0;" if head else f"{x} += {shortest};")

    def head(self, sweep: Sweep, statements: Sequence[Statement], length: str) -> str | None:
        """Declares how far the first step advances so that the rest store at aligned addresses, where that pays."""
        write, width = sweep.steps[-1].store.writes[0], self.selector.isa.vector_bytes
        line = index.linear(write.offset, sweep.variable)
        if sweep.exact.equals(True) or not statements[0].streaming or not line or not line[0].is_const:
            return None
        pitch = line[0].attr * write.value.dtype.itemsize
        even = min(pitch & -pitch, width)
        if pitch <= 0 or even == width:
            return None
        head, (exact,) = self.writer.names.fresh("head"), self.text(sweep.exact)
        self.writer.line(f"int64_t {head} = 0;")
        with self.writer.block(f"if (!({exact}) && {length} >= {ALIGNED_FROM_BYTES // pitch + 1})"):
            (first,) = self.writer.values(statements[0].operands[-1])
            inverse = pow(pitch // even, -1, width // even)
            self.writer.line(f"{head} = (int64_t)((0 - (uintptr_t)&{first}) / {even} * {inverse} % {width // even});")
        return head

    def store(self, statements: Sequence[Statement]) -> None:
        writer = self.writer
        operands = [operand for statement in statements for operand in statement.operands]
        texts = dict(zip(operands, writer.values(*operands)))

        def write(streaming: bool) -> None:
            for statement in statements:
                writer.line(
                    _filled(
                        statement.streaming if streaming else statement.text, [texts[o] for o in statement.operands]
                    )
                )

        if not all(s.streaming and s.operands[-1].attr in self.streamed for s in statements):
            write(streaming=False)
            return
        addresses = " | ".join(f"(uintptr_t)&{texts[s.operands[-1]]}" for s in statements if s.starts_a_row)
        with writer.block(f"if (stream && ({addresses}) % {self.selector.isa.vector_bytes} == 0)"):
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
