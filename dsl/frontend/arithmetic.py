"""Elementwise operations: which types their operands take, and the nodes that they make."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isfinite, prod

from tdsl.dtypes import QuantizedType, Type, fits, storage
from tdsl.frontend.graph import NODE_STEPS, Graph, stored
from tdsl.frontend.interface import HOST_OPS, Formula
from tdsl.frontend.suggestions import Rewrite
from tdsl.frontend.values import (
    HOST_NUMBERS,
    LITERALS,
    Number,
    Tensor,
    Untyped,
    Value,
    default_type,
    describe,
    example,
    index_value,
    shape_of,
)
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import build, index
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.types import BOOL, BY_NAME, F32, F64, INDEX, S64, U64, DType

BINARY = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr", "==": "eq", "!=": "ne", "<": "lt", "<=": "le"},
}
SPELLINGS = {op: f"`{symbol}`" for symbol, op in BINARY.items()} | {"neg": "`-`", "not": "`~`"}
SPELLINGS |= dict.fromkeys(("lt", "le"), "a comparison")
LIBRARY_FORMS = {"floordiv": "_float_floordiv", "mod": "_float_mod"}

# Positions times numbers below this stay within s64, for any array that fits in memory.
INDEX_MAGNITUDE = 1 << 31
INDEX_OPS = {"add", "sub", "mul", "floordiv", "mod", "neg", "min", "max", "eq", "ne", "lt", "le", "select", "when"}
# A formula longer than this would slow every call down, so its numbers are baked in instead.
FORMULA_TERMS = 100


def on_host(graph: Graph, op: str, *numbers: Value) -> Value:
    """Python's arithmetic: now, and again at each call if an operand may change."""
    try:
        value = HOST_OPS[op](*map(example, numbers))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Error(
            f"cannot apply {SPELLINGS.get(op, op)} to {' and '.join(map(describe, numbers))}: {error.args[-1]}"
        ) from None
    if not (terms := sum(x.terms for x in numbers if isinstance(x, Number))):
        return value
    number = Number(Formula(op, tuple(x.formula if isinstance(x, Number) else x for x in numbers)), value, terms + 1)
    return graph.bake(number) if terms > FORMULA_TERMS else number


