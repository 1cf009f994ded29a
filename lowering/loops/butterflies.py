"""Butterflies: values that are stacked along short axes and have most of their work in common.

for k in 2: for x in W: y@(k * W + x) = when(k == 0, a@(x) + b@(x), a@(x) - b@(x))
for x in W: y@(x) = a@(x) + b@(x); y@(W + x) = a@(x) - b@(x)
"""

from math import prod

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import unroll

MOST_OUTPUTS = 64
LEAST_SHARING = 1.45  # how much more work the outputs are apart than together


def butterfly_loops(nest: Nest) -> list[Expr]:
    """The loops over a butterfly's outputs, which are best written out wherever they lie in the nest."""
    choices = [node for node in walk(*nest.values) if node.op == "when" and node.args[1].reads_memory]
    tested = {test.args[0] for test in (node.args[0] for node in choices) if test.op == "eq" and test.args[1].is_const}
    loops = [variable for variable, extent in nest.loops.items() if variable in tested and extent.is_const]
    is_ragged = any(extent.uses_any(loops) for extent in nest.loops.values())
    if is_ragged or not 1 < prod(nest.loops[each].attr for each in loops) <= MOST_OUTPUTS:
        return []
    outputs = unroll(nest, *loops).values
    return loops if sum(map(cost, outputs)) >= LEAST_SHARING * cost(*outputs) else []
