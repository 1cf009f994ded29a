"""The functions that the front end itself provides. Those named `_like_this` are for the library."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from tdsl.dtypes import PLAIN_TYPES, QUANTIZED_TYPES, Type, storage
from tdsl.frontend import limits, statics
from tdsl.frontend.arithmetic import adopt, apply, as_index, convert, magnitude, on_host, rearranged
from tdsl.frontend.constants import apply_with_lists, constant, from_list, known, unit_roots
from tdsl.frontend.graph import NODE_STEPS, Graph, axes
from tdsl.frontend.interface import ListValue
from tdsl.frontend.shape_values import as_numbers, as_sizes
from tdsl.frontend.statics import integer, size_expression, static
from tdsl.frontend.subscripts import elements
from tdsl.frontend.suggestions import INSTEAD_OF_LOOPS
from tdsl.frontend.values import (
    HOST_NUMBERS,
    LITERALS,
    TYPES,
    Builtin,
    Tensor,
    Value,
    describe,
    index_value,
    is_constant_size,
    kind_of,
    shape_of,
)
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import le
from tdsl.lowering.ir.layout import LARGE_CALL
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.types import INDEX

BUILTINS: dict[str, Value] = {**PLAIN_TYPES, "pi": math.pi, "inf": math.inf, "nan": math.nan}


def builtin(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(run: Callable[..., Value]) -> Callable[..., Value]:
        BUILTINS[name] = Builtin(name, run)
        return run

    return register


def _type(value: Value) -> Type:
    if not isinstance(value, TYPES):
        raise Error(f"expected a type, not {describe(value)}")
    return value


@builtin("compute")
def _compute(graph: Graph, shape: Value, function: Value) -> Value:
    extents = tuple(size_expression(graph, n, "a shape") for n in (shape if isinstance(shape, tuple) else (shape,)))
    own = axes(len(extents))
    for extent in extents:
        limits.check(magnitude(graph, extent), limits.ELEMENTS, "a size in this shape")
        graph.budget.spend(NODE_STEPS * extent.depth)
        if not Facts().nonnegative(extent):
            graph.sizes.require(le(0, extent), f"a size cannot be negative, as {graph.sizes.show(extent)} is")
    graph.sizes.check_elements(extents)
    positions = [graph.position(extent) for extent in extents]
    element = graph.call(function, *map(index_value, positions))
    if shape_of(element) or not isinstance(element, (Tensor, *LITERALS)):
        raise Error(f"the function of compute() must give one element, not {describe(element)}")
    closing = dict(zip(positions, own))
    return rearranged(
        graph, element, lambda x: replace(x, shape=extents, body=graph.substitute(graph.body(x), closing))
    )


@builtin("select")
def _select(graph: Graph, test: Value, a: Value, b: Value) -> Value:
    """As the library's, but with the user's own rules for index arithmetic. See `Site.in_library`."""
    return apply_with_lists(graph, "select", test, a, b)


def sizes_of(graph: Graph, value: Value) -> tuple[Tensor, ...]:
    return tuple(index_value(graph.sizes.resolve(extent)) for extent in shape_of(value))


@builtin("array")
def _array(graph: Graph, values: Value, dtype: Value = None) -> Value:
    tensor = from_list(graph, values)
    if dtype is None and isinstance(tensor, (Tensor, *LITERALS)):
        return tensor
    tensor = adopt(graph, tensor, None if dtype is None else _type(dtype))
    if tensor.dtype != dtype:
        raise Error(f"these values are {tensor.dtype}, not {dtype}", hint=f"convert them with cast(x, {dtype})")
    return tensor


@builtin("len")
def _len(graph: Graph, value: Value) -> Value:
    if not isinstance(value, tuple | str) and not shape_of(value):
        raise Error(f"{describe(value)} has no length")
    return len(value) if isinstance(value, tuple | str) else sizes_of(graph, value)[0]


@builtin("range")
def _range(graph: Graph, first: Value, stop: Value = None, step: Value = 1) -> Value:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    if any(kind_of(bound) == "index" and not is_constant_size(bound) for bound in bounds):
        raise Error("a size is not known at compile time, so it cannot bound a loop", hint=INSTEAD_OF_LOOPS)
    start, stop, step = (integer(graph, bound, "a bound of range") for bound in bounds)
    if step == 0:
        raise Error("the step of range cannot be 0")
    limits.check((stop - start) // step, limits.LENGTH, "the length of a range")
    return statics.charged(graph, tuple(range(start, stop, step)))


@builtin("zip")
def _zip(graph: Graph, *sequences: Value) -> Value:
    rows = tuple(zip(*(elements(graph, sequence) for sequence in sequences)))
    graph.budget.spend(len(rows) * len(sequences) // 4)
    return rows


@builtin("enumerate")
def _enumerate(graph: Graph, sequence: Value, start: Value = 0) -> Value:
    first = integer(graph, start, "start")
    return _zip(graph, tuple(range(first, first + len(elements(graph, sequence)))), sequence)


@builtin("tuple")
def _tuple(graph: Graph, sequence: Value = ()) -> Value:
    return tuple(elements(graph, sequence))


@builtin("list")
def _list(graph: Graph, sequence: Value = ()) -> Value:
    return ListValue(elements(graph, sequence))


@builtin("slice")
def _slice(graph: Graph, first: Value, *rest: Value) -> Value:
    return slice(first, *rest[:2])


@builtin("reversed")
def _reversed(graph: Graph, sequence: Value) -> Value:
    return elements(graph, sequence)[::-1]


@builtin("sorted")
def _sorted(graph: Graph, sequence: Value, *, reverse: Value = False) -> Value:
    numbers = [static(graph, item) for item in elements(graph, sequence)]
    if not all(isinstance(number, int | float) for number in numbers):
        raise Error("sorted takes only compile-time numbers")
    graph.budget.spend(len(numbers))
    return tuple(sorted(numbers, reverse=statics.truth(graph, reverse)))


@builtin("sum")
def _sum(graph: Graph, sequence: Value, start: Value = None) -> Value:
    if not isinstance(sequence, tuple):
        raise Error(f"sum adds up a tuple, not {describe(sequence)}", hint="use reduce_sum(x) for a tensor")
    graph.budget.spend(len(sequence))
    return reduce(partial(statics.binary, graph, "+"), sequence, 0 if start is None else start)


def _quantifier(op: str, graph: Graph, tests: Value) -> Value:
    graph.budget.spend(len(tests := elements(graph, tests)))
    return statics.join(graph, op, tests)


def conversion(name: str, graph: Graph, value: Value) -> Value:
    """`int`, `float` or `bool` of a compile-time value."""
    if name == "bool":
        return statics.truth(graph, value)
    if is_constant_size(value) or (name == "float" and isinstance(value, str)):
        return on_host(graph, name, static(graph, value))
    if not isinstance(value, HOST_NUMBERS):
        raise Error(f"{name}() takes a compile-time number, not {describe(value)}", hint="use cast(x, dtype)")
    return on_host(graph, name, value)


def _quantized_type(name: str, graph: Graph, scale: Value, offset: Value = None) -> Value:
    if (offset is None) != name.startswith("qsymm"):
        raise Error(f"{name} takes a scale and {'no' if name.startswith('qsymm') else 'an'} offset")
    numbers = [static(graph, x) for x in (scale, offset) if x is not None]
    if not all(isinstance(number, int | float) for number in numbers):
        hint = "for run-time parameters, use quantize(x, s8, scale=..., offset=...)"
        raise Error(f"the parameters of {name} must be compile-time numbers", hint=hint)
    return QUANTIZED_TYPES[name](*numbers)


@builtin("str")
def _str(graph: Graph, value: Value) -> Value:
    return statics.text(graph, static(graph, value))


BUILTINS |= {name: Builtin(name, partial(_quantifier, op)) for name, op in (("all", "and"), ("any", "or"))}
BUILTINS |= {name: Builtin(name, partial(conversion, name)) for name in ("int", "float")}
BUILTINS |= {name: Builtin(name, partial(_quantized_type, name)) for name in QUANTIZED_TYPES}


@builtin("_op")
def _op(graph: Graph, name: str, *operands: Value) -> Value:
    if OPS[name].form == "convert":
        return convert(graph, name, operands[0], _type(operands[1]))
    return apply(graph, name, *operands)


@builtin("_codes")
def _codes(graph: Graph, x: Value) -> Value:
    return replace(x, dtype=storage(x.dtype)) if isinstance(x, Tensor) else x


@builtin("_retype")
def _retype(graph: Graph, codes: Value, dtype: Value) -> Value:
    tensor = adopt(graph, codes, storage(_type(dtype)))
    if storage(tensor.dtype) is not storage(dtype):
        raise Error(f"{dtype} is stored as {storage(dtype)}, not {tensor.dtype}")
    return replace(tensor, dtype=dtype)


@builtin("_adopt")
def _adopt(graph: Graph, value: Value, dtype: Value) -> Value:
    return adopt(graph, value, _type(dtype))


@builtin("_kind")
def _kind(graph: Graph, value: Value) -> Value:
    return kind_of(value)


@builtin("_is_static")
def _is_static(graph: Graph, value: Value) -> Value:
    graph.budget.spend(1)
    return all(_is_static(graph, item) for item in value) if isinstance(value, tuple) else statics.is_static(value)


@builtin("_holds")
def _holds(graph: Graph, test: Value) -> Value:
    """Whether a test on sizes holds at this call, for which the program is then made. With no call, it must hold."""
    if not statics.is_size_test(test) or test.body.is_const:
        return statics.truth(graph, test)
    return graph.sizes.assume(test.body, graph.sizes.example(test.body) != 0)


BUILTINS |= {"_sizes": Builtin("_sizes", as_sizes), "_numbers": Builtin("_numbers", as_numbers)}


@builtin("_is_zero")
def _is_zero(graph: Graph, value: Value) -> Value:
    """Whether this is a constant that holds nothing else."""
    return (array := known(graph, adopt(graph, value))) is not None and not array.any()


@builtin("_at")
def _at(graph: Graph, x: Value, indices: Value) -> Value:
    keys = [as_index(graph, adopt(graph, graph.bake(key), INDEX)) for key in elements(graph, indices)]
    if len(keys) != len(shape_of(x)) or any(key.shape for key in keys):
        raise Error(f"expected one index for each of {len(shape_of(x))} axes")
    return rearranged(graph, x, lambda x: replace(x, shape=(), body=graph.at(x, [key.body for key in keys])))


@builtin("_reduce")
def _reduce(graph: Graph, op: str, x: Value, axis: Value) -> Value:
    tensor, position = adopt(graph, x), integer(graph, axis, "an axis")
    if not -len(tensor.shape) <= position < len(tensor.shape):
        raise Error(f"axis {position} is out of range for a tensor of rank {len(tensor.shape)}")
    return graph.reduce(op, tensor, position % len(tensor.shape))


@builtin("_dot")
def _dot(graph: Graph, a: Value, b: Value, count: Value) -> Value:
    left, right, summed = adopt(graph, a), adopt(graph, b), integer(graph, count, "a count of axes")
    if left.dtype != right.dtype or not 0 < summed <= len(left.shape) == len(right.shape):
        raise Error(f"cannot contract {summed} axes of {describe(a)} and {describe(b)}")
    return graph.contract(left, right, summed)


@builtin("_broadcast")
def _broadcast(graph: Graph, *operands: Value) -> Value:
    shape = graph.sizes.broadcast([shape_of(x) for x in operands])

    def stretch(x: Tensor) -> Tensor:
        return replace(x, shape=shape, body=graph.stretched(x, shape))

    return tuple(rearranged(graph, x, stretch) if shape else x for x in operands)


@builtin("_same_size")
def _same_size(graph: Graph, a: Value, b: Value, message: str) -> Value:
    left, right = (size_expression(graph, n, "a size") for n in (a, b))
    return index_value(graph.sizes.unify(left, right, message))


@builtin("_pinned")
def _pinned(graph: Graph, n: Value, what: str) -> Value:
    return graph.sizes.pin(size_expression(graph, n, what), what)


@builtin("_variant")
def _variant(graph: Graph, choice: Value, volume: Value) -> Value:
    """`volume` is the number of elements that the choice is about."""
    is_large = le(LARGE_CALL, size_expression(graph, volume, "a size"))
    return graph.sizes.variant(size_expression(graph, choice, "a size"), is_large)


@builtin("_on_gpu")
def _on_gpu(graph: Graph) -> Value:
    """For choosing among forms that give one result: a GPU would sooner do more work than take more steps."""
    return graph.is_for_gpu


@builtin("_held")
def _held(graph: Graph, x: Value) -> Value:
    return graph.held(adopt(graph, x))


@builtin("_unit_roots")
def _unit_roots(graph: Graph, steps: Value, n: Value, dtype: Value) -> Value:
    """The cosine and sine of `steps / n` turns, as constants."""
    if (values := known(graph, adopt(graph, steps, INDEX))) is None:
        raise Error(f"a table of more than {limits.KNOWN_ELEMENTS:,} sines cannot be worked out")
    parts = unit_roots(values, integer(graph, n, "a length"))
    return tuple(constant(graph, part.astype(storage(_type(dtype)).numpy), name="twiddles") for part in parts)
