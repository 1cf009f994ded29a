"""What test_specification.py checks, in a process that has strict_driver.c preloaded. Name the checks to run."""

import sys
import threading
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import to_device

import tdsl

sys.path.insert(0, str(Path(__file__).parents[1]))

from opencl_support import SOURCE, assert_same, check, check_in_place, values


def kernel(source):
    return tdsl.compile(source, target="opencl").f


def same_bits(got, expected):
    wrong = (got.view("u4") != expected.view("u4")) & ~(np.isnan(got) & np.isnan(expected))
    assert not wrong.any(), f"{wrong.sum()} differ: {got[wrong][:5]} are not {expected[wrong][:5]}"


def the_devices_own_division_is_inexact():
    x = to_device(queue := tdsl.to_device(np.zeros(1)).queue, np.float32([41, 41, 9]))
    source = "__kernel void f(__global float *x) { x[0] = x[0] / x[1]; x[2] = sqrt(x[2]); }"
    cl.Program(queue.context, source).build().f(queue, (1,), (1,), x.data)
    assert 0 < abs(x.get()[0] - 1) < 1e-6 and 0 < abs(x.get()[2] - 3) < 1e-6
    assert tdsl.targets()["opencl"].caveats == ()


def division_and_roots():
    rng, info = np.random.default_rng(0), np.finfo("f4")
    edges = np.float32([0, 1, 2, 3, 1 - 2**-24, 2 - 2**-23, 1 + 2**-23, info.max, info.tiny, np.inf, np.nan])
    edges = np.concatenate([edges, np.uint32([1, 2, 3, 5, 0x400000, 0x7FFFFF, 0x800001]).view("f4")])
    edges = np.concatenate([edges, -edges])
    anything = rng.integers(0, 1 << 32, (2, 1 << 20), "u4").view("f4")
    # Quotients that are subnormal, with many on or beside a tie.
    tiny = (
        rng.integers(0, 1 << 25, 1 << 18, "u4").view("f4"),
        rng.integers(1, 9, 1 << 18) + rng.choice([0, 5e-7], 1 << 18),
    )
    pairs = [[side.ravel() for side in np.meshgrid(edges, edges)], anything, tiny]
    a, b = np.concatenate(pairs, axis=1, dtype="f4")
    f = kernel("def f(a: f32[N], b: f32[N]):\n    return a / b, sqrt(a), a / 3")
    with np.errstate(all="ignore"):
        for got, expected in zip(f(a, b), (a / b, np.sqrt(a), a / np.float32(3))):
            same_bits(got, expected)


def integer_division():
    a, b = np.random.default_rng(0).integers(-32767, 32768, (2, 1 << 16), "i2")
    b[::2] >>= 8
    a[::4] = a[::4] // (b[::4] | 1) * b[::4]
    expected = np.where(b == 0, 0, np.trunc(a / np.where(b == 0, 1, b))).astype("i2")
    assert_same(kernel("def f(a: s16[N], b: s16[N]):\n    return div(a, b)")(a, b), expected)


def each_kind_of_group():
    module = tdsl.compile(SOURCE, target="opencl")
    for name in ("planes", "transposed", "whole_rows"):
        check(module, name)
    check_in_place(module, lambda array: array)
    x, weights = values("u1", 5, 700), values("u1", 700)
    assert_same(kernel("def f(x: u8[H, W], w: u8[W]):\n    return x ^ w").bind(w=weights)(x), x ^ weights)


def host_memory():
    f = kernel("def f(a: u8[H, W], b: u8[H, W]):\n    return a ^ (b >> 1)")
    x = values("u1", 301, 400)
    assert_same(f(x[1:], x[:-1]), x[1:] ^ (x[:-1] >> 1))
    assert_same(f(x[::-1], x), x[::-1] ^ (x >> 1))
    out = np.zeros_like(x)

    def write(half):
        for _ in range(10):
            out[half] = 0
            f(x[half], x[half], out=out[half])
            results.append(np.array_equal(out[half], x[half] ^ (x[half] >> 1)))

    results = []
    threads = [threading.Thread(target=write, args=(half,)) for half in (np.s_[:, :200], np.s_[:, 200:])]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert results == [True] * 20


def another_queues_event():
    x = values("u1", 64)
    resident = tdsl.to_device(np.zeros_like(x))
    resident.add_event(cl.enqueue_copy(other := cl.CommandQueue(resident.context), resident.data, x, is_blocking=False))
    assert_same(kernel("def f(x: u8[N]):\n    return ~x")(resident), ~x)
    other.finish()


def no_64_bit_integers():
    module = tdsl.compile(SOURCE, target="opencl")
    check(module, "border")
    with pytest.raises(tdsl.Error, match="needs 64-bit integers"):
        kernel("def f(x: s64[N]):\n    return x + 1")(np.zeros(3, "i8"))


def many_arguments():
    f = kernel("def f(xs):\n    return sum(xs)[:, ::-1]")
    xs = tuple(values("f4", 5, 33) for _ in range(32))
    assert_same(f(xs[:20]), sum(xs[:20])[:, ::-1])
    with pytest.raises(tdsl.Error, match="more than 31 tensors"):
        f(xs)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        globals()[each]()
