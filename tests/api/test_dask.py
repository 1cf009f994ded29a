"""Kernels on Dask arrays."""

import cv2
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import tdsl

X = np.random.default_rng(0).integers(0, 100, (48, 36), np.int32)
BIAS = np.arange(36, dtype=np.int32)


def kernel_of(expression, target="interp"):
    return tdsl.compile(f"def f(x: s32[H, W], bias: s32[W]):\n    return {expression}", target=target).f


def diagonal(padded):
    return padded[:-4, :-4] + padded[4:, 4:]


MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "symmetric": "symmetric"}
SPLITTABLE = {
    "x * 2 + bias": X * 2 + BIAS,
    "x[3:, :-1] - x[:-3, 1:]": X[3:, :-1] - X[:-3, 1:],
    "transpose(x + bias, (1, 0))": (X + BIAS).T,
    "x[::2, 1::3]": X[::2, 1::3],
    "compute((2 * H, W), lambda i, j: x[i // 2, j])": X.repeat(2, 0),
    "resize(x, (2 * H, 3 * W), 'nearest')": X.repeat(2, 0).repeat(3, 1),
    "resize(cast(x, f32), (2 * H, 2 * W))": cv2.resize(np.float32(X), (72, 96)),
    "stack((x, -x), axis=1)": np.stack((X, -X), 1),
    "pad(x, 5, value=7)": np.pad(X, 5, constant_values=7),
    "fill_border(x, 2, mode='replicate')": np.pad(X[2:-2, 2:-2], 2, "edge"),
    **{
        f"pad(x, 2, mode='{ours}')[:-4, :-4] + pad(x, 2, mode='{ours}')[4:, 4:]": diagonal(np.pad(X, 2, numpy))
        for ours, numpy in MODES.items()
    },
}


@pytest.mark.parametrize("expression", SPLITTABLE)
def test_there_are_no_seams(expression):
    for chunks in ((16, 12), ((1, 2, 31, 13, 1), (35, 1)), (48, 36)):
        lazy = kernel_of(expression)(da.from_array(X, chunks), BIAS)
        assert isinstance(lazy, da.Array)
        assert lazy.shape == SPLITTABLE[expression].shape
        assert_array_equal(lazy.compute(scheduler="sync"), SPLITTABLE[expression], strict=True)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "cubic"])
def test_enlarging_by_a_whole_factor_has_no_seams(mode):
    kernel = kernel_of(f"resize(cast(x, f32), (2 * H, 3 * W), '{mode}')")
    lazy = kernel(da.from_array(X, (16, 12)), BIAS)
    assert lazy.numblocks == (3, 3)
    assert_array_equal(lazy.compute(scheduler="sync"), kernel(X, BIAS), strict=True)


def test_several_results_mixed_chunks_and_a_reduction_within_chunks():
    kernel = kernel_of("x + bias, reduce_sum(x, axis=1)", "cpu")
    total, sums = kernel(da.from_array(X, (10, -1)), da.from_array(BIAS))
    assert total.numblocks == (5, 1)
    assert_array_equal(total, X + BIAS)
    assert_array_equal(sums, X.sum(1))
    assert_array_equal(tdsl.ops.add(da.from_array(X, 10), da.from_array(BIAS, 7), target="interp"), X + BIAS)
    assert_array_equal(tdsl.ops.add(da.from_array(X, 10), 3, target="interp"), X + 3)


@pytest.mark.parametrize(
    "expression",
    [
        "reduce_sum(x, axis=1)",
        "x - reduce_max(x, axis=1, keepdims=True)",
        "x[:, ::-1]",
        "pad(x, ((0, 0), (1, 1)), mode='wrap')",
        "x + cast(arange(W), s32)",
        "x + cast(W, s32)",
        "x - x[:, :1]",
        "tile(x, (1, 2))",
        "compute((H, W), lambda i, j: x[i, bias[j]])",
    ],
)
def test_an_axis_that_cannot_be_split_is_named(expression):
    kernel = kernel_of(expression)
    with pytest.raises(tdsl.Error, match=r"(?s)axis 1 of x.*x.rechunk\(\{1: -1\}\)"):
        kernel(da.from_array(X, 12), BIAS)
    assert_array_equal(kernel(da.from_array(X, (12, -1)), BIAS).compute(scheduler="sync"), kernel(X, BIAS))


def test_contractions_split_along_the_axes_that_are_not_summed():
    rng = np.random.default_rng(1)
    a, b, x, w = (rng.standard_normal(shape, "f4") for shape in ((2, 9, 300), (300, 7), (2, 13, 10, 3), (3, 3, 3, 6)))
    calls = [
        (tdsl.ops.matmul, (a, b), ((1, 4, -1), (-1, 3)), {}),
        (tdsl.ops.conv, (x, w), ((1, 5, 4, -1), (-1, -1, -1, 2)), {"padding": 1}),
        (tdsl.ops.conv, (x, w), ((1, 6, -1, -1), -1), {"stride": 2, "dilation": (1, 2), "padding": 2}),
        (tdsl.ops.conv_transpose, (x, w), ((1, 5, 4, -1), -1), {"stride": 2, "padding": 1}),
    ]
    for function, arrays, chunks, options in calls:
        lazy = function(*map(da.from_array, arrays, chunks), **options, target="interp")
        assert lazy.npartitions >= 4
        assert_array_equal(lazy.compute(scheduler="sync"), function(*arrays, **options, target="interp"), strict=True)
    bound = tdsl.compile("def f(w, x): return x @ w", target="interp").f.bind(w=b)
    assert_array_equal(bound(da.from_array(a, (1, 4, -1))).compute(scheduler="sync"), bound(a), strict=True)
    with pytest.raises(tdsl.Error, match="axis 2 of a, because it is reduced"):
        tdsl.ops.matmul(da.from_array(a, (-1, -1, 100)), b, target="interp")


def test_masked_chunks_are_refused():
    with pytest.raises(tdsl.Error, match="x is a masked array"):
        kernel_of("x + bias")(da.ma.masked_less(da.from_array(X, 12), 50), BIAS)


def test_a_cluster_works_through_more_than_its_memory():
    limit, height, width = 300 << 20, 40 << 10, 1 << 12
    kernel = tdsl.compile("def f(x: s32[H, W]):\n    return x[1:] - x[:-1]").f
    kernel(X)

    def block(block_id):
        return np.arange(512 * block_id[0], 512 * (block_id[0] + 1), dtype=np.int32).repeat(width).reshape(-1, width)

    def peak_memory():
        with open("/proc/self/status") as lines:
            return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))

    rows = da.map_blocks(block, chunks=((512,) * (height // 512), (width,)), meta=X[:0, :0])
    assert rows.nbytes > 2 * limit
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, **options) as cluster,
        Client(cluster) as c,
    ):
        assert (kernel(rows) == 1).all().compute()
        assert max(c.run(peak_memory).values()) < limit
        assert not any(c.run(lambda dask_worker: dask_worker.data.cumulative_metrics["disk-write", "count"]).values())
