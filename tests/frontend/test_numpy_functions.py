"""Thirty ordinary NumPy functions either compile as they are, or get an error whose rewrite works."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy_support import assert_agrees

import tdsl

PATH = Path(__file__).with_name("numpy_functions.py")
FUNCTIONS = {name: each for name, each in runpy.run_path(PATH).items() if inspect.isfunction(each)}
rng = np.random.default_rng(0)


def pixels(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def boxes(count):
    corners = rng.uniform(-50, 600, (count, 2))
    return np.hstack([corners, corners + rng.uniform(5, 200, (count, 2))]).astype(np.float32)


RGB, GRAY, AUDIO = pixels(37, 53, 3), pixels(37, 53), normal(1001) / 4
ARGUMENTS = {
    **dict.fromkeys(
        ("imagenet_input", "to_gray", "brightness_contrast", "gamma_lookup", "sepia", "downsample"), (RGB,)
    ),
    **dict.fromkeys(("sobel_magnitude", "box_blur", "equalize"), (GRAY,)),
    **dict.fromkeys(("green_screen", "psnr"), (RGB, pixels(37, 53, 3))),
    **dict.fromkeys(("float_to_pcm", "pre_emphasis", "mu_law", "fade_in"), (AUDIO,)),
    **dict.fromkeys(("frame_energy_db", "zero_crossing_rate"), (normal(9, 400),)),
    **dict.fromkeys(("xywh_to_xyxy", "clip_boxes"), (boxes(41),)),
    **dict.fromkeys(("softmax", "l2_normalize", "min_max_scale", "gelu", "robust_scale"), (normal(19, 70),)),
    "alpha_blend": (pixels(37, 53, 4), RGB),
    "pcm_to_mono": (rng.integers(-32768, 32768, (501, 2), np.int16),),
    "pairwise_iou": (boxes(23), boxes(41)),
    "decode_boxes": (normal(41, 4), boxes(41)),
    "confident_boxes": (normal(41, 7),),
    "layer_norm": (normal(19, 70), normal(70), normal(70)),
}
REFUSED = {"confident_boxes", "robust_scale", "zero_crossing_rate", "gelu"}


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in {*REFUSED, "to_gray"}])
def test_a_function_compiles_unchanged(name):
    result, expected = tdsl.kernel(FUNCTIONS[name])(*ARGUMENTS[name]), FUNCTIONS[name](*ARGUMENTS[name])
    assert_agrees(result, expected)


def test_a_truncated_product_differs_only_where_it_is_a_whole_number():
    """There the last bit of the sum decides, and NumPy's own depends on its BLAS."""
    result, expected = tdsl.kernel(FUNCTIONS["to_gray"])(RGB), FUNCTIONS["to_gray"](RGB)
    is_whole = RGB @ [299, 587, 114] % 1000 == 0
    assert_agrees(result[~is_whole], expected[~is_whole])
    assert np.abs(result.astype(int) - expected).max() <= 1


def hint_for(function, *arguments):
    with pytest.raises(tdsl.Error) as caught:
        tdsl.kernel(function)(*arguments)
    return caught.value.hint


def rewritten(folder, function, old, new):
    path = folder / f"rewritten{len(list(folder.iterdir()))}.py"
    path.write_text(f"import numpy as np\n{inspect.getsource(function).replace(old, new)}")
    return runpy.run_path(path)[function.__name__]


def quoted(hint):
    return re.search("`(.*?)`", hint)[1]


@pytest.mark.parametrize("name", ["zero_crossing_rate", "gelu", "robust_scale"])
def test_the_rewrite_for_an_f64_result(name, tmp_path):
    function, arguments = FUNCTIONS[name], ARGUMENTS[name]
    old, new = inspect.getsource(function).splitlines()[-1].strip(), quoted(hint_for(function, *arguments))
    expected = function(*arguments)
    assert_agrees(tdsl.kernel(rewritten(tmp_path, function, old, new))(*arguments), expected.astype(np.float32))
    kept = rewritten(tmp_path, function, old, new.replace("float32", "float64"))
    assert tdsl.kernel(kept, target="interp")(*arguments).dtype == np.float64


def test_the_rewrite_for_a_mask(tmp_path):
    function, (x,) = FUNCTIONS["confident_boxes"], ARGUMENTS["confident_boxes"]
    assert hint_for(function, x).startswith("return x and the mask, and take x[mask] after the call")
    changed = rewritten(tmp_path, function, "[scores > threshold, :4]", "[:, :4], scores > threshold")
    rows, mask = tdsl.kernel(changed)(x)
    assert_agrees(rows[mask], function(x))


UNSEEN_PATH = PATH.with_name("unseen_numpy_functions.py")
UNSEEN = {function.__name__: (function, arguments) for function, arguments in runpy.run_path(UNSEEN_PATH)["CASES"]}
UNSEEN_REFUSED = ("frame_features", "decode_boxes", "filter_detections")


def assert_all_close(results, expected):
    for result, wanted in zip(*(each if isinstance(each, tuple) else (each,) for each in (results, expected))):
        assert result.dtype == wanted.dtype
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in UNSEEN if name not in UNSEEN_REFUSED])
def test_an_unseen_function_compiles_unchanged(name):
    function, arguments = UNSEEN[name]
    assert_all_close(tdsl.kernel(function)(*arguments), function(*arguments))


@pytest.mark.parametrize("name", UNSEEN_REFUSED)
def test_the_rewrite_of_an_unseen_function(name, tmp_path):
    function, arguments = UNSEEN[name]
    hint, old = hint_for(function, *arguments), inspect.getsource(function).splitlines()[-1].strip()
    new = "return boxes, conf, labels, keep" if hint.startswith("return x and the mask") else quoted(hint)
    (path := tmp_path / "rewritten.py").write_text(UNSEEN_PATH.read_text().replace(old, new))
    changed = runpy.run_path(path)[name]
    assert_all_close(tdsl.kernel(changed, target="interp")(*arguments)[:2], changed(*arguments)[:2])
