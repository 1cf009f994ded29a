import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage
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


@pytest.mark.parametrize("target", ["interp", "cpu"])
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


@pytest.mark.parametrize(("name", "target"), [("rnn", "interp"), ("gru", "interp"), ("lstm", "cpu")])
def test_recurrent_layers_are_pytorch_s(name, target):
    torch.manual_seed(0)
    layer, x = getattr(torch.nn, name.upper())(7, 20).requires_grad_(False), noise("f32", 6, 3, 7)
    w, u, bias, state_bias = (each.numpy().T for each in layer.parameters())
    biases = {"bias": bias, "state_bias": state_bias} if name == "gru" else {"bias": bias + state_bias}
    call = f"{name}(x, w, u, {', '.join(f'{key}={key}' for key in biases)}, reverse=True)"
    outputs, last = layer(torch.from_numpy(x[::-1].copy()))
    expected = {f"{call}[0]": outputs.numpy()[::-1]}
    expected |= {f"{call}[1][1]": last[1][0]} if name == "lstm" else {f"{call}[1]": last[0]}
    check(expected, target, atol=1e-5, x=x, w=w, u=u, **biases)


@pytest.mark.parametrize("options", [(2, 2, 0, 1), (3, 2, 1, 1), (2, 1, 1, 2)])
def test_unpooling_is_pytorch_s(options):
    x = noise("f32", 2, 3, 7, 9).round()
    values, places = torch.nn.functional.max_pool2d(torch.from_numpy(x), *options, return_indices=True)
    spread = torch.zeros(2, 3, 63).scatter_(2, places.flatten(2), values.flatten(2)).reshape(x.shape).numpy()
    planar, last = (f"({image}, *{options}, axes={axes})" for image, axes in (("x", (2, 3)), ("y", None)))
    expected = {
        f"argmax_pool{planar}": places.int(),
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
