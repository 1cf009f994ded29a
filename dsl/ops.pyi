# Written by tools/operator_reference.py from stdlib/*.tdsl. Edit those.
from math import inf
from typing import Any

def cast(
    x: Any, dtype: Any, policy: Any = "saturate", *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """The stored values of `x` as another type. Any pair of types is accepted; scale and offset are ignored.

    Between integers, `policy` is `"saturate"` (clamp to the new range) or `"wrap"` (keep the low bits).
    From a float to an integer it truncates and always saturates, and NaN gives 0. To round, write `cast(round(x), u8)`.
    To a float it rounds to nearest, ties to even. To `bool`, anything but zero is true.
    """

def bitcast(x: Any, dtype: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The bits of `x` read as another integer, float or quantized type of the same width."""

def arange(n: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The indices 0 to `n - 1`, as `s64`."""

def add(
    a: Any,
    b: Any,
    policy: Any = "saturate",
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`a + b`. An integer result saturates, or wraps if `policy` is `"wrap"`. A quantized one always saturates."""

def sub(
    a: Any,
    b: Any,
    policy: Any = "saturate",
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`a - b`. An integer result saturates, or wraps if `policy` is `"wrap"`. A quantized one always saturates."""

def mul(
    a: Any,
    b: Any,
    scale: Any = 1,
    policy: Any = "saturate",
    rounding: Any = "to_zero",
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`a * b * scale`.

    For integers, `scale` is 1/255 or 1/2^n with n from 0 to 63. The exact product is scaled, rounded (`"to_zero"`,
    `"to_nearest_up"` with ties away from zero, or `"to_nearest_even"`), and then saturates or wraps by `policy`.
    Floats and quantized types take any scale, and ignore `rounding`.
    """

def div(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a / b`. Integers truncate toward zero (the `//` symbol floors), and give 0 where `b` is 0."""

def min(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The smaller of each pair. NaN propagates, and -0 is below +0. Sizes give a size."""

def max(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The larger of each pair. NaN propagates, and +0 is above -0. Sizes give a size."""

def clamp(
    x: Any, lo: Any, hi: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`min(max(x, lo), hi)`."""

def abs_diff(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`abs(a - b)` with no overflow in between. For signed integers, an unsigned `dtype` holds every result."""

def squared_diff(
    a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`(a - b) * (a - b)`. An integer result wraps."""

def prelu(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a` where it is positive, and `a * b` elsewhere. An integer result wraps."""

def complex_mul(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The product of two complex tensors, each a pair `(real, imaginary)` of floats, as such a pair."""

def fma(a: Any, b: Any, c: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a * b + c` with one rounding, for floats of one type (`f16` goes through `f32`)."""

def neg(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`-x`. An integer result wraps."""

def abs(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The magnitude of `x`. An integer result wraps, so the lowest value stays as it is unless `dtype` holds it."""

def sign(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """-1, 0 or 1, as `x` is negative, zero or positive. NaN stays."""

def copysign(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The magnitude of `a` with the sign bit of `b`, for floats and quantized types."""

def round(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The nearest whole number, with ties to even."""

def floor(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The largest whole number that is not above `x`."""

def ceil(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The smallest whole number that is not below `x`."""

def trunc(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`x` without its fraction."""

def select(test: Any, a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a` where the `bool` `test` holds, and `b` elsewhere. A quantized `b` is requantized to the type of `a`."""

def equal(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a == b`, as `bool`. Like the other named comparisons, it also takes quantized tensors, by their real values."""

def not_equal(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a != b`, as `bool`. It is the one comparison that NaN passes."""

def less(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a < b`, as `bool`."""

def less_equal(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a <= b`, as `bool`."""

def greater(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a > b`, as `bool`."""

def greater_equal(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a >= b`, as `bool`."""

def isnan(x: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Where `x` is NaN, as `bool`. Only floats can be."""

def isinf(x: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Where `x` is infinite, with either sign, as `bool`."""

def isfinite(x: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Where `x` is neither infinite nor NaN, as `bool`."""

def logical_not(x: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """1 where `x` is zero and 0 elsewhere, in the type of `x`."""

def logical_and(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """1 where neither operand is zero and 0 elsewhere, in the operands' type."""

def logical_or(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """0 where both operands are zero and 1 elsewhere, in the operands' type."""

def logical_xor(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """1 where just one operand is zero and 0 elsewhere, in the operands' type."""

def bitwise_not(x: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`~x`, for integers and `bool`."""

def bitwise_and(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a & b`, for integers and `bool`."""

def bitwise_or(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a | b`, for integers and `bool`."""

def bitwise_xor(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a ^ b`, for integers and `bool`."""

def left_shift(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a << b`, for integers. A count outside the type's width gives 0."""

def right_shift(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a >> b`, for integers. A count outside the type's width gives 0, or -1 where `a` is negative."""

def exp(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`e^x`, within 2 ULP."""

def exp2(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`2^x`, within 2 ULP, and exact for a whole `x`."""

def expm1(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`e^x - 1`, within 2 ULP however small `x` is."""

def sigmoid(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`1 / (1 + exp(-x))`, within 4 ULP."""

def erf(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The error function, within 2 ULP."""

def log(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The natural logarithm, within 2 ULP."""

def log2(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The logarithm to base 2, within 2 ULP, and exact for a power of 2."""

def log10(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The logarithm to base 10, within 2 ULP, and exact for a power of 10."""

def log1p(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`log(1 + x)`, within 2 ULP however small `x` is."""

def sqrt(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The square root, correctly rounded. It takes `f64` too."""

def rsqrt(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`1 / sqrt(x)`, within 2 ULP."""

def cbrt(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The cube root, within 2 ULP."""

def hypot(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`sqrt(a * a + b * b)`, within 2 ULP, with no overflow or underflow in between. It takes `f64` too."""

def pow(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a` to the power `b`, within 4 ULP, with the special cases of C's `pow`. The `**` symbol calls it.

    Integer and `f64` tensors take only a literal power that is whole and not negative; integers wrap.
    A whole number to the power of a size or an index is `s64`, and for a negative power it is truncated.
    """

def sin(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The sine of an angle in radians, within 2 ULP however large the angle."""

def cos(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The cosine of an angle in radians, within 2 ULP however large the angle."""

def tan(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The tangent of an angle in radians, within 3 ULP however large the angle."""

def asin(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The angle from -π/2 to π/2 whose sine is `x`, within 2 ULP."""

def acos(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The angle from 0 to π whose cosine is `x`, within 2 ULP."""

def atan(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The angle from -π/2 to π/2 whose tangent is `x`, within 2 ULP."""

def atan2(y: Any, x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The angle from -π to π of the point `(x, y)`, within 3 ULP. Zeros count with their signs, as in C."""

def sinh(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The hyperbolic sine, within 2 ULP."""

def cosh(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The hyperbolic cosine, within 2 ULP."""

def tanh(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The hyperbolic tangent, within 2 ULP."""

def asinh(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The inverse of `sinh`, within 2 ULP."""

def acosh(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The inverse of `cosh`, within 2 ULP. Below 1 it is NaN."""

def atanh(x: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The inverse of `tanh`, within 2 ULP. Beyond ±1 it is NaN."""

def activation(
    x: Any,
    function: Any,
    a: Any = 0,
    b: Any = 0,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """One of 16 functions, on `f16`, `f32` or a quantized type. In `f32` it is within `1e-6 + 1e-6 * abs(value)`.

    `a` and `b` default to 0, so give them wherever the table has them: plain `"tanh"` is `a=1, b=1`.

    | `function` | Value |
    |---|---|
    | `"identity"` | `x` |
    | `"linear"` | `a * x + b` |
    | `"relu"` | `max(x, 0)` |
    | `"bounded_relu"` | `clamp(x, 0, a)` |
    | `"lu_bounded_relu"` | `clamp(x, b, a)`: `a` is the upper bound |
    | `"leaky_relu"` | `x` if `x > 0`, else `a * x` |
    | `"abs"` | `abs(x)` |
    | `"square"` | `x * x` |
    | `"sqrt"` | `sqrt(x)` |
    | `"logistic"` | `1 / (1 + exp(-x))` |
    | `"tanh"` | `a * tanh(b * x)` |
    | `"soft_relu"` | `log(1 + exp(x))` |
    | `"elu"` | `x` if `x >= 0`, else `a * (exp(x) - 1)` |
    | `"swish"` | `x / (1 + exp(-a * x))` |
    | `"hard_swish"` | `x * clamp(x + 3, 0, 6) / 6` |
    | `"gelu"` | `x * (1 + erf(x / sqrt(2))) / 2` |
    """

def quantize(
    x: Any, dtype: Any, scale: Any = None, offset: Any = 0, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`clamp(round(x / scale) + offset)` in `f32`, with ties to even. NaN gives `offset`.

    A quantized `dtype` brings its own scale and offset. An integer `dtype` of up to 32 bits takes them as `scale=`
    (`f32`) and `offset=` (integers), which may be run-time values and broadcast, as per-channel parameters do.
    `x` is a float, or a quantized tensor, which is requantized.
    """

def dequantize(
    x: Any, scale: Any = None, offset: Any = 0, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`f32(x - offset) * scale`.

    A quantized tensor brings its own scale and offset. An integer one of up to 32 bits takes them as `scale=` (`f32`)
    and `offset=` (integers), which may be run-time values and broadcast, as per-channel parameters do.
    """

def widening_add(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a + b` in the type of twice the width, for integers of up to 32 bits."""

def widening_sub(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a - b` in the signed type of twice the width, for integers of up to 32 bits."""

def widening_mul(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`a * b` in the type of twice the width, for integers of up to 32 bits."""

def halving_add(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`(a + b) >> 1`: the mean, rounded down."""

def rounding_halving_add(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`(a + b + 1) >> 1`: the mean, rounded up."""

def halving_sub(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`(a - b) >> 1`. For unsigned types a negative result wraps."""

def rounding_shift_right(x: Any, count: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`x / 2^count` rounded to nearest, with ties upward. A negative count gives 0."""

def saturating_shift_left(x: Any, count: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`x * 2^count`, clamped to the type. A negative count acts as a very large one."""

def mul_high(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The upper half of the exact product, for integers of up to 32 bits."""

def rounding_doubling_mul_high(a: Any, b: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The product of two Q7, Q15 or Q31 fractions (`s8`, `s16` or `s32`), as Arm's `sqrdmulh`.

    It rounds to nearest with ties upward, and -1 times -1 saturates.
    """

def tile(x: Any, multiples: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Repeat `x` along each axis, as `numpy.tile` does.

    `multiples` is a number or a tuple, aligned at the last axis. One longer than the rank adds leading axes.
    """

def transpose(x: Any, axes: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Reorder the axes: the result's axis `k` is axis `axes[k]` of `x`. By default they are reversed."""

def reshape(x: Any, shape: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The same elements, in row-major order, with another shape. One size may be -1: it takes what is left."""

def flatten(x: Any, axis: Any = 0, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Merge `axis` and all after it into one. `flatten(x, 1)` keeps a batch axis."""

def reverse(x: Any, axis: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Flip one axis, a tuple of them, or by default all, as `numpy.flip` does."""

def concatenate(xs: Any, axis: Any = 0, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Join a tuple of tensors along an axis that they have. Quantized ones are requantized to the first one's type."""

def stack(xs: Any, axis: Any = 0, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Join a tuple of tensors along a new axis. Quantized ones are requantized to the first one's type.

    Numbers stack too: `stack((1.0, 2.0, 1.0))` is a constant vector, which takes a type as a literal does.
    """

def split(x: Any, sections: Any, axis: Any = 0, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Cut an axis into a number of equal parts, or at a tuple of positions, as `numpy.split` does. Gives a tuple."""

def unstack(
    x: Any, axis: Any = 0, count: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """The tuple of slices along an axis, each without it. If its size is not a constant, give that as `count`."""

def gather(x: Any, indices: Any, axis: Any = 0, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Pick along an axis by a tensor of integers, as `numpy.take(..., mode="clip")` does: they are clamped."""

def full(
    shape: Any, value: Any, dtype: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """A tensor with `value` everywhere. For a quantized `dtype` the value is a real number.

    With no `dtype` it has the type of `value`, and if that is a literal it takes a type as a literal does.
    """

def channel_shuffle(
    x: Any, groups: Any, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """Deal the channels of `groups` equal groups in turn: 0 1 2 3 4 5 in two groups is 0 3 1 4 2 5."""

def depth_to_space(
    x: Any, block: Any, axes: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`[..., H, W, b * b * C]` to `[..., H * b, W * b, C]`, in the order of ONNX's `DCR` mode.

    `block` is one number, or one for each of the spatial `axes`. The channels are on the last other axis.
    """

def space_to_depth(
    x: Any, block: Any, axes: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`[..., H * b, W * b, C]` to `[..., H, W, b * b * C]`: the inverse of `depth_to_space`."""

def batch_to_space(
    x: Any, block: Any, axes: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`[b * b * N, H, W, C]` to `[N, H * b, W * b, C]`, in TensorFlow's order. To crop, slice the result."""

def space_to_batch(
    x: Any, block: Any, axes: Any = None, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """`[N, H * b, W * b, C]` to `[b * b * N, H, W, C]`: the inverse of `batch_to_space`. To pad, use `pad` first."""

def pad(
    x: Any,
    widths: Any,
    mode: Any = "constant",
    value: Any = 0,
    *,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Grow `x` by a border of any width, as `numpy.pad` does.

    `widths` is a number, a `(before, after)` pair, or one such pair for each axis. Widths may be sizes.
    On a quantized tensor `value` is a real number, so the default fills with the offset.

    | `mode` | `a b c` with two on each side |
    |---|---|
    | `"constant"` | `0 0 a b c 0 0`, or another `value` |
    | `"replicate"` | `a a a b c c c` |
    | `"reflect"` | `c b a b c b a` |
    | `"symmetric"` | `b a a b c c b` |
    | `"wrap"` | `b c a b c a b` |
    """

def fill_border(
    x: Any,
    border: Any,
    mode: Any = "constant",
    value: Any = 0,
    padding: Any = None,
    *,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Rewrite the border of a buffer that is already padded on its last two axes. The result has the buffer's shape.

    The image is what lies inside `padding`, which defaults to `border` and limits it; padding beyond the border is
    kept. Each is a number or `((top, bottom), (left, right))`. `mode` is `"constant"` (with `value`, a real number on
    a quantized tensor), `"replicate"`, or `"undefined"`, which changes nothing.

    With `out=x` only the border is touched.
    """

def reduce_sum(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The sum; 0 over nothing. Integers wrap in the result's type; `bool`, 8 and 16 bits need `dtype`."""

def reduce_sum_square(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The sum of squares, with the rules of `reduce_sum`."""

def reduce_prod(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The product; 1 over nothing. Integers wrap in the result's type; `bool`, 8 and 16 bits need `dtype`."""

def reduce_min(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The least element, or NaN if there is one. For `bool`, whether all are true. An empty axis is an error."""

def reduce_max(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The greatest element, or NaN if there is one. For `bool`, whether any is true. An empty axis is an error."""

def reduce_mean(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The mean. For an integer result it is the exact sum divided, truncated. An empty axis is an error."""

def reduce_variance(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    ddof: Any = 0,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The sum of squared distances from the mean, over the count less `ddof`, as `numpy.var`. Integers need `dtype`."""

def reduce_std(
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    ddof: Any = 0,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The standard deviation: the root of `reduce_variance`."""

def argmax(x: Any, axis: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Where along an axis the greatest element is, as `s32`: the first of equals, or the first NaN."""

def argmin(x: Any, axis: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """Where along an axis the least element is, as `s32`: the first of equals, or the first NaN."""

def softmax(
    x: Any,
    axis: Any = -1,
    beta: Any = 1.0,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`exp(beta * x)` over its sum along `axis`, for f16, f32 and quantized types.

    In f32 it is within 1e-5 relative for logits within 40 of their maximum.
    """

def log_softmax(
    x: Any,
    axis: Any = -1,
    beta: Any = 1.0,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The logarithm of `softmax`, which stays finite where that underflows."""

def reduce_dot(
    a: Any,
    b: Any,
    axis: Any = None,
    keepdims: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The sum of `a * b`, which broadcast; 0 over nothing. `axis` and `keepdims` are those of `reduce_sum`."""

def matmul(a: Any, b: Any, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The matrix product, which is also written `a @ b`. As in NumPy, either may be a vector, and batches broadcast."""

def einsum(
    subscripts: Any, *operands: Any, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """As `numpy.einsum`, as in `einsum("bij,bjk->bik", a, b)`: with `...`, repeated letters, and `->` optional.

    Operands are contracted two at a time from the left, each time over the letters that nothing later needs, in the
    order in which they first appear. One operand alone is summed by `reduce_sum`.
    """

def conv(
    x: Any,
    weights: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    *,
    axes: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Correlate `x`, over a border of zeros, with `K` kernels, each of which sees the channels of its group.

    Each result is one contraction over `(KH, KW, C // groups)`, the border's zeros included.
    """

def conv_transpose(
    x: Any,
    weights: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    output_padding: Any = 0,
    *,
    axes: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Spread each element over a kernel, as PyTorch does: `x[i] * weights[t]` goes to `i * stride + t * dilation`.

    `padding` is then cut from the result's ends, and `output_padding` added to its far end. Each result is one
    contraction over the taps that the stride lets reach it, in the order of `(KH, KW, C // groups)`, with zeros beyond
    the ends of `x`. With one group, PyTorch's weights become these by `w.permute(2, 3, 0, 1)`.
    """

def scan(
    step: Any,
    init: Any,
    xs: Any,
    axis: Any = 0,
    reverse: Any = False,
    *,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`carry, y = step(carry, x)` for each slice `x` of `xs` along `axis`. Gives the last carry, and the stacked `y`.

    `init`, `xs` and `y` may be tuples, and `y` may be None. A number in `init` stands for a tensor full of it, of the
    shape and type that `step` gives. With `reverse` the last slice comes first, and each `y` stays at its place.
    """

def cumsum(
    x: Any, axis: Any = None, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """The running sum along `axis`, or through all the elements. It is formed in `dtype` and in order, as NumPy's.

    Integers wrap, and those of under 32 bits need a `dtype`.
    """

def cumprod(
    x: Any, axis: Any = None, *, dtype: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """The running product, as `cumsum` is the running sum."""

def scatter(
    x: Any,
    indices: Any,
    updates: Any,
    axis: Any = 0,
    op: Any = "set",
    *,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """A copy of `x`, in which what `gather(x, indices, axis)` would read is replaced by `updates`, which broadcast.

    With `op` as `"add"`, `"mul"`, `"min"` or `"max"` they are combined with it instead. The updates go in index order,
    so the last one wins. An index that is negative or past the end is dropped.
    """

def bincount(x: Any, length: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """`s32[length]`: how often each value from 0 to `length - 1` occurs in all of `x`. Others are not counted."""

def compress(mask: Any, x: Any, size: Any, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The first `size` rows of `x` where `mask` holds, then zeros; and how many rows that is, as an `s32`.

    `mask` has the shape of the first axes of `x`, and goes through them in C order.
    """

def rnn(
    x: Any,
    w: Any,
    u: Any,
    bias: Any = None,
    state: Any = None,
    *,
    function: Any = "tanh",
    reverse: Any = False,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`h = function(x[t] @ w + bias + h @ u)` at each step, where that is `"tanh"` or `"relu"`."""

def lstm(
    x: Any,
    w: Any,
    u: Any,
    bias: Any = None,
    state: Any = None,
    *,
    reverse: Any = False,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Long short-term memory. Its state is the pair `(h, c)`, and its gates are input, forget, cell and output."""

def gru(
    x: Any,
    w: Any,
    u: Any,
    bias: Any = None,
    state: Any = None,
    *,
    state_bias: Any = None,
    reverse: Any = False,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """A gated recurrent unit, whose gates are reset, update and new. `state_bias` is added to `h @ u`."""

def sort(x: Any, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The elements in rising order along an axis, as `numpy.sort(x, axis, kind="stable")`."""

def argsort(x: Any, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The positions along an axis that `sort` takes its elements from, as `s32`."""

def top_k(x: Any, k: Any, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The `k` greatest elements along an axis, greatest first, and their positions as `s32`.

    The first of equals comes first, and NaN only after every number.
    """

def median(
    x: Any, axis: Any = None, keepdims: Any = False, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """The middle element along one axis, a tuple of them or by default all. With a NaN among them it is NaN.

    Of an even count it is the mean of the middle two for floats, and the lower of them for other types.
    """

def median_filter(
    x: Any,
    window: Any,
    mode: Any = "replicate",
    *,
    axes: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The median of the window around each element. The image keeps its size; `mode` is one of `pad`'s.

    `window` is one number, or one for each of the spatial `axes`; a vector is filtered along its length. As in SciPy,
    a window is centred on its element `length // 2`, and an even count gives the upper middle. NaN counts as greatest.
    """

def fft(re: Any, im: Any, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The discrete Fourier transform along an axis. `re` and `im` broadcast, so `im` may be 0."""

def ifft(re: Any, im: Any, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The inverse of `fft`, which divides by the length."""

def rfft(x: Any, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None) -> Any:
    """The first `n // 2 + 1` terms of the transform of `n` real numbers, as `re, im`. The rest mirror them."""

def irfft(
    re: Any, im: Any, n: Any = None, axis: Any = -1, *, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """The `n` real numbers whose `rfft` this is. Terms past `n // 2` are ignored, and missing ones are 0.

    By default `n` is the even length that has this many terms.
    """

def windows(
    x: Any,
    window: Any,
    stride: Any = 1,
    dilation: Any = 1,
    *,
    axes: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Every window that fits, with the axes of a window last, as NumPy's `sliding_window_view` has them.

    `windows(img, 3)` of `[H, W, C]` is `[H - 2, W - 2, C, 3, 3]`. A `window` with as many numbers as `x` has axes
    slides over them all. Nothing is copied unless the windows are the result.
    """

def max_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    axes: Any = None,
    ceil_mode: Any = False,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The greatest element of each window. Padding is ignored. `stride` defaults to `window`.

    A window reaches over `(window - 1) * dilation + 1` elements, and there are `(size + padding - reach) // stride + 1`
    of them on each axis. `ceil_mode=True` rounds that up, provided the last one starts inside the image.
    """

def min_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    axes: Any = None,
    ceil_mode: Any = False,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The least element of each window, with the arguments of `max_pool`."""

def argmax_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    axes: Any = None,
    ceil_mode: Any = False,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Where `max_pool` finds each of its values, as an `s32` that counts through the spatial axes in C order.

    The first of equals wins, as does the first NaN. A window that holds only padding gives -1.
    """

def max_unpool(
    x: Any, indices: Any, size: Any, *, axes: Any = None, out: Any = None, target: Any = "cpu", threads: Any = None
) -> Any:
    """An image of this `size`, with each element of `x` at its place from `argmax_pool`, and zeros elsewhere.

    Of several for one place the last wins, and those outside the image are dropped.
    """

def average_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    axes: Any = None,
    ceil_mode: Any = False,
    exclude_padding: Any = False,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The mean of each window, placed as for `max_pool`. Padding counts as zeros, unless `exclude_padding`."""

def l2_pool(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    axes: Any = None,
    ceil_mode: Any = False,
    exclude_padding: Any = False,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The root of the mean square of each window, with the arguments of `average_pool`."""

def resize(
    x: Any,
    size: Any,
    mode: Any = "bilinear",
    *,
    axes: Any = None,
    align_corners: Any = False,
    antialias: Any = False,
    placement: Any = "half_pixel",
    scale: Any = None,
    rounding: Any = "round_prefer_ceil",
    cubic_a: Any = None,
    exclude_outside: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Resample to `size`, as `(height, width)`. Samples lie at the centres of pixels, and edges are replicated.

    | `mode` | As OpenCV's | |
    |---|---|---|
    | `"nearest"` | `INTER_NEAREST_EXACT` | Takes any type. |
    | `"bilinear"` | `INTER_LINEAR` | |
    | `"cubic"` | `INTER_CUBIC` | |
    | `"area"` | `INTER_AREA` | The mean of what each new pixel covers. For a whole factor, `average_pool` is faster. |

    `antialias=True` widens the bilinear or cubic filter where an axis shrinks, as Pillow and PyTorch do. With
    `align_corners=True` the first and last samples keep their places. The other keywords are those of ONNX's `Resize`:

    | Keyword | In ONNX | Values |
    |---|---|---|
    | `placement` | `coordinate_transformation_mode` | Any of its names but `"tf_crop_and_resize"` |
    | `scale` | `scales` | A tuple: for each axis, a factor that places the samples instead of the ratio of the sizes |
    | `rounding` | `nearest_mode` | `"round_prefer_ceil"`, `"round_prefer_floor"`, `"floor"`, `"ceil"` |
    | `cubic_a` | `cubic_coeff_a` | By default -0.75, or -0.5 with `antialias` |
    | `exclude_outside` | `exclude_outside` | Whether to drop the taps beyond the edges. By default as `antialias`. |
    """

def depthwise_conv(
    x: Any,
    weights: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    axes: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Correlate each channel with its own kernel, over a border of zeros, and add `bias`.

    `weights` is `[KH, KW, C]`, or `[KH, KW]` to use one kernel for all; `bias` is a number or `[C]`. Each may be float
    or quantized, whatever `x` is. The channels are on the last axis that is not spatial.
    """

def separable_conv(
    x: Any,
    vertical: Any,
    horizontal: Any,
    mode: Any = "replicate",
    *,
    axes: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Correlate the rows with `horizontal` and then the columns with `vertical`, keeping the image's size.

    Each kernel is a vector or a tuple of numbers, centred on element `length // 2`. `mode` is one of `pad`'s.
    """

def box_filter(
    x: Any,
    window: Any,
    mode: Any = "replicate",
    *,
    axes: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The mean of the window around each element, for integers of 8 or 16 bits, in time that does not grow with it.

    The image keeps its size, and `mode` is one of `pad`'s. `window` may be a size, and is centred on its element
    `length // 2`. The sum is exact, and is divided in f32.
    """

def batch_norm(
    x: Any,
    mean: Any,
    variance: Any,
    gamma: Any = 1.0,
    beta: Any = 0.0,
    epsilon: Any = 1e-05,
    *,
    axis: Any = -1,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`(x - mean) * gamma / sqrt(variance + epsilon) + beta`, where each is a number or a vector along `axis`."""

def l2_normalize(
    x: Any,
    axis: Any = -1,
    epsilon: Any = 1e-12,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`x / sqrt(max(sum(x * x), epsilon))`, with the sum over one axis or a tuple of them."""

def mean_stddev_normalize(
    x: Any,
    axis: Any = -1,
    epsilon: Any = 1e-08,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`(x - mean) / sqrt(variance + epsilon)`, with both taken from `x` over one axis or a tuple of them.

    Over the last axis this is layer normalization, and over the spatial axes instance normalization, without their
    gain and bias.
    """

def local_response_normalize(
    x: Any,
    window: Any,
    alpha: Any = 0.0001,
    beta: Any = 0.75,
    bias: Any = 1.0,
    *,
    axes: Any = -1,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """`x / (bias + alpha * m)^beta`, where `m` is the mean square of the window around each element.

    By default the window lies across the channels, as in AlexNet; name two `axes` for one within each channel. Beyond
    the ends it holds zeros, and an even one reaches further forward, as in ONNX. It does not take `f64`.
    """

def roi_align(
    x: Any,
    boxes: Any,
    size: Any,
    scale: Any = 1.0,
    samples: Any = 2,
    *,
    batch: Any = None,
    aligned: Any = True,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Cut each box `(x1, y1, x2, y2)` into `size` bins, and average `samples` by `samples` bilinear samples of each.

    `scale` turns a box's coordinates into pixels. A sample more than a pixel outside the image counts as 0. With
    `samples=None` a bin gets one for each pixel that it spans, up to what a box around the whole image would get.
    `aligned=False` is the older rule, which puts pixels' centres at whole coordinates and grows boxes to a pixel.
    """

def roi_pool(
    x: Any,
    boxes: Any,
    size: Any,
    scale: Any = 1.0,
    *,
    batch: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Cut each box `(x1, y1, x2, y2)` into `size` bins of whole pixels, and take the greatest element of each.

    As in Fast R-CNN, the corners times `scale` are rounded to pixels, which belong to the box. They are clamped to the
    image. It takes any type.
    """

def crop_and_resize(
    x: Any,
    boxes: Any,
    size: Any,
    mode: Any = "bilinear",
    *,
    batch: Any = None,
    value: Any = 0,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Sample each box on a grid of `size` that includes its corners, as TensorFlow does.

    A box is `(y1, x1, y2, x2)`, where 0 is the first pixel and 1 the last; it may be flipped. `mode` is `"bilinear"` or
    `"nearest"`. A sample outside the image is `value`.
    """

def prior_boxes(
    grid: Any,
    image: Any,
    min_sizes: Any,
    max_sizes: Any = (),
    ratios: Any = (),
    *,
    step: Any = None,
    offset: Any = 0.5,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """SSD's default boxes: `f32[rows, columns, K, 4]` corners `(x1, y1, x2, y2)`, as shares of the image.

    `grid` and `image` are `(height, width)`. A cell is `step` pixels, by default `image / grid`, and its boxes are
    centred `offset` of the way across it. For each of `min_sizes` they are: a square of that side; if there are
    `max_sizes`, a square whose side is the geometric mean of the two; and one of the first's area for each of the
    `ratios` of width to height, other than 1.
    """

def decode_boxes(
    boxes: Any,
    deltas: Any,
    weights: Any = (1, 1, 1, 1),
    limit: Any = 4.135166556742356,
    *,
    dtype: Any = None,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """Move corners `(x1, y1, x2, y2)` by a detector's `(dx, dy, dw, dh)`. Both lie along the last axis, and broadcast.

    Each delta is divided by its weight; SSD's are `(10, 10, 5, 5)`. The centre moves by `dx` widths and `dy` heights,
    and the sides grow by `exp(dw)` and `exp(dh)`, which are at most `exp(limit)`: by default 1000 / 16.
    """

def non_max_suppression(
    boxes: Any,
    scores: Any,
    size: Any,
    iou: Any,
    score: Any = -inf,
    *,
    out: Any = None,
    target: Any = "cpu",
    threads: Any = None,
) -> Any:
    """The positions of up to `size` boxes as `s32`, best first and then -1; and how many there are.

    Of the boxes that score above `score`, the best is taken, or the first of equals. Those whose intersection with it
    is more than `iou` of their union are dropped, and so on. A box is any two opposite corners; one whose area is NaN
    or overflows meets no other. The time grows with the number of boxes taken, times the number above `score`.
    """
