"""Times f32 products against cuBLAS, and ResNet's convolutions at batch 32 against cuDNN, both with TF32 off.

python benchmarks/gpu_contractions.py [--only REGEX]. A full run writes its table into docs/gpu.md. It needs PyTorch
with CUDA, and exits with 1 unless each product reaches 0.8 of its peer's speed and each convolution 0.6. Each result
must have the bits that the CPU gives, and be close to PyTorch's.
"""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gpu_timing import cuda_seconds, on_cuda, opencl_seconds, shared_card
from pages import publish, table
from timing import duration

import tdsl

PRODUCT_GOAL, CONVOLUTION_GOAL = 0.8, 0.6
BATCH, TOLERANCE = 32, 1e-3  # of the largest result. cuDNN may use Winograd's method, which rounds more.
SOURCE = """
def product(a: f32[M, K], b: f32[K, N]):
    return a @ b

def layer(x: f32[N, H, W, C], w: f32[R, S, C, K], stride: int, padding: int):
    return conv(x, w, stride=stride, padding=padding)
"""
# Every layer of ResNet-18, then the 1x1 layers within ResNet-50's blocks: side, channels, kernels, window, stride.
LAYERS = [
    *((224, 3, 64, 7, 2), (56, 64, 64, 3, 1), (28, 128, 128, 3, 1), (14, 256, 256, 3, 1), (7, 512, 512, 3, 1)),
    *((side, c, 2 * c, window, 2) for side, c in ((56, 64), (28, 128), (14, 256)) for window in (3, 1)),
    *((side, c, 4 * c, 1, 1) for side, c in ((56, 64), (28, 128), (14, 256), (7, 512))),
    *((side, 4 * c, c, 1, 1) for side, c in ((56, 64), (28, 128), (14, 256), (7, 512))),
]
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


class Case(NamedTuple):
    function: str
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    options: dict[str, int]
    peers: Callable[..., list[Callable[[], Any]]]  # from the two operands and the options; the fastest counts
    goal: float


class Timing(NamedTuple):
    name: str
    operations: int
    ours: float
    theirs: float

    @property
    def share(self) -> float:
        return self.theirs / self.ours

    def cells(self) -> list[str]:
        rate = f"{self.operations / self.ours * 1e-12:.1f}"
        return [self.name, duration(self.ours), rate, duration(self.theirs), f"{self.share:.2f}x"]


def cublas(a: Any, b: Any) -> list[Callable[[], Any]]:
    return [partial(torch.matmul, a, b)]


def cudnn(x: Any, w: Any, **options: int) -> list[Callable[[], Any]]:
    """In either layout, which is made beforehand. The result is a view with its channels last."""

    def run(x: Any, w: Any) -> Any:
        return torch.nn.functional.conv2d(x, w, **options).permute(0, 2, 3, 1)

    planar = x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)
    layouts = torch.contiguous_format, torch.channels_last
    return [partial(run, *(each.contiguous(memory_format=layout) for each in planar)) for layout in layouts]


CASES = {
    **{
        f"{n} x {n} x {n}": Case("product", ((n, n), (n, n)), {}, cublas, PRODUCT_GOAL)
        for n in (1024, 2048, 3000, 4096)
    },
    **{
        f"{window}x{window} by {stride} on {side}x{side}, {c} to {k}": Case(
            "layer",
            ((BATCH, side, side, c), (window, window, c, k)),
            {"stride": stride, "padding": window // 2},
            cudnn,
            CONVOLUTION_GOAL,
        )
        for side, c, k, window, stride in LAYERS
    },
}


def measure(name: str) -> Timing:
    case, random = CASES[name], np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32) for shape in case.shapes)
    on_gpu, on_cpu = (getattr(tdsl.compile(SOURCE, target), case.function) for target in ("opencl", "cpu"))
    run = partial(on_gpu, *map(tdsl.to_device, (a, b)), **case.options)
    result, peers = run().get(), case.peers(on_cuda(a), on_cuda(b), **case.options)
    if result.tobytes() != on_cpu(a, b, **case.options).tobytes():
        raise AssertionError(f"{name}: the GPU's bits are not the CPU's")
    if any(abs(peer().cpu().numpy() - result).max() > TOLERANCE * abs(result).max() for peer in peers):
        raise AssertionError(f"{name}: tdsl and PyTorch disagree")
    operations = 2 * result.size * b.size // b.shape[-1]
    return Timing(name, operations, opencl_seconds(run), min(map(cuda_seconds, peers)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX")
    names = list(filter(re.compile(parser.parse_args().only).search, CASES))
    card, timings = shared_card(), []
    for name in names:
        timings.append(measure(name))
        print(*timings[-1].cells(), sep="  ", flush=True)
    if names == list(CASES):
        rows = table(["Contraction", "tdsl", "TFLOP/s", "PyTorch", "Lead"], [each.cells() for each in timings])
        publish("contractions", f"{card}, PyTorch {torch.__version__}.\n\n{rows}", "gpu.md")
    return int(any(each.share < CASES[each.name].goal for each in timings))


if __name__ == "__main__":
    sys.exit(main())
