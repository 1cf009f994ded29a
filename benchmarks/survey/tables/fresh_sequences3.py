"""28 scans, scatters, histograms, sorts, FFTs and math functions beside libraries, written from the manual alone."""

from kit import *
from scipy import fft

GOAL = 1.5
SECTIONS = signal.butter(3, (300, 3400), "bandpass", fs=16000, output="sos").astype("f4")
HANN = signal.get_window("hann", 400).astype("f4")
POLE = np.float32([1]), np.float32([1, -0.97])


def distinct(*shape, lo=0, hi=1):
    """Scores with no ties, so that an unstable sort gives the same positions."""
    return Recipe(lambda rng: rng.permutation(np.linspace(lo, hi, np.prod(shape), dtype="f4")).reshape(shape))


def photo(*shape):
    """A dim, smooth image with noise: as in a real one, neighbours fall in nearby bins."""

    def make(rng):
        scene = cv2.resize(rng.uniform(30, 170, (9, 12, *shape[2:])), shape[1::-1])
        return (scene + rng.normal(0, 4, shape)).clip(0, 255).astype("u1")

    return Recipe(make)


def labels(height, width, classes):
    """A segmentation: patches of one class."""
    patches = u8(23, 31, hi=classes)
    return Recipe(lambda rng: cv2.resize(patches.make(rng), (width, height), interpolation=cv2.INTER_NEAREST))


def detections(rng):
    """2,100 boxes as (x, y, width, height), around 60 objects."""
    objects = np.hstack([rng.uniform(0, 560, (60, 2)), rng.uniform(30, 120, (60, 2))])
    return (objects[rng.integers(0, 60, 2100)] + rng.normal(0, 3, (2100, 4))).astype("f4")


def background_cv(frames, o):
    o[...] = 0
    for frame in frames:
        cv2.accumulateWeighted(frame, o, 0.05)
    return o


@cache
def gru_module(w, u, b):
    module = torch.nn.GRU(len(w), len(u)).requires_grad_(False).eval()
    for parameter, value in zip(module.parameters(), (w.T, u.T, b, 0 * b)):
        parameter.copy_(value)
    return module


def depth_numpy(pixel, depth, o):
    o[...] = 100
    np.minimum.at(o, pixel, depth)
    return o


def suppress_cv(boxes, scores, o):
    kept = cv2.dnn.NMSBoxes(boxes, scores, 0.25, 0.45)[:100]
    o[...] = -1
    o[: len(kept)] = kept
    return o


def near_numpy(points, o):
    x, y = points[:, 0], points[:, 1]
    kept = np.flatnonzero((x * x + y * y < 1600) & (points[:, 2] > -20))[: len(o[0])]
    np.take(points, kept, 0, o[0][: len(kept)], "clip")
    o[0][len(kept) :] = 0
    return o[0], np.int32(len(kept))


def top_numpy(x, k):
    where = np.argpartition(x, -k)[:, -k:]
    values = np.take_along_axis(x, where, -1)
    order = np.argsort(-values)
    return np.take_along_axis(values, order, -1), np.take_along_axis(where, order, -1)


def trimmed_network(frames, o):
    """Sorts across the frames by odd-even exchanges of whole images."""
    v = list(frames)
    for turn in range(len(v)):
        for k in range(turn % 2, len(v) - 1, 2):
            v[k], v[k + 1] = np.minimum(v[k], v[k + 1]), np.maximum(v[k], v[k + 1])
    return np.divide(v[2] + v[3] + v[4], 3, out=o)


def power_scipy(x, window, o):
    z = fft.rfft(np.lib.stride_tricks.sliding_window_view(x, 400)[::160] * window, overwrite_x=True)
    return np.square(np.abs(z, out=o), out=o)


def power_torch(x, window, o):
    z = torch.fft.rfft(x.unfold(0, 400, 160) * window)
    return torch.mul(z.real, z.real, out=o).addcmul_(z.imag, z.imag)


def phat(library, a, b):
    cross = library.rfft(a) * library.rfft(b).conj()
    return library.irfft(cross * (1 / (abs(cross) + 1e-3)))


def spectrum_cv(x, o):
    z = cv2.dft(x, flags=cv2.DFT_COMPLEX_OUTPUT)[:, : o.shape[1]]
    return np.log1p(cv2.magnitude(*cv2.split(z)), out=o)


def mu_law(library, x, o):
    library.abs(x, out=o)
    o *= 255
    library.log1p(o, out=o)
    o *= 1 / 5.545177444479562
    return library.copysign(o, x, out=o)


def srgb(library, x, o):
    library.pow(x, 1 / 2.4, out=o)
    o *= 1.055
    o -= 0.055
    return library.where(x <= 0.0031308, 12.92 * x, o)


