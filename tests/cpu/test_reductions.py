"""Float sums keep their one order, whichever way their loops run."""

import numpy as np
import pytest

import tdsl

RANDOM = np.random.default_rng(0)


def in_pairs(x, axis):
    """Neighbours first, and an odd one out waits."""
    x = np.moveaxis(x, axis, 0)
    while len(x) > 1:
        x = np.concatenate([x[: len(x) // 2 * 2 : 2] + x[1::2], x[len(x) // 2 * 2 :]])
    return x[0]


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture(params=["cpu", "neon"])
def target(request):
    return request.param


@pytest.mark.parametrize("axis", [0, 1])
def test_every_length(target, axis):
    total = tdsl.compile(f"def f(x: f32[H, W]): return reduce_sum(x, {axis})", target).f
    for length in (*range(1, 70), 127, 128, 129, 255, 257, 1000):
        x = floats(*((length, 19), (19, length))[axis])
        np.testing.assert_array_equal(total(x), in_pairs(x, axis), str(length))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((900, 7, 7), (1, 2)),
        ((1000, 47), (1,)),
        ((70, 333, 3), (0, 1)),
        ((40_001, 5), (0,)),
        ((3, 200, 150), (0, 1, 2)),
    ],
)
def test_large_calls(target, shape, axes):
    expected = x = floats(*shape)
    for axis in reversed(axes):
        expected = in_pairs(expected, axis)
    np.testing.assert_array_equal(tdsl.ops.reduce_sum(x, axes, target=target), expected)


def test_the_last_vector_of_bytes_counts_at_every_length(target):
    greatest = tdsl.compile("def f(x: u8[H, W]): return reduce_max(x, 1)", target).f
    for length in (*range(1, 70), 255, 256, 257, 300, 1023, 1100):
        x = np.eye(length, dtype=np.uint8)[[0, -1]] * 9
        assert greatest(x).tolist() == [9, 9], length


def test_a_window_of_any_length_with_a_border(target):
    source = "def f(x: f32[N], h: f32[K]): return compute((N,), lambda i: reduce_sum(x[i + arange(K) - K // 2] * h))"
    filtered = tdsl.compile(source, target).f
    for count, taps in ((1, 1), (5, 9), (100, 3), (100, 21), (150, 130)):
        x, h = floats(count), floats(taps)
        places = np.clip(np.arange(count)[:, None] + np.arange(taps) - taps // 2, 0, count - 1)
        np.testing.assert_array_equal(filtered(x, h), in_pairs(x[places] * h, 1))


def test_an_epilogue_reads_other_tensors_and_needs_no_memory(target):
    scaled = tdsl.compile("def f(x: f32[H, W], b: f32[H]): return max(reduce_sum(x, 1) + b, 0)", target).f
    x, b = floats(9, 200), floats(9)
    assert "1 pass," in scaled.explain(x, b)
    assert "stored" not in scaled.explain(x, b)
    np.testing.assert_array_equal(scaled(x, b), np.maximum(in_pairs(x, 1) + b, 0))


def test_a_permuted_view_is_reduced_in_the_order_of_memory():
    x, greatest = floats(129, 130, 140).transpose(2, 0, 1), tdsl.compile("def f(x): return reduce_max(x)").f
    assert greatest(x) == x.max()
    assert "// 32768]" in greatest.explain(x)


def test_the_totals_of_blocks_can_be_kept_in_a_single_tile():
    x = floats(150, 20, 96)
    mean = in_pairs(in_pairs(x, 1), 0) / np.float32(3000)
    np.testing.assert_array_equal(tdsl.compile("def f(x: f32[150, 20, 96]): return reduce_mean(x, (0, 1))").f(x), mean)


@pytest.mark.parametrize("length", [0, 1, 700, 65_793, 65_794, 200_001])
def test_a_float_sum_of_bytes_rounds_as_floats_do(target, length):
    total = tdsl.compile("def f(x: u8[N]): return reduce_sum(cast(x, f32), 0)", target).f
    x = RANDOM.integers(250, 256, length, np.uint8)
    assert total(x).tobytes() == (in_pairs(x.astype("f4"), 0) if length else np.float32(0)).tobytes()


@pytest.mark.parametrize(("name", "channels"), [("u8", 1), ("u8", 3), ("s8", 1), ("s16", 2), ("u16", 1)])
def test_widened_integers_keep_the_order(name, channels):
    source = f"def f(x: {name}[N, {channels}]):\n    y = cast(x, f32) * 0.1\n    return reduce_sum(y * y - 3, 0)\n"
    total, limits = tdsl.compile(source).f, np.iinfo(getattr(tdsl, name).numpy)
    for length in (63, 64, 1000, 2777):
        x = RANDOM.integers(limits.min, limits.max, (length, channels), limits.dtype, endpoint=True)
        y = x.astype(np.float32) * np.float32(0.1)
        np.testing.assert_array_equal(total(x), in_pairs(y * y - 3, 0), str(length))


@pytest.mark.parametrize(("name", "channels"), [("u8", 3), ("s8", 4), ("s16", 2)])
def test_totals_of_interleaved_channels(name, channels):
    source = f"def f(x: {name}[N, {channels}]): return reduce_sum(x, 0, dtype=s32), reduce_max(x[1:], 0)"
    totals, limits = tdsl.compile(source).f, np.iinfo(getattr(tdsl, name).numpy)
    for length in (65, 128, 2777):
        x = RANDOM.integers(limits.min, limits.max, (length, channels), limits.dtype)
        x[:, 0] = limits.max
        for got, expected in zip(totals(x), (x.sum(0), x[1:].max(0))):
            np.testing.assert_array_equal(got, expected, str(length))


def test_the_extremes_of_long_rows_mind_signs_zeros_and_either_nan(target):
    kernel = tdsl.compile("def f(x: f32[R, N]): return reduce_min(x, 1), reduce_max(x, 1)", target=target).f
    x = np.float32([[2], [-2], [0], [-0.0], [2], [-2], [2], [-2]]).repeat(300, 1)
    x[:, 77] = 1, -1, -0.0, 0, -np.nan, np.nan, -np.inf, np.inf
    low, high = kernel(x)
    np.testing.assert_array_equal(low, [1, -2, 0, 0, np.nan, np.nan, -np.inf, -2])
    np.testing.assert_array_equal(high, [2, -1, 0, 0, np.nan, np.nan, 2, np.inf])
    assert np.signbit([low[2:4], high[2:4]]).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("dtype", ["u8", "s16", "f32"])
def test_a_search_finds_the_first_in_any_block_or_in_the_rest(dtype, target):
    kernel = tdsl.compile(f"def f(x: {dtype}[R, N]): return argmax(x, 1), argmin(x[:, ::-1], 1)", target=target).f
    for n in (1, 127, 128, 129, 300):
        x = np.triu(np.ones((n, n), {"u8": "u1", "s16": "i2", "f32": "f4"}[dtype]))
        if dtype == "f32":
            x[::3, -1] = np.nan
        for got, expected in zip(kernel(x), (x.argmax(1), x[:, ::-1].argmin(1))):
            np.testing.assert_array_equal(got, expected)
