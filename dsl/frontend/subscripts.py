"""`x[...]`: NumPy's slicing and indexing, with computed subscripts clamped."""

from dataclasses import replace
from functools import reduce

import numpy as np

from tdsl.frontend import limits
from tdsl.frontend.arithmetic import adopt, as_index, rearranged
from tdsl.frontend.constants import constant, from_list, known
from tdsl.frontend.graph import Graph, axes
from tdsl.frontend.interface import ListValue
from tdsl.frontend.statics import charged, exact, integer, like, size_expression, static
from tdsl.frontend.suggestions import INSTEAD_OF_LOOPS
from tdsl.frontend.values import HOST_NUMBERS, Shape, Tensor, Untyped, Value, describe, index_value
from tdsl.lowering.analysis.facts import Facts, positive_part
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import apply, ceil_div, eq, lt, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.types import BOOL, INDEX, DType

# What a proof costs for each level of its indices, in steps of the budget.
PROOF_STEPS = 80
MAX_LISTED = 16  # a longer list of subscripts is read from a table


def subscript(graph: Graph, value: Value, key: Value) -> Value:
    if isinstance(value, tuple | str):
        return _item(graph, value, key)
    if not isinstance(value, (Tensor, Untyped, *HOST_NUMBERS)):
        raise Error(f"{describe(value)} cannot be subscripted")
    keys = keys_of(graph, key)
    return rearranged(graph, value, lambda tensor: _read(graph, tensor, keys))


def split_key(key: Value) -> tuple[Value, ...]:
    """What stands between a subscript's commas. A list is one key, unless it holds slices and the like."""
    is_one = isinstance(key, ListValue) and not any(x is None or x is ... or isinstance(x, slice) for x in key)
    return key if isinstance(key, tuple) and not is_one else (key,)


def keys_of(graph: Graph, key: Value) -> list[Value]:
    """Each key as None, `...`, a slice, an int, an array of constant positions, or a tensor of integers."""
    return [_key(graph, each) for each in split_key(key)]


