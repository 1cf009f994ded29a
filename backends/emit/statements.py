"""The loop tree as C statements."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import zip_longest

from tdsl.backends.emit.code import Writer
from tdsl.backends.emit.prefetches import WRITE, Lines, lines_written
from tdsl.backends.emit.select import Selector
from tdsl.backends.emit.stores import Statement, select_store, select_values
from tdsl.backends.emit.sweeps import SweepWriter
from tdsl.lowering.contract.variables import TILE
from tdsl.lowering.errors import CompilerBug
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
    descendants,
    expressions,
)
from tdsl.lowering.ir.types import INDEX, U8

HELD_AT_ONCE = 12  # values of a store, beyond which the registers run out
WRITTEN_AT_ONCE = 4  # of those, so that neighbours can still be stored as pairs

Fills = Mapping[str, tuple[LineBuffer, str]]  # each line buffer, with the function that computes a line of it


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
        self.writer, self.selector, self.sizes, self.fills = writer, selector, sizes, fills
        self.streamed, self.in_place, self.far = streamed, in_place, far
        self.row: Expr | None = None  # the variable of the innermost `For`

    def select(self, store: Store) -> list[Statement]:
        return select_store(store, self.selector, self.sizes)

    def text(self, *scalars: Expr) -> list[str]:
        return self.writer.values(*map(self.selector.scalar, scalars))

    def named(self, *scalars: Expr) -> list[str]:
        """The same, and they are not computed again in the rest of the block."""
        return self.writer.name(*map(self.selector.scalar, scalars))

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
                    if node.variable is TILE and self.selector.register_names:
                        # A tile needs them all, but gcc would keep its epilogue's constants in some, and spill.
                        names = ", ".join(f'"{register}"' for register in self.selector.register_names)
                        writer.line(f'__asm__ volatile("" ::: {names}); /* No vector outlives a tile. */')
                    if outer is None:
                        self.named(*_outer_divisions(node))
                    if _is_one_vector_store(node.body):
                        self.write_ahead(Step(node.step, node.body), node.variable, WRITE)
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
                SweepWriter(node, self).write()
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

    def write_ahead(self, step: Step, x: Expr, code: str, test: str | None = None) -> None:
        if self.selector.isa.WRITES_AHEAD:
            self.prefetch(lines_written(step, x, self.far), code, test)

    def prefetch(self, every: Sequence[Lines], code: str, test: str | None = None) -> None:
        with self.writer.block(f"if ({test})") if test and every else nullcontext():
            if test and every:
                self.writer.line('__asm__ volatile("" :); /* Or gcc would prefetch before the test. */')
            for lines in every:
                (element,) = self.writer.values(self.selector.element(lines.memory, lines.dtype, lines.offset))
                self.writer.line(code.format(element=element, number=lines.number))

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
        line, tags = writer.names.of(fetch.variable.attr), writer.names.of(f"{lines.name}.tags")
        size, *keys = self.bounds(lines.line_size, *fetch.keys)
        listed = ", ".join(keys)
        writer.line(f"int64_t {line};")
        is_held = f"tdsl_find({tags}, {lines.slots}, {len(keys)}, (const int64_t[]){{{listed}}}, {size}, &{line})"
        with writer.block(f"if (!{is_held})"):
            writer.line(f"{fill}(frame, shared, local, {line}, {listed});")


def _is_one_vector_store(block: Block) -> bool:
    return len(block) == 1 and isinstance(block[0], Store) and any(write.value.lanes > 1 for write in block[0].writes)


def _outer_divisions(loop: For) -> list[Expr]:
    """Those by a size that no inner loop changes. A C compiler would leave any under a test where they are."""
    if not any(isinstance(node, For) for node in descendants(*loop.body)):
        return []
    divisions = (x for x in walk(*expressions(loop)) if x.op in ("floordiv", "mod") and x.dtype is INDEX)
    steady = (x for x in divisions if x.lanes == 1 and not x.args[1].is_const and not x.reads_memory)
    return [x for x in steady if all(each is loop.variable for each in walk(x) if each.op in ("var", "carried"))]


def _filled(template: str, operands: Sequence[str]) -> str:
    return re.sub(r"@(\d+)", lambda found: operands[int(found[1])], template) + ";"
