"""Scans, running totals, box and median filters, scatters, sorts, FFTs and math functions, as a new user of the manual writes them."""

from kit import *

GOAL = 1.5

from scipy import fft as sfft  # noqa: E402

HANN = signal.get_window("hann", 480).astype("f4")
TELEPHONE = signal.butter(3, (300, 3400), "bandpass", fs=16000, output="sos").astype("f4")
DEEMPHASIS = np.float32([1]), np.float32([1, -0.85])
ACTIVATIONS = Recipe(lambda rng: rng.normal(0, 1.5, (1, 56, 56, 72)).astype("f4"))
DIM_FRAME = Recipe(lambda rng: rng.normal(70, 22, (721, 1283)).clip(0, 255).astype("u1"))
SCORES = Recipe(lambda rng: (rng.permutation(8400) / 8400).astype("f4"))  # No ties, so any sort gives one order.


def parts(z):
    return z.real, z.imag


def np_top_k(x, k):
    at = np.argpartition(x, -k, axis=-1)[:, -k:]
    best = np.take_along_axis(x, at, -1)
    order = np.argsort(best, axis=-1)[:, ::-1]
    return np.take_along_axis(best, order, -1), np.take_along_axis(at, order, -1)


def np_sort(x, o):
    put(o, x).sort()
    return o


def np_median_of_9(x, o):
    """The usual min/max network: sort three triples, then take the median of the greatest low, the middle middle and the least high."""
    a, b, c = x[:3], x[3:6], x[6:]
    lo, hi = np.minimum(a, b), np.maximum(a, b)
    m = np.maximum(lo, np.minimum(hi, c))
    a, c = np.minimum(lo, c, out=lo).max(0), np.maximum(hi, c, out=hi).min(0)
    b = np.maximum(np.minimum(m[0], m[1]), np.minimum(np.maximum(m[0], m[1]), m[2]))
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c), out=o)


def np_z_buffer(at, z, o):
    o.fill(100)
    np.minimum.at(o, at, z)
    return o


def np_in_range(p, o):
    at = np.flatnonzero((p[:, 2] > -0.3) & (p[:, 2] < 0.6))
    np.take(p, at, 0, o[0][: len(at)], "clip")
    o[0][len(at) :] = 0
    return o[0], np.int32(len(at))


def torch_in_range(p, o):
    at = ((p[:, 2] > -0.3) & (p[:, 2] < 0.6)).nonzero()[:, 0]
    torch.index_select(p, 0, at, out=o[0][: len(at)])
    o[0][len(at) :] = 0
    return o[0], torch.tensor(len(at))


def np_noise_floor(x, o):
    middle = x.shape[1] // 2
    d = np.partition(x, middle)
    np.abs(np.subtract(d, put(o[0], d[:, middle])[:, None], out=d), out=d).partition(middle)
    return o[0], np.multiply(d[:, middle], 1.4826, out=o[1])


def torch_noise_floor(x, o):
    middle = x.median(1).values
    return middle, torch.mul((x - middle[:, None]).abs_().median(1).values, 1.4826, out=o[1])


def np_mu_law(x, o):
    y = np.abs(x)
    np.log1p(np.multiply(y, 255, out=y), out=y)
    np.copysign(np.multiply(y, 127 / 5.545177444479562, out=y), x, out=y)
    return np.rint(y, out=o, casting="unsafe")


def scipy_spectrogram(x, w, o):
    np.abs(sfft.rfft(np.lib.stride_tricks.sliding_window_view(x, 480)[::160] * w, overwrite_x=True), out=o)
    return np.log1p(o, out=o)


def scipy_reverb(x, h, o):
    z = sfft.rfft(x, 8192)
    z *= sfft.rfft(h, 8192)
    return sfft.irfft(z, overwrite_x=True)[:, : o.shape[1]]


def cv_spectrum(x, o):
    z = cv2.dft(x, flags=cv2.DFT_COMPLEX_OUTPUT)
    return np.abs(z.view("c8")[:, : o.shape[1], 0], out=o)


