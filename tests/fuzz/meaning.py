"""The conformance reference, with the operators that it leaves out and the fixed order of float sums."""

import ctypes
import ctypes.util
from functools import partial

import numpy as np
from conformance import reference
from conformance.reference import Quantized, exact, fit, is_float, like, stored, tensor

_LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


def power(a, b):
    """NumPy takes one exponent of 0.5 for a square root, which differs from IEEE's pow at -0 and -inf."""
    return np.where(b == 0.5, np.power(np.where(np.isinf(a) | (a == 0), np.abs(a), a), b), np.power(a, b))


def fma(a, b, c):
    name, number = ("fma", ctypes.c_double) if a.dtype == np.float64 else ("fmaf", ctypes.c_float)
    function = ctypes.CFUNCTYPE(*[number] * 4)((name, _LIBM))
    operands = (np.asarray(x, a.dtype) for x in (a, b, c))
    return tensor(np.asarray(np.frompyfunc(function, 3, 1)(*operands), number).astype(a.dtype))


def on_exact_integers(function, policy, a, b):
    return fit(function(exact(a), exact(b), 8 * a.itemsize), a.dtype, policy, np.broadcast(a, b).shape)


def widening(function, a, b, kind=None):
    wide = np.dtype(f"{kind or a.dtype.kind}{2 * a.itemsize}")
    return fit(function(exact(a), exact(b)), wide, "wrap", np.broadcast(a, b).shape)


def _axes(x, axis):
    return sorted(k % x.ndim for k in (range(x.ndim) if axis is None else np.atleast_1d(axis)))


def _in_pairs(function, x, axis):
    x = np.moveaxis(x, axis, 0)
    while len(x) > 1:
        even = len(x) // 2 * 2
        x = np.concatenate([function(x[:even:2], x[1:even:2]), x[even:]])
    return x[0] if len(x) else np.full(x.shape[1:], function.identity, x.dtype)


def _folded(function, x, axes, keepdims):
    for k in reversed(axes):
        x = np.asarray(_in_pairs(function, x, k))
    return np.expand_dims(x, axes) if keepdims else x


def total(function, x, axis=None, keepdims=False, dtype=None, mean=False):
    x, axes, dtype = stored(x), _axes(x, axis), dtype or x.dtype
    count = int(np.prod([x.shape[k] for k in axes]))
    if mean and not count:
        raise ValueError("a mean of nothing")
    if is_float(x.dtype):
        result = _folded(function, x.astype(np.promote_types(x.dtype, np.float32)), axes, keepdims)
        result = result + 0.0 if function is np.add else result
        if mean and x.dtype != np.float16:  # where the sum overflows, it is taken again at a smaller scale
            scaled = _folded(function, x * 2.0**-64, axes, keepdims) / count * 2.0**64
            return tensor(np.where(np.isfinite(result), result / count, scaled).astype(dtype))
        return tensor(np.asarray(result / count if mean else result).astype(dtype))
    if not mean:
        return tensor(_folded(function, x.astype(dtype), axes, keepdims))
    sums = np.asarray(np.sum(x.astype(object), tuple(axes), keepdims=keepdims), object)
    whole = np.frompyfunc(lambda value: value // count if value >= 0 else -(-value // count), 1, 1)
    return tensor(np.asarray(whole(sums), object).astype(dtype))


def extreme(function, x, axis=None, keepdims=False):
    axes = _axes(x, axis)
    if any(x.shape[k] == 0 for k in axes):
        raise ValueError("an extreme of nothing")
    return like(x, _folded(function, stored(x), axes, keepdims))


def full(shape, value, dtype):
    return tensor(np.full(shape, value, dtype))


_FIXED_POINT = {
    "halving_add": lambda a, b, bits: (a + b) >> 1,
    "rounding_halving_add": lambda a, b, bits: (a + b + 1) >> 1,
    "halving_sub": lambda a, b, bits: (a - b) >> 1,
    "abs_diff": lambda a, b, bits: abs(a - b),
    "mul_high": lambda a, b, bits: a * b >> bits,
    "rounding_shift_right": lambda a, n, bits: (2 * a + (1 << n)) >> (n + 1),
}
_SATURATING = {
    "rounding_doubling_mul_high": lambda a, b, bits: (2 * a * b + (1 << (bits - 1))) >> bits,
    "saturating_shift_left": lambda a, n, bits: a << n,
}
LIBRARY = dict(
    reference.LIBRARY,
    **{name: partial(on_exact_integers, function, "wrap") for name, function in _FIXED_POINT.items()},
    **{name: partial(on_exact_integers, function, "saturate") for name, function in _SATURATING.items()},
    widening_add=partial(widening, np.add),
    widening_sub=partial(widening, np.subtract, kind="i"),
    widening_mul=partial(widening, np.multiply),
    reduce_sum=partial(total, np.add),
    reduce_prod=partial(total, np.multiply),
    reduce_mean=partial(total, np.add, mean=True),
    reduce_min=partial(extreme, reference.minimum),
    reduce_max=partial(extreme, reference.maximum),
    gather=lambda x, indices, axis: like(x, np.take(stored(x), reference.cast(indices, np.int64), axis, mode="clip")),
    fma=fma,
    pow=partial(reference.elementwise, reference.rounded_once(power)),
    full=full,
)


def evaluate(expression, scope):
    with np.errstate(all="ignore"):
        value = eval(expression, scope)
    return value if isinstance(value, Quantized) else tensor(value)


def within_ulps(limit, got, expected):
    """Also for quantized values, whose last place is one step."""
    if not is_float(got.dtype):
        return abs(got.astype(np.int64) - expected) <= limit
    ranks = [np.copysign(np.abs(x).view(f"u{x.itemsize}"), x) for x in np.atleast_1d(got, expected)]
    return np.where(np.isnan(expected), np.isnan(got), abs(ranks[0] - ranks[1]) <= limit)


def within(absolute, relative, got, expected):
    return np.isclose(got, expected, relative, absolute) | ~np.isfinite(expected)
