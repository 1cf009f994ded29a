"""Sixty model-written camera, audio and quantized-model programs, as a new user would first write them from the manual alone."""

from kit import *

GOAL = 1.5

MEAN, STD = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
SQUARE5 = np.ones((5, 5), np.uint8)
BINOMIAL = np.float32([1, 4, 6, 4, 1]) / 16
slide = np.lib.stride_tricks.sliding_window_view
codes = torch._make_per_tensor_quantized_tensor


def cv_planes(x, o):
    planes = cv2.split(x)
    for c in range(3):
        cv2.addWeighted(planes[2 - c], 1 / float(STD[c]), planes[2 - c], 0, -float(MEAN[c] / STD[c]), o[c], cv2.CV_32F)
    return o


def cv_letterbox(x, o):
    small = cv2.resize(x, (416, 234))
    return cv2.copyMakeBorder(small, 91, 91, 0, 0, cv2.BORDER_CONSTANT, o, (114, 114, 114))


def cv_edges(x, o):
    soft = cv2.GaussianBlur(x, (3, 3), 0, **EDGE)
    return cv2.magnitude(cv2.Sobel(soft, -1, 1, 0, **EDGE), cv2.Sobel(soft, -1, 0, 1, **EDGE), o)


def cv_local_deviation(x, o):
    m = cv2.blur(x, (7, 7), **EDGE)
    return cv2.sqrt(cv2.max(cv2.sqrBoxFilter(x, cv2.CV_32F, (7, 7), **EDGE) - m * m, 0), o)


def np_raw10(x, o):
    groups, pixels = x.reshape(len(x), -1, 5), o.reshape(len(x), -1, 4)
    for k in range(4):
        np.bitwise_or(groups[..., k].astype("u2") << 2, (groups[..., 4] >> 2 * k) & 3, out=pixels[..., k])
    return o


def np_requantize(acc, bias, multiplier, o):
    x = ((acc + bias).astype("i8") * multiplier + (1 << 30)) >> 31
    return np.clip(((x + 128) >> 8) - 5, -128, 127, out=o, casting="unsafe")


def np_int4(w, scale, o):
    np.multiply((w & 15).view("i1") - 8, scale[..., None], out=o[..., :16])
    np.multiply((w >> 4).view("i1") - 8, scale[..., None], out=o[..., 16:])
    return o


def rotary(cat, x, c, s, o):
    a, b = x[..., :32], x[..., 32:]
    return cat((a * c - b * s, b * c + a * s), -1, out=o)


def np_iou(a, b, o):
    w = np.maximum(np.minimum(a[:, 2, None], b[:, 2]) - np.maximum(a[:, 0, None], b[:, 0]), 0)
    w *= np.maximum(np.minimum(a[:, 3, None], b[:, 3]) - np.maximum(a[:, 1, None], b[:, 1]), 0)
    area_a, area_b = ((v[:, 2] - v[:, 0]) * (v[:, 3] - v[:, 1]) for v in (a, b))
    return np.divide(w, area_a[:, None] + area_b - w, out=o)


def boxes(n):
    return Recipe(lambda rng: (rng.uniform(0, 300, (n, 4)) + [0, 0, 310, 310]).astype("f4"))


