"""Every operator on floats, against its formula in f64, where a step of that formula would fail in f32."""

import numpy as np
import pytest
from operator_reference import library, public_functions
from scipy import ndimage, special
from structural import kernel_of
from sweep_ulp import FUNCTIONS

import tdsl

WAVE = np.array([0.25, -1, 0.5, 1, -0.75, 0, 0.875, 0.125, -0.5, 0.625, -0.375, 0.75])
SIZES = [1e-42, 1e-36, 1e-25, 0.1, 1000.1, 1e19, 1e30, 3e38]
ROWS = {
    **{f"all {size}": np.full(12, size) for size in [0, *SIZES, -3e38, np.inf]},
    **{f"up to {size}": WAVE * size for size in SIZES},
    **{f"positive up to {size}": (WAVE + 3) / 4 * size for size in SIZES},
    **{f"close to {size}": size * (1 + WAVE * 1e-6) for size in (1e-30, 1000.1, 1e30)},
    **{f"one {size}": np.where(np.arange(12) == 2, size, WAVE) for size in (1e30, -3e38, np.inf, -np.inf)},
    "opposed": np.resize([-3e38, 3e38], 12),
    "nothing but 1e30": np.where(np.arange(12) == 5, 1e30, 0),
}
# One image of a row and a channel for each of the above.
X = np.float32(list(ROWS.values()))[:, None, :, None]


def following(x):
    return np.roll(x, -1, 2)


def weighted(weights):
    """A linear map along the row, in which a weight of zero leaves its element out."""
    weights = np.asarray(weights, float)[:, :, None]
    return lambda x: np.where(weights == 0, 0, x[:, :, None] * weights).sum(3)


def tent(places, width=1):
    weights = np.maximum(1 - abs(np.arange(12) - np.clip(places, 0, 11)[:, None]) / width, 0)
    return weighted(weights / weights.sum(1, keepdims=True))


def cubic_at_halves(x):
    edged = np.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)), "edge")
    return sum(weight * edged[:, :, k : k + 11 : 2] for k, weight in enumerate(np.array([-3, 19, 19, -3]) / 32))


def windows(x, window, stride=1):
    return np.lib.stride_tricks.sliding_window_view(x, window, 2)[:, :, ::stride]


def standardized(x, epsilon):
    offsets = x - x[:, :, :1]
    return (offsets - offsets.mean(2, keepdims=True)) / np.sqrt(offsets.var(2, keepdims=True) + epsilon)


def log_softmax(x):
    shifted = x - x.max(2, keepdims=True)
    return shifted - special.logsumexp(shifted, 2, keepdims=True)


def locally_normalized(x, bias):
    return x / (bias + 1e-4 * windows(np.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0))) ** 2, 3).mean(-1)) ** 0.75


def decoded(x):
    boxes = x.reshape(-1, 3, 4)
    middle, half = boxes[..., :2] / 2 + boxes[..., 2:] / 2, boxes[..., 2:] / 2 - boxes[..., :2] / 2
    return np.concatenate([middle - half, middle + half], -1)


def sixteenth(x):
    """As f32 rounds it. An infinity leaves a transform without meaning."""
    return np.where(np.isfinite(x), np.float32(x / 16), np.nan).astype(float)


def in_each_image(name, box, size):
    return f"{name}(x, full((x0, 1), 1.0) * stack({box}), {size}, batch=arange(x0))"


