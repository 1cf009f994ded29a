import numpy as np
import pytest
from scipy import ndimage
from structural import check, check_refused, noise

import tdsl
from tdsl.api import function

MODES = {"replicate": "nearest", "reflect": "mirror", "symmetric": "reflect", "wrap": "wrap", "constant": "constant"}


def awkward(dtype, *shape):
    """Many ties, among them both zeros, the infinities and NaN of either sign, or the ends of an integer type."""
    x = noise(dtype, *shape)
    if dtype == "bool":
        return x
    limits = (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype)
    special = [limits.min, limits.max, 0, 1]
    if x.dtype.kind == "f":
        special += [-0.0, 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, limits.smallest_subnormal]
    random = np.random.default_rng(shape)
    return np.where(random.random(shape) < 0.5, random.choice(np.array(special, x.dtype), shape), x)


def rising(x, axis=-1):
    return np.argsort(x, axis, kind="stable").astype(np.int32)


def falling(x, k, axis=-1):
    return np.take(rising(-x if x.dtype.kind == "f" else ~x, axis), np.arange(k), axis)


def assert_same_bits(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    assert want.dtype.kind != "f" or (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def check_orders(kernel, x, k, axis=-1):
    wanted = np.sort(x, axis, kind="stable"), rising(x, axis)
    wanted += np.take_along_axis(x, falling(x, k, axis), axis), falling(x, k, axis)
    for got, want in zip(kernel(x), wanted, strict=True):
        assert_same_bits(got, want)


def orders(k, axis=-1, parameter="x", target="interp"):
    results = f"sort(x, {axis}), argsort(x, {axis}), *top_k(x, {k}, {axis})"
    return tdsl.compile(f"def f({parameter}): return {results}", target=target).f


@pytest.mark.parametrize("dtype", ["bool", "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f16", "f32", "f64"])
def test_every_type(dtype):
    check_orders(orders(4, 1, f"x: {dtype}[A, 11, B]"), awkward(dtype, 5, 11, 3), 4, 1)


def test_short_lengths_on_all_rows_of_zeros_and_ones():
    for n in (1, 2, 3, 6, 11):
        x = np.uint8(np.arange(2**n)[:, None] >> np.arange(n) & 1)
        assert_same_bits(tdsl.compile(f"def f(x: u8[R, {n}]): return sort(x)", target="interp").f(x), np.sort(x))


@pytest.mark.parametrize(("dtype", "n", "k"), [("f32", 32, 32), ("f16", 100, 9), ("s32", 300, 100)])
def test_lengths_that_are_known(dtype, n, k):
    check_orders(orders(k, 0, f"x: {dtype}[{n}, B]"), awkward(dtype, n, 5), k, 0)


@pytest.mark.parametrize(("dtype", "n"), [("f32", 513), ("s16", 1100), ("s64", 2700), ("u32", 4096)])
def test_rows_of_any_number_of_tiles(dtype, n):
    x = awkward(dtype, 3, n)
    kernel = tdsl.compile(f"def f(x: {dtype}[R, {n}]): return sort(x)", target="interp").f
    assert_same_bits(kernel(x), np.sort(x, kind="stable"))


@pytest.mark.parametrize(("dtype", "k"), [("f32", 5), ("s8", 40)])
def test_one_program_for_any_length(dtype, k):
    kernel = orders(k, parameter=f"x: {dtype}[R, N]")
    for shape in (2, k), (0, 50), (2, 1024), (1, 1025), (1, 4500):
        check_orders(kernel, awkward(dtype, *shape), k)


def test_empty_axes():
    x = noise("f32", 3, 0)
    check({"sort(x)": x, "argsort(x)": np.int32(x), "top_k(x, 0)[1]": np.int32(x)}, x=x)


def test_short_rows_on_every_target(target):
    check_orders(orders(2, parameter="x: f32[R, 7]", target=target), awkward("f32", 70, 7), 2)


def test_long_rows_when_compiled():
    kernel = tdsl.compile("def f(x: f32[R, N]): return sort(x), top_k(x, 12)[1], median(x[:, 1:], 1)").f
    for x in awkward("f32", 3, 2000), noise("f32", 1, 300_001):
        for got, want in zip(kernel(x), (np.sort(x, kind="stable"), falling(x, 12), np.median(x[:, 1:], 1))):
            assert_same_bits(got, want)


@pytest.mark.parametrize("dtype", ["u32", "f32"])
def test_the_order_of_long_rows_when_compiled(dtype):
    kernel = tdsl.compile(f"def f(x: {dtype}[R, N]): return argsort(x)").f
    x = awkward(dtype, 2, 7001)
    assert_same_bits(kernel(x), rising(x))


def test_long_rows_of_16_bits_are_counted():
    kernel = tdsl.compile("def f(x: s16[R, N]): return sort(x)").f
    for x in noise("s16", 2, 70_000), np.int16(np.arange(140_000)[None] // 65536 - 1):
        assert_same_bits(kernel(x), np.sort(x))


@pytest.mark.parametrize("dtype", ["bool", "u64"])
def test_a_count_that_is_a_size(dtype):
    kernel = tdsl.compile(f"def f(x: {dtype}[R, N]): return top_k(x, N // 3)[1], median(x, 1)", target="interp").f
    for x in awkward(dtype, 2, 50), awkward(dtype, 3, 1):
        n = x.shape[1]
        for got, want in zip(kernel(x), (falling(x, n // 3), np.sort(x)[:, (n - 1) // 2])):
            assert_same_bits(got, want)


def test_medians():
    x, codes = noise("f32", 6, 5, 4), noise("s8", 6, 5, 4)
    x[0, 0, 0] = np.nan
    expected = {
        "median(x)": np.median(x),
        "median(x[1:, :, :], (2, 0), keepdims=True)": np.median(x[1:], (2, 0), keepdims=True),
        "median(codes, (0, 1))": np.sort(codes.reshape(30, 4), 0)[14],
        "compute((1,), lambda i: median(reshape(x, (6, 5, 4))[i + 1 + arange(2)]))": np.median(x[1:3])[None],
        "median(reshape(x, (6, 5, 4)), 0)": np.median(x, 0),
        "median(reshape(x, (6, 5, 4)), 1)": np.median(x, 1),
        "median(reshape(codes, (6, 5, 4)), -1)": np.sort(codes)[..., 1],
        "compute((x0 - 2,), lambda i: median(x[i + arange(3), 0, 1]))": ndimage.median_filter(x[:, 0, 1], 3)[1:-1],
    }
    check(expected, x=x, codes=codes)


@pytest.mark.parametrize(
    ("dtype", "lengths", "where"),
    [("f32", (257, 430, 512), "cpu"), ("f64", (33, 64), "interp"), ("u32", (129, 200), "interp"),
     ("s32", (513, 766, 767, 1024), "interp"), ("f32", (600, 765), "interp")],
)  # fmt: skip
def test_medians_of_rows_that_are_sorted_in_halves(dtype, lengths, where):
    kernel = tdsl.compile(f"def f(x: {dtype}[A, B, N]): return median(x, 2)", target=where).f
    for n in lengths:
        x = awkward(dtype, 3, 22_000 // n | 1, n)
        x[0] = noise(dtype, *x.shape[1:])
        x[2, :2] = np.sort(x[0, 0]), np.sort(x[0, 0])[::-1]
        if x.dtype.kind == "f":
            x[1][np.isnan(x[1])] = 2
            x[0, 0, 0], x[0, 1, -1], x[0, 2], x[0, 3] = np.nan, np.nan, np.inf, -np.inf
        want = np.median(x, 2) if x.dtype.kind == "f" else np.sort(x)[..., (n - 1) // 2]
        np.testing.assert_array_equal(kernel(x), want, strict=True)


@pytest.mark.parametrize("dtype", ["u16", "f32", "f64"])
def test_medians_that_are_searched_for(dtype, target):
    x = awkward(dtype, 70, 1201)
    x[2:, 2:] = np.where(x[2:, 2:] == x[2:, 2:], x[2:, 2:], 3)
    kernel = tdsl.compile(f"def f(x: {dtype}[R, N]): return median(x[1:], 0), median(x, 1)", target=target).f
    for got, want in zip(kernel(x), (np.median(x[1:], 0), np.median(x, 1))):
        np.testing.assert_array_equal(got, want)


def test_medians_of_blocks():
    x = noise("f32", 12, 15, 20, 19)
    kernel = tdsl.compile("def f(x: f32[A, B, C, D]): return median(x, (3, 1), True)", target="interp").f
    assert_same_bits(kernel(x), np.median(x, (1, 3), keepdims=True))


def test_percentiles_are_the_same_whether_rows_are_sorted_or_searched():
    result = "np.percentile(x, [0, 50.5, 90, 100], 1).astype('float32')"
    kernel = tdsl.compile(f"import numpy as np\ndef f(x: f32[R, N]): return {result}", target="interp").f
    x = noise("f32", 220, 300)
    x[0, 7], x[1, ::2], x[1, 1::2], x[2, 0] = np.nan, 0.0, -0.0, np.inf
    assert kernel.ir("tensor", x) != kernel.ir("tensor", x[:5])
    assert_same_bits(kernel(x[:5]), kernel(x)[:, :5])
    np.testing.assert_allclose(kernel(x)[:, 3:], np.percentile(x[3:], [0, 50.5, 90, 100], 1), 1e-6, 1e-6)


def test_quantized_tensors_keep_their_type():
    x = tdsl.Quantized(noise("s8", 4, 3), tdsl.qasymm8_signed(0.5, 3))
    assert tdsl.ops.sort(x, target="interp").dtype == x.dtype
    expected = {
        "dequantize(top_k(reshape(x, (4, 3)), 2)[0])": (np.float32(np.sort(noise("s8", 4, 3))[:, :0:-1]) - 3) / 2,
        "dequantize(median_filter(x, 3, 'constant'))": ndimage.median_filter(
            (np.float32(noise("s8", 4, 3)) - 3) / 2, 3, mode="constant"
        ),
    }
    check(expected, x=("qasymm8_signed(0.5, 3)", noise("s8", 4, 3)))


@pytest.mark.parametrize("dtype", ["u8", "s16", "f32"])
def test_median_filters(dtype):
    x = noise(dtype, 14, 15, 2)
    windows = [(1, 1), (3, 3), (5, 5), (2, 4), (7, 1), (1, 13), (12, 11)]
    expected = {
        f"median_filter(x, {window}, '{mode}')": ndimage.median_filter(x, (*window, 1), mode=MODES[mode])
        for window, mode in zip(windows, [*MODES] * 2)
    }
    expected["median_filter(x[0, :, 0], 7)"] = ndimage.median_filter(x[0, :, 0], 7, mode="nearest")
    expected["median_filter(x, (3, 2, 3))"] = ndimage.median_filter(x, (3, 2, 3), mode="nearest")
    check(expected, x=x)


@pytest.mark.parametrize(("dtype", "window"), [("f32", (122, 1)), ("u8", (1, 171)), ("u8", (17, 16))])
def test_wide_median_filters(dtype, window):
    x = noise(dtype, *(300 if n > 100 else 3 for n in window))
    check({f"median_filter(x, {window})": ndimage.median_filter(x, window, mode="nearest")}, x=x)


@pytest.mark.parametrize(("dtype", "window", "mode"), [("u8", (21, 24), "reflect"), ("s8", (127, 4), "constant")])
def test_wide_median_filters_of_bytes_by_histograms(dtype, window, mode):
    x = noise(dtype, 131, 173, 3)
    x[:, :60, 0], x[:, :60, 1] = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    kernel = tdsl.compile(f"def f(x: {dtype}[H, W, 3]): return median_filter(x, {window}, '{mode}')").f
    assert_same_bits(kernel(x), ndimage.median_filter(x, (*window, 1), mode=MODES[mode]))
    assert ", 256]" in kernel.explain(x)


def test_a_median_filter_on_every_target(target):
    x = noise("f32", 9, 40)
    x[3, 5:7] = np.nan
    check({"median_filter(x, 3)": ndimage.median_filter(np.nan_to_num(x, nan=9), 3, mode="nearest")}, target, x=x)


def test_large_calls_get_their_own_code_until_there_are_too_many(monkeypatch):
    kernel = tdsl.compile("def f(x: u8[R, N]): return sort(x)", target="interp").f
    assert "u8[R, N]" in kernel.ir("tensor", noise("u8", 3, 9))
    assert "u8[R, 9]" in kernel.ir("tensor", noise("u8", 200, 9))
    assert kernel.ir("tensor", noise("u8", 200, 40)) == kernel.ir("tensor", noise("u8", 200, 60))
    monkeypatch.setattr(function, "MAX_SPECIALIZED", 4)
    x = noise("u8", 200, 5)
    assert_same_bits(kernel(x), np.sort(x))
    assert "u8[R, N]" in kernel.ir("tensor", noise("u8", 200, 20))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("top_k(x, 5)[0]", "more than the length"),
        ("top_k(x, -1)", "at least 0"),
        ("sort(x, 2)", "axis 2"),
        ("median(x[:0])", "empty axis"),
        ("median_filter(x, x0)", "must be a constant"),
        ("median_filter(x, 3, 'edge')", "mode must be"),
    ],
)
def test_refusals(expression, message):
    check_refused(expression, message, x=noise("f32", 3, 4))