CASES = [
    # Layout and views
    Case("rotate_portrait", "def f(img: u8[H, W, 3]): return reverse(transpose(img, (1, 0, 2)), 1)",
         [u8(540, 960, 3)], opencv=lambda x, o: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE, o),
         numpy=lambda x, o: put(o, np.rot90(x, -1))),
    Case("mirror_rgba", "def f(img): return img[:, ::-1]", [u8(480, 854, 4)],
         opencv=lambda x, o: cv2.flip(x, 1, o), numpy=lambda x, o: put(o, x[:, ::-1])),
    Case("transpose_depth", "def f(d: u16[576, 640]): return transpose(d)", [u16(576, 640)],
         opencv=lambda x, o: cv2.transpose(x, o), numpy=lambda x, o: put(o, x.T)),
    Case("chw_view_to_bytes", "def f(x): return cast(round(clamp(x, 0.0, 1.0) * 255), u8)",
         [Recipe(lambda rng: f32(3, 384, 512, lo=-0.1, hi=1.1).make(rng).transpose(1, 2, 0))], 1,
         numpy=lambda x, o: np.rint(np.clip(x, 0, 1) * 255, out=o, casting="unsafe"),
         opencv=lambda x, o: cv2.merge([cv2.addWeighted(p, 255, p, 0, 0, dtype=cv2.CV_8U)
                                        for p in x.transpose(2, 0, 1)], o),
         torch=lambda x, o: o.copy_(x.clamp(0, 1).mul_(255).round_())),
    Case("bgr_view_to_planes", """
def f(img: u8[H, W, 3], mean: f32[3], std: f32[3]):
    return transpose((cast(img, f32) - mean) / std, (2, 0, 1))
""", [u8(360, 480, 3)[..., ::-1], MEAN, STD], 1e-5,
         numpy=lambda x, m, s, o: np.divide(np.subtract(x.transpose(2, 0, 1), m[:, None, None], out=o),
                                            s[:, None, None], out=o),
         opencv=lambda x, m, s, o: cv_planes(x[..., ::-1], o)),
    Case("tile_watermark", "def f(img: u8[768, 1280], logo: u8[48, 80]): return add(img, tile(logo, (16, 16)))",
         [u8(768, 1280), u8(48, 80, hi=40)], opencv=lambda x, t, o: cv2.add(x, cv2.repeat(t, 16, 16), o)),
    Case("reflect_border", "def f(x: f32[H, W, C]): return pad(x, ((9, 9), (9, 9), (0, 0)), mode='reflect')",
         [f32(300, 400, 3)], opencv=lambda x, o: cv2.copyMakeBorder(x, 9, 9, 9, 9, cv2.BORDER_REFLECT_101, o),
         numpy=lambda x, o: np.pad(x, ((9, 9), (9, 9), (0, 0)), "reflect")),
    Case("concat_detector_head", "def f(box, score, classes): return concatenate((box, score, classes), axis=-1)",
         [f32(10647, 4), f32(10647, 1), f32(10647, 20)],
         numpy=lambda a, b, c, o: np.concatenate((a, b, c), -1, out=o),
         torch=lambda a, b, c, o: torch.cat((a, b, c), -1, out=o),
         opencv=lambda a, b, c, o: cv2.hconcat((a, b, c), o)),
    Case("bayer_to_planes", """
def f(raw: u16[H, W]):
    return stack((raw[0::2, 0::2], raw[0::2, 1::2], raw[1::2, 0::2], raw[1::2, 1::2]))
""", [u16(972, 1296, hi=4096)],
         numpy=lambda x, o: np.stack((x[::2, ::2], x[::2, 1::2], x[1::2, ::2], x[1::2, 1::2]), out=o),
         torch=lambda x, o: F.pixel_unshuffle(x.view(torch.int16)[None], 2).view(torch.uint16)),
    Case("pixel_shuffle_x3", "def f(x: f16[N, H, W, 27]): return depth_to_space(x, 3)", [f16(1, 120, 160, 27)],
         numpy=lambda x, o: (put(o.reshape(120, 3, 160, 9), x.reshape(120, 160, 3, 9).transpose(0, 2, 1, 3)), o)[1],
         torch=lambda x, o: (o.view(120, 3, 160, 9).copy_(x.view(120, 160, 3, 9).permute(0, 2, 1, 3)), o)[1]),
    Case("unpack_raw10", """
def f(packed: u8[H, W]):
    g = cast(reshape(packed, (H, W // 5, 5)), u16)
    pixels = [(g[..., k] << 2) | ((g[..., 4] >> (2 * k)) & 3) for k in range(4)]
    return reshape(stack(pixels, axis=-1), (H, -1))
""", [u8(800, 1600)], numpy=np_raw10),
    # Colour and camera arithmetic
    Case("bgra_to_grey", """
def f(img: u8[H, W, 4]):
    b, g, r, a = unstack(cast(img, f32), -1)
    return cast(0.299 * r + 0.587 * g + 0.114 * b + 0.5, u8)
""", [u8(600, 800, 4)], 1, opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_BGRA2GRAY, o)),
    Case("yuyv_to_rgb", """
def f(p: u8[H, W, 2]):
    x = arange(W) // 2 * 2
    y = max(cast(p[..., 0], s32) - 16, 0) * 298 + 128
    u = cast(p[:, x, 1], s32) - 128
    v = cast(p[:, x + 1, 1], s32) - 128
    return cast(stack((y + 409 * v, y - 100 * u - 208 * v, y + 516 * u), -1) >> 8, u8)
""", [u8(480, 640, 2)], 1, opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_YUV2RGB_YUY2, o)),
    Case("rgb_to_ycrcb", """
def f(img):
    r, g, b = img[..., 0], img[..., 1], img[..., 2]
    y = 0.299 * r + 0.587 * g + 0.114 * b
    return stack((y, (r - y) * 0.713 + 0.5, (b - y) * 0.564 + 0.5), axis=-1)
""", [f32(360, 640, 3, lo=0)], 1e-5, opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_RGB2YCrCb, o)),
    Case("chroma_key_mask", """
def f(hsv: u8[H, W, 3], lo: u8[3], hi: u8[3]):
    inside = reduce_min((hsv >= lo) & (hsv <= hi), axis=-1)
    return cast(select(inside, 255, 0), u8)
""", [u8(576, 720, 3), np.uint8([35, 60, 40]), np.uint8([150, 255, 240])],
         opencv=lambda x, lo, hi, o: cv2.inRange(x, lo, hi, o)),
    Case("matte_composite", """
def f(fg: u8[H, W, 3], bg: u8[H, W, 3], matte: f32[H, W]):
    a = matte[..., None]
    return cast(round(cast(fg, f32) * a + cast(bg, f32) * (1 - a)), u8)
""", [u8(432, 768, 3), u8(432, 768, 3), f32(432, 768, lo=0)], 1,
         opencv=lambda a, b, m, o: cv2.blendLinear(a, b, m, 1 - m, o),
         torch=lambda a, b, m, o: o.copy_(torch.lerp(b.float(), a.float(), m[..., None]).round_())),
    Case("flat_field", """
def f(raw: u16[H, W], dark: u16[H, W], gain: f32[H, W]):
    return cast(round(cast(sub(raw, dark), f32) * gain), u16)
""", [u16(1024, 1224, hi=4096), u16(1024, 1224, hi=128), f32(1024, 1224, lo=1, hi=2)], 1,
         opencv=lambda x, d, g, o: cv2.multiply(cv2.subtract(x, d), g, o, dtype=cv2.CV_16U),
         numpy=lambda x, d, g, o: np.rint((np.maximum(x, d) - d) * g, out=o, casting="unsafe")),
    Case("motion_in_crop", "def f(a, b, level): return cast(select(abs_diff(a, b) > level, 255, 0), u8)",
         [u8(1080, 1920)[200:900, 300:1500], u8(1080, 1920)[200:900, 300:1500], 25],
         opencv=lambda a, b, t, o: cv2.threshold(cv2.absdiff(a, b, o), t, 255, cv2.THRESH_BINARY, o)[1]),
    # Gathers and lookups
    Case("tone_curve_12bit", "def f(raw: u16[H, W], curve: u8[4096]): return curve[raw]",
         [u16(760, 1014, hi=4096), u8(4096)], numpy=lambda x, t, o: np.take(t, x, out=o, mode="clip")),
    Case("false_colour", "def f(heat: u8[H, W], palette: u8[256, 3]): return gather(palette, heat)",
         [u8(512, 640), u8(256, 3)], numpy=lambda x, t, o: np.take(t, x, 0, o, "clip"),
         opencv=lambda x, t, o: cv2.applyColorMap(x, t[:, None], o)),
    Case("embedding_lookup", "def f(table, ids): return cast(table[ids], f32)",
         [f16(8000, 96), s64(16, 200, lo=0, hi=8000)],
         torch=lambda t, i, o: o.copy_(F.embedding(i, t)), numpy=lambda t, i, o: put(o, t.take(i, 0))),
    # Reductions and normalizations
    Case("grey_world_means", "def f(img: u8[H, W, 3]): return reduce_mean(img, axis=(0, 1), dtype=f32)",
         [u8(600, 800, 3)], 1e-5, opencv=lambda x, o: np.float32(cv2.mean(x)[:3])),
    Case("column_profile", "def f(img): return reduce_sum(img, axis=0, dtype=s32)", [u8(1100, 850)],
         numpy=lambda x, o: np.sum(x, 0, np.int32, o),
         opencv=lambda x, o: cv2.reduce(x, 0, cv2.REDUCE_SUM, o[None], cv2.CV_32S)[0]),
    Case("sensor_deviation_f64", "def f(x: f64[T, 9]): return reduce_std(x, axis=0, ddof=1)", [f64(40000, 9)], 1e-10,
         numpy=lambda x, o: np.std(x, 0, ddof=1, out=o), torch=lambda x, o: torch.std(x, 0, out=o)),
    Case("segment_labels", "def f(logits: f32[H, W, 19]): return cast(argmax(logits, -1), u8)", [f32(128, 256, 19)],
         numpy=lambda x, o: np.copyto(o, x.argmax(-1), casting="unsafe") or o,
         torch=lambda x, o: o.copy_(x.max(-1).indices)),
    Case("best_class_planar", "def f(pred: f32[84, 8400]): return reduce_max(pred[4:], axis=0)", [f32(84, 8400)],
         numpy=lambda x, o: np.max(x[4:], 0, out=o), torch=lambda x, o: torch.amax(x[4:], 0, out=o),
         opencv=lambda x, o: cv2.reduce(x[4:], 0, cv2.REDUCE_MAX, o[None])[0]),
    Case("window_attention_softmax", "def f(scores, bias): return softmax(scores * 0.17677 + bias)",
         [f32(64, 3, 49, 49, lo=-20, hi=20), f32(3, 49, 49)], 1e-5,
         torch=lambda x, b, o: torch.softmax(torch.add(b, x, alpha=0.17677), -1, out=o),
         scipy=lambda x, b, o: special.softmax(x * 0.17677 + b, -1)),
    Case("ctc_log_softmax", "def f(x: f32[B, T, V]): return log_softmax(x)", [f32(16, 500, 29, lo=-8, hi=8)], 1e-5,
         torch=lambda x, o: torch.log_softmax(x, -1, out=o), scipy=lambda x, o: special.log_softmax(x, -1)),
    Case("layer_norm_f16", """
def f(x: f16[B, T, D], gain: f16[D], bias: f16[D]):
    return mean_stddev_normalize(x, epsilon=1e-5) * gain + bias
""", [f16(4, 197, 384), f16(384), f16(384)], 3e-3, torch=lambda x, g, b, o: F.layer_norm(x, (384,), g, b)),
    Case("descriptor_normalize", "def f(d): return l2_normalize(d, axis=1)", [f32(1, 128, 60, 80)], 1e-5,
         torch=lambda x, o: F.normalize(x, dim=1, out=o),
         numpy=lambda x, o: np.divide(x, np.sqrt(np.einsum("nchw,nchw->nhw", x, x))[:, None], out=o)),
    Case("thermal_autoscale", """
def f(t: u16[H, W]):
    x = cast(t, f32)
    lo, hi = reduce_min(x), reduce_max(x)
    return cast(round((x - lo) * (255 / (hi - lo))), u8)
""", [u16(512, 640, lo=7000, hi=9500)], 1, opencv=lambda x, o: cv2.normalize(x, o, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)),
    # Pooling, depthwise convolution and resizing
    Case("stem_max_pool", "def f(x): return max_pool(x, 3, stride=2, padding=1)", [f32(1, 112, 112, 64)],
         torch=lambda x, o: nhwc(F.max_pool2d, x, 3, 2, 1)),
    Case("spectrogram_average_pool", "def f(x: f32[N, C, T, M]): return average_pool(x, 2, axes=(-2, -1))",
         [f32(1, 32, 500, 40)], 1e-6, torch=lambda x, o: F.avg_pool2d(x, 2),
         opencv=lambda x, o: (cv2.resize(x.reshape(-1, 40), (20, 8000), o.reshape(-1, 20),
                                         interpolation=cv2.INTER_AREA), o)[1]),
    Case("depthwise5_hard_swish", """
def f(x: f32[N, H, W, C], w: f32[5, 5, C], b: f32[C]):
    return activation(depthwise_conv(x, w, b, padding=2), "hard_swish")
""", [f32(2, 28, 28, 120), f32(5, 5, 120), f32(120)], 1e-5, fixed=("w", "b"),
         torch=lambda x, w, b, o: F.hardswish(nhwc(F.conv2d, x, oihw(w), b, padding=2, groups=120), True)),
    Case("quantized_depthwise_stride2", """
def f(x: qasymm8(0.05, 120)[1, 112, 112, 96], w: qsymm8(0.01)[3, 3, 96]):
    return depthwise_conv(x, w, stride=2, padding=1, dtype=qasymm8(0.15, 128))
""", [u8(1, 112, 112, 96), s8(3, 3, 96, lo=-127)], 1, fixed=("w",),
         torch=lambda x, w, o: quantized_depthwise(x, w, (0.05, 120), 0.01, 2, 1, (0.15, 128))()),
    Case("letterbox", """
def f(img: u8[H, W, 3]):
    return pad(resize(img, (234, 416)), ((91, 91), (0, 0), (0, 0)), value=114)
""", [u8(540, 960, 3)], 1, opencv=cv_letterbox),
    Case("thumbnail_area", "def f(img: u8[H, W]): return resize(img, (H // 3, W // 3), 'area')", [u8(900, 1440)], 1,
         opencv=lambda x, o: cv2.resize(x, (480, 300), o, interpolation=cv2.INTER_AREA)),
    Case("depth_upsample_cubic", "def f(d): return resize(d, (480, 640), mode='cubic')", [f32(256, 256, lo=0)], 1e-4,
         opencv=lambda x, o: cv2.resize(x, (640, 480), o, interpolation=cv2.INTER_CUBIC),
         torch=lambda x, o: F.interpolate(x[None, None], (480, 640), mode="bicubic")[0, 0]),
    # Filters and chains of stencils
    Case("unsharp_mask", """
K = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
def f(img: u8[H, W, 3], amount: f32):
    x = cast(img, f32)
    return cast(round(x + amount * (x - separable_conv(x, K, K))), u8)
""", [u8(480, 720, 3), 0.75], 1,
         opencv=lambda x, a, o: cv2.addWeighted(x, 1 + a, cv2.GaussianBlur(x, (5, 5), 0, **EDGE), -a, 0, o),
         opencv_separable=lambda x, a, o: cv2.addWeighted(
             x, 1 + a, cv2.sepFilter2D(x, -1, BINOMIAL, BINOMIAL, **EDGE), -a, 0, o)),
    Case("gaussian_runtime_taps", "def f(x: f32[H, W], k: f32[K]): return separable_conv(x, k, k)",
         [f32(600, 800), gauss(13, 2.0)], 1e-5, opencv=lambda x, k, o: cv2.sepFilter2D(x, -1, k, k, o, **EDGE)),
    Case("mask_opening", "def f(mask: u8[H, W]): return max_pool(min_pool(mask, 5, 1, 2), 5, 1, 2)", [u8(720, 1280)],
         opencv=lambda x, o: cv2.morphologyEx(x, cv2.MORPH_OPEN, SQUARE5, o)),
    Case("edge_strength", """
def f(x: f32[H, W]):
    soft = separable_conv(x, (0.25, 0.5, 0.25), (0.25, 0.5, 0.25))
    gx = separable_conv(soft, (1, 2, 1), (-1, 0, 1))
    gy = separable_conv(soft, (-1, 0, 1), (1, 2, 1))
    return sqrt(gx * gx + gy * gy)
""", [f32(480, 752, lo=0)], 1e-5, opencv=cv_edges),
    Case("local_deviation", """
def box(x):
    return average_pool(pad(x, 3, mode="replicate"), 7, stride=1)
def f(x):
    m = box(x)
    return sqrt(max(box(x * x) - m * m, 0))
""", [f32(500, 700, lo=0)], 1e-4, opencv=cv_local_deviation),
    Case("laplacian_s16", """
def f(img: u8[H, W]):
    p = cast(pad(img, 1, mode="reflect"), s16)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]
""", [u8(960, 1280)], opencv=lambda x, o: cv2.Laplacian(x, cv2.CV_16S, o)),
    # Audio
    Case("fir_63_taps", """
def f(x: f32[N], h: f32[K]):
    return compute((N - K + 1,), lambda i: reduce_sum(x[i + arange(K)] * h))
""", [f32(144000), f32(63)], 1e-5, numpy=lambda x, h, o: np.correlate(x, h), opencv=lambda x, h, o: cv_fir(x, h),
         scipy=lambda x, h, o: signal.oaconvolve(x, h[::-1], "valid"),
         torch=lambda x, h, o: F.conv1d(x[None, None], h[None, None])[0, 0]),
    Case("speech_frames", """
def f(pcm: s16[N], window: f32[400]):
    x = cast(pcm, f32) / 32768
    return windows(x[1:] - 0.97 * x[:-1], 400, 160, axes=(0,)) * window
""", [s16(240000), np.hanning(400).astype("f4")], 1e-5,
         numpy=lambda x, w, o: np.multiply(slide(x[1:] - np.float32(0.97) * x[:-1], 400)[::160], w / 32768, out=o),
         torch=lambda x, w, o: torch.mul(torch.sub((v := x.float())[1:], v[:-1], alpha=0.97).unfold(0, 400, 160),
                                         w / 32768, out=o)),
    Case("surround_to_stereo", """
def f(x: f32[N, 6]):
    left, right, centre, lfe, back_left, back_right = unstack(x, 1)
    return stack((left + 0.707 * (centre + back_left), right + 0.707 * (centre + back_right)), 1)
""", [f32(96000, 6)], 1e-6,
         numpy=lambda x, o: np.stack([x[:, k] + 0.707 * (x[:, 2] + x[:, 4 + k]) for k in (0, 1)], 1, out=o),
         numpy_matmul=lambda x, o: np.matmul(
             x, np.float32([[1, 0], [0, 1], [0.707, 0.707], [0, 0], [0.707, 0], [0, 0.707]]), out=o)),
    Case("crossfade_stereo", """
def f(a: f32[N, 2], b: f32[N, 2]):
    t = (cast(arange(N), f32) * 1.5707963 / N)[:, None]
    return a * cos(t) + b * sin(t)
""", [f32(132300, 2), f32(132300, 2)], 1e-5,
         numpy=lambda a, b, o: np.add(a * np.cos(t := np.arange(len(a), dtype="f4")[:, None] * (1.5707963 / len(a))),
                                      b * np.sin(t), out=o),
         torch=lambda a, b, o: torch.mul(a, (t := torch.arange(len(a))[:, None] * (1.5707963 / len(a))).cos(),
                                         out=o).addcmul_(b, t.sin())),
    Case("left_channel_rms", """
def f(x):
    blocks = reshape(cast(x, f32), (-1, 480))
    return sqrt(reduce_mean(blocks * blocks, axis=1))
""", [s16(480000, 2)[:, 0]], 1e-5,
         numpy=lambda x, o: np.sqrt(np.einsum("ij,ij->i", v := x.astype("f4").reshape(-1, 480), v) / 480, out=o),
         torch=lambda x, o: torch.linalg.vector_norm(x.float().view(-1, 480), dim=1, out=o).div_(480**0.5)),
    Case("power_to_decibels", "def f(z: f32[T, F, 2]): return 10 * log10(max(z[..., 0] ** 2 + z[..., 1] ** 2, 1e-10))",
         [f32(800, 257, 2)], 1e-5,
         numpy=lambda z, o: np.multiply(np.log10(np.maximum(z[..., 0] ** 2 + z[..., 1] ** 2, 1e-10), out=o), 10, out=o),
         torch=lambda z, o: torch.mul(z[..., 0], z[..., 0], out=o).addcmul_(z[..., 1], z[..., 1])
         .clamp_(min=1e-10).log10_().mul_(10)),
    Case("mu_law_encode", """
def f(x):
    y = sign(x) * log1p(255 * abs(x)) / 5.5451774
    return cast((y + 1) * 127.5 + 0.5, u8)
""", [f32(8, 64000)], 1,
         numpy=lambda x, o: np.add(np.copysign(np.log1p(255 * np.abs(x)), x) * (127.5 / 5.5451774), 128, out=o,
                                   casting="unsafe"),
         torch=lambda x, o: o.copy_(x.abs().mul_(255).log1p_().copysign_(x).mul_(127.5 / 5.5451774).add_(128))),
    Case("echo_and_saturate", """
def f(x: f32[2, N], drive: f32):
    delayed = pad(x, ((0, 0), (11025, 0)))[:, :N]
    return cast(tanh(drive * (x + 0.4 * delayed)) * 32767, s16)
""", [f32(220500, 2).T, 1.5], 1,
         numpy=lambda x, d, o: np.multiply(np.tanh(d * (x + 0.4 * np.pad(x[:, :-11025], ((0, 0), (11025, 0))))),
                                           32767, out=o, casting="unsafe"),
         torch=lambda x, d, o: o.copy_(torch.add(x, F.pad(x[:, :-11025], (11025, 0)), alpha=0.4)
                                       .mul_(d).tanh_().mul_(32767))),
    # Quantized models and their neighbours
    Case("quantized_residual", """
def f(a: qasymm8(0.04, 121)[N, H, W, C], b: qasymm8(0.07, 133)[N, H, W, C]):
    return add(a, b, dtype=qasymm8(0.09, 126))
""", [u8(2, 56, 56, 24), u8(2, 56, 56, 24)], 1,
         torch=lambda a, b, o: torch.ops.quantized.add(codes(a, 0.04, 121), codes(b, 0.07, 133), 0.09, 126).int_repr(),
         opencv=lambda a, b, o: (cv2.addWeighted(a.reshape(112, -1), 4 / 9, b.reshape(112, -1), 7 / 9,
                                                 126 - (4 * 121 + 7 * 133) / 9, o.reshape(112, -1)), o)[1]),
    Case("requantize_accumulators", """
def f(acc: s32[H, W, C], bias: s32[C], multiplier: s32[C]):
    return cast(rounding_shift_right(rounding_doubling_mul_high(acc + bias, multiplier), 8) - 5, s8)
""", [s32(75, 75, 40, lo=-40000, hi=40000), s32(40, lo=-2000, hi=2000), s32(40, lo=1 << 30)], 1, numpy=np_requantize,
         torch=lambda x, b, m, o: o.copy_(((x + b) * (m * 2.0**-39)).round_().sub_(5).clamp_(-128, 127))),
    Case("dynamic_quantize_rows", """
def f(x: f32[T, D]):
    scale = reduce_max(abs(x), axis=1, keepdims=True) / 127
    return quantize(x, s8, scale=scale)
""", [f32(384, 768)], 1,
         numpy=lambda x, o: np.rint(x * (127 / np.abs(x).max(1, keepdims=True)), out=o, casting="unsafe"),
         torch=lambda x, o: o.copy_((x * (127 / x.abs().amax(1, True))).round_())),
    Case("dequantize_int4_blocks", """
def f(w: u8[R, G, 16], scale: f32[R, G]):
    nibbles = concatenate((w & 15, w >> 4), axis=-1)
    return (cast(nibbles, f32) - 8) * scale[..., None]
""", [u8(512, 32, 16), f32(512, 32, lo=0.001, hi=0.02)], 1e-6, numpy=np_int4,
         torch=lambda w, s, o: o.copy_(torch.cat((w & 15, w >> 4), -1)).sub_(8).mul_(s[..., None])),
    Case("gated_gelu", """
def f(x):
    value, gate = split(x, 2, axis=-1)
    return value * activation(gate, "gelu")
""", [f32(300, 1280, lo=-4, hi=4)], 1e-5, torch=lambda x, o: torch.mul(x[:, :640], F.gelu(x[:, 640:]), out=o)),
    Case("rotary_permuted_heads", """
def f(q: f32[H, T, 64], c: f32[T, 32], s: f32[T, 32]):
    a, b = split(q, 2, -1)
    return concatenate((a * c - b * s, b * c + a * s), -1)
""", [Recipe(lambda rng: f32(448, 12, 64).make(rng).transpose(1, 0, 2)), f32(448, 32), f32(448, 32)], 1e-6,
         numpy=partial(rotary, np.concatenate), torch=partial(rotary, torch.cat)),
    Case("pairwise_iou", """
def area(b):
    return (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
def f(a: f32[N, 4], b: f32[M, 4]):
    sides = max(min(a[:, None, 2:], b[None, :, 2:]) - max(a[:, None, :2], b[None, :, :2]), 0)
    both = sides[..., 0] * sides[..., 1]
    return both / (area(a)[:, None] + area(b) - both)
""", [boxes(1000), boxes(150)], 1e-5, numpy=np_iou),
    Case("point_ranges_f64", "def f(p, origin): return sqrt(reduce_sum_square(p - origin, axis=-1))",
         [f64(120000, 4, lo=-80, hi=80)[:, :3], f64(3)], 1e-12,
         numpy=lambda p, c, o: np.sqrt(np.einsum("ij,ij->i", d := p - c, d), out=o),
         torch=lambda p, c, o: torch.linalg.vector_norm(p - c, dim=-1, out=o),
         torch_cdist=lambda p, c, o: torch.cdist(p, c[None], compute_mode="donot_use_mm_for_euclid_dist")[:, 0]),
]
