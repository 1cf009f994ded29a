"""A program for each kind of kernel that the OpenCL target generates, with its meaning in NumPy.

Run as a script, it checks them all on the default device. The tests do that under oclgrind.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

import tdsl

SOURCE = """
def flat(a: u8[N], b: s16[N]):
    return add(cast(a, s16), b), a ^ 5

def border(x: u8[H, W]):
    return pad(x, 3, mode="replicate")

def stencil(x: u8[H, W]):
    p = cast(pad(x, 1, mode="reflect"), s16)
    return cast(abs(p[:-2, 2:] - 2 * p[1:-1, 1:-1] + p[2:, :-2]) + (max(p[1:-1, 2:], p[2:, 1:-1]) >> 2), u8)

def planes(x: u8[H, W, 3]):
    return pad(transpose(x, (2, 0, 1)), ((0, 0), (2, 1), (0, 0)), value=7)

def repeats(x: s16[H, W, 3]):
    return tile(x, (2, 2, 1))

def joined(a: u8[H, W], b: u8[H, V], table: f32[256]):
    return table[concatenate((a, b[:, ::-1]), axis=1)]

def transposed(x: f32[H, W]):
    return transpose(x, (1, 0)) * 2

def row_sums(x: f32[H, W, 2]):
    return reduce_sum(x, axis=1)

def column_sums(x: s8[H, W]):
    return reduce_sum(cast(x, f32) * 0.1, axis=0)

def whole_rows(x: f32[H, W]):
    lifted = x - reduce_min(x, axis=1, keepdims=True) + 1
    return lifted / reduce_sum(lifted, axis=1, keepdims=True)

def small_steps(x: s32[T, W]):
    return scan(lambda c, v: (c[::-1] - reduce_max(c) + v, None), x[0], x)[0]

def window(x: f32[N, H, W]):
    p = pad(x, ((0, 0), (1, 1), (1, 1)))
    return p[:, :-2, 1:-1] - p[:, 2:, 2:] + p[:, 1:-1, :-2] * p[:, 2:, 1:-1]

def short_rows(x: u8[H, 5], y: u8[H, 20]):
    return tile(x, (1, 4)) ^ y

