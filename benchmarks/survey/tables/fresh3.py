"""Sixty model-written everyday programs from a team that works on phone cameras, music software and on-device models."""

from kit import *

GOAL = 1.5

F4 = np.float32
MEAN, INV_STD = F4([123.7, 116.3, 103.5]), F4([1 / 58.4, 1 / 57.1, 1 / 57.4])
BOX5 = np.ones((5, 5), np.uint8)

def size(o):
    return o.shape[1], o.shape[0]

def np_raw12(x, o):
    p, v = x.reshape(len(x), -1, 3), o.reshape(len(x), -1, 2)
    np.left_shift(p[..., 0], 4, out=v[..., 0], dtype="u2")
    np.left_shift(p[..., 1], 4, out=v[..., 1], dtype="u2")
    v[..., 0] |= p[..., 2] & 15
    v[..., 1] |= p[..., 2] >> 4
    return o

def np_bayer_planes(x, black, o):
    for k in range(4):
        np.subtract(x[k // 2 :: 2, k % 2 :: 2], black[k], out=o[k])
    o *= F4(1 / 959)
    return np.clip(o, 0, 1, out=o)

def np_bin(x, o):
    np.add(x[0::2, 0::2], x[0::2, 1::2], out=o)
    o += x[1::2, 0::2]
    o += x[1::2, 1::2]
    o += 2
    return np.right_shift(o, 2, out=o)

def cv_defects(x, o):
    ring = np.zeros((5, 5), np.uint8)
    ring[2, 0] = ring[2, 4] = ring[0, 2] = ring[4, 2] = 1
    cv2.min(x, cv2.dilate(x, ring, dst=o, borderType=cv2.BORDER_REFLECT_101), dst=o)
    return cv2.max(o, cv2.erode(x, ring, borderType=cv2.BORDER_REFLECT_101), dst=o)

def np_defects(x, o):
    p = np.pad(x, 2, "reflect")
    a, b, c, d = p[:-4, 2:-2], p[4:, 2:-2], p[2:-2, :-4], p[2:-2, 4:]
    hi, lo = np.maximum(a, b), np.minimum(a, b)
    for v in (c, d):
        np.maximum(hi, v, out=hi)
        np.minimum(lo, v, out=lo)
    return np.maximum(np.minimum(x, hi, out=o), lo, out=o)

def cv_focus(x, o):
    return F4(cv2.meanStdDev(cv2.Laplacian(x, cv2.CV_16S, **EDGE))[1].item() ** 2)

def cv_peaking(x, o):
    gx, gy = cv2.spatialGradient(x, **EDGE)
    return cv2.compare(cv2.add(cv2.convertScaleAbs(gx), cv2.convertScaleAbs(gy)), 200, cv2.CMP_GT, dst=o)

def cv_temporal(x, previous, o):
    moving = cv2.compare(cv2.absdiff(x, previous), 24, cv2.CMP_GT)
    return cv2.copyTo(x, moving, cv2.addWeighted(x, 0.25, previous, 0.75, 0, dst=o))

def cv_local_std(x, o):
    mean = cv2.blur(x, (7, 7), **EDGE)
    cv2.sqrBoxFilter(x, cv2.CV_32F, (7, 7), dst=o, **EDGE)
    cv2.subtract(o, cv2.multiply(mean, mean, dst=mean), dst=o)
    return cv2.sqrt(cv2.max(o, 0, dst=o), dst=o)

def np_fusion(x, o):
    w = x - F4(0.5)
    w *= w
    w *= F4(-12.5)
    np.exp(w, out=w)
    np.einsum("khw,khw->hw", w, x, out=o)
    return np.divide(o, w.sum(0), out=o)

def torch_fusion(x, o):
    w = (x - 0.5).square_().mul_(-12.5).exp_()
    total = w.sum(0)
    return torch.sum(w.mul_(x), 0, out=o).div_(total)

def np_srgb(x, o):
    t = np.power(x, F4(1 / 2.4))
    t *= F4(1.055 * 255)
    t += F4(0.5 - 0.055 * 255)
    np.copyto(t, x * F4(12.92 * 255) + F4(0.5), where=x <= F4(0.0031308))
    np.copyto(o, t, casting="unsafe")
    return o

def torch_srgb(x, o):
    curve = x.pow(1 / 2.4).mul_(1.055).sub_(0.055)
    return o.copy_(torch.where(x <= 0.0031308, x * 12.92, curve).mul_(255).add_(0.5))

def cv_dark_channel(x, o):
    r, g, b = cv2.split(x)
    return cv2.erode(cv2.min(cv2.min(r, g, dst=r), b, dst=r), np.ones((15, 15), np.uint8), dst=o)

def np_pcm24(x, o):
    wide = o.view("u1").reshape(-1, 4)
    wide[:, 0] = 0
    wide[:, 1], wide[:, 2], wide[:, 3] = x[:, 0], x[:, 1], x[:, 2]
    return np.multiply(o.view("i4"), F4(2**-31), out=o, dtype=F4)

def np_dither(x, noise, o):
    t = x * F4(32767)
    t += noise
    np.clip(np.rint(t, out=t), -32768, 32767, out=t)
    o[:, 0], o[:, 1] = t
    return o

def np_crossfade(a, b, o):
    angle = np.arange(a.shape[1], dtype=F4) * F4(np.pi / 2 / a.shape[1])
    return np.add(np.multiply(a, np.cos(angle), out=o), b * np.sin(angle), out=o)

def torch_crossfade(a, b, o):
    angle = torch.arange(a.shape[1], dtype=torch.float32).mul_(np.pi / 2 / a.shape[1])
    return torch.mul(a, angle.cos(), out=o).addcmul_(b, angle.sin_())

def np_db(z, o):
    np.maximum(np.abs(z.view("c8")[..., 0], out=o), F4(1e-5), out=o)
    return np.multiply(np.log10(o, out=o), 20, out=o)

def torch_db(z, o):
    torch.mul(z[..., 0], z[..., 0], out=o).addcmul_(z[..., 1], z[..., 1])
    return o.clamp_(min=1e-10).log10_().mul_(10)

def np_flux(x, o):
    d = x[1:] - x[:-1]
    return np.maximum(d, 0, out=d).sum(1, out=o)

def np_wavetable(table, phase, o):
    at = phase * F4(2048)
    whole = np.floor(at)
    at -= whole
    k = whole.astype(np.intp)
    np.multiply(np.diff(table).take(k, mode="clip"), at, out=o)
    return np.add(o, table.take(k, mode="clip"), out=o)

def np_overlap_add(x, w, o):
    y, v = x * w, o.reshape(-1, 256)
    np.add(y[3:, :256], y[2:-1, 256:512], out=v)
    v += y[1:-2, 512:768]
    v += y[:-3, 768:]
    return o

def torch_overlap_add(x, w, o):
    v = torch.mul(x[3:, :256], w[:256], out=o.view(-1, 256))
    for k in (1, 2, 3):
        v.addcmul_(x[3 - k : -k, 256 * k : 256 * k + 256], w[256 * k : 256 * k + 256])
    return o

def np_compress(x, o):
    level = np.maximum(np.abs(x[0]), np.abs(x[1]))
    np.maximum(level, F4(0.125), out=level)
    level *= 8
    return np.multiply(x, np.power(level, F4(-0.75), out=level), out=o)

def np_crossings(x, o):
    below = x < 0
    return np.sum(below[:, 1:] != below[:, :-1], 1, dtype="i4", out=o)

def np_planar(x, mean, inv_std, o):
    np.subtract(x.transpose(2, 0, 1), mean[:, None, None], out=o)
    return np.multiply(o, inv_std[:, None, None], out=o)

def cv_planar(x, mean, inv_std, o):
    for k, p in enumerate(cv2.split(np.ascontiguousarray(x))):
        gain = float(inv_std[k])
        cv2.addWeighted(p, gain, p, 0, -float(mean[k]) * gain, dst=o[k], dtype=cv2.CV_32F)
    return o

def cv_letterbox(x, o):
    o[:70] = o[250:] = 114
    cv2.resize(x, (320, 180), dst=o[70:250])
    o.view("u1")[...] ^= 128
    return o

def np_dynamic(x, o):
    t = x * (F4(127) / np.maximum(x.max(1, keepdims=True), -x.min(1, keepdims=True)))
    return np.rint(t, out=o, casting="unsafe")

def np_int4(w, scale, o):
    codes = np.empty((*w.shape, 2), np.int8)
    codes[..., 0], codes[..., 1] = w & 15, w >> 4
    codes -= 8
    return put(o, codes.reshape(o.shape) * scale.astype(F4)[..., None])

def torch_int4(w, scale, o):
    codes = torch.stack((w & 15, w >> 4), -1).view(torch.int8).sub_(8).flatten(2)
    return o.copy_(codes).mul_(scale[..., None])

def np_requantize(x, bias, scale, o):
    t = (x + bias).astype(F4)
    t *= scale
    np.clip(np.rint(t, out=t), -123, 132, out=t)
    return np.subtract(t, 5, out=o, casting="unsafe")

def np_rope(x, turn, o):
    np.multiply(x.view("c8"), turn.view("c8")[:, None, :, 0], out=o.view("c8"))
    return o

def torch_rope(x, turn, o):
    pairs = lambda v: torch.view_as_complex(v.unflatten(-1, (-1, 2)))
    torch.mul(pairs(x), torch.view_as_complex(turn)[:, None], out=pairs(o))
    return o

def np_dfl(x, o):
    e = x - x.max(1, keepdims=True)
    np.exp(e, out=e)
    return np.divide(np.arange(16, dtype=F4) @ e, e.sum(1), out=o)

def q(x, scale, offset):
    return torch._make_per_tensor_quantized_tensor(x, scale, offset)

def case(name, signature, body, inputs, **rest):
    """`body` is one line, or a tuple of them."""
    lines = (body,) if isinstance(body, str) else body
    return Case(name, f"def f({signature}):\n" + "".join(f"    {line}\n" for line in lines), inputs, **rest)

CASES = [
    # Cameras
    case("raw12_unpack", "x: u8[H, B]",
         ("p = cast(reshape(x, (H, B // 3, 3)), u16)",
          "pair = ((p[..., 0] << 4) | (p[..., 2] & 15), (p[..., 1] << 4) | (p[..., 2] >> 4))",
          "return flatten(stack(pair, -1), 1)"),
         [u8(1140, 3042)], numpy=np_raw12),
    case("bayer_to_planes", "x: u16[H, W], black: f32[4]",
         ("p = stack((x[0::2, 0::2], x[0::2, 1::2], x[1::2, 0::2], x[1::2, 1::2]))",
          "return clamp((cast(p, f32) - black[:, None, None]) * (1 / 959), 0, 1)"),
         [u16(1232, 1640, hi=1024), F4([64, 63, 65, 64])], tol=1e-6, numpy=np_bayer_planes),
    case("quad_bayer_binning", "x: u16[H, W]",
         "return (x[0::2, 0::2] + x[0::2, 1::2] + x[1::2, 0::2] + x[1::2, 1::2] + 2) >> 2",
         [u16(1736, 2312, hi=4096)], numpy=np_bin,
         opencv=lambda x, o: cv2.resize(x, size(o), dst=o, interpolation=cv2.INTER_AREA)),
    case("defect_pixel_clamp", "x: u16[H, W]",
         ("p = pad(x, 2, mode='reflect')",
          "a, b, c, d = p[:-4, 2:-2], p[4:, 2:-2], p[2:-2, :-4], p[2:-2, 4:]",
          "return clamp(x, min(min(a, b), min(c, d)), max(max(a, b), max(c, d)))"),
         [u16(1232, 1640, hi=1024)], numpy=np_defects, opencv=cv_defects),
    case("lens_shading", "x: u16[H, W], grid: f32[GH, GW]",
         "return cast(round(cast(x, f32) * resize(grid, (H, W))), u16)",
         [u16(972, 1296, hi=1024), f32(13, 17, lo=1, hi=3)], tol=1,
         opencv=lambda x, g, o: cv2.multiply(x, cv2.resize(g, size(o)), dst=o, dtype=cv2.CV_16U),
         torch=lambda x, g, o: o.copy_(
             F.interpolate(g[None, None], x.shape, mode="bilinear")[0, 0].mul_(x.float()).round_())),
    case("colour_matrix_u16", "x: u16[H, W, 3], m: f32[3, 3]",
         "return cast(round(reduce_sum(cast(x, f32)[:, :, None, :] * m, -1)), u16)",
         [u16(756, 1008, 3, hi=4096), F4([[1.7, -0.5, -0.2], [-0.3, 1.6, -0.3], [0.05, -0.65, 1.6]])], tol=1,
         opencv=lambda x, m, o: cv2.transform(x, m, dst=o)),
    case("yuyv_to_rgb", "x: u8[H, W, 2]",
         ("y = max(cast(x[..., 0], s32) - 16, 0) * 1192 + 512",
          "u = compute((H, W), lambda i, j: cast(x[i, j // 2 * 2, 1], s32) - 128)",
          "v = compute((H, W), lambda i, j: cast(x[i, j // 2 * 2 + 1, 1], s32) - 128)",
          "return cast(stack((y + 1634 * v, y - 833 * v - 400 * u, y + 2066 * u), -1) >> 10, u8)"),
         [u8(720, 1280, 2)], tol=1, opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_YUV2RGB_YUYV, dst=o)),
    case("rotate_chroma_plane", "x: u8[H, W, 2]", "return transpose(x[::-1], (1, 0, 2))", [u8(756, 1008, 2)],
         opencv=lambda x, o: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE, dst=o),
         numpy=lambda x, o: put(o.view("u2"), x.view("u2")[::-1].transpose(1, 0, 2)).view("u1")),
    case("selfie_mirror_drop_alpha", "x: u8[H, W, 4]", "return x[:, ::-1, [2, 1, 0]]", [u8(1280, 720, 4)],
         numpy=lambda x, o: put(o, x[:, ::-1, 2::-1]),
         opencv=lambda x, o: cv2.cvtColor(cv2.flip(x, 1), cv2.COLOR_BGRA2RGB, dst=o)),
    case("exposure_zone_means", "x: u8[H, W, C]", "return average_pool(x, (45, 60))", [u8(1080, 1920, 3)], tol=1,
         opencv=lambda x, o: cv2.resize(x, size(o), dst=o, interpolation=cv2.INTER_AREA),
         numpy=lambda x, o: np.rint(
             x.reshape(24, 45, -1).sum(1, dtype="u2").reshape(24, 32, 60, 3).sum(2) / 2700, out=o, casting="unsafe")),
    case("focus_score_of_crop", "x: u8[H, W]",
         ("p = cast(pad(x, 1, mode='replicate'), s16)",
          "edges = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]",
          "return reduce_variance(edges, dtype=f32)"),
         [u8(1080, 1920)[203:878, 451:1470]], tol=1e-4, opencv=cv_focus),
    case("focus_peaking", "x: u8[H, W]",
         ("p = cast(pad(x, 1, mode='replicate'), s16)",
          "dx, dy = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]",
          "gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]",
          "return cast(select(abs(gx) + abs(gy) > 200, 255, 0), u8)"),
         [u8(1080, 1440)], opencv=cv_peaking),
    case("temporal_denoise", "x: u8[H, W], previous: u8[H, W]",
         ("blend = cast((cast(x, u16) + 3 * cast(previous, u16) + 2) >> 2, u8)",
          "return select(abs_diff(x, previous) > 24, x, blend)"),
         [u8(1080, 1920, lo=90, hi=140), u8(1080, 1920, lo=90, hi=140)], tol=1, opencv=cv_temporal),
    case("portrait_blend", "sharp: u8[H, W, 3], soft: u8[H, W, 3], matte: f32[H, W]",
         ("a = matte[..., None]", "return cast(round(cast(sharp, f32) * a + cast(soft, f32) * (1 - a)), u8)"),
         [u8(961, 721, 3), u8(961, 721, 3), f32(961, 721, lo=0)], tol=1,
         opencv=lambda a, b, m, o: cv2.blendLinear(a, b, m, 1 - m, dst=o),
         torch=lambda a, b, m, o: o.copy_(b.float().lerp_(a.float(), m[..., None]).round_())),
    case("mask_opening", "x: u8[H, W]", "return max_pool(min_pool(x, 5, 1, 2), 5, 1, 2)", [u8(1025, 769)],
         opencv=lambda x, o: cv2.morphologyEx(x, cv2.MORPH_OPEN, BOX5, dst=o),
         scipy=lambda x, o: ndimage.grey_opening(x, (5, 5), output=o, mode="nearest")),
    case("depth_median3", "x: u16[H, W]",
         ("p = pad(x, 1, mode='replicate')",
          "med = lambda a, b, c: max(min(a, b), min(max(a, b), c))",
          "a, b, c = p[:-2], p[1:-1], p[2:]",
          "lo, mid, hi = min(min(a, b), c), med(a, b, c), max(max(a, b), c)",
          "low, high = max(max(lo[:, :-2], lo[:, 1:-1]), lo[:, 2:]), min(min(hi[:, :-2], hi[:, 1:-1]), hi[:, 2:])",
          "return med(low, med(mid[:, :-2], mid[:, 1:-1], mid[:, 2:]), high)"),
         [u16(720, 1280)], opencv=lambda x, o: cv2.medianBlur(x, 3, dst=o)),
    case("local_deviation", "x: f32[H, W]",
         ("p = pad(x, 3, mode='replicate')", "mean = average_pool(p, 7, 1)",
          "return sqrt(max(average_pool(p * p, 7, 1) - mean * mean, 0))"),
         [f32(567, 755, lo=0)], tol=1e-4, opencv=cv_local_std),
    case("exposure_fusion", "x: f32[K, H, W]",
         ("w = exp((x - 0.5) * (x - 0.5) * -12.5)", "return reduce_sum(w * x, 0) / reduce_sum(w, 0)"),
         [f32(3, 567, 755, lo=0)], tol=1e-5, numpy=np_fusion, torch=torch_fusion),
    case("srgb_encode", "x: f32[H, W, C]",
         "return cast(select(x <= 0.0031308, x * 12.92, 1.055 * x ** (1 / 2.4) - 0.055) * 255 + 0.5, u8)",
         [f32(378, 504, 3, lo=0)], tol=1, numpy=np_srgb, torch=torch_srgb),
    case("film_curves", "x: u8[H, W, 3], curves: u8[256, 3]",
         "return stack(tuple(curves[x[..., c], c] for c in range(3)), -1)", [u8(810, 1080, 3), u8(256, 3)],
         opencv=lambda x, t, o: cv2.LUT(x, t[None], dst=o)),
    case("digital_zoom_cubic", "x: u8[H, W, C]", "return resize(x, (720, 1280), 'cubic')",
         [u8(720, 1280, 3)[148:571, 263:1016]], tol=1,
         opencv=lambda x, o: cv2.resize(x, size(o), dst=o, interpolation=cv2.INTER_CUBIC)),
    case("pyramid_down_s16", "x: s16[H, W]",
         ("taps = (0.0625, 0.25, 0.375, 0.25, 0.0625)", "return separable_conv(x, taps, taps, 'reflect')[::2, ::2]"),
         [s16(1135, 1511, lo=-4096, hi=4096)], tol=1, opencv=lambda x, o: cv2.pyrDown(x, dst=o)),
    case("dark_channel", "x: u8[H, W, C]", "return min_pool(reduce_min(x, -1), 15, 1, 7)", [u8(756, 1008, 3)],
         opencv=cv_dark_channel),
    case("flicker_row_sums", "x: u16[H, W]", "return reduce_sum(x, 1, dtype=u32)",
         [u16(2464, 3280, hi=1024)[0::2, 1::2]], numpy=lambda x, o: x.sum(1, dtype="u4", out=o)),
    # Audio
    case("pcm24_to_float", "x: u8[N, 3]",
         ("b = cast(x, s32)", "return cast((b[:, 0] << 8) | (b[:, 1] << 16) | (b[:, 2] << 24), f32) * 2.0 ** -31"),
         [u8(441000, 3)], numpy=np_pcm24),
    case("dither_and_interleave", "x: f32[C, N], noise: f32[C, N]",
         "return transpose(cast(round(x * 32767 + noise), s16))", [f32(2, 220500), f32(2, 220500)], numpy=np_dither,
         torch=lambda x, n, o: o.copy_(torch.add(n, x, alpha=32767).round_().clamp_(-32768, 32767).T), tol=1),
    case("mixer_bus", "x: f32[T, C, N], gain: f32[T, C]", "return reduce_sum(x * gain[..., None], 0)",
         [f32(23, 2, 24000), f32(23, 2, lo=0)], tol=1e-5,
         numpy=lambda x, g, o: np.matmul(g.T.copy()[:, None], x.transpose(1, 0, 2), out=o[:, None])[:, 0],
         torch=lambda x, g, o: torch.bmm(g.T[:, None], x.transpose(0, 1), out=o[:, None])[:, 0]),
    case("equal_power_crossfade", "a: f32[C, N], b: f32[C, N]",
         ("angle = cast(arange(N), f32) * (pi / 2) / N", "return a * cos(angle) + b * sin(angle)"),
         [f32(2, 132300), f32(2, 132300)], tol=1e-5, numpy=np_crossfade, torch=torch_crossfade),
    case("waveform_overview", "x: s16[N]",
         ("b = reshape(x, (-1, 441))", "return stack((reduce_min(b, 1), reduce_max(b, 1)), -1)"), [s16(441 * 6001)],
         numpy=lambda x, o: np.stack((x.reshape(-1, 441).min(1), x.reshape(-1, 441).max(1)), -1, out=o),
         torch=lambda x, o: torch.stack((x.view(-1, 441).amin(1), x.view(-1, 441).amax(1)), -1, out=o)),
    case("surround_rms_meters", "x: f32[N, C]", "return sqrt(reduce_mean(x * x, 0))", [f32(144000, 6)], tol=1e-3,
         numpy=lambda x, o: np.sqrt(np.einsum("nc,nc->c", x, x) / len(x), out=o),
         numpy_blas=lambda x, o: np.sqrt((x.T @ x).diagonal() / len(x), out=o),
         torch=lambda x, o: torch.linalg.vector_norm(x, dim=0, out=o).div_(len(x) ** 0.5)),
    case("stft_frames", "x: s16[N], w: f32[400]", "return cast(windows(x, 400, 160, axes=(0,)), f32) * w",
         [s16(320000), np.hanning(400).astype(F4) / 32768], tol=1e-6,
         numpy=lambda x, w, o: np.multiply(np.lib.stride_tricks.sliding_window_view(x.astype(F4), 400)[::160], w, o),
         torch=lambda x, w, o: torch.mul(x.float().unfold(0, 400, 160), w, out=o)),
    case("spectrogram_db", "z: f32[T, K, 2]", "return 10 * log10(max(reduce_sum_square(z, -1), 1e-10))",
         [f32(431, 1025, 2)], tol=1e-5, numpy=np_db, torch=torch_db),
    case("spectrum_phase", "z: f32[T, K, 2]", "return atan2(z[..., 1], z[..., 0])", [f32(259, 513, 2)], tol=1e-5,
         numpy=lambda z, o: np.arctan2(z[..., 1], z[..., 0], out=o),
         torch=lambda z, o: torch.atan2(z[..., 1].contiguous(), z[..., 0].contiguous(), out=o)),
    case("spectral_flux", "x: f32[T, K]", "return reduce_sum(max(x[1:] - x[:-1], 0), 1)",
         [f32(513, 1293, lo=0).T], tol=1e-5, numpy=np_flux,
         torch=lambda x, o: torch.sum((x[1:] - x[:-1]).relu_(), 1, out=o)),
    case("decimate_by_three", "x: f32[N], h: f32[K]", "return reduce_sum(windows(x, K, 3, axes=(0,)) * h, -1)",
         [f32(240000), signal.firwin(49, 1 / 3).astype(F4)], tol=1e-5,
         scipy=lambda x, h, o: signal.upfirdn(h[::-1], x, down=3)[16 : 16 + len(o)],
         opencv=lambda x, h, o: put(o, cv_fir(x, h)[::3]),
         torch=lambda x, h, o: F.conv1d(x[None, None], h[None, None], stride=3)[0, 0]),
    case("wavetable_oscillator", "table: f32[2049], phase: f32[V, N]",
         ("at = phase * 2048", "k = cast(at, s32)", "return table[k] + (table[k + 1] - table[k]) * (at - floor(at))"),
         [f32(2049), f32(16, 12000, lo=0, hi=0.9999)], tol=1e-5, numpy=np_wavetable),
    case("overlap_add", "x: f32[T, 1024], w: f32[1024]",
         ("y = x * w", "return flatten(y[3:, :256] + y[2:-1, 256:512] + y[1:-2, 512:768] + y[:-3, 768:])"),
         [f32(517, 1024), np.hanning(1024).astype(F4)], tol=1e-5, numpy=np_overlap_add, torch=torch_overlap_add),
    case("overdrive_left_channel", "x: f32[N], drive: f32", "return 0.3 * x + 0.7 * tanh(x * drive)",
         [f32(240000, 2)[:, 0], 4.5], tol=1e-5,
         numpy=lambda x, d, o: np.add(np.multiply(np.tanh(np.multiply(x, d, o), o), 0.7, o), 0.3 * x, o),
         torch=lambda x, d, o: torch.mul(x, d, out=o).tanh_().lerp_(x, 0.3)),
    case("linked_compressor_curve", "x: f32[C, N]", "return x * (max(reduce_max(abs(x), 0), 0.125) * 8) ** -0.75",
         [f32(2, 96000)], tol=1e-5, numpy=np_compress,
         torch=lambda x, o: torch.mul(x, x.abs().amax(0).clamp_(min=0.125).mul_(8).pow_(-0.75), out=o)),
    case("zero_crossings", "x: s16[T, N]", "return reduce_sum((x[:, 1:] < 0) ^ (x[:, :-1] < 0), 1, dtype=s32)",
         [s16(3001, 320)], numpy=np_crossings,
         torch=lambda x, o: torch.sum((x[:, 1:] ^ x[:, :-1]) < 0, 1, dtype=torch.int32, out=o)),
    case("reverse_sample_mix", "a: s16[N, C], b: s16[N, C]", "return add(a, b)",
         [s16(330750, 2), s16(330750, 2)[::-1]],
         numpy=lambda a, b, o: np.clip(np.add(a, b, dtype="i4"), -32768, 32767, out=o, casting="unsafe"),
         opencv=lambda a, b, o: cv2.add(
             a.reshape(1, -1, 2), cv2.flip(b[::-1].reshape(1, -1, 2), 1), dst=o.reshape(1, -1, 2)).reshape(o.shape)),
    # Models
    case("centre_crop_to_planes", "x: u8[H, W, C], mean: f32[C], inv_std: f32[C]",
         "return transpose((cast(x, f32) - mean) * inv_std, (2, 0, 1))",
         [u8(600, 800, 3)[41:559, 141:659], MEAN, INV_STD], tol=1e-5, numpy=np_planar, opencv=cv_planar,
         torch=lambda x, m, s, o: o.copy_(x.permute(2, 0, 1)).sub_(m[:, None, None]).mul_(s[:, None, None])),
    case("letterbox_to_s8", "x: u8[H, W, 3]",
         "return bitcast(pad(resize(x, (180, 320)), ((70, 70), (0, 0), (0, 0)), value=114) ^ 128, s8)",
         [u8(1080, 1920, 3)], tol=1, opencv=lambda x, o: cv_letterbox(x, o.view("u1")).view("i1")),
    case("quantize_per_token", "x: f32[T, D]",
         "return cast(round(x * (127 / reduce_max(abs(x), 1, keepdims=True))), s8)", [f32(257, 1152)], tol=1,
         numpy=np_dynamic, torch=lambda x, o: o.copy_((x * (127 / x.abs().amax(1, True))).round_())),
    case("int4_weights_to_f16", "w: u8[R, G, 16], scale: f16[R, G]",
         ("codes = flatten(stack((w & 15, w >> 4), -1), 2)", "return (cast(codes, f16) - 8) * scale[..., None]"),
         [u8(896, 28, 16), f16(896, 28, lo=0.001, hi=0.05)], tol=1e-3, numpy=np_int4, torch=torch_int4),
    case("requantize_accumulators", "x: s32[H, W, C], bias: s32[C], scale: f32[C]",
         "return cast(round(cast(x + bias, f32) * scale) - 5, s8)",
         [s32(75, 75, 72, lo=-40000, hi=40000), s32(72, lo=-900, hi=900), f32(72, lo=0.001, hi=0.005)],
         numpy=np_requantize,
         torch=lambda x, b, s, o: o.copy_((x + b).float().mul_(s).round_().sub_(5).clamp_(-128, 127))),
    case("quantized_residual_relu", "a: qasymm8(0.05, 120)[N, H, W, C], b: qasymm8(0.03, 131)[N, H, W, C]",
         "return add(a, b, dtype=qasymm8(0.04, 0))", [u8(1, 95, 95, 56), u8(1, 95, 95, 56)], tol=1,
         torch=lambda a, b, o: torch.ops.quantized.add_relu(q(a, 0.05, 120), q(b, 0.03, 131), 0.04, 0).int_repr(),
         opencv=lambda a, b, o: cv2.addWeighted(
             a.reshape(95, -1), 1.25, b.reshape(95, -1), 0.75, -248.25, dst=o.reshape(95, -1)).reshape(o.shape)),
    case("segmentation_labels", "x: s8[H, W, C]", "return cast(argmax(x, -1), u8)", [s8(257, 257, 21)],
         numpy=lambda x, o: put(o, x.argmax(-1).astype("u1")), torch=lambda x, o: o.copy_(x.max(-1)[1])),
    case("heatmap_peaks", "x: f32[C, H, W]",
         "return select(max_pool(x, 3, 1, 1, axes=(-2, -1)) == x, sigmoid(x), 0)", [f32(17, 96, 72, lo=-6, hi=4)],
         tol=1e-5, torch=lambda x, o: torch.sigmoid(x, out=o).mul_(F.max_pool2d(x, 3, 1, 1) == x),
         opencv=lambda x, o: np.multiply(
             np.stack([cv2.dilate(p, None) for p in x]) == x, 1 / (1 + np.exp(-x)), out=o)),
    case("box_distribution_decode", "x: f32[4, K, A]",
         "return reduce_sum(softmax(x, 1) * cast(arange(K), f32)[:, None], 1)", [f32(4, 16, 8400, lo=-6, hi=6)],
         tol=1e-5, numpy=np_dfl, torch=lambda x, o: torch.matmul(torch.arange(16.0), x.softmax(1), out=o)),
    case("ctc_log_probabilities", "x: f32[T, V]", "return log_softmax(x)", [f32(1499, 29, lo=-9, hi=9)], tol=1e-5,
         torch=lambda x, o: torch.log_softmax(x, -1, out=o), scipy=lambda x, o: special.log_softmax(x, -1)),
    case("rms_norm_f16", "x: f16[T, D], w: f16[D]",
         ("v = cast(x, f32)",
          "return cast(v * rsqrt(reduce_mean(v * v, -1, keepdims=True) + 1e-6) * cast(w, f32), f16)"),
         [f16(333, 896), f16(896)], tol=2e-3, torch=lambda x, w, o: F.rms_norm(x, w.shape, w, 1e-6)),
    case("rotary_embedding", "x: f32[T, N, D], turn: f32[T, P, 2]",
         ("a, b, c, s = x[..., 0::2], x[..., 1::2], turn[:, None, :, 0], turn[:, None, :, 1]",
          "return flatten(stack((a * c - b * s, a * s + b * c), -1), 2)"),
         [f32(301, 14, 64), f32(301, 32, 2)], tol=1e-6, numpy=np_rope, torch=torch_rope),
    case("depthwise5_hard_swish", "x: f32[N, H, W, C], w: f32[5, 5, C], b: f32[C]",
         "return activation(depthwise_conv(x, w, b, stride=2, padding=2), 'hard_swish')",
         [f32(1, 57, 57, 72), f32(5, 5, 72), f32(72)], tol=1e-5, fixed=("w", "b"),
         torch=lambda x, w, b, o: F.hardswish(nhwc(F.conv2d, x, oihw(w), b, 2, 2, 1, 72), inplace=True)),
    case("mel_mean_variance_norm", "x: f32[T, M]", "return mean_stddev_normalize(x, 0, 1e-5)",
         [f32(2998, 80, lo=-10, hi=2)], tol=1e-4,
         numpy=lambda x, o: np.divide(
             np.subtract(x, x.mean(0), o), np.sqrt(np.einsum("tm,tm->m", o, o) / len(x) + 1e-5), o),
         torch=lambda x, o: F.batch_norm(x, None, None, training=True)),
    # Shuffling
    case("super_resolution_output", "x: f32[12, H, W]",
         ("p = transpose(reshape(x, (3, 2, 2, H, W)), (3, 1, 4, 2, 0))",
          "return cast(round(reshape(p, (2 * H, 2 * W, 3)) * 255), u8)"),
         [f32(12, 270, 480, lo=-0.05, hi=1.05)],
         torch=lambda x, o: o.copy_(F.pixel_shuffle((x * 255).round_().clamp_(0, 255).byte(), 2).permute(1, 2, 0)),
         opencv=lambda x, o: cv2.merge(list(
             cv2.multiply(x.reshape(-1, 480), 255.0, dtype=cv2.CV_8U)
             .reshape(3, 2, 2, 270, 480).transpose(0, 3, 1, 4, 2).reshape(3, 540, 960)), dst=o)),
    case("patchify_14", "x: f16[C, H, W]",
         ("p = transpose(reshape(x, (C, H // 14, 14, W // 14, 14)), (1, 3, 0, 2, 4))", "return flatten(p, 2)"),
         [f16(3, 518, 518)],
         numpy=lambda x, o: put(
             o.reshape(37, 37, 3, 14, 14), x.reshape(3, 37, 14, 37, 14).transpose(1, 3, 0, 2, 4)).reshape(o.shape),
         torch=lambda x, o: o.view(37, 37, 3, 14, 14).copy_(
             x.view(3, 37, 14, 37, 14).permute(1, 3, 0, 2, 4)).view(o.shape)),
    case("transpose_attention_keys", "x: f16[T, N, D]", "return transpose(x, (1, 2, 0))",
         [f16(577, 3, 12, 64)[:, 1]], numpy=lambda x, o: put(o, x.transpose(1, 2, 0)),
         torch=lambda x, o: o.copy_(x.permute(1, 2, 0)),
         opencv=lambda x, o: cv2.transpose(
             x.view("u2").reshape(577, -1), dst=o.view("u2").reshape(-1, 577)).view("f2").reshape(o.shape)),
    case("upsample_and_join_skip", "x: s8[H, W, C], skip: s8[2 * H, 2 * W, D]",
         "return concatenate((resize(x, (2 * H, 2 * W), 'nearest'), skip), -1)", [s8(65, 65, 48), s8(130, 130, 24)],
         numpy=lambda x, s, o: (
             put(o.reshape(65, 2, 65, 2, 72)[..., :48], x[:, None, :, None]), put(o[..., 48:], s), o)[-1],
         torch=lambda x, s, o: (
             o.view(65, 2, 65, 2, 72)[..., :48].copy_(x[:, None, :, None]), o[..., 48:].copy_(s), o)[-1]),
    case("pack_rgb565", "x: u8[H, W, 4]",
         ("p = cast(x, u16)", "return ((p[..., 0] >> 3) << 11) | ((p[..., 1] >> 2) << 5) | (p[..., 2] >> 3)"),
         [u8(1170, 1080, 4)],
         opencv=lambda x, o: cv2.cvtColor(
             x, cv2.COLOR_RGBA2BGR565, dst=o.view("u1").reshape(*o.shape, 2)).view("u2")[..., 0]),
]
