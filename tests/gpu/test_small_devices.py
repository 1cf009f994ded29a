"""Launches where local memory is short, or groups are small, in the loop interpreter."""

import numpy as np
import pytest
from opencl_support import assert_same, sum_in_pairs, values

import tdsl
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.ir.loops import memories_in
from tdsl.lowering.machine import OPENCL
from tdsl.lowering.pipeline import lower


def kernel_on(source, items, local_bytes, **limits):
    program = tdsl.compile(source, target="interp").f._function.declared_variants().program()
    return lower(program, OPENCL._replace(max_work_group=items, local_bytes=local_bytes, **limits)).kernel


@pytest.mark.parametrize(("items", "dtype"), [(4, "f32"), (16, "f64")])
def test_a_sum_of_products_keeps_its_order_where_no_tile_fits(items, dtype):
    source = f"def f(a: {dtype}[M, K], b: {dtype}[N, K]): return reduce_sum(a[:, None] * b, 2)"
    kernel = kernel_on(source, items, 1024)
    for length in (1, 19, 520):
        a, b = (values(dtype.replace("f", "float"), rows, length) for rows in (2, 1))
        assert_same(run_kernel(kernel, [a, b])[0], sum_in_pairs(a[:, None] * b, 2))


def test_a_tally_gives_way_to_the_groups_of_a_schedule():
    source = "@schedule(work_group=8)\ndef f(x: s64[N, 4]): return x ^ 5, reduce_sum(x ^ 5, 0)"
    x = values("i4", 9, 4).astype("i8")
    assert_same(tuple(run_kernel(kernel_on(source, 8, 1400), [x])), (x ^ 5, (x ^ 5).sum(0)))


def test_a_fusion_gives_way_to_the_groups_of_a_schedule():
    source = "@schedule(work_group=8)\ndef f(x: f64[H, W]): return x - reduce_sum(x, 1, True)"
    x = values("f8", 2, 12)
    assert_same(run_kernel(kernel_on(source, 8, 512), [x])[0], x - sum_in_pairs(x, 1)[:, None])


def test_a_row_is_written_once_where_a_larger_group_would_hold_less_of_it():
    source = "def f(x: f32[1, 2049], z: f32[1, 2049]): return x + (z - reduce_sum(z, 1, True))"
    x, z = np.ones((1, 2049), "f4"), values("f4", 1, 2049)
    (got,) = run_kernel(kernel_on(source, 512, 16384), [x, z], in_place=[("result", "x")])
    assert_same(got, x + (z - sum_in_pairs(z, 1)))


@pytest.mark.parametrize("result", ["scan(lambda state, v: (step(state + v), None), a, x)[0]", "step(a)"])
def test_launches_are_not_joined_past_the_tensors_that_one_can_be_given(result):
    source = f"""
@schedule(store=["p", "q"])
def f(x: s32[T, 99], a: s32[99], b: s32[99], c: s32[99], d: s32[99], e: s32[99], g: s32[99]):
    def step(y):
        p = y[::-1] + b + c
        q = (p - reduce_max(p))[::-1] * d + e
        return (q - reduce_max(q))[::-1] + g

    return {result}
"""
    most = {}
    for limit in (127, 6):
        kernel = kernel_on(source, 16, 16384, max_tensors=limit)
        private = {memory.name for memory in kernel.memories if memory.scope != "call"}
        most[limit] = max(len(memories_in(each) - private) for each in kernel.passes)
    assert most[6] <= 6 < most[127]
