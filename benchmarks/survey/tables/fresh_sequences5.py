"""Scans, filters, scatters, sorts, FFTs and math functions, as a user who has read only the manual writes them."""

from kit import *

GOAL = 1.5
from scipy import fft as sfft  # noqa: E402

SOS = signal.butter(6, 0.2, output="sos").astype("f4")
DEEMPHASIS = np.float32([0.15]), np.float32([1, -0.85])
HANN = signal.get_window("hann", 960).astype("f4")
RAW12 = Recipe(lambda rng: rng.normal(900, 400, (759, 1013)).clip(0, 4095).astype("u2"))
DIM = Recipe(lambda rng: rng.normal(90, 25, (721, 1283)).clip(0, 255).astype("u1"))
LOGITS = Recipe(lambda rng: rng.normal(0, 3, (5, 50257)).astype("f4"))
SCORES = Recipe(lambda rng: (rng.permutation(25200) / 25200).astype("f4"))


def parts(z):
    return z.real, z.imag


def cv_hist(x, n):
    return cv2.calcHist([x], [0], None, [n], [0, n]).ravel()


def np_zbuffer(at, z, o):
    o.fill(100)
    np.minimum.at(o, at, z)
    return o


def np_meter(x, fall, o):
    ramp = falls(x.shape[1], fall)
    np.add(x, ramp, out=o)
    np.maximum.accumulate(o, 1, out=o)
    o -= ramp
    return o


def torch_meter(x, fall, o):
    ramp = torch.from_numpy(falls(x.shape[1], fall))
    return torch.sub(torch.cummax(x + ramp, 1)[0], ramp, out=o)


def np_tone(hz, o):
    phase = np.cumsum(hz, 1)
    phase *= 1 / 48000
    phase -= np.floor(phase)
    np.multiply(phase, 2 * np.pi, out=o)
    return np.sin(o, out=o)


def torch_tone(hz, o):
    return o.copy_(hz.cumsum(1).mul_(1 / 48000).frac_()).mul_(2 * np.pi).sin_()


def np_mad(x, o):
    mid = np.median(x, 1, keepdims=True)
    d = x - mid
    return np.median(np.abs(d, out=d), 1, out=o, overwrite_input=True)


def np_sorted_mad(x, o):
    d = x - np.sort(x, 1)[:, 63:64]
    np.abs(d, out=d).sort(1)
    return d[:, 63]


def torch_mad(x, o):
    return (x - x.median(1, keepdim=True)[0]).abs_().median(1)[0]


def np_mu_law(x, o):
    y = np.abs(x)
    y *= 255
    np.log1p(y, out=y)
    y *= 127 / 5.545177
    np.copysign(y, x, out=y)
    return np.rint(y, out=o, casting="unsafe")


def torch_mu_law(x, o):
    return o.copy_(x.abs().mul_(255).log1p_().mul_(127 / 5.545177).copysign_(x).round_())


def np_phat(a, b, o):
    z = sfft.rfft(a)
    z *= sfft.rfft(b).conj()
    z *= 1 / (np.abs(z) + 1e-6)
    return sfft.irfft(z, overwrite_x=True)


def torch_phat(a, b, o):
    z = torch.fft.rfft(a).mul_(torch.fft.rfft(b).conj())
    return torch.fft.irfft(z.div_(z.abs().add_(1e-6)), out=o)


def cv_hot(x, o):
    m = cv2.medianBlur(x, 3)
    return cv2.copyTo(m, cv2.compare(cv2.absdiff(x, m), 600, cv2.CMP_GT), put(o, x))


