"""A tensor may lie within another's memory, which is then its *home*."""

from collections.abc import Mapping
from dataclasses import replace

from tdsl.lowering.ir.expr import Expr, load
from tdsl.lowering.ir.loops import Atomic, N, Node, Prefetch, Write, transform
from tdsl.lowering.ir.rewrite import Rewriter

Home = tuple[str, Expr]  # a memory, and the offset there of the tensor's first element


def moved_home(root: N, homes: Mapping[str, Home]) -> N:
    """Each access to one of these tensors goes to its home."""

    def loaded(node: Expr) -> Expr | None:
        if node.op != "load" or node.attr[0] not in homes:
            return None
        memory, start = homes[node.attr[0]]
        return load(memory, node.dtype, start + node.args[0], node.attr[1])

    def written(node: Node) -> Node:
        if not isinstance(node, Write | Atomic | Prefetch) or node.memory not in homes:
            return node
        memory, start = homes[node.memory]
        return replace(node, memory=memory, offset=start + node.offset)

    return transform(root, expr=Rewriter(loaded), node=written) if homes else root
