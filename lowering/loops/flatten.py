"""From tensors to flat memory: offsets, and axes that can be walked as one."""

from collections.abc import Mapping, Sequence

from tdsl.lowering.analysis.facts import positive_part
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import INDEX


def buffers_of(program: Program) -> dict[str, Buffer]:
    """How every tensor is laid out. For a stage kept in rows, that is one row, with its keys taken as 1 long."""
    scratch = [
        Buffer(s.name, s.dtype, tuple(const(1) if k in s.keys else n for k, n in enumerate(s.shape)))
        for s in program.stages
    ]
    return {buffer.name: buffer for buffer in (*scratch, *program.parameters, *program.results)}


def flat_offset(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    """The offset of an element, in which the quotients and remainders of a reshape cancel."""
    offset = sum((i * stride for i, stride in zip(indices, buffer.strides)), const(0))
    for remainder in [i for i in indices if i.op == "mod"]:
        a, b = remainder.args
        whole = substitution({remainder: a - a // b * b})(offset)
        if not any(node is a // b for node in walk(whole)):
            offset = whole
    return offset


def merged(roots: Sequence[Expr], outer: Expr, inner: Expr, inner_extent: Expr) -> Mapping[Expr, Expr] | None:
    """If `outer` only ever appears in `outer * inner_extent + inner`, the roots with `inner` standing for all that."""

    def operands(node: Expr) -> Sequence[Expr]:
        if node.uses_any((outer, inner)) and _is_sum(node):
            return [factor for monomial in index.terms(node) for factor in monomial if factor not in (outer, inner)]
        return node.args if node.uses_any((outer, inner)) else ()

    for node in filter(_is_sum, walk(*roots, operands=operands)):
        step, slope = index.divide(node, outer)[0], index.divide(node, inner)[0]
        whole_rows = slope * inner_extent, slope * positive_part(inner_extent)
        if slope.uses_any((outer, inner)) or step not in whole_rows:
            return None
    without = substitution({outer: const(0)})
    return {root: without(root) for root in roots}


def _is_sum(node: Expr) -> bool:
    """A polynomial, unless it is a product too large to multiply out."""
    if node.dtype is not INDEX:
        return False
    return node.op in ("var", "add", "sub", "neg") or (node.op == "mul" and (node,) not in index.terms(node))
