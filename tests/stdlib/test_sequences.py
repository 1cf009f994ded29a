import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit
from structural import check, check_refused, noise

import tdsl


def test_running_totals_have_numpy_s_bits():
    x, k = noise("f32", 4, 9), noise("s8", 4, 9)
    x[0, 0] = -0.0
    expected = {"cumsum(x)": x.cumsum(), "cumprod(x, 0)": x.cumprod(0), "cumsum(k, -1, dtype=s16)": k.cumsum(-1, "i2")}
    check(expected | {"1 / cumsum(x, 1)[0, 0]": np.float32(-np.inf)}, x=x, k=k)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("scan(lambda c, v: (cast(c, f16), v), x[0], x)", r"starts as f32\[x1\], but a step gives f16\[x1\]"),
        ("scan(lambda c, v: (c[:, None], v), x[0], x)", r"starts as f32\[x1\], but a step gives f32\[x1, 1\]"),
        ("scan(lambda c, v: (c[1:], v), x[0], x)[0]", r"starts as f32\[x1\], but a step gives f32\[.*x1 - 1"),
        ("scan(lambda c, v: (c[0], v), (x[0], x[0]), x)", r"starts as \(tensor, tensor\), but a step gives tensor"),
        ("scan(lambda c, v: c + v, x[0], x)", "must give the next carry and an output"),
        ("scatter(x, x, x)", "indices must be integers"),
        ("compress(x, x, 3)", "the mask must be bool"),
        ("box_filter(x, 3)", "box_filter takes integers"),
        ("lstm(x, x, x)[0]", r"u must be \[H, 4 \* H\]"),
        ("non_max_suppression(x, x[:, 0], 2, 0.5)[0]", "a last axis of size 4"),
    ],
)
def test_mistakes(expression, message):
    check_refused(expression, message, x=noise("f32", 3, 5))


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_compress(target):
    kernel = tdsl.compile("def f(mask: bool[H, W], x: s16[H, W, 2]): return compress(mask, x, 70)", target=target).f
    for shape, share in (((9, 31), 0.1), ((9, 31), 0.6), ((2, 32), 1), ((3, 40), 0), ((0, 5), 1)):
        mask, x = np.random.default_rng(0).random(shape) < share, noise("s16", *shape, 2)
        rows, count = kernel(mask, x)
        assert count == min(mask.sum(), 70) and not rows[count:].any()
        np.testing.assert_array_equal(rows[:count], x[mask][:70])


@pytest.mark.parametrize("target", ["interp", "cpu", "opencl"])
def test_suppression_is_opencv_s(target):
    kernel = tdsl.compile(
        "def f(b: f32[N, 4], s: f32[N]): return non_max_suppression(b, s, 30, 0.3, -2)", target=target
    ).f
    for n in (0, 1, 48, 300):
        corners, sides, scores = 9 * noise("f32", n, 2), 20 + noise("f32", n + 1, 2)[1:], noise("f32", n).round(1)
        wanted = list(cv2.dnn.NMSBoxes(np.c_[corners, sides], scores + 5, 3, 0.3))[:30] if n else []
        for boxes in (np.c_[corners, corners + sides], np.c_[corners + sides, corners]):
            picked, count = kernel(boxes, scores)
            assert (picked.tolist(), count) == (wanted + [-1] * (30 - len(wanted)), len(wanted))
    boxes = np.float32([[0, 0, 1, 1], [np.nan, 0, 1, 1], [0, 0, 1, 1], [0, 0, np.inf, 1], [0, 0, 1, 1]])
    assert kernel(boxes, np.float32([np.nan, 3, 2, np.inf, 1]))[0][:4].tolist() == [3, 1, 2, -1]


def recurrent_step(name, h, c, from_input, from_state):
    """With the gates in PyTorch's order."""
    if name == "rnn":
        return np.tanh(from_input + from_state), c
    if name == "gru":
        reset, update, _ = np.split(expit(from_input + from_state), 3, -1)
        new = np.tanh(np.split(from_input, 3, -1)[2] + reset * np.split(from_state, 3, -1)[2])
        return (1 - update) * new + update * h, c
    admit, forget, new, emit = np.split(from_input + from_state, 4, -1)
    c = expit(forget) * c + expit(admit) * np.tanh(new)
    return expit(emit) * np.tanh(c), c


