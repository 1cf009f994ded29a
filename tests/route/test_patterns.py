"""Seeded random patterns of lanes, types and lane counts. `TDSL_TEST_SEEDS=100` tries more of them."""

import os

import numpy as np
import pytest
from guarded_stores import NUMBER, Case, check

from tdsl.backends.runtime.target import status
from tdsl.lowering.ir.build import apply, cast, lt, maximum, minimum, select, splat
from tdsl.lowering.ir.expr import Expr, const, load, shuffle
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.ops import REDUCING_OPS, evaluate, reduce_in_pairs
from tdsl.lowering.ir.types import BOOL, ELEMENT_TYPES, F32, INDEX, S16, S32, U8, U16, U32, U64
from tdsl.lowering.vector.lanes import constants

LANES = 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 48, 51, 64
CHANNELS = 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 21, 24
TYPES = (*ELEMENT_TYPES, U8, U8, U8, F32, F32)
CASES_OF_A_KIND = 5


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def values(self, dtype, count):
        if dtype.is_float:
            return self.random.standard_normal(count).astype(dtype.numpy)
        return self.random.integers(dtype.min, dtype.max, count, dtype.numpy, endpoint=True)

    def pattern(self, lanes, repeats=True):
        """Offsets from 0 up."""
        k, c = np.arange(lanes), self.one(*CHANNELS)
        distinct = [k, -k, c * k, -c * k, 2 * k, 100 * k, k % c - k // c * c, k // c * (c + 2) + k % c]
        distinct += [k // c + k % c * -(-lanes // c), self.random.permutation(2 * lanes)[:lanes]]
        repeating = [k // c, k % c, k // 2 * 4, k * 2 // 5, abs(k - c), self.random.integers(0, c, lanes), 0 * k]
        offsets = self.one(*distinct, *repeating * repeats)
        return offsets - offsets.min()


def read(name, dtype, offsets, first=0):
    return load(name, dtype, const(first), tuple(map(int, offsets)))


def in_rows(*vectors):
    starts = np.cumsum([0, *(vector.lanes for vector in vectors)])
    return [Write("out", const(at), vector, tuple(range(vector.lanes))) for at, vector in zip(starts, vectors)]


def a_load(draw):
    dtype, offsets = draw.one(*TYPES), draw.pattern(draw.one(*LANES))
    x = draw.values(dtype, offsets.max() + 1)
    return Case(in_rows(read("x", dtype, offsets)), {"x": x}, x[offsets])


def a_widened_load(draw):
    dtype, wide = draw.one((U8, U16), (U8, S32), (U8, F32), (U16, U32), (S16, S32), (U32, U64), (U8, U64))
    offsets = draw.pattern(draw.one(*LANES))
    x = draw.values(dtype, offsets.max() + 1)
    return Case(in_rows(cast(read("x", dtype, offsets), wide)), {"x": x}, x[offsets].astype(wide.numpy))


def a_shuffle(draw):
    dtype = draw.one(*TYPES)
    x, y = draw.values(dtype, 64), draw.values(dtype, 64)
    operands = []
    for _ in range(draw.one(1, 2, 3, 5)):
        offsets = np.arange(draw.one(1, *LANES))
        a, b, backwards = read("x", dtype, offsets), read("y", dtype, offsets), read("y", dtype, -offsets, 63)
        computed = select(lt(a, b), b, a), np.maximum(x, y)[offsets]
        fixed = constants(y[offsets].tolist(), dtype), y[offsets]
        zero = const(0, dtype), np.zeros(1, x.dtype)
        operands.append(draw.one((a, x[offsets]), (backwards, y[63 - offsets]), computed, computed, fixed, zero))
    offered = np.concatenate([values for _, values in operands])
    picks = draw.pattern(draw.one(1, *LANES)) % len(offered)
    return Case(in_rows(shuffle([node for node, _ in operands], picks.tolist())), {"x": x, "y": y}, offered[picks])


def a_write(draw):
    dtype, offsets = draw.one(*TYPES), draw.pattern(draw.one(*LANES), repeats=False)
    x = draw.values(dtype, len(offsets))
    expected = np.ma.masked_all(offsets.max() + 1, x.dtype)
    expected[offsets] = x
    return Case([Write("out", const(0), read("x", dtype, range(len(x))), tuple(offsets.tolist()))], {"x": x}, expected)


def some_channels(draw):
    """A type, the offsets of some pixels, and some of their channels."""
    dtype, count = draw.one(*TYPES), draw.one(*CHANNELS, 35, 64)
    lanes = draw.one(*(lanes for lanes in LANES if lanes * count * dtype.itemsize <= 2048))
    channels = draw.one(range(count), range(count), range(count)[::-1], range(count - 1), range(1, count, 2))
    return dtype, (np.arange(lanes) * count)[:: draw.one(1, 1, 1, -1)], np.array(channels) - min(channels)


def loads_of_channels(draw):
    dtype, pixels, channels = some_channels(draw)
    x = draw.values(dtype, pixels.max() + channels.max() + 1)
    vectors = [read("x", dtype, pixels, channel) for channel in channels]
    return Case(in_rows(*vectors), {"x": x}, x[channels[:, None] + pixels].ravel())


def columns_at_a_run_time_stride(draw):
    dtype, pixels, channels = some_channels(draw)
    lanes, stride = len(pixels), int(channels.max()) + draw.one(1, 7)
    x = draw.values(dtype, (lanes - 1) * stride + channels.max() + 1)
    rows = splat(NUMBER, lanes) * constants(range(lanes), INDEX)
    vectors = [Expr("gather", dtype, (const(c, INDEX, lanes) + rows,), "x", lanes) for c in channels]
    return Case(in_rows(*vectors), {"x": x}, x[channels[:, None] + stride * np.arange(lanes)].ravel(), stride)


def writes_of_channels(draw):
    dtype, pixels, channels = some_channels(draw)
    x = draw.values(dtype, len(pixels) * len(channels))
    expected = np.ma.masked_all(pixels.max() + channels.max() + 1, x.dtype)
    expected[(channels[:, None] + pixels).ravel()] = x
    vectors = [read("x", dtype, range(len(pixels)), k * len(pixels)) for k in range(len(channels))]
    writes = [Write("out", const(c), vector, tuple(pixels.tolist())) for c, vector in zip(channels, vectors)]
    return Case(writes, {"x": x}, expected)


def a_counted_load(draw):
    dtype, lanes = draw.one(*TYPES), draw.one(*LANES)
    count = draw.one(-3, 0, 1 << 40, *range(1, lanes + 1))
    x = draw.values(dtype, min(max(count, 0), lanes))
    vector = load("x", dtype, const(0), tuple(range(lanes)), NUMBER)
    return Case(in_rows(vector), {"x": x}, np.pad(x, (0, lanes - len(x))), count)


def a_counted_write(draw):
    dtype, lanes = draw.one(*TYPES), draw.one(*LANES)
    count, x = draw.one(-3, 0, 1 << 40, *range(1, lanes + 1)), draw.values(dtype, lanes)
    write = Write("out", const(0), read("x", dtype, range(lanes)), tuple(range(lanes)), NUMBER)
    return Case([write], {"x": x}, x[: max(count, 0)], count)


def a_horizontal(draw):
    dtype, wide = draw.one(*((each, each) for each in TYPES), (U8, U32), (U8, U16), (S16, S32))
    op, x = draw.one(*REDUCING_OPS[2 * (dtype is BOOL) :]), draw.values(dtype, draw.one(*LANES, 100, 128))
    total = Expr("horizontal", wide, (cast(read("x", dtype, range(len(x))), wide),), op)
    return Case(in_rows(total), {"x": x}, reduce_in_pairs(op, wide, x.astype(wide.numpy)[None]))


def an_operation(draw):
    dtype, other, lanes = draw.one(*ELEMENT_TYPES[1:]), draw.one(*TYPES), draw.one(*LANES)
    op = draw.one("mul", "min", "lt", "div" if dtype.is_float else "floordiv")
    x, y = draw.values(dtype, lanes), draw.values(dtype, lanes)
    node = apply(op, read("x", dtype, range(lanes)), read("y", dtype, range(lanes)))
    expected = evaluate("cast", other, evaluate(op, node.dtype, x, y))
    return Case(in_rows(cast(node, other)), {"x": x, "y": y}, expected)


def a_gather(draw):
    """Its spare lanes would be far out of bounds."""
    dtype, subscript, lanes = draw.one(*TYPES), draw.one(U8, S16, S32), draw.one(*LANES)
    x, at = draw.values(dtype, 20), draw.random.integers(100, 120, lanes).astype(subscript.numpy)
    offsets = cast(read("at", subscript, range(lanes)) - 100, INDEX)
    return Case(in_rows(Expr("gather", dtype, (offsets,), "x", lanes)), {"x": x, "at": at}, x[at - 100])


def clamped_neighbours(draw):
    """The channels of each pixel and of the next, in the second row of an image."""
    dtype, wide = draw.one(*((each, each) for each in TYPES), *[(U8, S32), (F32, F32)] * 6)
    lanes, width, count, taps = draw.one(*LANES[:11]), draw.one(1, 9, 100), draw.one(1, 1, 3, 4), draw.one(1, 2)
    x, step = draw.values(dtype, 2 * width * count), draw.one(0.4, 3, 9, -1)
    at = (np.arange(lanes) * step + draw.one(-2, 0, width // 2, width - 9)).astype(np.int32)
    vectors, expected = [], []
    for tap, channel in np.ndindex(taps, count):
        pixels = cast(minimum(maximum(read("at", S32, range(lanes)) + tap, 0), width - 1), INDEX)
        offsets = splat(NUMBER + channel, lanes) + (pixels * count if count > 1 else pixels)
        vectors.append(cast(Expr("gather", dtype, (offsets,), "x", lanes), wide))
        expected.append(x.reshape(2, width, count)[1, np.clip(at + tap, 0, width - 1), channel])
    return Case(in_rows(*vectors), {"x": x, "at": at}, np.concatenate(expected).astype(wide.numpy), width * count)


def a_rare_case_in_no_lane(draw):
    """Its other side would fault. A zero in a spare lane would choose it."""
    dtype, lanes = draw.one(U8, S16, S32, U64), draw.one(*LANES)
    x = draw.values(dtype, lanes) | 1
    vector = load("x", dtype, const(0), tuple(range(lanes)), NUMBER)
    node = apply("rarely", apply("eq", vector, 0), read("x", dtype, range(lanes), -lanes), vector)
    return Case(in_rows(node), {"x": x}, x, lanes)


KINDS = [
    *(a_load, a_load, a_widened_load, a_shuffle, a_shuffle, a_write, loads_of_channels, columns_at_a_run_time_stride),
    *(writes_of_channels, a_counted_load, a_counted_write, a_horizontal, an_operation, a_gather),
    *(clamped_neighbours, clamped_neighbours, a_rare_case_in_no_lane),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TDSL_TEST_SEEDS", "1"))))
@pytest.mark.parametrize("target", ["avx2", "neon", "avx512", "avx512 without vbmi"])
def test_lanes_go_where_they_should_and_nothing_else_is_touched(target, seed, tmp_path, monkeypatch):
    draw = Draw([seed, *target.encode()])
    target, _, without = target.partition(" without ")
    monkeypatch.setenv("TDSL_WITHOUT", without)
    if target != "neon" and not status(target).available:
        pytest.skip(f"this CPU cannot run {target}")
    check([kind(draw) for kind in KINDS for _ in range(CASES_OF_A_KIND)], target, tmp_path)
