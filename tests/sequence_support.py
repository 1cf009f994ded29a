"""One program for each form that a scan or a scatter can take, with its meaning in NumPy.

Run as a script, it checks them all on the default OpenCL device. The tests do that under oclgrind.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from opencl_support import assert_same, exactly_sized
from structural import noise

import tdsl

SOURCE = """
def resonate(z, x):
    y = 0.25 * x + z[0]
    return (0.5 * y + z[1], x - 0.75 * y), y

def strips(x: f32[H, W], gain: f32[H]):
    z, y = scan(resonate, (0.0, 0.0), x, axis=1, reverse=True)
    return y * gain[:, None] + x, z[1]

def columns(x: s16[H, W]):
    return scan(lambda peak, v: (max(peak - 3, v), v > peak), 0, x)

def integral(x: u8[H, W]):
    return cumsum(cumsum(x, 1, dtype=s32), 0)

def framed(x: u8[H, W]):
    return pad(cumsum(cumsum(pad(x, ((0, 0), (2, 1)), "replicate"), 1, dtype=f32), 0), (1, 0))

def crossed(x: f32[B, H, W, 2]):
    rows = cumsum(x, 2)
    return cumsum(rows, 1) * 3, rows, scan(lambda s, v: (0.5 * s + v,) * 2, 1.0, cumsum(x[..., 0], 1), 2)[1]

def idle(x: s32[T, W], busy: bool[T]):
    step = lambda c, each: (select(each[1], c[::-1] * 3 + each[0], c), None)
    return scan(step, full(W, 1, s32), (x, busy), reverse=True)[0]

def prefixes(x: s32[N]):
    return scan(lambda total, v: (total + v, total), cast(7, s32), x)

def mixing(x: s32[T, H, W]):
    def outer(c, plane):
        c, rows = scan(lambda c, row: (c[::-1] + row, c - reduce_sum(row)), c, plane, reverse=True)
        return c * 3, rows
    return scan(outer, full(W, 1, s32), x)

def counts(x: s16[H, W]):
    return bincount(x >> 8, 100), scatter(full(W, 0, s32), x >> 10, cast(x, s32), op="min")

def rows(x: f32[H, W], at: s64[N], more: f32[N, W]):
    return scatter(x, at, more, op="add"), scatter(x, at, more)
"""


class Form(NamedTuple):
    arguments: Callable
    meaning: Callable
    shapes: tuple


def _strips(x, gain):
    first = second = np.zeros(len(x), "f4")
    y = np.empty_like(x)
    for t in reversed(range(x.shape[1])):
        y[:, t] = 0.25 * x[:, t] + first
        first, second = 0.5 * y[:, t] + second, x[:, t] - 0.75 * y[:, t]
    return y * gain[:, None] + x, second


def _columns(x):
    peak, rises = np.zeros(x.shape[1], "i2"), np.empty(x.shape, bool)
    for t, row in enumerate(x):
        peak, rises[t] = np.maximum(peak - 3, row), row > peak
    return peak, rises


def _framed(x):
    return np.pad(np.pad(x, ((0, 0), (2, 1)), "edge").cumsum(1, "f4").cumsum(0), (1, 0))


def _crossed(x):
    columns, state = x[..., 0].cumsum(1), np.float32(1)
    for t in range(x.shape[2]):
        columns[..., t] = state = np.float32(0.5) * state + columns[..., t]
    return x.cumsum(2).cumsum(1) * 3, x.cumsum(2), columns


def _idle(x, busy):
    c = np.ones(x.shape[1], "i4")
    for row in x[busy][::-1]:
        c = c[::-1] * 3 + row
    return c


def _mixing(x):
    c, rows = np.ones(x.shape[2], "i4"), np.empty_like(x)
    for plane, out in zip(x, rows):
        for k in reversed(range(len(plane))):
            c, out[k] = c[::-1] + plane[k], c - plane[k].sum(dtype="i4")
        c = c * 3
    return c, rows


def _counts(x):
    least = [x[x >> 10 == k].min(initial=0) for k in range(x.shape[1])]
    return np.int32([(x >> 8 == k).sum() for k in range(100)]), np.int32(least)


def _rows(x, at, more):
    added, replaced = x.copy(), x.copy()
    for k, row in zip(at, more):
        if 0 <= k < len(x):
            added[k], replaced[k] = added[k] + row, row
    return added, replaced


def _places(height, count):
    places = noise("s64", count)
    return np.where(places % 5 == 0, places, places % (height + 2) - 1)


FORMS = {
    "strips": Form(lambda h, w: (noise("f32", h, w), noise("f32", h)), _strips, ((19, 70), (2, 0), (1, 3))),
    "columns": Form(lambda h, w: (noise("s16", h, w),), _columns, ((18, 45), (0, 3), (2, 0))),
    "integral": Form(
        lambda h, w: (noise("u8", h, w),), lambda x: x.cumsum(1, "i4").cumsum(0, "i4"), ((3, 75), (0, 2), (2, 1))
    ),
    "framed": Form(lambda h, w: (noise("u8", h, w),), _framed, ((3, 75), (0, 2), (2, 1))),
    "crossed": Form(lambda *shape: (noise("f32", *shape, 2),), _crossed, ((2, 11, 5), (1, 0, 3), (1, 3, 0))),
    "idle": Form(lambda t, w: (noise("s32", t, w), np.arange(t) % 7 < 2), _idle, ((19, 5), (4, 3), (2, 3), (0, 2))),
    "prefixes": Form(
        lambda n: (noise("s32", n),),
        lambda x: (x.sum(dtype="i4") + 7, x.cumsum(dtype="i4") - x + 7),
        ((0,), (37,), (4200,)),
    ),
    "mixing": Form(lambda *shape: (noise("s32", *shape),), _mixing, ((2, 3, 19), (0, 2, 3), (2, 0, 3))),
    "counts": Form(lambda h, w: (noise("s16", h, w),), _counts, ((9, 23), (0, 4))),
    "rows": Form(
        lambda h, w, n: (noise("f32", h, w), _places(h, n), noise("f32", n, w)),
        _rows,
        ((5, 19, 14), (3, 2, 300), (110, 3, 1100), (0, 3, 2), (2, 3, 0)),
    ),
}


def check(run, name):
    """`run` takes the arguments of the function with this name."""
    form = FORMS[name]
    for shape in form.shapes:
        arguments = form.arguments(*shape)
        assert_same(run(*arguments), form.meaning(*arguments))


if __name__ == "__main__":
    module = tdsl.compile(SOURCE, target="opencl")
    for each in FORMS:
        check(lambda *arrays, name=each: getattr(module, name)(*map(exactly_sized, arrays)), each)
    print(tdsl.targets()["opencl"].detail)