def elements(graph: Graph, value: Value) -> tuple[Value, ...]:
    """What a loop or an unpacking goes through. To NumPy code, a tensor's rows are views of it."""
    if isinstance(value, tuple):
        graph.budget.spend(len(value) // 16)
        return value
    if not isinstance(value, Tensor | Untyped) or not value.shape:
        raise Error(f"expected a tuple, not {describe(value)}")
    if not (length := graph.sizes.resolve(value.shape[0])).is_const:
        message = f"cannot loop over an axis of size {graph.sizes.show(length)}, which is not known at compile time"
        raise Error(message, hint=INSTEAD_OF_LOOPS)
    limits.check(length.attr, limits.LENGTH, "the length")
    rows = tuple(subscript(graph, value, k) for k in range(length.attr))
    if isinstance(value, Tensor) and len(value.shape) > 1:
        graph.aliases.views |= {row: (value, k) for k, row in enumerate(rows)}
    return rows


def _item(graph: Graph, sequence: tuple[Value, ...] | str, key: Value) -> Value:
    if isinstance(key, slice):
        bounds = [x if x is None else integer(graph, x, "a tuple's slice bound") for x in (key.start, key.stop)]
        return charged(graph, like(sequence, sequence[bounds[0] : bounds[1] : _step(graph, key)]))
    if isinstance(static(graph, key), Tensor):
        hint = "make it a tensor with array(...), or with stack() if it holds tensors"
        raise Error("a tuple's subscript must be known at compile time", hint=hint)
    if not -len(sequence) <= (position := integer(graph, key, "a tuple's subscript")) < len(sequence):
        raise Error(f"subscript {describe(position)} is out of range for {describe(sequence)}")
    return sequence[position]


def _step(graph: Graph, key: slice) -> int:
    if (step := 1 if key.step is None else integer(graph, key.step, "a slice's step")) == 0:
        raise Error("a slice's step cannot be 0")
    return max(-limits.ELEMENTS, min(step, limits.ELEMENTS))


def _key(graph: Graph, key: Value) -> Value:
    key = graph.bake(exact(graph, key))
    if isinstance(key, tuple):
        key = from_list(graph, _baked(graph, key)) if key else constant(graph, np.zeros(0, np.int64))
    if isinstance(key, Untyped):
        key = adopt(graph, key, INDEX if key.default.is_integer else None)
    if isinstance(key, bool) or (isinstance(key, Tensor) and key.dtype is BOOL):
        raise Error("a subscript cannot be bool", hint="choose with select(test, a, b)")
    is_gather = isinstance(key, Tensor) and isinstance(key.dtype, DType) and key.dtype.is_integer
    if not (is_gather or key is None or key is ... or isinstance(key, int | slice)):
        raise Error(f"a subscript must be an integer or a slice, not {describe(key)}")
    is_table = is_gather and key.body.op == "read" and key.body.attr in graph.constants
    return positions if is_table and (positions := known(graph, key)) is not None else key


def _baked(graph: Graph, item: Value) -> Value:
    return tuple(_baked(graph, inner) for inner in item) if isinstance(item, tuple) else static(graph, item)


def _positions(graph: Graph, key: Array, extent: Expr, axis: int) -> Tensor:
    """Constant subscripts are checked, and count from the end. Where it can be, the result is arithmetic."""
    for extreme in (key.min(), key.max()) if key.size else ():
        constant_index(graph, int(extreme), extent, axis)
    shape, numbers = tuple(map(const, key.shape)), key.tolist()
    if key.ndim == 0:
        return index_value(constant_index(graph, numbers, extent, axis))
    if key.ndim == 1 and key.size:
        (position,), steps = axes(1), np.diff(key.astype(np.int64))
        if (steps == steps[:1]).all() and (numbers[0] < 0) == (numbers[-1] < 0):
            step = int(steps[0]) if steps.size else 0
            return index_value(constant_index(graph, numbers[0], extent, axis) + position * step, shape)
        if key.size <= MAX_LISTED:
            *others, body = (constant_index(graph, number, extent, axis) for number in numbers)
            for k, other in reversed(list(enumerate(others))):
                body = apply("when", eq(position, k), other, body)
            return index_value(body, shape)
    body = as_index(graph, constant(graph, key, name="positions")).body
    return index_value(select(lt(body, 0), body + extent, body) if (key < 0).any() else body, shape)


def _read(graph: Graph, tensor: Tensor, keys: list[Value]) -> Tensor:
    spare = len(tensor.shape) - sum(key is not None and key is not ... for key in keys)
    if spare < 0:
        raise Error(f"{len(tensor.shape) - spare} subscripts are too many for a tensor of rank {len(tensor.shape)}")
    if sum(key is ... for key in keys) > 1:
        raise Error("a subscript can have only one `...`")
    keys = _with_positions(graph, tensor, keys, spare)
    # As in NumPy, the gathered axes replace their subscripts if those are neighbours, and otherwise come first.
    picks = [k for k, key in enumerate(keys) if isinstance(key, int | Tensor)]
    are_neighbours = bool(picks) and picks[-1] - picks[0] == len(picks) - 1
    gathered = graph.sizes.broadcast([(), *(key.shape for key in keys if isinstance(key, Tensor))])
    gap = keys.index(...) if ... in keys else len(keys)
    keys = [*keys[:gap], *[slice(None)] * spare, *keys[gap + 1 :]]
    first = next(k for k, key in enumerate(keys) if isinstance(key, int | Tensor)) if are_neighbours else 0
    own = axes(len(keys) - len(picks) + len(gathered))
    gather_axes, slice_axes = own[first : first + len(gathered)], iter(own[:first] + own[first + len(gathered) :])

    extents = dict(zip(gather_axes, gathered))
    indices: list[Expr] = []
    computed: list[int] = []
    for key in keys:
        if key is None:
            extents[next(slice_axes)] = const(1)
            continue
        extent = graph.sizes.resolve(tensor.shape[len(indices)])
        if isinstance(key, slice):
            axis = next(slice_axes)
            if window := _window(graph, key):
                computed.append(len(indices))
            start, step, extents[axis] = window or slice_range(graph, key, extent)
            indices.append(start + axis * step)
        elif isinstance(key, int):
            indices.append(constant_index(graph, key, extent, len(indices)))
        else:
            computed.append(len(indices))
            indices.append(_gather_index(graph, key, gathered, gather_axes, len(own)))
            if key.body.dtype is INDEX and not key.is_index:  # NumPy's positions, which count from the end
                indices[-1] = select(lt(indices[-1], 0), indices[-1] + extent, indices[-1])

    domain = {axis: graph.sizes.resolve(n) for axis, n in (graph.positions_in(*indices) | extents).items()}
    for k in computed:
        indices[k] = _clamped(graph, indices[k], graph.sizes.resolve(tensor.shape[k]), domain, k)
    return replace(tensor, shape=tuple(extents[axis] for axis in own), body=graph.at(tensor, indices))


def _with_positions(graph: Graph, tensor: Tensor, keys: list[Value], spare: int) -> list[Value]:
    axis, changed = 0, []
    for key in keys:
        is_listed = isinstance(key, np.ndarray)
        changed.append(_positions(graph, key, graph.sizes.resolve(tensor.shape[axis]), axis) if is_listed else key)
        axis += spare if key is ... else key is not None
    return changed


def constant_index(graph: Graph, key: int, extent: Expr, axis: int) -> Expr:
    position = size_expression(graph, key, "a subscript")
    message = f"subscript {describe(key)} is out of range for axis {axis}, of size {graph.sizes.show(extent)}"
    graph.sizes.require(lt(position if key >= 0 else -1 - position, extent), message)
    return position if key >= 0 else positive_part(extent) + position


def _gather_index(graph: Graph, key: Tensor, gathered: Shape, gather_axes: tuple[Expr, ...], rank: int) -> Expr:
    key = graph.shared(key) if len(key.shape) < rank else key
    body = as_index(graph, replace(key, shape=gathered, body=graph.stretched(key, gathered))).body
    return graph.substitute(body, dict(zip(axes(len(gathered)), gather_axes))) if key.shape else body


def _clamped(graph: Graph, index: Expr, extent: Expr, domain: dict[Expr, Expr], axis: int) -> Expr:
    """`domain` has the extent of every variable over which the read is made."""
    if domain.get(index) is extent:
        return index
    _pay_for_proofs(graph, index, extent)
    facts, last = Facts().within(domain), positive_part(extent) - 1
    if not facts.nonnegative(last):
        test = reduce(lambda either, n: either | eq(n, 0), domain.values(), lt(0, extent))
        graph.sizes.require(test, f"cannot read axis {axis}, which is empty")
    index = facts.simplify(index) if index.op == "select" and graph.uses_numpy else index
    raised = index if facts.nonnegative(index) else maximum(index, 0)
    return raised if facts.at_most(index, last) else minimum(raised, last)


def slice_range(graph: Graph, key: slice, extent: Expr) -> tuple[Expr, int, Expr]:
    """The start, step and length. A bound is left unclamped on the side where overshooting leaves nothing."""
    step = _step(graph, key)
    if key.start is None and key.stop is None and step == 1:
        return const(0), 1, extent
    _pay_for_proofs(graph, extent, *(bound.body for bound in (key.start, key.stop) if isinstance(bound, Tensor)))
    n = positive_part(extent)
    # Going backwards, the ends are n - 1 and -1 rather than 0 and n.
    shift = 0 if step > 0 else -1
    near, far = (key.start, key.stop) if step > 0 else (key.stop, key.start)
    low, high = const(shift), n + shift
    if near is not None:
        bound = size_expression(graph, near, "a slice bound")
        low = _by_sign(bound, maximum(n + bound, low), bound)
    if far is not None:
        bound = size_expression(graph, far, "a slice bound")
        wraps_to_nothing = not bound.is_const and Facts().given(lt(bound, 0)).at_most(n + bound, shift)
        high = minimum(bound, high) if wraps_to_nothing else _by_sign(bound, n + bound, minimum(bound, high))
    return low if step > 0 else high, step, maximum(ceil_div(high - low, abs(step)), 0)


def _window(graph: Graph, key: slice) -> tuple[Expr, int, Expr] | None:
    """The start, step and length of a slice that moves with an index of compute(), as `x[i:i + 3]` does."""
    bounds = [x.body for x in (key.start, key.stop) if isinstance(x, Tensor) and x.is_index and not x.shape]
    if len(bounds) < 2 or any(bound.reads_memory or not graph.positions_in(bound) for bound in bounds):
        return None
    (start, stop), step = map(graph.sizes.resolve, bounds), _step(graph, key)
    span = size_expression(graph, index_value(stop - start if step > 0 else start - stop), "a slice's length")
    return start, step, maximum(ceil_div(span, abs(step)), 0)


def _by_sign(bound: Expr, if_negative: Expr, otherwise: Expr) -> Expr:
    facts = Facts()
    if facts.nonnegative(bound):
        return facts.decide(otherwise) or otherwise
    if facts.at_most(bound, -1):
        return facts.decide(if_negative) or if_negative
    return select(lt(bound, 0), if_negative, otherwise)


def _pay_for_proofs(graph: Graph, *indices: Expr) -> None:
    graph.budget.spend(PROOF_STEPS * (1 + min(sum(index.depth for index in indices), 50)))
