"""A gather by one byte is a lookup in registers, whatever the shape of the table."""

import numpy as np
import pytest

import tdsl

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(0, 256, (9, 70, 3), np.uint8)


@pytest.mark.parametrize("target", ["cpu", "neon"])
@pytest.mark.parametrize(
    ("declared", "shape", "body", "expected"),
    [
        ("N", (256,), "t[x]", lambda x, t: t[x]),
        ("N", (100,), "t[x]", lambda x, t: t[np.minimum(x, 99)]),
        ("64", (64,), "t[x >> 2]", lambda x, t: t[x >> 2]),
        ("256, 3", (256, 3), "compute(x.shape, lambda i, j, c: t[x[i, j, c], c])", lambda x, t: t[x, range(3)]),
    ],
)
def test_tables(target, declared, shape, body, expected):
    look_up = tdsl.compile(f"def f(x: u8[H, W, 3], t: u8[{declared}]): return {body}", target).f
    table = RANDOM.integers(0, 256, shape, np.uint8)
    np.testing.assert_array_equal(look_up(IMAGE, table), expected(IMAGE, table))
    assert "; t):u8" not in look_up.ir("vector", IMAGE, table).partition("task result")[2]


def test_an_empty_table_is_not_read_for_an_empty_image():
    look_up = tdsl.compile("def f(x: u8[H], t: u8[N]): return t[x]").f
    assert "when(" in look_up.ir("loop")
    assert look_up(np.zeros(0, "u1"), np.zeros(0, "u1")).shape == (0,)


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.int32])
def test_a_table_of_several_pages(dtype):
    x, table = RANDOM.integers(-100, 900, 3000).astype(dtype), RANDOM.integers(0, 256, 768, np.uint8)
    look_up = tdsl.compile("def f(x, t: u8[768]): return t[x]").f
    np.testing.assert_array_equal(look_up(x, table), table[np.clip(x, 0, 767)])
    report = look_up.explain(x, table)
    assert ("gathered" in report) == ("on avx512" not in report)


def test_neighbours_at_places_from_a_table_are_clamped_where_they_must_be(target):
    source = "def f(x: f32[R, N], at: s32[K]): return compute((R, K), lambda r, k: x[r, at[k] + 1] - x[r, at[k]])"
    x, at = np.random.default_rng(0).random((3, 50), np.float32), np.arange(100, dtype="i4") % 49
    at[[20, 50, 51, 90]] = -1, 49, 2**31 - 2, -(2**31)
    expected = x[:, np.clip(at + 1, 0, 49)] - x[:, np.clip(at, 0, 49)]
    np.testing.assert_array_equal(tdsl.compile(source, target=target).f(x, at), expected)


@pytest.mark.parametrize(("low", "high"), [(0, 49), (7, 30), (30, 7), (-(2**31), 2**31 - 1), (2**31 - 1, 2**31 - 1)])
def test_one_stray_place_in_a_vector_is_enough_to_clamp_it(target, low, high):
    source = """def f(x: s32[N], at: s32[K], low: s32, high: s32):
        return sum(x[min(max(at + step, low), high)] * 5**step for step in range(3)) - x[min(max(at - 1, low), high)]"""
    x, strays = np.random.default_rng(0).integers(0, 999, 50, np.int32), [*range(-3, 53), -(2**31), 2**31 - 1]
    at = np.full((len(strays), 33), 20, np.int32)
    at[:, 0] = strays
    taps = [x[np.clip(np.clip(at.ravel() + step, low, high), 0, 49)] for step in (0, 1, 2, -1)]
    got = tdsl.compile(source, target=target).f(x, at.ravel(), low, high)
    np.testing.assert_array_equal(got, taps[0] + 5 * taps[1] + 25 * taps[2] - taps[3])
