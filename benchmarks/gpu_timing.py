"""The time that a GPU spends in the kernels of one call, through OpenCL and through PyTorch."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import median
from typing import Any

import numpy as np
import pyopencl as cl
import torch

import tdsl

ROUNDS = 10


def shared_card() -> str:
    """The name of the GPU that both use."""
    card = tdsl.targets()["opencl"].detail
    if not torch.cuda.is_available() or card != torch.cuda.get_device_name():
        sys.exit(f"OpenCL and PyTorch must use the same GPU, but OpenCL has: {card}")
    return card


@cache
def profiling_queue() -> cl.CommandQueue:
    context = tdsl.to_device(np.zeros(1)).context
    return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def on_cuda(array: Any) -> Any:
    return torch.from_numpy(array.astype(np.int64) if array.dtype in (np.uint32, np.uint64) else array).cuda()


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def opencl_seconds(enqueue: Callable[[], Sequence[cl.Event]]) -> float:
    calls = [set(enqueue()) for _ in range(ROUNDS + 1)][1:]
    profiling_queue().finish()
    return median(sum(event.profile.end - event.profile.start for event in events) for events in calls) * 1e-9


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
    ours = opencl_seconds(lambda: [cl.enqueue_copy(profiling_queue(), b.data, a.data, byte_count=data.size)])
    return 2 * data.size / min(ours, cuda_seconds(partial(on_cuda(data).copy_, on_cuda(data))))
