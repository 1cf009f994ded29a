"""Sixty model-written programs from factory inspection cameras, hearing aids and small edge models, written from the manual alone."""

from kit import *

GOAL = 1.5


def src(parameters, *lines):
    return f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in lines)


def rect(h, w):
    return np.ones((h, w), np.uint8)


def codes(x, scale, offset):
    return torch._make_per_tensor_quantized_tensor(x, scale, offset)


def rounded(t, lo, hi, o):
    """Round and saturate a float temporary into an integer output."""
    return put_cast(o, np.clip(np.rint(t, out=t), lo, hi, out=t))


def put_cast(o, x):
    np.copyto(o, x, casting="unsafe")
    return o


def unpack12(p, o):
    pairs, low = o.reshape(len(p), -1, 2), p[..., 2]
    np.bitwise_or(np.left_shift(p[..., 0], 4, dtype="u2"), low & 15, out=pairs[..., 0])
    np.bitwise_or(np.left_shift(p[..., 1], 4, dtype="u2"), low >> 4, out=pairs[..., 1])
    return o


def phase_cv(x, o):
    s, c = cv2.subtract(x[3], x[1], dtype=cv2.CV_32F), cv2.subtract(x[0], x[2], dtype=cv2.CV_32F)
    return np.arctan2(s, c, out=o[0]), cv2.magnitude(s, c, o[1])


def phase_torch(x, o):
    x = x.float()
    s, c = x[3] - x[1], x[0] - x[2]
    return torch.atan2(s, c, out=o[0]), torch.hypot(s, c, out=o[1])


def dolp(x, o):
    a, b, c, d = (x[i::2, j::2].astype("f4") for i in (0, 1) for j in (0, 1))
    return np.divide(np.sqrt((d - a) ** 2 + (b - c) ** 2), (a + b + c + d) * 0.5 + 1, out=o)


def dolp_cv(x, o):
    (a, b), (c, d) = (cv2.split(x[i::2].reshape(len(o), -1, 2)) for i in (0, 1))
    size = cv2.magnitude(cv2.subtract(d, a, dtype=cv2.CV_32F), cv2.subtract(b, c, dtype=cv2.CV_32F))
    total = cv2.addWeighted(cv2.add(a, b, dtype=cv2.CV_16S), 0.5, cv2.add(c, d, dtype=cv2.CV_16S), 0.5, 1, dtype=cv2.CV_32F)
    return cv2.divide(size, total, dst=o)


def background(bg, x, o):
    cv2.accumulateWeighted(x, put(o, bg), 0.05)
    return o


def local_std(x, o):
    mean, square = cv2.boxFilter(x, cv2.CV_32F, (7, 7), **EDGE), cv2.sqrBoxFilter(x, cv2.CV_32F, (7, 7), **EDGE)
    return cv2.sqrt(cv2.max(cv2.subtract(square, cv2.multiply(mean, mean, dst=mean), dst=o), 0.0, dst=o), dst=o)


def hot_pixels(x, o):
    ring = np.zeros((5, 5), np.uint8)
    ring[2, ::4] = ring[::4, 2] = 1
    return cv2.min(x, cv2.dilate(x, ring, dst=o, borderType=cv2.BORDER_REFLECT_101), dst=o)


def letterbox(x, o):
    return cv2.copyMakeBorder(cv2.resize(x, (416, 234)), 91, 91, 0, 0, cv2.BORDER_CONSTANT, dst=o, value=(114,) * 3)


def planes_cv(x, o):
    cv2.split(x, list(o))
    return o


def wdrc(p, knee, slope, o):
    t = np.log10(np.add(p, 1e-10, out=o), out=o)
    t *= 10
    t -= knee
    np.maximum(t, 0, out=t)
    t *= slope * np.float32(-0.1660964)
    return np.exp2(t, out=t)


def wiener(z, noise, o):
    z = z.view("c8")[..., 0]
    p = np.abs(z)
    p *= p
    p += 1e-9
    np.multiply(z, np.maximum(1 - noise / p, 0.1), out=o.view("c8")[..., 0])
    return o


def steer(z, w, o):
    np.einsum("mtf,mf->tf", z.view("c8")[..., 0], w.view("c8")[..., 0], out=o.view("c8")[..., 0])
    return o


