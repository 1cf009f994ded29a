"""Passes that shape a CPU's reductions: as expressions, merged where memory allows, and cut up where that is faster."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from tdsl.lowering.analysis.cost import TYPICAL_SIZE, usual_nodes
from tdsl.lowering.analysis.ranges import contains, range_of
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.ir.build import apply, cast, ceil_div, le, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, read, reduction, var
from tdsl.lowering.ir.layout import SHORT_ROW
from tdsl.lowering.ir.ops import SEQUENTIAL_OPS
from tdsl.lowering.ir.program import Buffer, Program, Stage, is_short, reads_in, reductions_in
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.ir.types import BOOL, U8, integer
from tdsl.lowering.loops.flatten import buffers_of, flat_offset
from tdsl.lowering.loops.rows import row_axis
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.nested_reductions import merged
from tdsl.lowering.tensor.simplify import is_data

THREAD_BLOCK = 1 << 15  # terms that are worth a thread's while
STREAMS = 32  # rows that a CPU's prefetcher can follow at once


def express_reductions(program: Program, machine: Machine) -> Program:
    """Makes each stage's reduction a `reduce` expression, which inlining can put in an epilogue or in another.

    reduce add over r in W       ->     yield reduce(x[i, total.r], total.r, W; add)
    yield x[i, r]
    """

    def expressed(stage: Stage) -> Stage:
        if stage.reduction is None or stage.contracts:
            return stage
        axis = var(f"{stage.name}.{stage.reduction.axis.attr}")
        term = substitute(stage.body, {stage.reduction.axis: axis})
        term = cast(term, U8) if stage.dtype is BOOL else term  # a vector of bools has no width of its own
        total = cast(reduction(stage.reduction.op, term, axis, stage.reduction.extent), stage.dtype)
        return replace(stage, body=total, reduction=None)

    return program.map_stages(expressed)


def merge_reductions(program: Program, machine: Machine) -> Program:
    """Where order does not matter, nested reductions follow memory, and become one where it has no gaps."""
    # A stage with two long axes may be kept a row at a time, which needs the rows apart.
    by_rows = {
        stage.name for stage in program.stages if row_axis(stage.shape) and stage.name not in program.result_names
    }
    buffers = buffers_of(program)
    merge = Rewriter(lambda node: merged(node, buffers, by_rows))
    return program.map_stages(lambda stage: stage.with_body(merge(stage.body)))


def factor_reductions(program: Program, machine: Machine) -> Program:
    """Gives blocks of a long reduction a stage of their own: for threads, or to read memory in few streams.

        yield reduce(x[r], r, N; add)       ->      stage total.blocks[b] in [(N + 32767) // 32768] ...
                                                    yield reduce(total.blocks[r], r, (N + 32767) // 32768; add)

    Aligned blocks of a power of two are subtrees, so the order stays the same.
    """
    factoring = _Factoring(program)
    return replace(program, stages=tuple(each for stage in program.stages for each in factoring.stages(stage)))


class _Factoring:
    def __init__(self, program: Program) -> None:
        self.buffers = buffers_of(program)

    def stages(self, stage: Stage) -> Iterator[Stage]:
        usual = usual_nodes(stage.body)  # a stage of blocks would be computed whether it is needed or not
        for node in reductions_in(stage.body):
            if node in usual and node.attr not in SEQUENTIAL_OPS and (block := self.best_block(node, stage)):
                blocks, total = self.factored(node, stage, block)
                yield from self.stages(blocks) if block == 1 else (blocks,)
                stage = stage.with_body(substitute(stage.body, {node: total}))
        yield stage

    def best_block(self, node: Expr, stage: Stage) -> int | None:
        term, axis, extent = node.args
        totals = product(stage.shape)
        if totals.is_const and 0 < totals.attr <= SHORT_ROW:
            block = THREAD_BLOCK >> (totals.attr - 1).bit_length()
        elif any(self.walks_down_columns(each, axis, stage) for each in reads_in(term)):
            block = STREAMS
        else:
            return None
        if reductions_in(term):
            return 1
        return None if extent.is_const and extent.attr <= max(block, SHORT_ROW) else block

    def walks_down_columns(self, node: Expr, axis: Expr, stage: Stage) -> bool:
        """Whether each of the elements read goes into one total alone, and the next term lies far away."""
        offset = flat_offset(self.buffers[node.attr], node.args)
        long = [own for own, extent in stage.extents.items() if not is_short(extent)]
        is_window = any(position.uses(axis) and position.uses_any(long) for position in node.args)
        is_far = abs(step_of(offset, axis, TYPICAL_SIZE) or 0) > SHORT_ROW
        return is_far and not is_window and all(node.uses(own) for own in long)

    def factored(self, node: Expr, stage: Stage, block: int) -> tuple[Stage, Expr]:
        """The stage of the blocks' totals, and what stands for the reduction."""
        (term, axis, extent), op = node.args, node.attr
        name = next(name for k in count() if (name := f"{stage.name}.blocks{k or ''}") not in self.buffers)
        number, blocks = var(f"{name}.b"), ceil_div(extent, block)
        if block == 1:
            body = substitute(term, {axis: number})
        else:
            length = minimum(extent - number * block, block)
            own = _narrowed(term, block) if op == "add" and block == STREAMS else term
            body = reduction(op, substitute(own, {axis: number * block + axis}), axis, length)
        is_alone = le(extent, block)
        may_be_alone = block == STREAMS and not is_alone.is_const
        blocks = select(is_alone, const(0), blocks) if may_be_alone else blocks
        total = reduction(op, cast(read(name, body.dtype, (axis, *stage.axes)), node.dtype), axis, blocks)
        if may_be_alone:
            # A single block needs no pass of its own. One of the two reductions is empty, and gives the identity.
            total = apply(op, total, reduction(op, term, axis, select(is_alone, extent, 0)))
        self.buffers[name] = Buffer(name, body.dtype, (blocks, *stage.shape))
        return Stage(name, (number, *stage.axes), (blocks, *stage.shape), body, line=stage.line), total


def _narrowed(term: Expr, count: int) -> Expr:
    """A widened integer in the narrowest type that holds the sum of so many."""
    if term.op != "cast" or not is_data(term) or term.args[0].dtype.is_float:
        return term
    low, high = (end * count for end in range_of(term))
    types = (integer(bits, low < 0) for bits in (8, 16, 32) if term.args[0].dtype.bits <= bits < term.dtype.bits)
    return next((cast(term.args[0], dtype) for dtype in types if contains(dtype, (low, high))), term)
