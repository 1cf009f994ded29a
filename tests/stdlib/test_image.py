import cv2
import numpy as np
import pytest
from scipy import ndimage
from structural import check, check_refused, kernel_of, noise

f32 = np.float32


def window_positions(size, window, stride, padding, dilation, ceil_mode):
    """The positions of each window, cut to the padded axis."""
    (before, after), reach = padding, (window - 1) * dilation + 1
    starts = range(
        -before, min(size + after - reach + (stride - 1) * ceil_mode + 1, size + after * (not ceil_mode)), stride
    )
    return [np.arange(start, min(start + reach, size + after), dilation) for start in starts]


def pooled(kind, x, window, stride, padding, dilation=(1, 1), ceil_mode=False, exclude_padding=False):
    def one(rows, columns):
        inside = (at[(at >= 0) & (at < size)] for at, size in zip((rows, columns), x.shape))
        cells = x[np.ix_(*inside)].astype(float).reshape(-1, x.shape[2])
        count = len(cells) if exclude_padding else len(rows) * len(columns)
        means = {"average": cells.sum(0) / count, "l2": np.sqrt((cells**2).sum(0) / count)}
        return {"max": cells.max(0), "min": cells.min(0), **means}[kind]

    rows, columns = (window_positions(*axis, ceil_mode) for axis in zip(x.shape, window, stride, padding, dilation))
    return f32([[one(r, c) for c in columns] for r in rows])


def convolved(x, weights, stride=1, padding=0, dilation=1):
    x = np.pad(x.astype(float), ((padding, padding), (padding, padding), (0, 0)))
    reach = [(n - 1) * dilation + 1 for n in weights.shape[:2]]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (0, 1))[::stride, ::stride, :, ::dilation, ::dilation]
    return f32(np.einsum("yxcij,ijc->yxc", windows, weights))


def standardized(x, axis, epsilon=1e-8):
    return f32((x - x.mean(axis, float, keepdims=True)) / np.sqrt(x.var(axis, float, keepdims=True) + epsilon))


def test_images_on_every_target(target):
    x, w = noise("f32", 7, 9, 11), noise("f32", 3, 2, 11)
    place = ((3, 3), (2, 2), ((1, 1), (1, 1)))
    expected = {
        "average_pool(x, 3, 2, 1, exclude_padding=True)": pooled("average", x, *place, exclude_padding=True),
        "depthwise_conv(x, w, 0.5, padding=1)": convolved(x, w, padding=1) + 0.5,
    }
    check(expected, target, atol=2e-5, x=x, w=w)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    "place",
    [
        ((2, 2), (2, 2), ((0, 0), (0, 0)), (1, 1)),
        ((3, 2), (2, 3), ((1, 2), (0, 1)), (1, 1)),
        ((1, 4), (3, 1), ((0, 0), (3, 3)), (1, 1)),
        ((3, 2), (1, 2), ((2, 3), (1, 0)), (2, 2)),
    ],
)
def test_pooling(place, ceil_mode):
    for shape in [(7, 9, 2), (6, 8, 1), (2, 2, 3)]:
        x = noise("f32", *shape)
        expected = {
            f"{kind}_pool(x, *{place}, ceil_mode={ceil_mode})": pooled(kind, x, *place, ceil_mode)
            for kind in ("max", "min")
        }
        for kind in ("average", "l2"):
            for exclude in (False, True):
                expression = f"{kind}_pool(x, *{place}, ceil_mode={ceil_mode}, exclude_padding={exclude})"
                expected[expression] = pooled(kind, x, *place, ceil_mode, exclude)
        check(expected, atol=1e-6, x=x)