def delay_sum(x, o):
    n = len(o)
    t = np.add(x[:n, 0], x[3 : n + 3, 1], dtype="i4")
    t += x[6 : n + 6, 2]
    t += x[9 : n + 9, 3]
    return np.right_shift(t, 2, out=o, casting="unsafe")


def q15(x, g, o):
    t = np.multiply(x, g, dtype="i4")
    t += 1 << 14
    return np.right_shift(t, 15, out=o, casting="unsafe")


def crossings(x, o):
    negative = x < 0
    return np.sum(negative[:, 1:] != negative[:, :-1], axis=1, dtype="i4", out=o)


def mu_law(x, o, lib=np):
    t = lib.copysign(lib.log1p(abs(x) * 255), x)
    t *= 127.5 / 5.545177444
    t += 128
    o[...] = t
    return o


def iou(a, b, o, lib=np):
    def side(k):
        return (lib.minimum(a[:, None, k + 2], b[:, k + 2]) - lib.maximum(a[:, None, k], b[:, k])).clip(0)

    inside = side(0) * side(1)
    area_a, area_b = ((v[:, 2] - v[:, 0]) * (v[:, 3] - v[:, 1]) for v in (a, b))
    return lib.divide(inside, area_a[:, None] + area_b - inside, out=o)


def boxes(n):
    return Recipe(lambda rng: np.hstack([p := rng.uniform(0, 500, (n, 2)), p + rng.uniform(8, 140, (n, 2))]).astype("f4"))


def best_class(x, o):
    index = x.argmax(1)
    return special.expit((x[np.arange(len(x)), index].astype("f4") + 20) * 0.08, out=o[0]), put_cast(o[1], index)


def best_class_torch(x, o):
    best, index = x.max(1)
    return torch.sigmoid((best.float() + 20) * 0.08, out=o[0]), o[1].copy_(index)


def int4(p, scale, o):
    pairs = o.reshape(*p.shape, 2)
    for k, half in enumerate((p & 15, p >> 4)):
        np.multiply(half.view("i1") - 8, scale[..., None], out=pairs[..., k])
    return o


def peaks_cv(x, o):
    for plane, result in zip(x, o):
        np.multiply(plane, cv2.dilate(plane, None) == plane, out=result)
    return o


