"""Elementwise library calls that a program makes again and again, elaborated once and then copied."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from tdsl.frontend.functions import Function
from tdsl.frontend.graph import Graph, axes
from tdsl.frontend.values import TYPES, Tensor, Value
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import Expr, read, walk

# Making a template costs a call of its own, which a function that is used only a few times would not repay.
PLAIN_CALLS = 8

Arguments = dict[str, Value]


class Templates:
    def __init__(self, graph: Graph, run: Callable[[Function, Arguments], Value]) -> None:
        self.graph, self.run = graph, run
        self.calls: Counter[object] = Counter()
        self.made: dict[object, Tensor | None] = {}

    def call(self, function: Function, arguments: Arguments) -> Value:
        tensors = {name: x for name, x in arguments.items() if _is_data(x) and x not in self.graph.exact}
        others = {name: x for name, x in arguments.items() if name not in tensors}
        if len({x.shape for x in tensors.values()}) != 1 or not all(map(_is_plain, others.values())):
            return self.run(function, arguments)
        key = (function, repr(others), *((name, x.dtype, x.shape) for name, x in tensors.items()))
        self.calls[key] += 1
        if self.calls[key] <= PLAIN_CALLS:
            return self.run(function, arguments)
        blanks = {name: _blank(name, x) for name, x in tensors.items()}
        if key not in self.made:
            self.made[key] = self._template(function, others, blanks)
        if (template := self.made[key]) is None:
            return self.run(function, arguments)
        filled = {blanks[name].body: self.graph.body(x) for name, x in tensors.items()}
        return replace(template, body=self.graph.substitute(template.body, filled))

    def _template(self, function: Function, others: Arguments, blanks: dict[str, Tensor]) -> Tensor | None:
        try:
            result: Tensor = self.run(function, others | blanks)
        except Error:
            return None  # it needs a tensor's values at compile time, as those of a shape
        return result if _is_elementwise(result, list(blanks.values())) else None


def _is_data(value: Value) -> bool:
    return isinstance(value, Tensor) and value.body.reads_memory and not value.is_index


def _is_plain(value: Value) -> bool:
    return value is None or isinstance(value, (int, float, str, *TYPES))


def _blank(name: str, tensor: Tensor) -> Tensor:
    return replace(tensor, body=read(f"#blank {name}", tensor.body.dtype, axes(len(tensor.shape))))


def _is_elementwise(result: Value, blanks: list[Tensor]) -> bool:
    """Whether it reads nothing but the blanks, each at its own position."""
    allowed: set[Expr] = {blank.body for blank in blanks}
    return _is_data(result) and all(node in allowed for node in walk(result.body) if node.op == "read")
