"""The elements of a small tensor at compile time, as numbers and sizes. A model works out its shapes in tensors.

concatenate((cast(stack(x.shape), s64)[:2] * 2, array([-1], s64)))      gives (2 * N, 2 * C, -1)
"""

import numpy as np

from tdsl.frontend import limits
from tdsl.frontend.constants import known
from tdsl.frontend.graph import Graph, axes
from tdsl.frontend.interface import SizesNeeded
from tdsl.frontend.values import Tensor, Value, describe, index_value
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import build
from tdsl.lowering.ir.expr import Expr, const, size, walk
from tdsl.lowering.ir.program import reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import BOOL, INDEX

MOST_ELEMENTS = 64  # of a tensor, or of a reduction, that is followed element by element
_ON_SIZES = {"add", "sub", "mul", "neg", "floordiv", "mod", "min", "max", "eq", "ne", "lt", "le"}
_ON_TESTS = {"and", "or", "xor", "not"}


class _NotASize(Exception):
    """An element is not integer arithmetic on sizes."""


def as_sizes(graph: Graph, value: Value) -> Value:
    """A scalar as a number or a size, and a vector as a tuple of them. Anything but a tensor is left as it is."""
    if not isinstance(value, Tensor):
        return value
    if known(graph, value) is None and (elements := _symbolic(graph, value)) is not None:
        items = tuple(x.attr if x.is_const else _tensor_of(x) for x in elements)
        return items if value.shape else items[0]
    return _numbers(graph, value)


def as_numbers(graph: Graph, value: Value) -> Value:
    """As `as_sizes`, but with this call's values for the sizes. Other values get another program."""
    value = as_sizes(graph, value)
    if isinstance(value, tuple):
        return tuple(as_numbers(graph, item) for item in value)
    if not isinstance(value, Tensor):
        return value
    if value.dtype is not BOOL:
        return _numbers(graph, value)
    return graph.sizes.assume(value.body, bool(_example(graph, value.body)))


def _tensor_of(element: Expr) -> Tensor:
    return index_value(element) if element.dtype is INDEX else Tensor((), element, BOOL)


def _example(graph: Graph, expr: Expr) -> int:
    if (value := graph.sizes.example(expr)) is None:
        names = ", ".join(sorted(graph.sizes.spellings[name] for name in expr.free))
        raise SizesNeeded(f"the code depends on the value of {names}", hint="give inputs of the shapes to compile for")
    return value


def _numbers(graph: Graph, tensor: Tensor) -> Value:
    if known(graph, tensor) is None:
        for name in _sizes_behind(graph, tensor):
            if not (extent := graph.sizes.resolve(size(name))).is_const:
                graph.sizes.unify(extent, const(_example(graph, extent)), "this was compiled for another size")
    if (array := known(graph, tensor)) is None:
        raise Error(f"the values of {describe(tensor)} decide a shape or a branch, but are known only at run time")
    limits.check(array.size, limits.LENGTH, "the length")
    return tuple(array.ravel().tolist()) if array.ndim else array.item()


def _sizes_behind(graph: Graph, tensor: Tensor) -> list[str]:
    def parts(expr: Expr) -> list[Expr]:
        stages = [graph.drafts[node.attr].stage for node in reads_in(expr) if node.attr in graph.drafts]
        return [part for stage in stages for part in (stage.body, *stage.extents.values())]

    used = {name for expr in walk(graph.body(tensor), *tensor.shape, operands=parts) for name in expr.free}
    return [name for name in graph.sizes.spellings if name in used]


def _symbolic(graph: Graph, tensor: Tensor) -> list[Expr] | None:
    follower = _Follower(graph)
    try:
        own, body = axes(len(tensor.shape)), graph.sizes.resolve(graph.body(tensor))
        positions = np.ndindex(*map(follower.length, tensor.shape))
        elements = [follower.value(substitute(body, dict(zip(own, map(const, at))))) for at in positions]
    except _NotASize:
        return None
    return elements if all(x.dtype in (INDEX, BOOL) for x in elements) else None


class _Follower:
    """Follows one element back through the stages that make it, and does their integer arithmetic on sizes."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.facts = graph, Facts()
        self.done: dict[Expr, Expr] = {}

    def length(self, extent: Expr) -> int:
        if not (extent := self.graph.sizes.resolve(extent)).is_const or extent.attr > MOST_ELEMENTS:
            raise _NotASize
        return int(extent.attr)

    def value(self, node: Expr) -> Expr:
        """Every integer becomes an index. A float has to be a constant."""
        if node not in self.done:
            found = self._read(node) if node.op == "read" else self._operation(node) if node.args else node
            self.done[node] = const(found.attr) if found.is_const and found.dtype.is_integer else found
        return self.done[node]

    def _operation(self, node: Expr) -> Expr:
        if node.op in ("select", "when"):
            if (test := self.value(node.args[0])).is_const:
                return self.value(node.args[1 if test.attr else 2])
            if node.dtype.is_float:
                raise _NotASize
            return build.select(test, *map(self.value, node.args[1:]))
        operands = [self.value(arg) for arg in node.args]
        if all(x.is_const for x in operands):
            return build.rebuild(node, [const(x.attr, arg.dtype) for x, arg in zip(operands, node.args)])
        if node.op in ("cast", "sat_cast") and operands[0].dtype is INDEX and node.dtype.is_integer:
            if node.dtype.bits >= 32:
                return operands[0]
        elif node.op in (_ON_TESTS if operands[0].dtype is BOOL else _ON_SIZES):
            result = build.apply(node.op, *operands)
            return self.facts.decide(result) or result
        raise _NotASize

    def _read(self, node: Expr) -> Expr:
        graph, indices = self.graph, [self.value(arg) for arg in node.args]
        if node.attr in graph.constants and all(index.is_const for index in indices):
            return const(graph.constants[node.attr].array[tuple(i.attr for i in indices)].item(), node.dtype)
        if node.attr not in graph.drafts:
            raise _NotASize
        stage = graph.drafts[node.attr].stage.map(graph.sizes.resolve)
        if stage.is_sequential or stage.following:
            raise _NotASize
        element = substitute(stage.body, dict(zip(stage.axes, indices)))
        if not (reduction := stage.reduction):
            return self.value(element)
        if stage.contracts or not (length := self.length(reduction.extent)):
            raise _NotASize
        terms = [substitute(element, {reduction.axis: const(k)}) for k in range(length)]
        return self.value(build.in_pairs(reduction.op, terms))
