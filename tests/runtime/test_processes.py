"""Threads, forks, the emulator and memory."""

import gc
import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime_support import run_python

import tdsl
from tdsl.api.targets import backend_for

SOURCE = """
@schedule(store=("doubled",))
def stencil(x: s32[H, W]):
    doubled = x * 2
    return doubled[2:] + doubled[:-2]

def increment(x: s32[N]):
    return x + 1

def halve(x: f32[N]):
    return x / 2
"""


@cache
def module(target="cpu", threads=None):
    return tdsl.compile(SOURCE, target=target, threads=threads)


def image(height, width):
    return np.random.default_rng(height).integers(0, 1000, (height, width), np.int32)


def stencil(x):
    return 2 * (x[2:] + x[:-2])


@pytest.mark.parametrize("name", ["cpu", "neon"])
def test_any_thread_count_covers_every_element_once(name, monkeypatch):
    monkeypatch.setattr("tdsl.backends.runtime.launch.MIN_CYCLES", 0)
    for threads in (1, 2, 3, 7):
        for size in (1, 63, 1000, 4097, 100_003):
            x = np.arange(size, dtype=np.int32)
            assert_array_equal(module(name, threads).increment(x, out=x), np.arange(size) + 1)
        assert_array_equal(module(name, threads).stencil(image(61, 131)), stencil(image(61, 131)))


@pytest.mark.parametrize("name", ["cpu", "neon"])
def test_one_kernel_from_many_threads(name):
    kernel = tdsl.compile(SOURCE, target=name, threads=3).stencil

    def calls(seed):
        images = [image(400 + (seed + k) % 11, 700) for k in range(3)]
        return all((kernel(x) == stencil(x)).all() for x in images * (10 if name == "cpu" else 1))

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(calls, range(8)))


@pytest.mark.parametrize("name", ["cpu", "neon"])
def test_fork_after_threaded_use(name):
    code = f"""
        module = tdsl.compile({SOURCE!r}, target={name!r}, threads=2)
        x = np.arange(1 << 21, dtype=np.int32)
        works = lambda: (module.increment(x) == x + 1).all()
        assert works()
        if (child := os.fork()) == 0:
            sys.exit(0 if works() and module.halve(np.ones(1, np.float32)) == 0.5 else 1)
        print(works(), os.waitpid(child, 0)[1], works())
    """
    assert run_python(code) == "True 0 True"


def test_small_jobs_start_no_threads_and_all_kernels_share_one_pool():
    code = f"""
        import threading, time
        count = lambda: len(os.listdir("/proc/self/task"))
        kernels = [tdsl.compile({SOURCE!r}, target=target, threads=3).increment for target in ("cpu", "c")]
        for kernel in kernels:
            kernel(np.zeros(1000, np.int32))
        for thread in threading.enumerate()[1:]:
            thread.join()
        time.sleep(0.1)
        before = count()
        for kernel in kernels:
            kernel(np.zeros(1 << 23, np.int32))
        print(count() - before)
    """
    assert run_python(code) == "2"


def test_a_dead_emulator_is_restarted():
    x = np.arange(5, dtype=np.int32)
    module("neon").increment(x)
    backend_for("neon").emulator.worker.process.kill()
    assert_array_equal(module("neon").increment(x), x + 1)


def test_an_emulator_that_cannot_run_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("TDSL_QEMU_CPU", "no-such-cpu")
    with pytest.raises(tdsl.Error, match=r"emulator does not start.*no-such-cpu"):
        tdsl.compile(SOURCE, target="neon").increment(np.arange(5, dtype=np.int32))


def test_nothing_is_left_running_at_exit():
    code = f"""
        tdsl.compile({SOURCE!r}, target="neon").increment(np.arange(5, dtype=np.int32))
        print(tdsl.api.targets.backend_for("neon").emulator.worker.process.pid)
    """
    assert not os.path.exists(f"/proc/{run_python(code)}")


def test_a_million_calls_keep_memory_flat():
    x, out = np.arange(16, dtype=np.int32), np.zeros(16, np.int32)
    kernel = module().increment

    def calls(count):
        for _ in range(count):
            kernel(x, out=out)
            kernel(x)
        for size in range(count // 500):
            kernel(x=np.zeros(size, np.int32))
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(x), sys.getrefcount(out)

    before, after = calls(1000), calls(500_000)
    assert after[0] - before[0] < 20_000  # the plans of the last few hundred sizes
    assert after[1:] == before[1:]
    assert_array_equal(out, x + 1)


def test_a_repeated_call_runs_no_python():
    x, kernel, calls = np.arange(16, dtype=np.int32), module().increment, []
    kernel(x, out=x)
    sys.setprofile(lambda frame, event, _: calls.append(event))
    kernel(x, out=x)
    sys.setprofile(None)
    assert "call" not in calls
    assert x[0] == 2


def test_a_call_with_out_allocates_nothing_of_tensor_size():
    x, out = np.zeros(1 << 20, np.int32), np.zeros(1 << 20, np.int32)
    module().increment(x[:5])
    tracemalloc.start()
    module().increment(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes // 20


def test_a_large_result_is_aligned_and_reused_only_when_no_view_of_it_is_left():
    x = np.arange(1_777_777, dtype=np.int32)
    first = module().increment(x)
    address, view = first.ctypes.data, first[5:][::2]
    del first
    second = module().increment(-x)
    assert address % 64 == 0
    assert_array_equal(view, (x + 1)[5:][::2])
    del view
    assert module().increment(x).ctypes.data == address != second.ctypes.data
