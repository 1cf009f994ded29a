"""The programs of survey/tables/sequences.py, at their own sizes and at large ones. A lone recurrence is left out."""

import torchaudio
import torchvision
from gpu_kit import *

GOALS = 1.0, 0.5
BIQUAD = """
def step(z, x):
    y = 0.2 * x + z[0]
    return (0.4 * x + 0.5 * y + z[1], 0.2 * x - 0.3 * y), y
def f(x): return scan(step, (0.0, 0.0), x, axis=-1)[1]
"""
SUPPRESSION = """
def f(corners, sides, scores):
    return non_max_suppression(concatenate([corners, corners + sides], 1), scores, 100, 0.5, 0.5)[0]
"""


@cache
def sections(device):
    return torch.tensor([1, -0.5, 0.3], device=device), torch.tensor([0.2, 0.4, 0.2], device=device)


def bordered(x, width):
    return nn.pad(x[None, None], (width,) * 4, mode="replicate")


def compressed(x, floor, size):
    found = x[x > floor][:size]
    return nn.pad(found, (0, size - len(found)))


def suppressed(corners, sides, scores):
    return torchvision.ops.nms(torch.cat([corners, corners + sides], 1), scores, 0.5)[:100]


def boxed(x, side):
    return nn.avg_pool2d(nn.avg_pool2d(bordered(x, side // 2).float(), (1, side), 1), (side, 1), 1)[0, 0].round().byte()


for shape in (16, 4800), (4096, 4800):
    close("biquad_{}x{}".format(*shape), BIQUAD, [f32(*shape)],
          lambda x: torchaudio.functional.lfilter(x, *sections(x.device), clamp=False))
for shape in (720, 1280), (2160, 3840):
    size = "{}x{}".format(*shape)
    add(f"integral_{size}", "def f(x: u8[H, W]): return cumsum(cumsum(x, 1, dtype=s32), 0)", [u8(*shape)],
        lambda x: x.cumsum(1, dtype=torch.int32).cumsum(0, dtype=torch.int32))
    add(f"histogram_{size}", "def f(x: u8[H, W]): return bincount(x, 256)", [u8(*shape)],
        lambda x: torch.bincount(x.view(-1), minlength=256), lambda x: torch.histc(x.float(), 256, 0, 256))
    add(f"median5_{size}", "def f(x): return median_filter(x, 5)", [u8(*shape)],
        lambda x: bordered(x, 2)[0, 0].unfold(0, 5, 1).unfold(1, 5, 1).flatten(2).median(-1)[0])
    add(f"box31_{size}", "def f(x): return box_filter(x, 31)", [u8(*shape)], partial(boxed, side=31), tolerance=1)
for shape in (300, 512), (300, 400), (30000, 512), (30000, 400):
    close("power_{}x{}".format(*shape), "def f(x: f32[T, N]):\n re, im = rfft(x)\n return re * re + im * im", [f32(*shape)],
          lambda x: torch.fft.rfft(x).abs().square_(), lambda x: (z := torch.fft.rfft(x)).real.square().addcmul_(z.imag, z.imag))
for shape in (20000, 9), (2000000, 9), (4096, 1000), (1, 1000000):
    add("sort_{}x{}".format(*shape), "def f(x): return sort(x)", [f32(*shape)], lambda x: x.sort()[0])
for k, *shape in (5, 64, 1000), (5, 8192, 1000), (50, 8, 32000):
    add("top{}_{}x{}".format(k, *shape), f"def f(x): return top_k(x, {k})[0]", [f32(*shape)], lambda x, k=k: x.topk(k)[0])
for n in 100000, 1 << 25:
    close(f"log1p_{n}", "def f(x): return log1p(x)", [f32(n, low=0, high=9)], torch.log1p)
    close(f"orientation_{n}", "def f(y, x): return atan2(y, x)", [f32(n)] * 2, torch.atan2)
for rows, updates in (500, 8000), (50000, 400000):
    close(f"add_{updates}_rows_to_{rows}", "def f(x, i, u): return scatter(x, i, u, op='add')",
          [f32(rows, 64), s64(updates, low=0, high=rows), f32(updates, 64)], lambda x, i, u: torch.index_add(x, 0, i, u))
for size, n, floor in (500000, 500000, 0.0), (1000, 500000, 0.998):
    add(f"compress_{size}_of_{n}", f"def f(x): return compress(x > {floor}, x, {size})[0]", [f32(n)],
        partial(compressed, floor=floor, size=size))
add("suppression_1000", SUPPRESSION, [f32(1000, 2, low=0, high=600), f32(1000, 2, low=20, high=120), f32(1000, low=0)], suppressed)
