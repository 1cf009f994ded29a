"""The cache lines that a step asks for before their turn, where a CPU's own prefetcher leaves it waiting."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import gcd
from typing import NamedTuple

from tdsl.lowering.analysis.cost import byte_cost, certain_operands
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE, TRUE, all_of, le, lt
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import Step, Sweep, expressions
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import DType
from tdsl.lowering.machine import CACHE_LINE

MOST_WRITTEN_ROWS, MOST_READ_ROWS = 8, 3  # more are streams enough to keep memory busy
LINES_AT_ONCE = 4
HELD_ROW_BYTES = 1 << 13  # that the first-level cache can keep beside the rows in use

# A store that misses the cache holds up those behind it. But a line that is to be streamed must not be fetched.
WRITE_DISTANCE = 512
WRITE = f"__builtin_prefetch((const char *)&{{element}} + {WRITE_DISTANCE}, 0, 3);"
WRITE_BESIDE_STREAMS = f"__builtin_prefetch((const char *)&{{element}} + (stream ? 0 : {WRITE_DISTANCE}), 0, 3);"
READ_NOW = "__builtin_prefetch(&{element}, 0, 3);"
READ = "tdsl_read_ahead(&{element}, {number});"
READ_AHEAD = """/* Asks for some lines of the next few pages, which take turns. An Intel CPU fetches ahead
   only within each page, and gains by 8 at once. An AMD one does best with 1. */
#ifndef TDSL_PAGES_AHEAD
#define TDSL_PAGES_AHEAD 8
#endif
/* gcc would drop a call of this that it had not inlined. */
static inline __attribute__((always_inline)) void tdsl_read_ahead(const void *from, int lines) {
    const uintptr_t pages = TDSL_PAGES_AHEAD, span = 4096 * pages, at = (uintptr_t)from;
    const uintptr_t turn = at % span / (64 * lines), next = (at | (span - 1)) + 1;
    const char *first = (const char *)(next + turn % pages * 4096 + turn / pages * (64 * lines));
    _Pragma("GCC unroll 4") for (int k = 0; k < lines; k++) __builtin_prefetch(first + 64 * k, 0, 3);
}"""


class Lines(NamedTuple):
    """So many cache lines, from an element on."""

    memory: str
    dtype: DType
    offset: Expr
    number: int


class _Access(NamedTuple):
    memory: str
    dtype: DType
    offset: Expr
    lanes: int


def lines_written(step: Step, x: Expr, memories: Collection[str]) -> list[Lines]:
    writes = (_Access(w.memory, w.value.dtype, w.offset, w.value.lanes) for w in step.store.writes)
    rows = _rows(writes, x, step.length, memories)
    return [part for each in rows for part in _cut(_past_the_step(each), 1)] if len(rows) <= MOST_WRITTEN_ROWS else []


def _past_the_step(row: Lines) -> Lines:
    """A long step would otherwise ask for the lines that it is about to write itself."""
    span = row.number * CACHE_LINE
    return row._replace(offset=row.offset + span // row.dtype.itemsize) if span >= WRITE_DISTANCE else row


def lines_read(sweep: Sweep, row: Expr | None, memories: Collection[str]) -> tuple[Expr, list[Lines]]:
    """A test that what follows them in memory will be read too, and the lines of the longest step.

    `row` is the variable of the loop around the sweep. What is the same for each row stays in the cache.
    """
    x, step = sweep.variable, sweep.steps[0]
    nodes = walk(*expressions(step.store), operands=certain_operands)
    loads = [node for node in nodes if node.op == "load" and (row is None or node.uses(row))]
    rows = _rows((_Access(n.attr[0], n.dtype, n.args[0], n.lanes) for n in loads), x, step.length, memories)
    if len(rows) > MOST_READ_ROWS or any(each.offset.reads_memory for each in rows):
        return FALSE, []

    def leaves_no_gap(offset: Expr, row: Expr) -> Expr:
        advance, covered = (
            substitute(offset, {row: row + 1}) - offset,
            index.divide(offset, x)[0] * (sweep.stop - sweep.start),
        )
        return lt(0, advance) & le(advance, covered + covered // 8)

    test = all_of(leaves_no_gap(each.offset, row) for each in rows) if row else TRUE
    return test, [part for each in rows for part in _cut(each, gcd(each.number, LINES_AT_ONCE))]


def only_waits_on_memory(step: Step) -> bool:
    """Whether it has no more arithmetic than loads. An AMD CPU then does best with no help."""
    values = [write.value for write in step.store.writes]
    return byte_cost(*values) <= 2 * byte_cost(*(node for node in walk(*values) if node.op == "load"))


def lines_of_next_row(sweep: Sweep, row: Expr, memories: Collection[str]) -> tuple[Expr, list[Lines]]:
    """A test that it pays, and the lines to ask for, where each row is read backwards but the rows go forwards.

    A CPU loses track at the end of each such row. Asking for the next one from its start shows it a single stream.
    """
    x, step = sweep.variable, sweep.steps[0]
    nodes = walk(*expressions(step.store), operands=certain_operands)
    loads = [n for n in nodes if n.op == "load" and n.uses(row) and not n.args[0].reads_memory]
    mirrored = {x: sweep.start + sweep.stop - step.length - x}
    accesses = (_Access(n.attr[0], n.dtype, substitute(n.args[0], mirrored) + min(n.attr[1]), n.lanes) for n in loads)
    rows = _rows(accesses, x, step.length, memories)
    if len(rows) > MOST_READ_ROWS:
        return FALSE, []
    following = [each._replace(offset=substitute(each.offset, {row: row + 1})) for each in rows]
    advances = [(after.offset - each.offset) * each.dtype.itemsize for each, after in zip(rows, following)]
    test = all_of(le(CACHE_LINE, advance) & le(advance, HELD_ROW_BYTES) for advance in advances)
    return test, [] if test is FALSE else [part for each in following for part in _cut(each, 1)]


def _rows(accesses: Iterable[_Access], x: Expr, length: int, memories: Collection[str]) -> list[Lines]:
    """The stretches of memory that a step moves forwards over, leaving no line out."""
    starts: dict[tuple[str, DType, Expr, int], set[int]] = defaultdict(set)
    for each in accesses:
        line = each.memory in memories and index.linear(each.offset, x)
        if line and line[0].is_const and 0 < line[0].attr * length * each.dtype.itemsize <= each.lanes * CACHE_LINE:
            base, start = index.split_constant(each.offset)
            starts[each.memory, each.dtype, base, line[0].attr * length].add(start)
    rows = []
    for (memory, dtype, base, span), found in starts.items():
        end = min(found)
        for start in sorted(found):
            if start >= end:
                rows.append(Lines(memory, dtype, base + start, -(-span * dtype.itemsize // CACHE_LINE)))
                end = start + span
    return rows


def _cut(row: Lines, number: int) -> list[Lines]:
    per_line = CACHE_LINE // row.dtype.itemsize
    return [row._replace(offset=row.offset + k * per_line, number=number) for k in range(0, row.number, number)]
