"""Constant tensors: from lists, and the values of whatever is made of them alone."""

from math import prod

import numpy as np

from tdsl.dtypes import Type, as_type, storage
from tdsl.frontend import limits
from tdsl.frontend.arithmetic import adopt, apply
from tdsl.frontend.graph import Graph, axes, stored
from tdsl.frontend.interface import ListValue
from tdsl.frontend.values import Tensor, Untyped, Value, default_type, describe, shape_of
from tdsl.lowering.errors import Error
from tdsl.lowering.interp.tensors import run_stage
from tdsl.lowering.ir.expr import const, walk
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.ir.values import Values

_LISTS = {tuple, ListValue}


def constant(graph: Graph, array: Array, dtype: Type | None = None, name: str = "constant") -> Tensor:
    dtype = dtype or as_type(array.dtype)
    if not array.ndim:
        return Tensor((), const(array.item(), storage(dtype)), dtype)
    return graph.constant(name, dtype, array.shape, Values(array))


def from_list(graph: Graph, values: Value) -> Value:
    """Nested lists as a tensor. If they hold only numbers, it takes a type as a literal does."""
    if not isinstance(values, tuple):
        return values
    shape, leaves = nested_shape(graph, values)
    if not all(isinstance(leaf, bool | int | float) for leaf in leaves):
        return graph.call(graph.library("stack"), tuple(from_list(graph, item) for item in values))

    def make(*typed: Tensor) -> Tensor:
        dtype = storage(typed[0].dtype)
        return constant(graph, np.array(leaves, dtype.numpy).reshape(shape), dtype)

    # A type that holds these holds them all.
    finite = [leaf for leaf in leaves if abs(leaf) < float("inf")] or [0]
    witnesses = (min(finite), max(finite), *[leaf for leaf in leaves if isinstance(leaf, float)][:1])
    return Untyped(tuple(map(const, shape)), default_type(*leaves or [0.0]), witnesses, make)


def nested_shape(graph: Graph, values: tuple[Value, ...]) -> tuple[list[int], list[Value]]:
    """The shape of nested lists, and what is in them."""
    shape, level = [], [values]
    while level and all(isinstance(item, tuple) for item in level):
        if len(lengths := sorted({len(item) for item in level})) > 1:
            raise Error(f"the lists of an array must be equally long, but have {lengths[0]} and {lengths[-1]} items")
        shape.append(lengths[0])
        limits.check(len(shape), limits.RANK, "the rank")
        graph.budget.spend(len(level) * lengths[0] // 4)
        level = [inner for item in level for inner in item]
    for item in level:
        if item is None or isinstance(item, str):
            raise Error(f"an array holds numbers, not {describe(item)}")
    return shape, level


def apply_with_lists(graph: Graph, op: str, *operands: Value) -> Value:
    """As `apply`, but a list that meets a tensor is one too."""
    if _LISTS & (kinds := set(map(type, operands))) and kinds & {Tensor, Untyped}:
        operands = tuple(from_list(graph, x) for x in operands)
    return apply(graph, op, *operands)


def known(graph: Graph, value: Value) -> Array | None:
    """The elements of a tensor that depends on no size and no input. Numbers that it depends on are baked in."""
    if not isinstance(value, Tensor | Untyped):
        return None
    tensor = adopt(graph, value)
    root = Stage("", axes(len(shape_of(tensor))), tensor.shape, stored(graph.body(tensor)))
    stages: dict[str, Stage] = {}

    def sources(name: str) -> list[str]:
        if name and name not in graph.drafts:
            return []
        stages[name] = (graph.drafts[name].stage if name else root).map(graph.sizes.resolve)
        return [node.attr for node in stages[name].reads]

    names = []
    for name in walk("", operands=sources):
        if not (_is_fixed(stages[name]) if name in stages else name in graph.constants or name in graph.numbers):
            return None
        names.append(name)
    arrays: dict[str, Array] = {}
    for name in names:
        if name in graph.numbers:
            number, dtype = graph.numbers[name]
            arrays[name] = np.array(graph.bake(number), dtype.numpy)
        else:
            arrays[name] = run_stage(stages[name], {}, arrays) if name in stages else graph.constants[name].array
    return arrays[""]


def unit_roots(steps: Array, n: int) -> tuple[Array, Array]:
    """Whole quarter turns are taken off exactly, so the error does not grow with the angle and the zeros are exact."""
    quarters, rest = np.divmod(8 * (steps.astype(np.int64) % n) + n, 2 * n)
    angle = (rest - n) / n * (np.pi / 4)
    cosine, sine = np.cos(angle), np.sin(angle)
    turned = (cosine, -sine, -cosine, sine)
    return np.asarray(np.choose(quarters % 4, turned)), np.asarray(np.choose((quarters - 1) % 4, turned))


def _is_fixed(stage: Stage) -> bool:
    extents = stage.extents
    if stage.is_sequential or stage.following:
        return False
    is_sized = all(n.is_const for n in extents.values()) and stage.body.free <= {axis.attr for axis in extents}
    return is_sized and prod(int(n.attr) for n in extents.values()) <= limits.KNOWN_ELEMENTS
