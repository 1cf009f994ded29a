"""A reduction that finds the first position where a test holds, as `argmax` does, first looks for its block.

                                                    let first = the end of the whole blocks
reduce(select(test(r), r, none), r, N; min)   ->    for each block, until one is found: if any test: first = block
                                                    reduce over the block at first

The tests of a block take a few instructions for each vector, and the positions are worked out for one block only.
"""

from collections.abc import Iterator
from contextlib import suppress

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir.build import cast, eq, minimum, ne
from tdsl.lowering.ir.expr import Expr, carried, const, reduction, var, walk
from tdsl.lowering.ir.loops import Assign, Block, For, If, Let
from tdsl.lowering.ir.program import reductions_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import INDEX, U8
from tdsl.lowering.machine import Machine
from tdsl.lowering.vector.lanes import Lanes, NotVectorizable
from tdsl.lowering.vector.steps import lies_a_size_apart

VECTORS, MOST_TERMS = 8, 128  # in a block


def narrowed_search(node: Expr, serials: Iterator[int], facts: Facts, machine: Machine) -> tuple[Block, Expr] | None:
    """If the reduction is such a search: statements, and the shorter one that is left after them."""
    term, axis, extent = node.args
    if node.attr != "min" or node.lanes > 1 or not node.dtype.is_integer or term.op != "select" or reductions_in(term):
        return None
    test, position, none = term.args
    sizes = [each.dtype.itemsize for each in walk(test) if each.op == "load" and each.uses(axis)]
    rises = position is cast(axis, node.dtype) and facts.at_most(extent, node.dtype.max)
    if not (rises and none.equals(node.dtype.max) and sizes and machine.vector_bytes):
        return None
    name = f"search{next(serials)}"
    length, block = min(VECTORS * machine.vector_bytes // min(sizes), MOST_TERMS), var(f"{name}.block")
    with suppress(NotVectorizable):
        lanes = Lanes(block, length)
        tests = lanes.vector((substitute(test, {axis: block}),))
        if facts.at_most(extent, 2 * length) or lanes.assumed_small or any(map(lies_a_size_apart, walk(tests))):
            return None
        whole, first = extent // length * length, carried(f"{name}.first", INDEX)
        holds = ne(Expr("horizontal", U8, (cast(tests, U8),), "max"), 0)
        looking = If(eq(first, whole), (If(holds, (Assign((first,), (block,)),)),))
        rest = reduction("min", substitute(term, {axis: first + axis}), axis, minimum(extent - first, length))
        return (Let((first,), (whole,)), For(block, const(0), whole, (looking,), length)), rest
    return None
