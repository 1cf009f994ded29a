"""`x[...] = v` and `x += v`, with NumPy's meaning, though no tensor ever changes.

An assignment makes a new tensor and notes that the old one has become it. Every name is read through those notes, so
other names for the same array, and slices of it, see the change as they do in NumPy.
"""

from dataclasses import replace

import numpy as np

from tdsl.dtypes import storage
from tdsl.frontend.arithmetic import as_index
from tdsl.frontend.graph import Graph, axes, stored
from tdsl.frontend.namespaces import numpy_library
from tdsl.frontend.numpy import complexes, promotion, selections
from tdsl.frontend.statics import integer, like
from tdsl.frontend.subscripts import constant_index, keys_of, slice_range, split_key, subscript
from tdsl.frontend.suggestions import Rewrite
from tdsl.frontend.values import Complex, Selection, Tensor, Value, describe
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import FALSE, all_of, apply, eq, le, lt, select
from tdsl.lowering.ir.expr import Expr, const, walk


def copied(graph: Graph, value: Value) -> Value:
    """The same values in memory of their own."""
    return replace(value) if isinstance(value, Tensor) and value.shape else value


def view(graph: Graph, value: Value, key: Value) -> Value:
    """`value[key]`."""
    keys = selections.with_lists_as_masks(graph, split_key(key))
    if isinstance(value, Selection):
        raise selections.refusal()
    if isinstance(value, Complex):
        if any(map(selections.is_mask, keys)):
            raise selections.refusal()
        return Complex(view(graph, value.real, key), view(graph, value.imag, key))
    if isinstance(value, Tensor) and any(map(selections.is_mask, keys)):
        return selections.select(graph, value, keys)
    part = subscript(graph, value, key)
    is_basic = not any(isinstance(k, tuple) or (isinstance(k, Tensor) and k.shape) for k in keys)
    if isinstance(value, Tensor) and is_basic and part.shape:
        graph.aliases.views[part] = value, key
    return part


