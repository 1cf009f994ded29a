"""The time that a GPU spends in the kernels of one call, through OpenCL and through PyTorch."""

import sys
from collections.abc import Callable
from functools import cache, partial
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import pyopencl as cl
import torch

import tdsl
from tdsl.backends.opencl.device import default_queue

ROUNDS, QUEUED_LAUNCHES = 10, 200


def shared_card() -> str:
    """The name of the GPU that both use."""
    card = tdsl.targets()["opencl"].detail
    if not torch.cuda.is_available() or card != torch.cuda.get_device_name():
        sys.exit(f"OpenCL and PyTorch must use the same GPU, but OpenCL has: {card}")
    return card


@cache
def profiling_queue() -> cl.CommandQueue:
    return cl.CommandQueue(default_queue().context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def on_cuda(array: Any) -> Any:
    return torch.from_numpy(array.astype(np.int64) if array.dtype in (np.uint32, np.uint64) else array).cuda()


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def launch_seconds(run: Callable[[], object]) -> dict[str, float]:
    """The time in each kernel over all its launches, by OpenCL's events. Taking them adds some microseconds to each."""
    enqueue, launches, rounds = cl.enqueue_nd_range_kernel, [], []

    def recorded(_: cl.CommandQueue, kernel: cl.Kernel, *rest: Any) -> cl.Event:
        launches.append((kernel.function_name, event := enqueue(profiling_queue(), kernel, *rest)))
        return event

    run()
    default_queue().finish()
    with patch.object(cl, "enqueue_nd_range_kernel", recorded):
        for _ in range(ROUNDS):
            run()
            rounds.append(launches.copy())
            launches.clear()
    profiling_queue().finish()
    seconds = dict.fromkeys((name for name, _ in rounds[0]), 0.0)
    for same in zip(*rounds):
        seconds[same[0][0]] += median(_seconds_of(event) for _, event in same)
    return seconds


def opencl_seconds(run: Callable[[], object], launches: dict[str, float] | None = None) -> float:
    """OpenCL cannot time a kernel alone, so this is the less of two times that both include more.

    `launches` is the call's `launch_seconds`, if the caller has them already.
    """
    return min(sum((launches or launch_seconds(run)).values()), _seconds_in_a_row(run))


def _seconds_in_a_row(run: Callable[[], object]) -> float:
    """For each of many calls, with the gaps between kernels."""
    with patch.object(cl, "enqueue_nd_range_kernel", wraps=cl.enqueue_nd_range_kernel) as enqueue:
        run()
    calls = max(QUEUED_LAUNCHES // enqueue.call_count, 2)
    return median(_queued_seconds(run, calls) for _ in range(5)) / calls


def _queued_seconds(run: Callable[[], object], calls: int) -> float:
    """They wait behind a slow kernel, so that the host's time to make them does not count."""
    queue, (slow, cell) = default_queue(), _slow_kernel()
    for turns in (1 << bits for bits in range(22, 29)):
        delay = slow(queue, (1,), (1,), cell, np.int32(turns))
        for _ in range(calls):
            run()
        queue.flush()
        is_ahead = delay.command_execution_status != cl.command_execution_status.COMPLETE
        delay.wait()
        start = perf_counter()
        queue.finish()
        if is_ahead:
            return perf_counter() - start
    sys.exit("the driver does not let calls queue up")


@cache
def _slow_kernel() -> tuple[cl.Kernel, cl.Buffer]:
    source = "kernel void slow(global uint *x, int n) { uint v = *x; while (n--) v = v * v + n; *x = v; }"
    context = default_queue().context
    return cl.Program(context, source).build().slow, cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)


def _seconds_of(event: cl.Event) -> float:
    event.wait()
    return float(event.profile.end - event.profile.start) * 1e-9


def cuda_seconds(run: Callable[[], object]) -> float:
    run()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(ROUNDS):
            run()
        torch.cuda.synchronize()
    return float(sum(event.self_device_time_total for event in profile.key_averages())) * 1e-6 / ROUNDS


def copy_bandwidth() -> float:
    """The better of OpenCL's copy and PyTorch's, counting bytes read and written."""
    data = np.random.default_rng(0).integers(0, 256, 1 << 28, np.uint8)
    a, b = (tdsl.to_device(data, profiling_queue()) for _ in range(2))
    ours = median(_seconds_of(cl.enqueue_copy(profiling_queue(), b.data, a.data)) for _ in range(ROUNDS))
    return 2 * data.size / min(ours, cuda_seconds(partial(on_cuda(data).copy_, on_cuda(data))))


def least_seconds() -> tuple[float, float]:
    """For a kernel on one element. PyTorch's profiler leaves out the gap before it."""
    one, kernel = np.ones(1, np.float32), tdsl.compile("def f(x: f32[N]): return -x", target="opencl").f
    return opencl_seconds(partial(kernel, tdsl.to_device(one))), cuda_seconds(on_cuda(one).neg)
