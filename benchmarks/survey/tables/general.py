"""Ordinary programs, as a user would first write them. They sample families of operators, types and shapes."""

from kit import *

GOAL = 1.5
G31 = gauss(31, 5)
YS, XS = np.mgrid[:480, :640].astype("f4")

CASES = [
    # Short last axes
    Case("points2_affine", "def f(p: f32[N, D], s: f32[D], t: f32[D]): return p * s + t", [f32(100000, 2), f32(2), f32(2)], 1e-6,
         numpy=lambda p, s, t, o: np.add(np.multiply(p, s, out=o), t, out=o), opencv=lambda p, s, t, o: cv2.transform(p[None], np.c_[np.diag(s), t], dst=o[None]), torch=lambda p, s, t, o: torch.addcmul(t, p, s, out=o)),
    Case("points3_length", "def f(p): return sqrt(reduce_sum(p * p, axis=-1))", [f32(80000, 3)], 1e-6,
         numpy=lambda p, o: np.sqrt(np.square(p) @ np.ones(3, "f4"), out=o), torch=lambda p, o: torch.linalg.vector_norm(p, dim=-1, out=o)),
    Case("boxes4_area", "def f(b: f32[N, K]): return (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])", [f32(50000, 4)],
         numpy=lambda b, o: np.multiply(b[:, 2] - b[:, 0], b[:, 3] - b[:, 1], out=o)),
    Case("rows5_clip", "def f(x: f32[N, K]): return clamp(x, -0.5, 0.5)", [f32(40000, 5)],
         numpy=lambda x, o: np.clip(x, -0.5, 0.5, out=o), torch=lambda x, o: torch.clamp(x, -0.5, 0.5, out=o)),
    Case("rows17_weight", "def f(x, w): return x * w[:, None]", [f32(12000, 17), f32(12000)],
         numpy=lambda x, w, o: np.multiply(x, w[:, None], out=o), torch=lambda x, w, o: torch.mul(x, w[:, None], out=o)),
    Case("hwc3_normalize", "def f(x: u8[H, W, C], m: f32[C], s: f32[C]): return (cast(x, f32) - m) * s", [u8(360, 480, 3), f32(3, lo=100, hi=130), f32(3)], 1e-6,
         numpy=lambda x, m, s, o: np.multiply(np.subtract(x, m, out=o), s, out=o), opencv=lambda x, m, s, o: cv2.transform(x.astype("f4"), np.c_[np.diag(s), -m * s], dst=o)),
    Case("nhwc24_bias_relu", "def f(x: f32[N, H, W, C], b: f32[C]): return max(x + b, 0)", [f32(2, 56, 56, 24), f32(24)],
         numpy=lambda x, b, o: np.maximum(np.add(x, b, out=o), 0, out=o), torch=lambda x, b, o: torch.add(x, b, out=o).relu_()),
    Case("nchw7_batch_norm", "def f(x, m, v, g, b): return batch_norm(x, m, v, g, b, axis=1)", [f32(8, 512, 7, 7), f32(512), f32(512, lo=0.5, hi=2), f32(512), f32(512)], 1e-5,
         torch=lambda x, m, v, g, b, o: F.batch_norm(x, m, v, g, b)),
    # Broadcasts
    Case("broadcast_middle", "def f(a, b): return a + b", [f32(64, 50, 96), f32(64, 1, 96)],
         numpy=lambda a, b, o: np.add(a, b, out=o), torch=lambda a, b, o: torch.add(a, b, out=o)),
    Case("outer_product", "def f(a: f32[M], b: f32[N]): return a[:, None] * b[None, :]", [f32(600), f32(500)],
         numpy=lambda a, b, o: np.outer(a, b, out=o), torch=lambda a, b, o: torch.outer(a, b, out=o)),
    # Transposes and flips
    Case("transpose_u8", "def f(x: u8[H, W]): return transpose(x)", [u8(720, 1280)],
         numpy=lambda x, o: put(o, x.T), opencv=lambda x, o: cv2.transpose(x, dst=o)),
    Case("nchw_to_nhwc_f32", "def f(x: f32[N, C, H, W]): return transpose(x, (0, 2, 3, 1))", [f32(1, 64, 56, 56)],
         numpy=lambda x, o: put(o, x.transpose(0, 2, 3, 1)), opencv=lambda x, o: cv2.transpose(x.reshape(64, -1), dst=o.reshape(-1, 64)).reshape(o.shape), torch=lambda x, o: o.copy_(x.permute(0, 2, 3, 1))),
    Case("nhwc_to_nchw_f16", "def f(x): return transpose(x, (0, 3, 1, 2))", [f16(1, 120, 120, 24)],
         numpy=lambda x, o: put(o, x.transpose(0, 3, 1, 2)), opencv=lambda x, o: cv2.transpose(x.reshape(-1, 24), dst=o.reshape(24, -1)).reshape(o.shape), torch=lambda x, o: o.copy_(x.permute(0, 3, 1, 2))),
    Case("rot90_rgb", "def f(x: u8[H, W, 3]): return reverse(transpose(x, (1, 0, 2)), 0)", [u8(480, 640, 3)],
         opencv=lambda x, o: cv2.rotate(x, cv2.ROTATE_90_COUNTERCLOCKWISE, dst=o)),
    Case("mirror_hwc3", "def f(x: u8[H, W, C]): return x[:, ::-1]", [u8(480, 640, 3)],
         opencv=lambda x, o: cv2.flip(x, 1, dst=o)),
    # Views as inputs
    Case("view_step2_scale", "def f(x: f32[H, W], k: f32): return x * k", [f32(800, 1000)[::2, ::2], 0.5],
         numpy=lambda x, k, o: np.multiply(x, k, out=o), torch=lambda x, k, o: torch.mul(x, k, out=o)),
    Case("view_T_add", "def f(a, b): return a + b", [f32(500, 600).T, f32(600, 500)],
         numpy=lambda a, b, o: np.add(a, b, out=o), opencv=lambda a, b, o: cv2.add(cv2.transpose(a.T, dst=o), b, dst=o), torch=lambda a, b, o: torch.add(a, b, out=o)),
    Case("view_green_threshold", "def f(g: u8[H, W]): return g > 128", [u8(480, 640, 3)[..., 1]],
         numpy=lambda g, o: np.greater(g, 128, out=o), torch=lambda g, o: torch.gt(g, 128, out=o)),
    Case("view_bgr_to_float", "def f(x: u8[H, W, 3]): return cast(x, f32) * (1 / 255)", [u8(360, 480, 3)[..., ::-1]], 1e-6,
         numpy=lambda x, o: np.multiply(x, np.float32(1 / 255), out=o), opencv=lambda x, o: np.multiply(cv2.cvtColor(x[..., ::-1], cv2.COLOR_BGR2RGB), np.float32(1 / 255), out=o)),
    # Tile, pad, join and split
    Case("tile_last6", "def f(x: f32[N, K]): return tile(x, (1, 8))", [f32(5000, 6)],
         numpy=lambda x, o: put(o.reshape(-1, 8, 6), x[:, None]).reshape(o.shape), opencv=lambda x, o: cv2.repeat(x, 1, 8, dst=o), torch=lambda x, o: x.repeat(1, 8)),
    Case("pad_reflect_hwc3", 'def f(x: u8[H, W, C]): return pad(x, ((8, 8), (8, 8), (0, 0)), mode="reflect")', [u8(480, 640, 3)],
         opencv=lambda x, o: cv2.copyMakeBorder(x, 8, 8, 8, 8, cv2.BORDER_REFLECT_101, dst=o)),
    Case("concat_last_4_1", "def f(a: f32[N, A], b: f32[N, B]): return concatenate((a, b), axis=1)", [f32(40000, 4), f32(40000, 1)],
         numpy=lambda a, b, o: np.concatenate((a, b), 1, out=o), opencv=lambda a, b, o: cv2.hconcat((a, b), dst=o), torch=lambda a, b, o: torch.cat((a, b), 1, out=o)),
    Case("concat_channels_nchw14", "def f(a, b): return concatenate((a, b), axis=1)", [f32(4, 192, 14, 14), f32(4, 96, 14, 14)],
         numpy=lambda a, b, o: np.concatenate((a, b), 1, out=o), torch=lambda a, b, o: torch.cat((a, b), 1, out=o)),
    Case("stack_first", "def f(a, b, c): return stack((a, b, c))", [u8(600, 800)] * 3,
         numpy=lambda a, b, c, o: np.stack((a, b, c), out=o)),
    Case("split_rgb_planes", "def f(x: u8[H, W, 3]): return unstack(x, axis=-1)", [u8(600, 800, 3)],
         opencv=lambda x, o: cv2.split(x, o)),
    Case("depth_to_space_12", "def f(x: f32[N, H, W, C]): return depth_to_space(x, 2)", [f32(1, 135, 240, 12)],
         numpy=lambda x, o: put(o.reshape(135, 2, 240, 6), x.reshape(135, 240, 2, 6).swapaxes(1, 2)).reshape(o.shape), torch=lambda x, o: o.view(135, 2, 240, 6).copy_(x.view(135, 240, 2, 6).transpose(1, 2)).view(o.shape)),
    Case("channel_shuffle_nhwc", "def f(x): return channel_shuffle(x, 2)", [f32(2, 28, 28, 116)],
         torch=lambda x, o: nhwc(F.channel_shuffle, x, 2), numpy=lambda x, o: put(o.reshape(-1, 58, 2), x.reshape(-1, 2, 58).swapaxes(1, 2)).reshape(o.shape)),
    # Reductions
    Case("sum_first_axis", "def f(x: f32[N, D]): return reduce_sum(x, axis=0)", [f32(2000, 200)], 1e-4,
         numpy=lambda x, o: x.sum(0, out=o), blas=lambda x, o: np.dot(np.ones(len(x), "f4"), x, out=o), torch=lambda x, o: torch.sum(x, 0, out=o)),
    Case("max_middle_axis", "def f(x): return reduce_max(x, axis=1)", [f32(500, 32, 20)],
         numpy=lambda x, o: x.max(1, out=o), torch=lambda x, o: torch.amax(x, 1, out=o)),
    Case("sum_all_u8", "def f(x: u8[H, W]): return reduce_sum(x, dtype=u32)", [u8(1080, 1920)],
         numpy=lambda x, o: x.sum(dtype="u4"), opencv=lambda x, o: cv2.sumElems(x)[0]),
    Case("argmax_last21", "def f(x: f32[H, W, C]): return argmax(x, -1)", [f32(128, 128, 21)],
         numpy=lambda x, o: x.argmax(-1), opencv=lambda x, o: cv2.reduceArgMax(x.reshape(-1, 21), 1, dst=o.reshape(-1, 1)).reshape(o.shape), torch=lambda x, o: x.argmax(-1)),
    Case("mean_variance_rgb", "def f(img: u8[H, W, 3]):\n x = cast(img, f32)\n m = reduce_mean(x, (0, 1))\n return m, reduce_mean((x - m) * (x - m), (0, 1))", [u8(480, 640, 3)], 1e-4,
         opencv=lambda x, o: ((r := cv2.meanStdDev(x))[0], r[1] ** 2)),
    Case("minmax_normalize", "def f(x):\n lo = reduce_min(x)\n return (x - lo) / (reduce_max(x) - lo)", [f32(480, 640)], 1e-5,
         numpy=lambda x, o: np.divide(np.subtract(x, lo := x.min(), out=o), x.max() - lo, out=o), opencv=lambda x, o: cv2.normalize(x, o, 0, 1, cv2.NORM_MINMAX)),
    Case("layer_norm_768", "def f(x: f32[B, T, D], g: f32[D], b: f32[D]): return mean_stddev_normalize(x, epsilon=1e-5) * g + b", [f32(2, 197, 768), f32(768), f32(768)], 1e-5,
         torch=lambda x, g, b, o: F.layer_norm(x, (768,), g, b)),
    Case("softmax_last10", "def f(x: f32[N, C]): return softmax(x)", [f32(10000, 10, lo=-5, hi=5)], 1e-5,
         torch=lambda x, o: torch.softmax(x, -1, out=o), scipy=lambda x, o: special.softmax(x, -1)),
    Case("softmax_channels_nchw", "def f(x): return softmax(x, axis=1)", [f32(1, 19, 96, 128, lo=-5, hi=5)], 1e-5,
         torch=lambda x, o: torch.softmax(x, 1, out=o), scipy=lambda x, o: special.softmax(x, 1)),
    # Pooling and depthwise convolution
    Case("global_mean_nchw7", "def f(x: f32[N, C, H, W]): return reduce_mean(x, (2, 3))", [f32(4, 1280, 7, 7)], 1e-5,
         numpy=lambda x, o: x.mean((2, 3), out=o), blas=lambda x, o: np.dot(x.reshape(-1, 49), np.full(49, 1 / 49, "f4"), out=o.ravel()).reshape(o.shape), torch=lambda x, o: torch.mean(x, (2, 3), out=o)),
    Case("max_pool3s2_nhwc", "def f(x: f32[N, H, W, C]): return max_pool(x, 3, 2, 1)", [f32(1, 112, 112, 64)],
         torch=lambda x, o: nhwc(F.max_pool2d, x, 3, 2, 1)),
    Case("depthwise3s1_f32", "def f(x: f32[N, H, W, C], w: f32[3, 3, C], b: f32[C]): return depthwise_conv(x, w, b, padding=1)", [f32(1, 56, 56, 96), f32(3, 3, 96), f32(96)], 1e-5,
         torch=lambda x, w, b, o: nhwc(F.conv2d, x, oihw(w), b, 1, 1, 1, 96)),
    Case("depthwise5s2_q8", "def f(x: qasymm8(0.05, 128)[N, H, W, C], w: qsymm8(0.004)[5, 5, C]): return depthwise_conv(x, w, stride=2, padding=2, dtype=qasymm8(0.2, 120))", [u8(1, 56, 56, 72), s8(5, 5, 72, lo=-63, hi=64)], 1,
         torch=lambda x, w, o: quantized_depthwise(x, w, (0.05, 128), 0.004, 2, 2, (0.2, 120))()),
    # Resizing and filters
    Case("resize_up_rgb_u8", "def f(x: u8[H, W, 3]): return resize(x, (600, 800))", [u8(240, 320, 3)], 1,
         opencv=lambda x, o: cv2.resize(x, (800, 600), dst=o)),
    Case("resize_down_grey_f32", "def f(x): return resize(x, (300, 400))", [f32(720, 1280)], 1e-3,
         opencv=lambda x, o: cv2.resize(x, (400, 300), dst=o)),
    Case("box7_u8", "def f(x: u8[H, W]): return separable_conv(x, (1 / 7,) * 7, (1 / 7,) * 7)", [u8(720, 1280)], 1,
         opencv=lambda x, o: cv2.blur(x, (7, 7), dst=o, **EDGE)),
    Case("gauss3_runtime_rgb", "def f(x: u8[H, W, 3], k: f32[3]): return separable_conv(x, k, k)", [u8(480, 640, 3), gauss(3, 0.9)], 1,
         opencv=lambda x, k, o: cv2.sepFilter2D(x, -1, k, k, dst=o, **EDGE), opencv_g=lambda x, k, o: cv2.GaussianBlur(x, (3, 3), 0.9, dst=o, **EDGE)),
    Case("gauss15_runtime_f32", "def f(x: f32[H, W], k: f32[K]): return separable_conv(x, k, k)", [f32(480, 640), gauss(15, 2.5)], 1e-5,
         opencv=lambda x, k, o: cv2.sepFilter2D(x, -1, k, k, dst=o, **EDGE)),
    Case("gauss31_constant_f32", f"K = {G31.tolist()}\ndef f(x: f32[H, W]): return separable_conv(x, K, K)", [f32(480, 640)], 1e-5,
         opencv=lambda x, o: cv2.sepFilter2D(x, -1, G31, G31, dst=o, **EDGE)),
    Case("dilate5_u8", "def f(x: u8[H, W]): return max_pool(x, 5, 1, 2)", [u8(720, 1280)],
         opencv=lambda x, o: cv2.dilate(x, np.ones((5, 5), "u1"), dst=o)),
    Case("median3_u8", """
def mid(a, b, c): return max(min(a, b), min(max(a, b), c))
def f(x: u8[H, W]):
    p = pad(x, 1, mode="replicate")
    a, b, c = p[:-2], p[1:-1], p[2:]
    lo, md, hi = min(min(a, b), c), mid(a, b, c), max(max(a, b), c)
    return mid(max(max(lo[:, :-2], lo[:, 1:-1]), lo[:, 2:]), mid(md[:, :-2], md[:, 1:-1], md[:, 2:]), min(min(hi[:, :-2], hi[:, 1:-1]), hi[:, 2:]))
""", [u8(720, 1280)], opencv=lambda x, o: cv2.medianBlur(x, 3, dst=o)),
    # Colour
    Case("rgb_to_grey_u8", "def f(img: u8[H, W, 3]):\n x = cast(img, u16)\n return cast((77 * x[..., 0] + 150 * x[..., 1] + 29 * x[..., 2] + 128) >> 8, u8)", [u8(720, 1280, 3)], 1,
         opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY, dst=o)),
    Case("rgb_to_hsv_f32", """
def f(x: f32[H, W, 3]):
    r, g, b = unstack(x, -1)
    v = max(max(r, g), b)
    d = v - min(min(r, g), b)
    k = 60 / (d + 1.19e-7)
    h = select(v == r, (g - b) * k, select(v == g, (b - r) * k + 120, (r - g) * k + 240))
    return stack((select(h < 0, h + 360, h), d / (v + 1.19e-7), v), -1)
""", [f32(360, 480, 3, lo=0)], 1e-5, opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_RGB2HSV, dst=o)),
    Case("yuyv_to_rgb", """
def f(p: u8[H, W, 2]):
    y = max(cast(p[..., 0], s32) - 16, 0) * 298 + 128
    u, v = (compute((H, W), lambda i, j: cast(p[i, j // 2 * 2 + k, 1], s32) - 128) for k in (0, 1))
    return cast(stack((y + 409 * v, y - 100 * u - 208 * v, y + 516 * u), -1) >> 8, u8)
""", [u8(480, 640, 2)], 1, opencv=lambda p, o: cv2.cvtColor(p, cv2.COLOR_YUV2RGB_YUYV, dst=o)),
    Case("rgba_over_f32", "def f(fg: f32[H, W, 4], bg: f32[H, W, 3]): return bg + (fg[..., :3] - bg) * fg[..., 3:]", [f32(300, 400, 4, lo=0), f32(300, 400, 3, lo=0)], 1e-4,
         torch=lambda fg, bg, o: torch.lerp(bg, fg[..., :3], fg[..., 3:], out=o), opencv=lambda fg, bg, o: cv2.blendLinear(cv2.cvtColor(fg, cv2.COLOR_RGBA2RGB), bg, a := cv2.extractChannel(fg, 3), 1 - a, dst=o)),
    # Gathers
    Case("lut_u8", "def f(x: u8[H, W], table: u8[256]): return table[x]", [u8(720, 1280), u8(256)],
         opencv=lambda x, t, o: cv2.LUT(x, t, dst=o)),
    Case("gather_rows64", "def f(table: f32[V, D], ids: s64[N]): return gather(table, ids)", [f32(5000, 64), s64(4000, lo=0, hi=5000)],
         numpy=lambda t, i, o: np.take(t, i, 0, out=o, mode="clip"), torch=lambda t, i, o: torch.index_select(t, 0, i, out=o)),
    Case("remap_bilinear_f32", """
def f(img: f32[H, W], mx: f32[A, B], my: f32[A, B]):
    x, y = cast(floor(mx), s32), cast(floor(my), s32)
    fx, fy = mx - floor(mx), my - floor(my)
    top, low = (img[y + k, x] + (img[y + k, x + 1] - img[y + k, x]) * fx for k in (0, 1))
    return top + (low - top) * fy
""", [f32(480, 640), XS * 0.9 + YS * 0.1 + 3, YS * 0.85 + XS * 0.05 + 2], 1e-3, opencv=lambda x, mx, my, o: cv2.remap(x, mx, my, cv2.INTER_LINEAR, dst=o)),
    # Audio
    Case("fir8_f32", "def f(x: f32[N], h: f32[8]): return sum(h[k] * x[k:N - 7 + k] for k in range(8))", [f32(192000), f32(8)], 1e-5,
         numpy=lambda x, h, o: np.correlate(x, h), opencv=lambda x, h, o: cv_fir(x, h)),
    Case("fir64_runtime", "def f(x: f32[N], h: f32[K]): return compute((N - K + 1,), lambda i: reduce_sum(x[i + arange(K)] * h))", [f32(48000), f32(64)], 1e-5,
         numpy=lambda x, h, o: np.correlate(x, h), opencv=lambda x, h, o: cv_fir(x, h), scipy=lambda x, h, o: signal.oaconvolve(x, h[::-1], "valid"), torch=lambda x, h, o: F.conv1d(x[None, None], h[None, None])),
    Case("interleave_stereo_s16", "def f(l: s16[N], r: s16[N]): return flatten(stack((l, r), -1))", [s16(240000), s16(240000)],
         numpy=lambda a, b, o: np.stack((a, b), -1, out=o.reshape(-1, 2)).ravel(), opencv=lambda a, b, o: cv2.merge((a[None], b[None]), dst=o.reshape(1, -1, 2)).ravel()),
    Case("frames400_windowed", "def f(x: f32[N], w: f32[K]): return compute(((N - K) // 160 + 1, K), lambda t, k: x[160 * t + k] * w[k])", [f32(80000), f32(400)],
         numpy=lambda x, w, o: np.multiply(np.lib.stride_tricks.sliding_window_view(x, 400)[::160], w, out=o), torch=lambda x, w, o: torch.mul(x.unfold(0, 400, 160), w, out=o)),
    # Arithmetic
    Case("divide_s32_by_scalar", "def f(x: s32[N], d: s32): return x // d", [s32(200000), 37],
         numpy=lambda x, d, o: np.floor_divide(x, d, out=o)),
    Case("multiply_add_s64", "def f(a: s64[N], b: s64[N]): return a * b + (a >> 7)", [s64(100000), s64(100000)],
         numpy=lambda a, b, o: np.add(np.multiply(a, b, out=o), a >> 7, out=o), torch=lambda a, b, o: torch.addcmul(a >> 7, a, b, out=o)),
    Case("hypot_f64", "def f(a, b): return sqrt(a * a + b * b)", [f64(300, 400), f64(300, 400)], 1e-14,
         numpy=lambda a, b, o: np.sqrt(a * a + b * b, out=o), opencv=lambda a, b, o: cv2.magnitude(a, b, o)),
    Case("multiply_add_f16", "def f(a: f16[N, D], b: f16[N, D], c: f16[N, D]): return a * b + c", [f16(500, 512)] * 3, 2e-3,
         torch=lambda a, b, c, o: torch.addcmul(c, a, b, out=o)),
    Case("pow_gamma", "def f(x): return x ** 2.2", [f32(400, 500, lo=0.01)], 1e-5,
         numpy=lambda x, o: np.power(x, 2.2, out=o), opencv=lambda x, o: cv2.pow(x, 2.2, dst=o), torch=lambda x, o: torch.pow(x, 2.2, out=o)),
    Case("tanh_f32", "def f(x: f32[...]): return tanh(x)", [f32(200, 1000, lo=-4, hi=4)], 1e-6,
         numpy=lambda x, o: np.tanh(x, out=o), torch=lambda x, o: torch.tanh(x, out=o)),
    # Chains of stencils
    Case("harris_f32", """
def box(x): return separable_conv(x, (1, 1, 1), (1, 1, 1), mode="reflect")
def f(x: f32[H, W]):
    gx = separable_conv(x, (1, 2, 1), (-1, 0, 1), mode="reflect") * (1 / 12)
    gy = separable_conv(x, (-1, 0, 1), (1, 2, 1), mode="reflect") * (1 / 12)
    a, b, c = box(gx * gx), box(gx * gy), box(gy * gy)
    return a * c - b * b - 0.04 * (a + c) * (a + c)
""", [f32(480, 640)], 1e-4, opencv=lambda x, o: cv2.cornerHarris(x, 3, 3, 0.04, dst=o)),
    Case("unsharp_rgb_u8", "K = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)\ndef f(x: u8[H, W, 3]): return cast(round(1.5 * cast(x, f32) - 0.5 * separable_conv(x, K, K, dtype=f32)), u8)", [u8(480, 640, 3)], 1,
         opencv=lambda x, o: cv2.addWeighted(x, 1.5, cv2.GaussianBlur(x, (5, 5), 0, dst=o, **EDGE), -0.5, 0, dst=o)),
    Case("pyramid2_u8", 'K = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)\ndef down(x): return separable_conv(x, K, K, mode="reflect")[::2, ::2]\ndef f(x: u8[H, W]):\n a = down(x)\n return a, down(a)', [u8(720, 1280)], 1,
         opencv=lambda x, o: (cv2.pyrDown(x, dst=o[0]), cv2.pyrDown(o[0], dst=o[1]))),
    # Sizes and counts that only the call knows
    Case("filter5_runtime", "def f(x: f32[H, W], w: f32[K, K]): return compute((H - K + 1, W - K + 1), lambda y, i: reduce_sum(x[y + arange(K)[:, None], i + arange(K)] * w))", [f32(360, 480), f32(5, 5)], 1e-5,
         opencv=lambda x, w, o: cv2.filter2D(x, -1, w)[2:-2, 2:-2]),
    Case("concat_24_tensors", "def f(x): return concatenate(tuple(x[k] for k in range(24)), 1)", [f32(24, 100, 200)],
         numpy=lambda x, o: np.concatenate(x, 1, out=o)),
    Case("max_of_permuted_view", "def f(x: f32[A, B, C]): return reduce_max(x)", [Recipe(lambda rng: rng.random((32, 128, 128), "f4").transpose(2, 0, 1))],
         numpy=lambda x, o: x.max()),
    Case("argmax_last6", "def f(x): return argmax(x, -1)", [f32(100000, 6)],
         numpy=lambda x, o: x.argmax(-1)),
    Case("box31_u8", "def f(x: u8[H, W]): return average_pool(x, 31, 1)", [u8(480, 640)], 1,
         opencv=lambda x, o: cv2.blur(x, (31, 31))[15:-15, 15:-15]),
]
