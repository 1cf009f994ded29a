import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest
from opencl_support import SOURCE, assert_same, check_in_place, values
from pyopencl.array import Array

import tdsl
from tdsl.backends.opencl.memory import Memory
from tdsl.backends.opencl.target import backend

SCALED = "def f(x: f32[H, W], gain: f32):\n    return x * gain"


@pytest.fixture(scope="module")
def scale():
    return tdsl.compile(SCALED, target="opencl").f


@pytest.fixture
def device():
    return backend("opencl").device


@pytest.fixture
def queue(device):
    return cl.CommandQueue(device.context)


def python(script, **environment):
    command = [sys.executable, "-c", f"import os, numpy, tdsl\n{script}"]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=60, check=True
    ).stdout


def test_device_arrays_give_device_arrays_on_their_queue(scale, queue):
    x = values("f4", 5, 33)
    result = scale(tdsl.to_device(x, queue), 3.0)
    assert isinstance(result, Array)
    assert result.queue == queue
    assert_same(result, x * 3)
    assert_same(scale(tdsl.to_device(x[:0]), 3.0), x[:0])


@pytest.mark.parametrize("view", [np.s_[2:], np.s_[::-2, 3::2]])
def test_views_are_read_and_written_where_they_lie(scale, view):
    x, expected = values("f4", 7, 33), np.zeros((7, 33), "f4")
    out = tdsl.to_device(expected)
    scale(tdsl.to_device(x)[view], 2.0, out=out[view])
    expected[view] = x[view] * 2
    assert_same(out, expected)


def test_an_out_that_overlaps_its_input_sees_the_old_values(scale):
    x = values("f4", 9, 32)
    shifted, same = tdsl.to_device(x), tdsl.to_device(x)
    scale(shifted[:-1], 2.0, out=shifted[1:])
    assert_same(shifted, np.concatenate([x[:1], x[:-1] * 2]))
    assert_same(scale(same, 2.0, out=same), x * 2)


def test_a_repeated_call_still_notices_what_has_changed(scale):
    x = values("f4", 9, 32)
    a, b, c = (tdsl.to_device(x) for _ in range(3))
    for gain in (2.0, 0.5, 1e30, 3):
        assert_same(scale(a[:-1], gain, out=b[1:]), x[:-1] * np.float32(gain))
    scale(c[:-1], 2.0, out=c[1:])
    assert_same(c[1:], x[:-1] * 2)
    with pytest.raises(tdsl.Error, match="shape"):
        scale(a[:-1], 2.0, out=b)
    with pytest.raises(tdsl.Error, match="f32"):
        scale(a.view("i4")[:-1], 2.0, out=b[1:])


def test_host_and_device_arrays_mix(scale):
    x = values("f4", 40, 33)
    assert_same(scale(tdsl.to_device(x), 2.0, out=np.empty_like(x)), x * 2)
    assert_same(scale(x, 2.0, out=tdsl.to_device(x)), x * 2)


def test_a_call_returns_at_once_and_waits_for_its_arrays_events(scale, queue):
    x = values("f4", 5, 33)
    resident, gate = tdsl.to_device(np.zeros_like(x), queue), cl.UserEvent(queue.context)
    scale(resident, 2.0).finish()
    other = cl.CommandQueue(queue.context)
    resident.add_event(cl.enqueue_copy(other, resident.data, x, wait_for=[gate], is_blocking=False))
    other.flush()
    result = scale(resident, 2.0)
    is_pending = result.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert is_pending
    assert_same(result, x * 2)


def test_an_out_of_order_queue_keeps_a_chain_in_order(scale, device):
    properties = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    x = values("f4", 64, 64)
    chained = tdsl.to_device(x, cl.CommandQueue(device.context, properties=properties))
    for _ in range(20):
        chained = scale(chained, 2.0)
    assert_same(chained, x * 2**20)


def test_arrays_of_the_users_own_context_run_there(scale, device):
    x = values("f4", 3, 5)
    theirs = tdsl.to_device(x, cl.CommandQueue(cl.Context([device.handle])))
    assert_same(scale(theirs, 2.0), x * 2)
    with pytest.raises(tdsl.Error, match="one OpenCL context"):
        scale(theirs, 2.0, out=tdsl.to_device(x))