def adopt(graph: Graph, value: Value, dtype: Type | None = None) -> Tensor:
    """A literal as this type, or by default as its own. A typed value is left as it is."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, LITERALS):
        raise Error(f"expected a tensor or a number, not {describe(value)}")
    dtype = dtype or default_type(value)
    if isinstance(dtype, QuantizedType):
        return adopt(graph, graph.call(graph.library("quantize"), adopt(graph, value, F32), dtype))
    if isinstance(value, Untyped):
        return _make(graph, value, dtype)
    plain = S64 if dtype is INDEX else dtype
    if not fits(example(value), plain):
        raise _misfit(example(value), plain)
    if isinstance(value, Number):
        return Tensor((), graph.feed(value, plain), plain, dtype is INDEX)
    return Tensor((), const(value, dtype if abs(value) < INDEX_MAGNITUDE else plain), plain, dtype is INDEX)


def _misfit(number: float, dtype: DType) -> Error:
    if isinstance(number, float) and not dtype.is_float:
        return Error(f"{number!r} does not fit {dtype}, which holds only integers", hint="cast the tensor to f32 first")
    limits = "" if dtype.is_float else f", which holds {dtype.min} to {dtype.max}"
    return Error(f"{describe(number)} does not fit {dtype}{limits}", hint="cast the tensor to a wider type first")


def _make(graph: Graph, root: Untyped, dtype: DType) -> Tensor:
    pending = [root]
    while pending:
        value = pending[-1]
        waiting = [x for x in value.operands if isinstance(x, Untyped) and dtype not in x.made]
        if waiting:
            pending += waiting
        elif dtype not in pending.pop().made:
            typed = [x.made[dtype] if isinstance(x, Untyped) else adopt(graph, x, dtype) for x in value.operands]
            value.made[dtype] = value.make(*typed)
    return root.made[dtype]


def rearranged(graph: Graph, value: Value, move: Callable[[Tensor], Tensor]) -> Value:
    """Applies a function that only moves elements about, under which a literal stays a literal."""
    if not isinstance(value, LITERALS):
        return move(adopt(graph, value))
    dtype = default_type(value)
    return Untyped(move(Tensor(shape_of(value), const(0, dtype), dtype)).shape, dtype, (value,), move)


def apply(graph: Graph, op: str, *operands: Value) -> Value:
    """An operation of `OPS` other than a conversion, or "pow"."""
    if op in HOST_OPS and all(isinstance(x, HOST_NUMBERS) for x in operands):
        return on_host(graph, op, *operands)
    if not all(isinstance(x, (Tensor, *LITERALS)) for x in operands):
        raise Error(f"cannot apply {SPELLINGS.get(op, op)} to {' and '.join(map(describe, operands))}")
    if op == "pow":
        return graph.call(graph.library("pow"), *operands)
    graph.budget.spend(2 * NODE_STEPS)
    tests = [_test(graph, operands[0])] if OPS[op].form == "choice" else []
    values = operands[len(tests) :]
    if not any(isinstance(x, Tensor) for x in values):
        dtype = F32 if OPS[op].kinds == "f" else default_type(*values)
        if OPS[op].form != "compare" and dtype is not BOOL:
            shape = graph.sizes.broadcast([shape_of(x) for x in operands])
            return Untyped(shape, dtype, values, lambda *typed: apply(graph, op, *tests, *typed))
        values = tuple(adopt(graph, x, dtype) for x in values)
    typed = _with_one_type(graph, op, values)
    if op in LIBRARY_FORMS and storage(typed[0].dtype).is_float:
        return graph.call(graph.library(LIBRARY_FORMS[op]), *typed)
    return _combine(graph, op, tests, typed)


def _test(graph: Graph, value: Value) -> Tensor:
    test = adopt(graph, value)
    if test.dtype is not BOOL:
        raise Error(f"the test of select must be bool, not {test.dtype}", hint="compare it, as in x != 0")
    return test


def _with_one_type(graph: Graph, op: str, values: Sequence[Value]) -> list[Tensor]:
    name = SPELLINGS.get(op, op)
    types = list(dict.fromkeys(x.dtype for x in values if isinstance(x, Tensor) and not x.is_index))
    indices = [x for x in values if isinstance(x, Tensor) and x.is_index]
    if quantized := [dtype for dtype in types if isinstance(dtype, QuantizedType)]:
        if OPS[op].form != "choice":
            hint = "use a named operator such as add(a, b), or dequantize(x) first"
            raise Error(f"{name} is not defined on {quantized[0]}", hint=hint)
        if len(quantized) == len(types) and not indices:
            typed = [adopt(graph, x, types[0]) for x in values]
            return [x if x.dtype == types[0] else graph.call(graph.library("quantize"), x, types[0]) for x in typed]
    if len(types) > 1 or (indices and types and (types[0] in (BOOL, U64) or quantized)):
        a, b = [*types, S64][:2]
        message = f"{name} needs operands of one type, not {a} and {b}"
        if op == "mul" and BOOL in types and not graph.site.in_library:
            kept, test = ("{1}", "{0}") if getattr(values[0], "dtype", None) is BOOL else ("{0}", "{1}")
            raise Rewrite(message, hint=f"write `select({test}, {kept}, 0)`")
        raise Error(message, hint=f"convert one, as in cast(x, {_wider(a, b)})")
    if not types:
        if default_type(*(x for x in values if isinstance(x, LITERALS))) is not F32:
            # A number beside a size is headed for a shape, and the library's index arithmetic for a subscript.
            is_static = graph.site.in_library or not any(x.shape or graph.positions_in(x.body) for x in indices)
            return [adopt(graph, graph.bake(x) if is_static else x, INDEX) for x in values]
        types = [F32]
    dtype = S64 if indices and storage(types[0]).is_integer else types[0]
    typed = [adopt(graph, x, dtype) for x in values]
    return [convert(graph, "cast", x, dtype) if x.is_index or x.dtype != dtype else x for x in typed]


def _wider(*types: Type) -> DType:
    return max(map(storage, types), key=lambda dtype: (dtype.is_float, dtype.bits, dtype is not BOOL, dtype.is_signed))


def _combine(graph: Graph, op: str, tests: list[Tensor], values: list[Tensor]) -> Tensor:
    dtype, is_index = values[0].dtype, values[0].is_index
    if storage(dtype).numpy.kind not in OPS[op].kinds:
        message = f"{SPELLINGS.get(op, op)} is not defined on {'sizes and indices' if is_index else dtype}"
        if op == "div" and dtype is not BOOL and not graph.site.in_library:
            raise Rewrite(message, hint="write `cast({0}, f32) / cast({1}, f32)`, or `{0} // {1}` to round down")
        raise Error(message, hint="cast it to another type first")
    shape = graph.sizes.broadcast([x.shape for x in (*tests, *values)])
    # The sides of a `when` may read out of bounds where they are not chosen, so they cannot be stages.
    bodies = [graph.stretched(x, shape, share=op != "when") for x in (*tests, *values)]
    if op == "when" and bodies[0].reads_memory:
        raise Error("a size or width cannot depend on a tensor's values")
    body = (is_index and _index_arithmetic(graph, op, bodies)) or build.apply(op, *map(stored, bodies))
    return Tensor(shape, body, BOOL) if OPS[op].form == "compare" else Tensor(shape, body, dtype, is_index)


def _index_arithmetic(graph: Graph, op: str, bodies: list[Expr]) -> Expr | None:
    """The result as an INDEX, unless it might wrap or depends on data."""
    if any(body.reads_memory or body.dtype is S64 for body in bodies):
        return None
    first, last = bodies[0], bodies[-1]
    if op == "abs":
        op, bodies = "max", [first, -first]
    elif op in ("shl", "shr") and last.is_const and 0 <= last.attr < 31:
        op, bodies = "mul" if op == "shl" else "floordiv", [first, const(1 << last.attr)]
    elif op == "and" and last.is_const and last.attr >= 0 and not last.attr & (last.attr + 1):
        op, bodies = "mod", [first, last + 1]
    if op not in INDEX_OPS or (op == "mul" and all(any(name[0] in "#@" for name in body.free) for body in bodies)):
        return None
    result = build.apply(op, *bodies)
    if result.dtype is BOOL:
        return result
    graph.budget.spend(NODE_STEPS * len(polynomial := index.terms(result)))
    # A product of distinct sizes counts elements, and the library's always do. A user's power of one may be anything.
    has_power = not graph.site.in_library and any(len(m) > max(2, len(set(m))) for m in polynomial)
    return None if has_power or magnitude(graph, result) >= INDEX_MAGNITUDE else result


def magnitude(graph: Graph, root: Expr) -> int:
    """A bound on integer arithmetic, in units of the sizes and positions that it is made of."""
    known = graph.magnitudes
    for node in walk(root, operands=lambda node: () if node in known else node.args):
        if node in known:
            continue
        parts = [known[arg] for arg in node.args if arg.dtype.is_integer] or [1]
        if node.is_const:
            bound = abs(node.attr) if node.dtype.is_integer else 1
        elif node.op in ("add", "sub"):
            bound = sum(parts)
        elif node.op in ("mul", "shl"):
            bound = prod(parts) if node.op == "mul" else parts[0] << min(parts[-1], 64)
        elif node.op in ("floordiv", "shr") and node.args[1].is_const:
            bound = parts[0] // max(parts[1] if node.op == "floordiv" else 1 << min(parts[1], 64), 1) + 1
        else:
            bound = parts[-1] if node.op == "mod" else max(parts)
        known[node] = min(bound, 1 << 64)
    return known[root]


def convert(graph: Graph, op: str, value: Value, dtype: Type) -> Tensor:
    """A cast, sat_cast or bitcast of stored values."""
    target = storage(dtype)
    if isinstance(value, HOST_NUMBERS):
        tensor = _exactly(graph, op, value, target)
    else:
        tensor = adopt(graph, value, target if op != "bitcast" and _needs(value, target) else None)
    body = graph.body(tensor)
    if op != "cast":
        body = stored(body)
    if body.dtype is not target:
        if not {body.dtype.numpy.kind, target.numpy.kind} <= set(OPS[op].kinds):
            raise Error(f"cannot {op} {tensor.dtype} to {dtype}")
        if op == "bitcast" and body.dtype.bits != target.bits:
            raise Error(f"bitcast needs types of one width, not {tensor.dtype} and {dtype}")
    graph.budget.spend(NODE_STEPS)
    return replace(tensor, body=build.apply(op, body, dtype=target), dtype=dtype, is_index=False)


def _needs(value: Value, target: DType) -> bool:
    """Whether this is a tensor of literals that the target can hold, and their default type cannot."""
    if not isinstance(value, Untyped):
        return False
    parts = walk(value, operands=lambda x: [each for each in x.operands if isinstance(each, Untyped)])
    numbers = [example(x) for part in parts for x in part.operands if not isinstance(x, Untyped)]
    return all(fits(x, target) for x in numbers) and not all(fits(x, value.default) for x in numbers)


def _exactly(graph: Graph, op: str, number: Value, target: DType) -> Tensor:
    """A number in a type from which converting it to the target loses nothing more than it must."""
    value = example(number)
    if op == "bitcast":
        kind = "f" if isinstance(value, float) else "s" if value < 0 else "u"
        return adopt(graph, number, BY_NAME.get(f"{kind}{target.bits}", F32))
    if target is BOOL:
        return adopt(graph, on_host(graph, "bool", number))
    if isinstance(value, float) and target.is_integer and isfinite(value) and fits(int(value), target):
        return adopt(graph, on_host(graph, "int", number), target)
    return adopt(graph, number, next((dtype for dtype in (target, S64, U64) if fits(value, dtype)), F64))


def as_index(graph: Graph, tensor: Tensor) -> Tensor:
    """An integer tensor with a body of type INDEX, for use as a subscript or a size."""
    body = graph.body(tensor)
    if body.dtype is U64:
        body = build.sat_cast(body, S64)
    if body.op == "cast" and body.dtype is S64 and body.args[0].dtype.is_integer and body.args[0].dtype is not U64:
        body = body.args[0]
    return index_value(build.cast(body, INDEX), tensor.shape)