@pytest.mark.parametrize("dtype", ["u8", "s8", "u16", "s16"])
@pytest.mark.parametrize(
    "place",
    [
        ((31, 9), (1, 1), ((0, 0), (4, 4)), (1, 1)),
        ((2, 75), (2, 3), ((0, 0), (5, 0)), (1, 1)),
        ((16, 16), (16, 5), ((0, 0), (0, 0)), (1, 1)),
        ((11, 13), (2, 1), ((3, 3), (0, 0)), (3, 2)),
    ],
)
def test_wide_windows(dtype, place):
    x = noise(dtype, 36, 80, 1)
    x[:, :20], x[:, 60:] = np.iinfo(x.dtype).max, np.iinfo(x.dtype).min
    expected = {
        f"{kind}_pool(x, *{place})": np.rint(pooled(kind, x, *place)).astype(x.dtype)
        for kind in ("max", "min", "average")
    }
    check(expected, x=x)


def test_a_window_of_thousands(target):
    x = noise("s16", 3100)
    every = np.lib.stride_tricks.sliding_window_view(x, 1500)
    expected = {"max_pool(x, 1500, axes=0)": every[::1500].max(1), "min_pool(x, 1500, 1, axes=0)": every.min(1)}
    check(expected, target, x=x)
    whole = noise("s8", 40_000).astype(np.float32)  # so the sums are exact in any order
    means = whole[:32_000].reshape(2, -1).sum(1) / np.float32(16_000)
    check({"average_pool(x, 16000, axes=0)": means}, target, x=whole)


def test_a_wide_window_of_floats_is_added_in_turn_as_released():
    x = noise("f32", 2, 1024)
    check({"average_pool(x, 1024, axes=1)": x.cumsum(1)[:, -1:] / np.float32(1024)}, "interp", x=x)


def test_windows_are_numpys():
    x, view = noise("s8", 7, 9, 2), np.lib.stride_tricks.sliding_window_view
    expected = {
        "windows(x, 3)": view(x, (3, 3), (0, 1)),
        "windows(x, (2, 3), 2, (1, 2))": view(x, (2, 5), (0, 1))[::2, ::2, ..., ::2],
        "windows(x, (2, 3, 1))": view(x, (2, 3, 1)),
        "windows(x[0, :, 0], x2, 3)": view(x[0, :, 0], 2)[::3],
        "windows(x, 4, axes=1)": view(x, 4, 1),
    }
    check(expected, x=x)


def test_other_layouts_and_types():
    x, q = noise("u8", 2, 4, 6, 8), noise("s8", 6, 6)
    means = x.reshape(2, 2, 2, 3, 2, 8).mean((2, 4))
    expected = {
        "average_pool(x, 2)": np.rint(means).astype(np.uint8),
        "average_pool(x, 2, dtype=f32)": f32(means),
        "max_pool(x, 2, axes=(-2, -1))": x.reshape(2, 4, 3, 2, 4, 2).max((3, 5)),
        "max_pool(x, 2, axes=(1, 2, 3))": x.reshape(2, 2, 2, 3, 2, 4, 2).max((2, 4, 6)),
        "max_pool(q, 3)": q.reshape(2, 3, 2, 3).max((1, 3)),
        "average_pool(q, 3)": np.rint(q.reshape(2, 3, 2, 3).mean((1, 3))).astype(np.int8),
        "resize(q, 12, 'nearest')": q.repeat(2, 0).repeat(2, 1),
    }
    check(expected, x=x, q=("qasymm8_signed(0.25, 9)", q))


def test_depthwise_convolution():
    x, w, bias, q = noise("f32", 9, 8, 3), noise("f32", 3, 2, 3), noise("f32", 3), noise("s8", 3, 3, 3)
    expected = {
        "depthwise_conv(x, w)": convolved(x, w),
        "depthwise_conv(x, w, bias, 2, 1, 3)": convolved(x, w, 2, 1, 3) + bias,
        "depthwise_conv(x[None], w[..., 0])": convolved(x, w[..., [0, 0, 0]])[None],
        "depthwise_conv(transpose(x, (2, 0, 1)), w, bias, axes=(1, 2))": (convolved(x, w) + bias).transpose(2, 0, 1),
        "depthwise_conv(q, q, padding=1, dtype=f32)": convolved((q - 5.0) / 64, (q - 5.0) / 64, padding=1),
    }
    check(expected, atol=1e-5, x=x, w=w, bias=bias, q=("qasymm8_signed(1 / 64, 5)", q))


