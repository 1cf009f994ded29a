"""The forms that scans, scatters and sorts take on a GPU. As a script it checks them all, under oclgrind in a test."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest
from oclgrind_support import assert_clean_under_oclgrind
from opencl_support import assert_same, exactly_sized, values

import tdsl

SMOOTHED = """
def step(z, x):
    y = 0.25 * x + z[0]
    return (0.5 * y + z[1], x - 0.25 * y), y
def f(x: f32[R, T], gain: f32[T]):
    last, y = scan(step, (0.0, 0.0), x, axis=1, reverse=True)
    return last[1], y * gain
"""


def smoothed(x, gain):
    first, second, y = np.zeros(len(x), "f4"), np.zeros(len(x), "f4"), np.empty_like(x)
    for t in reversed(range(x.shape[1])):
        y[:, t] = 0.25 * x[:, t] + first
        first, second = 0.5 * y[:, t] + second, x[:, t] - 0.25 * y[:, t]
    return second, y * gain


def compressed(x, size):
    kept = x[x > 0][:size]
    return np.pad(kept, (0, size - len(kept))), np.int32(len(kept))


def scattered(function):
    def meaning(x, indices, updates):
        result, is_inside = x.copy(), (indices >= 0) & (indices < len(x))
        with np.errstate(invalid="ignore"):
            function.at(result, indices[is_inside], updates[is_inside])
        return result

    return meaning


def set_at_totals(x, steps):
    result = np.zeros(40, "f4")
    for place, value in zip(np.cumsum(steps, dtype=steps.dtype), x):
        if 0 <= place < 40:
            result[place] = value
    return result


def updates(dtype, count):
    x, new = values(dtype, 50), values(dtype, count)
    if x.dtype.kind == "f":
        x[:3], new[:3] = (np.nan, np.inf, -np.inf), (-np.nan, -np.inf, np.inf)
    return x, values("i1", count) // 2, new


def suppressed(boxes, scores):
    taken = []
    for k in np.argsort(-scores, kind="stable"):
        low, high = np.maximum(boxes[taken, :2], boxes[k, :2]), np.minimum(boxes[taken, 2:], boxes[k, 2:])
        shared, areas = np.maximum(high - low, 0).prod(1), (boxes[:, 2:] - boxes[:, :2]).prod(1)
        if scores[k] > -2 and not (shared / (areas[taken] + areas[k] - shared) > 0.25).any():
            taken.append(k)
    return np.int32([*taken, *[-1] * 6][:6])


def detections(count):
    corners = values("f4", count, 2)
    return np.hstack([corners, corners + 5]), values("f4", count).round()


class Case(NamedTuple):
    source: str
    meaning: object
    calls: list


CASES = {
    "rows walked in tiles": Case(
        SMOOTHED, smoothed, [(values("f4", r, t), values("f4", t)) for r, t in ((11, 300), (140, 70), (3, 5), (2, 0))]
    ),
    "columns walked in tiles": Case(
        "def f(x: f32[T, C]): return cumsum(x, 0)", lambda x: np.cumsum(x, 0), [(values("f4", 270, 11),)]
    ),
    "totals in chunks": Case(
        "def f(x: u8[N]): return cumsum(x, dtype=s32)", lambda x: np.cumsum(x, dtype="i4"), [(values("u1", 7300),)]
    ),
    "compress": Case(
        "def f(x: f32[N]): return compress(x > 0, x, 100)",
        lambda x: compressed(x, 100),
        [(values("f4", n),) for n in (0, 1, 90, 6000)],
    ),
    "a count that wraps round": Case(
        "def f(x: f32[N], steps: u8[N]): return scatter(full(40, 0, f32), cumsum(steps & 3, dtype=u8), x)",
        lambda x, steps: set_at_totals(x, steps & 3),
        [(values("f4", n), values("u1", n)) for n in (30, 700)],
    ),
    "a total that falls": Case(
        "def f(x: f32[N], steps: s8[N]): return scatter(full(40, 0, f32), cumsum(steps, dtype=s32), x)",
        lambda x, steps: set_at_totals(x, np.int32(steps)),
        [(values("f4", 200), np.int8([1, 1, -1] * 66 + [0, -3]))],
    ),
    **{
        f"{op} of {dtype}": Case(
            f"def f(x, i, u): return scatter(x, i, u, op='{op}')",
            scattered(function),
            [updates(dtype, 9), updates(dtype, 300)],
        )
        for op, dtype, function in (("min", "f4", np.minimum), ("max", "f2", np.maximum), ("add", "u1", np.add))
    },
    "suppression": Case(
        "def f(b: f32[N, 4], s: f32[N]): return non_max_suppression(b, s, 6, 0.25, -2)[0]",
        suppressed,
        [detections(n) for n in (0, 3, 300)],
    ),
    "merged blocks": Case("def f(x: s16[R, N]): return sort(x)", np.sort, [(values("i2", 1, 2100),)]),
    "a median of sorted rows": Case(
        "def f(x: s16[N, C]): return median(x, 0)", lambda x: np.sort(x, 0)[149], [(values("i2", 300, 2),)]
    ),
}


def check(name, place=lambda array: array):
    kernel = tdsl.compile(CASES[name].source, target="opencl").f
    for arguments in CASES[name].calls:
        assert_same(kernel(*map(place, arguments)), CASES[name].meaning(*arguments))


@pytest.mark.parametrize("name", CASES)
def test_on_the_default_device(name):
    check(name)


def test_each_is_clean_under_oclgrind(tmp_path):
    assert_clean_under_oclgrind(__file__, tmp_path)


def launched(source, *arguments):
    with mock.patch.object(cl, "enqueue_nd_range_kernel", side_effect=cl.enqueue_nd_range_kernel) as enqueued:
        return tdsl.compile(source, target="opencl").f(*arguments), enqueued.call_count


def test_compress_takes_two_launches_to_count_one_to_clear_and_one_to_move():
    assert launched("def f(x: f32[N]): return compress(x > 0, x, 100)[0]", values("f4", 20_000))[1] == 4


def test_many_of_a_long_row_are_picked_in_a_few_launches():
    x = values("i2", 2, 20_000) >> 4
    picked, count = launched("def f(x: s16[R, N]): return top_k(x, 40)[1]", x)
    assert_same(picked, np.int32(np.argsort(-x, kind="stable")[:, :40]))
    assert count <= 8


if __name__ == "__main__":
    for each in CASES:
        check(each, exactly_sized)
    print(tdsl.targets()["opencl"].detail)
