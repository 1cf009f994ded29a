"""`x[mask]`. No tensor's length may depend on data, so this serves only where the length never shows.

That is in elementwise arithmetic, in an assignment through the same mask, and in a reduction of it all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tdsl.frontend.constants import constant
from tdsl.frontend.graph import Graph
from tdsl.frontend.subscripts import subscript
from tdsl.frontend.values import Selection, Tensor, Value, shape_of
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import BOOL


def refusal() -> Error:
    return Error(
        "the length of `x[mask]` depends on the data, and a kernel's shapes cannot",
        hint="return x and the mask, and take x[mask] after the call; or keep the shape with np.where(mask, x, 0)",
    )


def is_mask(key: Value) -> bool:
    return isinstance(key, Tensor) and key.dtype is BOOL and bool(key.shape)


def with_lists_as_masks(graph: Graph, keys: Sequence[Value]) -> tuple[Value, ...]:
    def is_list(key: Value) -> bool:
        return isinstance(key, tuple) and bool(key) and all(isinstance(item, bool) for item in key)

    return tuple(constant(graph, np.array(key)) if is_list(key) else key for key in keys)


def without_mask(keys: Sequence[Value]) -> tuple[Value, ...]:
    """The subscript that takes all that the mask could."""
    return tuple(part for key in keys for part in ((slice(None),) * len(key.shape) if is_mask(key) else (key,)))


def select(graph: Graph, tensor: Tensor, keys: Sequence[Value]) -> Selection:
    position, *others = (k for k, key in enumerate(keys) if is_mask(key) or isinstance(key, tuple) or shape_of(key))
    if others:
        raise Error("a subscript with a mask can have no other array in it", hint="use two subscripts in turn")
    mask, values = keys[position], subscript(graph, tensor, without_mask(keys))
    before = sum(key is None or isinstance(key, slice) for key in keys[:position])
    after = sum(key is None or isinstance(key, slice) for key in keys[position + 1 :])
    trailing = after if any(key is ... for key in keys[:position]) else len(values.shape) - before - len(mask.shape)
    leading = len(values.shape) - trailing - len(mask.shape)
    for own, covered in zip(mask.shape, values.shape[leading:]):
        graph.sizes.unify(own, covered, "a mask must have the shape of the axes that it stands for")
    return Selection(values, subscript(graph, mask, (..., *[None] * trailing)), leading, trailing)


def spread(graph: Graph, value: Value, selection: Selection) -> Value:
    """An operand of a selection, as it meets all of the selection's values."""
    if isinstance(value, Selection):
        if graph.body(value.test) is graph.body(selection.test):
            return value.values
        raise Error(refusal().message, hint="if the two masks are the same, give it a name and use that for both")
    if (1 if isinstance(value, tuple) else len(shape_of(value))) <= selection.trailing:
        return value
    raise refusal()


def elementwise(graph: Graph, function: Callable[..., Value], operands: Sequence[Value]) -> Selection:
    first = next(x for x in operands if isinstance(x, Selection))
    return replace(first, values=function(*(spread(graph, x, first) for x in operands)))
