"""28 programs of scans, scatters, sorts, transforms and everyday math, written from the manual alone."""

from kit import *
from scipy import fft

GOAL = 1.5
SOS = signal.butter(4, 0.08, "highpass", output="sos").astype("f4")


def detections(rng):
    """(x, y, width, height) of 2,100 candidates around 35 objects."""
    objects = np.hstack([rng.uniform(0, 560, (35, 2)), rng.uniform(30, 140, (35, 2))])
    return (objects[rng.integers(0, 35, 2100)] + rng.normal(0, 4, (2100, 4))).astype("f4")


def scene(height, width):
    """A smooth grey image with sensor noise, whose neighbours often share a value."""
    def make(rng):
        smooth = cv2.resize(rng.uniform(30, 210, (9, 13)), (width, height), interpolation=cv2.INTER_CUBIC)
        return (smooth + rng.normal(0, 2, smooth.shape)).clip(0, 255).astype("u1")
    return Recipe(make)


def superpixels(rng):
    return cv2.resize(np.arange(600, dtype="i4").reshape(20, 30), (853, 481), interpolation=cv2.INTER_NEAREST)


def distinct(*shape):
    """Scores with no ties, so that every library gives the same positions."""
    return Recipe(lambda rng: (rng.permutation(np.prod(shape)) / np.prod(shape)).astype("f4").reshape(shape))


def suppress(boxes, scores, o):
    kept = cv2.dnn.NMSBoxes(boxes, scores, 0.3, 0.5)[:100]
    o[:] = -1
    o[: len(kept)] = kept
    return o


def fill(o, rows):
    o[0][: len(rows)], o[0][len(rows) :], o[1][...] = rows, 0, len(rows)
    return o


def scatter_at(ufunc, start, indices, values, o):
    o.fill(start)
    ufunc.at(o, indices, values)
    return o


def numpy_top(x, k):
    at = np.argpartition(x, -k, -1)[..., -k:]
    at = np.take_along_axis(at, np.argsort(-np.take_along_axis(x, at, -1), -1), -1)
    return np.take_along_axis(x, at, -1), at


def numpy_deviation(x, o):
    middle = x.shape[1] // 2
    return np.partition(np.abs(x - np.partition(x, middle, 1)[:, middle, None]), middle, 1)[:, middle]


def phase_transform(lib, a, b):
    cross = lib.rfft(a) * lib.rfft(b).conj()
    return lib.irfft(cross / (abs(cross) + 1e-6))


def scipy_spectrogram(x, w, o):
    z = fft.rfft(np.lib.stride_tricks.sliding_window_view(x, 960)[::480] * w)
    return 10 * np.log10(z.real**2 + z.imag**2 + 1e-2)


def torch_spectrogram(x, w, o):
    z = torch.fft.rfft(x.unfold(0, 960, 480) * w)
    return z.real.square().addcmul_(z.imag, z.imag).add_(1e-2).log10_().mul_(10)