# Each result must be right to its own last few digits. `y` is the element after `x`.
EXACT = {
    **{function.call: function.exact for function in FUNCTIONS.values() if function.ulps and not function.takes_pairs},
    **{f"{name}(x)": getattr(np, name) for name in ["sqrt", "abs", "sign", "round", "floor", "ceil", "trunc"]},
    "neg(x)": np.negative,
    "clamp(x, -1, 1e35)": lambda x: x.clip(-1, 1e35),
    **{
        call: lambda x, function=function: function(x, following(x))
        for call, function in {
            **{function.call: function.exact for function in FUNCTIONS.values() if function.takes_pairs},
            "add(x, y)": np.add,
            "sub(x, y)": np.subtract,
            "mul(x, y)": np.multiply,
            "div(x, y)": np.divide,
            "min(x, y)": np.minimum,
            "max(x, y)": np.maximum,
            "copysign(x, y)": np.copysign,
            "abs_diff(x, y)": lambda x, y: abs(x - y),
            "squared_diff(x, y)": lambda x, y: (x - y) ** 2,
            "prelu(x, y)": lambda x, y: np.where(x > 0, x, x * y),
            "fma(x, 2.0, y)": lambda x, y: 2 * x + y,
            "complex_mul((x, y), (0.5, 0.0))[1]": lambda x, y: y / 2 + x * 0,
        }.items()
    },
    **{f"{name}(x, 2)": lambda x, name=name: getattr(x, name)(2) for name in ("argmax", "argmin")},
    "reduce_max(x, 2)": lambda x: x.max(2),
    "reduce_min(x, 2)": lambda x: x.min(2),
    "reduce_sum(abs(x), 2)": lambda x: abs(x).sum(2),
    "reduce_sum_square(x, 2)": lambda x: (x * x).sum(2),
    "reduce_prod(x[:, :, :2], 2)": lambda x: x[:, :, :2].prod(2),
    "reduce_variance(x, 2)": lambda x: (x - x[:, :, :1]).var(2),
    "reduce_std(x, 2, ddof=1)": lambda x: (x - x[:, :, :1]).std(2, ddof=1),
    "l2_normalize(x, 2)": lambda x: x / np.sqrt(np.maximum((x * x).sum(2, keepdims=True), 1e-12)),
    "l2_normalize(x, 2, 0)": lambda x: x / np.linalg.norm(x, axis=2, keepdims=True),
    "local_response_normalize(x, 3, axes=2)": lambda x: locally_normalized(x, 1),
    "local_response_normalize(x, 3, bias=0, axes=2)": lambda x: locally_normalized(x, 0),
    "batch_norm(x, -2e38, 1e30, epsilon=0)": lambda x: (x + float(np.float32(2e38))) / 1e15,
    "sort(x, 2)": lambda x: np.sort(x, 2),
    "argsort(x, 2)": lambda x: np.argsort(x, 2, kind="stable"),
    "top_k(x, 3, 2)[0]": lambda x: np.sort(x, 2)[:, :, :-4:-1],
    "median(x, 2)": lambda x: np.median(x, 2),
    "median_filter(x, 3, axes=2)": lambda x: ndimage.median_filter(x, 3, mode="nearest", axes=2),
    "max_pool(x, (1, 9), 1)": lambda x: windows(x, 9).max(-1),
    "min_pool(x, (1, 3))": lambda x: windows(x, 3, 3).min(-1),
    "l2_pool(x, (1, 3), 1)": lambda x: np.sqrt((windows(x, 3) ** 2).mean(-1)),
    "resize(x, (1, 12))": lambda x: x,
    "resize(x, (1, 12), 'cubic')": lambda x: x,
    "resize(x, (1, 12), 'area')": lambda x: x,
    "resize(x, (1, 24), 'nearest')": lambda x: x.repeat(2, 2),
    in_each_image("roi_pool", (0, 0, 11, 0), (1, 4)): lambda x: windows(x, 3, 3).max(-1),
}
# These add numbers of either sign, so they are held to the last few digits of the row's largest finite element.
BLENDS = {
    "reduce_mean(x, 2, True)": lambda x: x.mean(2, keepdims=True),
    "average_pool(x, (1, 3), 1)": lambda x: windows(x, 3).mean(-1),
    "average_pool(tile(x, (5, 1)), (1, 60))": lambda x: x.mean(2, keepdims=True),
    "resize(x, (1, 24))": tent((np.arange(24) + 0.5) / 2 - 0.5),
    "resize(x, (3, 17))": lambda x: tent((np.arange(17) + 0.5) * 12 / 17 - 0.5)(x).repeat(3, 1),
    "resize(x, (1, 4), antialias=True)": tent(np.arange(4) * 3 + 1, 3),
    "resize(x, (1, 6), 'cubic')": cubic_at_halves,
    "resize(x, (1, 4), 'area')": lambda x: windows(x, 3, 3).mean(-1),
    "depthwise_conv(x, stack((0.25, 0.5, 0.25)), axes=2)": lambda x: windows(x, 3) @ [0.25, 0.5, 0.25],
    "conv(x, [[[[0.25]], [[0.5]], [[0.25]]]])": lambda x: windows(x, 3) @ [0.25, 0.5, 0.25],
    "conv_transpose(x, [[[[0.5]], [[0.5]]]], stride=(1, 2))": lambda x: x.repeat(2, 2) / 2,
    "reduce_dot(x[:, :, :4], 0.25, 2, True)": lambda x: x[:, :, :4].mean(2, keepdims=True),
    "matmul(full((1, 4), 0.25), x[:, :, 2:6])": lambda x: x[:, :, 2:6].mean(2, keepdims=True),
    "einsum('nhwc,vw->nhvc', x[:, :, ::3], [[0.25] * 4])": lambda x: x[:, :, ::3].mean(2, keepdims=True),
    "separable_conv(x, (1,), (1 / 3,) * 3)": lambda x: ndimage.correlate1d(x, np.ones(3) / 3, 2, mode="nearest"),
    in_each_image("roi_align", (0, 0, 12, 1), (1, 6)): lambda x: windows(x, 2, 2).mean(-1),
    in_each_image("crop_and_resize", (0, 0, 0, 1), (1, 5)): tent(np.arange(5) * 2.75),
    # A transform's partial sums may overflow, so it is given a sixteenth of the range.
    "fft(x / 16, y / 16, 2)[0]": lambda x: np.fft.fft(sixteenth(x) + 1j * sixteenth(following(x)), axis=2).real,
    "ifft(x / 16, y / 16, 2)[1]": lambda x: np.fft.ifft(sixteenth(x) + 1j * sixteenth(following(x)), axis=2).imag,
    "rfft(x / 16, 2)[1]": lambda x: np.fft.rfft(sixteenth(x), axis=2).imag,
    "irfft(x / 16, 0, 12, 2)": lambda x: np.fft.irfft(sixteenth(x), 12, 2),
    "decode_boxes(reshape(x, (-1, 1, 3, 4)), full(4, 0.0))": lambda x: decoded(x)[:, None],
}
# These have results near 1, and are held to the last few digits of that or of the result.
STANDARD = {
    **{function.call: function.exact for function in FUNCTIONS.values() if not function.ulps},
    "softmax(x, 2)": lambda x: special.softmax(x, 2),
    "log_softmax(x, 2)": log_softmax,
    "log_softmax(x, 2, 0.25)": lambda x: log_softmax(x / 4),
    "softmax(x, 2, 0)": lambda x: special.softmax(x * 0, 2),
    "mean_stddev_normalize(x, 2)": lambda x: standardized(x, 1e-8),
    "mean_stddev_normalize(x, 2, 0)": lambda x: standardized(x, 0),
}
REFERENCES = EXACT | BLENDS | STANDARD
# The files whose operators do arithmetic on floats, and the operators among them that work out no float from a tensor.
FILES = (
    *("arithmetic", "math", "logarithms", "powers", "trigonometry", "hyperbolic", "activation", "reduce", "products"),
    *("convolution", "pooling", "resize", "filters", "normalize", "detection", "sorting", "fourier"),
)
UNAUDITED = {"prior_boxes", "argmax_pool", "max_unpool", "box_filter", "non_max_suppression"}


