"""A float sum written out as a tree over consecutive elements becomes one horizontal operation."""

from tdsl.lowering.ir.expr import Expr, load
from tdsl.lowering.ir.loops import LoopProgram, transform
from tdsl.lowering.ir.ops import REDUCING_OPS
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import F32, F64
from tdsl.lowering.machine import Machine


def join_trees(kernel: LoopProgram, machine: Machine) -> LoopProgram:
    """Only a whole value is replaced, and only if its elements fill a register."""
    trees = Rewriter(_join_neighbours)

    def joined(root: Expr) -> Expr:
        tree = trees(root) if root.lanes == 1 and root.dtype in (F32, F64) else root
        fills = tree.op == "horizontal" and tree.args[0].lanes * tree.dtype.itemsize >= machine.vector_bytes
        return tree if fills else root

    return transform(kernel, expr=joined) if machine.vector_bytes else kernel


def _join_neighbours(node: Expr) -> Expr | None:
    """Two trees over equally many consecutive elements, one right after the other, are one tree."""
    if node.op not in REDUCING_OPS or node.lanes > 1 or node.dtype not in (F32, F64):
        return None
    a, b = (arg.args[0] if arg.op == "horizontal" and arg.attr == node.op else arg for arg in node.args)
    is_run = a.op == b.op == "load" and a.attr == b.attr and a.attr[1] == tuple(range(a.lanes))
    if not is_run or not (b.args[0] - a.args[0]).equals(a.lanes):
        return None
    both = load(a.attr[0], a.dtype, a.args[0], tuple(range(2 * a.lanes)))
    return Expr("horizontal", node.dtype, (both,), node.op)
