"""Sorts, selections and Fourier transforms, over lengths, types and axes."""

import scipy.fft
from kit import *

GOAL = 1.5


def sorts(name, x, axis=-1):
    peers = {"numpy": lambda x, o: np.sort(x, axis), "stable": lambda x, o: np.sort(x, axis, kind="stable")}
    return Case(f"sort_{name}", f"def f(x): return sort(x, {axis})", [x], **peers)


def order(name, x):
    return Case(
        f"argsort_{name}",
        "def f(x): return argsort(x)",
        [x],
        stable=lambda x, o: np.argsort(x, kind="stable"),
        numpy=lambda x, o: np.argsort(x),
        torch=lambda x, o: torch.argsort(x, stable=True),
    )


def best(k, name, x, axis=-1):
    def in_numpy(x, o):
        greatest = np.moveaxis(np.partition(x, -k, axis), axis, -1)[..., -k:]
        return np.moveaxis(np.sort(greatest)[..., ::-1], -1, axis)

    source = f"def f(x): return top_k(x, {k}, {axis})[0]"
    return Case(f"top{k}_{name}", source, [x], torch=lambda x, o: torch.topk(x, k, axis)[0], numpy=in_numpy)


def middle(name, x, axis=None, tol=0):
    def by_sorting(x, o):
        ranked = np.moveaxis(np.sort(x, axis), axis or 0, 0)
        n = len(ranked)
        return ranked[n // 2] if n % 2 else (ranked[n // 2 - 1] + ranked[n // 2]) / 2

    source = f"def f(x): return median(x, {axis})"
    return Case(f"median_{name}", source, [x], tol, numpy=lambda x, o: np.median(x, axis), sorting=by_sorting)


def filtered(side, name, x, opencv=True):
    peers = {"opencv": lambda x, o: cv2.medianBlur(x, side, dst=o)}
    peers = peers if opencv else {"scipy": lambda x, o: ndimage.median_filter(x, side, mode="nearest", output=o)}
    return Case(f"filter{side}_{name}", f"def f(x): return median_filter(x, {side})", [x], **peers)


def parts(z):
    return z.real, z.imag


def real(name, x, axis=-1):
    return Case(
        f"rfft_{name}",
        f"def f(x): return rfft(x, {axis})",
        [x],
        1e-5,
        scipy=lambda x, o: parts(scipy.fft.rfft(x, axis=axis)),
        torch=lambda x, o: parts(torch.fft.rfft(x, dim=axis)),
    )


def as_complex(x):
    """Interleaved, which the peers take without a copy."""
    return x.view(np.complex64)[..., 0]


def complex_(*shape):
    return Case(
        f"fft_{'x'.join(map(str, shape))}",
        "def f(x): return fft(x[..., 0], x[..., 1])",
        [f32(*shape, 2)],
        1e-5,
        scipy=lambda x, o: parts(scipy.fft.fft(as_complex(x))),
        torch=lambda x, o: parts(torch.fft.fft(torch.view_as_complex(x))),
    )


def inverse(rows, n):
    return Case(
        f"irfft_{rows}x{n}",
        "def f(x): return irfft(x[..., 0], x[..., 1])",
        [f32(rows, n // 2 + 1, 2)],
        1e-5,
        scipy=lambda x, o: scipy.fft.irfft(as_complex(x)),
        torch=lambda x, o: torch.fft.irfft(torch.view_as_complex(x)),
    )


def log_mel(samples, n, hop, bands):
    source = f"""
def f(x, window, bank):
    re, im = rfft(windows(x, {n}, {hop}) * window)
    return log((re * re + im * im) @ bank + 1e-6)
"""

    def in_scipy(x, window, bank, o):
        z = scipy.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, n)[::hop] * window)
        return np.log((z.real**2 + z.imag**2) @ bank + np.float32(1e-6), out=o)

    def in_torch(x, window, bank, o):
        z = torch.fft.rfft(x.unfold(0, n, hop) * window)
        return torch.log((z.real**2 + z.imag**2) @ bank + 1e-6, out=o)

    inputs = [f32(samples), f32(n, lo=0), f32(n // 2 + 1, bands, lo=0)]
    return Case(f"log_mel_{n}", source, inputs, 1e-5, ("window", "bank"), scipy=in_scipy, torch=in_torch)


CASES = [
    *(sorts(f"{rows}x{n}", f32(rows, n)) for rows, n in [(30000, 4), (8000, 25), (4000, 50), (2000, 100), (800, 256)]),
    *(sorts(f"{rows}x{n}", f32(rows, n)) for rows, n in [(400, 300), (200, 1000), (20, 5000)]),
    sorts("1000", f32(1000)),
    sorts("100000", f32(100000)),
    sorts("1000000", f32(1000000)),
    sorts("s32_100000", s32(100000)),
    sorts("u8_100000", u8(100000)),
    sorts("u8_rows", u8(500, 640)),
    sorts("s16_rows", s16(1000, 128)),
    sorts("f64_rows", f64(1000, 128)),
    sorts("columns_7", f32(7, 40000), 0),
    sorts("columns_100", f32(100, 2000), 0),
    order("10000x16", f32(10000, 16)),
    order("1000x100", f32(1000, 100)),
    order("8400", f32(8400)),
    order("100000", f32(100000)),
    order("u8_100000", u8(100000)),
    best(2, "20000x8", f32(20000, 8)),
    best(3, "2000x80", f32(2000, 80)),
    best(10, "256x1000", f32(256, 1000)),
    best(50, "8x32000", f32(8, 32000)),
    best(100, "100000", f32(100000)),
    best(300, "8400", f32(8400)),
    best(1000, "200000", f32(200000)),
    best(3, "channels", f32(21, 128, 128), 0),
    middle("frames", u8(5, 480, 640), 0),
    middle("rows_31", f32(5000, 31), -1),
    middle("rows_101", f32(2000, 101), -1),
    middle("rows_1000", f32(200, 1000), -1, 1e-6),
    middle("columns", f32(1001, 64), 0),
    middle("all", f32(480, 640), None, 1e-6),
    middle("all_u8", u8(481, 641)),
    filtered(3, "u8", u8(720, 1280)),
    filtered(3, "rgb", u8(480, 640, 3)),
    filtered(5, "rgb", u8(480, 640, 3)),
    filtered(3, "f32", f32(480, 640)),
    filtered(5, "f32", f32(480, 640)),
    filtered(5, "u16", u16(480, 640)),
    filtered(7, "u8", u8(480, 640)),
    filtered(9, "u8", u8(480, 640)),
    filtered(15, "u8", u8(480, 640)),
    filtered(9, "signal", f32(100000), False),
    filtered(51, "signal", f32(100000), False),
    *(real(f"{rows}x{n}", f32(rows, n)) for rows, n in [(8000, 16), (2000, 64), (500, 256), (200, 480), (200, 1000)]),
    *(real(f"{rows}x{n}", f32(rows, n)) for rows, n in [(100, 1024), (64, 2048), (200, 441), (200, 257)]),
    real("4096", f32(4096)),
    real("48000", f32(48000)),
    real("65536", f32(65536)),
    real("1048576", f32(1 << 20)),
    real("columns", f32(256, 500), 0),
    real("f64", f64(200, 512)),
    *(complex_(*shape) for shape in [(2000, 64), (500, 128), (200, 360), (100, 1024), (16, 4096), (65536,)]),
    inverse(300, 512),
    inverse(300, 400),
    Case(
        "fft_image",
        "def f(x): return fft(*rfft(x), 0)",
        [f32(480, 640)],
        1e-5,
        scipy=lambda x, o: parts(scipy.fft.rfft2(x)),
        torch=lambda x, o: parts(torch.fft.rfft2(x)),
    ),
    log_mel(160000, 400, 160, 80),
    log_mel(220500, 1024, 256, 128),
]
