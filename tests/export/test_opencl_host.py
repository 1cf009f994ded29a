"""The exported OpenCL host, called through its header on a queue and buffers of the test's own."""

import json
import os
import sys
from pathlib import Path

import cffi
import numpy as np
import pyopencl as cl
import pytest
import sequence_support
from export_support import (
    BAD_ARGUMENT,
    BAD_SCRATCH,
    BAD_SHAPE,
    BAD_STRIDES,
    OVERLAP,
    SOURCE,
    STRICT,
    declarations,
    export,
    floats,
    launch_as_described,
    run,
    saved,
)
from fuzz.products import matrix_product
from pyopencl.array import Array, to_device

MORE = """
def scattered(x: u8[N]):
    return x[arange(N) * 1_000_003 * N % (N - 1)]

def layer(x: f32[M, K], w: f32[K, 40]):
    return max(x @ w, 0.0)

def looked_up(x: u8[N]):
    return array([5, 3, 9, 1, 7, 2, 8, 4], s16)[x & 7]
"""


class Host:
    def __init__(self, code):
        code = code.with_stem(f"{code.stem}_cl")
        self.ffi = cffi.FFI()
        self.ffi.cdef(f"typedef uintptr_t cl_mem, cl_command_queue;\n{declarations(code)}")
        self.lib = self.ffi.dlopen(str(code.with_suffix(".so")))
        self.context = cl.create_some_context(interactive=False)
        # Out of order, which asks the most of the host.
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        self.device = self.ffi.new("my_kernels_cl_device **")
        assert self.lib.my_kernels_cl_open(self.queue.int_ptr, self.device) == 0

    def put(self, array):
        return to_device(self.queue, array)

    def call(self, name, *values, scratch=None):
        arguments = []
        for x in values:
            if isinstance(x, Array):
                arguments += [x.base_data.int_ptr if x.size else 0, x.offset // x.dtype.itemsize]
                arguments += [x.shape, [stride // x.dtype.itemsize for stride in x.strides]] if x.ndim else []
            else:
                arguments += x if isinstance(x, tuple) else [x]
        return getattr(self.lib, f"my_kernels_{name}_cl")(self.device[0], *arguments, scratch.int_ptr if scratch else 0)


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opencl")
    code = export(saved(folder, SOURCE + MORE), "opencl", folder)
    host = code.with_stem(f"{code.stem}_cl")
    run("clang", "-std=c11", "-pedantic", *STRICT, "-fsyntax-only", host)
    run("gcc", *STRICT, "-shared", "-fPIC", host, "-o", host.with_suffix(".so"), "-lOpenCL")
    return code


@pytest.fixture(scope="module")
def host(code):
    yield (host := Host(code))
    host.lib.my_kernels_cl_close(host.device[0])


@pytest.mark.parametrize("shape", [(0, 5), (3, 7), (9, 70)])
def test_dense_pitched_and_in_place(host, shape):
    x, row = floats(*shape), floats(shape[1])
    expected = x * row + np.float32(0.3)
    there, out, padded = host.put(x), host.put(x * 0), host.put(np.zeros((shape[0], shape[1] + 3), "f4"))
    assert host.call("affine", there, host.put(row), 0.3, out) == 0 and np.array_equal(out.get(), expected)
    assert host.call("affine", there[::-1], host.put(row), 0.3, padded[:, 1:-2]) == 0
    assert np.array_equal(padded.get(), np.pad(expected[::-1], ((0, 0), (1, 2))))
    assert host.call("affine", there, host.put(row), 0.3, there) == 0 and np.array_equal(there.get(), expected)


def test_scratch_and_several_results(host):
    x = np.random.default_rng(0).integers(-99, 99, (1500, 101), np.int32)
    shape, size = host.ffi.new("int64_t[2]"), host.ffi.new("size_t *")
    assert host.lib.my_kernels_spread_cl_query(x.shape, shape, size) == 0 and tuple(shape) == x.shape
    tensors = host.put(x), host.put(x * 0), host.put(np.zeros((), "i4"))
    for missing, status in ((1, BAD_SCRATCH), (0, 0)):
        assert host.call("spread", *tensors, scratch=cl.Buffer(host.context, 0, size[0] - missing)) == status
    assert np.array_equal(tensors[1].get(), x[::-1] - x.sum(axis=0)) and tensors[2].get() == x.sum()
    assert host.call("spread", *tensors, scratch=tensors[1].data) == OVERLAP


def test_a_device_that_refuses_large_groups_gets_the_small_ones(code, strict_driver):
    assert "spread, for dense tensors, in groups of up to 256" in code.with_stem(f"{code.stem}_cl").read_text()
    script = f"import test_opencl_host as t; t.test_scratch_and_several_results(t.Host(t.Path({str(code)!r})))"
    folders = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    run(sys.executable, "-c", script, env=strict_driver | {"PYTHONPATH": folders})


def test_a_border_is_filled_in_place(host):
    x = np.arange(240, dtype=np.uint8).reshape(6, 40)
    assert host.call("refill", there := host.put(x), there) == 0
    assert np.array_equal(there.get(), np.pad(x[1:-1, 1:-1], 1, mode="edge"))


@pytest.mark.parametrize("length", [5, 301])
def test_indices_take_64_bits_when_they_need_them(host, length):
    x = np.random.default_rng(0).integers(0, 256, length, np.uint8)
    assert host.call("scattered", host.put(x), out := host.put(x * 0)) == 0
    assert np.array_equal(out.get(), x[np.arange(length) * 1_000_003 * length % (length - 1)])


def test_constants_are_inside_the_files(host, code):
    x = np.arange(50, dtype=np.uint8)
    expected = np.int16([5, 3, 9, 1, 7, 2, 8, 4])[x & 7]
    for _ in range(2):
        assert host.call("looked_up", host.put(x), out := host.put(expected * 0)) == 0
        assert np.array_equal(out.get(), expected)
    assert np.array_equal(launch_as_described(code, "looked_up", [x])[0], expected)


@pytest.mark.parametrize("shape", [(70, 19), (2, 600)])
def test_a_product_in_tiles_and_in_parts(host, code, shape):
    x, w, size = floats(*shape), floats(shape[1], 40), host.ffi.new("size_t *")
    expected = np.maximum(matrix_product(x, w), 0)
    assert host.lib.my_kernels_layer_cl_query(x.shape, w.shape, host.ffi.new("int64_t[2]"), size) == 0
    scratch = cl.Buffer(host.context, 0, size[0]) if size[0] else None
    assert host.call("layer", host.put(x), host.put(w), out := host.put(expected * 0), scratch=scratch) == 0
    assert np.array_equal(out.get(), expected)
    assert np.array_equal(launch_as_described(code, "layer", [x, w])[0], expected)


def test_refusals_leave_the_result_alone(host):
    x, row, whole, null = host.put(floats(4, 6)), host.put(floats(6)), host.put(np.zeros((80, 6), "f4")), host.ffi.NULL
    out, part = whole[:4], whole.data.get_sub_region(0, 256)
    refusals = [
        (BAD_SHAPE, x, row[:5], out),
        (BAD_STRIDES, host.put(floats(4, 12))[:, ::2], row, out),
        (BAD_ARGUMENT, (0, 0, [4, 6], null), row, out),
        (BAD_ARGUMENT, (x.data.int_ptr, 1, [4, 6], null), row, out),
        (BAD_ARGUMENT, (x.data.int_ptr, 12, [4, 6], [-6, 1]), row, out),
        (BAD_ARGUMENT, (x.data.int_ptr, 1 << 62, [4, 6], null), row, out),
        (OVERLAP, whole[1:5], row, out),
        (OVERLAP, (part.int_ptr, 6, [4, 6], null), row, out),
    ]
    assert [host.call("affine", a, b, 1.0, result) for _, a, b, result in refusals] == [r[0] for r in refusals]
    assert not whole.get().any()


def test_the_json_file_is_enough_to_launch_the_kernels(code):
    x = np.random.default_rng(0).integers(-99, 99, (37, 101), np.int32)
    out, total = launch_as_described(code, "spread", [x])
    assert np.array_equal(out, x[::-1] - x.sum(axis=0)) and total == x.sum()
    guide = json.loads(code.with_suffix(".json").read_text())
    assert (guide["format"], guide["build_options"]) == (1, "-cl-std=CL1.2")
    assert max(launch["group_size"] for each in guide["functions"].values() for launch in each["launches"]) <= 64


def test_both_hosts_launch_at_each_step_of_nested_scans(tmp_path):
    code = export(saved(tmp_path, sequence_support.SOURCE), "opencl", tmp_path, "-f", "mixing", "--work-group", "64")
    source = code.with_stem(f"{code.stem}_cl")
    run("gcc", *STRICT, "-shared", "-fPIC", source, "-o", source.with_suffix(".so"), "-lOpenCL")
    host = Host(code)

    def through_c(x):
        last, rows = host.put(np.zeros(x.shape[2], "i4")), host.put(np.zeros_like(x))
        assert host.call("mixing", host.put(x), last, rows, scratch=cl.Buffer(host.context, 0, 1 << 16)) == 0
        host.queue.finish()
        return last, rows

    sequence_support.check(through_c, "mixing")
    host.lib.my_kernels_cl_close(host.device[0])
    (x,) = sequence_support.FORMS["mixing"].arguments(2, 3, 5)
    np.testing.assert_array_equal(
        launch_as_described(code, "mixing", [x])[1], sequence_support.FORMS["mixing"].meaning(x)[1]
    )
    assert json.loads(code.with_suffix(".json").read_text())["format"] == 2
