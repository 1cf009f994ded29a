"""Which of a model's inputs decide a shape or a branch, and so have to be compile-time values."""

from collections.abc import Callable
from math import prod

from tdsl.lowering.ir.expr import walk
from tdsl.onnx import support
from tdsl.onnx.graph import Graph, Node, Value

MOST_ELEMENTS = 64  # of a setting; a larger input is data, for which nobody wants a compile at each call


class Decisions:
    """`inputs` are the compile-time ones. An `If` that data decides gets `chosen_at_run_time`, and a loop whose turns
    differ in their shapes gets `unrolled`.
    """

    def __init__(self, graph: Graph, refuse: Callable[[str, str], None]) -> None:
        self.inputs: set[Value] = set()
        self._graph, self._refuse = graph, refuse
        self._loops = {value: node for node in graph.all_nodes() for body in node.bodies for value in body.inputs}
        for node in graph.all_nodes():
            if node.op == "If":
                node.attributes["chosen_at_run_time"] = not self._decide(node.inputs)
                continue
            needed = [value for k, value in enumerate(node.inputs) if support.is_deciding(node.op, k)]
            if node.op == "Loop" and _may_stop_early(node):
                node.attributes["unrolled"] = True
                needed.append(node.bodies[0].outputs[0])
            if not self._decide(needed):
                name = next(value.name for value in node.outputs if value)
                refuse(f"{node.op} with a result whose shape depends on data", name)

    def _decide(self, values: list[Value | None]) -> bool:
        """Makes whatever these depend on known at compile time, unless some of that is data."""
        behind = list(walk(*filter(None, values), operands=self._sources))
        inputs = set(self._graph.inputs).intersection(behind)
        if not all(map(_is_setting, inputs)):
            return False
        self.inputs |= inputs
        for value in self._loops.keys() & behind:
            self._loops[value].attributes["unrolled"] = True
        return True

    def _sources(self, value: Value) -> list[Value]:
        """The values on whose elements this one's depend."""
        if loop := self._loops.get(value):
            body = loop.bodies[0]
            position = body.inputs.index(value)
            if loop.op == "Loop":
                return list(filter(None, [loop.inputs[position], body.outputs[position - 1]])) if position else []
            return list(filter(None, [*loop.inputs, *body.outputs]))
        if not (node := value.maker):
            return []
        inputs = [each for k, each in enumerate(node.inputs) if each and k != support.UNREAD.get(node.op)]
        if node.op == "If":
            return inputs + [body.outputs[node.outputs.index(value)] for body in node.bodies]
        return inputs + [output for body in node.bodies for output in body.outputs]


def _is_setting(value: Value) -> bool:
    if value.shape is None:
        return False
    if all(isinstance(size, int) for size in value.shape):
        return prod(value.shape) <= MOST_ELEMENTS  # type: ignore[arg-type]
    return len(value.shape) == 1 and value.dtype is not None and not value.dtype.is_float


def _may_stop_early(loop: Node) -> bool:
    body = loop.bodies[0]
    condition = body.outputs[0]
    while condition.maker and condition.maker.op in ("Identity", "Cast") and condition.maker.inputs[0]:
        condition = condition.maker.inputs[0]
    is_true = condition.array is not None and condition.array.all()
    return loop.inputs[0] is None or not (loop.inputs[1] is None or is_true or condition is body.inputs[1])
