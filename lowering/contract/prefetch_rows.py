"""Where each lane sums a short row of a large input, asks for the next rows, as hardware would not."""

from dataclasses import replace

from tdsl.lowering.ir.build import all_of, apply, le, lt, product
from tdsl.lowering.ir.expr import Expr, const, memory_name, walk
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.loops import Assign, For, If, LoopProgram, Node, Prefetch, transform
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.machine import CACHE_LINE, CACHED_BYTES, Machine
from tdsl.lowering.vector.steps import transposed_loads


def prefetch_rows(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Where sizes decide whether that pays, the loop is kept both ways."""
    sizes = {each.name: product(each.shape) * each.dtype.itemsize for each in program.inputs}

    def in_terms(terms: Node) -> Node:
        if not (isinstance(terms, For) and terms.body and isinstance(terms.body[-1], Assign) and terms.step > 1):
            return terms
        loads = [x for x in transposed_loads(terms.body[-1].values, terms.variable) if _is_even(x)]
        rows = {(memory_name(x), split_constant(_offset(x, 0))[0]): x for x in loads if memory_name(x) in sizes}
        asked, tests = list[Prefetch](), list[Expr]()
        for (name, first), node in rows.items():
            gap, line = _offset(node, 1) - _offset(node, 0), CACHE_LINE // node.dtype.itemsize
            start = first - terms.variable + (gap + terms.variable) * node.lanes
            asked += [Prefetch(name, start + k) for k in range(0, terms.step * node.lanes, line)]
            tests.append(le(gap, CHAIN) & lt(2 * CACHED_BYTES, sizes[name]))
        is_worth_it, asking = all_of(tests), replace(terms, body=(*asked, *terms.body))
        if is_worth_it.is_const:
            return asking if is_worth_it.attr else terms
        return If(is_worth_it, (asking,), (terms,))

    return transform(program, node=in_terms)


def _is_even(node: Expr) -> bool:
    return all(each.lanes == 1 or each.op in ("splat", "vector", "add", "sub", "mul") for each in walk(node.args[0]))


def _offset(node: Expr, lane: int) -> Expr:
    """Of one lane of a load or a gather."""
    if node.op == "load":
        return node.args[0] + const(node.attr[1][lane])
    if node.op in ("splat", "vector"):
        return node.args[0] if node.op == "splat" else const(node.attr[lane])
    operands = [_offset(each, lane) for each in node.args]
    return operands[0] if node.op == "gather" else apply(node.op, *operands)
