"""Ordinary programs at the sizes of GPU work."""

from gpu_kit import *

GOALS = 1.5, 0.8


def separable(x: Tensor, k: Tensor) -> Tensor:
    padded = nn.pad(x[None, None], (len(k) // 2,) * 4, mode="replicate")
    return nn.conv2d(nn.conv2d(padded, k.view(1, 1, 1, -1)), k.view(1, 1, -1, 1))[0, 0]


def grey(image: Tensor) -> Tensor:
    red, green, blue = image.int().unbind(-1)
    return (red.mul(77).add_(green, alpha=150).add_(blue, alpha=29).add_(128) >> 8).byte()


def rescaled(x: Tensor) -> Tensor:
    low, high = torch.aminmax(x)
    return (x - low).div_(high - low)


N = 1 << 25

# Short last axes
close("points2_affine", "def f(p: f32[N, D], s: f32[D], t: f32[D]): return p * s + t", [f32(N // 2, 2), f32(2), f32(2)],
      lambda p, s, t: torch.addcmul(t, p, s))
close("points3_length", "def f(p): return sqrt(reduce_sum(p * p, axis=-1))", [f32(12_000_000, 3)],
      lambda p: torch.linalg.vector_norm(p, dim=-1))
add("boxes4_area", "def f(b: f32[N, K]): return (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])", [f32(10_000_000, 4)],
    lambda b: (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1]))
add("rows17_weight", "def f(x, w): return x * w[:, None]", [f32(2_000_000, 17), f32(2_000_000)],
    lambda x, w: x * w[:, None])
close("hwc3_normalize", "def f(x: u8[H, W, C], m: f32[C], s: f32[C]): return (cast(x, f32) - m) * s",
      [u8(4320, 3840, 3), f32(3, low=100, high=130), f32(3)],
      lambda x, m, s: (x - m).mul_(s), lambda x, m, s: torch.addcmul(-m * s, x, s))
add("nhwc24_bias_relu", "def f(x: f32[N, H, W, C], b: f32[C]): return max(x + b, 0)", [f32(128, 112, 112, 24), f32(24)],
    lambda x, b: (x + b).relu_())
close("nchw7_batch_norm", "def f(x, m, v, g, b): return batch_norm(x, m, v, g, b, axis=1)",
      [f32(512, 2048, 7, 7), f32(2048), f32(2048, low=0.5, high=2), f32(2048), f32(2048)], nn.batch_norm)

# Broadcasts and arithmetic
add("broadcast_middle", "def f(a, b): return a + b", [f32(7000, 50, 96), f32(7000, 1, 96)], torch.add)
add("outer_product", "def f(a: f32[M], b: f32[N]): return a[:, None] * b[None, :]", [f32(8000), f32(7001)], torch.outer)
add("divide_by_scalar", "def f(x: s32[N], d: s32): return x // d", [s32(N), 37], lambda x, d: x // d)
add("multiply_add_f16", "def f(a: f16[N, D], b: f16[N, D], c: f16[N, D]): return a * b + c", [f16(50_000, 768)] * 3,
    lambda a, b, c: torch.addcmul(c, a, b), tolerance=2e-3)
close("pow_gamma", "def f(x): return x ** 2.2", [f32(6000, 6000, low=0.01)], lambda x: x**2.2)
add("rgb_to_grey", "def f(img: u8[H, W, 3]):\n x = cast(img, u16)\n"
    " return cast((77 * x[..., 0] + 150 * x[..., 1] + 29 * x[..., 2] + 128) >> 8, u8)", [u8(8640, 7680, 3)], grey)
close("rgba_over", "def f(fg: f32[H, W, 4], bg: f32[H, W, 3]): return bg + (fg[..., :3] - bg) * fg[..., 3:]",
      [f32(2160, 3840, 4, low=0), f32(2160, 3840, 3, low=0)], lambda fg, bg: torch.lerp(bg, fg[..., :3], fg[..., 3:]))
add("masked_fill", "def f(x, keep): return select(keep[:, None, :] > 0, x, -1e9)",
    [f32(96, 700, 700), u8(96, 700, high=2)], lambda x, keep: torch.where(keep[:, None, :] > 0, x, -1e9))
add("one_hot30", "def f(ids: s32[N]): return cast(ids[:, None] == cast(arange(30), s32), f32)",
    [s32(2_000_000, low=0, high=30)],
    lambda ids: ids.new_zeros(len(ids), 30, dtype=torch.float32).scatter_(1, ids[:, None].long(), 1))

# Transposes and mirrors
add("points_to_planes", "def f(p): return transpose(p)", [f32(6_000_000, 6)], lambda p: p.T.contiguous())
add("planes_to_pixels", "def f(x): return transpose(x, (0, 2, 3, 1))", [f16(40, 12, 400, 400)],
    lambda x: x.permute(0, 2, 3, 1).contiguous())
add("swap_last_9_20", "def f(x): return transpose(x, (0, 2, 1))", [f32(200_000, 9, 20)], lambda x: x.mT.contiguous())
add("mirror_rows50", "def f(x): return x[..., ::-1]", [s16(1_500_000, 50)], lambda x: x.flip(-1))
add("transpose_u8", "def f(x: u8[H, W]): return transpose(x)", [u8(10_000, 12_001)], lambda x: x.T.contiguous())
add("transpose_f32", "def f(x: f32[H, W]): return transpose(x)", [f32(6000, 5001)], lambda x: x.T.contiguous())
add("nchw_to_nhwc", "def f(x: f32[N, C, H, W]): return transpose(x, (0, 2, 3, 1))", [f32(160, 64, 56, 56)],
    lambda x: x.permute(0, 2, 3, 1).contiguous())
add("nhwc24_to_nchw_f16", "def f(x): return transpose(x, (0, 3, 1, 2))", [f16(160, 120, 120, 24)],
    lambda x: x.permute(0, 3, 1, 2).contiguous())
add("split_heads", "def f(x): return transpose(x, (0, 2, 1, 3))", [f16(256, 384, 12, 64)],
    lambda x: x.transpose(1, 2).contiguous())
add("rot90_rgb", "def f(x: u8[H, W, 3]): return reverse(transpose(x, (1, 0, 2)), 0)", [u8(4320, 7680, 3)],
    lambda x: x.rot90().contiguous())
add("mirror_hwc3", "def f(x: u8[H, W, C]): return x[:, ::-1]", [u8(4320, 7680, 3)], lambda x: x.flip(1))

# Views as inputs
add("view_step2", "def f(x: f32[H, W], k: f32): return x * k", [f32(12_000, 10_000)[::2, ::2], 0.5], torch.mul)
add("view_transposed_add", "def f(a, b): return a + b", [f32(5000, 6000).permuted(1, 0), f32(6000, 5000)],
    lambda a, b: b + a)
add("view_green", "def f(g: u8[H, W]): return g > 128", [u8(8640, 7680, 3)[..., 1]], lambda g: g > 128)
add("view_crop", "def f(x: f32[N, C, H, W]): return max(x, 0)",
    [f32(256, 3, 256, 256)[..., 13:237, 17:241]], torch.relu)

# Tile, pad, join and split
add("tile_last6", "def f(x: f32[N, K]): return tile(x, (1, 8))", [f32(1_000_000, 6)], lambda x: x.repeat(1, 8))
add("tile_short_rows", "def f(x: u8[H, W]): return tile(x, (2, 16))", [u8(1_000_000, 5)], lambda x: x.repeat(2, 16))
add("pad_reflect_hwc3", 'def f(x: u8[H, W, C]): return pad(x, ((8, 8), (8, 8), (0, 0)), mode="reflect")',
    [u8(4320, 7680, 3)], lambda x: nn.pad(x[None], (0, 0, 8, 8, 8, 8), mode="reflect")[0])
add("pad_planes28", "def f(x): return pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))", [f32(160, 256, 28, 28)],
    lambda x: nn.pad(x, (1, 1, 1, 1)))
add("concat_last_4_1", "def f(a: f32[N, A], b: f32[N, B]): return concatenate((a, b), axis=1)",
    [f32(8_000_000, 4), f32(8_000_000, 1)], lambda a, b: torch.cat((a, b), 1))
add("concat_channels", "def f(a, b): return concatenate((a, b), axis=1)", [f32(600, 192, 14, 14), f32(600, 96, 14, 14)],
    lambda a, b: torch.cat((a, b), 1))
add("concat_24_tensors", "def f(x): return concatenate(tuple(x[k] for k in range(24)), 1)", [f32(24, 7000, 200)],
    lambda x: torch.cat(x.unbind(), 1))
add("split_rgb_planes", "def f(x: u8[H, W, 3]): return unstack(x, axis=-1)", [u8(4320, 7680, 3)],
    lambda x: x.permute(2, 0, 1).contiguous().unbind())
add("depth_to_space", "def f(x: f32[N, H, W, C]): return depth_to_space(x, 2)", [f32(20, 270, 480, 12)],
    lambda x: x.unflatten(3, (2, 2, 3)).transpose(2, 3).flatten(3, 4).flatten(1, 2))
add("channel_shuffle", "def f(x): return channel_shuffle(x, 2)", [f32(384, 28, 28, 116)],
    lambda x: x.unflatten(3, (2, -1)).transpose(3, 4).flatten(3))
add("interleave_stereo", "def f(l: s16[N], r: s16[N]): return flatten(stack((l, r), -1))", [s16(N), s16(N)],
    lambda left, right: torch.stack((left, right), -1).flatten())

# Reductions
close("sum_all", "def f(x): return reduce_sum(x)", [f32(8000, 8001, low=0)], torch.sum)
add("sum_all_u8", "def f(x: u8[H, W]): return reduce_sum(x, dtype=u64)", [u8(12_000, 16_000)], torch.sum)
close("sum_of_products", "def f(a: f32[N], b: f32[N]): return reduce_sum(a * b)", [f32(N, low=0), f32(N, low=0)],
      torch.dot)
close("row_dots128", "def f(a: f32[N, D], b: f32[N, D]): return reduce_sum(a * b, axis=1)", [f32(250_000, 128)] * 2,
      torch.linalg.vecdot, lambda a, b: torch.bmm(a[:, None], b[..., None]).flatten())
close("matrix_vector", "def f(a: f32[M, K], v: f32[K]): return reduce_sum(a * v, axis=1)",
      [f32(50_000, 1000), f32(1000)], torch.mv)
close("sum_first_axis", "def f(x: f32[N, D]): return reduce_sum(x, axis=0)", [f32(250_000, 200)],
      lambda x: x.sum(0), lambda x: x.new_ones(len(x)) @ x)
close("sum_last17", "def f(x: f32[N, D]): return reduce_sum(x, axis=1)", [f32(3_000_000, 17)],
      lambda x: x.sum(1), lambda x: x @ x.new_ones(17))
add("max_middle_axis", "def f(x): return reduce_max(x, axis=1)", [f32(80_000, 32, 20)], lambda x: x.amax(1))
add("max_of_permuted_view", "def f(x: f32[A, B, C]): return reduce_max(x)", [f32(200, 500, 500).permuted(2, 0, 1)],
    torch.amax)
close("global_mean_nchw7", "def f(x: f32[N, C, H, W]): return reduce_mean(x, (2, 3))", [f32(768, 1280, 7, 7)],
      lambda x: x.mean((2, 3)))
close("channel_means_nchw", "def f(x: f32[N, C, H, W]): return reduce_mean(x, (0, 2, 3))",
      [f32(256, 64, 56, 56, low=0)], lambda x: x.mean((0, 2, 3)))
close("mean_variance_rgb", "def f(img: u8[H, W, 3]):\n x = cast(img, f32)\n m = reduce_mean(x, (0, 1))\n"
      " return m, reduce_mean((x - m) * (x - m), (0, 1))", [u8(4320, 7680, 3)],
      lambda x: torch.var_mean(x.float(), (0, 1), correction=0)[::-1])
add("argmax_last6", "def f(x): return argmax(x, -1)", [f32(8_000_000, 6)], lambda x: x.argmax(-1))
add("argmax_last21", "def f(x: f32[H, W, C]): return argmax(x, -1)", [f32(1080, 1920, 21)], lambda x: x.argmax(-1))
add("argmax_last1000", "def f(x): return argmax(x, -1)", [f32(50_000, 1000)], lambda x: x.argmax(-1))
add("argmax_channels21", "def f(x): return argmax(x, 1)", [f32(8, 21, 512, 512)], lambda x: x.argmax(1))
add("argmax_channels150", "def f(x): return argmax(x, 1)", [f32(2, 150, 400, 400)], lambda x: x.argmax(1))
close("sum_columns8", "def f(x): return reduce_sum(x, axis=0)", [f32(6_000_000, 8, low=0)], lambda x: x.sum(0))
add("sum_rows_f16", "def f(x): return reduce_sum(x, axis=1)", [f16(300_000, 333)], lambda x: x.sum(1), tolerance=1e-3)
close("global_mean_nhwc14", "def f(x): return reduce_mean(x, (1, 2))", [f32(512, 14, 14, 512)],
      lambda x: x.mean((1, 2)))
close("global_mean_nhwc28", "def f(x): return reduce_mean(x, (1, 2))", [f32(256, 28, 28, 240)],
      lambda x: x.mean((1, 2)))
add("max_last200", "def f(x): return reduce_max(x, -1)", [s16(500_000, 200)], lambda x: x.amax(-1))
close("total_variation", "def f(x): return reduce_sum(abs(x[1:, 1:] - x[:-1, 1:]) + abs(x[1:, 1:] - x[1:, :-1]))",
      [f32(7000, 7000)], lambda x: (x[1:, 1:] - x[:-1, 1:]).norm(1) + (x[1:, 1:] - x[1:, :-1]).norm(1))

# Normalization
add("softmax_last1024_f16", "def f(x): return softmax(x)", [f16(64_000, 1024, low=-5, high=5)], lambda x: x.softmax(-1),
    tolerance=1e-3)
close("softmax_last32", "def f(x): return softmax(x)", [f32(1_000_000, 32, low=-5, high=5)], lambda x: x.softmax(-1))
close("softmax_channels8", "def f(x): return softmax(x, axis=1)", [f32(8, 8, 512, 1024, low=-5, high=5)],
      lambda x: x.softmax(1))
close("log_softmax_last12000", "def f(x): return log_softmax(x)", [f32(3000, 12_000, low=-5, high=5)],
      lambda x: x.log_softmax(-1))
add("rms_norm_f16", "def f(x: f16[N, D], g: f16[D]):\n y = cast(x, f32)\n"
    " return cast(y * rsqrt(reduce_mean(y * y, -1, True) + 1e-6), f16) * g", [f16(16_000, 4096), f16(4096)],
    lambda x, g: nn.rms_norm(x, g.shape, g, 1e-6), tolerance=2e-3)
close("l2_normalize_channels", "def f(x): return l2_normalize(x, 1)", [f32(32, 512, 38, 38)], nn.normalize)
close("instance_norm56", "def f(x): return mean_stddev_normalize(x, (2, 3), epsilon=1e-5)", [f32(80, 128, 56, 56)],
      nn.instance_norm, lambda x: nn.layer_norm(x, x.shape[2:]))
close("softmax_last10", "def f(x: f32[N, C]): return softmax(x)", [f32(3_000_000, 10, low=-5, high=5)],
      lambda x: x.softmax(-1))
close("softmax_last77", "def f(x): return softmax(x)", [f32(100, 4096, 77, low=-5, high=5)], lambda x: x.softmax(-1))
close("softmax_last197", "def f(x): return softmax(x)", [f32(800, 197, 197, low=-5, high=5)], lambda x: x.softmax(-1))
close("softmax_last50000", "def f(x): return softmax(x)", [f32(1024, 50_000, low=-5, high=5)], lambda x: x.softmax(-1))
close("softmax_channels19", "def f(x): return softmax(x, axis=1)", [f32(4, 19, 512, 1024, low=-5, high=5)],
      lambda x: x.softmax(1))
close("layer_norm768", "def f(x: f32[B, T, D], g: f32[D], b: f32[D]):\n"
      " return mean_stddev_normalize(x, epsilon=1e-5) * g + b", [f32(256, 197, 768), f32(768), f32(768)],
      lambda x, g, b: nn.layer_norm(x, (768,), g, b))
close("instance_norm", "def f(x): return mean_stddev_normalize(x, (2, 3), epsilon=1e-5)", [f32(16, 128, 128, 128)],
      nn.instance_norm, lambda x: nn.layer_norm(x, x.shape[2:]))
close("minmax_normalize", "def f(x):\n lo = reduce_min(x)\n return (x - lo) / (reduce_max(x) - lo)", [f32(6000, 6000)],
      rescaled)

# Pooling, convolution and filters
add("max_pool3s2_nhwc", "def f(x: f32[N, H, W, C]): return max_pool(x, 3, 2, 1)", [f32(64, 112, 112, 64)],
    lambda x: nhwc(nn.max_pool2d, x, 3, 2, 1))
close("average_pool2_nchw", "def f(x): return average_pool(x, 2, axes=(2, 3))", [f32(128, 128, 56, 56)],
      lambda x: nn.avg_pool2d(x, 2))
close("depthwise3x3", "def f(x: f32[N, H, W, C], w: f32[3, 3, C], b: f32[C]):\n"
      " return depthwise_conv(x, w, b, padding=1)",
      [f32(96, 56, 56, 144), f32(3, 3, 144), f32(144)], lambda x, w, b: nhwc(nn.conv2d, x, oihw(w), b, 1, 1, 1, len(b)))
close("depthwise_runtime5", "def f(x, w): return depthwise_conv(x, w, padding=2)",
      [f32(128, 28, 28, 240), f32(5, 5, 240)], lambda x, w: nhwc(nn.conv2d, x, oihw(w), None, 1, 2, 1, w.shape[-1]))
close("depthwise3x3_nchw", "def f(x, w): return depthwise_conv(x, w, padding=1, axes=(2, 3))",
      [f32(96, 96, 56, 56), f32(3, 3, 96)], lambda x, w: nn.conv2d(x, oihw(w), None, 1, 1, 1, w.shape[-1]))
close("filter5_runtime", "def f(x: f32[H, W], w: f32[K, K]):\n return compute((H - K + 1, W - K + 1),"
      " lambda y, i: reduce_sum(x[y + arange(K)[:, None], i + arange(K)] * w))", [f32(4320, 7680), f32(5, 5)],
      lambda x, w: nn.conv2d(x[None, None], w[None, None])[0, 0])
close("gauss15_runtime", "def f(x: f32[H, W], k: f32[K]): return separable_conv(x, k, k)", [f32(4320, 7680), f32(15)],
      separable)
close("fir64_runtime", "def f(x: f32[N], h: f32[K]):\n"
      " return compute((N - K + 1,), lambda i: reduce_sum(x[i + arange(K)] * h))", [f32(N), f32(64)],
      lambda x, h: nn.conv1d(x[None, None], h[None, None])[0, 0])
close("fir255_runtime", "def f(x: f32[N], h: f32[K]):\n"
      " return compute((N - K + 1,), lambda i: reduce_sum(x[i + arange(K)] * h))", [f32(N // 4), f32(255)],
      lambda x, h: nn.conv1d(x[None, None], h[None, None])[0, 0])
add("dilate5_u8", "def f(x: u8[H, W]): return max_pool(x, 5, 1, 2)", [u8(8640, 7680)],
    lambda x: nn.max_pool2d(x.half()[None], 5, 1, 2)[0].byte())

# Resizing and gathers
add("resize_up_rgb_u8", "def f(x: u8[H, W, 3]): return resize(x, (5 * H // 2, 5 * W // 2))", [u8(2160, 3840, 3)],
    lambda x: nhwc(nn.interpolate, x[None].float(), scale_factor=2.5, mode="bilinear")[0].round_().byte(), tolerance=1)
close("resize_up_nchw", "def f(x: f32[N, C, H, W]): return resize(x, (2 * H, 2 * W), axes=(2, 3))",
      [f32(8, 64, 160, 160)], lambda x: nn.interpolate(x, scale_factor=2, mode="bilinear"))
add("resize_up_grey", "def f(x: f32[H, W]): return resize(x, (3 * H, 3 * W))", [f32(2160, 3840)],
    lambda x: nn.interpolate(x[None, None], scale_factor=3, mode="bilinear")[0, 0], tolerance=2e-3)
add("resize_down_grey", "def f(x: f32[H, W]): return resize(x, (3000, 4000))", [f32(6480, 7680)],
    lambda x: nn.interpolate(x[None, None], (3000, 4000), mode="bilinear")[0, 0], tolerance=2e-3)
add("upsample_nearest", 'def f(x: f16[N, H, W, C]): return resize(x, (2 * H, 2 * W), "nearest")',
    [f16(32, 80, 80, 128)], lambda x: nhwc(nn.interpolate, x, scale_factor=2))
add("gather_columns", "def f(x: f32[N, C], at: s64[K]): return gather(x, at, 1)",
    [f32(100_000, 300), s64(300, low=0, high=300)], lambda x, at: x.index_select(1, at))
add("lookup_u8", "def f(x: u8[H, W], table: u8[256]): return table[x]", [u8(8640, 7680), u8(256)],
    lambda x, table: table[x.int()])
add("gather_rows64", "def f(table: f32[V, D], ids: s64[N]): return gather(table, ids)",
    [f32(500_000, 64), s64(500_000, low=0, high=500_000)], lambda table, ids: table.index_select(0, ids))
add("frames400", "def f(x: f32[N], w: f32[K]):\n"
    " return compute(((N - K) // 160 + 1, K), lambda t, k: x[160 * t + k] * w[k])", [f32(N // 2), f32(400)],
    lambda x, w: x.unfold(0, 400, 160) * w)
