"""Loops over lanes become stores of vectors."""

from dataclasses import replace
from typing import Any

from tdsl.lowering.gpu.grid import LANE
from tdsl.lowering.gpu.interior import lane_pattern, lane_values
from tdsl.lowering.ir.build import splat
from tdsl.lowering.ir.expr import Expr, const, load, walk
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.loops import For, LoopProgram, Node, Store, Write, transform
from tdsl.lowering.machine import Machine

MAX_VECTOR = 16  # OpenCL has no longer one


def widen_lanes(kernel: LoopProgram, machine: Machine) -> LoopProgram:
    """Leaves no loop over lanes, and no vector longer than OpenCL's."""

    def vectorized(node: Node) -> Node:
        if not isinstance(node, For) or node.variable is not LANE:
            return node
        (store,), count = node.body, node.stop.attr
        assert isinstance(store, Store)
        lanes = min(count, MAX_VECTOR)
        return Store(tuple(w for first in range(0, count, lanes) for w in _widened(store, count, first, lanes)))

    return replace(transform(kernel, node=vectorized), stage="vector")


def _widened(store: Store, count: int, first: int, lanes: int) -> list[Write]:
    """The writes for some of the loop's `count` lanes."""
    done: dict[Expr, Expr] = {}

    def pattern(offset: Expr) -> tuple[Expr, tuple[int, ...]] | None:
        found = lane_pattern(offset, count)
        return (found[0], found[1][first : first + lanes]) if found else None

    def is_constant(node: Expr) -> bool:
        return node.free == {LANE.attr} and not node.reads_memory and not node.dtype.is_float

    def operands(node: Expr) -> Any:
        is_whole = not node.uses(LANE) or is_constant(node) or (node.op == "load" and pattern(node.args[0]))
        return () if is_whole else node.args

    for node in walk(*(write.value for write in store.writes), operands=operands):
        if not node.uses(LANE):
            wide = splat(node, lanes)
        elif is_constant(node):
            values = lane_values(node, count)[first : first + lanes]
            is_uniform = len(set(values)) == 1
            wide = const(values[0], node.dtype, lanes) if is_uniform else Expr("vector", node.dtype, (), values, lanes)
        elif node.op != "load":
            args = [done[arg] for arg in node.args]
            if node.op in ("select", "when", "rarely") and not node.args[0].uses(LANE):
                args[0] = node.args[0]
            wide = Expr(node.op, node.dtype, tuple(args), None, lanes)
        elif found := pattern(node.args[0]):
            wide = load(node.attr[0], node.dtype, *found)
        else:
            wide = Expr("gather", node.dtype, (done[node.args[0]],), node.attr[0], lanes)
        done[node] = inherit(wide, node)
    writes = []
    for write in store.writes:
        place = pattern(write.offset)
        assert place
        writes.append(Write(write.memory, place[0], done[write.value], place[1]))
    return writes
