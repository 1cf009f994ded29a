"""Camera, audio and detection programs with scans, scatters, sorts, transforms and math, written from the manual alone."""

from kit import *
from scipy import fft as sfft

GOAL = 1.5

view = np.lib.stride_tricks.sliding_window_view
SOS = signal.butter(8, 0.2, output="sos").astype("f4")
DC = np.float32([1, -1]), np.float32([1, -0.995])


def hann(n):
    return signal.get_window("hann", n).astype("f4")


def distinct(*shape):
    """Scores from 0 to 1 with no ties in a row, so that every library agrees on their order."""
    n = shape[-1]
    return Recipe(lambda rng: rng.permuted(np.broadcast_to(np.arange(n, dtype="f4") / n, shape), axis=-1).copy())


def detections(n, objects):
    """Corners that cluster around some objects, as a detector's do."""

    def make(rng):
        which = rng.integers(0, objects, n)
        centre = rng.uniform(60, 580, (objects, 2))[which] + rng.normal(0, 3, (n, 2))
        half = rng.uniform(15, 60, (objects, 2))[which] * rng.uniform(0.9, 1.1, (n, 2))
        return np.hstack([centre - half, centre + half]).astype("f4")

    return Recipe(make)


def superpixels(h, w, side):
    def make(rng):
        y, x = np.mgrid[:h, :w] + rng.normal(0, 0.7, (2, h, w))
        return (y.clip(0, h - 1) // side * (w // side) + x.clip(0, w - 1) // side).astype("i4")

    return Recipe(make)


def cv_running_background(frames, o):
    o[...] = frames[0]
    for frame in frames:
        cv2.accumulateWeighted(frame, o, 0.05)
    return o


def np_viterbi(emissions, transitions, o):
    score, rows = np.zeros(len(transitions), "f4"), np.arange(len(transitions))
    into = transitions.T.copy()
    for t, e in enumerate(emissions):
        paths = into + score
        o[1][t] = best = paths.argmax(1)
        score = paths[rows, best] + e
    return put(o[0], score), o[1]


def np_oscillator(pitch, level, o):
    np.cumsum(pitch * np.float32(2 * np.pi / 16000), 1, out=o)
    return np.multiply(np.sin(o, out=o), level, out=o)


def np_render(density, colour, o):
    alpha = -np.expm1(density * np.float32(-0.05))
    through = np.cumprod(1 - alpha, 1)
    alpha[:, 1:] *= through[:, :-1]
    return np.matmul(alpha[:, None], colour, out=o[:, None])[:, 0]


def torch_render(density, colour, o):
    alpha = (density * -0.05).expm1_().neg_()
    through = torch.cumprod(1 - alpha, 1)
    alpha[:, 1:] *= through[:, :-1]
    return torch.bmm(alpha[:, None], colour, out=o[:, None])[:, 0]


def np_equalize(img, o):
    cdf = np.bincount(img.ravel(), minlength=256).cumsum()
    return np.take(np.rint((cdf - cdf[0]) * 255 / (img.size - cdf[0])).astype("u1"), img, out=o)


def np_superpixel_means(img, labels, o):
    flat = labels.ravel()
    counts = np.maximum(np.bincount(flat, minlength=768), 1)
    for c in range(3):
        o[:, c] = np.bincount(flat, img[..., c].ravel(), 768) / counts
    return o


def torch_superpixel_means(img, labels, o):
    flat = labels.view(-1)
    o.zero_().index_add_(0, flat, img.view(-1, 3))
    return o.div_(torch.bincount(flat, minlength=768).clamp_(min=1)[:, None])


def np_height_map(points, o):
    cells = (points[:, 0] * 256).astype(np.intp) * 256 + (points[:, 1] * 256).astype(np.intp)
    o.fill(0)
    np.maximum.at(o.reshape(-1), cells, points[:, 2])
    return o


def torch_height_map(points, o):
    cells = (points[:, 0] * 256).long() * 256 + (points[:, 1] * 256).long()
    o.zero_().view(-1).scatter_reduce_(0, cells, points[:, 2], "amax")
    return o


def np_top_k(x, k):
    at = np.argpartition(x, -k, axis=-1)[..., -k:]
    values = np.take_along_axis(x, at, -1)
    order = np.argsort(-values, axis=-1)
    return np.take_along_axis(values, order, -1), np.take_along_axis(at, order, -1).astype("i4")


def torch_top_k(x, k):
    values, at = torch.topk(x, k)
    return values, at.int()


def np_precision(scores, hit, o):
    found = np.cumsum(hit[np.argsort(-scores)], dtype="f4")
    return np.divide(found, np.arange(1, len(hit) + 1, dtype="f4"), out=o)


def cv_peaks(heat, o):
    at = np.flatnonzero(heat == cv2.dilate(heat, None))
    values, best = np_top_k(heat.ravel()[at], 100)
    return values, at[best].astype("i4")


def np_noise_floor(x, o):
    middle = np.median(x, 1, keepdims=True)
    return np.multiply(np.median(np.abs(x - middle), 1, overwrite_input=True), 1.4826, out=o)


def np_sorted_noise_floor(x, o):
    def middle(v):
        return np.sort(v)[:, 511:513].mean(1)

    return np.multiply(middle(np.abs(x - middle(x)[:, None])), 1.4826, out=o)


def np_yin(x, o):
    frames = view(x, 640)[::320]
    for t, frame in enumerate(frames):
        d = view(frame, 400)[1:] - frame[:400]
        np.einsum("lk,lk->l", d, d, out=o[t])
    return np.divide(o * np.arange(1, 241, dtype="f4"), o.cumsum(1), out=o)


def scipy_yin(x, o):
    """As librosa does it: the cross term by FFT, and the energies by a running sum."""
    frames = view(x, 640)[::320]
    cross = sfft.irfft(sfft.rfft(frames) * sfft.rfft(frames[:, :400], 640).conj())[:, 1:241]
    sums = np.cumsum(frames * frames, 1)
    d = sums[:, 399:400] + sums[:, 400:] - sums[:, :240] - 2 * cross
    return np.divide(d * np.arange(1, 241, dtype="f4"), d.cumsum(1), out=o)


def filled(o, rows, rest=0):
    rows = rows[: len(o[0])]
    o[0][: len(rows)] = rows
    o[0][len(rows) :] = rest
    o[1][...] = len(rows)
    return o


def cv_nms(boxes, scores, o):
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return filled(o, np.ravel(cv2.dnn.NMSBoxes(sized, scores, 0.25, 0.45)), -1)


def np_greedy(boxes, scores, size, iou):
    order = np.argsort(-scores)
    x1, y1, x2, y2 = boxes.T
    area, kept = (x2 - x1) * (y2 - y1), []
    while len(order) and len(kept) < size:
        i, order = order[0], order[1:]
        kept.append(i)
        w = np.maximum(np.minimum(x2[i], x2[order]) - np.maximum(x1[i], x1[order]), 0)
        h = np.maximum(np.minimum(y2[i], y2[order]) - np.maximum(y1[i], y1[order]), 0)
        order = order[w * h <= iou * (area[i] + area[order] - w * h)]
    return kept


def np_nms(boxes, scores, o):
    at = np.flatnonzero(scores > 0.25)
    return filled(o, at[np_greedy(boxes[at], scores[at], 100, 0.45)], -1)


def cv_proposals(boxes, scores, o):
    at = np.argpartition(scores, -1000)[-1000:]
    best = boxes[at]
    kept = cv2.dnn.NMSBoxes(np.hstack([best[:, :2], best[:, 2:] - best[:, :2]]), scores[at], 0, 0.7)
    return filled(o, best[np.ravel(kept)])


def np_proposals(boxes, scores, o):
    at = np.argpartition(scores, -1000)[-1000:]
    return filled(o, boxes[at[np_greedy(boxes[at], scores[at], 300, 0.7)]])


def scipy_spectrogram(x, window, o):
    return np.log1p(np.abs(sfft.rfft(view(x, 400)[::160] * window), out=o), out=o)


def torch_spectrogram(x, window, o):
    return torch.log1p(torch.fft.rfft(x.unfold(0, 400, 160) * window).abs(), out=o)


def scipy_gate(frames, noise, o):
    z = sfft.rfft(frames)
    z *= np.maximum(1 - noise / (z.real**2 + z.imag**2 + np.float32(1e-9)), np.float32(0.1))
    return sfft.irfft(z, overwrite_x=True)


def torch_gate(frames, noise, o):
    z = torch.fft.rfft(frames)
    gain = (1 - noise / (z.real.square() + z.imag.square() + 1e-9)).clamp_(min=0.1)
    return torch.fft.irfft(z.mul_(gain), out=o)


def scipy_gcc(a, b, o):
    z = sfft.rfft(a) * sfft.rfft(b).conj()
    z *= 1 / (np.abs(z) + np.float32(1e-6))
    return sfft.irfft(z, overwrite_x=True)


def torch_gcc(a, b, o):
    z = torch.fft.rfft(a) * torch.fft.rfft(b).conj()
    return torch.fft.irfft(z.mul_(z.abs().add_(1e-6).reciprocal_()), out=o)


def cv_correlate(a, b, o):
    product = cv2.mulSpectrums(cv2.dft(a), cv2.dft(b), 0, conjB=True)
    return cv2.idft(product, o, cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)


def np_mu_law(x, o):
    y = np.copysign(np.log1p(255 * np.abs(x)), x)
    y *= np.float32(127.5 / np.log(256))
    y += 128
    np.copyto(o, y, casting="unsafe")
    return o


def torch_mu_law(x, o):
    return o.copy_(x.abs().mul_(255).log1p_().copysign_(x).mul_(127.5 / np.log(256)).add_(128))


def np_panorama(rays, o):
    x, y, z = rays[..., 0], rays[..., 1], rays[..., 2]
    np.multiply(np.arctan2(x, z) / np.float32(2 * np.pi) + 0.5, 4096, out=o[0])
    np.multiply(np.arccos(y / np.sqrt(x * x + y * y + z * z)), np.float32(2048 / np.pi), out=o[1])
    return o


def torch_panorama(rays, o):
    x, y, z = rays.permute(2, 0, 1).contiguous()
    torch.atan2(x, z, out=o[0]).mul_(2048 / np.pi).add_(2048)
    torch.acos(y / (x * x + y * y + z * z).sqrt_(), out=o[1]).mul_(2048 / np.pi)
    return o


CASES = [
    Case(
        "biquad_equalizer",
        """
def f(x: f32[C, T], sos: f32[4, 6]):
    for k in range(4):
        b0, b1, b2, _, a1, a2 = unstack(sos[k])
        def step(z, v):
            y = b0 * v + z[0]
            return (b1 * v - a1 * y + z[1], b2 * v - a2 * y), y
        x = scan(step, (0.0, 0.0), x, axis=1)[1]
    return x
""",
        [f32(2, 48000), SOS],
        1e-4,
        scipy=lambda x, sos, o: signal.sosfilt(sos, x),
    ),
    Case(
        "dc_blocker_mono",
        """
def f(x: f32[T]):
    def step(state, v):
        before, out_before = state
        y = v - before + 0.995 * out_before
        return (v, y), y
    return scan(step, (0.0, 0.0), x)[1]
""",
        [f32(96000)],
        1e-4,
        scipy=lambda x, o: signal.lfilter(*DC, x),
    ),
    Case(
        "running_background",
        """
def f(frames: u8[T, H, W]):
    def step(mean, frame):
        return 0.95 * mean + 0.05 * cast(frame, f32), None
    return scan(step, cast(frames[0], f32), frames)[0]
""",
        [u8(16, 480, 640)],
        1e-5,
        opencv=cv_running_background,
    ),
    Case(
        "viterbi_chord_tracking",
        """
def f(emissions: f32[T, S], transitions: f32[S, S]):
    def step(score, e):
        paths = score[:, None] + transitions
        return reduce_max(paths, 0) + e, argmax(paths, 0)
    return scan(step, full((S,), 0, f32), emissions)
""",
        [f32(500, 25, lo=-8, hi=0), f32(25, 25, lo=-6, hi=0)],
        numpy=np_viterbi,
    ),
    Case(
        "integral_image",
        """
def f(img: u8[H, W]):
    return pad(cumsum(cumsum(img, 1, dtype=s32), 0), (1, 0))
""",
        [u8(720, 1280)],
        opencv=lambda img, o: cv2.integral(img, o, cv2.CV_32S),
    ),
    Case(
        "oscillator_bank",
        """
def f(pitch: f32[V, T], level: f32[V, T]):
    phase = cumsum(pitch * (2 * pi / 16000), 1)
    return level * sin(phase)
""",
        [f32(60, 1024, lo=100, hi=2000), f32(60, 1024, lo=0)],
        2e-3,
        numpy=np_oscillator,
        torch=lambda p, level, o: torch.cumsum(p * (2 * np.pi / 16000), 1, out=o).sin_().mul_(level),
    ),
    Case(
        "volume_rendering",
        """
def f(density: f32[R, S], colour: f32[R, S, 3]):
    alpha = -expm1(density * -0.05)
    through = pad(cumprod(1 - alpha, 1)[:, :-1], ((0, 0), (1, 0)), value=1)
    return reduce_sum((alpha * through)[..., None] * colour, 1)
""",
        [f32(4096, 64, lo=0, hi=3), f32(4096, 64, 3, lo=0)],
        1e-5,
        numpy=np_render,
        torch=torch_render,
    ),
    Case(
        "equalize_histogram",
        """
def f(img: u8[H, W]):
    cdf = cast(cumsum(bincount(img, 256)), f32)
    table = cast(round((cdf - cdf[0]) * 255 / (cdf[255] - cdf[0])), u8)
    return table[img]
""",
        [u8(1080, 1920)],
        1,
        opencv=lambda img, o: cv2.equalizeHist(img, o),
        numpy=np_equalize,
    ),
    Case(
        "colour_histogram_8x8x8",
        """
def f(img: u8[H, W, 3]):
    q = cast(img >> 5, s32)
    return bincount(q[..., 0] * 64 + q[..., 1] * 8 + q[..., 2], 512)
""",
        [u8(480, 640, 3)],
        opencv=lambda img, o: cv2.calcHist([img], [0, 1, 2], None, [8] * 3, [0, 256] * 3).ravel().astype("i4"),
    ),
    Case(
        "superpixel_mean_colours",
        """
def f(img: f32[H, W, 3], labels: s32[H, W]):
    sums = scatter(full((768, 3), 0, f32), labels, img, op="add")
    return sums / cast(max(bincount(labels, 768), 1), f32)[:, None]
""",
        [f32(480, 640, 3, lo=0), superpixels(480, 640, 20)],
        1e-4,
        numpy=np_superpixel_means,
        torch=torch_superpixel_means,
    ),
    Case(
        "lidar_height_map",
        """
def f(points: f32[N, 4]):
    cells = cast(points[:, 0] * 256, s32) * 256 + cast(points[:, 1] * 256, s32)
    return reshape(scatter(full((256 * 256,), 0, f32), cells, points[:, 2], op="max"), (256, 256))
""",
        [f32(120000, 4, lo=0, hi=0.999)],
        numpy=np_height_map,
        torch=torch_height_map,
    ),
    Case(
        "burst_trimmed_mean",
        """
def f(frames: f32[10, H, W]):
    return reduce_mean(sort(frames, 0)[2:8], 0)
""",
        [f32(10, 240, 320, lo=0)],
        1e-5,
        numpy=lambda x, o: np.mean(np.sort(x, 0)[2:8], 0, out=o),
        torch=lambda x, o: torch.mean(torch.sort(x, 0).values[2:8], 0, out=o),
    ),
    Case(
        "depth_percentiles",
        """
def f(depth: f32[H, W]):
    ordered = sort(flatten(depth))
    return ordered[arange(21) * (H * W - 1) // 20]
""",
        [f32(240, 320, lo=0.3, hi=10)],
        numpy=lambda d, o: np.take(np.sort(d, None), np.arange(21) * (d.size - 1) // 20, out=o),
    ),
    Case(
        "precision_curve",
        """
def f(scores: f32[N], hit: u8[N]):
    found = cumsum(hit[argsort(-scores)], dtype=f32)
    return found / cast(arange(N) + 1, f32)
""",
        [distinct(50000), u8(50000, hi=2)],
        1e-6,
        numpy=np_precision,
        torch=lambda s, hit, o: torch.cumsum(hit[torch.argsort(-s)], 0, dtype=torch.float32, out=o).div_(
            torch.arange(1, len(s) + 1)
        ),
    ),
    Case(
        "speech_beam_candidates",
        """
def f(logits: f32[T, V]):
    return top_k(logits, 8)
""",
        [distinct(250, 1024)],
        torch=lambda x, o: torch_top_k(x, 8),
        numpy=lambda x, o: np_top_k(x, 8),
    ),
    Case(
        "heatmap_peaks",
        """
def f(heat: f32[H, W]):
    peaks = select(heat == max_pool(heat, 3, 1, 1), heat, 0)
    return top_k(flatten(peaks), 100)
""",
        [Recipe(lambda rng: distinct(480 * 640).make(rng).reshape(480, 640))],
        opencv=cv_peaks,
        torch=lambda h, o: torch_top_k((h * (h == F.max_pool2d(h[None], 3, 1, 1)[0])).view(-1), 100),
    ),
    Case(
        "robust_noise_level",
        """
def f(x: f32[C, 1024]):
    return 1.4826 * median(abs(x - median(x, 1, keepdims=True)), 1)
""",
        [f32(128, 1024)],
        1e-5,
        numpy=np_noise_floor,
        numpy_sort=np_sorted_noise_floor,
    ),
    Case(
        "depth_median_5x5",
        """
def f(depth: u16[H, W]):
    return median_filter(depth, 5)
""",
        [u16(480, 848, hi=8000)],
        opencv=lambda d, o: cv2.medianBlur(d, 5, o),
    ),
    Case(
        "colour_despeckle_3x3",
        """
def f(img: u8[H, W, 3]):
    return median_filter(img, 3)
""",
        [u8(720, 1280, 3)],
        opencv=lambda img, o: cv2.medianBlur(img, 3, o),
    ),
    Case(
        "audio_declick",
        """
def f(x: f32[T]):
    smooth = median_filter(x, 21)
    return select(abs(x - smooth) > 0.8, smooth, x)
""",
        [f32(48000)],
        scipy=lambda x, o: np.where(np.abs(x - (m := ndimage.median_filter(x, 21, mode="nearest"))) > 0.8, m, x),
    ),
    Case(
        "yin_difference",
        """
def f(x: f32[T]):
    frames = windows(x, 640, 320)
    shifted = windows(frames, 400, axes=(1,))[:, 1:]
    d = reduce_sum_square(shifted - frames[:, None, :400], -1)
    return d * cast(arange(240) + 1, f32) / cumsum(d, 1)
""",
        [f32(16000)],
        1e-4,
        numpy=np_yin,
        scipy=scipy_yin,
    ),
    Case(
        "lidar_range_crop",
        """
def f(points: f32[N, 4]):
    keep = (hypot(points[:, 0], points[:, 1]) < 50) & (points[:, 2] > -40)
    return compress(keep, points, 65536)
""",
        [f32(120000, 4, lo=-70, hi=70)],
        numpy=lambda p, o: filled(o, np.compress((p[:, 0] ** 2 + p[:, 1] ** 2 < 2500) & (p[:, 2] > -40), p, 0)),
    ),
    Case(
        "detector_nms",
        """
def f(boxes: f32[N, 4], scores: f32[N]):
    return non_max_suppression(boxes, scores, 100, 0.45, 0.25)
""",
        [detections(2100, 30), Recipe(lambda rng: distinct(2100).make(rng) ** 6)],
        opencv=cv_nms,
        numpy=np_nms,
    ),
    Case(
        "region_proposals",
        """
def f(boxes: f32[N, 4], scores: f32[N]):
    best, at = top_k(scores, 1000)
    candidates = boxes[at]
    kept, count = non_max_suppression(candidates, best, 300, 0.7)
    return select((kept >= 0)[:, None], candidates[kept], 0), count
""",
        [detections(22500, 200), distinct(22500)],
        opencv=cv_proposals,
        numpy=np_proposals,
    ),
    Case(
        "log1p_spectrogram",
        """
def f(x: f32[T], window: f32[400]):
    re, im = rfft(windows(x, 400, 160) * window)
    return log1p(hypot(re, im))
""",
        [f32(160000), hann(400)],
        1e-5,
        ("window",),
        scipy=scipy_spectrogram,
        torch=torch_spectrogram,
    ),
    Case(
        "spectral_noise_gate",
        """
def f(frames: f32[T, 960], noise: f32[481]):
    re, im = rfft(frames)
    gain = max(1 - noise / (re * re + im * im + 1e-9), 0.1)
    return irfft(re * gain, im * gain)
""",
        [f32(100, 960), f32(481, lo=20, hi=200)],
        1e-5,
        scipy=scipy_gate,
        torch=torch_gate,
    ),
    Case(
        "gcc_phat",
        """
def f(a: f32[P, 4096], b: f32[P, 4096]):
    re, im = rfft(b)
    re, im = complex_mul(rfft(a), (re, -im))
    size = hypot(re, im) + 1e-6
    return irfft(re / size, im / size)
""",
        [f32(6, 4096), f32(6, 4096)],
        1e-4,
        scipy=scipy_gcc,
        torch=torch_gcc,
    ),
    Case(
        "image_cross_correlation",
        """
def fft2(x):
    return fft(*rfft(x), axis=0)

def f(a: f32[H, W], b: f32[H, W]):
    re, im = fft2(b)
    return irfft(*ifft(*complex_mul(fft2(a), (re, -im)), axis=0))
""",
        [f32(256, 256), f32(256, 256)],
        1e-5,
        scipy=lambda a, b, o: sfft.irfft2(sfft.rfft2(a) * sfft.rfft2(b).conj(), overwrite_x=True),
        opencv=cv_correlate,
        torch=lambda a, b, o: torch.fft.irfft2(torch.fft.rfft2(a) * torch.fft.rfft2(b).conj(), out=o),
    ),
    Case(
        "mu_law_encode",
        """
def f(x: f32[T]):
    y = sign(x) * log1p(255 * abs(x)) / log1p(255.0)
    return cast((y + 1) * 127.5 + 0.5, u8)
""",
        [f32(160000)],
        1,
        numpy=np_mu_law,
        torch=torch_mu_law,
    ),
    Case(
        "panorama_lookup",
        """
def f(rays: f32[H, W, 3]):
    x, y, z = unstack(rays, -1)
    longitude = atan2(x, z)
    colatitude = acos(y / sqrt(x * x + y * y + z * z))
    return (longitude / (2 * pi) + 0.5) * 4096, colatitude * (2048 / pi)
""",
        [f32(480, 640, 3)],
        1e-4,
        numpy=np_panorama,
        torch=torch_panorama,
    ),
]
