"""Whole models against ONNX Runtime: time, peak memory, a cold compile and a cached start.

python benchmarks/models.py FOLDER [--only resnet18,minilm] [--threads 1,2] [--no-starts] [--write]
python benchmarks/models.py FOLDER --gpu      # ResNet-18 at batch 32 on OpenCL, against eager PyTorch without TF32

FOLDER holds NAME.onnx for the names in model_inputs.py.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from time import sleep
from typing import Any

import numpy as np
from cpu import some_of
from model_inputs import INPUTS
from model_runners import RUNNERS
from pages import processor, publish, table
from timing import Contender, duration, race

RACES = 4
SPINNING_SECONDS = 0.05  # ONNX Runtime's threads spin for less than this after a call


def seconds_per_call(path: Path, threads: int) -> tuple[float, float, float]:
    """Ours, theirs, and how far the results are apart, relative to the largest."""
    runs = [load(path, threads, INPUTS[path.stem]()) for load in RUNNERS.values()]
    error = max(float(abs(a - b).max() / abs(b).max()) for a, b in zip(*(run() for run in runs)))
    pause = partial(sleep, SPINNING_SECONDS * (threads > 1))
    races = [race({k: Contender(run, pause) for k, run in enumerate(runs)}) for _ in range(RACES)]
    return min(each[0] for each in races), min(each[1] for each in races), error


def first_answer(runner: str, path: Path, cache: str) -> dict[str, float]:
    """The seconds and the peak memory of a new process."""
    command = [sys.executable, str(Path(__file__).with_name("model_runners.py")), runner, str(path)]
    return json.loads(subprocess.check_output(command, env={**os.environ, "TDSL_CACHE_DIR": cache}))


def speeds(paths: list[Path], counts: list[int]) -> str:
    header, rows, ratios = ["Model"], [[path.stem] for path in paths], ["**Geometric mean**"]
    for threads in counts:
        results = [seconds_per_call(path, threads) for path in paths]
        header += [f"tdsl, {threads} thread{'s' * (threads > 1)}", "ONNX Runtime", "Speed"]
        ratios += ["", "", f"**{geometric_mean(theirs / ours for ours, theirs, _ in results):.2f}x**"]
        for row, (ours, theirs, _) in zip(rows, results):
            row += [duration(ours), duration(theirs), f"{theirs / ours:.2f}x"]
    rows = [[*row, f"{error:.0e}"] for row, (*_, error) in zip(rows, results)]
    return table([*header, "Difference"], [*rows, [*ratios, ""]])


def starts(paths: list[Path]) -> str:
    def row(path: Path) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as cache:
            cold, cached, theirs = (first_answer(name, path, cache) for name in ("tdsl", "tdsl", "onnxruntime"))
        yield from (duration(each["seconds"]) for each in (cold, cached, theirs))
        yield from (f"{each['megabytes']:.0f} MB" for each in (cold, cached, theirs))

    header = ["Model", "First answer, cold", "Cached", "ONNX Runtime", "Peak memory, cold", "Cached", "ONNX Runtime"]
    return table(header, [[path.stem, *row(path)] for path in paths])


def on_gpu(path: Path, batch: int = 32) -> str:
    """Kernel time on both sides, with the images already on the device."""
    import onnx
    import torch
    from gpu_timing import cuda_seconds, on_cuda, opencl_seconds, shared_card
    from model_runners import in_torch, with_batch

    import tdsl

    card, model = shared_card(), with_batch(onnx.load(path), batch)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, batched := Path(folder, path.name))
        ours: Any = partial(tdsl.compile(batched, target="opencl").main, tdsl.to_device(images))
        logits = ours().get()
    theirs = partial(in_torch(model, "cuda"), on_cuda(images))
    error = abs(logits - theirs().cpu().numpy()).max() / abs(logits).max()
    a, b = opencl_seconds(ours), cuda_seconds(theirs)
    row = [f"{path.stem}, batch {batch}, {card}", duration(a), duration(b), f"{b / a:.2f}x", f"{error:.0e}"]
    return table(["Model", "tdsl", "Eager PyTorch", "Speed", "Difference"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", type=some_of(tuple(INPUTS)), default=INPUTS, help=f"some of {','.join(INPUTS)}")
    parser.add_argument("--threads", type=some_of(("1", "2")), default=("1", "2"), help="1, 2 or both")
    parser.add_argument("--no-starts", action="store_true", help="leave out the cold compiles and the peak memory")
    parser.add_argument("--gpu", action="store_true", help="measure ResNet-18 on OpenCL instead")
    parser.add_argument("--write", action="store_true", help="put the results in the manual")
    options = parser.parse_args()
    if options.gpu:
        print(text := on_gpu(options.folder / "resnet18.onnx"))
        if options.write:
            publish("model", text, "gpu.md")
        return
    paths = [options.folder / f"{name}.onnx" for name in options.only]
    print(text := speeds(paths, list(map(int, options.threads))), flush=True)
    if not options.no_starts:
        print("", more := starts(paths), sep="\n")
        text += f"\n\n{more}"
    if options.write:
        publish("models", f"Measured by `python benchmarks/models.py FOLDER --write` on {processor()}.\n\n{text}")


if __name__ == "__main__":
    main()
