"""Which launches a program gets. tests/opencl runs each kind."""

import functools
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest
from opencl_support import SOURCE, assert_same, sum_in_pairs, values

import tdsl
from tdsl.lowering.ir.expr import walk
from tdsl.lowering.ir.loops import Store, descendants, expressions, memories_in


def kernel_of(source, name="f"):
    return getattr(tdsl.compile(source, target="opencl"), name)


def launches(kernel, *arrays):
    results = kernel(*map(tdsl.to_device, arrays))
    return len((results if isinstance(results, tuple) else (results,))[0].events)


def test_reductions_of_the_same_columns_and_their_reader_take_one_launch():
    assert launches(kernel_of(SOURCE, "whole_columns"), values("f4", 150, 11)) == 1


def test_a_reduction_over_two_axes_and_its_reader_take_one_launch():
    assert launches(kernel_of(SOURCE, "whole_planes"), values("f4", 3, 13, 21)) == 1


def test_a_total_read_at_another_position_waits_for_a_later_launch():
    kernel = kernel_of("def f(x: s32[N, N]):\n    return x - reduce_max(x, axis=1)[::-1, None]")
    x = values("i2", 20, 20).astype("i4")
    assert launches(kernel, x) == 2
    assert_same(kernel(x), x - x.max(1)[::-1, None])


@pytest.mark.parametrize(("dtype", "stages"), [("s32", 1), ("f32", 3)])
def test_axes_are_reduced_as_one_unless_the_order_matters(dtype, stages):
    plan = kernel_of(f"def f(x: {dtype}[A, B, C]):\n    return reduce_sum(x)")._lowered().plan
    assert sum(stage.reduction is not None for stage in plan.stages) == stages


def test_a_reduction_reads_a_costly_result_and_does_not_work_it_out_again():
    kernel = kernel_of("def f(x: f32[H, W]):\n    y = sin(exp(x))\n    return y, reduce_max(y, axis=0)")
    result, reduction = kernel._lowered().plan.stages
    assert [node.attr for node in reduction.reads] == [result.name]


def test_a_costly_function_of_the_column_becomes_a_table_and_a_cheap_one_does_not():
    table, _ = kernel_of(SOURCE, "ramped")._lowered().plan.stages
    assert [extent.attr for extent in table.shape] == ["W"]
    assert len(kernel_of("def f(x: f32[H, W]):\n    return x * cast(arange(W), f32)")._lowered().plan.stages) == 1


def test_an_item_shares_the_loads_of_neighbouring_windows():
    source = "def f(x: f32[H, W], w: f32[3, 3]):\n    return depthwise_conv(x, w, padding=1)"
    store = next(node for node in descendants(kernel_of(source)._lowered().kernel) if isinstance(node, Store))
    loads = [node for node in walk(*expressions(store)) if node.op == "load"]
    assert len(loads) < 5 * len(store.writes)


def test_an_element_that_two_items_compute_is_written_once():
    kernel = kernel_of("def f(x: f32[H, 17], w: f32[H]):\n    return x + w[:, None]")
    x, w = values("f4", 41, 17), values("f4", 41)
    resident = tdsl.to_device(x)
    assert_same(kernel(resident, w, out=resident), x + w[:, None])


def test_a_result_that_is_its_argument_needs_no_launch():
    x = values("f4", 5, 9)
    resident = tdsl.to_device(x)
    assert_same(kernel_of("def f(x: f32[H, W]):\n    return x")(resident, out=resident), x)


def test_a_64_bit_value_saturates_to_16_bits():
    x = values("u4", 100) >> np.arange(100, dtype="u4") % 32
    kernel = kernel_of("def f(x: u32[N]):\n    return cast((cast(x, s64) * 32 + 128) >> 8, s16)")
    assert_same(kernel(x), ((x.astype("i8") * 32 + 128) >> 8).clip(max=32767).astype("i2"))