def ramped(x: s32[H, W]):
    return x + cast(cast(arange(W), u64) * 77 // (cast(W, u64) + 3), s32)

def byte_sums(x: u8[H, W]):
    return reduce_sum(pad(x, ((0, 0), (2, 1)), mode="replicate"), axis=1, dtype=u32), reduce_min(x)

def correlation(x: f32[N], taps: f32[K]):
    return compute((N - K + 1,), lambda i: reduce_sum(x[i + arange(K)] * taps))

def whole_columns(x: f32[H, W]):
    total = reduce_sum(x, axis=0)
    return x - total * 0.25, total, argmax(x, 0)

def whole_planes(x: f32[N, H, W]):
    return x - reduce_sum(x, axis=(1, 2), keepdims=True)

def means(x: f32[H, W]):
    return reduce_mean(x, axis=0), reduce_mean(x)

def centred(x: f32[H, W]):
    return x - reduce_mean(x, axis=1, keepdims=True)

def tallied_pixels(x: u8[H, W]):
    p = pad(x, 1, mode="replicate")
    rgb = stack((p[:-2, 1:-1], x ^ p[2:, 2:], p[1:-1, :-2]), axis=-1)
    return rgb, reduce_sum(cast(rgb, u64), axis=(0, 1))

def tallied_peak(x: f32[H, W]):
    y = x[:, 1:] * x[:, :-1]
    return y, reduce_max(y)

def sorted_rows(x: s32[H, 200]):
    return sort(x), top_k(x, 3)[0]

def refill(x: u8[H, W]):
    return fill_border(x, 2, mode="replicate")
"""
_random = np.random.default_rng(6)


def values(dtype, *shape):
    if np.dtype(dtype).kind == "f":
        return _random.uniform(-4, 4, shape).astype(dtype)
    return _random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def sum_in_pairs(x, axis):
    x = np.moveaxis(x, axis, 0)
    while len(x) > 1:
        x = np.concatenate([x[: len(x) - 1 : 2] + x[1::2], x[len(x) // 2 * 2 :]])
    return x[0]


def _stencil(x):
    p = np.pad(x, 1, mode="reflect").astype(int)
    total = abs(p[:-2, 2:] - 2 * p[1:-1, 1:-1] + p[2:, :-2]) + (np.maximum(p[1:-1, 2:], p[2:, 1:-1]) >> 2)
    return total.clip(0, 255).astype("u1")


def _whole_rows(x):
    lifted = x - x.min(axis=1, keepdims=True) + 1
    return lifted / sum_in_pairs(lifted, 1)[:, None]


def _window(x):
    p = np.pad(x, ((0, 0), (1, 1), (1, 1)))
    return p[:, :-2, 1:-1] - p[:, 2:, 2:] + p[:, 1:-1, :-2] * p[:, 2:, 1:-1]


def _whole_columns(x):
    total = sum_in_pairs(x, 0)
    return x - total * np.float32(0.25), total, x.argmax(0).astype("i4")


def _with_huge_values(h, w):
    """Whole numbers, whose means over a power of two are exact. The sums of the first row and column overflow."""
    x = values("i1", h, w).astype("f4")
    x[0] = x[:, 0] = 2.0**127
    return (x,)


def _mean(x, axis):
    return x.mean(axis, "f8").astype("f4")


def _tallied_pixels(x):
    p = np.pad(x, 1, mode="edge")
    rgb = np.stack((p[:-2, 1:-1], x ^ p[2:, 2:], p[1:-1, :-2]), -1)
    return rgb, rgb.sum((0, 1), "u8")


class Kind(NamedTuple):
    arguments: object  # from a height and a width
    meaning: object
    shapes: tuple = ((1, 1), (2, 15), (15, 64), (20, 99))


KINDS = {
    "flat": Kind(
        lambda h, w: (values("u1", h * w), values("i2", h * w)),
        lambda a, b: ((a + b.astype(int)).clip(-32768, 32767).astype("i2"), a ^ 5),
    ),
    "border": Kind(lambda h, w: (values("u1", h, w),), lambda x: np.pad(x, 3, mode="edge")),
    "stencil": Kind(lambda h, w: (values("u1", h + 1, w + 1),), _stencil),
    "planes": Kind(
        lambda h, w: (values("u1", h, w, 3),),
        lambda x: np.pad(x.transpose(2, 0, 1), ((0, 0), (2, 1), (0, 0)), constant_values=7),
    ),
    "repeats": Kind(lambda h, w: (values("i2", h, w, 3),), lambda x: np.tile(x, (2, 2, 1))),
    "joined": Kind(
        lambda h, w: (values("u1", h, w), values("u1", h, w + 2), values("f4", 256)),
        lambda a, b, table: table[np.concatenate((a, b[:, ::-1]), axis=1)],
    ),
    "transposed": Kind(lambda h, w: (values("f4", h, w),), lambda x: x.T * 2, ((1, 1), (33, 70))),
    "row_sums": Kind(lambda h, w: (values("f4", h, w, 2),), lambda x: sum_in_pairs(x, 1), ((3, 1), (9, 77), (1, 8200))),
    "column_sums": Kind(
        lambda h, w: (values("i1", h, w),),
        lambda x: sum_in_pairs(x * np.float32(0.1), 0),
        ((1, 1), (7, 45), (300, 27)),
    ),
    "window": Kind(lambda h, w: (values("f4", 5, h, w),), _window, ((1, 1), (8, 7), (19, 30))),
    "short_rows": Kind(
        lambda h, w: (values("u1", h, 5), values("u1", h, 20)),
        lambda x, y: np.tile(x, 4) ^ y,
        ((7, 0), (9, 0), (70, 0)),
    ),
    "ramped": Kind(
        lambda h, w: (values("i2", h, w).astype("i4"),),
        lambda x: x + np.arange(x.shape[1], dtype="i4") * 77 // (x.shape[1] + 3),
        ((1, 1), (20, 99)),
    ),
    "byte_sums": Kind(
        lambda h, w: (values("u1", h, w),),
        lambda x: (np.pad(x, ((0, 0), (2, 1)), mode="edge").sum(1, dtype="u4"), x.min()),
        ((1, 1), (3, 29), (5, 700)),
    ),
    "correlation": Kind(
        lambda h, w: (values("f4", h + w - 1), values("f4", w)),
        lambda x, taps: sum_in_pairs(np.lib.stride_tricks.sliding_window_view(x, len(taps)) * taps, 1),
        ((1, 1), (50, 8), (21, 150)),
    ),
    "whole_columns": Kind(
        lambda h, w: (values("f4", h, w),), _whole_columns, ((1, 1), (19, 45), (150, 11), (1100, 2), (2100, 3))
    ),
    "whole_planes": Kind(
        lambda h, w: (values("f4", 2, h, w),),
        lambda x: x - sum_in_pairs(sum_in_pairs(x, 2), 1)[:, None, None],
        ((1, 1), (1, 9), (13, 21), (13, 20), (70, 130)),
    ),
    "tallied_pixels": Kind(lambda h, w: (values("u1", h, w),), _tallied_pixels, ((1, 1), (17, 101), (9, 16))),
    "tallied_peak": Kind(
        lambda h, w: (values("f4", h, w),), lambda x: (y := x[:, 1:] * x[:, :-1], y.max()), ((1, 2), (7, 300))
    ),
    "sorted_rows": Kind(
        lambda h, w: (values("i4", h, w),), lambda x: (y := np.sort(x), y[:, :-4:-1]), ((1, 200), (11, 200))
    ),
    "means": Kind(_with_huge_values, lambda x: (_mean(x, 0), _mean(_mean(x, 1), 0)), ((2, 2), (128, 32))),
    "centred": Kind(_with_huge_values, lambda x: x - _mean(x, 1)[:, None], ((2, 2), (40, 64))),
    "small_steps": Kind(
        lambda h, w: (values("i2", h, w).astype("i4"),),
        lambda x: reduce(lambda c, v: c[::-1] - c.max() + v, x, x[0]),
        ((3, 5), (4, 150)),
    ),
    "whole_rows": Kind(
        lambda h, w: (values("f4", h, w),), _whole_rows, ((3, 1), (9, 77), (37, 44), (2, 2049), (1, 8200), (1, 16400))
    ),
}


def assert_same(got, expected):
    for a, b in zip(*((each if isinstance(each, tuple) else (each,)) for each in (got, expected)), strict=True):
        np.testing.assert_array_equal(a if isinstance(a, np.ndarray | np.generic) else a.get(), b, strict=True)


def check(module, name, place=lambda array: array):
    kind = KINDS[name]
    for shape in kind.shapes:
        arguments = kind.arguments(*shape)
        assert_same(getattr(module, name)(*map(place, arguments)), kind.meaning(*arguments))


def exactly_sized(array, skip=0):
    """On the device, with nothing after it and `skip` elements before it, so that oclgrind sees any overrun."""
    from pyopencl.array import to_device

    padded = np.concatenate([np.zeros(skip, array.dtype), array.ravel()])
    return to_device(tdsl.to_device(np.zeros(1)).queue, padded)[skip:].reshape(array.shape)


def check_in_place(module, place):
    x = values("u1", 9, 40)
    buffer = place(x.copy())
    assert module.refill(buffer, out=buffer) is buffer
    assert_same(buffer, np.pad(x[2:-2, 2:-2], 2, mode="edge"))


if __name__ == "__main__":
    compiled = tdsl.compile(SOURCE, target="opencl")
    for each_name in KINDS:
        check(compiled, each_name, exactly_sized)
    for each_name in ("flat", "stencil"):
        check(compiled, each_name, lambda array: exactly_sized(array, skip=1))
    check_in_place(compiled, exactly_sized)
    print(tdsl.targets()["opencl"].detail)