CASES = [
    # Inspection cameras
    Case("flat_field_u16", src("x: u16[H, W], dark: u16[H, W], gain: f32[H, W]", "return cast(round(cast(sub(x, dark), f32) * gain), u16)"),
         [u16(1026, 1282, hi=4096), u16(1026, 1282, hi=200), f32(1026, 1282, lo=0.8, hi=1.4)], tol=1,
         opencv=lambda x, d, g, o: cv2.multiply(cv2.subtract(x, d, dst=o), g, dst=o, dtype=cv2.CV_16U),
         numpy=lambda x, d, g, o: rounded((np.maximum(x, d) - d) * g, 0, 65535, o)),
    Case("unpack_raw12", src("p: u8[H, N, 3]", "w = cast(p, u16)", "return reshape(stack((w[..., 0] << 4 | w[..., 2] & 15, w[..., 1] << 4 | w[..., 2] >> 4), -1), (H, 2 * N))"),
         [u8(1088, 728, 3)], numpy=unpack12),
    Case("golden_tolerance_mask", src("x: u8[H, W], golden: u8[H, W], limit: u8[H, W]", "return cast(select(abs_diff(x, golden) > limit, 255, 0), u8)"),
         [u8(1200, 1920)[37:1138, 101:1802], u8(1101, 1701), u8(1101, 1701, hi=90)],
         opencv=lambda x, g, t, o: cv2.compare(cv2.absdiff(x, g, dst=o), t, cv2.CMP_GT, dst=o),
         numpy=lambda x, g, t, o: np.multiply((np.maximum(x, g) - np.minimum(x, g) > t).view("u1"), 255, out=o)),
    Case("web_streak_profile", src("x: u8[H, W]", "return reduce_sum(x, 0, dtype=s32)"), [u8(750, 4096)],
         numpy=lambda x, o: np.sum(x, 0, dtype="i4", out=o), opencv=lambda x, o: cv2.reduce(x, 0, cv2.REDUCE_SUM, dst=o[None], dtype=cv2.CV_32S)[0],
         torch=lambda x, o: torch.sum(x, 0, dtype=torch.int32, out=o)),
    Case("laser_line_peak_row", src("x: u8[H, W]", "return argmax(x, 0)"), [u8(301, 2048)],
         numpy=lambda x, o: put_cast(o, x.argmax(0)), opencv=lambda x, o: cv2.reduceArgMax(x, 0, dst=o[None])[0], torch=lambda x, o: o.copy_(x.max(0)[1])),
    Case("laser_line_centroid", src("x: u8[H, W]", "w = cast(sub(x, 40), f32)", "return reduce_sum(w * cast(arange(H), f32)[:, None], 0) / (reduce_sum(w, 0) + 1)"),
         [u8(257, 1936)], tol=1e-5,
         numpy=lambda x, o: np.divide(np.arange(len(x), dtype="f4") @ (w := cv2.subtract(x, 40).astype("f4")), w.sum(0) + 1, out=o),
         torch=lambda x, o: torch.div(torch.arange(len(x), dtype=torch.float32) @ (w := x.clamp(min=40).sub_(40).float()), w.sum(0) + 1, out=o)),
    Case("fringe_phase_and_contrast", src("x: u8[4, H, W]", "s, c = cast(x[3], f32) - cast(x[1], f32), cast(x[0], f32) - cast(x[2], f32)", "return atan2(s, c), sqrt(s * s + c * c)"),
         [u8(4, 540, 720)], tol=1e-5, opencv=phase_cv, torch=phase_torch),
    Case("polarization_degree", src("x: u8[H, W]", "a, b, c, d = (cast(x[i:H // 2 * 2:2, j:W // 2 * 2:2], f32) for i in (0, 1) for j in (0, 1))",
                                    "return sqrt((d - a) * (d - a) + (b - c) * (b - c)) / ((a + b + c + d) * 0.5 + 1)"),
         [u8(1024, 1224)], tol=1e-5, numpy=dolp, opencv=dolp_cv),
    Case("scratch_black_hat", src("x: u8[H, W]", "return min_pool(max_pool(x, 11, 1, 5), 11, 1, 5) - x"), [u8(964, 1292)],
         opencv=lambda x, o: cv2.morphologyEx(x, cv2.MORPH_BLACKHAT, rect(11, 11), dst=o)),
    Case("barcode_close_3x21", src("x: u8[H, W]", "edge = ((1, 1), (10, 10))", "return min_pool(max_pool(x, (3, 21), 1, edge), (3, 21), 1, edge)"), [u8(601, 1281)],
         opencv=lambda x, o: cv2.morphologyEx(x, cv2.MORPH_CLOSE, rect(3, 21), dst=o)),
    Case("print_adaptive_threshold", src("x: u8[H, W]", 'mean = average_pool(pad(x, 7, mode="replicate"), 15, 1)', "return cast(select(cast(x, s16) > cast(mean, s16) - 6, 255, 0), u8)"),
         [u8(768, 1031)], opencv=lambda x, o: cv2.adaptiveThreshold(x, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 15, 6, dst=o)),
    Case("focus_score", src("x: u8[H, W]", 'p = cast(pad(x, 1, mode="replicate"), s16)', "edge = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]",
                            "return reduce_variance(edge, dtype=f32)"), [u8(1080, 1440)], tol=1e-4,
         opencv=lambda x, o: put_cast(o, cv2.meanStdDev(cv2.Laplacian(x, cv2.CV_16S, **EDGE))[1][0, 0] ** 2)),
    Case("scharr_gradients", src("x: u8[H, W]", 'p = cast(pad(x, 1, mode="replicate"), s16)', "dx, dy = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]",
                                 "return 3 * (dx[:-2] + dx[2:]) + 10 * dx[1:-1], 3 * (dy[:, :-2] + dy[:, 2:]) + 10 * dy[:, 1:-1]"), [u8(966, 1296)],
         opencv=lambda x, o: (cv2.Scharr(x, cv2.CV_16S, 1, 0, dst=o[0], **EDGE), cv2.Scharr(x, cv2.CV_16S, 0, 1, dst=o[1], **EDGE))),
    Case("depth_median_3x3", src("x: u16[H, W]", "mid = lambda a, b, c: max(min(a, b), min(max(a, b), c))", 'p = pad(x, 1, mode="replicate")', "a, b, c = p[:-2], p[1:-1], p[2:]",
                                 "lo, md, hi = min(min(a, b), c), mid(a, b, c), max(max(a, b), c)",
                                 "return mid(max_pool(lo, (1, 3), 1), mid(md[:, :-2], md[:, 1:-1], md[:, 2:]), min_pool(hi, (1, 3), 1))"),
         [u16(720, 1280, hi=9000)], opencv=lambda x, o: cv2.medianBlur(x, 3, dst=o)),
    Case("belt_background_update", src("bg: f32[H, W, C], x: u8[H, W, C]", "return bg * 0.95 + cast(x, f32) * 0.05"), [f32(494, 659, 3, lo=0, hi=255), u8(494, 659, 3)], tol=1e-5,
         opencv=background, torch=lambda b, x, o: torch.lerp(b, x.float(), 0.05, out=o)),
    Case("texture_local_std", src("x: u8[H, W]", 'p = cast(pad(x, 3, mode="replicate"), f32)', "mean = average_pool(p, 7, 1)", "return sqrt(max(average_pool(p * p, 7, 1) - mean * mean, 0))"),
         [u8(513, 769)], tol=1e-4, opencv=local_std),
    Case("bayer_hot_pixels", src("x: u16[H, W]", 'p = pad(x, 2, mode="reflect")', "return min(x, max(max(p[:-4, 2:-2], p[4:, 2:-2]), max(p[2:-2, :-4], p[2:-2, 4:])))"),
         [u16(1216, 1936, hi=4096)], opencv=hot_pixels),
    Case("cap_colour_gate", src("x: u8[H, W, 3]", "ok = (x >= array([20, 60, 90], u8)) & (x <= array([140, 200, 250], u8))", "return cast(select(reduce_min(ok, -1), 255, 0), u8)"),
         [u8(772, 1032, 3)], opencv=lambda x, o: cv2.inRange(x, (20, 60, 90), (140, 200, 250), dst=o)),
    Case("colour_correction", src("x: u8[H, W, 3], m: f32[3, 3]", "return cast(round(reduce_sum(cast(x, f32)[..., None, :] * m, -1)), u8)"),
         [u8(600, 803, 3), np.float32([[1.5, -0.3, -0.2], [-0.25, 1.4, -0.15], [-0.05, -0.45, 1.5]])], tol=1,
         opencv=lambda x, m, o: cv2.transform(x, m, dst=o), numpy=lambda x, m, o: rounded(x.astype("f4") @ m.T, 0, 255, o)),
    Case("rotate_bgr_clockwise", src("x: u8[H, W, C]", "return transpose(x[::-1], (1, 0, 2))"), [u8(728, 1090, 3)],
         opencv=lambda x, o: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE, dst=o), numpy=lambda x, o: put(o, np.rot90(x, -1))),
    Case("thermal_false_colour", src("x: u16[H, W], palette: u8[256, 3]", "return palette[cast(sub(x, 7000) >> 3, u8)]"), [u16(512, 640, lo=6800, hi=9300), u8(256, 3)],
         numpy=lambda x, p, o: np.take(p, (np.maximum(x, 7000) - 7000) >> 3, axis=0, out=o, mode="clip"),
         opencv=lambda x, p, o: cv2.applyColorMap(cv2.convertScaleAbs(cv2.subtract(x, 7000) >> 3), p[:, None], dst=o)),
    Case("bin_4x4_u16", src("x: u16[H, W]", "return average_pool(x, 4)"), [u16(1544, 2064, hi=4096)], tol=1,
         opencv=lambda x, o: cv2.resize(x, o.shape[::-1], dst=o, interpolation=cv2.INTER_AREA)),
    Case("burst_noise_maps", src("x: u16[N, H, W]", "return reduce_mean(x, 0, dtype=f32), reduce_std(x, 0, dtype=f32)"), [u16(9, 271, 361, hi=1024)], tol=1e-5,
         numpy=lambda x, o: (np.mean(t := x.astype("f4"), 0, out=o[0]), np.std(t, 0, out=o[1])),
         torch=lambda x, o: (torch.mean(t := x.float(), 0, out=o[0]), torch.sqrt(t.sub_(o[0]).square_().mean(0), out=o[1]))),
    Case("roi_channel_statistics", src("x: u8[H, W, C]", "return reduce_mean(x, (0, 1), dtype=f32), reduce_std(x, (0, 1), dtype=f32)"), [u8(1080, 1440, 3)[203:904, 311:1212]], tol=1e-4,
         opencv=lambda x, o: tuple(put_cast(a, v[:, 0]) for a, v in zip(o, cv2.meanStdDev(x)))),
    Case("bottle_polar_unwrap", src("x: u8[H, W], at: s16[R, A, 2]", "return x[at[..., 1], at[..., 0]]"),
         [u8(1001, 1001), np.rint(500 + np.arange(300, 490)[:, None, None] * np.exp(2j * np.pi * np.arange(2400) / 2400).view("f8").reshape(-1, 2)).astype("i2")],
         opencv=lambda x, m, o: cv2.remap(x, m, None, cv2.INTER_NEAREST, dst=o), numpy=lambda x, m, o: np.take(x, m[..., 1].astype("i8") * x.shape[1] + m[..., 0], out=o, mode="clip")),
    Case("height_map_residual", src("z: f32[H, W], k: f32[9]", "return z - separable_conv(z, k, k)"), [f32(611, 1021), gauss(9, 2)], tol=1e-5,
         opencv=lambda z, k, o: cv2.subtract(z, cv2.sepFilter2D(z, -1, k, k, dst=o, **EDGE), dst=o),
         scipy=lambda z, k, o: np.subtract(z, ndimage.gaussian_filter(z, 2, radius=4, mode="nearest", output=o), out=o)),
    # Hearing aids
    Case("pcm_to_planar_float", src("x: s16[N, C]", "return cast(transpose(x), f32) * (1 / 32768)"), [s16(96001, 4)],
         numpy=lambda x, o: np.multiply(x.T, np.float32(1 / 32768), out=o), torch=lambda x, o: o.copy_(x.T).mul_(1 / 32768)),
    Case("ears_to_pcm", src("left: f32[N], right: f32[N]", "return cast(round(stack((left, right), -1) * 32767), s16)"), [f32(144000, lo=-1.1, hi=1.1)] * 2, tol=1,
         numpy=lambda a, b, o: rounded(np.stack((a, b), -1) * 32767, -32768, 32767, o),
         opencv=lambda a, b, o: cv2.merge([cv2.multiply(v[None], 32767, dtype=cv2.CV_16S) for v in (a, b)], dst=o[None])[0]),
    Case("band_compressor_gain", src("p: f32[T, B], knee: f32[B], slope: f32[B]", "return exp2(max(10 * log10(p + 1e-10) - knee, 0) * (slope * -0.1660964))"),
         [f32(6000, 18, lo=0, hi=1), f32(18, lo=-30, hi=-10), f32(18, lo=0.3, hi=0.7)], tol=1e-5, numpy=wdrc,
         torch=lambda p, k, s, o: torch.add(p, 1e-10, out=o).log10_().mul_(10).sub_(k).relu_().mul_(s * -0.1660964).exp2_()),
    Case("spectral_subtraction", src("z: f32[T, K, 2], noise: f32[K]", "return z * max(1 - noise / (reduce_sum_square(z, -1) + 1e-9), 0.1)[..., None]"),
         [f32(1250, 129, 2), f32(129, lo=0, hi=0.3)], tol=1e-5, numpy=wiener,
         torch=lambda z, n, o: torch.mul(z, (1 - n / (z[..., 0] ** 2 + z[..., 1] ** 2 + 1e-9)).clamp_(min=0.1)[..., None], out=o)),
    Case("filter_and_sum_beam", src("z: f32[M, T, K, 2], w: f32[M, K, 2]", "re, im = complex_mul(unstack(z, -1), unstack(w[:, None], -1))", "return stack((reduce_sum(re, 0), reduce_sum(im, 0)), -1)"),
         [f32(4, 801, 65, 2), f32(4, 65, 2)], tol=1e-5, numpy=steer,
         torch=lambda z, w, o: torch.view_as_real(torch.sum(torch.view_as_complex(z) * torch.view_as_complex(w)[:, None], 0, out=torch.view_as_complex(o)))),
    Case("delay_and_sum_s16", src("x: s16[N, 4]", "return cast(sum(cast(x[3 * k:N - 9 + 3 * k, k], s32) for k in range(4)) >> 2, s16)"), [s16(160009, 4)], numpy=delay_sum),
    Case("receiver_eq_fir_33", src("x: f32[N], h: f32[K]", "return compute((N - K + 1,), lambda i: reduce_sum(x[i + arange(K)] * h))"), [f32(120000), f32(33)], tol=1e-5,
         numpy=lambda x, h, o: np.correlate(x, h), opencv=lambda x, h, o: cv_fir(x, h), torch=lambda x, h, o: F.conv1d(x[None, None], h[None, None])[0, 0]),
    Case("decimate_48k_to_16k", src("x: f32[N], h: f32[24]", "return reduce_sum(windows(x, 24, 3, axes=(0,)) * h, -1)"), [f32(144023), f32(24)], tol=1e-5,
         numpy=lambda x, h, o: np.einsum("nk,k->n", np.lib.stride_tricks.sliding_window_view(x, 24)[::3], h, out=o),
         opencv=lambda x, h, o: put(o, cv_fir(x, h)[::3]), torch=lambda x, h, o: F.conv1d(x[None, None], h[None, None], stride=3)[0, 0]),
    Case("analysis_frames", src("x: s16[N], w: f32[128]", "return cast(windows(x, 128, 32, axes=(0,)), f32) * w"), [s16(80000), np.hanning(128).astype("f4") / 32768], tol=1e-6,
         numpy=lambda x, w, o: np.multiply(np.lib.stride_tricks.sliding_window_view(x.astype("f4"), 128)[::32], w, out=o),
         torch=lambda x, w, o: torch.mul(x.float().unfold(0, 128, 32), w, out=o)),
    Case("synthesis_overlap_add", src("y: f32[T, 192], w: f32[192]", "v = y * w", "return flatten(v[1:, :96] + v[:-1, 96:])"), [f32(1667, 192), f32(192)], tol=1e-6,
         numpy=lambda y, w, o: np.add((v := y * w)[1:, :96], v[:-1, 96:], out=o.reshape(-1, 96)).ravel(),
         torch=lambda y, w, o: torch.mul(y[1:, :96], w[:96], out=o.view(-1, 96)).addcmul_(y[:-1, 96:], w[96:]).view(-1)),
    Case("band_gains_q15", src("x: s16[N, B], g: s16[B]", "return rounding_doubling_mul_high(x, g)"), [s16(48000, 6), s16(6, lo=0)], numpy=q15,
         torch=lambda x, g, o: o.copy_(x.int().mul_(g).add_(1 << 14).bitwise_right_shift_(15))),
    Case("frame_level_db", src("x: s16[T, L]", "return 10 * log10(reduce_sum_square(cast(x, f32), 1) / L + 1)"), [s16(3001, 160)], tol=1e-5,
         numpy=lambda x, o: np.multiply(np.log10(np.einsum("tl,tl->t", t := x.astype("f4"), t) / x.shape[1] + 1), 10, out=o),
         torch=lambda x, o: torch.linalg.vector_norm(x.float(), dim=1, out=o).square_().div_(x.shape[1]).add_(1).log10_().mul_(10)),
    Case("zero_crossings", src("x: s16[T, L]", "return reduce_sum((x[:, 1:] < 0) != (x[:, :-1] < 0), 1, dtype=s32)"), [s16(2500, 240)], numpy=crossings,
         torch=lambda x, o: torch.sum((n := x < 0)[:, 1:] ^ n[:, :-1], 1, dtype=torch.int32, out=o)),
    Case("lookahead_limiter", src("x: f32[N]", "return x[:N - 47] * (0.7 / max(max_pool(abs(x), 48, 1, axes=(0,)), 0.7))"), [f32(96047)], tol=1e-6,
         scipy=lambda x, o: np.multiply(x[:-47], 0.7 / np.maximum(ndimage.maximum_filter1d(np.abs(x), 48)[24:-23], 0.7), out=o),
         opencv=lambda x, o: np.multiply(x[:-47], 0.7 / np.maximum(cv2.dilate(np.abs(x)[None], rect(1, 48), anchor=(0, 0))[0, :-47], 0.7), out=o)),
    Case("noise_floor_minimum", src("p: f32[T, K]", "return min_pool(p, 25, 1, axes=(0,)) * 1.5"), [f32(2000, 65, lo=0)], tol=1e-6,
         scipy=lambda p, o: np.multiply(ndimage.minimum_filter1d(p, 25, axis=0)[12:-12], 1.5, out=o), opencv=lambda p, o: np.multiply(cv2.erode(p, rect(25, 1))[12:-12], 1.5, out=o)),
    Case("mu_law_log", src("x: f32[N]", "return cast(copysign(log1p(abs(x) * 255), x) * (127.5 / 5.545177444) + 128, u8)"), [f32(160000, 2)[:, 1]], tol=1,
         numpy=mu_law, torch=lambda x, o: mu_law(x, o, torch)),
    Case("i2s_slot_to_s16", src("x: s32[N]", "return cast(rounding_shift_right(x, 6), s16)"), [s32(240000, 2, lo=-(1 << 23), hi=1 << 23)[:, 0]],
         numpy=lambda x, o: put_cast(o, np.clip((x + 32) >> 6, -32768, 32767)), torch=lambda x, o: o.copy_((x + 32).bitwise_right_shift_(6).clamp_(-32768, 32767))),
    # Edge models
    Case("letterbox_416", src("x: u8[H, W, 3]", "return pad(resize(x, (234, 416)), ((91, 91), (0, 0), (0, 0)), value=114)"), [u8(720, 1280, 3)], tol=1, opencv=letterbox),
    Case("crop_to_chw_f16", src("x: u8[H, W, C], mean: f32[C], k: f32[C]", "return cast(transpose((cast(x, f32) - mean) * k, (2, 0, 1)), f16)"),
         [u8(480, 640, 3)[50:430, 130:510, ::-1], f32(3, lo=100, hi=125), f32(3, lo=0.016, hi=0.018)], tol=1e-3,
         numpy=lambda x, m, k, o: np.multiply(np.subtract(x.transpose(2, 0, 1), m[:, None, None], order="C"), k[:, None, None], out=o)),
    Case("bgra_to_planes", src("x: u8[H, W, C]", "return transpose(x, (2, 0, 1))"), [u8(601, 801, 4)],
         numpy=lambda x, o: put(o, x.transpose(2, 0, 1)), opencv=planes_cv, torch=lambda x, o: o.copy_(x.permute(2, 0, 1))),
    Case("keyword_features", src("x: f32[N, T, M]", "return quantize(mean_stddev_normalize(log(x + 1e-6), 1, 1e-5), s8, 0.04, 3)"), [f32(32, 98, 40, lo=0, hi=50)], tol=1,
         numpy=lambda x, o: rounded(((t := np.log(x + 1e-6)) - t.mean(1, keepdims=True)) * (25 / np.sqrt(t.var(1, keepdims=True) + 1e-5)) + 3, -128, 127, o),
         torch=lambda x, o: torch.quantize_per_tensor((t := (x + 1e-6).log_()).sub_(t.mean(1, True)).mul_(t.square().mean(1, True).add_(1e-5).rsqrt_()), 0.04, 3, torch.qint8).int_repr()),
    Case("requantize_per_channel", src("acc: s32[H, W, C], bias: s32[C], scale: f32[C]", "return cast(clamp(round(cast(acc + bias, f32) * scale), 0, 255), u8)"),
         [s32(75, 75, 24, lo=-40000, hi=40000), s32(24, lo=-900, hi=900), f32(24, lo=0.001, hi=0.008)], tol=1,
         numpy=lambda a, b, s, o: rounded(np.multiply(a + b, s, dtype="f4"), 0, 255, o), torch=lambda a, b, s, o: o.copy_((a + b).float().mul_(s).round_().clamp_(0, 255))),
    Case("quantized_skip_add", src("a: qasymm8(0.05, 120)[N, H, W, C], b: qasymm8(0.03, 131)[N, H, W, C]", "return add(a, b, dtype=qasymm8(0.07, 125))"), [u8(1, 95, 95, 40)] * 2, tol=1,
         torch=lambda a, b, o: torch.ops.quantized.add(codes(a, 0.05, 120), codes(b, 0.03, 131), 0.07, 125).int_repr(),
         opencv=lambda a, b, o: cv2.addWeighted(a.reshape(1, -1), 5 / 7, b.reshape(1, -1), 3 / 7, 125 - (600 + 393) / 7, dst=o.reshape(1, -1)).reshape(o.shape)),
    Case("depthwise_5x5_stride2", src("x: f32[N, H, W, C], w: f32[5, 5, C], b: f32[C]", 'return activation(depthwise_conv(x, w, b, 2, 2), "hard_swish")'),
         [f32(1, 57, 57, 72), f32(5, 5, 72), f32(72)], tol=1e-5,
         torch=lambda x, w, b, o: F.hardswish(nhwc(F.conv2d, x, oihw(w), b, 2, 2, groups=72), inplace=True)),
    Case("segmentation_labels", src("x: s8[H, W, C]", "return cast(argmax(x, -1), u8)"), [s8(257, 257, 5)],
         numpy=lambda x, o: put_cast(o, x.argmax(-1)), torch=lambda x, o: o.copy_(x.max(-1)[1])),
    Case("detector_best_class", src("x: s8[A, C]", "return sigmoid(dequantize(reduce_max(x, 1), 0.08, -20)), argmax(x, 1)"), [s8(17, 8400)[4:].T], tol=1e-5,
         numpy=best_class, torch=best_class_torch),
    Case("box_overlaps", src("a: f32[N, 4], b: f32[M, 4]", "side = max(min(a[:, None, 2:], b[:, 2:]) - max(a[:, None, :2], b[:, :2]), 0)", "inside = side[..., 0] * side[..., 1]",
                             "area = lambda v: (v[:, 2] - v[:, 0]) * (v[:, 3] - v[:, 1])", "return inside / (area(a)[:, None] + area(b) - inside)"),
         [boxes(300), boxes(417)], tol=1e-5, numpy=iou, torch=lambda a, b, o: iou(a, b, o, torch)),
    Case("heatmap_peaks", src("x: f32[C, H, W]", "return select(max_pool(x, 3, 1, 1, axes=(-2, -1)) == x, x, 0)"), [f32(11, 96, 152, lo=0)],
         opencv=peaks_cv, torch=lambda x, o: torch.mul(x, F.max_pool2d(x, 3, 1, 1) == x, out=o)),
    Case("anomaly_distance_map", src("x: f16[C, H, W], mean: f16[C, H, W]", "return sqrt(reduce_sum_square(cast(x, f32) - cast(mean, f32), 0))"), [f16(100, 56, 56)] * 2, tol=1e-5,
         numpy=lambda x, m, o: np.sqrt(np.einsum("chw,chw->hw", d := np.subtract(x, m, dtype="f4"), d), out=o),
         torch=lambda x, m, o: torch.sum(x.float().sub_(m).square_(), 0, out=o).sqrt_()),
    Case("anomaly_map_upsample", src("x: f32[h, w]", "return cast(round(resize(x, (700, 900)) * 255), u8)"), [f32(56, 72, lo=0)], tol=1,
         opencv=lambda x, o: cv2.convertScaleAbs(cv2.resize(x, (900, 700)), dst=o, alpha=255),
         torch=lambda x, o: o.copy_(F.interpolate(x[None, None], (700, 900), mode="bilinear")[0, 0].mul_(255).round_())),
    Case("label_reader_softmax", src("x: f16[T, N, C]", "return log_softmax(transpose(cast(x, f32), (1, 0, 2)))"), [f16(63, 48, 37, lo=-8, hi=8)], tol=1e-5,
         torch=lambda x, o: torch.log_softmax(x.transpose(0, 1), -1, dtype=torch.float32), scipy=lambda x, o: special.log_softmax(x.transpose(1, 0, 2).astype("f4"), -1)),
    Case("int4_weights_to_f32", src("p: u8[R, G, 16], scale: f32[R, G]", "return (cast(flatten(stack((p & 15, p >> 4), -1), 2), f32) - 8) * scale[..., None]"),
         [u8(384, 30, 16), f32(384, 30, lo=0.01, hi=0.1)], tol=1e-6, numpy=int4,
         torch=lambda p, s, o: o.copy_(torch.stack((p & 15, p >> 4), -1).flatten(2)).sub_(8).mul_(s[..., None])),
    Case("inspection_tiles", src("x: u8[H, W]", "return cast(windows(x, 96, 80), f32) * (1 / 255)"), [u8(736, 1056)], tol=1e-6,
         numpy=lambda x, o: np.multiply(np.lib.stride_tricks.sliding_window_view(x, (96, 96))[::80, ::80], np.float32(1 / 255), out=o),
         torch=lambda x, o: o.copy_(x.unfold(0, 96, 80).unfold(1, 96, 80)).mul_(1 / 255)),
    Case("npu_channel_blocks", src("x: s8[C, H, W]", "return transpose(reshape(x, (C // 8, 8, H, W)), (0, 2, 3, 1))"), [s8(48, 83, 111)],
         numpy=lambda x, o: put(o, x.reshape(-1, 8, *x.shape[1:]).transpose(0, 2, 3, 1)), torch=lambda x, o: o.copy_(x.unflatten(0, (-1, 8)).permute(0, 2, 3, 1))),
]