@pytest.mark.parametrize(("name", "target"), [("rnn", "interp"), ("gru", "interp"), ("lstm", "cpu")])
def test_recurrent_layers(name, target):
    random, width = np.random.default_rng(0), 20 * {"rnn": 1, "gru": 3, "lstm": 4}[name]
    shapes = (7, width), (20, width), (width,), (width,)
    x, (w, u, bias, state_bias) = noise("f32", 6, 3, 7), (np.float32(random.uniform(-0.2, 0.2, s)) for s in shapes)
    biases = {"bias": bias, "state_bias": state_bias} if name == "gru" else {"bias": bias + state_bias}
    call = f"{name}(x, w, u, {', '.join(f'{key}={key}' for key in biases)}, reverse=True)"
    outputs, h, c = [], np.zeros((3, 20)), np.zeros((3, 20))
    for step in np.float64(x[::-1]):
        h, c = recurrent_step(name, h, c, step @ w + bias, h @ u + state_bias)
        outputs.insert(0, h)
    expected = {f"{call}[0]": np.float32(outputs)}
    expected |= {f"{call}[1][1]": np.float32(c)} if name == "lstm" else {f"{call}[1]": np.float32(h)}
    check(expected, target, atol=1e-5, x=x, w=w, u=u, **biases)


def places_of_maxima(x, window, stride, padding, dilation):
    """Within each plane, of the first greatest element of each window."""

    def windows(planes, border):
        padded = np.pad(planes, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=border)
        every = np.lib.stride_tricks.sliding_window_view(padded, [(window - 1) * dilation + 1] * 2, (2, 3))
        taken = every[:, :, ::stride, ::stride, ::dilation, ::dilation]
        return taken.reshape(*taken.shape[:4], -1)

    places = np.broadcast_to(np.arange(x[0, 0].size).reshape(x.shape[2:]), x.shape)
    return np.take_along_axis(windows(places, -1), windows(x, -np.inf).argmax(-1)[..., None], -1)[..., 0]


@pytest.mark.parametrize("options", [(2, 2, 0, 1), (3, 2, 1, 1), (2, 1, 1, 2)])
def test_unpooling(options):
    x = noise("f32", 2, 3, 7, 9).round()
    places, spread = places_of_maxima(x, *options), np.zeros((2, 3, 63), np.float32)
    chosen = places.reshape(2, 3, -1)
    np.put_along_axis(spread, chosen, np.take_along_axis(x.reshape(spread.shape), chosen, 2), 2)
    spread = spread.reshape(x.shape)
    planar, last = (f"({image}, *{options}, axes={axes})" for image, axes in (("x", (2, 3)), ("y", None)))
    expected = {
        f"argmax_pool{planar}": np.int32(places),
        f"max_unpool(max_pool{planar}, argmax_pool{planar}, (7, 9), axes=(2, 3))": spread,
        f"max_unpool(max_pool{last}, argmax_pool{last}, y.shape[1:3])": spread.transpose(0, 2, 3, 1),
    }
    check(expected, x=x, y=x.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_a_box_filter_is_scipy_s(target):
    x, deep = noise("u8", 11, 40), noise("s16", 9, 12, 3)

    def mean(image, window, mode):
        return np.rint(ndimage.correlate(image.astype(float), np.ones(window), mode=mode) / np.prod(window))

    expected = {"box_filter(x, (4, 31))": mean(x, (4, 31), "nearest").astype("u1")}
    if target == "interp":
        expected["box_filter(x, x.shape[0] - 2, 'constant')"] = mean(x, (9, 9), "constant").astype("u1")
        expected["box_filter(deep, 5, 'reflect')"] = mean(deep, (5, 5, 1), "mirror").astype("i2")
    check(expected, target, x=x, deep=deep)
