"""A lookup in a few hundred bytes becomes several in 256, which vectors do with shuffles.

t[i]  of 512      ->      select(i < 256, t[u8(i)], t[256 + u8(i)])
"""

from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir.build import apply, cast, eq, select
from tdsl.lowering.ir.expr import Expr, const, read
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import INDEX, U8
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.machine import Machine

PAGE = 256
CHOICE_COST = 2  # of a page, beside its lookup


def page_tables(program: Program, machine: Machine) -> Program:
    """Where the pages cost less than an instruction for each lane does."""
    buffers = buffers_of(program)

    def paged(node: Expr) -> Expr | None:
        if node.op != "read" or node.dtype.bits != 8 or not node.dtype.is_integer or len(node.args) != 1:
            return None
        table, (subscript,) = buffers[node.attr], node.args
        if not (table.is_dense and table.shape[0].is_const and (position := _as_integer(subscript))):
            return None
        pages, rest = divmod(table.shape[0].attr, PAGE)
        if rest or pages < 2 or range_of(position)[1] < PAGE:
            return None
        if pages * (machine.table_cost + CHOICE_COST) > machine.vector_bytes:
            return None
        within, page = cast(cast(position, U8), INDEX), cast(position >> 8, U8)
        value = read(node.attr, node.dtype, [within])
        for k in range(1, pages):
            value = select(eq(page, k), read(node.attr, node.dtype, [within + k * PAGE]), value)
        return value

    rewrite = Rewriter(paged)
    return program.map_stages(lambda stage: stage.with_body(rewrite(stage.body)))


def _as_integer(subscript: Expr) -> Expr | None:
    """In the narrow type that it came from, if it is an element that has been clamped."""
    if subscript.op in ("min", "max") and (inner := _as_integer(subscript.args[0])):
        limit = subscript.args[1]
        is_held = limit.is_const and inner.dtype.min <= limit.attr <= inner.dtype.max
        return apply(subscript.op, inner, const(limit.attr, inner.dtype)) if is_held else None
    is_element = subscript.op == "cast" and subscript.reads_memory and subscript.args[0].dtype.is_integer
    return subscript.args[0] if is_element else None