def test_separable_convolution_is_opencvs():
    x, taps = noise("f32", 6, 9, 3), noise("f32", 4)
    borders = {"replicate": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101, "constant": cv2.BORDER_CONSTANT}
    expected = {
        f"separable_conv(x, (1, 2.5, -1), taps, '{mode}')": cv2.sepFilter2D(
            x, -1, taps, f32([1, 2.5, -1]), borderType=b
        )
        for mode, b in borders.items()
    }
    check(expected, atol=3e-5, x=x, taps=taps)


@pytest.mark.parametrize("dtype", ["u8", "s8", "u16", "s16"])
@pytest.mark.parametrize(
    "kernels",
    ["(1 / 16, 1 / 4, 6 / 16, 1 / 4, 1 / 16), (0.5, 0.5)", "(1, 2, 1), (-1, 0, 1)", "(1 / 9,) * 9, (1 / 3,) * 3"],
)
def test_filtering_integers_gives_the_bits_of_filtering_floats(dtype, kernels):
    x = noise(dtype, 30, 40)
    x[:12, :12], x[-12:, -12:] = np.iinfo(x.dtype).max, np.iinfo(x.dtype).min
    real, limits = kernel_of([f"separable_conv(x, {kernels})"], "interp", {"x": f32(x)})()[0], np.iinfo(x.dtype)
    expected = {
        f"separable_conv(x, {kernels}, dtype=f32)": real,
        f"separable_conv(x, {kernels})": np.rint(real).clip(limits.min, limits.max).astype(x.dtype),
    }
    check(expected, x=x)


def test_normalization():
    x, v = noise("f32", 2, 3, 5), np.abs(noise("f32", 3))
    column = v[:, None]
    expected = {
        "batch_norm(x, -v, v, 2 * v, v + 1, 0.1, axis=1)": (x + column) / np.sqrt(column + 0.1) * 2 * column
        + column
        + 1,
        "batch_norm(x, 1, 4, epsilon=0)": (x - 1) / 2,
        "l2_normalize(x)": x / np.linalg.norm(x, axis=-1, keepdims=True),
        "l2_normalize(x * 0, (0, 1))": x * 0,
        "mean_stddev_normalize(x, (1, 2), 0.5)": standardized(x, (1, 2), 0.5),
        "mean_stddev_normalize(x * 0 + 3)": x * 0,
    }
    check(expected, atol=1e-5, x=x, v=v)


@pytest.mark.parametrize("beta", [0.5, 0.75, 1, 1.3])
def test_local_response_normalization(beta):
    x = noise("f32", 4, 5, 9)

    def normalized(window, origin=0):
        return f32(
            x / (2 + 0.3 * ndimage.uniform_filter(x.astype(float) ** 2, window, None, "constant", 0, origin)) ** beta
        )

    expected = {
        f"local_response_normalize(x, 5, 0.3, {beta}, 2)": normalized((1, 1, 5)),
        f"local_response_normalize(x, 4, 0.3, {beta}, 2)": normalized((1, 1, 4), (0, 0, -1)),
        f"local_response_normalize(x, 3, 0.3, {beta}, 2, axes=(0, 1))": normalized((3, 3, 1)),
    }
    check(expected, rtol=2e-6, x=x)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("max_pool(x, 5)", "larger than the padded image"),
        ("max_pool(x, 2, padding=2)", "smaller than the window"),
        ("max_pool(x, (2, 2, 2))", "each of 2 axes"),
        ("max_pool(x, x0)", "reduction"),
        ("max_pool(x[0, 0], 2)", "axes"),
        ("average_pool(cast(x, s32), 2)", "8 or 16 bits"),
        ("depthwise_conv(x, x[:2, :2, :2])", "each channel"),
        ("separable_conv(x, x, (1,))", "vector"),
        ("batch_norm(x, x, 1)", "one for each channel"),
    ],
)
def test_mistakes(expression, message):
    check_refused(expression, message, x=noise("u8", 4, 6, 5))