CASES = [
    # Scans and running sums
    Case("rumble filter on six channels", """def f(x: f32[C, T], sos: f32[2, 6]):
    def section(c, z, v):
        y = c[0] * v + z[0]
        return (c[1] * v - c[4] * y + z[1], c[2] * v - c[5] * y), y
    def step(z, v):
        first, u = section(sos[0], z[:2], v)
        second, y = section(sos[1], z[2:], u)
        return first + second, y
    return scan(step, (0.0, 0.0, 0.0, 0.0), x, axis=1)[1]""", [f32(6, 22050), SOS], 1e-4, ("sos",),
         scipy=lambda x, sos, o: signal.sosfilt(sos, x)),
    Case("de-emphasis of mono speech", """def f(x):
    def step(last, v):
        y = v + 0.85 * last
        return y, y
    return scan(step, 0.0, x)[1]""", [f32(80021)], 1e-5,
         scipy=lambda x, o: signal.lfilter(np.float32([1]), np.float32([1, -0.85]), x)),
    Case("noise floor as a running minimum", """def f(power):
    def step(low, frame):
        low = min(low, frame)
        return low, low
    return scan(step, power[0], power)[1]""", [f32(751, 257, lo=0)],
         numpy=lambda x, o: np.minimum.accumulate(x, 0, out=o), torch=lambda x, o: torch.cummin(x, 0)[0]),
    Case("summed-area table", "def f(img): return cumsum(cumsum(img, 1, dtype=s32), 0)", [u8(601, 803)],
         opencv=lambda x, o: cv2.integral(x)[1:, 1:]),
    Case("delta-coded stereo samples", "def f(d): return cumsum(d, 0, dtype=s16)", [s16(96001, 2, lo=-40, hi=41)],
         numpy=lambda d, o: np.cumsum(d, 0, "i2", o), torch=lambda d, o: torch.cumsum(d, 0, dtype=d.dtype, out=o)),
    Case("light left along rays", "def f(density): return cumprod(exp(-0.05 * density), 1)", [f32(4099, 96, lo=0)],
         1e-5, numpy=lambda x, o: np.cumprod(np.exp(-0.05 * x), 1, out=o),
         torch=lambda x, o: torch.cumprod((x * -0.05).exp_(), 1, out=o)),
    # Scatters and histograms
    Case("depth buffer from lidar points",
         "def f(pixel, depth): return scatter(full((375 * 621,), 100, f32), pixel, depth, op='min')",
         [s64(118003, lo=0, hi=375 * 621), f32(118003, lo=1, hi=80)],
         numpy=lambda i, z, o: scatter_at(np.minimum, 100, i, z, o),
         torch=lambda i, z, o: o.fill_(100).scatter_reduce_(0, i, z, "amin")),
    Case("features summed into pillars",
         "def f(cell, x): return scatter(full((2500, 24), 0, f32), cell, x, op='add')",
         [s64(30011, lo=0, hi=2500), f32(30011, 24)], 1e-5,
         torch=lambda i, x, o: o.zero_().index_add_(0, i, x),
         torch_scatter=lambda i, x, o: o.zero_().scatter_add_(0, i[:, None].expand_as(x), x)),
    Case("mean brightness of superpixels", """def f(labels, x):
    return scatter(full((600,), 0, f32), labels, x, op="add") / cast(bincount(labels, 600), f32)""",
         [Recipe(superpixels), f32(481, 853, lo=0)], 1e-4,
         numpy=lambda k, x, o: np.bincount(k.ravel(), x.ravel(), 600) / np.bincount(k.ravel(), minlength=600),
         torch=lambda k, x, o: torch.bincount(k.ravel(), x.ravel(), 600) / torch.bincount(k.ravel(), minlength=600)),
    Case("histogram of a raw green plane", "def f(raw): return bincount(raw[::2, 1::2] >> 2, 1024)",
         [u16(1232, 1640, hi=4096)],
         numpy=lambda x, o: np.bincount((x[::2, 1::2] >> 2).ravel(), minlength=1024),
         opencv=lambda x, o: cv2.calcHist([x[::2, 1::2]], [0], None, [1024], [0, 4096]).ravel()),
    Case("joint histogram of two frames",
         "def f(a, b): return reshape(bincount(cast(a >> 3, s32) * 32 + cast(b >> 3, s32), 1024), (32, 32))",
         [scene(577, 721), scene(577, 721)],
         opencv=lambda a, b, o: cv2.calcHist([a, b], [0, 1], None, [32, 32], [0, 256, 0, 256])),
    Case("equalized night frame", """def f(img):
    below = cumsum(bincount(img, 256))
    first = below[reduce_min(img)]
    return cast(round(cast(below - first, f32) * 255 / cast(below[-1] - first, f32)), u8)[img]""",
         [scene(769, 1025)], 1, opencv=lambda x, o: cv2.equalizeHist(x, o)),
    # Sorts and selection
    Case("trimmed mean of eleven exposures", "def f(x): return reduce_mean(sort(x, 0)[2:-2], 0)",
         [f32(11, 181, 243, lo=0)], 1e-5, numpy=lambda x, o: np.sort(x, 0)[2:-2].mean(0, out=o),
         torch=lambda x, o: x.sort(0)[0][2:-2].mean(0)),
    Case("sorted activations for calibration", "def f(x): return sort(abs(x))", [f32(48, 3025)],
         numpy=lambda x, o: (np.abs(x, out=o).sort(), o)[1]),
    Case("splats in order of depth", "def f(z): return argsort(z)", [distinct(50021)],
         numpy=lambda z, o: np.argsort(z), torch=lambda z, o: torch.argsort(z)),
    Case("best 300 of a detector's scores", "def f(x): return top_k(x, 300)", [distinct(900 * 91)],
         numpy=lambda x, o: numpy_top(x, 300), torch=lambda x, o: torch.topk(x, 300)),
    Case("eight best tokens of each frame", "def f(x): return top_k(x, 8)", [distinct(373, 501)],
         torch=lambda x, o: torch.topk(x, 8), numpy=lambda x, o: numpy_top(x, 8)),
    Case("median absolute deviation of channels", "def f(x): return median(abs(x - median(x, 1, True)), 1)",
         [f32(19, 7501)], 1e-6, numpy=numpy_deviation,
         torch=lambda x, o: (x - x.median(1, True)[0]).abs_().median(1)[0]),
    Case("5x5 median of a depth map", "def f(depth): return median_filter(depth, 5)", [u16(424, 513, hi=8000)],
         opencv=lambda x, o: cv2.medianBlur(x, 5, o)),
    Case("points above the ground", "def f(p: f32[N, 4]): return compress(p[:, 2] > 0.3, p, N)", [f32(69127, 4)],
         numpy=lambda p, o: fill(o, np.compress(p[:, 2] > 0.3, p, 0))),
    Case("suppression of clustered boxes", """def f(boxes, scores):
    corners = concatenate((boxes[:, :2], boxes[:, :2] + boxes[:, 2:]), 1)
    return non_max_suppression(corners, scores, 100, 0.5, 0.3)[0]""", [Recipe(detections), distinct(2100)],
         opencv=suppress),
    # Fourier transforms
    Case("spectrogram in decibels at 48 kHz", """def f(x, w):
    re, im = rfft(windows(x, 960, 480) * w)
    return 10 * log10(re * re + im * im + 1e-2)""", [f32(144000), np.hanning(960).astype("f4")], 1e-4, ("w",),
         scipy=scipy_spectrogram, torch=torch_spectrogram),
    Case("delays between microphone pairs", """def f(a, b):
    re, im = rfft(b)
    re, im = complex_mul(rfft(a), (re, -im))
    size = hypot(re, im) + 1e-6
    return irfft(re / size, im / size)""", [f32(21, 4096), f32(21, 4096)], 1e-3,
         scipy=lambda a, b, o: phase_transform(fft, a, b), torch=lambda a, b, o: phase_transform(torch.fft, a, b)),
    Case("deblurring in the frequency domain", """import numpy as np
def f(img, gain): return np.fft.irfft2(np.fft.rfft2(img) * gain)""", [f32(270, 480), f32(270, 241, lo=0)], 1e-4,
         ("gain",), scipy=lambda x, g, o: fft.irfft2(fft.rfft2(x) * g, overwrite_x=True),
         torch=lambda x, g, o: torch.fft.irfft2(torch.fft.rfft2(x).mul_(g))),
    # Everyday math
    Case("mu-law companding", "def f(x): return copysign(log1p(255 * abs(x)) * 0.18033688, x)", [f32(220501)], 1e-5,
         numpy=lambda x, o: np.copysign(np.log1p(255 * np.abs(x)) * 0.18033688, x, out=o),
         torch=lambda x, o: torch.abs(x, out=o).mul_(255).log1p_().mul_(0.18033688).copysign_(x)),
    Case("display gamma of a linear frame", "def f(x): return x ** (1 / 2.4)", [f32(361, 641, 3, lo=0)], 1e-5,
         numpy=lambda x, o: np.power(x, 1 / 2.4, out=o), opencv=lambda x, o: cv2.pow(x, 1 / 2.4, o),
         torch=lambda x, o: torch.pow(x, 1 / 2.4, out=o)),
    Case("spectrum from magnitude and phase", "def f(m, phase): return m * cos(phase), m * sin(phase)",
         [f32(431, 513, lo=0), f32(431, 513, lo=-3.14, hi=3.14)], 1e-5,
         numpy=lambda m, p, o: tuple(np.multiply(g(p, out=v), m, out=v) for g, v in ((np.cos, o[0]), (np.sin, o[1]))),
         opencv=lambda m, p, o: cv2.polarToCart(m, p, *o)),
    Case("azimuth and elevation of a sweep", "def f(p): return atan2(p[1], p[0]), atan2(p[2], hypot(p[0], p[1]))",
         [f32(3, 124667, lo=-60, hi=60)], 1e-5,
         numpy=lambda p, o: (np.arctan2(p[1], p[0], out=o[0]),
                             np.arctan2(p[2], np.sqrt(p[0] * p[0] + p[1] * p[1]), out=o[1])),
         torch=lambda p, o: (torch.atan2(p[1], p[0], out=o[0]), torch.atan2(p[2], torch.hypot(p[0], p[1]), out=o[1]))),
]  # fmt: skip
