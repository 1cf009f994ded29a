"""Which calls get code for their own sizes and strides."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tdsl
from tdsl.api import variants


def numbers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def parameters(kernel, *args, **kwargs):
    """The signature of the variant that a call runs, as a dump spells it."""
    return re.findall(r"tensor \w+: \w+(.*)", kernel.ir("tensor", *args, **kwargs))


@pytest.fixture
def builds(monkeypatch):
    """Every variant that is loaded."""
    loaded, load = [], variants.Variants._load
    monkeypatch.setattr(variants.Variants, "_load", lambda *args: loaded.append(args[-1]) or load(*args))
    return loaded


SIZES = [
    ("x: s32[N, K]", "x * 2", [(9000, 5)], "[N, K]"),
    ("x: s32[N, K], w: s32[N]", "x * w[:, None]", [(9000, 5), (9000,)], "[N, 5]"),
    ("x: s32[N, K], w: s32[N]", "x * w[:, None]", [(900, 5), (900,)], "[N, K]"),
    ("x: s32[N, K], w: s32[N]", "x * w[:, None]", [(5, 9000), (5,)], "[N, K]"),
    ("x: s32[N, K]", "x[:, 2] - x[:, 0]", [(40000, 4)], "[N, 4]"),
    ("x: s32[N, K]", "tile(x, (2, 64))", [(100, 6)], "[N, 6]"),
    ("x: s32[N, H, W, C]", "x[:, :, ::-1]", [(2, 100, 100, 3)], "[N, H, W, 3]"),
    ("x: s32[H, W, C]", 'pad(x, ((2, 2), (2, 2), (0, 0)), mode="reflect")', [(56, 56, 24)], "[H, W, 24]"),
    ("x: s32[N, H, W, C]", "transpose(x, (0, 3, 1, 2))", [(2, 100, 100, 3)], "[N, H, W, 3]"),
    ("x: s32[N, C, H, W], b: s32[C]", "x + b[:, None, None]", [(8, 100, 7, 7), (100,)], "[N, C, 7, 7]"),
    ("x: s32[N, C, H, W]", "reduce_max(x, (2, 3))", [(8, 100, 7, 7)], "[N, C, 7, 7]"),
    ("x: s32[N, C, H, W]", "reduce_max(x, (2, 3))", [(2, 3, 200, 200)], "[N, C, H, W]"),
    ("x: s32[N, K]", "reduce_max(x, 0)", [(9000, 5)], "[N, 5]"),
    ("x: s32[N, A], y: s32[N, B]", "concatenate((x, y), 1)", [(9000, 4), (9000, 1)], "[N, 4]"),
    ("x: s32[K], y: s32[N]", "compute((N - K,), lambda i: reduce_sum(y[i + arange(K)] * x))", [(9,), (9000,)], "[9]"),
    ("x: s32[H, W]", 'resize(x, (200, 300), "nearest")', [(400, 150)], "[400, 150]"),
    ("x: s32[H, W]", 'resize(x, (200, 300), "nearest")', [(401, 170)], "[H, W]"),
    ("x: s32[K], y: s32[N]", "compute((N,), lambda i: x[i % K] + y[i])", [(9,), (40000,)], "[9]"),
]  # fmt: skip


@pytest.mark.parametrize(("signature", "body", "shapes", "expected"), SIZES)
def test_only_the_short_sizes_that_decide_an_inner_loop_are_fixed(signature, body, shapes, expected):
    kernel = tdsl.compile(f"def f({signature}):\n    return {body}").f
    assert parameters(kernel, *(numbers(*shape) for shape in shapes))[0] == expected


VIEWS = {
    "[H, W, C]": lambda x: x,
    "[H, W, 3] layout=[W * 3, 3, -1]": lambda x: x[..., ::-1],
    "[H, W, 3] layout=[W * 3, -3, 1]": lambda x: x[:, ::-1],
    "[H, W, 3] layout=[x.stride0, 6, 1]": lambda x: x[::2, ::2],
    "[H, W, 3] layout=[3, H * 3, 1]": lambda x: x.transpose(1, 0, 2),
    "[H, W, C] layout=[x.stride0, C, 1]": lambda x: x[:, 5:],
    "[H, W, 3] layout=[W, 1, 0]": lambda x: np.broadcast_to(x[..., :1].copy(), x.shape),
}


@pytest.mark.parametrize("expected", VIEWS)
def test_a_large_view_has_its_own_strides(expected):
    kernel = tdsl.compile("def f(x: u8[H, W, C]): return x + 1").f
    assert parameters(kernel, VIEWS[expected](numbers(200, 300, 3, dtype=np.uint8)))[0] == expected


def test_variants_for_views_give_the_same_values(target, monkeypatch):
    monkeypatch.setattr(variants, "LARGE_CALL", 0)
    kernel = tdsl.compile("def f(x: u8[H, W, C]): return x + 1", target=target).f
    x = numbers(6, 70, 3, dtype=np.uint8)
    for view in (x[..., ::-1], x[::-1, ::-2], x.transpose(1, 0, 2), sliding_window_view(x[..., 0], 5, 1)):
        assert_array_equal(kernel(view), view + 1)
    around = np.zeros((6, 140, 3), np.uint8)
    kernel(x, out=around[:, ::-2])
    assert_array_equal(around[:, ::-2], x + 1)
    assert not around[:, ::2].any()


def test_new_image_sizes_and_small_calls_compile_nothing(builds):
    mirror = tdsl.compile("def f(x: u8[N, H, W, C]): return x[:, :, ::-1]").f
    for shape in [(1, 120, 160, 3), (4, 64, 64, 3), (2, 300, 201, 3), (1, 2, 5, 3)]:
        x = numbers(*shape, dtype=np.uint8)
        assert_array_equal(mirror(x), x[:, :, ::-1])
    assert len(builds) == 1
    for channels in range(1, 20):
        x = numbers(1, 5, 5, channels, dtype=np.uint8)
        assert_array_equal(mirror(x), x[:, :, ::-1])
    assert len(builds) == 2


def test_narrow_groups_get_code_for_their_width_however_many_there_are():
    kernel = tdsl.compile("def f(x: f32[H, W, 144], w): return conv(x, w, groups=144)").f
    x, w = numbers(20, 20, 144, dtype=np.float32), numbers(3, 3, 1, 144, dtype=np.float32)
    assert parameters(kernel, x, w)[1] == "[3, 3, 1, 144]"


def test_a_function_keeps_a_bounded_number_of_variants(builds, monkeypatch):
    monkeypatch.setattr(variants, "MAX_SPECIALIZED", 2)
    kernel = tdsl.compile("def f(x: s32[N, K]): return x[:, ::-1]").f
    for length in (*range(2, 9), 2):
        x = numbers(20000, length)
        assert_array_equal(kernel(x), x[:, ::-1])
    assert [dict(variant.sizes) for variant in builds] == [{"K": 2}, {"K": 3}, {}]


def test_a_schedule_that_a_variant_cannot_meet_runs_the_general_code(monkeypatch):
    from tdsl.lowering import pipeline

    def refusing_short_rows(program, machine, lower=pipeline.lower):
        if program.results[0].has_short_last_axis:
            raise tdsl.Error("this schedule needs long rows")
        return lower(program, machine)

    monkeypatch.setattr(pipeline, "lower", refusing_short_rows)
    kernel = tdsl.compile("@schedule(vector=8)\ndef f(x: s32[N, K]): return x[:, ::-1]").f
    x = numbers(20000, 3)
    assert parameters(kernel, x)[0] == "[N, K]"
    assert_array_equal(kernel(x), x[:, ::-1])


def test_a_variant_works_in_place():
    kernel = tdsl.compile('def f(x: u8[N, H, W]): return fill_border(x, 1, mode="replicate")').f
    x = numbers(20, 200, 12, dtype=np.uint8)
    expected = np.pad(x[:, 1:-1, 1:-1], ((0, 0), (1, 1), (1, 1)), "edge")
    assert parameters(kernel, x, out=x)[0] == "[N, H, 12]"
    assert_array_equal(kernel(x, out=x), expected)


def test_a_depthwise_convolution_gets_its_taps_as_constants_beside_another_stage():
    kernel = tdsl.compile("def f(x, w): return conv(x, w, padding=1, groups=32, dtype=s32) >> 3", "neon").f
    said = kernel.explain(np.ones((1, 56, 56, 32), np.int8), np.ones((3, 3, 1, 32), np.int8))
    assert "w_" not in said
    assert "scalar" not in said
