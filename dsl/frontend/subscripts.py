"""`x[...]`: NumPy's slicing and indexing, with computed subscripts clamped."""

from dataclasses import replace
from functools import reduce

from tdsl.frontend import limits
from tdsl.frontend.arithmetic import adopt, as_index, rearranged
from tdsl.frontend.graph import Graph, axes
from tdsl.frontend.statics import charged, integer, size_expression
from tdsl.frontend.values import HOST_NUMBERS, Shape, Tensor, Untyped, Value, describe
from tdsl.lowering.analysis.facts import Facts, positive_part
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import ceil_div, eq, lt, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import BOOL, INDEX, DType

# What a proof costs for each level of its indices, in steps of the budget.
PROOF_STEPS = 80


def subscript(graph: Graph, value: Value, key: Value) -> Value:
    if isinstance(value, tuple | str):
        return _item(graph, value, key)
    if not isinstance(value, (Tensor, Untyped, *HOST_NUMBERS)):
        raise Error(f"{describe(value)} cannot be subscripted")
    keys = [_key(graph, each) for each in (key if isinstance(key, tuple) else (key,))]
    return rearranged(graph, value, lambda tensor: _read(graph, tensor, keys))


def elements(graph: Graph, value: Value) -> tuple[Value, ...]:
    """What a loop or an unpacking goes through."""
    if isinstance(value, tuple):
        graph.budget.spend(len(value) // 16)
        return value
    if not isinstance(value, Tensor | Untyped) or not value.shape:
        raise Error(f"expected a tuple, not {describe(value)}")
    if not (length := graph.sizes.resolve(value.shape[0])).is_const:
        hint = "use compute() or a reduction"
        raise Error(
            f"cannot loop over an axis of size {graph.sizes.show(length)}, which is not known at compile time",
            hint=hint,
        )
    limits.check(length.attr, limits.LENGTH, "the length")
    return tuple(subscript(graph, value, k) for k in range(length.attr))


def _item(graph: Graph, sequence: tuple[Value, ...] | str, key: Value) -> Value:
    if isinstance(key, slice):
        bounds = [x if x is None else integer(graph, x, "a tuple's slice bound") for x in (key.start, key.stop)]
        return charged(graph, sequence[bounds[0] : bounds[1] : _step(graph, key)])
    if isinstance(key, Tensor) and not key.body.is_const:
        raise Error("a tuple's subscript must be known at compile time", hint="make it a tensor with stack()")
    if not -len(sequence) <= (position := integer(graph, key, "a tuple's subscript")) < len(sequence):
        raise Error(f"subscript {describe(position)} is out of range for {describe(sequence)}")
    return sequence[position]


def _step(graph: Graph, key: slice) -> int:
    if (step := 1 if key.step is None else integer(graph, key.step, "a slice's step")) == 0:
        raise Error("a slice's step cannot be 0")
    return max(-limits.ELEMENTS, min(step, limits.ELEMENTS))


def _key(graph: Graph, key: Value) -> Value:
    key = graph.bake(key)
    if isinstance(key, Untyped):
        key = adopt(graph, key, INDEX if key.default.is_integer else None)
    if isinstance(key, bool) or (isinstance(key, Tensor) and key.dtype is BOOL):
        raise Error("a subscript cannot be bool", hint="choose with select(test, a, b)")
    is_gather = isinstance(key, Tensor) and isinstance(key.dtype, DType) and key.dtype.is_integer
    if not (is_gather or key is None or key is ... or isinstance(key, int | slice)):
        raise Error(f"a subscript must be an integer or a slice, not {describe(key)}")
    return key


def _read(graph: Graph, tensor: Tensor, keys: list[Value]) -> Tensor:
    spare = len(tensor.shape) - sum(key is not None and key is not ... for key in keys)
    if spare < 0:
        raise Error(f"{len(tensor.shape) - spare} subscripts are too many for a tensor of rank {len(tensor.shape)}")
    if keys.count(...) > 1:
        raise Error("a subscript can have only one `...`")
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
            start, step, extents[axis] = _slice(graph, key, extent)
            indices.append(start + axis * step)
        elif isinstance(key, int):
            indices.append(_constant_index(graph, key, extent, len(indices)))
        else:
            computed.append(len(indices))
            indices.append(_gather_index(graph, key, gathered, gather_axes, len(own)))

    domain = {axis: graph.sizes.resolve(n) for axis, n in (graph.positions_in(*indices) | extents).items()}
    for k in computed:
        indices[k] = _clamped(graph, indices[k], graph.sizes.resolve(tensor.shape[k]), domain, k)
    return replace(tensor, shape=tuple(extents[axis] for axis in own), body=graph.at(tensor, indices))


def _constant_index(graph: Graph, key: int, extent: Expr, axis: int) -> Expr:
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
    raised = index if facts.nonnegative(index) else maximum(index, 0)
    return raised if facts.at_most(index, last) else minimum(raised, last)


def _slice(graph: Graph, key: slice, extent: Expr) -> tuple[Expr, int, Expr]:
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


def _by_sign(bound: Expr, if_negative: Expr, otherwise: Expr) -> Expr:
    facts = Facts()
    if facts.nonnegative(bound):
        return facts.decide(otherwise) or otherwise
    if facts.at_most(bound, -1):
        return facts.decide(if_negative) or if_negative
    return select(lt(bound, 0), if_negative, otherwise)


def _pay_for_proofs(graph: Graph, *indices: Expr) -> None:
    graph.budget.spend(PROOF_STEPS * (1 + min(sum(index.depth for index in indices), 50)))