def current(graph: Graph, value: Value, name: str) -> Value:
    """What a value has become."""
    aliases = graph.aliases
    if not aliases.written:
        return value
    if isinstance(value, tuple):
        graph.budget.spend(len(value) // 4)
        return like(value, tuple(current(graph, item, name) for item in value))
    if isinstance(value, Complex):
        return Complex(current(graph, value.real, name), current(graph, value.imag, name))
    if not isinstance(value, Tensor):
        return value
    while value in aliases.latest:
        value = aliases.latest[value]
    whole, key = aliases.views.get(value, (None, None))
    now = current(graph, whole, name)
    is_stale = any(current(graph, other, name) is not other for other in aliases.sources.get(value, ()))
    if is_stale or value in aliases.lost:
        hint = "take a .copy() before the assignment, or make this value again after it"
        raise Error(f"{name} shares memory with an array that has since been assigned to", hint=hint)
    if now is not whole:
        aliases.latest[value] = view(graph, now, key)
    return aliases.latest.get(value, value)


def become(graph: Graph, old: Tensor, new: Tensor) -> Tensor:
    """Notes that an array now holds other values, and so does any that it is a view of."""
    aliases, new = graph.aliases, replace(new)
    aliases.latest[old] = new
    aliases.written.add(old)
    whole, key = aliases.views.get(old, (None, None))
    if whole:
        aliases.views[new] = assign(graph, whole, key, new), key
    aliases.lost.update(walk(*aliases.sources.get(old, ()), operands=aliases.under))
    return new


def updated(graph: Graph, old: Value, new: Value, symbol: str, in_place: bool = True) -> Value:
    """The result of `+=` and its kin, which keep an array's type."""
    if isinstance(old, Complex) and isinstance(new, Complex):
        parts = zip((old.real, old.imag), (new.real, new.imag))
        return Complex(*(updated(graph, before, after, symbol, in_place) for before, after in parts))
    typed = old.values if isinstance(old, Selection) else old
    if not isinstance(typed, Tensor) or not typed.shape:
        return new
    if isinstance(new, Complex):
        raise complexes.refusal("update a real array with")
    before, after = storage(typed.dtype), storage((new.values if isinstance(new, Selection) else new).dtype)
    if not np.can_cast(after.numpy, before.numpy, "same_kind"):
        message = f"the result is {after}, which NumPy does not write into an array of {before}"
        raise Rewrite(message, hint=f"write `{{0}} = {{0}} {symbol} {{1}}`" if symbol else "leave out `out`")
    if not in_place:
        return new
    if isinstance(new, Selection):
        return replace(new, values=promotion.cast(graph, new.values, typed.dtype))
    if _has_grown(graph, old, new):
        return new
    for a, b in zip(old.shape, new.shape):
        graph.sizes.unify(a, b, "an update in place must keep its array's shape")
    return become(graph, old, promotion.cast(graph, new, old.dtype) if after is not before else new)


def _has_grown(graph: Graph, old: Tensor, new: Tensor) -> bool:
    """The language lets `x += y` broadcast x, which NumPy refuses. That makes a new array."""
    stretches = (graph.sizes.is_one(a) and graph.sizes.example(b) != 1 for a, b in zip(old.shape, new.shape))
    return len(old.shape) != len(new.shape) or any(stretches)


def with_item(graph: Graph, items: tuple[Value, ...], key: Value, value: Value) -> tuple[Value, ...]:
    if not -len(items) <= (position := integer(graph, key, "a list's subscript")) < len(items):
        raise Error(f"subscript {position} is out of range for {describe(items)}")
    return tuple(value if k == position % len(items) else item for k, item in enumerate(items))


def assign_parts(graph: Graph, z: Complex, key: Value, value: Value) -> None:
    real, imag = (value.real, value.imag) if isinstance(value, Complex) else (value, 0)
    assign(graph, z.real, key, real)
    assign(graph, z.imag, key, imag)


def assign(graph: Graph, tensor: Tensor, key: Value, value: Value) -> Tensor:
    """`tensor[key] = value`. Gives what the tensor has become."""
    graph.uses_numpy = True
    target, keys = view(graph, tensor, key), selections.with_lists_as_masks(graph, split_key(key))
    if isinstance(target, Selection):
        value = _as_type_of(graph, selections.spread(graph, value, target), tensor)
        value = promotion.operate(graph, "select", target.test, value, target.values)
        target, key = target.values, selections.without_mask(keys)
    elif isinstance(value, Selection):
        raise selections.refusal()
    value = graph.call(graph.library("_fitted", numpy_library), _as_type_of(graph, value, tensor), target)
    tests, source = _places(graph, tensor, keys_of(graph, key))
    old, new = stored(graph.body(tensor)), stored(graph.at(value, source))
    new = select(all_of(test for test in tests if test.reads_memory), new, old)
    body = apply("when", all_of(test for test in tests if not test.reads_memory), new, old)
    return become(graph, tensor, replace(tensor, body=body, is_index=False))


def _as_type_of(graph: Graph, value: Value, tensor: Tensor) -> Value:
    if isinstance(value, Tensor) and value.dtype == tensor.dtype:
        return value
    return graph.call(graph.library("np_array", numpy_library), value, tensor.dtype)


def _places(graph: Graph, tensor: Tensor, keys: list[Value]) -> tuple[list[Expr], list[Expr]]:
    """The tests for an element of the tensor to be assigned, and the indices of the element that it then takes."""
    picks = [k for k, key in enumerate(keys) if isinstance(key, int | Tensor | np.ndarray)]
    gap = next((k for k, key in enumerate(keys) if key is ...), len(keys))
    spare = len(tensor.shape) - sum(key is not None and key is not ... for key in keys)
    keys = [*keys[:gap], *[slice(None)] * spare, *keys[gap + 1 :]]
    own = iter(zip(axes(len(tensor.shape)), map(graph.sizes.resolve, tensor.shape)))
    placed = [(key, *(next(own) if key is not None else (const(0), const(1)))) for key in keys]
    tests, row = _row(graph, placed, are_neighbours=not picks or picks[-1] - picks[0] < len(picks))
    source: list[Expr] = []
    first_array = next((position for key, position, _ in placed if getattr(key, "shape", ())), None)
    for key, position, extent in placed:
        if key is None or isinstance(key, slice):
            start, step, length = slice_range(graph, key or slice(None), extent)
            distance = position - start if step > 0 else start - position
            source.append(distance // abs(step))
            if length is not extent:
                tests += [le(0, distance), lt(distance, length * abs(step)), eq(distance % abs(step), 0)]
            continue
        if position is first_array:
            source.append(row)
        if isinstance(key, Tensor):
            element = graph.at(key, [row if n is not const(1) else const(0) for n in key.shape])
            index = as_index(graph, Tensor((), element, key.dtype)).body
            tests.append(eq(position, index) | eq(position, index + extent))
        elif isinstance(key, int) or not key.ndim:
            tests.append(eq(position, constant_index(graph, int(key), extent, 0)))
    return tests, source


def _row(graph: Graph, placed: list[tuple[Value, Expr, Expr]], are_neighbours: bool) -> tuple[list[Expr], Expr]:
    """Which entry of the subscript's arrays could name an element, and the tests that there is one.

    One array must tell that: a constant list, or `np.arange`.
    """
    arrays = [entry for entry in placed if getattr(entry[0], "shape", ())]
    lists = [entry for entry in arrays if isinstance(entry[0], np.ndarray)]
    if not arrays:
        return [], const(0)
    if are_neighbours and all(len(key.shape) == 1 for key, _, _ in arrays):
        if len(arrays) == len(lists) == 1:
            key, position, extent = lists[0]
            found, place = _listed(position, [constant_index(graph, int(k), extent, 0) for k in key])
            return [found], place
        for key, position, _ in arrays if not lists else ():
            if key.body is axes(1)[0]:
                return [lt(position, key.shape[0])], position
    hint = "compare positions, as in np.where(np.arange(n) == indices[..., None], value, {0})"
    raise Rewrite("an assignment can take one constant list of subscripts, or arrays beside np.arange", hint=hint)


def _listed(position: Expr, listed: list[Expr]) -> tuple[Expr, Expr]:
    """Whether a position is in the list, and the last place where it is."""
    found, place = FALSE, const(0)
    for k, each in enumerate(listed):
        found, place = found | eq(position, each), select(eq(position, each), k, place)
    return found, place