def assert_right(call, got, x=X):
    x = x.astype(float)
    with np.errstate(all="ignore"):
        exact = np.asarray(REFERENCES[call](x), float)
        rounded = np.float32(exact)
    largest = np.where(np.isfinite(x), abs(x), 0).max(2, keepdims=True)
    unit = largest if call in BLENDS else abs(exact) + (call in STANDARD)
    with np.errstate(invalid="ignore"):
        is_right = (got == rounded) | (np.isfinite(exact) & (abs(got - exact) <= 2e-6 * unit + 2.0**-147))
    assert got.shape == exact.shape
    wrong = ~(is_right | np.isnan(exact)).reshape(len(X), -1).all(1)
    assert not wrong.any(), f"wrong on {np.array(list(ROWS))[wrong]}: {got[wrong][0].ravel()}"


@pytest.mark.parametrize("call", REFERENCES)
def test_extreme_values(call):
    assert_right(call, kernel_of([call], "interp", {"x": X, "y": following(X)})()[0])


@pytest.mark.parametrize("target", ["cpu", "neon", "opencl"])
def test_the_longer_paths_when_compiled(target):
    calls = ["reduce_mean(x, 2, True)", "mean_stddev_normalize(x, 2)", "l2_normalize(x, 2)"]
    # With a named length there are kernels for each class of length, which PoCL is slow to build.
    x, length = np.tile(X, (3, 1)), 36 if target == "opencl" else "W"
    for call in calls:
        assert_right(call, tdsl.compile(f"def f(x: f32[N, 1, {length}, 1]): return {call}", target).f(x), x)


def test_every_operator_is_audited():
    modules = library()
    names = {function.name for file in FILES for function in public_functions(modules[file])}
    assert names - {call.partition("(")[0] for call in REFERENCES} == UNAUDITED
