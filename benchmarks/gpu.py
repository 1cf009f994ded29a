"""Times the workloads on an NVIDIA GPU beside PyTorch, eager and compiled, and checks every result.

python benchmarks/gpu.py [--only NAME ...]. A full run writes its table into docs/gpu.md. It needs PyTorch with CUDA.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import geometric_mean, median
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from gpu_peers import PEERS
from gpu_timing import as_tuple, copy_bandwidth, cuda_seconds, on_cuda, opencl_seconds, shared_card
from pages import publish, table
from timing import CPUS, duration
from workloads import SOURCES, WORKLOADS

import tdsl

# A round size and an odd one for each workload, all of them over 200 MB.
FLOATS, BYTES = ((8192, 8192), (8193, 8191)), ((16384, 16384), (16385, 16383))
FRAMES = ((32 * 1080, 1920), (32 * 1080 + 1, 1919))
SHAPES = {
    **dict.fromkeys(PEERS, FLOATS),
    **dict.fromkeys(("sub_u8", "sub_q8", "pad_replicate", "gaussian", "sobel"), BYTES),
    "sub_mean": ((4320, 5120), (4321, 5119)),
    "tile_narrow": ((4096, 1536), (4097, 1365)),
    "tile_wide": ((4096, 4096), (4097, 4095)),
    "preprocess": FRAMES,
    "letterbox": ((6480, 11520), (6481, 11519)),
    "nv12_to_rgb": ((8 * 2160, 3840), (8 * 2160 + 2, 3838)),
    "develop_raw10": ((8 * 2160, 3840), (8 * 2160 + 2, 3836)),
    "residual": ((2048, 2048), (2049, 2047)),
    "decode_boxes": ((1280, 1280), (1281, 1279)),
    "mix_audio": ((8, 1 << 23), (8, (1 << 23) + 1)),
}
SHARE_OF_A_COPY = dict.fromkeys(("tile_narrow", "sin_f32", "gelu_f32", "softmax_rows"), 0.75)
LEADS = {**dict.fromkeys(("pad_replicate", "tile_narrow", "gaussian", "sobel"), 2.0), "preprocess": 1.8}


class Row(NamedTuple):
    name: str
    shape: tuple[int, int]
    traffic: int  # the bytes in its arguments and results
    ours: float
    eager: float
    compiled: float

    @property
    def lead(self) -> float:
        return min(self.eager, self.compiled) / self.ours

    @property
    def is_pipeline(self) -> bool:
        return WORKLOADS[self.name].file == "pipelines"


def kernel_of(name: str) -> Any:
    return getattr(tdsl.compile(SOURCES / f"{WORKLOADS[name].file}.tdsl", target="opencl"), name)


def placed(arguments: Sequence[Any], place: Callable[[Any], Any]) -> list[Any]:
    return [place(each) if isinstance(each, np.ndarray) else each for each in arguments]


def compiled_forms(name: str) -> list[Any]:
    torch.compiler.reset()
    return [torch.compile(form, dynamic=False) for form in PEERS[name]]


def agrees(name: str, ours: Sequence[Any], theirs: Any) -> bool:
    """PyTorch divides and rounds in its own way, so a quantized value may be one step off."""
    absolute, relative = WORKLOADS[name].tolerance
    absolute += name in ("sub_q8", "preprocess", "letterbox")
    for got, expected in zip(ours, as_tuple(theirs), strict=True):
        wide = torch.float64 if got.dtype == torch.int64 else torch.float32
        if got.shape != expected.shape or not torch.allclose(got.to(wide), expected.to(wide), relative, absolute):
            return False
    return True


def measure(name: str, shape: tuple[int, int]) -> Row:
    arguments, kernel = WORKLOADS[name].arguments(*shape), kernel_of(name)
    resident, tensors = placed(arguments, tdsl.to_device), placed(arguments, on_cuda)
    results = [on_cuda(result.get()) for result in as_tuple(kernel(*resident))]
    if not all(agrees(name, results, form(*tensors)) for form in PEERS[name]):
        sys.exit(f"{name}: tdsl and PyTorch disagree")
    compiled = [form for form in compiled_forms(name) if agrees(name, results, form(*tensors))]
    if len(compiled) < len(PEERS[name]):
        print(f"{name}: a compiled form disagrees with both tdsl and eager PyTorch, and is left out")
    ours = opencl_seconds(partial(kernel, *resident))
    theirs = (min(cuda_seconds(partial(form, *tensors)) for form in forms) for forms in (PEERS[name], compiled))
    return Row(name, shape, sum(getattr(each, "nbytes", 0) for each in (*arguments, *results)), ours, *theirs)


def start_compilers() -> None:
    """So that a first call is not charged for imports."""
    tdsl.compile("def f(x: f32[N]):\n    return x + 1", target="opencl").f(np.zeros(9, np.float32))
    torch.compile(lambda x: x + 1)(torch.zeros(9).cuda())


def first_calls(name: str, shape: tuple[int, int]) -> tuple[float, float]:
    """With empty caches, tdsl's and then torch.compile's. It leaves the caches full."""
    arguments = WORKLOADS[name].arguments(*shape)
    resident, tensors = placed(arguments, tdsl.to_device), placed(arguments, on_cuda)
    start = time.perf_counter()
    as_tuple(kernel_of(name)(*resident))[0].finish()
    middle = time.perf_counter()
    forms = compiled_forms(name)
    forms[0](*tensors)
    torch.cuda.synchronize()
    end = time.perf_counter()
    for form in forms[1:]:
        form(*tensors)
    torch.cuda.empty_cache()
    return middle - start, end - middle


def first_calls_of_a_process() -> tuple[float, float]:
    """The same in a new process with empty caches, where each compiler has yet to start."""
    with empty_caches(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(first_calls, "preprocess", (1080, 1920)).result()


@contextmanager
def empty_caches() -> Iterator[None]:
    variables = ("TDSL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, {name: f"{folder}/{name}" for name in variables}),
    ):
        yield


def host_seconds(with_out: bool) -> float:
    kernel, (a, b, out) = kernel_of("sub_f32"), (tdsl.to_device(np.ones((4, 4), np.float32)) for _ in range(3))
    call = partial(kernel, a, b, out=out) if with_out else partial(kernel, a, b)
    batches = []
    for _ in range(20):
        call().finish()
        start = time.perf_counter()
        for _ in range(100):
            call()
        batches.append((time.perf_counter() - start) / 100)
    return median(batches)


def goals(rows: Sequence[Row], copy: float, firsts: dict[str, tuple[float, float]]) -> Iterator[tuple[str, str, bool]]:
    """Each goal, the figure, and whether it is met. A workload is judged by the worse of its two sizes."""
    for name in dict.fromkeys(row.name for row in rows if not row.is_pipeline):
        share = min(row.traffic / row.ours / copy for row in rows if row.name == name)
        lead = min(row.lead for row in rows if row.name == name)
        least_share, least_lead = SHARE_OF_A_COPY.get(name, 0.9), LEADS.get(name, 0.95)
        yield f"`{name}`: {least_share:.0%} of a copy", f"{share:.1%}", share >= least_share
        yield f"`{name}`: {least_lead}x PyTorch", f"{lead:.2f}x", lead >= least_lead
    if leads := [row.lead for row in rows if row.is_pipeline]:
        yield "pipelines: 2x PyTorch in the geometric mean", f"{geometric_mean(leads):.2f}x", geometric_mean(leads) >= 2
    for with_out, form in ((False, "allocating"), (True, "with `out=`")):
        yield f"host time of a call, {form}: 25 µs", duration(took := host_seconds(with_out)), took <= 25e-6
    later = tuple(geometric_mean(times) for times in zip(*firsts.values()))
    for (ours, theirs), when in (
        (first_calls_of_a_process(), "in a new process"),
        (later, "once both compilers are warm"),
    ):
        figure = f"{ours / theirs:.2f} ({duration(ours)} against {duration(theirs)})"
        yield f"first call {when}: a quarter of torch.compile's", figure, ours <= theirs / 4


def cells(row: Row, copy: float) -> list[str]:
    share = row.traffic / row.ours / copy
    times = map(duration, (row.ours, row.eager, row.compiled))
    return [f"`{row.name}`", "{} x {}".format(*row.shape), *times, f"{row.lead:.2f}x", f"{share:.0%}" * (share < 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(PEERS), default=list(PEERS), metavar="NAME")
    names = parser.parse_args().only
    card = shared_card()
    cases = [(name, shape) for name in names for shape in SHAPES[name]]
    with empty_caches():
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        # The odd sizes come after all the round ones, whose times are the ones kept: tdsl compiles once for both.
        with ProcessPoolExecutor(max(CPUS - 3, 1), multiprocessing.get_context("spawn"), start_compilers) as pool:
            firsts = dict(zip(names, list(pool.map(first_calls, *zip(*cases[::2], *cases[1::2])))))
        copy, rows = copy_bandwidth(), []
        for case in cases:
            rows.append(measure(*case))
            print(*cells(rows[-1], copy), "first calls:", *map(duration, firsts[case[0]]), sep="  ", flush=True)
        verdicts = list(goals(rows, copy, firsts))
    for goal, figure, is_met in verdicts:
        print(f"{'met   ' if is_met else 'MISSED'} {goal}: {figure}")
    if names == list(PEERS):
        heading = ["Workload", "Size", "tdsl", "PyTorch", "torch.compile", "Lead", "Of a copy"]
        shown = [[goal, figure, "yes" if met else "no"] for goal, figure, met in verdicts if not met or goal[0] != "`"]
        setting = f"{card}, PyTorch {torch.__version__}. A device copy moves {copy / 1e9:,.0f} GB/s."
        parts = [setting, table(heading, [cells(row, copy) for row in rows]), table(["Goal", "Measured", "Met"], shown)]
        publish("measured", "\n\n".join(parts), "gpu.md")


if __name__ == "__main__":
    main()
