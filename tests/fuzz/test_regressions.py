"""Programs that once went wrong, between guard pages and against the reference."""

import itertools
import re

import numpy as np
import pytest
from fuzz.checking import check
from fuzz.programs import written

import tdsl

N, EMPTY = (67, 300, 1), (0, 70, 3)
COSTLY = "cast(sqrt(cast(v1, f32)) * 9, u8)"

# The parameters, then the lines.
CASES = {
    "a table's byte is not read in a padded channel": ([("u8", N, 3)], "pad(v0, ((0, 0), (1, 1)))", COSTLY),
    "a table reads no parameter of an empty tensor": (
        [("u8", EMPTY), ("f32", EMPTY)],
        "cast(sqrt(cast(v0, f32) * pad(v1, (0, 1))[0]) * 9, u8)",
    ),
    "an empty tensor takes any empty shape": ([("u8", 0, N)], "reshape(v0, (0, 3, v0.shape[1]))"),
    "a flag for each channel chooses wide values": ([("s64", N, 3), ("bool", 3)], "select(v1, v0, -65537)"),
    "bytes widen to 64 bits under a mask": ([("u8", N), ("u64", N), ("bool", N)], "select(v2, cast(v0, u64), v1)"),
    "divisors are not multiplied past 64 bits": ([("s64", N)], "v0 + ((arange(v0.shape[0]) - 5) >> 30 >> 30 >> 30)"),
    "a row loaded in one branch is loaded again after it": (
        [("u16", (6, 7, 13), (67, 133, 47)), ("u16", (28, 28, 36))],
        "pad(v0, ((0, 0), (2, 70)), 'symmetric')",
        "gather(v2, v1, 1) + v1",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_regression(name, target):
    assert check(written(*CASES[name]), target)


def test_rows_are_left_over_where_vectors_run_along_a_sum():
    program = written([("f32", (2, 9, 1), (7, 4, 2), N)], "reduce_sum(v0[:, 1:], -1)", schedule="rows=3", threads=2)
    assert check(program, "cpu")


def test_a_proof_with_huge_bounds_does_not_wrap(target):
    """The limit that resize puts on sizes, squared, once showed that a tile has no seams."""
    source = """def f(x: u8[H, W]):
        small = resize(x, (2 * H, W // 2 + 1), "nearest", axes=(0, 1))
        row = cast((cast(small, s16) << 3) >> 1, u32, "wrap")
        return tile(row, (3,)), row"""
    x = np.repeat(np.arange(9, dtype=np.uint8)[:, None], 64, axis=1)
    tiles, _ = tdsl.compile(source, target=target).f(x)
    np.testing.assert_array_equal(tiles, np.broadcast_to(np.arange(18)[:, None] // 2 * 4, (18, 99)))


def test_a_name_does_not_hide_the_function_that_clears_kept_rows():
    source = """
    @schedule(keep="half")
    def f(memset: u8[H, W]):
        half = memset // 2
        return half[1:] + half[:-1]"""
    x = np.arange(200, dtype=np.uint8).reshape(5, 40)
    np.testing.assert_array_equal(tdsl.compile(source).f(x), x[1:] // 2 + x[:-1] // 2)


def test_a_few_mirrored_rows_are_streamed_with_no_table_of_offsets():
    source = 'def f(x: f32[N, 6, K], w: f32[N, K, M]): return pad(x, ((0, 0), (1, 1), (0, 0)), "reflect") @ w'
    x, w = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 for shape in ((2, 6, 9), (2, 9, 21)))
    expected = np.pad(x, ((0, 0), (1, 1), (0, 0)), "reflect") @ w
    np.testing.assert_array_equal(tdsl.compile(source, target="neon").f(x, w), expected)


@pytest.mark.parametrize(
    ("ending", "reference"),
    [
        ("sums ^ last", lambda sums, last: sums ^ last),
        (
            "scan(lambda c, e: (c ^ e, c ^ e), last, x + last, 1)[1]",
            lambda sums, last: np.bitwise_xor.accumulate(np.diff(sums, prepend=0) + last, 1) ^ last[:, None],
        ),
    ],
    ids=["an epilogue", "a scan over the same steps"],
)
def test_what_reads_the_end_of_a_later_scan_stays_out_of_the_first(ending, reference, target):
    source = f"""def f(x: s32[N, N]):
        zeros = full((N,), 0, s32)
        sums = scan(lambda c, e: (c + e, c + e), zeros, x, 1)[1]
        last = scan(lambda c, e: (c * 3 + e, c), zeros, sums, 0)[0] // (x[0] + 1) % 13
        return {ending}"""
    x = (np.arange(81, dtype=np.int32) * 7 % 11).reshape(9, 9)
    sums = x.cumsum(1)
    last = 3 ** np.arange(9)[::-1] @ sums // (x[0] + 1) % 13
    np.testing.assert_array_equal(tdsl.compile(source, target=target).f(x), reference(sums, last))


def test_a_packed_panel_of_one_column():
    source = "def f(a: bool[3, 70], b: f32[N, 70]): return reduce_sum(cast(a, f32)[:, None] * b, 2) > 1200"
    a, b = np.arange(210).reshape(3, 70) % 4 > 1, np.arange(350, dtype="f4").reshape(5, 70) % 80
    np.testing.assert_array_equal(tdsl.compile(source, target="c").f(a, b), (a[:, None] * b).sum(2) > 1200)


def test_a_schedule_does_not_make_a_step_too_long_to_build():
    source = "def f(x: f32[N, 100]): return max_pool(x[::-1], 19, 19, axes=1)"
    x = np.random.default_rng(0).random((400, 100), np.float32)
    plain, scheduled = (
        tdsl.compile(each + source, target="neon").f for each in ("", "@schedule(vector=64, unroll=8)\n")
    )
    np.testing.assert_array_equal(scheduled(x), x[::-1, :95].reshape(400, 5, 19).max(2))
    assert re.findall(r"\d+ \w+ a step", scheduled.explain(x)) == re.findall(r"\d+ \w+ a step", plain.explain(x)) != []


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_a_value_that_wraps_or_saturates_keeps_its_sign_for_what_follows(bits, target):
    source = f"""def f(x: s{bits}[N], d: s{bits}):
        return stack(tuple(div(each, d) for each in (abs(x), -x, x + x, x - 1, add(x, x), sub(-1, x))))"""
    least, most = -(1 << bits - 1), (1 << bits - 1) - 1
    exact = np.array([least, least + 1, -5, 0, 5, most] * 7, object)
    wrapped = [(each - least) % (1 << bits) + least for each in (abs(exact), -exact, 2 * exact, exact - 1)]
    values = np.array([*wrapped, np.clip(2 * exact, least, most), -1 - exact])
    result = tdsl.compile(source, target=target).f(exact.astype(f"i{bits // 8}"), 3)
    assert result.tolist() == (abs(values) // 3 * np.sign(values)).tolist()


def test_a_reduction_in_each_small_step_of_a_scan(target):
    source = """def f(x: f32[B, N, T]):
        step = lambda c, e: (c + e, c - reduce_max(c, 1, keepdims=True))
        return scan(step, full((B, N), 0.25, f32), x, 2)[1]"""
    x = np.random.default_rng(0).integers(-9, 9, (1, 127, 62)).astype(np.float32)
    before = x.cumsum(2) - x
    np.testing.assert_array_equal(tdsl.compile(source, target=target).f(x), before - before.max(1, keepdims=True))


def test_a_running_total_that_is_packed_in_several_pieces():
    source = """def f(x: s32[C, N], w: s8[3, C, 63]):
        totals = cast(cumsum(compute(x.shape, lambda i, j: x[j // 2, j % 2]), 1, dtype=s64), u8)
        return conv(totals, w, stride=(2,), padding=((0, 1),), axes=(1,), dtype=u64)"""
    random = np.random.default_rng(0)
    x, w = random.integers(0, 9, (9, 17), np.int32), random.integers(0, 9, (3, 9, 63), np.int8)
    totals = np.pad(np.tile(x[np.arange(17) // 2, np.arange(17) % 2].cumsum(), (9, 1)), ((0, 0), (0, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(totals.astype(int), 3, axis=1)[:, ::2]
    np.testing.assert_array_equal(tdsl.compile(source).f(x, w), np.einsum("cnt,tck->kn", windows, w))


def test_bytes_are_packed_in_one_panel_whose_width_is_bounded_but_not_known():
    source = "def f(x: s8[C, N], w: s8[1, C, 2]): return conv(x[:, -40:], w, padding=((0, 1),), axes=(1,), dtype=s32)"
    x, w = (np.random.default_rng(0).integers(-99, 99, shape, np.int8) for shape in ((31, 129), (1, 31, 2)))
    expected = w[0].T.astype(int) @ np.pad(x[:, -40:], ((0, 0), (0, 1)))
    np.testing.assert_array_equal(tdsl.compile(source).f(x, w), expected)


@pytest.mark.parametrize("stride", [1, 16])
def test_a_float_that_was_an_integer_is_never_minus_zero(target, stride):
    """gcc would make one `trunc` of the two conversions."""
    trips = list(itertools.product(("x", "cast(x, f64)"), ("s8", "s16", "s32", "s64"), ("f16", "f32", "f64")))
    results = ", ".join(f"cast(cast({x}, {whole}), {real})" for x, whole, real in trips)
    kernel = tdsl.compile(f"def f(x: f32[N]): return {results}", target).f
    x = np.resize(np.float32([-0.3, -0.0, 0.3, -1.0, -1.5, 1.0, np.nan]), 75)
    outs = tuple(np.ones(75 * stride, f"float{real[1:]}")[::stride] for _, _, real in trips)
    kernel(x, out=outs)
    for out in outs:
        assert out.tobytes() == np.resize(np.array([0, 0, 0, -1, -1, 1, 0], out.dtype), 75).tobytes()
