"""Where both the lesser and the greater of two integers are needed, the greater is whichever the lesser is not.

low = min(a, b); high = max(a, b)      ->      low = min(a, b); high = a ^ b ^ low

With logic of three operands that is still one instruction, and one that more of a core's units can run.
"""

from tdsl.lowering.ir.build import minimum, rebuild
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.loops import LoopProgram, Node, Store, expressions, transform
from tdsl.lowering.machine import Machine


def pair_extremes(kernel: LoopProgram, machine: Machine) -> LoopProgram:
    return transform(kernel, node=_paired) if machine.has_ternary_logic else kernel


def _paired(store: Node) -> Node:
    if not isinstance(store, Store):
        return store
    vectors = [node for node in walk(*expressions(store)) if node.lanes > 1 and node.dtype.is_integer]
    minima = {node.args for node in vectors if node.op == "min"}
    paired = {node for node in vectors if node.op == "max" and node.args in minima}
    if not paired:
        return store
    done: dict[Expr, Expr] = {}
    for node in walk(*expressions(store)):
        args = [done[arg] for arg in node.args]
        done[node] = inherit(args[0] ^ args[1] ^ minimum(*args) if node in paired else rebuild(node, args), node)
    return transform(store, expr=done.__getitem__)
