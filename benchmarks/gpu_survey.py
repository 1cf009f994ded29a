"""Times a table of programs on an NVIDIA GPU beside eager PyTorch, and checks every result.

python benchmarks/gpu_survey.py benchmarks/gpu_tables/ordinary.py [--only REGEX] [--launches] [--write]

It needs PyTorch with CUDA, and exits with 1 unless the leads reach the table's GOALS: for their geometric mean, and for
the least.
"""

import argparse
import multiprocessing
import re
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from gpu_kit import PROGRAMS, Input
from gpu_timing import (
    as_tuple,
    copy_bandwidth,
    cuda_seconds,
    launch_seconds,
    least_seconds,
    on_cuda,
    opencl_seconds,
    shared_card,
)
from pages import publish, table
from pyopencl.array import Array as DeviceArray
from timing import CPUS, duration

import tdsl

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False  # which would round the operands to 11 bits


class Timing(NamedTuple):
    name: str
    traffic: int  # the bytes in its arguments and results
    ours: float
    theirs: float
    launches: dict[str, float]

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
    ours, view = tdsl.to_device(whole.cpu().numpy()), recipe.view(whole)
    strides, offset = tuple(step * view.itemsize for step in view.stride()), view.storage_offset() * view.itemsize
    return DeviceArray(ours.queue, tuple(view.shape), ours.dtype, data=ours.data, strides=strides, offset=offset), view


def agrees(ours: Any, theirs: Any, tolerance: float) -> bool:
    """The tolerance counts steps for integers, and is a fraction of the largest value for floats."""
    limit = tolerance * theirs.abs().max().item() if theirs.is_floating_point() else tolerance
    return bool(ours.shape == theirs.shape and (ours.double() - theirs.double()).abs().max().item() <= limit)


def kernel_of(name: str) -> Any:
    return tdsl.compile(PROGRAMS[name].source, target="opencl").f


def is_right(name: str) -> bool:
    """Also fills the kernel cache."""
    program = PROGRAMS[name]
    resident, tensors = zip(*map(twins, program.inputs))
    results = [on_cuda(result.get()) for result in as_tuple(kernel_of(name)(*resident))]
    pairs = (pair for form in program.forms for pair in zip(results, as_tuple(form(*tensors)), strict=True))
    verdict = all(agrees(ours, theirs, program.tolerance) for ours, theirs in pairs)
    torch.cuda.empty_cache()
    return verdict


def measure(name: str) -> Timing:
    program, kernel = PROGRAMS[name], kernel_of(name)
    resident, tensors = zip(*map(twins, program.inputs))
    traffic = sum(getattr(each, "nbytes", 0) for each in (*resident, *as_tuple(kernel(*resident))))
    run, theirs = partial(kernel, *resident), min(cuda_seconds(partial(form, *tensors)) for form in program.forms)
    launches = launch_seconds(run)
    return Timing(name, traffic, opencl_seconds(run, launches), theirs, launches)


def load(table: Path) -> None:
    runpy.run_path(str(table))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX")
    parser.add_argument("--launches", action="store_true", help="show the time in each kernel")
    parser.add_argument("--write", action="store_true", help="put the results in docs/gpu.md")
    options = parser.parse_args()
    mean_goal, least_goal = runpy.run_path(str(options.table))["GOALS"]
    card, names = shared_card(), list(filter(re.compile(options.only).search, PROGRAMS))
    spawning, workers = multiprocessing.get_context("spawn"), max(CPUS - 3, 1)
    with ProcessPoolExecutor(workers, spawning, load, (options.table,)) as pool:
        wrong = [name for name, verdict in zip(names, pool.map(is_right, names)) if not verdict]
    copy, timings = copy_bandwidth(), []
    for name in names:
        timings.append(measure(name))
        print(*timings[-1].cells(copy), *["DISAGREES with PyTorch"] * (name in wrong), sep="  ", flush=True)
        if options.launches:
            print("   ", *(f"{kernel} {duration(seconds)}" for kernel, seconds in timings[-1].launches.items()))
    mean, worst = geometric_mean(each.lead for each in timings), min(timings, key=lambda each: each.lead)
    summary = (
        f"{card}, PyTorch {torch.__version__}. Over {len(names)} programs the lead is {mean:.2f}x in the geometric"
        f" mean, and at least {worst.lead:.2f}x (`{worst.name}`)."
    )
    print(summary)
    if options.write and not wrong:
        ours, theirs = map(duration, least_seconds())
        summary += f" A kernel with nothing to do counts as {ours} for tdsl, and as {theirs} for PyTorch."
        heading = ["Program", "tdsl", "PyTorch", "Lead", "Of a copy"]
        publish(options.table.stem, f"{summary}\n\n{table(heading, [each.cells(copy) for each in timings])}", "gpu.md")
    return int(bool(wrong) or mean < mean_goal or worst.lead < least_goal)


if __name__ == "__main__":
    sys.exit(main())
