"""The least and greatest value that an expression can take."""

from collections.abc import Callable, Iterable, Sequence
from math import inf, prod
from weakref import WeakKeyDictionary

from tdsl.lowering.ir.expr import DATA_OPS, Expr, walk
from tdsl.lowering.ir.program import Buffer
from tdsl.lowering.ir.types import S8, S16, U8, DType

Range = tuple[int, int]

# Bounds that hold in f16, and so in any float type.
_ROUNDED_UP, _LEAST_HALF, _GREATEST_HALF = 1 + 2.0**-10, 2.0**-24, 65504
_MAGNITUDES: dict[str, Callable[[Iterable[float]], float]] = {
    **dict.fromkeys(("add", "sub"), sum),
    **dict.fromkeys(("abs", "neg", "min", "max"), max),
    "mul": prod,
}

_known: WeakKeyDictionary[Expr, Range] = WeakKeyDictionary()


def range_of(root: Expr) -> Range:
    """For an integer or a bool."""
    if root not in _known:
        for node in walk(root, operands=_operands):
            if node not in _known:
                exact = _unwrapped(node, [_known[arg] for arg in _operands(node)])
                _known[node] = _wrapped(exact, node.dtype)
    return _known[root]


def fits(node: Expr, dtype: DType) -> bool:
    return not node.dtype.is_float and contains(dtype, range_of(node))


def contains(dtype: DType, bounds: Range) -> bool:
    return dtype.min <= bounds[0] and bounds[1] <= dtype.max


def largest_magnitude(root: Expr) -> float:
    """Of a float that is a plain function of integers and constants. It is infinite for any other, which may be NaN."""
    bounds: dict[Expr, float] = {}
    for node in walk(root, operands=lambda node: node.args if node.op in _MAGNITUDES else ()):
        bound = inf
        if node.op in _MAGNITUDES:
            bound = _MAGNITUDES[node.op](bounds[arg] for arg in node.args) * _ROUNDED_UP
        elif node.is_const:
            bound = abs(node.attr)
        elif node.op == "cast" and node.args[0].dtype.is_integer:
            bound = max(map(abs, range_of(node.args[0]))) * _ROUNDED_UP
        bounds[node] = bound + _LEAST_HALF if bound < _GREATEST_HALF else inf
    return bounds[root]


def small_bytes(constants: Iterable[Buffer]) -> set[str]:
    """The names of those whose elements are s8, and so small that two of their products with u8 add up within s16."""
    most = S16.max // (2 * U8.max)
    signed = ((each.name, each.array) for each in constants if each.dtype is S8 and each.values)
    return {name for name, array in signed if -most <= array.min() and array.max() <= most}


def cannot_wrap(node: Expr) -> bool:
    """Whether an integer operation always gives what it would on unbounded integers."""
    if not node.dtype.is_integer or any(arg.dtype.is_float for arg in node.args):
        return False
    exact = _unwrapped(node, [range_of(arg) for arg in node.args])
    return exact is not None and contains(node.dtype, exact)


def _operands(node: Expr) -> Sequence[Expr]:
    opaque = node in _known or node.op in DATA_OPS or any(arg.dtype.is_float for arg in node.args)
    return () if opaque else node.args


def _wrapped(exact: Range | None, dtype: DType) -> Range:
    if exact and dtype.is_integer and dtype.wrap(exact[1]) - dtype.wrap(exact[0]) == exact[1] - exact[0]:
        return dtype.wrap(exact[0]), dtype.wrap(exact[1])
    return exact if exact and contains(dtype, exact) else (dtype.min, dtype.max)


def _span(*values: int) -> Range:
    return min(values), max(values)


def _unwrapped(node: Expr, args: Sequence[Range]) -> Range | None:
    op, dtype = node.op, node.dtype
    if op in ("const", "vector"):
        return _span(*map(int, node.attr if op == "vector" else [node.attr]))
    if op == "size":
        return 0, dtype.max
    if not args or not dtype.is_integer:
        return None
    if op in ("select", "when", "rarely"):
        return _span(*args[1], *args[2])
    if op == "shuffle":
        return _span(*(end for arg in args for end in arg))
    (low, high), (least, most) = args[0], args[-1]
    if op in ("cast", "bitcast", "splat"):
        return low, high
    if op == "neg":
        return -high, -low
    if op == "abs":
        return max(low, -high, 0), max(high, -low)
    if op == "abs_diff":
        return 0, max(high - least, most - low)
    if op == "and" and (tops := [top for bottom, top in args if bottom >= 0]):
        return 0, min(tops)
    if op in ("or", "xor") and min(low, least) >= 0:
        changing = (1 << min(high, most).bit_length()) - 1
        return (low if high > most else least) & ~changing, max(high, most) | changing
    if op == "mod" and least >= 0:
        return 0, max(most - 1, 0)
    if op in ("shl", "shr", "rounding_shr") and not 0 <= least <= most < dtype.bits:
        return _span(low, high, 0) if op == "shr" else None
    if op not in _MONOTONE or (op == "floordiv" and least <= 0):
        return None
    corners = [_MONOTONE[op](a, b, dtype.bits) for a in (low, high) for b in (least, most)]
    if op.startswith("sat_") or op == "rounding_mul_high":
        corners = [min(max(value, dtype.min), dtype.max) for value in corners]
    return _span(*corners)


# Operations whose extremes lie at the corners of their operands' ranges.
_MONOTONE = {
    "add": lambda a, b, bits: a + b,
    "sat_add": lambda a, b, bits: a + b,
    "sub": lambda a, b, bits: a - b,
    "sat_sub": lambda a, b, bits: a - b,
    "sat_cast": lambda a, b, bits: a,
    "mul": lambda a, b, bits: a * b,
    "floordiv": lambda a, b, bits: a // b,
    "min": lambda a, b, bits: min(a, b),
    "max": lambda a, b, bits: max(a, b),
    "shl": lambda a, b, bits: a << b,
    "shr": lambda a, b, bits: a >> b,
    "rounding_shr": lambda a, b, bits: (2 * a + (1 << b)) >> (b + 1),
    "halving_add": lambda a, b, bits: (a + b) >> 1,
    "rounding_halving_add": lambda a, b, bits: (a + b + 1) >> 1,
    "mul_high": lambda a, b, bits: a * b >> bits,
    "rounding_mul_high": lambda a, b, bits: (2 * a * b + (1 << (bits - 1))) >> bits,
}
