"""28 programs of scans, scatters, histograms, sorts, FFTs and math functions, written from the manual alone."""

import scipy.fft
from kit import *

GOAL = 1.5
SOS = signal.butter(4, 0.15, output="sos").astype("f4")
ONE, POLE = np.float32([1]), np.float32([1, -0.97])
HANN = signal.get_window("hann", 400).astype("f4")
frames = np.lib.stride_tricks.sliding_window_view


def distinct(*shape):
    """Scores from 0 to 1 with no ties, so that every library's order is the same."""
    return Recipe(lambda rng: (rng.permutation(np.prod(shape)).reshape(shape) / np.prod(shape)).astype("f4"))


def photo(*shape):
    """A dim u8 image, smooth but for its noise: neighbours fall in the same bins, as in a real one."""

    def make(rng):
        scene = cv2.resize(rng.uniform(20, 170, (9, 16, *shape[2:])), shape[1::-1])
        return (scene + rng.normal(0, 3, shape)).clip(0, 255).astype("u1")

    return Recipe(make)


def detections(rng):
    """2,100 boxes that crowd around 60 objects."""
    objects = np.hstack([rng.uniform(0, 560, (60, 2)), rng.uniform(30, 140, (60, 2))])
    boxes = objects[rng.integers(0, 60, 2100)] + rng.normal(0, 4, (2100, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).astype("f4")


def cv_suppress(boxes, scores, o):
    kept = cv2.dnn.NMSBoxes(np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), scores, 0.25, 0.45)[:100]
    o[: len(kept)], o[len(kept) :] = kept, -1
    return o


def cv_background(clip, o):
    o[:] = 0
    for frame in clip:
        cv2.accumulateWeighted(frame, o, 0.05)
    return o


@cache
def torch_gru(w, u, b):
    layer = torch.nn.GRU(len(w), len(u)).requires_grad_(False)
    layer.load_state_dict({"weight_ih_l0": w.T, "weight_hh_l0": u.T, "bias_ih_l0": b, "bias_hh_l0": 0 * b})
    return layer


def np_depth(pixel, z, o):
    o[:] = 100
    np.minimum.at(o, pixel, z)
    return o


def np_nearest(d, o):
    near = np.argpartition(d, 7, axis=1)[:, :8]
    return put(o, np.take_along_axis(near, np.take_along_axis(d, near, 1).argsort(1), 1))


def np_keep(points, o):
    mask = points[:, 2] > 0.2
    count = np.count_nonzero(mask)
    np.compress(mask, points, axis=0, out=o[0][:count])
    o[0][count:] = 0
    return o[0], np.int32(count)


def scipy_power(x, window, o):
    np.abs(scipy.fft.rfft(frames(x, 400)[::160] * window, overwrite_x=True), out=o)
    return np.square(o, out=o)


def torch_power(x, window, o):
    z = torch.fft.rfft(x.unfold(0, 400, 160) * window)
    return torch.mul(z.real, z.real, out=o).addcmul_(z.imag, z.imag)


def cv_spectrum(x, o):
    return np.log1p(np.abs(cv2.dft(x, flags=cv2.DFT_COMPLEX_OUTPUT).view("c8")[..., 0], out=o), out=o)


def np_srgb(x, o):
    np.power(x, 1 / 2.4, out=o)
    o *= 1.055
    o -= 0.055
    return np.multiply(x, 12.92, out=o, where=x <= 0.0031308)


def np_mu_law(x, o):
    np.log1p(np.multiply(np.abs(x, out=o), 255, out=o), out=o)
    return np.copysign(np.divide(o, 5.5451774, out=o), x, out=o)