def stretch(counts, n):
    lo, hi = np.searchsorted(np.cumsum(counts, dtype="i4"), (n // 100, n - n // 100))
    return table(lo, hi)


def table(lo, hi):
    return ((np.arange(256) - lo) * 255 // max(hi - lo, 1)).clip(0, 255).astype("u1")


def torch_nucleus(x, o):
    v, i = x.topk(40)
    p = v.softmax(1)
    return p.masked_fill_(p.cumsum(1) - p >= 0.9, 0), i


def torch_spectrogram(x, w, o):
    z = torch.fft.rfft(x.unfold(0, 960, 480) * w)
    return torch.mul(z.real, z.real, out=o).addcmul_(z.imag, z.imag).log10_()


@cache
def falls(n, fall):
    return np.arange(n, dtype="f4") * np.float32(fall)


@cache
def cells(h, w):
    return (np.arange(h)[:, None] // 8 * (w // 8) + np.arange(w) // 8) * 9


def np_spectrogram(x, w, o):
    z = sfft.rfft(np.lib.stride_tricks.sliding_window_view(x, 960)[::480] * w, overwrite_x=True)
    return np.log10(np.square(np.abs(z, out=o), out=o), out=o)


def np_nucleus(x, o):
    i = np.argpartition(x, -40, 1)[:, -40:]
    i = np.take_along_axis(i, np.argsort(-np.take_along_axis(x, i, 1), 1), 1)
    p = special.softmax(np.take_along_axis(x, i, 1), 1)
    return np.where(p.cumsum(1) - p < 0.9, p, 0), i


def np_median7(x, o):
    """The 13-exchange selection network, on whole frames."""
    v = list(x)
    for i, j in (0, 5), (0, 3), (1, 6), (2, 4), (0, 1), (3, 5), (2, 6), (2, 3), (3, 6), (4, 5), (1, 4), (1, 3):
        v[i], v[j] = np.minimum(v[i], v[j]), np.maximum(v[i], v[j])
    return np.minimum(v[3], v[4], out=o)


def np_near(p, o):
    at = np.flatnonzero(p[:, 2] > 0.4)[: len(o[0])]
    np.take(p, at, 0, out=o[0][: len(at)], mode="clip")
    o[0][len(at) :] = 0
    return o[0], np.int32(len(at))


def torch_near(p, o):
    at = (p[:, 2] > 0.4).nonzero()[: len(o[0]), 0]
    torch.index_select(p, 0, at, out=o[0][: len(at)])
    o[0][len(at) :] = 0
    return o[0], o[1].fill_(len(at))


def cv_background(frames, start, o):
    np.copyto(o, start)
    for frame in frames:
        cv2.accumulateWeighted(frame, o, 0.05)
    return o


def np_hog(bins, weight, o):
    return np.bincount((cells(*bins.shape) + bins).ravel(), weight.ravel(), o.size).reshape(o.shape)


def torch_hog(bins, weight, o):
    o.zero_().view(-1).scatter_add_(0, (torch.from_numpy(cells(*bins.shape)) + bins).view(-1), weight.view(-1))
    return o


CASES = [
    # One library call.
    Case(
        "integral_gray",
        "def f(x: u8[H, W]): return pad(cumsum(cumsum(x, 1, dtype=s32), 0), (1, 0))",
        [u8(601, 803)],
        opencv=lambda x, o: cv2.integral(x, o, cv2.CV_32S),
    ),
    Case(
        "ragged_offsets",
        "def f(x: s32[N]): return cumsum(x)",
        [s32(150001, lo=0, hi=300)],
        numpy=lambda x, o: np.cumsum(x, dtype="i4", out=o),
        torch=lambda x, o: torch.cumsum(x, 0, dtype=torch.int32, out=o),
    ),
    Case(
        "box_depth_13", "def f(x: u16[H, W]): return box_filter(x, 13)", [u16(577, 641, hi=8000)], tol=1, opencv=lambda x, o: cv2.blur(x, (13, 13), o, **EDGE)
    ),
    Case("median5_rgb", "def f(x: u8[H, W, 3]): return median_filter(x, 5)", [u8(363, 485, 3)], opencv=lambda x, o: cv2.medianBlur(x, 5, o)),
    Case(
        "declick_median11",
        "def f(x: f32[N]): return median_filter(x, 11)",
        [f32(88201)],
        scipy=lambda x, o: ndimage.median_filter(x, 11, output=o, mode="nearest"),
    ),
    Case(
        "raw12_histogram",
        "def f(x: u16[H, W]): return bincount(x, 4096)",
        [RAW12],
        numpy=lambda x, o: np.bincount(x.ravel(), minlength=4096),
        opencv=lambda x, o: cv_hist(x, 4096),
        torch=lambda x, o: torch.bincount(x.view(torch.int16).view(-1), minlength=4096),
    ),
    Case(
        "lidar_zbuffer",
        'def f(at: s64[N], z: f32[N]): return scatter(full((375 * 1242,), 100, f32), at, z, op="min")',
        [s64(121015, lo=0, hi=375 * 1242), f32(121015, lo=1, hi=80)],
        numpy=np_zbuffer,
        torch=lambda at, z, o: o.fill_(100).scatter_reduce_(0, at, z, "amin"),
    ),
    Case("keep_points", "def f(p: f32[N, 4]): return compress(p[:, 2] > 0.4, p, 40000)", [f32(113777, 4)], numpy=np_near, torch=torch_near),
    Case(
        "sort_pcm_frames",
        "def f(x: s16[N, T]): return sort(x)",
        [s16(299, 441)],
        numpy=lambda x, o: (put(o, x).sort(), o)[1],
        opencv=lambda x, o: cv2.sort(x, cv2.SORT_EVERY_ROW, o),
        torch=lambda x, o: x.sort()[0],
    ),
    Case(
        "rank_detections",
        "def f(x: f32[N]): return argsort(-x)",
        [SCORES],
        numpy=lambda x, o: np.argsort(x)[::-1],
        torch=lambda x, o: x.argsort(descending=True),
        opencv=lambda x, o: cv2.sortIdx(x[None], cv2.SORT_EVERY_ROW | cv2.SORT_DESCENDING, o[None])[0],
    ),
    Case(
        "top5_int8_scores",
        "def f(x: s8[N, C]): return top_k(x, 5)[0]",
        [s8(97, 1001)],
        numpy=lambda x, o: np.sort(np.partition(x, -5)[:, -5:])[:, ::-1],
        numpy_radix=lambda x, o: np.sort(x, kind="stable")[:, :-6:-1],
        torch=lambda x, o: x.topk(5)[0],
    ),
    Case(
        "burst_median7",
        "def f(x: u8[7, H, W]): return median(x, 0)",
        [u8(7, 243, 325)],
        numpy=lambda x, o: np.partition(x, 3, axis=0)[3],
        numpy_network=np_median7,
        torch=lambda x, o: x.median(0)[0],
    ),
    Case(
        "rfft_1200",
        "def f(x: f32[N, 1200]): return rfft(x)",
        [f32(141, 1200)],
        tol=1e-5,
        scipy=lambda x, o: parts(sfft.rfft(x)),
        numpy=lambda x, o: parts(np.fft.rfft(x)),
        torch=lambda x, o: parts(torch.fft.rfft(x)),
    ),
    Case(
        "flow_direction",
        "def f(v: f32[H, W, 2]): return atan2(v[..., 1], v[..., 0])",
        [f32(437, 1023, 2, lo=-20, hi=20)],
        tol=1e-6,
        numpy=lambda v, o: np.arctan2(v[..., 1], v[..., 0], out=o),
        torch=lambda v, o: torch.atan2(v[..., 1], v[..., 0], out=o),
        torch_planar=lambda v, o: torch.atan2(v[..., 1].contiguous(), v[..., 0].contiguous(), out=o),
    ),
    # Short pipelines.
    Case(
        "deemphasis_mono",
        """
def f(x: f32[T]):
    def step(last, v):
        y = 0.15 * v + 0.85 * last
        return y, y
    return scan(step, 0.0, x)[1]
""",
        [f32(144001)],
        tol=1e-5,
        scipy=lambda x, o: signal.lfilter(*DEEMPHASIS, x),
    ),
    Case(
        "lowpass_surround",
        """
def f(x: f32[T, 6], sos: f32[3, 6]):
    def step(z, v):
        state = ()
        for k in range(3):
            y = sos[k, 0] * v + z[2 * k]
            state = state + (sos[k, 1] * v - sos[k, 4] * y + z[2 * k + 1], sos[k, 2] * v - sos[k, 5] * y)
            v = y
        return state, v
    return scan(step, (0.0,) * 6, x)[1]
""",
        [f32(22051, 6), SOS],
        tol=1e-5,
        fixed=("sos",),
        scipy=lambda x, sos, o: signal.sosfilt(sos, x, axis=0),
    ),
    Case(
        "running_background",
        """
def f(frames: u8[T, H, W], start: f32[H, W]):
    return scan(lambda mean, frame: (0.95 * mean + 0.05 * cast(frame, f32), None), start, frames)[0]
""",
        [u8(15, 361, 643), f32(361, 643, lo=0, hi=255)],
        tol=1e-5,
        opencv=cv_background,
    ),
    Case(
        "peak_meter_db",
        """
def f(db: f32[C, T], fall: f32):
    def step(held, v):
        y = max(held - fall, v)
        return y, y
    return scan(step, -inf, db, axis=1)[1]
""",
        [f32(31, 3751, lo=-90, hi=0), 0.125],
        tol=1e-5,
        numpy=np_meter,
        torch=torch_meter,
    ),
    Case(
        "oscillator_bank",
        """
def f(hz: f64[V, T]):
    turns = cumsum(hz, 1) * (1 / 48000)
    return sin(cast(turns - floor(turns), f32) * (2 * pi))
""",
        [f64(11, 12001, lo=100, hi=4000)],
        tol=1e-5,
        numpy=np_tone,
        torch=torch_tone,
    ),
    Case(
        "adaptive_threshold",
        "def f(x: u8[H, W]): return cast(select(cast(x, s16) > cast(box_filter(x, 31), s16) - 7, 255, 0), u8)",
        [u8(1169, 827)],
        opencv=lambda x, o: cv2.adaptiveThreshold(x, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 31, 7, o),
    ),
    Case(
        "hot_pixels",
        """
def f(x: u16[H, W]):
    m = median_filter(x, 3)
    return select(abs_diff(x, m) > 600, m, x)
""",
        [RAW12],
        opencv=cv_hot,
    ),
    Case(
        "auto_levels",
        """
def f(x: u8[H, W]):
    cdf, n = cumsum(bincount(x, 256)), H * W
    lo, hi = reduce_sum(cdf < n // 100, dtype=s64), reduce_sum(cdf < n - n // 100, dtype=s64)
    return cast((arange(256) - lo) * 255 // max(hi - lo, 1), u8)[x]
""",
        [DIM],
        opencv=lambda x, o: cv2.LUT(x, stretch(cv_hist(x, 256), x.size), o),
        numpy=lambda x, o: np.take(stretch(np.bincount(x.ravel(), minlength=256), x.size), x, out=o, mode="clip"),
    ),
    Case(
        "hog_cells",
        """
def f(bins: u8[H, W], weight: f32[H, W]):
    at = compute((H, W), lambda y, x: (y // 8 * (W // 8) + x // 8) * 9 + bins[y, x])
    return reshape(scatter(full((H // 8 * (W // 8) * 9,), 0, f32), at, weight, op="add"), (H // 8, W // 8, 9))
""",
        [u8(376, 504, hi=9), f32(376, 504, lo=0, hi=255)],
        tol=1e-5,
        numpy=np_hog,
        torch=torch_hog,
    ),
    Case(
        "nucleus_filter",
        """
def f(logits: f32[B, V]):
    best, tokens = top_k(logits, 40)
    p = softmax(best)
    return select(cumsum(p, 1) - p < 0.9, p, 0), tokens
""",
        [LOGITS],
        tol=1e-5,
        numpy=np_nucleus,
        torch=torch_nucleus,
    ),
    Case(
        "noise_mad",
        "def f(x: f32[N, K]): return median(abs(x - median(x, 1, keepdims=True)), 1)",
        [f32(513, 127)],
        numpy=np_mad,
        numpy_sort=np_sorted_mad,
        torch=torch_mad,
    ),
    Case(
        "log_spectrogram",
        """
def f(x: f32[N], window: f32[960]):
    re, im = rfft(windows(x, 960, 480) * window)
    return log10(re * re + im * im)
""",
        [f32(120000), HANN],
        tol=1e-3,
        fixed=("window",),
        scipy=np_spectrogram,
        torch=torch_spectrogram,
    ),
    Case(
        "gcc_phat",
        """
def f(a: f32[P, 4096], b: f32[P, 4096]):
    br, bi = rfft(b)
    re, im = complex_mul(rfft(a), (br, -bi))
    size = hypot(re, im) + 1e-6
    return irfft(re / size, im / size)
""",
        [f32(15, 4096), f32(15, 4096)],
        tol=1e-4,
        scipy=np_phat,
        torch=torch_phat,
    ),
    Case(
        "mu_law_encode",
        "def f(x: f32[C, T]): return cast(round(copysign(log1p(255 * abs(x)) * (127 / 5.545177), x)), s8)",
        [f32(2, 110251)],
        tol=1,
        numpy=np_mu_law,
        torch=torch_mu_law,
    ),
]
