from math import ceil, floor

import numpy as np
import pytest
from scipy import ndimage
from structural import check, check_refused, kernel_of, noise

f32 = np.float32
BOXES = f32([[0, 0, 21, 17], [3.3, 2.1, 14.6, 9.2], [8.2, 8.4, 8.6, 9.1], [-5.1, 11.3, 10.2, 23.4]])
BATCH = np.int32([1, 0, 1, 0])


def sampled(image, ys, xs, order=1):
    """The image on a grid, with its edges replicated."""
    at = np.meshgrid(ys, xs, np.arange(image.shape[2]), indexing="ij")
    return ndimage.map_coordinates(image.astype(float), at, order=order, mode="nearest")


def roi_aligned(image, box, size, samples, aligned):
    places = []
    for start, stop, bins in zip(box[1::-1], box[:1:-1], size):
        length = stop - start if aligned else max(stop - start, 1)
        count = bins * (samples or ceil(length / bins))
        places.append(start - 0.5 * aligned + (np.arange(count) + 0.5) * length / count)
    rows, columns = ((at >= -1) & (at <= n) for at, n in zip(places, image.shape))
    values = sampled(image, *places) * np.outer(rows, columns)[..., None]
    return values.reshape(size[0], len(rows) // size[0], size[1], -1, image.shape[2]).mean((1, 3))


def roi_pooled(image, box, size):
    spans = []
    for start, stop, bins, n in zip(box[1::-1], box[:1:-1], size, image.shape):
        first, last = (min(max(floor(edge + 0.5), 0), n - 1) for edge in (start, stop))
        length = last - first + 1
        spans.append(
            [slice(first + floor(k * length / bins), first + ceil((k + 1) * length / bins)) for k in range(bins)]
        )
    return [[image[rows, columns].max((0, 1)) for columns in spans[1]] for rows in spans[0]]


def cropped(image, box, size, order, value):
    places = [
        np.linspace(start, stop, count) * (n - 1) if count > 1 else np.array([(start + stop) / 2 * (n - 1)])
        for start, stop, count, n in zip(box[:2], box[2:], size, image.shape)
    ]
    rows, columns = ((at >= 0) & (at <= n - 1) for at, n in zip(places, image.shape))
    return np.where(np.outer(rows, columns)[..., None], sampled(image, *places, order), value)


def for_each_box(function, x, boxes, *rest):
    return f32([function(x[image], box, *rest) for image, box in zip(BATCH, boxes.astype(float))])


def test_regions_on_every_target(target):
    x = noise("f32", 2, 9, 11, 5)
    expected = {
        "roi_align(x, b, (3, 2), 0.5, batch=n)": for_each_box(roi_aligned, x, BOXES / 2, (3, 2), 2, True),
        "roi_pool(x, b, (3, 2), 0.5, batch=n)": for_each_box(roi_pooled, x, BOXES / 2, (3, 2)),
        "crop_and_resize(x, b / 21, (3, 4), batch=n)": for_each_box(cropped, x, BOXES / 21, (3, 4), 1, 0),
    }
    check(expected, target, atol=2e-5, x=x, b=BOXES, n=BATCH)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("samples", [1, 3, None])
def test_roi_align(aligned, samples):
    x = noise("u8", 18, 22, 2)
    want = for_each_box(roi_aligned, [x, x], BOXES, (4, 3), samples, aligned)
    check({f"roi_align(x, b, (4, 3), 1, {samples}, aligned={aligned}, dtype=f32)": want}, atol=2e-3, x=x, b=BOXES)


@pytest.mark.parametrize("size", [(1, 1), (5, 7)])
def test_roi_pool_and_crop_and_resize(size):
    x, shares = noise("s8", 18, 22, 2), f32([[0, 0, 1, 1], [0.9, 0.83, 0.12, 0.2], [-0.3, 0.4, 0.6, 1.4], [0.41] * 4])
    check({f"roi_pool(x, b, {size})": for_each_box(roi_pooled, [x, x], BOXES, size).astype(np.int8)}, x=x, b=BOXES)
    expected = {
        f"crop_and_resize(x, b, {size}, '{mode}', value=7, dtype=f32)": for_each_box(
            cropped, [x, x], shares, size, order, 7
        )
        for order, mode in enumerate(("nearest", "bilinear"))
    }
    check(expected, atol=2e-3, x=x, b=shares)


def test_wild_boxes_read_only_the_image():
    boxes = np.random.default_rng(0).choice(f32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, 1]), (200, 4))
    batch = np.resize(np.int32([-7, 0, 2**31 - 1]), 200)
    calls = ["roi_align(x, b, 2, 1, None, batch=n)", "roi_pool(x, b, 2, batch=n)", "crop_and_resize(x, b, 2, batch=n)"]
    for result in kernel_of(calls, "interp", {"x": np.full((2, 5, 6, 3), 9, np.uint8), "b": boxes, "n": batch})():
        assert result.max() <= 9


def test_prior_boxes():
    sides = [
        (30, 30),
        (1800**0.5,) * 2,
        (30 * 2**0.5, 30 / 2**0.5),
        (60, 60),
        (5400**0.5,) * 2,
        (60 * 2**0.5, 60 / 2**0.5),
    ]

    def boxes(step, offset):
        centres = [[((x + offset) * step[1], (y + offset) * step[0]) for x in range(3)] for y in range(2)]
        centres, halves = np.array(centres)[:, :, None], np.array(sides) / 2
        return f32(np.concatenate([centres - halves, centres + halves], -1) / [300, 100, 300, 100])

    call = "prior_boxes(x.shape, (100, 300), (30, 60), (60, 90), (1, 2)"
    expected = {f"{call})": boxes((50, 100), 0.5), f"{call}, step=(8, 16), offset=0)": boxes((8, 16), 0)}
    check(expected, atol=1e-6, x=noise("u8", 2, 3))


def test_decoding_boxes():
    deltas = noise("f32", 3, 4, 4) * 10
    moves, sides = deltas.astype(float) / [10, 10, 5, 5], BOXES[:, 2:] - BOXES[:, :2]
    centres = (BOXES[:, :2] + BOXES[:, 2:]) / 2 + moves[..., :2] * sides
    halves = np.minimum(np.exp(moves[..., 2:]), 1000 / 16) * sides / 2
    want = f32(np.concatenate([centres - halves, centres + halves], -1))
    check({"decode_boxes(b, d, (10, 10, 5, 5))": want}, atol=1e-4, rtol=1e-6, b=BOXES, d=deltas)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("roi_align(x[None], b, 2)", "batch"),
        ("roi_align(x, b[0], 2)", r"\[R, 4\]"),
        ("roi_pool(x, b[:, :3], 2)", "size 4"),
        ("roi_pool(x[None], b, 2, batch=arange(3))", "each box"),
        ("roi_pool(x[None], b, 2, batch=b[0])", "integers"),
        ("crop_and_resize(x, b, 2, 'cubic')", "nearest"),
        ("prior_boxes(2, 8, (1, 2), (3,))", "each of min_sizes"),
        ("decode_boxes(b, b, (1, 1))", "four deltas"),
    ],
)
def test_mistakes(expression, message):
    check_refused(expression, message, x=noise("u8", 4, 6, 5), b=BOXES)
