"""NumPy drifts into f64 unasked, which is slow, and missing on some GPUs. A kernel may use it, but not return it."""

from collections.abc import Sequence

from tdsl.frontend.functions import Scope
from tdsl.frontend.graph import Graph
from tdsl.frontend.syntax import Node, span, spell, spell_operand, subtrees
from tdsl.frontend.values import Tensor, Value
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import F64


class Doubles:
    def __init__(self) -> None:
        self.first: tuple[Node, Scope] | None = None  # the expression in which f64 first appeared

    def notice(self, graph: Graph, value: Value, node: Node, scope: Scope) -> None:
        """Sees the value of each of the user's expressions."""
        if value is F64 and (node.data != "attribute" or node.children[1] != "dtype"):
            graph.asks_for_f64 = True
        elif self.first is None and type(value) is Tensor and value.dtype is F64:
            self.first = node, scope

    def check(self, graph: Graph, results: Sequence[Tensor], returned: Node) -> None:
        is_given = any(buffer.dtype is F64 and buffer.name not in graph.numbers for buffer in graph.parameters.values())
        if not graph.uses_numpy or graph.asks_for_f64 or is_given or all(x.dtype is not F64 for x in results):
            return
        hint = 'convert it with .astype("float32")'
        parts = subtrees(returned) if returned.data == "tuple" else [returned]
        if len(parts) == len(results):
            texts = (
                f'{spell_operand(part)}.astype("float32")' if x.dtype is F64 else spell(part)
                for part, x in zip(parts, results)
            )
            hint = f"write `return {', '.join(texts)}`"
        hint += ', or "float64" to keep it'
        if self.first:
            node, scope = self.first
            line = span(scope.definition.source, node).line
            hint += f". It is faster to avoid f64 where it starts, in {spell(node):.60} on line {line}"
        raise Error("NumPy makes this result f64, which nothing here asks for", hint=hint)
