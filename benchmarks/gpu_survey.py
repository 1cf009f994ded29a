"""Times ordinary programs on an NVIDIA GPU beside eager PyTorch, and checks every result.

python benchmarks/gpu_survey.py [--only REGEX]. A full run writes its table into docs/gpu.md. It needs PyTorch with
CUDA, and exits with 1 unless the geometric mean of the leads is 1.5 and the least is 0.8.
"""

import argparse
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from gpu_programs import PROGRAMS, Input
from gpu_timing import as_tuple, copy_bandwidth, cuda_seconds, on_cuda, opencl_seconds, profiling_queue, shared_card
from pages import publish, table
from pyopencl.array import Array as DeviceArray
from timing import CPUS, duration

import tdsl

MEAN_GOAL, LEAST_GOAL = 1.5, 0.8
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False  # which would round the operands to 11 bits


class Timing(NamedTuple):
    name: str
    traffic: int  # the bytes in its arguments and results
    ours: float
    theirs: float

    @property
    def lead(self) -> float:
        return self.theirs / self.ours

    def cells(self, copy: float) -> list[str]:
        share = self.traffic / self.ours / copy
        return [f"`{self.name}`", duration(self.ours), duration(self.theirs), f"{self.lead:.2f}x", f"{share:.0%}"]


def twins(recipe: Any) -> tuple[Any, Any]:
    """An argument for tdsl and one for PyTorch, with the same values and strides."""
    if not isinstance(recipe, Input):
        return recipe, recipe
    whole = recipe.random("cuda")
    ours, view = tdsl.to_device(whole.cpu().numpy(), profiling_queue()), recipe.view(whole)
    strides, offset = tuple(step * view.itemsize for step in view.stride()), view.storage_offset() * view.itemsize
    return DeviceArray(ours.queue, tuple(view.shape), ours.dtype, data=ours.data, strides=strides, offset=offset), view


def agrees(ours: Any, theirs: Any, tolerance: float) -> bool:
    """The tolerance counts steps for integers, and is a fraction of the largest value for floats."""
    limit = tolerance * theirs.abs().max().item() if theirs.is_floating_point() else tolerance
    return bool(ours.shape == theirs.shape and (ours.double() - theirs.double()).abs().max().item() <= limit)


def kernel_of(name: str) -> Any:
    return tdsl.compile(PROGRAMS[name].source, target="opencl").f


def check(name: str) -> None:
    """Also fills the kernel cache."""
    program = PROGRAMS[name]
    resident, tensors = zip(*map(twins, program.inputs))
    results = [on_cuda(result.get()) for result in as_tuple(kernel_of(name)(*resident))]
    for form in program.forms:
        pairs = zip(results, as_tuple(form(*tensors)), strict=True)
        if not all(agrees(ours, theirs, program.tolerance) for ours, theirs in pairs):
            raise AssertionError(f"{name}: tdsl and PyTorch disagree")
    torch.cuda.empty_cache()


def measure(name: str) -> Timing:
    program, kernel = PROGRAMS[name], kernel_of(name)
    resident, tensors = zip(*map(twins, program.inputs))
    traffic = sum(getattr(each, "nbytes", 0) for each in (*resident, *as_tuple(kernel(*resident))))
    ours = opencl_seconds(lambda: as_tuple(kernel(*resident))[0].events)
    return Timing(name, traffic, ours, min(cuda_seconds(partial(form, *tensors)) for form in program.forms))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX")
    names = list(filter(re.compile(parser.parse_args().only).search, PROGRAMS))
    card = shared_card()
    with ProcessPoolExecutor(max(CPUS - 3, 1), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(check, names))
    copy, timings = copy_bandwidth(), []
    for name in names:
        timings.append(measure(name))
        print(*timings[-1].cells(copy), sep="  ", flush=True)
    mean, worst = geometric_mean(each.lead for each in timings), min(timings, key=lambda each: each.lead)
    summary = (
        f"{card}, PyTorch {torch.__version__}. Over {len(names)} programs the lead is {mean:.2f}x in the geometric"
        f" mean, and at least {worst.lead:.2f}x (`{worst.name}`)."
    )
    print(summary)
    if names == list(PROGRAMS):
        heading = ["Program", "tdsl", "PyTorch", "Lead", "Of a copy"]
        publish("survey", f"{summary}\n\n{table(heading, [each.cells(copy) for each in timings])}", "gpu.md")
    return int(mean < MEAN_GOAL or worst.lead < LEAST_GOAL)


if __name__ == "__main__":
    sys.exit(main())
