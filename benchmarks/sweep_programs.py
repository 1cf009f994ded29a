"""Programs with one axis whose length is swept, each with its inputs and its meaning in NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from workloads import Array, aligned, aligned_copy, f32, integers, u8

import tdsl


def s16(*shape: int) -> Array:
    return integers(np.int16, *shape)


def real(*shape: int) -> Array:
    return f32(-4, 4, *shape)


def softmax(x: Array) -> Array:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


class Program(NamedTuple):
    """`{K}` in the text is the swept axis. `inputs` takes a number of rows and that axis's length."""

    parameters: str
    result: str
    inputs: Callable[[int, int], tuple[Array, ...]]
    meaning: Callable[..., Array]


PROGRAMS = {
    "broadcast_along": Program(
        "x: f32[N, {K}], b: f32[{K}]", "x + b", lambda n, k: (real(n, k), real(k)), lambda x, b: x + b
    ),
    "broadcast_across": Program(
        "x: s16[N, {K}], w: s16[N]", "x * w[:, None]", lambda n, k: (s16(n, k), s16(n)), lambda x, w: x * w[:, None]
    ),
    "row_sum": Program("x: f32[N, {K}]", "reduce_sum(x, -1)", lambda n, k: (real(n, k),), lambda x: x.sum(-1)),
    "row_max": Program("x: u8[N, {K}]", "reduce_max(x, -1)", lambda n, k: (u8(n, k),), lambda x: x.max(-1)),
    "argmax": Program("x: f32[N, {K}]", "argmax(x, -1)", lambda n, k: (real(n, k),), lambda x: x.argmax(-1)),
    "softmax": Program("x: f32[N, {K}]", "softmax(x)", lambda n, k: (real(n, k),), softmax),
    "mirror": Program("x: u8[H, W, {K}]", "x[:, ::-1]", lambda n, k: (u8(2, n // 2, k),), lambda x: x[:, ::-1]),
    "tile": Program("x: u8[N, {K}]", "tile(x, (1, 4))", lambda n, k: (u8(n // 2, k),), lambda x: np.tile(x, (1, 4))),
    "pad": Program(
        "x: s16[N, {K}]",
        'pad(x, ((0, 0), (1, 1)), mode="replicate")',
        lambda n, k: (s16(n, k),),
        lambda x: np.pad(x, ((0, 0), (1, 1)), "edge"),
    ),
    "concatenate": Program(
        "a: f32[N, {K}], b: f32[N, 2]",
        "concatenate((a, b), 1)",
        lambda n, k: (real(n, k), real(n, 2)),
        lambda a, b: np.concatenate((a, b), 1),
    ),
    "to_planes": Program("x: u8[N, {K}]", "transpose(x)", lambda n, k: (u8(n, k),), np.transpose),
    "normalize": Program(
        "x: u8[N, {K}], mean: f32[{K}], scale: f32[{K}]",
        "(cast(x, f32) - mean) * scale",
        lambda n, k: (u8(n, k), real(k), real(k)),
        lambda x, mean, scale: (x - mean) * scale,
    ),
    "filter": Program(
        "x: f32[N], taps: f32[{K}]",
        "compute((N - {K} + 1,), lambda i: reduce_sum(x[i + arange({K})] * taps))",
        lambda n, k: (real(n * k), real(k)),
        lambda x, taps: sliding_window_view(x, len(taps)) @ taps,
    ),
}


class Point:
    """One program at one length, with arrays of about this many elements."""

    def __init__(self, name: str, length: int, elements: int) -> None:
        self.name, self.length, self.program = name, length, PROGRAMS[name]
        rows = 2 * (elements // (2 * length) + 1)
        self.inputs = tuple(map(aligned_copy, self.program.inputs(rows, length)))
        self.expected = self.program.meaning(*self.inputs)
        dtype = np.int32 if self.expected.dtype == np.intp else self.expected.dtype  # of positions
        self.out = aligned(self.expected.shape, dtype)
        self.bytes_moved = sum(array.nbytes for array in (*self.inputs, self.out))

    def kernel(self, is_named: bool, target: str) -> Any:
        """A function of its own, since one function keeps variants for only so many lengths."""
        text = f"def f({self.program.parameters}):\n    return {self.program.result}\n"
        return tdsl.compile(text.format(K="K" if is_named else self.length), target=target, threads=1).f

    def check(self) -> None:
        """Raises unless `out` holds the result, and then spoils it for the next run."""
        tolerance = 1e-5 * np.abs(self.expected).max() if self.out.dtype.kind == "f" else 0
        np.testing.assert_allclose(self.out, self.expected, 0, tolerance, err_msg=f"{self.name} at {self.length}")
        self.out[...] = 77
