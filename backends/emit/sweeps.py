"""A sweep as C loops: short steps up to a cache line, then long ones, then short ones to the end."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from math import gcd
from typing import TYPE_CHECKING

from tdsl.backends.emit.prefetches import (
    READ,
    READ_NOW,
    WRITE,
    WRITE_BESIDE_STREAMS,
    Lines,
    lines_of_next_row,
    lines_read,
    only_waits_on_memory,
)
from tdsl.backends.emit.stores import Statement
from tdsl.lowering.analysis.cost import certain_operands, cost
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import Store, Sweep, Write, expressions, transform
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.machine import CACHE_LINE

if TYPE_CHECKING:
    from tdsl.backends.emit.statements import Statements

# A shorter row is not worth the extra step that brings its stores into line.
ALIGNED_FROM_BYTES = 512
COPIED_COST = 8  # a short step with less is written several times, so that a short row passes by all the rest


class SweepWriter:
    def __init__(self, sweep: Sweep, c: Statements) -> None:
        """Selects the steps, and writes what is the same for all of them."""
        self.sweep, self.c, self.writer, self.x = sweep, c, c.writer, c.writer.names.of(sweep.variable.attr)
        self.long, self.short = sweep.steps[0], sweep.steps[-1]
        self.short_code = c.select(self.short.store)
        usual, rare = _without_rare_cases(self.long.store) if len(sweep.steps) > 1 else (None, [])
        self.long_code = c.select(usual) if usual else []
        self.rare_tests = [c.selector.any_lane(rare)] if rare else []
        operands = (operand for each in (*self.long_code, *self.short_code) for operand in each.operands)
        written = {write.memory for write in self.long.store.writes}
        self.writer.hoist([*self.rare_tests, *operands], sweep.variable, written)
        self.start, self.stop = c.bounds(sweep.start, sweep.stop)
        self.pitch = _pitch(self.long.store.writes[0], sweep.variable) if self.long_code else 0
        self.aligns = self.pitch > 0 and self.may_align()

    def write(self) -> None:
        writer, x, stop = self.writer, self.x, self.stop
        with writer.block(""):
            writer.line(f"int64_t {x} = {self.start};")
            if not (self.aligns or self.rare_tests):
                if self.long_code:
                    self.long_steps()
                self.short_steps(stop)
            elif not self.rare_tests and cost(*expressions(self.short.store)) <= COPIED_COST:
                with writer.block(f"if ({stop} - {x} >= {max(self.long.length, ALIGNED_FROM_BYTES // self.pitch)})"):
                    self.short_steps(self.end_of_head())
                    self.long_steps()
                    self.streamed_short_steps()
                if 2 * self.short.length * self.pitch == CACHE_LINE:
                    self.pairs_of_short_steps()
                self.short_steps(stop)
            else:
                until = self.end_of_head()
                with writer.block("for (;;)"):
                    self.short_steps(until)
                    writer.line(f"if ({x} >= {stop}) break;")
                    limit = self.long_steps()
                    following = f"{x} < {limit} ? {x} + {self.long.length} : {stop}" if self.rare_tests else stop
                    writer.line(f"{until} = {following};")

    def short_steps(self, end: str) -> None:
        writer, x, length = self.writer, self.x, self.short.length
        overlap = f"{x} = tdsl_min({x}, {end} - {length}); /* The last step overlaps the one before. */"
        with ExitStack() as loops:
            if self.long_code:
                loops.enter_context(writer.block(f"for (; {x} < {end}; {x} += {length})"))
                writer.line(overlap)
            else:
                # These are all the steps, so the C compiler must see them advance evenly.
                loops.enter_context(writer.block(f"while ({x} < {end})"))
                writer.line(overlap)
                loops.enter_context(writer.block(f"for (; {x} <= {end} - {length}; {x} += {length})"))
            self.c.block(self.short.body[:-1])
            self.c.write_ahead(self.short, self.sweep.variable, WRITE_BESIDE_STREAMS if self.aligns else WRITE)
            self.c.store(self.short_code)

    def pairs_of_short_steps(self) -> None:
        writer = self.writer
        with writer.block(f"while ({self.x} <= {self.stop} - {2 * self.short.length})"):
            self.c.write_ahead(self.short, self.sweep.variable, WRITE_BESIDE_STREAMS)
            for _ in range(2):
                with writer.block(""):
                    self.c.block(self.short.body[:-1])
                    self.c.store(self.short_code)
                writer.line(f"{self.x} += {self.short.length};")
                writer.forget(self.sweep.variable)

    def streamed_short_steps(self) -> None:
        """An ordinary store waits for its line to be read, so a row should end with few of those."""
        writer, length = self.writer, self.short.length
        advances = [_pitch(write, self.sweep.variable) * length for write in self.short.store.writes]
        if self.long.length <= 2 * length or not all(each > 0 and each % CACHE_LINE == 0 for each in advances):
            return
        writer.forget(self.sweep.variable)
        if streams := self.may_stream(self.short_code):
            writer.forget(self.sweep.variable)  # or the loop would use the offsets of its first step
            # As after the long steps, the last one must not overlap a line that was streamed.
            with writer.block(f"for (; {streams} && {self.x} <= {self.stop} - {2 * length}; {self.x} += {length})"):
                self.c.block(self.short.body[:-1])
                self.c.store(self.short_code, streams)
        writer.forget(self.sweep.variable)

    def long_steps(self) -> str:
        """Gives the name of where they end, unless they meet a rare value."""
        c, writer, x, stop, length = self.c, self.writer, self.x, self.stop, self.long.length
        streams = self.may_stream(self.long_code) if self.aligns else None
        writer.forget(self.sweep.variable)
        # The tail must not overlap a line that was streamed.
        spare = f" - ({streams} && ({stop} - {x}) % {length} ? {self.short.length} : 0)" if streams else ""
        limit = writer.names.fresh("limit")
        has_no_gaps, read = lines_read(self.sweep, c.row, c.far) if streams else (FALSE, [])
        reads_ahead = f"stream && {c.text(has_no_gaps)[0]}".removesuffix(" && 1")
        reads_ahead += " && TDSL_PAGES_AHEAD > 1" * only_waits_on_memory(self.long)
        turns_back, next_row = FALSE, list[Lines]()
        if c.row and c.selector.isa.WRITES_AHEAD:
            turns_back, next_row = lines_of_next_row(self.sweep, c.row, c.far)
        # An end that the steps meet exactly lets the C compiler count on a pointer.
        writer.line(f"const int64_t {limit} = {x} + ({stop} - {x}{spare}) / {length} * {length};")
        with writer.block(f"for (; {x} < {limit}; {x} += {length})"):
            c.block(self.long.body[:-1])
            for test in writer.keep(*self.rare_tests):
                writer.line(f"if ({test}) break; /* The short steps have the code for rare values. */")
            c.write_ahead(self.long, self.sweep.variable, WRITE, streams and f"!{streams}")
            c.prefetch(read, READ, reads_ahead)
            c.prefetch(next_row, READ_NOW, c.text(turns_back)[0] if next_row and not turns_back.is_const else None)
            c.store(self.long_code, streams)
        return limit

    def may_align(self) -> bool:
        first, fills_lines = self.long_code[0], self.pitch * self.long.length % CACHE_LINE == 0
        is_result = first.operands[-1].attr in self.c.streamed
        return fills_lines and is_result and bool(first.streaming) and not self.sweep.exact.equals(True)

    def end_of_head(self) -> str:
        """Declares how far short steps must go, for the long ones to store whole cache lines."""
        writer, shortest, until = self.writer, self.short.length, self.writer.names.fresh("until")
        writer.line(f"int64_t {until} = {self.x};")
        if not self.aligns:
            return until
        even = gcd(self.pitch, CACHE_LINE)
        turn = CACHE_LINE // even
        least = max(ALIGNED_FROM_BYTES // self.pitch, 2 * (turn + shortest))
        with writer.block(f"if ({self.stop} - {until} >= {least} && !({self.c.text(self.sweep.exact)[0]}))"):
            (first,) = writer.values(self.long_code[0].operands[-1])
            skew, inverse = writer.names.fresh("skew"), pow(self.pitch // even, -1, turn)
            writer.line(f"const int64_t {skew} = (int64_t)((0 - (uintptr_t)&{first}) / {even} * {inverse} % {turn});")
            writer.line(f"{until} += {skew} && {skew} < {shortest} ? {skew} + {-(-shortest // turn) * turn} : {skew};")
        return until

    def may_stream(self, code: Sequence[Statement]) -> str | None:
        """Declares whether the stores from here on go past the cache, which pays only for whole lines."""
        if not all(each.streaming and each.operands[-1].attr in self.c.streamed for each in code):
            return None
        starts = self.writer.values(*(each.operands[-1] for each in code if each.starts_a_row))
        name, addresses = self.writer.names.fresh("streams"), " | ".join(f"(uintptr_t)&{start}" for start in starts)
        self.writer.line(f"const int {name} = stream && ({addresses}) % {CACHE_LINE} == 0;")
        return name


def _pitch(write: Write, x: Expr) -> int:
    """How many bytes it moves on for each value of x, or 0 if sizes decide that."""
    slope = index.divide(write.offset, x)[0]
    return int(slope.attr) * write.value.dtype.itemsize if slope.is_const else 0


def _without_rare_cases(store: Store) -> tuple[Store, list[Expr]]:
    """The store for when none of the tests holds in any lane. Slow code would take the registers of the usual case."""
    nodes = walk(*expressions(store), operands=certain_operands)
    rare = [node for node in nodes if node.op == "rarely" and node.lanes > 1 and node.args[0].op != "splat"]
    usual = substitution({})
    for node in rare:
        usual.done[node] = usual(node.args[2])
    return transform(store, expr=usual), [usual(node.args[0]) for node in rare]
