import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from structural import check, check_refused, noise

f32 = np.float32
SIZES = [(1, 1), (5, 40), (13, 19), (29, 7), (26, 57)]
# ONNX's formulas for the place of new sample j, given the old size, the new size and the scale.
PLACEMENTS = {
    "half_pixel": lambda j, n, m, scale: (j + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda j, n, m, scale: (j + 0.5) / scale - 0.5 if m > 1 else 0 * j,
    "half_pixel_symmetric": lambda j, n, m, scale: n / 2 * (1 - m / (n * scale)) + (j + 0.5) / scale - 0.5,
    "asymmetric": lambda j, n, m, scale: j / scale,
    "align_corners": lambda j, n, m, scale: j * (n - 1) / max(m - 1, 1),
}
ROUNDINGS = {
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def antialiased(x, size, method):
    return np.asarray(Image.fromarray(x).resize(size[::-1], method))


def test_resizing_on_every_target(target):
    x = noise("f32", 14, 45)
    expected = {
        "resize(x, (5, 50))": cv2.resize(x, (50, 5)),
        "resize(x, 3 * x1, axes=1)": cv2.resize(x, (135, 14)),
        "resize(x, 5, 'area', axes=0)": cv2.resize(x, (45, 5), interpolation=cv2.INTER_AREA),
        "resize(x, 20, 'cubic', antialias=True, axes=1)": antialiased(x, (14, 20), Image.Resampling.BICUBIC),
    }
    check(expected, target, atol=5e-5, x=x)


@pytest.mark.parametrize("size", SIZES)
def test_resize_is_opencvs(size):
    img = noise("u8", 13, 19, 3)
    nearest = cv2.resize(img, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    check({f"resize(img, {size}, 'nearest')": nearest}, img=img)
    for mode, method in (("bilinear", cv2.INTER_LINEAR), ("cubic", cv2.INTER_CUBIC)):
        check({f"resize(img, {size}, '{mode}')": cv2.resize(img, size[::-1], interpolation=method)}, atol=1, img=img)
        exact = cv2.resize(f32(img), size[::-1], interpolation=method)
        check({f"resize(img, {size}, '{mode}', dtype=f32)": exact}, atol=1e-3, img=img)


@pytest.mark.parametrize("size", [*SIZES, (4, 6)])
def test_area_is_the_mean_of_what_a_pixel_covers(size):
    x = noise("f32", 12, 18)
    fine = x.astype(float).repeat(size[0], 0).repeat(size[1], 1)
    check({f"resize(x, {size}, 'area')": f32(fine.reshape(size[0], 12, size[1], 18).mean((1, 3)))}, atol=1e-6, x=x)


@pytest.mark.parametrize("size", SIZES)
def test_antialiasing_is_pillows(size):
    x = noise("f32", 23, 31)
    expected = {
        f"resize(x, {size}, antialias=True)": antialiased(x, size, Image.Resampling.BILINEAR),
        f"resize(x, {size}, 'cubic', antialias=True)": antialiased(x, size, Image.Resampling.BICUBIC),
    }
    check(expected, atol=5e-6, x=x)


def test_resize_with_aligned_corners():
    x = noise("f32", 4, 5)
    expected = {
        f"resize(x, (9, 2 * x1), '{mode}', align_corners=True)": ndimage.zoom(
            x, (9 / 4, 2), order=order, mode="nearest"
        )
        for order, mode in enumerate(("nearest", "bilinear"))
    }
    check(expected, atol=1e-5, x=x)


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(("size", "scale"), [(1, None), (4, None), (25, None), (3, 1 / 3), (17, 1.7320508), (20, 2)])
def test_samples_lie_where_onnx_puts_them(placement, size, scale):
    x = noise("f32", 10)
    places = PLACEMENTS[placement](np.arange(size), 10, size, scale or size / 10).round(9)
    rest = f"axes=0, placement='{placement}', scale={scale and (scale,)}"
    expected = {f"resize(x, {size}, {rest})": f32(np.interp(places, np.arange(10), x))}
    for name, whole in ROUNDINGS.items():
        expected[f"resize(x, {size}, 'nearest', rounding='{name}', {rest})"] = x[whole(places).astype(int).clip(0, 9)]
    check(expected, atol=2e-6, x=x)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("resize(x, 8, 'lanczos')", "bilinear"),
        ("resize(x[4:], 8)", "empty"),
        ("resize(x, 8, placement='corners')", "align_corners"),
        ("resize(x, 8, align_corners=True, placement='asymmetric')", "not both"),
        ("resize(x, 8, 'area', align_corners=True)", "its own samples"),
        ("resize(x, 8, 'nearest', antialias=True)", "cannot antialias"),
        ("resize(x, 8, scale=(2,))", "each of 2 axes"),
        ("resize(x, 8, scale=(2, 0))", "must lie between"),
    ],
)
def test_mistakes(expression, message):
    check_refused(expression, message, x=noise("u8", 4, 6, 5))