CASES = [
    # Scans
    Case("fourth-order low-pass, 6x44100", """
def f(x, sos):
    def section(x, c):
        def step(z, v):
            y = c[0] * v + z[0]
            return (c[1] * v - c[4] * y + z[1], c[2] * v - c[5] * y), y
        return scan(step, (0.0, 0.0), x, axis=1)[1]
    return section(section(x, sos[0]), sos[1])
""", [f32(6, 44100), SOS], 1e-4, ("sos",), scipy=lambda x, sos, o: signal.sosfilt(sos, x)),
    Case("de-emphasis, mono 160001", """
def f(x):
    def step(last, v):
        y = v + 0.97 * last
        return y, y
    return scan(step, 0.0, x)[1]
""", [f32(160001)], 1e-5, scipy=lambda x, o: signal.lfilter(ONE, POLE, x)),
    Case("running background, 15 frames of 361x643", """
def f(clip):
    return scan(lambda mean, frame: (0.95 * mean + 0.05 * cast(frame, f32), None), 0.0, clip)[0]
""", [u8(15, 361, 643)], 1e-5, cv=cv_background),
    Case("peak hold of a spectrogram, 937x513", """
def f(x): return scan(lambda peak, v: (max(peak, v), max(peak, v)), 0.0, x)[1]
""", [f32(937, 513, lo=0)],
         numpy=lambda x, o: np.maximum.accumulate(x, axis=0, out=o), torch=lambda x, o: x.cummax(0).values),
    Case("noise suppressor's gru, 201x42 to 96", "def f(x, w, u, b): return gru(x, w, u, b)[0]",
         [f32(201, 42), f32(42, 288, lo=-0.2, hi=0.2), f32(96, 288, lo=-0.1, hi=0.1), f32(288)], 1e-4, ("w", "u", "b"),
         torch=lambda x, w, u, b, o: torch_gru(w, u, b)(x)[0]),
    Case("integral image, 721x1283",
         "def f(img): return pad(cumsum(cumsum(img, 1, dtype=s32), 0), ((1, 0), (1, 0)))", [u8(721, 1283)],
         cv=lambda img, o: cv2.integral(img, o, cv2.CV_32S)),
    Case("oscillator bank, 24x8001", "def f(step, gain): return gain * sin(cumsum(step, 1))",
         [f32(24, 8001, lo=0, hi=0.1), f32(24, 8001, lo=0)], 5e-3,
         numpy=lambda step, gain, o: np.multiply(np.sin(np.cumsum(step, 1, out=o), out=o), gain, out=o),
         torch=lambda step, gain, o: torch.cumsum(step, 1, out=o).sin_().mul_(gain)),
    # Scatters and histograms
    Case("superpixel sums, 50021x20 into 600",
         'def f(x, labels): return scatter(full((600, 20), 0, f32), labels, x, op="add")',
         [f32(50021, 20), s64(50021, lo=0, hi=600)], 1e-5,
         torch=lambda x, labels, o: o.zero_().index_add_(0, labels, x),
         torch_scatter=lambda x, labels, o: o.zero_().scatter_add_(0, labels[:, None].expand_as(x), x)),
    Case("depth buffer, 120011 points into 375x1242",
         'def f(pixel, z): return scatter(full((375 * 1242,), 100, f32), pixel, z, op="min")',
         [s64(120011, lo=0, hi=375 * 1242), f32(120011, lo=1, hi=80)],
         numpy=np_depth, torch=lambda pixel, z, o: o.fill_(100).scatter_reduce_(0, pixel, z, "amin")),
    Case("confusion matrix of 21 classes, 513x513",
         "def f(truth, guess): return reshape(bincount(cast(truth, s32) * 21 + cast(guess, s32), 441), (21, 21))",
         [u8(513, 513, hi=21), u8(513, 513, hi=21)],
         cv=lambda a, b, o: cv2.calcHist([a, b], [0, 1], None, [21, 21], [0, 21, 0, 21]).astype("i4"),
         numpy=lambda a, b, o: np.bincount((a * np.uint16(21) + b).ravel(), minlength=441).reshape(21, 21)),
    Case("histogram equalization, 767x1023", """
def f(img):
    cdf = cumsum(bincount(img, 256))
    first = reduce_min(select(cdf > 0, cdf, cdf[-1]))
    return cast(round(cast(cdf - first, f32) * (255 / cast(cdf[-1] - first, f32))), u8)[img]
""", [photo(767, 1023)], 1, cv=lambda img, o: cv2.equalizeHist(img, o)),
    Case("colour histogram of 8x8x8, 481x641", """
def f(img):
    c = cast(img >> 5, s32)
    return reshape(bincount(c[..., 0] * 64 + c[..., 1] * 8 + c[..., 2], 512), (8, 8, 8))
""", [photo(481, 641, 3)], cv=lambda img, o: cv2.calcHist([img], [0, 1, 2], None, [8] * 3, [0, 256] * 3).astype("i4")),
    Case("depth histogram of 80 bins, 424x512", """
import numpy as np
def f(depth): return np.histogram(depth, 80, (0, 10))[0]
""", [f32(424, 512, lo=0.3, hi=9.5)], 2,
         numpy=lambda x, o: np.histogram(x, 80, (0, 10))[0],
         cv=lambda x, o: cv2.calcHist([x], [0], None, [80], [0, 10]).ravel().astype("i8"),
         torch=lambda x, o: torch.histc(x, 80, 0, 10).long()),
    # Sorts and selection
    Case("trimmed mean of each band, 257x311", "def f(x): return reduce_mean(sort(x)[:, 31:-31], 1)",
         [f32(257, 311, lo=0)], 1e-5, numpy=lambda x, o: np.sort(x)[:, 31:-31].mean(1, out=o)),
    Case("ranking of 25200 scores", "def f(scores): return argsort(-scores)", [distinct(25200)],
         numpy=lambda x, o: np.argsort(-x), torch=lambda x, o: x.argsort(descending=True),
         cv=lambda x, o: cv2.sortIdx(x[None], cv2.SORT_EVERY_ROW | cv2.SORT_DESCENDING)[0]),
    Case("40 best tokens, 4x51865", "def f(logits): return top_k(logits, 40)", [distinct(4, 51865)],
         torch=lambda x, o: tuple(x.topk(40))),
    Case("8 nearest neighbours, 1021x1021", "def f(d): return top_k(-d, 8)[1]", [distinct(1021, 1021)],
         torch=lambda d, o: d.topk(8, largest=False).indices, numpy=np_nearest),
    Case("median of 7 exposures, u16 241x323", "def f(burst): return median(burst, 0)", [u16(7, 241, 323, hi=4096)],
         numpy=lambda x, o: np.sort(x, 0)[3], torch=lambda x, o: x.view(torch.int16).median(0).values),
    Case("5x5 median of depth, u16 481x849", "def f(depth): return median_filter(depth, 5)", [u16(481, 849, hi=8000)],
         cv=lambda x, o: cv2.medianBlur(x, 5, o)),
    Case("click removal, median of 21 on 96001", "def f(x): return median_filter(x, 21)", [f32(96001)],
         scipy=lambda x, o: ndimage.median_filter(x, 21, output=o, mode="nearest")),
    Case("points above the ground, 100003x4",
         "def f(points): return compress(points[:, 2] > 0.2, points, points.shape[0])", [f32(100003, 4)], numpy=np_keep),
    Case("suppression of 2100 crowded boxes",
         "def f(boxes, scores): return non_max_suppression(boxes, scores, 100, 0.45, 0.25)[0]",
         [Recipe(detections), distinct(2100)], cv=cv_suppress),
    # Fourier transforms
    Case("speech power spectrogram, 400 by 160", """
def f(x, window):
    re, im = rfft(windows(x, 400, 160) * window)
    return re * re + im * im
""", [f32(160000), HANN], 1e-5, ("window",), scipy=scipy_power, torch=torch_power),
    Case("autocorrelation for pitch, 173x1024", """
def f(x):
    re, im = rfft(pad(x, ((0, 0), (0, 1024))))
    return irfft(re * re + im * im, 0)[:, :600]
""", [f32(173, 1024)], 1e-5,
         scipy=lambda x, o: scipy.fft.irfft((z := scipy.fft.rfft(x, 2048)) * z.conj())[:, :600],
         torch=lambda x, o: torch.fft.irfft((z := torch.fft.rfft(x, 2048)) * z.conj())[:, :600]),
    Case("log spectrum of an image, 360x480", """
import numpy as np
def f(img): return np.log1p(np.abs(np.fft.fft2(img)))
""", [f32(360, 480)], 1e-4,
         scipy=lambda x, o: np.log1p(np.abs(scipy.fft.fft2(x), out=o), out=o), cv=cv_spectrum,
         torch=lambda x, o: torch.fft.fft2(x).abs().log1p_()),
    # Math functions
    Case("polar to Cartesian, 64x2083", "def f(r, angle): return r * cos(angle), r * sin(angle)",
         [f32(64, 2083, lo=1, hi=80), f32(64, 2083, lo=0, hi=6.28)], 1e-5,
         numpy=lambda r, a, o: (np.multiply(np.cos(a, out=o[0]), r, out=o[0]),
                                np.multiply(np.sin(a, out=o[1]), r, out=o[1])),
         cv=lambda r, a, o: cv2.polarToCart(r, a, *o)),
    Case("linear to sRGB, 483x645x3",
         "def f(x): return select(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)",
         [f32(483, 645, 3, lo=0)], 1e-5, numpy=np_srgb,
         torch=lambda x, o: torch.where(x <= 0.0031308, 12.92 * x, x.pow(1 / 2.4).mul_(1.055).sub_(0.055), out=o)),
    Case("mu-law companding, 2x220501", "def f(x): return sign(x) * log1p(255 * abs(x)) / 5.5451774",
         [f32(2, 220501)], 1e-5, numpy=np_mu_law,
         torch=lambda x, o: torch.abs(x, out=o).mul_(255).log1p_().div_(5.5451774).copysign_(x)),
]  # fmt: skip