def test_an_index_from_data_is_clamped_before_it_is_narrowed():
    x, at = values("f4", 9, 40), np.array([2**32 + 1, -(2**32) + 2, 3, 2**63 - 1])
    assert_same(kernel_of("def f(x: f32[H, W], at: s64[N]):\n    return x[at]")(x, at), x[[8, 0, 3, 8]])


def test_mirrored_stencils_of_a_join_lower_to_code_of_a_modest_size():
    source = """
def g(x):
    p = pad(x, ((2, 1), (0, 0)), mode="reflect")
    return p[:-3] + 2 * p[1:-2] - p[2:-1] + p[3:]

def f(x: u8[H, W]):
    return g(g(concatenate((x, g(x)), 0)))
"""
    assert kernel_of(source).source().count("\n") < 2500


def test_the_passes_of_an_fft_take_one_launch():
    kernel, x = kernel_of("def f(x: f32[T, 400]):\n    return rfft(x)[0]"), values("f4", 11, 400)
    assert launches(kernel, x) == 1
    expected = np.fft.rfft(x.astype("f8")).real
    np.testing.assert_allclose(kernel(x), expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("name", ["tallied_pixels", "tallied_peak"])
def test_a_reduction_of_what_a_launch_computes_reads_only_its_tallies(name):
    kernel = kernel_of(SOURCE, name)._lowered().kernel
    assert [each for each in kernel.passes if "x" in memories_in(each)] == [kernel.passes[0]]


@pytest.mark.parametrize(("width", "joined"), [(40, True), (100_000, False)])
def test_a_scan_of_small_steps_is_one_launch(width, joined):
    kernel = kernel_of("def f(x: s32[T, W]):\n    return scan(lambda c, v: (c[::-1] + v, None), x[0], x)[0]")
    x, enqueue = values("i2", 6, width).astype("i4"), cl.enqueue_nd_range_kernel
    with mock.patch.object(cl, "enqueue_nd_range_kernel", side_effect=enqueue) as enqueued:
        assert_same(kernel(x), functools.reduce(lambda c, v: c[::-1] + v, x, x[0]))
    assert (enqueued.call_count < len(x)) == joined


def test_joined_steps_hand_in_their_copy_of_a_small_target():
    kernel = kernel_of("""
def f(x: s32[T, M], places: s32[M], first: s32[30]):
    return scan(lambda c, v: (scatter(c[::-1], places, v, op="add"),) * 2, first, x)[1]
""")
    x, places, first = values("i2", 3, 70).astype("i4"), np.arange(70, dtype="i4") % 30, np.arange(30, dtype="i4")
    expected = functools.reduce(lambda c, v: c[::-1] + np.bincount(places, v), x, first)
    assert_same(kernel(x, places, first)[-1], np.int32(expected))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("op", ["min", "max"])
def test_the_keys_of_floats_keep_zeros_infinities_and_either_nan(op, dtype):
    kernel = kernel_of(f"def f(x):\n    return select(x < inf, reduce_{op}(x, 1, True), x)")
    x = np.ones((6, 24), dtype) * (1 if op == "min" else -1)
    x[:, 7], x[:, 20] = (0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf), (-0.0, 0.0, 0, 0, 0, 0)
    zero, infinities = (-0.0, (0, -np.inf)) if op == "min" else (0.0, (np.inf, 0))
    got, expected = kernel(x)[:, 0], np.array((zero, zero, np.nan, np.nan, *infinities), dtype)
    assert_same(got, expected)
    assert_same(np.signbit(got[:2]), np.signbit(expected[:2]))


def test_an_unsigned_word_is_widened_before_its_sign_changes():
    kernel, x = kernel_of("def f(x: u32[N]):\n    return cast(cast(x, s64) * 32 >> 8, s16)"), values("u4", 100)
    assert "as_long8(convert_ulong8(" in kernel.source()
    assert_same(kernel(x), np.minimum(x >> 3, 32767).astype("i2"))


@pytest.mark.parametrize(("length", "is_copied"), [(256, False), (1000, True), (1024, True), (5000, False)])
def test_a_small_table_is_looked_up_in_local_memory(length, is_copied):
    kernel = kernel_of(f"def f(x: u16[N], table: u8[{length}]):\n    return table[x]")
    x, table = values("u2", 9000) >> 5, values("u1", length)
    assert ("table_looked_up" in kernel.source()) == is_copied
    assert_same(kernel(x, table), table[np.minimum(x, length - 1)])


def test_a_filter_over_a_border_of_zeros_works_by_vectors():
    source = "def f(x: s32[C, T], w: s32[9]): return reduce_dot(windows(pad(x, ((0, 0), (8, 0))), 9, axes=(1,)), w, -1)"
    kernel, x, w = kernel_of(source), values("i1", 3, 500).astype("i4"), values("i1", 9).astype("i4")
    assert "WRITE(uint4" in kernel.source()
    assert_same(kernel(x, w), np.int32([np.correlate(np.pad(row, (8, 0)), w) for row in x]))


def test_the_positions_of_an_item_load_each_element_at_a_border_once():
    kernel = kernel_of("def f(x: f32[N, H, W, C], w: f32[5, 5, C]): return depthwise_conv(x, w, padding=2)")
    store = next(node for node in descendants(kernel._lowered().kernel) if isinstance(node, Store))
    nodes = list(walk(*expressions(store)))
    loads = [node for node in nodes if node.op == "load" and node.attr[0] == "x"]
    assert len(loads) == 8 * 8
    assert sum(node.op == "when" and node.args[1] in loads for node in nodes) == 8 * 8 - 4 * 4


@pytest.mark.parametrize("length", [1, 197, 513, 1025])
def test_narrow_rows_of_odd_lengths_keep_the_order_of_their_sums(length):
    kernel = kernel_of("def f(x: f16[R, N]): return cast(x, f32) / reduce_sum(cast(x, f32), 1, True)")
    x = values("f2", 9, length)
    assert_same(kernel(x), np.float32(x) / sum_in_pairs(np.float32(x), 1)[:, None])


@pytest.mark.parametrize("batch", [1, 7, 9, 16])
def test_a_resize_of_a_batch_of_any_size_keeps_its_infinities(batch):
    source, x = "def f(x: f32[N, H, W, 3]): return resize(x, (23, 40))", values("f4", batch, 9, 17, 3)
    x[-1, 4, 5] = np.inf, -np.inf, 3e38
    assert_same(kernel_of(source)(x), tdsl.compile(source, target="interp").f(x))


def test_a_long_row_is_summed_again_only_if_it_needs_that():
    source, x = "def f(x: f32[R, N]): return mean_stddev_normalize(x)", values("f4", 3, 20_000)
    x[1] *= 1e25
    expected = (x - x.mean(1, "f8", keepdims=True)) / x.std(1, "f8", keepdims=True)
    np.testing.assert_allclose(kernel_of(source)(x), expected, atol=1e-5)


def test_columns_at_an_edge_are_reduced_with_the_rest():
    kernel, x = kernel_of("def f(x: u8[N, T, C]): return reduce_max(x, 1)"), values("u1", 3, 70, 131)
    assert_same(kernel(x), x.max(1))


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_groups_of_planes_need_no_division_by_a_size(target):
    source = """
def f(x: s32[N, 6, H, W]):
    groups = reshape(x, (N, 2, -1))
    return reshape(groups - reduce_max(groups, 2, True), x.shape)
"""
    kernel, x = tdsl.compile(source, target=target).f, values("i2", 2, 6, 5, 7).astype("i4")
    divisions = (node for node in walk(kernel._lowered().plan.stages[-1].body) if node.op in ("floordiv", "mod"))
    assert all(node.args[1].is_const for node in divisions)
    assert_same(kernel(x), x - x.reshape(2, 2, -1).max(2).repeat(3, 1)[:, :, None, None])