def test_a_buffer_over_unaligned_host_memory_is_read_safely(scale, queue):
    x = values("f4", 1 + 8 * 64)[1:].reshape(8, 64)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=x)
    assert_same(scale(Array(queue, x.shape, x.dtype, data=buffer), 2.0), x * 2)


def test_results_come_from_a_pool(scale, queue):
    x = tdsl.to_device(values("f4", 50, 50), queue)
    assert len({scale(x, 2.0).data.int_ptr for _ in range(20)}) == 1


def test_a_constant_goes_to_the_device_once(monkeypatch):
    weights, x = values("f4", 40, 50), values("f4", 40, 50)
    kernel = tdsl.compile("def f(x: f32[H, W], w: f32[H, W]):\n    return x * w", target="opencl").f.bind(w=weights)
    assert_same(kernel(there := tdsl.to_device(x)), x * weights)
    for way_in in ("upload", "constant"):
        monkeypatch.delattr(Memory, way_in)
    assert_same(kernel(there), x * weights)


def test_threads_share_a_kernel(scale):
    x = values("f4", 20, 33)
    with ThreadPoolExecutor(4) as pool:
        for gain, result in enumerate(pool.map(lambda gain: scale(x, float(gain)), range(60))):
            assert_same(result, x * gain)


def test_a_device_with_memory_of_its_own_is_reached_through_pinned_pieces(scale, device, monkeypatch):
    monkeypatch.setattr(device, "shares_memory", False)
    x, out = values("f4", 2201, 2003), np.zeros((7, 33), "f4")
    assert_same(scale(x, 2.0), x * 2)
    scale(x[:7, :33][::-2, 3::2], 2.0, out=out[::-2, 3::2])
    assert_same(out[::-2, 3::2], x[:7, :33][::-2, 3::2] * 2)
    assert np.count_nonzero(out) == 4 * 15
    check_in_place(tdsl.compile(SOURCE, target="opencl"), lambda array: array)


def test_a_result_too_large_for_the_device_is_an_error():
    outer = tdsl.compile("def f(a: u8[N]):\n    return a[:, None] + a", target="opencl").f
    with pytest.raises(tdsl.Error, match="out of memory"):
        outer(tdsl.to_device(np.zeros(1 << 20, "u1")))


def test_f64_on_a_device_without_it_is_an_error(device, monkeypatch):
    monkeypatch.setattr(device, "has_f64", False)
    assert "there is no f64" in tdsl.targets()["opencl"].caveats
    with pytest.raises(tdsl.Error, match="computes in f64"):
        tdsl.compile("def halve(x: f64[N]):\n    return x * 0.4375", target="opencl").halve(np.ones(3))


def test_a_failed_build_shows_the_drivers_log(device):
    with pytest.raises(tdsl.Error, match="no_such_name"):
        device.program("__kernel void f(__global int *a) { a[0] = no_such_name; }", ())


def test_a_built_program_is_loaded_from_the_cache(device, monkeypatch):
    monkeypatch.setattr(device, "caches_binaries", True)
    source = f"__kernel void f(__global int *a) {{ a[0] = {os.getpid()}; }}"
    device.program(source, ())
    made, program = [], cl.Program
    monkeypatch.setattr(cl, "Program", lambda context, *rest: made.append(rest) or program(context, *rest))
    device.program(source, ())
    assert [len(rest) for rest in made] == [2]  # devices and binaries, not text


def test_use_after_a_fork_is_an_error():
    script = f"""
f, x = tdsl.compile({SCALED!r}, target="opencl").f, numpy.ones((2, 2), "f4")
f(x, 2.0)
if os.fork() == 0:
    try:
        f(x, 2.0)
    except tdsl.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert "forked after OpenCL had started" in python(script)


def test_a_missing_driver_or_device_says_what_to_do(tmp_path):
    status = "print(tdsl.targets()['opencl'])"
    assert "pocl-opencl-icd" in python(status, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="")
    assert "PYOPENCL_CTX" in python(status, PYOPENCL_CTX="no such platform")