CASES = [
    Case("de-emphasis, 2x96001", """
def f(x):
    def step(last, v):
        y = v + 0.97 * last
        return y, y
    return scan(step, 0.0, x, axis=1)[1]""", [f32(2, 96001)], 1e-5,
         scipy=lambda x, o: signal.lfilter(*POLE, x)),
    Case("telephone band, three biquads, 12x16001", """
def f(x: f32[C, T], sos: f32[3, 6]):
    def step(states, v):
        after = []
        for k, z in enumerate(states):
            y = sos[k, 0] * v + z[0]
            after.append((sos[k, 1] * v - sos[k, 4] * y + z[1], sos[k, 2] * v - sos[k, 5] * y))
            v = y
        return tuple(after), v
    return scan(step, ((0.0, 0.0),) * 3, x, axis=1)[1]""", [f32(12, 16001), SECTIONS], 1e-4, ("sos",),
         scipy=lambda x, sos, o: signal.sosfilt(sos, x)),
    Case("running background, 25x361x481", """
def f(frames):
    return scan(lambda mean, frame: (0.95 * mean + 0.05 * cast(frame, f32), None), 0.0, frames)[0]""",
         [u8(25, 361, 481)], 1e-5, opencv=background_cv),
    Case("denoiser's GRU, 201 frames of 42 to 96", "def f(x, w, u, b): return gru(x, w, u, b)[0]",
         [f32(201, 1, 42), f32(42, 288, lo=-0.2, hi=0.2), f32(96, 288, lo=-0.1, hi=0.1), f32(288)],
         2e-5, ("w", "u", "b"),
         torch=lambda x, w, u, b, o: gru_module(w, u, b)(x)[0]),
    Case("integral image, 721x1283", "def f(img): return pad(cumsum(cumsum(img, 1, dtype=s32), 0), (1, 0))",
         [u8(721, 1283)], opencv=lambda x, o: cv2.integral(x, o, cv2.CV_32S)),
    Case("spectral roll-off, 863x513", """
def f(power):
    total = cumsum(power, 1)
    return reduce_sum(total < 0.85 * total[:, -1:], 1, dtype=s32)""", [f32(863, 513, lo=0)], 1,
         numpy=lambda x, o: ((t := x.cumsum(1)) >= 0.85 * t[:, -1:]).argmax(1),
         torch=lambda x, o: torch.searchsorted(t := x.cumsum(1), 0.85 * t[:, -1:], out_int32=True)[:, 0]),
    Case("peak hold of a spectrogram, 1501x257", "import numpy as np\ndef f(x): return np.maximum.accumulate(x, 0)",
         [f32(1501, 257)],
         numpy=lambda x, o: np.maximum.accumulate(x, 0, out=o),
         torch=lambda x, o: x.cummax(0)[0]),
    Case("depth buffer, 120011 points on 376x1241",
         'def f(pixel, depth): return scatter(full((376 * 1241,), 100, f32), pixel, depth, op="min")',
         [s64(120011, lo=0, hi=376 * 1241), f32(120011, lo=1, hi=80)],
         numpy=depth_numpy,
         torch=lambda i, d, o: o.fill_(100).scatter_reduce_(0, i, d, "amin")),
    Case("features summed by superpixel, 30001x24 to 900",
         'def f(x, label): return scatter(full((900, 24), 0, f32), label, x, op="add")',
         [f32(30001, 24), s64(30001, lo=0, hi=900)], 1e-5,
         torch=lambda x, i, o: o.zero_().index_add_(0, i, x),
         torch_scatter=lambda x, i, o: o.zero_().scatter_add_(0, i[:, None].expand_as(x), x)),
    Case("histogram equalization, 1079x1439", """
def f(img: u8[H, W]):
    total = cumsum(bincount(img, 256))
    darkest = reduce_min(select(total > 0, total, total[-1]))
    table = cast(round(cast(total - darkest, f32) * (255 / cast(total[-1] - darkest, f32))), u8)
    return table[img]""", [photo(1079, 1439)], 1,
         opencv=lambda x, o: cv2.equalizeHist(x, o)),
    Case("histogram of 12-bit greens, 1520x2028", "def f(raw): return bincount(raw[::2, 1::2] >> 2, 1024)",
         [u16(1520, 2028, hi=4096)],
         numpy=lambda x, o: np.bincount((x[::2, 1::2] >> 2).ravel(), minlength=1024),
         opencv=lambda x, o: put(o, cv2.calcHist([x[::2, 1::2]], [0], None, [1024], [0, 4096]).ravel().astype("i4"))),
    Case("confusion matrix of 21 classes, 513x769",
         "def f(truth, guess): return reshape(bincount(cast(truth, s32) * 21 + cast(guess, s32), 441), (21, 21))",
         [labels(513, 769, 21), labels(513, 769, 21)],
         numpy=lambda a, b, o: np.bincount((a * np.uint16(21) + b).ravel(), minlength=441).reshape(21, 21),
         opencv=lambda a, b, o: cv2.calcHist([a, b], [0, 1], None, [21, 21], [0, 21, 0, 21]).astype("i4")),
    Case("calibration histogram, 57x57x96 in 2048 bins",
         "import numpy as np\ndef f(x): return np.histogram(np.abs(x), 2048, (0, 8))[0]",
         [Recipe(lambda rng: rng.standard_normal((57, 57, 96), "f4"))],
         numpy=lambda x, o: np.histogram(np.abs(x), 2048, (0, 8))[0],
         opencv=lambda x, o: cv2.calcHist([np.abs(x).reshape(57, -1)], [0], None, [2048], [0, 8]).ravel().astype("i8"),
         torch=lambda x, o: torch.histc(x.abs(), 2048, 0, 8).long()),
    Case("sorted s16 frames, 301x480", "def f(x): return sort(x)", [s16(301, 480)],
         numpy=lambda x, o: np.sort(x),
         opencv=lambda x, o: cv2.sort(x, cv2.SORT_EVERY_ROW, o)),
    Case("ranking 25200 detections", "def f(scores): return argsort(-scores)", [distinct(25200)],
         numpy=lambda x, o: np.argsort(-x),
         torch=lambda x, o: x.argsort(descending=True)),
    Case("trimmed mean of a burst, 7x243x325", "def f(x): return reduce_mean(sort(x, 0)[2:5], 0)",
         [f32(7, 243, 325, lo=0)], 1e-6,
         numpy=lambda x, o: np.sort(x, 0)[2:5].mean(0, out=o),
         numpy_network=trimmed_network),
    Case("five likeliest classes, 97x1001", "def f(x): return top_k(softmax(x), 5)",
         [distinct(97, 1001, lo=-6, hi=6)], 2e-5,
         torch=lambda x, o: tuple(x.softmax(-1).topk(5))),
    Case("top 50 tokens, 3x51865", "def f(x): return top_k(x, 50)", [distinct(3, 51865, lo=-12, hi=12)],
         torch=lambda x, o: tuple(x.topk(50)),
         numpy=lambda x, o: top_numpy(x, 50)),
    Case("5x5 median of a colour frame, 479x641", "def f(img): return median_filter(img, 5)", [photo(479, 641, 3)],
         opencv=lambda x, o: cv2.medianBlur(x, 5, o)),
    Case("noise floor of each bin, 257x431", "def f(x): return median(x, 1)", [f32(257, 431, lo=0)],
         numpy=lambda x, o: np.partition(x, 215)[:, 215],
         numpy_sort=lambda x, o: np.sort(x)[:, 215],
         torch=lambda x, o: x.median(1)[0]),
    Case("lidar points in range, 100003x4", """
def f(points):
    x, y, z = points[:, 0], points[:, 1], points[:, 2]
    return compress((x * x + y * y < 1600) & (z > -20), points, 40000)""", [f32(100003, 4, lo=-50, hi=50)],
         numpy=near_numpy),
    Case("suppression of 2100 boxes", """
def f(boxes, scores):
    corners = concatenate((boxes[:, :2], boxes[:, :2] + boxes[:, 2:]), 1)
    return non_max_suppression(corners, scores, 100, 0.45, 0.25)[0]""", [Recipe(detections), distinct(2100)],
         opencv=suppress_cv),
    Case("power spectrogram 400/160, 7 s", """
def f(sound, window):
    re, im = rfft(windows(sound, 400, 160) * window)
    return re * re + im * im""", [f32(112001), HANN], 1e-5, ("window",),
         scipy=power_scipy, torch=power_torch),
    Case("GCC-PHAT of 15 microphone pairs, 2048", """
def f(a, b):
    re, im = rfft(b)
    re, im = complex_mul(rfft(a), (re, -im))
    size = hypot(re, im) + 1e-3
    return irfft(re / size, im / size)""", [f32(15, 2048), f32(15, 2048)], 1e-4,
         scipy=lambda a, b, o: phat(fft, a, b),
         torch=lambda a, b, o: phat(torch.fft, a, b)),
    Case("log spectrum of an image, 270x480", "import numpy as np\ndef f(x): return np.log1p(np.abs(np.fft.rfft2(x)))",
         [f32(270, 480)], 1e-4,
         scipy=lambda x, o: np.log1p(np.abs(fft.rfft2(x), out=o), out=o),
         opencv=spectrum_cv,
         torch=lambda x, o: torch.fft.rfft2(x).abs().log1p_()),
    Case("mu-law companding, 220501", "def f(x): return copysign(log1p(255 * abs(x)) / log(256.0), x)",
         [f32(220501)], 1e-6,
         numpy=partial(mu_law, np), torch=partial(mu_law, torch)),
    Case("magnitude and phase to Cartesian, 513x345", "def f(r, phase): return r * cos(phase), r * sin(phase)",
         [f32(513, 345, lo=0), f32(513, 345, lo=-np.pi, hi=np.pi)], 1e-5,
         numpy=lambda r, p, o: tuple(np.multiply(g(p, out=v), r, out=v) for g, v in zip((np.cos, np.sin), o)),
         opencv=lambda r, p, o: cv2.polarToCart(r, p, *o),
         torch=lambda r, p, o: (torch.cos(p, out=o[0]).mul_(r), torch.sin(p, out=o[1]).mul_(r))),
    Case("linear to sRGB, 405x719x3",
         "def f(x): return select(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)",
         [f32(405, 719, 3, lo=0)], 1e-6,
         numpy=partial(srgb, np), torch=partial(srgb, torch)),
]  # fmt: skip
