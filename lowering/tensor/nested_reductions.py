"""Where order does not matter, nested reductions follow memory, and become one where it has no gaps.

reduce(reduce(x[r, s], s, W; max), r, H; max)       ->      reduce(x[s // W, s % W], s, H * W; max)
"""

from collections.abc import Collection, Mapping

from tdsl.lowering.analysis.strides import magnitude
from tdsl.lowering.ir.expr import Expr, reduction, walk
from tdsl.lowering.ir.ops import is_ordered
from tdsl.lowering.ir.program import Buffer, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import flat_offset


def merged(node: Expr, buffers: Mapping[str, Buffer], apart: Collection[str] = ()) -> Expr | None:
    """None unless the node is such a nest. The rows of the tensors named in `apart` are not to be merged."""
    if node.op != "reduce" or is_ordered(node.attr, node.dtype):
        return None
    term, loops = node, {}
    while term.op == "reduce" and term.attr == node.attr:
        term, axis, loops[axis] = term.args
    moving = [each for each in reads_in(term) if each.uses_any(loops)]
    if len(loops) == 1 or not moving or any(each.attr in apart for each in moving):
        return None
    offset = flat_offset(buffers[moving[0].attr], moving[0].args)
    *others, inner = sorted(loops, key=lambda axis: magnitude(offset, axis), reverse=True)
    extent = loops[inner]
    for outer in reversed(others):
        as_one = substitute(term, {outer: inner // extent, inner: inner % extent})
        if divides(as_one, inner, buffers):
            term, inner, extent = reduction(node.attr, term, inner, extent), outer, loops[outer]
        else:
            term, extent = as_one, extent * loops[outer]
    return reduction(node.attr, term, inner, extent)


def divides(term: Expr, axis: Expr, buffers: Mapping[str, Buffer]) -> bool:
    """Whether a division of the axis is left once the reads are flat offsets."""
    outside = list(walk(term, operands=lambda node: () if node.op == "read" else node.args))
    offsets = [flat_offset(buffers[node.attr], node.args) for node in outside if node.op == "read" and node.uses(axis)]
    return any(node.op in ("floordiv", "mod") and node.uses(axis) for node in (*outside, *walk(*offsets)))