CASES = [
    # One library call.
    Case("gyro_angle", "def f(x: f64[T, 3]): return cumsum(x, 0)", [f64(60001, 3)], 1e-12,
         numpy=lambda x, o: np.cumsum(x, 0, out=o), torch=lambda x, o: torch.cumsum(x, 0, out=o)),
    Case("row_totals", "def f(x: u8[H, W]): return cumsum(x, 1, dtype=s32)", [u8(479, 853)],
         numpy=lambda x, o: np.cumsum(x, 1, np.int32, o), torch=lambda x, o: torch.cumsum(x, 1, dtype=torch.int32, out=o)),
    Case("box_rgb_13", "def f(x: u8[H, W, 3]): return box_filter(x, 13)", [u8(719, 1279, 3)], 1,
         opencv=lambda x, o: cv2.blur(x, (13, 13), o, **EDGE)),
    Case("median_depth_5", "def f(x: u16[H, W]): return median_filter(x, 5)", [u16(480, 848, lo=200, hi=8000)],
         opencv=lambda x, o: cv2.medianBlur(x, 5, o)),
    Case("declick_7", "def f(x: s16[N]): return median_filter(x, 7)", [s16(88201)],
         scipy=lambda x, o: ndimage.median_filter(x, 7, output=o, mode="nearest")),
    Case("raw10_histogram", "def f(x: u16[H, W]): return bincount(x, 1024)", [u16(972, 1296, hi=1024)],
         numpy=lambda x, o: np.bincount(x.ravel(), minlength=1024), opencv=lambda x, o: cv2.calcHist([x], [0], None, [1024], [0, 1024]).ravel()),
    Case("z_buffer", "def f(at: s64[N], z: f32[N]): return scatter(full((375 * 1242,), 100, f32), at, z, op='min')",
         [s64(118661, lo=0, hi=375 * 1242), f32(118661, lo=1, hi=80)],
         numpy=np_z_buffer, torch=lambda at, z, o: o.fill_(100).scatter_reduce_(0, at, z, "amin")),
    Case("sort_weight_rows", "def f(x: f32[R, N]): return sort(x)", [f32(192, 1152)],
         numpy=np_sort, opencv=lambda x, o: cv2.sort(x, cv2.SORT_EVERY_ROW, o), torch=lambda x, o: torch.sort(x).values),
    Case("rank_anchors", "def f(x: f32[N]): return argsort(x)", [SCORES],
         numpy=lambda x, o: np.argsort(x), opencv=lambda x, o: cv2.sortIdx(x[None], cv2.SORT_EVERY_ROW, o[None])[0], torch=lambda x, o: torch.argsort(x)),
    Case("beam_top_10", "def f(x: f32[B, V]): return top_k(x, 10)", [f32(5, 51865, lo=-12, hi=12)],
         numpy=lambda x, o: np_top_k(x, 10), torch=lambda x, o: tuple(torch.topk(x, 10))),
    Case("background_of_9", "def f(x: u8[T, H, W]): return median(x, 0)", [u8(9, 243, 325)],
         numpy=lambda x, o: np.partition(x, 4, 0)[4], numpy_network=np_median_of_9, torch=lambda x, o: x.median(0).values),
    Case("rfft_960", "def f(x: f32[B, N]): return rfft(x)", [f32(101, 960)], 1e-5,
         scipy=lambda x, o: parts(sfft.rfft(x)), numpy=lambda x, o: parts(np.fft.rfft(x)), torch=lambda x, o: parts(torch.fft.rfft(x)),
         opencv=lambda x, o: parts(cv2.dft(x, flags=cv2.DFT_ROWS | cv2.DFT_COMPLEX_OUTPUT).view("c8")[:, :481, 0])),
    Case("flow_direction", "def f(y: f32[H, W], x: f32[H, W]): return atan2(y, x)", [f32(436, 1023, lo=-20, hi=20), f32(436, 1023, lo=-20, hi=20)], 1e-6,
         numpy=lambda y, x, o: np.arctan2(y, x, out=o), torch=lambda y, x, o: torch.atan2(y, x, out=o)),
    Case("soft_stretch_f16", "def f(x: f16[H, W, 3]): return asinh(x)", [f16(361, 641, 3, lo=0, hi=60)], 2e-3,
         numpy=lambda x, o: np.arcsinh(x, out=o), torch=lambda x, o: torch.asinh(x, out=o)),
    # Short pipelines.
    Case("deemphasis_stereo", """
def f(x: f32[T, 2]):
    def step(last, v):
        y = v + 0.85 * last
        return y, y
    return scan(step, 0.0, x)[1]""", [f32(48000, 2)], 1e-5,
         scipy=lambda x, o: signal.lfilter(*DEEMPHASIS, x, axis=0)),
    Case("telephone_band", """
def f(x: f32[C, T], sos: f32[3, 6]):
    def step(z, v):
        state = []
        for k in range(3):
            y = sos[k, 0] * v + z[2 * k]
            state += [sos[k, 1] * v - sos[k, 4] * y + z[2 * k + 1], sos[k, 2] * v - sos[k, 5] * y]
            v = y
        return tuple(state), v
    return scan(step, (0.0,) * 6, x, axis=1)[1]""", [f32(7, 16001), TELEPHONE], 1e-4, ("sos",),
         scipy=lambda x, sos, o: signal.sosfilt(sos, x)),
    Case("integral_and_squares", """
def f(x: u8[H, W]):
    p = cast(pad(x, ((1, 0), (1, 0))), s32)
    return cumsum(cumsum(p, 1), 0), cumsum(cumsum(p * p, 1), 0, dtype=f64)""", [u8(481, 643)],
         opencv=lambda x, o: cv2.integral2(x, o[0], o[1], cv2.CV_32S, cv2.CV_64F)),
    Case("binarize_page", """
def f(x: u8[H, W]):
    return cast(select(cast(x, s16) > cast(box_filter(x, 25), s16) - 7, 255, 0), u8)""", [u8(1169, 827)],
         opencv=lambda x, o: cv2.adaptiveThreshold(x, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 25, 7, o)),
    Case("equalize", """
def f(x: u8[H, W]):
    total = cumsum(bincount(x, 256))
    first = reduce_min(select(total > 0, total, 2**31 - 1))
    table = cast(round(cast(total - first, f32) * (255 / cast(total[255] - first, f32))), u8)
    return table[x]""", [DIM_FRAME], 1,
         opencv=lambda x, o: cv2.equalizeHist(x, o)),
    Case("colour_cube", """
def f(x: u8[H, W, 3]):
    q = cast(x >> 5, s32)
    return reshape(bincount(q[..., 0] * 64 + q[..., 1] * 8 + q[..., 2], 512), (8, 8, 8))""", [u8(541, 961, 3)],
         opencv=lambda x, o: cv2.calcHist([x], [0, 1, 2], None, [8, 8, 8], [0, 256] * 3)),
    Case("calibration_bins", "def f(x: f32[...]): return bincount(cast(floor((x + 8) * 128), s32), 2048)", [ACTIVATIONS], 2,
         numpy=lambda x, o: np.histogram(x, 2048, (-8, 8))[0], torch=lambda x, o: torch.histc(x, 2048, -8, 8),
         opencv=lambda x, o: cv2.calcHist([x.reshape(1, -1)], [0], None, [2048], [-8, 8]).ravel()),
    Case("points_in_range", "def f(p: f32[N, 4]): return compress((p[:, 2] > -0.3) & (p[:, 2] < 0.6), p, N)", [f32(120007, 4)],
         numpy=np_in_range, torch=torch_in_range),
    Case("noise_floor", """
def f(x: f32[B, N]):
    middle = median(x, -1)
    return middle, 1.4826 * median(abs(x - middle[:, None]), -1)""", [f32(311, 513, lo=-90, hi=-10)], 1e-6,
         numpy=np_noise_floor, torch=torch_noise_floor),
    Case("speckle_change", "def f(a: u8[H, W], b: u8[H, W]): return median_filter(abs_diff(a, b), 3)", [u8(1079, 1917), u8(1079, 1917)],
         opencv=lambda a, b, o: cv2.medianBlur(cv2.absdiff(a, b), 3, o)),
    Case("log_spectrogram", """
def f(x: f32[N], w: f32[480]):
    re, im = rfft(windows(x, 480, 160) * w)
    return log1p(sqrt(re * re + im * im))""", [f32(80017), HANN], 1e-5, ("w",),
         scipy=scipy_spectrogram,
         torch=lambda x, w, o: torch.log1p(torch.stft(x, 480, 160, window=w, center=False, return_complex=True).T.abs(), out=o)),
    Case("fft_reverb", """
def f(x: f32[C, N], h: f32[K]):
    re, im = complex_mul(rfft(pad(x, ((0, 0), (0, 8192 - N)))), rfft(pad(h, ((0, 8192 - K),))))
    return irfft(re, im)[:, :N + K - 1]""", [f32(6, 4800), f32(3001)], 1e-5,
         scipy=scipy_reverb, torch=lambda x, h, o: torch.fft.irfft(torch.fft.rfft(x, 8192).mul_(torch.fft.rfft(h, 8192)))[:, : o.shape[1]]),
    Case("image_spectrum", """
def f(x: f32[H, W]):
    re, im = fft(*rfft(x), axis=0)
    return hypot(re, im)""", [f32(270, 480)], 1e-5,
         scipy=lambda x, o: np.abs(sfft.rfft2(x), out=o), opencv=cv_spectrum, torch=lambda x, o: torch.abs(torch.fft.rfft2(x), out=o)),
    Case("mu_law", "def f(x: f32[N]): return cast(round(copysign(log1p(255 * abs(x)) * (127 / 5.545177444479562), x)), s8)", [f32(220501)], 1,
         numpy=np_mu_law, torch=lambda x, o: x.abs().mul_(255).log1p_().mul_(127 / 5.545177444479562).copysign_(x).round_()),
]  # fmt: skip
