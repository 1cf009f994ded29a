"""Thirty camera, audio and quantized-model programs, by a new user who had read only the manual."""

from gpu_kit import *

GOALS = 1.5, 0.8


def s8(*shape):
    return u8(*shape, low=-128, high=128)._replace(dtype=torch.int8)


@cache
def constant(values, device, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device)


def into(dtype, shape, function, x, *arguments):
    """One call that also converts its result and lays it out densely."""
    return function(x, *arguments, out=torch.empty(shape, dtype=dtype, device=x.device))


# Elementwise chains
close("bayer_gains", """def f(raw: s16[N, H, W], gains: f32[2, 2]):
    return compute((N, H, W), lambda n, y, x: clamp((cast(raw[n, y, x], f32) - 256) * gains[y % 2, x % 2], 0, 1))""",
    [s16(3, 3040, 4056, low=0, high=4096), f32(2, 2, low=0.00026, high=0.0006)],
    lambda raw, g: ((raw - 256).view(len(raw), -1, 2, raw.shape[2] // 2, 2) * g[:, None]).clamp_(0, 1).view(raw.shape))
add("matte_blend", "def f(back: f16[N, H, W, 3], front: f16[N, H, W, 3], alpha: f16[N, H, W, 1]): return back + alpha * (front - back)",
    [f16(5, 1080, 1920, 3, low=0), f16(5, 1080, 1920, 3, low=0), f16(5, 1080, 1920, 1, low=0)], torch.lerp, tolerance=2e-3)
add("dequantize_rows", "def f(w: s8[18944, 3584], scale: f16[18944]): return cast(w, f16) * scale[:, None]",
    [s8(18944, 3584), f16(18944, low=0.001, high=0.02)], lambda w, scale: w * scale[:, None], tolerance=1e-3)
add("requantize_relu", """def f(acc: s32[N, H, W, C], bias: s32[C], scale: f32[C]):
    return cast(round(cast(acc + bias, f32) * scale), u8)""",
    [s32(56, 75, 75, 144, low=-40000, high=40000), s32(144, low=-5000, high=5000), f32(144, low=0.002, high=0.008)],
    lambda acc, bias, scale: ((acc + bias) * scale).round_().clamp_(0, 255).byte())
close("snake", """def f(x: f32[B, C, T], alpha: f32[C, 1]):
    s = sin(alpha * x)
    return x + s * s / alpha""",
    [f32(6, 96, 44100, low=-3, high=3), f32(96, 1, low=0.5, high=2)],
    lambda x, alpha: torch.addcdiv(x, (alpha * x).sin_().square_(), alpha))
close("spectrum_magnitude", "def f(z: f32[B, T, 257, 2]): return hypot(z[..., 0], z[..., 1])",
    [f32(24, 3001, 257, 2)], lambda z: torch.hypot(z[..., 0], z[..., 1]), lambda z: torch.view_as_complex(z).abs())
add("unpack_nibbles", """def f(packed: u8[R, G, 64], scale: f16[R, G, 1]):
    codes = reshape(stack((packed & 15, packed >> 4), -1), (R, G, 128))
    return flatten((cast(codes, f16) - 8) * scale, 1)""",
    [u8(13824, 40, 64), f16(13824, 40, 1, low=0.002, high=0.05)],
    lambda p, scale: (torch.stack((p & 15, p >> 4), -1).flatten(2).view(torch.int8).sub_(8) * scale).flatten(1),
    lambda p, scale: torch.addcmul(-8 * scale, torch.stack((p & 15, p >> 4), -1).flatten(2), scale).flatten(1), tolerance=1e-3)


# Views, layouts, padding and joining
def crop_to_planes(x):
    gain = constant((1 / 58.4, 1 / 57.1, 1 / 57.4), x.device).view(3, 1, 1)
    shift = constant((-123.7 / 58.4, -116.3 / 57.1, -103.5 / 57.4), x.device).view(3, 1, 1)
    planes = x[:, 16:-16, 58:-59].permute(0, 3, 1, 2)
    return into(torch.float16, planes.shape, torch.addcmul, shift, planes, gain)


add("crop_to_planes", """def f(x: u8[N, 256, 341, 3]):
    y = (cast(x[:, 16:-16, 58:-59], f32) - [123.7, 116.3, 103.5]) * [1 / 58.4, 1 / 57.1, 1 / 57.4]
    return cast(transpose(y, (0, 3, 1, 2)), f16)""", [u8(400, 256, 341, 3)], crop_to_planes, tolerance=1e-3)
add("interleave_surround", "def f(x: s16[6, T]): return transpose(x)", [s16(6, 8_640_007)], lambda x: x.T.contiguous(), lambda x: torch.stack(x.unbind(), 1))
add("pixel_shuffle", """def f(x: f16[N, 27, H, W]):
    return reshape(transpose(reshape(x, (N, 3, 3, 3, H, W)), (0, 1, 4, 2, 5, 3)), (N, 3, 3 * H, 3 * W))""",
    [f16(5, 27, 480, 854)], lambda x: nn.pixel_shuffle(x, 3))
add("mirror_selfie", "def f(x: u8[N, H, W, 3]): return x[:, :, ::-1]", [u8(3, 3088, 2316, 3)], lambda x: x.flip(2))
add("reflect_border", 'def f(x: f32[N, C, H, W]): return pad(x, ((0, 0), (0, 0), (3, 3), (3, 3)), mode="reflect")',
    [f32(3, 64, 270, 481)], lambda x: nn.pad(x, (3, 3, 3, 3), mode="reflect"))
add("join_skip", "def f(up: s8[N, H, W, 48], skip: s8[N, H, W, 24]): return concatenate((up, skip), -1)",
    [s8(88, 129, 129, 48), s8(88, 129, 129, 24)], lambda up, skip: torch.cat((up, skip), -1))
add("tile_stereo", "def f(x: f32[T, 2]): return tile(x, (1, 4))", [f32(5_292_001, 2)], lambda x: x.repeat(1, 4))

# Reductions
close("beamform", "def f(x: f32[B, M, T], w: f32[B, M, T]): return reduce_dot(x, w, 1)",
    [f32(25, 7, 160_001), f32(25, 7, 160_001)], lambda x, w: (x * w).sum(1), lambda x, w: torch.linalg.vecdot(x, w, dim=1))
close("total_flux", "def f(x: f32[6388, 9576]): return reduce_sum(x)", [f32(6388, 9576, low=0)], torch.sum)
add("segment_labels", "def f(x: f16[N, C, H, W]): return argmax(x, 1)", [f16(16, 21, 513, 513, low=-8, high=8)], lambda x: x.argmax(1))
add("channel_peaks", "def f(x: f32[B, T, 2]): return reduce_max(abs(x), 1)",
    [f32(48, 441_000, 2)], lambda x: torch.linalg.vector_norm(x, torch.inf, 1), lambda x: x.abs().amax(1))
add("frame_sad", "def f(a: u8[N, H, W], b: u8[N, H, W]): return reduce_sum(abs_diff(a, b), (1, 2), dtype=s32)",
    [u8(90, 720, 1280), u8(90, 720, 1280)], lambda a, b: torch.maximum(a, b).sub_(torch.minimum(a, b)).sum((1, 2), dtype=torch.int32))
add("squeeze_mean", "def f(x: f16[N, 19, 19, 672]): return reduce_mean(x, (1, 2))", [f16(384, 19, 19, 672, low=0, high=6)],
    lambda x: x.mean((1, 2)), tolerance=1e-3)

# Normalizations
close("letter_softmax", "def f(x: f32[B, T, V]): return softmax(x)", [f32(512, 1499, 29, low=-8, high=8)], lambda x: x.softmax(-1))
add("group_norm_silu", """def f(x: f16[N, 320, H, W], gamma: f16[320], beta: f16[320]):
    unit = reshape(mean_stddev_normalize(reshape(x, (N, 32, -1)), -1, 1e-5, dtype=f32), x.shape)
    y = unit * cast(gamma, f32)[:, None, None] + cast(beta, f32)[:, None, None]
    return cast(y * sigmoid(y), f16)""", [f16(12, 320, 104, 152), f16(320, low=0.5, high=1.5), f16(320)],
    lambda x, gamma, beta: nn.silu(nn.group_norm(x, 32, gamma, beta), inplace=True), tolerance=3e-3)


def cmvn(x):
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    return (x - mean).mul_(variance.add_(1e-5).rsqrt_())


close("cmvn", "def f(x: f32[B, T, 80]): return mean_stddev_normalize(x, 1, 1e-5)", [f32(200, 1597, 80, low=-12, high=4)], cmvn)


def quantize_tokens(x):
    peak = torch.linalg.vector_norm(x, torch.inf, -1, keepdim=True, dtype=torch.float32)
    return (x * (127 / peak.clamp_min_(1e-5))).round_().char()


add("quantize_tokens", """def f(x: f16[B, T, D]):
    peak = cast(reduce_max(abs(x), -1, keepdims=True), f32)
    return cast(round(cast(x, f32) * (127 / max(peak, 1e-5))), s8)""", [f16(36, 1500, 1280, low=-5, high=5)], quantize_tokens, tolerance=1)

# Pooling, stencils and resizing
add("stem_pool", "def f(x: f16[N, 147, 147, 64]): return max_pool(x, 3, 2)", [f16(64, 147, 147, 64)], lambda x: nhwc(nn.max_pool2d, x, 3, 2))
close("bin_planes", "def f(x: f32[N, 3, H, W]): return average_pool(x, 3, axes=(-2, -1))", [f32(3, 3, 1944, 2592, low=0)], lambda x: nn.avg_pool2d(x, 3))
add("depthwise_five", "def f(x: f16[N, H, W, C], w: f16[5, 5, C], bias: f16[C]): return depthwise_conv(x, w, bias, padding=2)",
    [f16(128, 38, 38, 288), f16(5, 5, 288), f16(288)],
    lambda x, w, bias: nhwc(nn.conv2d, x, oihw(w), bias, padding=2, groups=len(bias)), tolerance=3e-3)
add("lowpass_fir", """def f(x: f32[C, T], taps: f32[31]):
    padded = pad(x, ((0, 0), (15, 15)))
    return compute((C, T), lambda c, i: reduce_dot(padded[c, i:i + 31], taps))""", [f32(18, 1_323_001), f32(31)],
    lambda x, taps: nn.conv1d(x[:, None], taps[None, None], padding=15)[:, 0],
    lambda x, taps: nn.conv1d(x[None], taps.expand(len(x), 1, -1), padding=15, groups=len(x))[0], tolerance=2e-3)  # cuDNN may use TF32


def sobel_edges(img):
    x = img.short()
    dx, dy = x[..., 2:] - x[..., :-2], x[:, 2:] - x[:, :-2]
    gx = (dx[:, :-2] + dx[:, 2:]).add_(dx[:, 1:-1], alpha=2)
    gy = (dy[..., :-2] + dy[..., 2:]).add_(dy[..., 1:-1], alpha=2)
    return gx.abs_().add_(gy.abs_()).clamp_max_(255).byte()


add("sobel_edges", """def f(img: u8[N, H, W]):
    x = cast(img, s16)
    dx, dy = x[..., 2:] - x[..., :-2], x[:, 2:] - x[:, :-2]
    gx, gy = dx[:, :-2] + 2 * dx[:, 1:-1] + dx[:, 2:], dy[..., :-2] + 2 * dy[..., 1:-1] + dy[..., 2:]
    return cast(abs(gx) + abs(gy), u8)""", [u8(48, 1088, 1456)], sobel_edges)
add("enlarge_frames", "def f(x: f32[N, H, W, 3]): return resize(x, (1080, 1920))", [f32(7, 480, 854, 3, low=0)],
    lambda x: nhwc(nn.interpolate, x, (1080, 1920), mode="bilinear"), tolerance=3e-4)
